//! Frames from peers: checked, then passed on. Nothing in them is trusted.

use tagwire_transport::{Header, LinkError, LinkId, PullId, Run, Sink, SpanMut, View, outlined};

use crate::budget::Credit;
use crate::engine::Chore;
use crate::frames::{Features, MAX_PUSH, Status, Transfer, Violation, flag, kind};
use crate::inbound::{Ack, Flow, Purpose};
use crate::link::{Named, Phase};
use crate::outbound::{Job, Stage};
use crate::receive::Message;
use crate::slab::{self, InKey, OutKey};
use crate::unexpected::{Body, Payload, Place};
use crate::{Action, Channel, Engine, Error, ErrorKind, Peer, Tag, Wire};

const TOO_SHORT: Violation = Violation("a frame is too short for its kind");

/// A frame, or as much of it as has come.
#[derive(Clone, Copy)]
pub(crate) struct Arrived<'a> {
    pub(crate) link: LinkId,
    pub(crate) header: Header,
    pub(crate) body: View<'a>,
    pub(crate) missing: usize,
}

impl Arrived<'_> {
    pub(crate) fn has(&self, flag: u8) -> bool {
        self.header.flags & flag != 0
    }

    pub(crate) fn read<T: zerocopy::FromBytes>(&mut self) -> Result<T, Violation> {
        self.body.read().ok_or(TOO_SHORT)
    }

    /// The length of what has not been read.
    pub(crate) fn rest(&self) -> usize {
        self.body.len().saturating_add(self.missing)
    }
}

impl Sink for Engine {
    #[inline(always)]
    fn frame(&mut self, link: LinkId, header: Header, body: View<'_>, missing: usize) {
        let is_short = header.kind == kind::SHORT && missing == 0;
        if !(is_short && self.take_one::<true>(link, header, body)) {
            let words = header.to_words();
            outlined(move || {
                let header = Header::from_words(words);
                if !(is_short && self.take_one::<false>(link, header, body)) {
                    self.any_frame(Arrived { link, header, body, missing });
                }
            });
        }
    }

    #[inline]
    fn run(&mut self, link: LinkId, first: Header, run: &mut impl Run) {
        self.take_run(link, first, run);
    }

    fn more(&mut self, link: LinkId, bytes: View<'_>) {
        if let Some(key) = self.receiving(link) {
            self.land(key, bytes);
        }
    }

    fn place(&mut self, link: LinkId) -> Option<SpanMut> {
        let inbound = self.inbound.get(self.receiving(link)?)?;
        let place = inbound.landing.front().take(inbound.wanted - inbound.landed);
        (!place.is_empty()).then_some(place)
    }

    fn placed(&mut self, link: LinkId, count: usize) {
        if let Some(key) = self.receiving(link) {
            self.inbound[key].landing.advance(count);
            self.count_landed(key, count);
        }
    }

    fn departed(&mut self, link: LinkId, count: usize) {
        self.on_departed(link, count);
    }

    fn pulled(&mut self, _link: LinkId, id: PullId, complete: bool) {
        self.on_pulled(id, complete);
    }

    fn ended(&mut self, link: LinkId, error: LinkError) {
        let error = match error {
            LinkError::Protocol(what) => protocol_error(what),
            LinkError::Ended => {
                let text = "it is gone without closing: it exited, was killed or aborted this link";
                Error::fixed(ErrorKind::PeerFailed, text)
            }
            other => Error::new(ErrorKind::PeerFailed, other),
        };
        self.fail_soon(link, error);
    }
}

impl Engine {
    #[inline(never)]
    fn any_frame(&mut self, frame: Arrived<'_>) {
        let Some(link) = self.links.get_mut(frame.link) else { return };
        link.receiving = None;
        if link.phase != Phase::Failing
            && let Err(Violation(what)) = self.dispatch(frame)
        {
            self.fail_soon(frame.link, protocol_error(what));
        }
    }

