//! Posting receives, and finding them for messages.

use tagwire_tag_match::PostedKey;
use tagwire_transport::internal::cold_path;
use tagwire_transport::{SpanMut, outlined};

use super::receiver::{Origin, Receiver};
use super::unexpected::Slot;
use crate::completion::Armed;
use crate::internal::{Habits, Sought};
use crate::memory::Block;
use crate::message::Message;
use crate::request::Op;
use crate::slab::{InKey, RecvKey};
use crate::{
    Detail, EndpointId, Engine, Error, Ignore, OpId, OpKind, Peer, Report, Scatter, Target,
    Trigger, Wanted, When, Wire,
};

/// An entry of a posted queue.
#[derive(Clone, Copy, Debug)]
pub(super) enum PostedRecv {
    /// The common receive lives in the queue alone.
    Plain {
        into: SpanMut,
        report: Report,
    },
    Special(RecvKey),
}

/// A receive that needs more state than [`PostedRecv::Plain`].
#[derive(Debug)]
pub(super) struct Receive {
    pub(super) endpoint: EndpointId,
    pub(super) wanted: Wanted,
    pub(super) target: Target,
    pub(super) habits: Habits,
    pub(super) report: Report,
    pub(super) stage: RecvStage,
    /// For a multi-receive: the bytes given out, and the messages still landing.
    pub(super) used: usize,
    pub(super) landing: usize,
    /// The buffer that was made for a retractable receive.
    pub(super) block: Option<Block>,
}

impl Receive {
    /// It was given up, and stays only to drop its message.
    pub(crate) fn is_dropper(&self) -> bool {
        self.report.goes_nowhere()
    }
}

#[derive(Debug)]
pub(super) enum RecvStage {
    Armed(Armed),
    /// Looking through the messages that wait.
    Searching,
    Posted(PostedKey),
    /// A retractable receive whose message is landing, through this transfer.
    Matched(Option<InKey>),
    /// A retractable receive that holds the first `available` bytes of its message.
    Finished {
        message: Message,
        available: usize,
    },
    /// A multi-receive that takes no more, and ends like this once all has landed.
    Draining(Result<(), Error>),
}

impl Engine {
    /// Posts a receive into one span. After an error nothing was posted.
    #[inline(always)]
    pub fn recv(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        wanted: Wanted,
        into: SpanMut,
        report: Report,
    ) -> Result<OpId, Error> {
        if wanted.source.is_none_or(|peer| self.is_open(endpoint, peer))
            && let Some(at) = self.endpoints.get_mut(endpoint)
            && let matching = &mut at.matching.channels[wanted.channel as usize]
            && matching.unexpected.is_empty()
        {
            let key = matching.posted.push(wanted.pattern(), PostedRecv::Plain { into, report });
            return Ok(OpId(Op::Posted(endpoint, wanted.channel, key)));
        }
        cold_path();
        let this = &mut *self;
        if this.take_late::<false>(endpoint, wanted, into, &report)
            || outlined(move || this.take_late::<true>(endpoint, wanted, into, &report))
        {
            self.answer_now(wire);
            return Ok(OpId::FINISHED);
        }
        let key = outlined(move || self.recv_after_search(wire, endpoint, wanted, into, report))?;
        Ok(key.map_or(OpId::FINISHED, |key| OpId(Op::Posted(endpoint, wanted.channel, key))))
    }

    #[inline]
    fn is_open(&self, endpoint: EndpointId, peer: Peer) -> bool {
        let link = self.peers.link_of(peer).and_then(|id| self.links.get(id));
        link.is_some_and(|link| link.endpoint == endpoint && link.is_open())
    }

    /// Posts the receive, unless a message waits for it.
    #[inline]
    fn recv_after_search(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        wanted: Wanted,
        into: SpanMut,
        report: Report,
    ) -> Result<Option<PostedKey>, Error> {
        if let Some(waiting) = self.matching(endpoint, &wanted)?.unexpected.take(wanted.pattern()) {
            self.deliver(waiting, Receiver::new(into.into(), report, Origin::Plain));
            self.answer_now(wire);
            return Ok(None);
        }
        wanted.source.map(|peer| self.connect(endpoint, peer)).transpose()?;
        let posted = &mut self.matching(endpoint, &wanted)?.posted;
        Ok(Some(posted.push(wanted.pattern(), PostedRecv::Plain { into, report })))
    }

    /// Posts any kind of receive. After an error nothing was posted.
    pub fn recv_into(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        wanted: Wanted,
        target: Target,
        report: Report,
        trigger: Option<Trigger>,
    ) -> Result<OpId, Error> {
        let sought = Sought::Matching(wanted, trigger);
        self.recv_with(wire, endpoint, sought, (target, Habits::default()), report)
    }

