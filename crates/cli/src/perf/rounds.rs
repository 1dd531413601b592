//! One round of each workload. Every message is stamped and checked.

use anyhow::{Context, Result, ensure};
use tagwire::{Error, Ignore, RecvOptions, Scope, Tag};

use super::pair::Pair;
use super::workload::{Kind, Workload};

const GO: Tag = Tag(1);
const DATA: Tag = Tag(2);
/// Where an MPI library keeps the sender's rank.
const SOURCE_BITS: Ignore = Ignore(0x0000_ffff_0000_0000);
const PAGE: usize = 4096;

/// The buffers of one workload.
#[derive(Debug)]
pub(super) struct Rounds {
    kind: Kind,
    size: usize,
    memory: Vec<u8>,
    /// The page-aligned part of `memory` that is used.
    used: std::ops::Range<usize>,
    shuffle: Vec<u32>,
    serial: Serial,
}

impl Rounds {
    pub(super) fn new(workload: &Workload) -> Result<Self> {
        let (len, mut memory) = (workload.size * workload.count, Vec::new());
        memory
            .try_reserve_exact(len + PAGE)
            .with_context(|| format!("{workload} needs {len} bytes"))?;
        memory.resize(len + PAGE, 1);
        let start = memory.as_ptr().addr().wrapping_neg() % PAGE;
        let (kind, size, shuffle) = (workload.kind, workload.size, shuffle(workload.count));
        Ok(Self { kind, size, memory, used: start..start + len, shuffle, serial: Serial(0) })
    }

    pub(super) fn run(&mut self, pair: &mut Pair, rounds: u64) -> Result<()> {
        let mut repeat = 0..rounds;
        match self.kind {
            Kind::Latency => self.ping_pong(pair, rounds, Serial::stamp, Serial::verify),
            Kind::Touched => self.ping_pong(pair, rounds, Serial::fill, Serial::read_all),
            Kind::Stream => {
                repeat.try_for_each(|_| self.burst(pair, |_, _| DATA, Ignore::NONE, false))
            }
            Kind::Match | Kind::Masked => {
                let ignore = if self.kind == Kind::Masked { SOURCE_BITS } else { Ignore::NONE };
                let tag = |shuffle: &[u32], index: usize| {
                    Tag(DATA.0 + shuffle.get(index).map_or(index as u64, |&it| it.into()))
                };
                repeat.try_for_each(|_| self.burst(pair, tag, ignore, true))
            }
        }
    }

    #[inline(never)]
    fn ping_pong(
        &mut self,
        pair: &mut Pair,
        rounds: u64,
        write: impl Fn(&mut Serial, &mut [u8]),
        check: impl Fn(&mut Serial, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (out, back) = self.memory[self.used.clone()].split_at_mut(self.size);
        let (peer, serial) = (pair.peer, &mut self.serial);
        if pair.leads {
            for _ in 0..rounds {
                write(serial, out);
                pair.complete(|scope| {
                    scope.send(peer, DATA, out)?;
                    scope.recv(DATA, back).map(drop)
                })?;
                check(serial, back)?;
            }
        } else {
            for _ in 0..rounds {
                pair.complete(|scope| scope.recv(DATA, back).map(drop))?;
                check(serial, back)?;
                write(serial, out);
                pair.complete(|scope| scope.send(peer, DATA, out).map(drop))?;
            }
        }
        Ok(())
    }

    /// The follower posts a receive for each buffer and says go; the leader sends as many.
    fn burst(
        &mut self,
        pair: &mut Pair,
        tag: impl Fn(&[u32], usize) -> Tag,
        ignore: Ignore,
        shuffled: bool,
    ) -> Result<()> {
        let (memory, size, peer) = (&mut self.memory[self.used.clone()], self.size, pair.peer);
        let (serial, shuffle) = (&mut self.serial, &self.shuffle[..]);
        if pair.leads {
            pair.await_go()?;
            return pair.complete(|scope| {
                for (index, buffer) in memory.chunks_exact_mut(size).enumerate() {
                    serial.stamp(buffer);
                    while let Err(error) = scope.send(peer, tag(shuffle, index), &*buffer) {
                        if error.kind() != tagwire::ErrorKind::TryAgain {
                            return Err(error);
                        }
                        scope.test_all();
                    }
                }
                Ok(())
            });
        }
        pair.complete(|scope| {
            for (index, buffer) in memory.chunks_exact_mut(size).enumerate() {
                scope.recv(RecvOptions::tagged(tag(&[], index)).ignore(ignore), buffer)?;
            }
            scope.send(peer, GO, &[0u64]).map(drop)
        })?;
        if shuffled {
            shuffle.iter().try_for_each(|&at| serial.verify(&memory[at as usize * size..][..size]))
        } else {
            memory.chunks_exact(size).try_for_each(|buffer| serial.verify(buffer))
        }
    }
}

impl Pair {
    /// Posts non-blocking operations and polls until they have all completed.
    #[inline(always)]
    pub(super) fn complete<'env>(
        &mut self,
        post: impl for<'scope> FnOnce(&mut Scope<'scope, 'env>) -> Result<(), Error>,
    ) -> Result<()> {
        let (polls, peer) = (self.polls, self.peer);
        self.endpoint.scope(|scope| {
            post(scope)?;
            while !(0..if polls { 1 << 16 } else { 1 }).any(|_| scope.test_all()) {
                // The receives take any source, so only an event tells of the other's death.
                if let Some(event) = scope.next_event().filter(|event| event.peer == peer) {
                    return Err(event.cause.into());
                }
                if !polls {
                    std::thread::yield_now();
                }
            }
            Ok(())
        })
    }