    fn dispatch(&mut self, frame: Arrived<'_>) -> Result<(), Violation> {
        let link = &mut self.links[frame.link];
        if frame.header.kind == kind::HELLO && !link.greeted && frame.header.short >= 1 {
            // A later version speaks this one to us.
            (link.greeted, link.features) = (true, Features(self.features.0 & frame.header.word));
            return Ok(());
        }
        match frame.header.kind {
            _ if !link.greeted => Err(Violation("it did not begin with its protocol version")),
            kind::SHORT => self.on_short(frame),
            kind::LONG => self.on_long(frame),
            kind::WRITE => self.on_write(frame),
            kind::REPLY => self.on_reply(frame),
            kind::DATA => self.on_data(frame),
            _ if frame.missing > 0 => Err(Violation("a frame is too long for its kind")),
            kind::READ => self.on_read(frame),
            kind::ATOMIC => self.on_atomic(frame),
            kind::FETCH => self.on_fetch(frame),
            kind::RESULT | kind::DONE => self.on_answer(frame),
            kind::CANCEL | kind::WITHDRAW => self.on_second_thoughts(frame),
            kind::CREDIT | kind::WANT | kind::RECALL | kind::RETURN => {
                self.on_credit_frame(frame.link, frame.header)
            }
            kind::CLOSE => {
                let error =
                    Error::fixed(ErrorKind::PeerClosed, "it has closed its endpoint or this link");
                self.fail_soon(frame.link, error);
                Ok(())
            }
            _ => Err(Violation("a frame is of no known kind")),
        }
    }

    fn on_short(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        let data = frame.has(flag::DATA).then(|| frame.read()).transpose()?;
        let message = self.admit(&frame, frame.rest(), data, true)?;
        if frame.missing > 0 {
            self.hold(message.peer);
            let key = self.new_inbound(frame.link, None, message.len, Flow::Frames, Ack::Never);
            return self.route(key, message, frame);
        }
        if let Some(receiver) = self.match_posted(&message, true) {
            self.fill_receive(receiver, &message, frame.body);
        } else if let Some(waiting) = self.keep(message, frame.body) {
            self.shelve(waiting, false);
        } else {
            self.fail_soon(frame.link, Error::out_of_memory());
        }
        Ok(())
    }

    fn on_long(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        let transfer: Transfer = frame.read()?;
        let data = frame.has(flag::DATA).then_some(transfer.data);
        let message = self.admit(&frame, transfer.len, data, !frame.has(flag::HELD))?;
        if frame.has(flag::HELD) && !frame.has(flag::OFFERED) && transfer.len <= MAX_PUSH {
            self.widen(frame.link, Credit::for_message(transfer.len).bytes);
        }
        let key = self.open_transfer(&mut frame, transfer)?;
        self.route(key, message, frame)
    }

    /// Charges a message to its sender's credit and gives it its place in the order of arrival.
    fn admit(
        &mut self,
        frame: &Arrived<'_>,
        len: usize,
        data: Option<u64>,
        pushed: bool,
    ) -> Result<Message, Violation> {
        let channel =
            Channel::parse(frame.header.short).ok_or(Violation("it named no known channel"))?;
        self.spend(frame.link, if pushed { Credit::for_message(len) } else { Credit::ENVELOPE })?;
        let link = &mut self.links[frame.link];
        link.traffic.count_received(1, len);
        let (endpoint, peer, tag) = (link.endpoint, link.peer, Tag(frame.header.word));
        let arrival = self.channel(endpoint, channel).unexpected.stamp();
        Ok(Message { endpoint, peer, channel, tag, len, data, arrival })
    }

    /// Gives a message that comes as a transfer to a receive, or lets it wait.
    fn route(&mut self, key: InKey, message: Message, frame: Arrived<'_>) -> Result<(), Violation> {
        if let Some(receiver) = self.match_posted(&message, false) {
            self.attach(key, message, receiver);
        } else if self.inbound[key].flow != Flow::Frames {
            let waiting = self.suspend(key, message);
            self.shelve(waiting, false);
        } else if let Some(store) = self.endpoints[message.endpoint].budget.hold(message.len) {
            self.inbound[key].land_in(store);
            let waiting = self.suspend(key, message);
            self.shelve(waiting, false);
            self.proceed(key);
        } else {
            self.fail_soon(frame.link, Error::out_of_memory());
        }
        self.land_frame(key, frame);
        Ok(())
    }

