//! The two styles that borrow their buffers: scopes and blocking calls.

use std::ops::Range;

use anyhow::Result;
use tagwire::{Error, ErrorKind, Peer, RecvOptions, Scope, Tag};

use super::{BACK, Calls, DATA, First, Layout, Meanwhile, OUT, compute};
use crate::perf::contents::Memory;
use crate::perf::pair::{GO, Pair};

/// Buffers that lie end to end.
struct Slices {
    memory: Memory,
    layout: Layout,
    /// Where this turn's first buffer is.
    start: usize,
}

impl Slices {
    fn new(layout: Layout) -> Result<Self> {
        let memory = Memory::new(layout.size * layout.count * layout.turns)?;
        Ok(Self { memory, layout, start: 0 })
    }

    #[inline(always)]
    fn turn_to(&mut self, turn: usize) -> Result<()> {
        self.start = turn * self.layout.count * self.layout.size;
        Ok(())
    }

    #[inline(always)]
    fn get(&self, index: usize) -> &[u8] {
        &self.memory[self.start + index * self.layout.size..][..self.layout.size]
    }

    #[inline(always)]
    fn each(&mut self, indices: Range<usize>) -> impl Iterator<Item = (usize, &mut [u8])> {
        let size = self.layout.size;
        let mut rest = &mut self.memory[self.start + indices.start * size..];
        indices.map_while(move |index| Some((index, rest.split_off_mut(..size)?)))
    }

    #[inline(always)]
    fn out_and_back(&mut self) -> (&mut [u8], &mut [u8]) {
        const { assert!(OUT == 0 && BACK == 1) };
        self.memory[self.start..][..2 * self.layout.size].split_at_mut(self.layout.size)
    }
}

pub(super) struct Scoped(Slices);

impl Calls for Scoped {
    fn new(layout: Layout, _: &mut Pair) -> Result<Self> {
        Slices::new(layout).map(Self)
    }

    #[inline(always)]
    fn turn_to(&mut self, turn: usize) -> Result<()> {
        self.0.turn_to(turn)
    }

    #[inline(always)]
    fn buffer(&self, index: usize) -> &[u8] {
        self.0.get(index)
    }

    #[inline(always)]
    fn send(
        &mut self,
        pair: &mut Pair,
        buffers: Range<usize>,
        write: impl Fn(usize, &mut [u8]) -> Tag,
        meanwhile: Meanwhile,
    ) -> Result<()> {
        let (peer, buffers) = (pair.peer, self.0.each(buffers));
        pair.complete(|scope| {
            for (index, buffer) in buffers {
                let tag = write(index, buffer);
                while let Err(error) = scope.send(peer, tag, &*buffer) {
                    if error.kind() != ErrorKind::TryAgain {
                        return Err(error);
                    }
                    scope.test_all();
                }
            }
            go_on(scope, peer, meanwhile)
        })
    }

    #[inline(always)]
    fn receive(
        &mut self,
        pair: &mut Pair,
        buffers: Range<usize>,
        wanted: impl Fn(usize) -> RecvOptions,
        meanwhile: Meanwhile,
    ) -> Result<()> {
        let (peer, buffers) = (pair.peer, self.0.each(buffers));
        pair.complete(|scope| {
            for (index, buffer) in buffers {
                scope.recv(wanted(index), buffer)?;
            }
            go_on(scope, peer, meanwhile)
        })
    }

    #[inline(always)]
    fn trade(&mut self, pair: &mut Pair, write: impl Fn(&mut [u8]), first: First) -> Result<()> {
        let (peer, (out, back)) = (pair.peer, self.0.out_and_back());
        if first == First::Send {
            write(out);
            return pair.complete(|scope| {
                scope.send(peer, DATA, out)?;
                scope.recv(DATA, back).map(drop)
            });
        }
        pair.complete(|scope| {
            scope.recv(DATA, back)?;
            write(out);
            scope.send(peer, DATA, out).map(drop)
        })
    }

    fn await_go(&mut self, pair: &mut Pair) -> Result<()> {
        pair.await_go()
    }
}

#[inline(always)]
fn go_on(scope: &mut Scope<'_, '_>, peer: Peer, meanwhile: Meanwhile) -> Result<(), Error> {
    match meanwhile {
        Meanwhile::Nothing => {}
        Meanwhile::SayGo => _ = scope.send(peer, GO, &[0u64])?,
        Meanwhile::Compute(time) => compute(time),
    }
    Ok(())
}

/// Nothing can happen while a call waits, so a receiver says go before its first receive. Receives
/// name their source, since a receive from any peer would outlive the other process.
pub(super) struct Blocking(Slices);

impl Calls for Blocking {
    fn new(layout: Layout, _: &mut Pair) -> Result<Self> {
        Slices::new(layout).map(Self)
    }

    #[inline(always)]
    fn turn_to(&mut self, turn: usize) -> Result<()> {
        self.0.turn_to(turn)
    }

    #[inline(always)]
    fn buffer(&self, index: usize) -> &[u8] {
        self.0.get(index)
    }

    #[inline(always)]
    fn send(
        &mut self,
        pair: &mut Pair,
        buffers: Range<usize>,
        write: impl Fn(usize, &mut [u8]) -> Tag,
        meanwhile: Meanwhile,
    ) -> Result<()> {
        for (index, buffer) in self.0.each(buffers) {
            let tag = write(index, buffer);
            pair.endpoint.send(pair.peer, tag, buffer)?;
        }
        block_on(pair, meanwhile)
    }

    #[inline(always)]
    fn receive(
        &mut self,
        pair: &mut Pair,
        buffers: Range<usize>,
        wanted: impl Fn(usize) -> RecvOptions,
        meanwhile: Meanwhile,
    ) -> Result<()> {
        block_on(pair, meanwhile)?;
        for (index, buffer) in self.0.each(buffers) {
            pair.endpoint.recv(wanted(index).source(pair.peer), buffer)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn trade(&mut self, pair: &mut Pair, write: impl Fn(&mut [u8]), first: First) -> Result<()> {
        debug_assert_eq!(first, First::Send, "an exchange has no blocking style");
        let (out, back) = self.0.out_and_back();
        write(out);
        pair.endpoint.send(pair.peer, DATA, out)?;
        Ok(pair.endpoint.recv((pair.peer, DATA), back).map(drop)?)
    }

    fn await_go(&mut self, pair: &mut Pair) -> Result<()> {
        Ok(pair.endpoint.recv((pair.peer, GO), &mut [0u64]).map(drop)?)
    }
}

#[inline(always)]
fn block_on(pair: &mut Pair, meanwhile: Meanwhile) -> Result<()> {
    match meanwhile {
        Meanwhile::Nothing => {}
        Meanwhile::SayGo => pair.endpoint.send(pair.peer, GO, &[0u64])?,
        Meanwhile::Compute(time) => compute(time),
    }
    Ok(())
}
