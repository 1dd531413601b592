//! The receiver's side of a standby offer: reading what a silent sender has not sent.

use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

use tagwire_transport::internal::Takeover;
use tagwire_transport::{Offer, SpanMut};

use super::cursor::{Cursor, MAX_LEN, STANDBY};
use super::process::{Failure, Process};
use super::slot_of;
use crate::heuristics::{SILENCE, TAKEN_AT_ONCE};
use crate::link::Wire;

/// Fewer bytes of bodies than this are announcements, which a sender makes between computations.
const MIN_DATA: u32 = 1024;

/// Watches whether the sender is at work.
#[derive(Debug, Default)]
pub(super) struct Silence {
    since: Option<Instant>,
    data_read: u32,
    serial: u64,
    /// The last look found the sender silent. If it computed behind that message, it is likely to
    /// behind the next, for which there is then no waiting.
    was_silent: bool,
    /// The reads that have succeeded since the sender last sent.
    reads: u32,
}

impl Silence {
    /// How much to take over now, if the sender has been silent for long enough.
    fn allowance(&mut self, data_read: u32, serial: u64) -> Option<usize> {
        let data = data_read.wrapping_sub(std::mem::replace(&mut self.data_read, data_read));
        let is_new = std::mem::replace(&mut self.serial, serial) != serial;
        if data >= MIN_DATA {
            (self.since, self.reads) = (None, 0);
            self.was_silent &= is_new;
        } else if is_new {
            self.since = None;
        }
        let [least, most] = TAKEN_AT_ONCE;
        let is_silent =
            self.was_silent || self.since.get_or_insert_with(Instant::now).elapsed() >= SILENCE;
        is_silent.then(|| most.min(least << self.reads.min(8)))
    }

    pub(super) fn take_over(
        &mut self,
        wire: &Wire,
        process: Process,
        offer: Offer,
        at: usize,
        into: SpanMut,
    ) -> Result<Takeover, Failure> {
        let Offer([serial, address, len]) = offer;
        let len = len as usize;
        if serial & STANDBY == 0 || len > MAX_LEN || at >= len {
            return Ok(Takeover::Never);
        }
        let Some(most) = self.allowance(wire.inbox.data_read(), serial) else {
            return Ok(Takeover::NotYet);
        };
        let [word, rest @ ..] = &wire.inbox.control().transfers[slot_of(serial)].offer;
        let cursor = Cursor::new(word, serial);
        let is_offered = || rest.each_ref().map(|word| word.load(Acquire)) == [address, len as u64];
        let mut position = cursor.position().filter(|_| is_offered());
        let has_waited = !std::mem::replace(&mut self.was_silent, position == Some(at));
        if self.was_silent {
            let into = into.take(most.min(len - at));
            process.read(address.wrapping_add(at as u64), into)?;
            match cursor.claim(at, into.len()) {
                Ok(()) => {
                    self.reads = self.reads.saturating_add(1);
                    return Ok(Takeover::Took(into.len()));
                }
                // Too late. After a wait the next read starts sooner; without one it was a mistake.
                Err(moved) => (position, self.was_silent) = (moved, has_waited),
            }
        }
        (self.since, self.reads) = (None, 0);
        Ok(if position.is_some() { Takeover::FrameComes } else { Takeover::Never })
    }
}