    /// Makes the state for the transfer that `frame` announces, with nowhere to land yet.
    pub(crate) fn open_transfer(
        &mut self,
        frame: &mut Arrived<'_>,
        transfer: Transfer,
    ) -> Result<InKey, Violation> {
        let offer = frame.has(flag::OFFERED).then(|| frame.read()).transpose()?;
        let held = frame.has(flag::HELD);
        if frame.rest() > if held { 0 } else { transfer.len } {
            return Err(Violation("a frame has more data than it announces"));
        }
        let ack = match (frame.has(flag::ACK_MATCH), frame.has(flag::ACK_ARRIVAL)) {
            (true, _) => Ack::OnMatch,
            (false, true) => Ack::OnArrival,
            (false, false) => Ack::Never,
        };
        let flow = if held { Flow::Held(offer) } else { Flow::Frames };
        if self.links[frame.link].named.contains_key(&transfer.id) {
            return Err(Violation("it gave two transfers one name"));
        }
        self.hold(self.links[frame.link].peer);
        Ok(self.new_inbound(frame.link, Some(transfer.id), transfer.len, flow, ack))
    }

    /// Lands the payload of a frame whose length has been checked.
    pub(crate) fn land_frame(&mut self, key: InKey, frame: Arrived<'_>) {
        if frame.missing > 0 {
            self.links[frame.link].receiving = Some(key);
        }
        if !frame.body.is_empty() {
            self.land(key, frame.body);
        }
    }

    fn receiving(&self, link: LinkId) -> Option<InKey> {
        let key = self.links.get(link)?.receiving?;
        (self.inbound.get(key)?.flow == Flow::Frames).then_some(key)
    }

    fn on_data(&mut self, frame: Arrived<'_>) -> Result<(), Violation> {
        if let Some(&Named::Transfer(key)) = self.links[frame.link].named.get(&frame.header.word)
            && let inbound = &self.inbound[key]
            && inbound.flow == Flow::Frames
            && frame.rest() <= inbound.wanted - inbound.landed
        {
            self.land_frame(key, frame);
            return Ok(());
        }
        Err(Violation("it sent data that nothing waits for"))
    }

    /// This side's operation that the frame names. `None` if it has ended, as after a timeout.
    fn named_op(&self, frame: &Arrived<'_>) -> Result<Option<OutKey>, Violation> {
        let key = slab::parse(frame.header.word).filter(|&key| self.outbound.get(key).is_some());
        match key {
            Some(key) if self.outbound[key].link != Some(frame.link) => {
                Err(Violation("it named an operation that is not its own"))
            }
            key => Ok(key),
        }
    }

    fn on_reply(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        const UNASKED: Violation = Violation("it replied to a read that was not asked of it");
        let transfer: Transfer = frame.read()?;
        let read = self.named_op(&frame)?;
        if let Some(read) = read {
            let op = &self.outbound[read];
            let waits = matches!((op.action(), op.stage), (Some(Action::Read { .. }), Stage::Sent));
            if !waits || op.len != transfer.len {
                return Err(UNASKED);
            }
        } else {
            let orphans = &mut self.links[frame.link].orphaned_reads;
            *orphans = orphans.checked_sub(1).ok_or(UNASKED)?;
        }
        let key = self.open_transfer(&mut frame, transfer)?;
        if let Some(read) = read
            && let op = &mut self.outbound[read]
            && let Job::User { action: Action::Read { into, .. }, .. } = &mut op.job
        {
            let inbound = &mut self.inbound[key];
            (inbound.landing, inbound.purpose) = (std::mem::take(into), Purpose::Reply(read));
            op.stage = Stage::Answered(key);
        }
        self.proceed(key);
        self.land_frame(key, frame);
        Ok(())
    }

    fn on_fetch(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        let wanted: usize = frame.read()?;
        let Some(key) = self.named_op(&frame)? else { return Ok(()) };
        let op = &self.outbound[key];
        if !matches!(op.stage, Stage::Held(_)) || !(1..=op.len).contains(&wanted) {
            return Err(Violation("it asked for data that does not wait for it"));
        }
        self.chores.push_back(Chore::Fetched { op: key, wanted });
        Ok(())
    }

