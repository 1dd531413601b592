//! Receiving a message of one frame. If it fits a plain receive or finds none, it takes the short path.

use tagwire_tag_match::Envelope;
use tagwire_transport::{Header, LinkId, SpanMut, View};

use crate::credit::Credit;
use crate::engine::{Endpoint, Link};
use crate::matching::TakePlain;
use crate::wire::{Arrived, Violation, flag};
use crate::{Channel, Counted, Detail, Engine, Error, INJECT_SIZE, Report, Tag};

impl Engine {
    /// Takes one message, or changes nothing and returns false. If `EASY`, it takes only a tiny
    /// message for the oldest receive, which needs no call.
    #[inline(always)]
    pub(crate) fn take_one<const EASY: bool>(
        &mut self,
        id: LinkId,
        header: Header,
        mut payload: View<'_>,
    ) -> bool {
        if EASY && payload.len() > INJECT_SIZE {
            return false;
        }
        let (Some(link), Some(channel)) = (self.links.get_mut(id), Channel::parse(header.short))
        else {
            return false;
        };
        let has_data = header.flags & flag::DATA != 0;
        let data = if has_data { payload.read::<u64>() } else { None };
        let (len, cost) = (payload.len(), Credit::for_message(payload.len()));
        if data.is_some() != has_data || !link.window.covers(cost) {
            return false;
        }
        let Some(at) = self.endpoints.get_mut(link.endpoint) else { return false };
        let envelope = Envelope { source: link.peer, tag: Tag(header.word) };
        let (mut receives, fits) =
            (at.matching.plain(channel), |into: SpanMut, _: &Report| into.len() >= len);
        let mut taken = receives.take_oldest(envelope, fits);
        if !EASY && taken.is_none() {
            taken = receives.take(envelope, fits);
        }
        let Some((into, report)) = taken else {
            let is_kept = !EASY
                && at.matching.is_unexpected(channel, envelope)
                && at.keep_whole(channel, envelope, data, payload);
            if is_kept {
                self.count_kept(id, 1, len, cost);
            }
            return is_kept;
        };
        let due = link.count_taken(at, 1, len, cost);
        into.fill_from(payload);
        self.queues.succeed(
            &report,
            Some(envelope.source),
            Detail::received(&report, channel, envelope.tag, len, data),
        );
        if let Some(is_low) = due {
            self.follow_up(id, channel, 1, is_low);
        }
        true
    }

    /// What is seldom due after `messages` were taken: counting them, and granting more credit.
    #[cold]
    #[inline(never)]
    pub(super) fn follow_up(
        &mut self,
        id: LinkId,
        channel: Channel,
        messages: usize,
        is_low: bool,
    ) {
        self.count_receives(self.links[id].endpoint, channel, messages, true);
        if is_low {
            self.widen(id, 0);
        }
    }

    /// Accounts for messages that were queued as unexpected.
    #[inline(always)]
    pub(super) fn count_kept(&mut self, id: LinkId, count: usize, bytes: usize, cost: Credit) {
        let link = &mut self.links[id];
        link.traffic().count_received(count, bytes);
        let peer = link.peer;
        self.spend_covered(id, cost);
        self.hold_many(peer, count);
    }

    /// The general path.
    pub(crate) fn on_short(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        let data = frame.has(flag::DATA).then(|| frame.read()).transpose()?;
        let message = self.admit(&frame, frame.rest(), data, true)?;
        if frame.missing > 0 {
            self.land_in_parts(message, frame);
        } else if let Some(receiver) = self.match_posted(&message, true) {
            self.fill_receive(receiver, &message, frame.body);
        } else if let Some(waiting) = self.keep(message, frame.body) {
            self.queue_unexpected(waiting, false);
        } else {
            self.fail_soon(frame.link, Error::out_of_memory());
        }
        Ok(())
    }
}

impl Link {
    /// Accounts for messages that have found their receives. If they need [`Engine::follow_up`], it
    /// returns whether the window is low.
    #[inline(always)]
    pub(super) fn count_taken(
        &mut self,
        at: &mut Endpoint,
        count: usize,
        bytes: usize,
        cost: Credit,
    ) -> Option<bool> {
        self.traffic().count_received(count, bytes);
        let is_low = self.window.take(cost, &mut at.budget);
        (is_low || at.counters[Counted::Recv as usize].is_some()).then_some(is_low)
    }
}
