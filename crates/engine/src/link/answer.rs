//! The peer's answers to this side's operations.

use super::outbound::Stage;
use crate::engine::Deferred;
use crate::slab::{self, OutKey};
use crate::wire::{Arrived, Status, Violation, kind};
use crate::{Action, Engine};

impl Engine {
    /// This side's operation that the frame names. `None` if it has ended, as after a timeout.
    pub(crate) fn named_op(&self, frame: &Arrived<'_>) -> Result<Option<OutKey>, Violation> {
        let key = slab::parse(frame.header.word).filter(|&key| self.outbound.get(key).is_some());
        match key {
            Some(key) if self.outbound[key].link != Some(frame.link) => {
                Err(Violation("it named an operation that is not its own"))
            }
            key => Ok(key),
        }
    }

    pub(crate) fn on_answer(&mut self, frame: Arrived<'_>) -> Result<(), Violation> {
        let status = self.status_in(&frame)?;
        let Some(key) = self.named_op(&frame)? else { return Ok(()) };
        let op = &mut self.outbound[key];
        if op.has_begun()
            && let Some(action) = op.action_mut()
        {
            action.take_results(
                frame.body,
                frame.header.kind == kind::DONE && status == Status::Ok,
            )?;
        }
        if frame.header.kind == kind::RESULT {
            return Ok(());
        }
        let expected = match (op.stage, op.action()) {
            (Stage::Sent, Some(Action::Read { .. })) => status != Status::Ok,
            (Stage::Sent, _) => op.awaits_answer,
            // The peer has taken over the rest.
            (Stage::Streaming, _) => op.standby.is_some(),
            (stage, _) => matches!(stage, Stage::AwaitsCts(_)),
        };
        if !expected {
            return Err(Violation("it answered an operation that waits for no answer"));
        }
        self.defer(Deferred::Done { op: key, status });
        Ok(())
    }

    /// The clear to send of a rendezvous.
    pub(crate) fn on_fetch(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        let wanted: usize = frame.read()?;
        let Some(key) = self.named_op(&frame)? else { return Ok(()) };
        let op = &self.outbound[key];
        if !matches!(op.stage, Stage::AwaitsCts(_)) || !(1..=op.len).contains(&wanted) {
            return Err(Violation("it asked for data that does not wait for it"));
        }
        self.defer(Deferred::ClearToSend { op: key, wanted });
        Ok(())
    }

    pub(crate) fn status_in(&self, frame: &Arrived<'_>) -> Result<Status, Violation> {
        let status = Status::parse(frame.header.short, self.links[frame.link].features());
        status.ok_or(Violation("it sent no known status"))
    }
}