    /// [`Engine::recv_into`] or [`Engine::recv_claimed`], with habits.
    #[doc(hidden)]
    pub fn recv_with(
        &mut self,
        wire: &mut impl Wire,
        endpoint: EndpointId,
        sought: Sought,
        (target, habits): (Target, Habits),
        report: Report,
    ) -> Result<OpId, Error> {
        let is_many = matches!(target, Target::Many { .. });
        if is_many && habits != Habits::default() {
            let text = "a multi-receive neither waits for whole messages nor drops any";
            return Err(Error::invalid(text));
        }
        let (wanted, claimed) = match sought {
            Sought::Matching(wanted, trigger) => {
                trigger.map(|trigger| self.counters.check(trigger.counter)).transpose()?;
                if self.matching(endpoint, &wanted)?.unexpected.peek(wanted.pattern()).is_none() {
                    wanted.source.map(|peer| self.connect(endpoint, peer)).transpose()?;
                }
                (wanted, None)
            }
            Sought::Claimed(_) if is_many => {
                return Err(Error::invalid("a claimed message cannot go to a multi-receive"));
            }
            Sought::Claimed(claim) => {
                let waiting = self.redeem(endpoint, claim)?;
                let Message { channel, peer, tag, .. } = waiting.message;
                (Wanted { channel, source: Some(peer), tag, ignore: Ignore::NONE }, Some(waiting))
            }
        };
        let (stage, used, landing, block) = (RecvStage::Searching, 0, 0, None);
        let receive =
            Receive { endpoint, wanted, target, habits, report, stage, used, landing, block };
        let key = self.receives.table.insert(receive);
        if let Sought::Matching(_, Some(trigger)) = sought {
            let armed = self.counters.arm(trigger, Op::Receive(key));
            self.receives.table[key].stage = RecvStage::Armed(armed);
        } else if let Some(waiting) = claimed {
            let receiver = self.receiver_for(key, waiting.message.len);
            self.deliver(waiting, receiver.expect("only a multi-receive refuses a message"));
        } else {
            self.fire_receive(key);
        }
        self.answer_now(wire);
        Ok(OpId(Op::Receive(key)))
    }

    /// Gives a receive the waiting messages that it matches, and posts it if it takes more.
    pub(crate) fn fire_receive(&mut self, key: RecvKey) {
        let Some(receive) = self.receives.table.get_mut(key) else { return };
        receive.stage = RecvStage::Searching;
        let Receive { endpoint, wanted, habits, .. } = *receive;
        while matches!(
            self.receives.table.get(key),
            Some(Receive { stage: RecvStage::Searching, .. })
        ) {
            let found = match habits.only_whole {
                true => self.find_whole(key),
                false => self.channel(endpoint, wanted.channel).unexpected.peek(wanted.pattern()),
            };
            match found {
                Some(slot) => self.take_waiting(key, slot),
                None => self.post_receive(key, endpoint, wanted),
            }
        }
    }

    /// Gives a receive a message that waits, unless it is a multi-receive without room for that.
    pub(crate) fn take_waiting(&mut self, key: RecvKey, slot: Slot) {
        let Receive { endpoint, wanted: Wanted { channel, .. }, .. } = self.receives.table[key];
        let len = self.channel(endpoint, channel).unexpected.get(slot).map_or(0, |it| it.0.len);
        if let Some(receiver) = self.receiver_for(key, len)
            && let Some(waiting) = self.channel(endpoint, channel).unexpected.remove(slot)
        {
            self.deliver(waiting, receiver);
        }
    }

    fn post_receive(&mut self, key: RecvKey, endpoint: EndpointId, wanted: Wanted) {
        if let Some(Err(error)) = wanted.source.map(|peer| self.connect(endpoint, peer)) {
            self.end_receive(key, Err(error));
            return;
        }
        let matching = &mut self.endpoints[endpoint].matching.channels[wanted.channel as usize];
        let posted = matching.posted.push(wanted.pattern(), PostedRecv::Special(key));
        self.receives.table[key].stage = RecvStage::Posted(posted);
        if self.receives.table[key].habits.only_whole {
            let is_live = |key| self.receives.table.get(key).is_some_and(Receive::awaits_whole);
            matching.only_whole.add(key, is_live);
        }
    }

