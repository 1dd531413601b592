//! The style of owned buffers, which come back through the completion queue.

use std::ops::Range;

use anyhow::Result;
use tagwire::{Buffer, ErrorKind, RecvOptions, SendOptions, Tag};

use super::{BACK, Calls, DATA, First, Layout, Meanwhile, OUT, compute};
use crate::perf::contents::Memory;
use crate::perf::pair::{GO, Pair};

/// A round's buffers and, last, one to say go with. Each is a window on memory for all its turns.
pub(super) struct Buffers {
    /// Empty while an operation has the buffer.
    pub(super) slots: Vec<Option<Buffer>>,
    starts: Vec<usize>,
    size: usize,
}

impl Buffers {
    pub(super) fn new(Layout { size, count, turns }: Layout) -> Result<Self> {
        let mut all = Self { slots: Vec::new(), starts: Vec::new(), size };
        for _ in 0..count {
            let Memory { bytes, used } = Memory::new(size * turns)?;
            all.slots.push(Some(bytes.into()));
            all.starts.push(used.start);
        }
        all.slots.push(Some(vec![0u64].into()));
        all.turn_to(0).map(|()| all)
    }

    #[inline(always)]
    pub(super) fn token(&self) -> usize {
        self.starts.len()
    }

    #[inline(always)]
    pub(super) fn turn_to(&mut self, turn: usize) -> Result<()> {
        for (buffer, start) in self.slots.iter_mut().flatten().zip(&self.starts) {
            let start = start + turn * self.size;
            buffer.set_window(start..start + self.size)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> &[u8] {
        self.slots[index].as_ref().expect(IS_BACK).as_bytes()
    }
}

const IS_BACK: &str = "each step gets its buffers back";

#[inline(always)]
pub(super) fn take(slot: &mut Option<Buffer>) -> Buffer {
    slot.take().expect(IS_BACK)
}

/// An operation's context is the index of its buffer.
pub(super) struct Owned {
    buffers: Buffers,
    pending: usize,
}

impl Owned {
    #[inline(always)]
    fn post_send(
        &mut self,
        pair: &mut Pair,
        index: usize,
        write: impl FnOnce(&mut [u8]) -> Tag,
    ) -> Result<()> {
        let mut buffer = take(&mut self.buffers.slots[index]);
        let options = SendOptions::tagged(write(buffer.as_mut_slice()?)).context(index as u64);
        while let Err(mut rejected) = pair.endpoint.post_send(pair.peer, options, buffer) {
            if rejected.error().kind() != ErrorKind::TryAgain {
                return Err(rejected.into());
            }
            buffer = take(&mut rejected.take_buffer());
            pair.endpoint.progress();
        }
        self.pending += 1;
        Ok(())
    }

    #[inline(always)]
    fn post_recv(&mut self, pair: &mut Pair, index: usize, wanted: RecvOptions) -> Result<()> {
        let buffer = take(&mut self.buffers.slots[index]);
        pair.endpoint.post_recv(wanted.context(index as u64), buffer)?;
        self.pending += 1;
        Ok(())
    }

    #[inline(always)]
    fn finish(&mut self, pair: &mut Pair, meanwhile: Meanwhile) -> Result<()> {
        match meanwhile {
            Meanwhile::Nothing => {}
            Meanwhile::SayGo => self.post_send(pair, self.buffers.token(), |_| GO)?,
            Meanwhile::Compute(time) => compute(time),
        }
        self.wait(pair)
    }

    fn wait(&mut self, pair: &mut Pair) -> Result<()> {
        let mut polls_left = pair.polls_per_pause();
        while self.pending > 0 {
            if let Some(mut done) = pair.endpoint.poll() {
                if let Some(error) = done.error() {
                    return Err(error.clone().into());
                }
                self.buffers.slots[done.context() as usize] = done.take_buffer();
                self.pending -= 1;
            } else if polls_left > 1 {
                polls_left -= 1;
            } else {
                let event = pair.endpoint.next_event();
                pair.pause()(event)?;
                polls_left = pair.polls_per_pause();
            }
        }
        Ok(())
    }
}

impl Calls for Owned {
    fn new(layout: Layout, _: &mut Pair) -> Result<Self> {
        Ok(Self { buffers: Buffers::new(layout)?, pending: 0 })
    }

    #[inline(always)]
    fn turn_to(&mut self, turn: usize) -> Result<()> {
        self.buffers.turn_to(turn)
    }

    #[inline(always)]
    fn buffer(&self, index: usize) -> &[u8] {
        self.buffers.get(index)
    }

    #[inline(always)]
    fn send(
        &mut self,
        pair: &mut Pair,
        buffers: Range<usize>,
        write: impl Fn(usize, &mut [u8]) -> Tag,
        meanwhile: Meanwhile,
    ) -> Result<()> {
        for index in buffers {
            self.post_send(pair, index, |buffer| write(index, buffer))?;
        }
        self.finish(pair, meanwhile)
    }

    #[inline(always)]
    fn receive(
        &mut self,
        pair: &mut Pair,
        buffers: Range<usize>,
        wanted: impl Fn(usize) -> RecvOptions,
        meanwhile: Meanwhile,
    ) -> Result<()> {
        for index in buffers {
            self.post_recv(pair, index, wanted(index))?;
        }
        self.finish(pair, meanwhile)
    }

    #[inline(always)]
    fn trade(&mut self, pair: &mut Pair, write: impl Fn(&mut [u8]), first: First) -> Result<()> {
        if first == First::Receive {
            self.post_recv(pair, BACK, DATA.into())?;
        }
        self.post_send(pair, OUT, |out| {
            write(out);
            DATA
        })?;
        if first == First::Send {
            self.post_recv(pair, BACK, DATA.into())?;
        }
        self.wait(pair)
    }

    fn await_go(&mut self, pair: &mut Pair) -> Result<()> {
        self.post_recv(pair, self.buffers.token(), GO.into())?;
        self.wait(pair)
    }
}