    fn on_answer(&mut self, frame: Arrived<'_>) -> Result<(), Violation> {
        let status = self.status_in(&frame)?;
        let Some(key) = self.named_op(&frame)? else { return Ok(()) };
        let op = &mut self.outbound[key];
        let begun = op.has_begun();
        if let Job::User { action: Action::Atomic { fetch: Some(into), .. }, .. } = &mut op.job
            && begun
        {
            let room = into.room();
            let is_last = frame.header.kind == kind::DONE && status == Status::Ok;
            if frame.body.len() > room || is_last && frame.body.len() < room {
                return Err(Violation("it sent the wrong number of results for an atomic"));
            }
            into.write(frame.body);
        }
        if frame.header.kind == kind::RESULT {
            return Ok(());
        }
        let expected = match (op.stage, op.action()) {
            (Stage::Sent, Some(Action::Read { .. })) => status != Status::Ok,
            (Stage::Sent, _) => op.awaits_answer,
            (stage, _) => matches!(stage, Stage::Held(_)),
        };
        if !expected {
            return Err(Violation("it answered an operation that waits for no answer"));
        }
        self.chores.push_back(Chore::Done { op: key, status });
        Ok(())
    }

    fn on_second_thoughts(&mut self, frame: Arrived<'_>) -> Result<(), Violation> {
        let (status, name) = (self.status_in(&frame)?, frame.header.word);
        let link = &self.links[frame.link];
        let (endpoint, peer) = (link.endpoint, link.peer);
        match (frame.header.kind, link.named.get(&name).copied()) {
            (_, None) => {}
            (kind::WITHDRAW, _) if status == Status::Ok => {
                return Err(Violation("it withdrew a transfer without a reason"));
            }
            (kind::WITHDRAW, Some(Named::Waiting(place))) => {
                self.withdraw_waiting(frame.link, name, place, status);
            }
            (kind::WITHDRAW, _) => self.chores.push_back(Chore::Withdrawn { peer, name, status }),
            (_, Some(Named::Waiting(place @ Place::Queue(..))))
                if self.waiting_at(endpoint, place).is_some_and(|it| !it.1.is_whole()) =>
            {
                self.untie(peer, name, Ack::OnArrival, Status::Cancelled);
                self.lose(endpoint, place, Error::cancelled(), false);
            }
            _ => {}
        }
        Ok(())
    }

    /// The rest of a transfer will not come. It may have changed since its sender said so.
    pub(crate) fn withdrawn(&mut self, wire: &mut impl Wire, peer: Peer, name: u64, why: Status) {
        let (Some(id), Err(error)) = (self.link_of(peer), why.outcome()) else { return };
        match self.links[id].named.get(&name).copied() {
            Some(Named::Transfer(key)) => {
                self.stop_pull(wire, key);
                self.fail_inbound(key, error, false);
            }
            Some(Named::Waiting(place)) => self.withdraw_waiting(id, name, place, why),
            None => {}
        }
    }

    fn withdraw_waiting(&mut self, id: LinkId, name: u64, place: Place, why: Status) {
        let endpoint = self.links[id].endpoint;
        self.links[id].forget_name(name);
        match (self.payload_mut(endpoint, place), why.outcome()) {
            (Some(Payload { body: Body::AtSender(_), .. }), Err(error)) => {
                self.lose(endpoint, place, error, false);
            }
            // A whole message is as good as any other, whatever its sender now thinks.
            (Some(payload), _) => payload.ack = None,
            (None, _) => {}
        }
    }

    fn status_in(&self, frame: &Arrived<'_>) -> Result<Status, Violation> {
        let status = Status::parse(frame.header.short, self.links[frame.link].features);
        status.ok_or(Violation("it sent no known status"))
    }
}

fn protocol_error(what: impl std::fmt::Display) -> Error {
    let text = format!("it broke the protocol, so its link was closed: {what}");
    Error::new(ErrorKind::Protocol, text)
}