    pub(super) fn await_go(&mut self) -> Result<()> {
        let mut token = [0u64];
        self.complete(|scope| scope.recv(GO, &mut token).map(drop))
    }

    pub(super) fn say_go(&mut self) -> Result<()> {
        let peer = self.peer;
        self.complete(|scope| scope.send(peer, GO, &[0u64]).map(drop))
    }
}

/// The number of the last message, which both sides count alike.
#[derive(Debug)]
struct Serial(u64);

impl Serial {
    #[inline]
    fn stamp(&mut self, buffer: &mut [u8]) {
        self.0 += 1;
        let (stamp, last) = (self.0.to_ne_bytes(), buffer.len() - 8);
        buffer[..8].copy_from_slice(&stamp);
        buffer[last..].copy_from_slice(&stamp);
    }

    #[inline]
    fn verify(&mut self, buffer: &[u8]) -> Result<()> {
        self.0 += 1;
        let stamp = self.0.to_ne_bytes();
        // In a message shorter than two stamps, the second overwrites part of the first.
        let intact = buffer.len().min(16) - 8;
        let starts_right = if intact == 8 {
            buffer[..8] == stamp
        } else {
            intact == 0 || buffer[..intact] == stamp[..intact]
        };
        ensure!(starts_right && buffer.last_chunk() == Some(&stamp), "message {} is wrong", self.0);
        Ok(())
    }

    fn fill(&mut self, buffer: &mut [u8]) {
        self.0 += 1;
        buffer.fill(self.0 as u8);
    }

    fn read_all(&mut self, buffer: &[u8]) -> Result<()> {
        self.0 += 1;
        let is_uniform = buffer[1..] == buffer[..buffer.len() - 1];
        ensure!(buffer[0] == self.0 as u8 && is_uniform, "message {} is wrong", self.0);
        Ok(())
    }
}

/// The same permutation in every run, and in the peers' driver.
fn shuffle(count: usize) -> Vec<u32> {
    let (mut order, mut seed) = (Vec::with_capacity(count), 1u64);
    for index in 0..count {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        order.push(index as u32);
        order.swap(index, (seed >> 33) as usize % (index + 1));
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_byte_in_either_stamp_is_caught() {
        let _watchdog = tagwire_testkit::watchdog();
        for len in 8..24 {
            let mut buffer = vec![1; len];
            Serial(41).stamp(&mut buffer);
            assert!(Serial(41).verify(&buffer).is_ok());
            for wrong in [0, len - 1] {
                buffer[wrong] ^= 1;
                assert!(Serial(41).verify(&buffer).is_err(), "byte {wrong} of {len}");
                buffer[wrong] ^= 1;
            }
        }
    }
}
