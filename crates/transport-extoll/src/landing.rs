//! The slots in which gets land, before their bytes are copied to the caller's memory.
//!
//! A get cannot be cancelled, and one to a dead peer may never end. Since the adapter is never
//! given the caller's memory, giving a pull up costs only its slots, until their gets do end.

use std::time::Duration;

use tagwire_transport::Span;

use crate::port::{Block, Nla, Port, PortId};

pub(crate) const PIECE: usize = 128 << 10;
const SLOTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Awaited,
    Landed,
    Failed,
}

#[derive(Clone, Copy, Debug)]
struct Get {
    from: PortId,
    len: usize,
    outcome: Outcome,
    /// For how long nobody has wanted it.
    given_up: Option<Duration>,
}

#[derive(Debug, Default)]
pub(crate) struct Landing {
    /// Made by the first pull.
    block: Option<Block>,
    gets: [Option<Get>; SLOTS],
}

impl Landing {
    /// Whether a pull can begin.
    pub(crate) fn prepare(&mut self, port: &mut Port) -> bool {
        self.block = self.block.or_else(|| port.allocate(SLOTS * PIECE).ok());
        self.block.is_some() && self.has_hope()
    }

    /// Whether a slot is free or will be soon.
    pub(crate) fn has_hope(&self) -> bool {
        self.gets.iter().any(|get| get.is_none_or(|get| get.given_up.is_none()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.gets.iter().all(Option::is_none)
    }

    /// A slot for a get of `len` bytes, and its address.
    pub(crate) fn take(&mut self, from: PortId, len: usize) -> Option<(Slot, Nla)> {
        let (block, index) = (self.block?, self.gets.iter().position(Option::is_none)?);
        self.gets[index] = Some(Get { from, len, outcome: Outcome::Awaited, given_up: None });
        Some((Slot(index), block.nla.plus(index * PIECE)))
    }

    /// Takes the notification of a get, and returns whether it was for a slot.
    pub(crate) fn note(&mut self, from: PortId, end: Nla, is_whole: bool) -> bool {
        let Some(block) = self.block else { return false };
        let last = end.offset_from(block.nla).wrapping_sub(1);
        let Some(slot) = self.gets.get_mut(last / PIECE) else { return false };
        match slot {
            Some(get) if !is_whole || get.from != from => get.outcome = Outcome::Failed,
            Some(get) if get.outcome != Outcome::Awaited || last % PIECE + 1 != get.len => {}
            Some(Get { given_up: Some(_), .. }) => *slot = None,
            Some(get) => get.outcome = Outcome::Landed,
            None => {}
        }
        true
    }

    pub(crate) fn outcome(&self, slot: Slot) -> Outcome {
        self.gets[slot.0].map_or(Outcome::Failed, |get| get.outcome)
    }

    pub(crate) fn bytes(&self, slot: Slot) -> Span {
        let bytes =
            |(block, get): (Block, Get)| block.span.view().skip(slot.0 * PIECE).take(get.len);
        self.block.zip(self.gets[slot.0]).map_or(Span::EMPTY, bytes)
    }

    /// Unless its get has landed, more fragments may come, and the slot is set aside.
    pub(crate) fn release(&mut self, slot: Slot) {
        let pending = self.gets[slot.0].filter(|get| get.outcome != Outcome::Landed);
        self.gets[slot.0] = pending.map(|get| Get { given_up: Some(Duration::ZERO), ..get });
    }

    /// Frees the slots that have been set aside for `longest`.
    pub(crate) fn age(&mut self, passed: Duration, longest: Duration) {
        for slot in &mut self.gets {
            if let Some(Get { given_up: Some(age), .. }) = slot {
                *age += passed;
                if *age >= longest {
                    *slot = None;
                }
            }
        }
    }
}
