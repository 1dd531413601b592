//! Frames from peers: checked, then passed on. Nothing in them is trusted.

use tagwire_transport::{Header, LinkError, LinkId, PullId, Run, Sink, SpanMut, View, outlined};

use crate::budget::{Credit, charge};
use crate::engine::Chore;
use crate::frames::{MAX_PUSH, Status, Transfer, Violation, flag, kind};
use crate::inbound::{Ack, Flow, Inbound, Purpose};
use crate::link::Phase;
use crate::outbound::{Job, Stage};
use crate::probe::{Body, Waiting};
use crate::receive::Message;
use crate::slab::{self, InKey, OutKey};
use crate::{Action, Channel, Engine, Error, ErrorKind, Scatter, Tag};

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
            link.greeted = true;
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
            let key = self.new_inbound(frame.link, None, message.len, Flow::Frames, Ack::Never)?;
            return self.route(key, message, frame);
        }
        if let Some(receiver) = self.match_posted(&message) {
            self.fill_receive(receiver, &message, frame.body);
        } else if let Some(waiting) = self.keep(message, frame.body) {
            self.shelve(waiting);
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
            self.widen(frame.link, charge(transfer.len));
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
        if let Some(receiver) = self.match_posted(&message) {
            self.attach(key, message, receiver);
        } else if self.inbound[key].flow != Flow::Frames {
            self.shelve(Waiting { message, body: Body::Transfer(key) });
            if message.len <= MAX_PUSH {
                self.fetch_later(message.endpoint, key);
            }
        } else if let Some(block) = self.endpoints[message.endpoint].budget.hold_block(message.len)
        {
            self.inbound[key].land_in(block);
            self.shelve(Waiting { message, body: Body::Transfer(key) });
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
        self.new_inbound(frame.link, Some(transfer.id), transfer.len, flow, ack)
    }

    fn new_inbound(
        &mut self,
        id: LinkId,
        name: Option<u64>,
        len: usize,
        flow: Flow,
        ack: Ack,
    ) -> Result<InKey, Violation> {
        if name.is_some_and(|name| self.named.contains_key(&(id, name))) {
            return Err(Violation("it gave two transfers one name"));
        }
        let (endpoint, peer) = (self.links[id].endpoint, self.links[id].peer);
        self.hold(peer);
        let key = self.inbound.insert(Inbound {
            endpoint,
            peer,
            link: Some(id),
            name,
            len,
            wanted: len,
            landed: 0,
            flow,
            ack,
            landing: Scatter::default(),
            block: None,
            purpose: Purpose::Dropped(Status::Ok),
        });
        if let Some(name) = name {
            self.named.insert((id, name), key);
        }
        Ok(key)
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
        let key = self.named.get(&(frame.link, frame.header.word)).copied().filter(|&key| {
            let inbound = &self.inbound[key];
            inbound.flow == Flow::Frames && frame.rest() <= inbound.wanted - inbound.landed
        });
        self.land_frame(key.ok_or(Violation("it sent data that nothing waits for"))?, frame);
        Ok(())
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
        let status = parse_status(frame.header)?;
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
        let status = parse_status(frame.header)?;
        let Some(&key) = self.named.get(&(frame.link, frame.header.word)) else { return Ok(()) };
        let inbound = &mut self.inbound[key];
        if frame.header.kind == kind::WITHDRAW {
            if status == Status::Ok {
                return Err(Violation("it withdrew a transfer without a reason"));
            }
            // A whole message is as good as any other, whatever its sender now thinks.
            if inbound.flow == Flow::Complete {
                self.disown(key);
            } else {
                self.chores.push_back(Chore::Withdrawn { inbound: key, status });
            }
        } else if let (Purpose::Unmatched(..), Flow::Held(_)) = (&inbound.purpose, &inbound.flow) {
            inbound.ack = Ack::OnArrival;
            self.answer(key, Status::Cancelled);
            self.fail_inbound(key, Error::cancelled());
        }
        Ok(())
    }
}

fn parse_status(header: Header) -> Result<Status, Violation> {
    Status::parse(header.short).ok_or(Violation("it sent no known status"))
}

fn protocol_error(what: impl std::fmt::Display) -> Error {
    let text = format!("it broke the protocol, so its link was closed: {what}");
    Error::new(ErrorKind::Protocol, text)
}