    /// Finds the receive for a message that has just arrived, or was put back.
    #[inline]
    pub(crate) fn match_posted(&mut self, message: &Message, is_whole: bool) -> Option<Receiver> {
        loop {
            let posted = &mut self.channel(message.endpoint, message.channel).posted;
            let is_plain = |recv: &PostedRecv| matches!(recv, PostedRecv::Plain { .. });
            let found = posted.take_if(message.envelope(), is_plain)?;
            let mut found = found.map_or_else(|key| posted.get(key).copied(), Some)?;
            if matches!(found, PostedRecv::Special(key) if self.passes_over(key, message, is_whole))
            {
                found = self.match_behind(message, is_whole)?;
            }
            match found {
                PostedRecv::Plain { into, report } => {
                    return Some(Receiver::new(into.into(), report, Origin::Plain));
                }
                PostedRecv::Special(key) => {
                    if let Some(receiver) = self.receiver_for(key, message.len) {
                        return Some(receiver);
                    }
                }
            }
        }
    }

    /// Commits a receive to a message of `len` bytes. A multi-receive that has no room for it
    /// ends instead, so that the message goes whole to the next receive.
    pub(crate) fn receiver_for(&mut self, key: RecvKey, len: usize) -> Option<Receiver> {
        let receive = &mut self.receives.table[key];
        let report = receive.report;
        if let Target::Many { memory, min_free } = receive.target {
            let (offset, free) = (receive.used, memory.skip(receive.used));
            let fits = len <= free.len() || offset == 0;
            if fits {
                receive.used += len.min(free.len());
                receive.landing += 1;
            }
            if !fits || memory.len() - receive.used < min_free.max(1) {
                self.end_receive(key, Ok(()));
            }
            let origin = Origin::Part { of: key, offset };
            return fits.then(|| Receiver::new(free.take(len).into(), report, origin));
        }
        self.unpost(key, RecvStage::Matched(None));
        let receive = &mut self.receives.table[key];
        let (drops_message, makes_buffer) =
            (receive.habits.drops_message, receive.target.makes_buffer());
        let capacity = receive.target.capacity().min(if makes_buffer { len } else { usize::MAX });
        let (into, origin) = match &mut receive.target {
            Target::Retractable(into) => (into.clone(), Origin::Retractable(key)),
            Target::RetractableSized { .. } => (Scatter::default(), Origin::Retractable(key)),
            Target::Memory(into) => (std::mem::take(into), Origin::Plain),
            Target::Sized { .. } => (Scatter::default(), Origin::Plain),
            _ if report.goes_nowhere() => (Scatter::default(), Origin::Drop),
            _ => (Scatter::default(), Origin::Discard),
        };
        if !matches!(origin, Origin::Retractable(_)) {
            self.receives.table.discard(key);
        }
        Some(Receiver { into, capacity, report, origin, makes_buffer, block: None, drops_message })
    }

    pub(super) fn unpost(&mut self, key: RecvKey, next: RecvStage) {
        let receive = &mut self.receives.table[key];
        let (endpoint, channel) = (receive.endpoint, receive.wanted.channel);
        match std::mem::replace(&mut receive.stage, next) {
            RecvStage::Armed(armed) => self.counters.disarm(armed),
            RecvStage::Posted(posted) => {
                self.channel(endpoint, channel).posted.remove(posted);
            }
            _ => {}
        }
    }

    /// Ends a receive that could still match. Returns whether it could.
    pub(crate) fn end_receive(&mut self, key: RecvKey, outcome: Result<(), Error>) -> bool {
        use RecvStage::{Armed, Posted, Searching};
        let stage = self.receives.table.get(key).map(|receive| &receive.stage);
        let open = matches!(stage, Some(Armed(_) | Searching | Posted(_)));
        if open {
            self.unpost(key, RecvStage::Draining(outcome));
            self.release_if_drained(key);
        }
        open
    }

    pub(crate) fn release_if_drained(&mut self, key: RecvKey) {
        let receive = &self.receives.table[key];
        let (0, RecvStage::Draining(outcome)) = (receive.landing, &receive.stage) else { return };
        let (outcome, wanted, report) = (outcome.clone(), receive.wanted, receive.report);
        if let Target::Many { .. } = receive.target {
            let detail = Detail::new(&report, OpKind::Release, receive.used);
            let detail = detail.of_message(wanted.channel, wanted.tag, None);
            let report = Report { when: When::Always, ..report };
            self.queues.finish(&report, wanted.source, detail, outcome);
        } else if let (Err(error), false) = (outcome, receive.is_dropper()) {
            self.fail_unmatched(receive.endpoint, wanted, report, error);
        }
        self.receives.table.remove(key);
    }

    /// Reports a receive that ends without a message.
    pub(crate) fn fail_unmatched(
        &mut self,
        endpoint: EndpointId,
        wanted: Wanted,
        report: Report,
        error: Error,
    ) {
        let detail = Detail::received(&report, wanted.channel, wanted.tag, 0, None);
        self.queues.finish(&report, wanted.source, detail, Err(error));
        self.count_receives(endpoint, wanted.channel, 1, false);
    }
}
