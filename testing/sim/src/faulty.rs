//! An engine with one peer that is authenticated but faulty, and one that is sound.

use std::collections::BTreeSet;

use tagwire_engine::internal::{Features, Habits, ListAccess, Local, Sought};
use tagwire_engine::{
    Access, Action, AtomicOp, Channel, Conduct, EndpointId, Engine, Error, ErrorKind, Gather,
    Ignore, Level, Limits, Notice, OpId, OpKind, Outgoing, Peer, QueueId, Queues, Ranges,
    RemoteKey, Report, Scalar, Tag, Target, Wanted, When, Wire,
};
use tagwire_transport::{
    Frame, Header, LinkId, Offer, Pace, PullId, Sent, Sink, Span, SpanMut, View,
};
use zerocopy::IntoBytes;

use crate::memory::{Buffer, addresses, new_engine, noise, overlap};

const KEY: RemoteKey = RemoteKey::from_bits(1);
const READ_ONLY_KEY: RemoteKey = RemoteKey::from_bits(2);
const REGION_LEN: usize = 4096;
const BUDGET: usize = 64 << 10;
const ENVELOPES: usize = 64;

/// Plays `script` against an engine, as a faulty peer's frames mixed with the user's own calls, and
/// panics if anything but that peer's link suffers. Any bytes are a script.
///
/// Returns how many of the frames the engine took before it ended the link.
pub fn faulty_peer(script: &[u8]) -> usize {
    let (mut victim, mut script) = (Victim::new(), Script(script));
    let mut taken = 0;
    while !script.0.is_empty() && victim.engine.link_of(victim.faulty).is_some() {
        match script.byte() % 16 {
            0..8 => {
                victim.take_frame(&mut script);
                taken += 1;
            }
            8 if script.byte() < 100 => victim.submit_list(&mut script),
            8 | 9 => victim.submit(&mut script),
            10 | 11 => victim.receive(&mut script),
            12 => victim.take_back(&mut script),
            13 => victim.end_pull(&mut script),
            _ => {
                victim.wire.full = script.byte() < 32;
                victim.tidy(&mut script);
                victim.engine.pump(&mut victim.wire);
            }
        }
        victim.check();
    }
    victim.finish();
    taken
}

struct Script<'a>(&'a [u8]);

impl Script<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[usize::from(self.byte()) % from.len()]
    }

    fn len(&mut self) -> usize {
        self.pick(&[0, 1, 8, 16, 64, 65, 448, 896, 1024, 2000, REGION_LEN, 5000])
    }

    /// A number, mostly one that means something.
    fn number(&mut self, names: &[u64]) -> u64 {
        match self.byte() % 8 {
            0..3 => u64::from(self.byte() % 3),
            3 | 4 => self.len() as u64,
            5 => self.pick(&[4097, 1 << 20, 1 << 32, 1 << 63, u64::MAX - 7, u64::MAX]),
            6 if !names.is_empty() => self.pick(names),
            _ => u64::from_le_bytes([(); 8].map(|()| self.byte())),
        }
    }
}

/// Keeps what the engine has revealed and lent.
#[derive(Default)]
struct Recorder {
    full: bool,
    /// The names of the engine's transfers, with their lengths.
    transfers: Vec<[u64; 2]>,
    pulls: Vec<(PullId, SpanMut)>,
}

impl Wire for Recorder {
    fn send(&mut self, _link: LinkId, frame: Frame<'_>, _pace: Pace) -> Sent {
        if self.full {
            return Sent::Full;
        }
        // Reading it shows a sanitizer whether it may be read.
        frame.lent.to_vec();
        if matches!(frame.header.kind, 2..=6 | 19 | 20) {
            self.transfers.extend(View::from(frame.bytes).read::<[u64; 2]>());
        }
        Sent::Gone
    }

    fn detach(&mut self, _link: LinkId) {}

    fn close(&mut self, _link: LinkId) {
        self.pulls.clear();
    }

    fn offer(&mut self, _link: LinkId, source: Span) -> Option<Offer> {
        (source.len() >= REGION_LEN).then(Offer::default)
    }

    fn revoke(&mut self, _link: LinkId, _offer: Offer) {}

    fn pull(&mut self, _link: LinkId, id: PullId, _offer: Offer, into: SpanMut) -> bool {
        self.pulls.push((id, into));
        true
    }

    fn abandon(&mut self, _link: LinkId, id: PullId) {
        self.pulls.retain(|&(pull, _)| pull != id);
    }
}

struct Victim {
    engine: Engine,
    wire: Recorder,
    endpoint: EndpointId,
    queue: QueueId,
    faulty: Peer,
    sound: Peer,
    regions: [Buffer; 2],
    /// Indexed by context.
    ops: Vec<(OpId, Buffer)>,
    open: BTreeSet<u64>,
    /// How far the user's own calls may have raised the bounds.
    reads: usize,
    exceeds_budget: bool,
}

impl Victim {
    fn new() -> Self {
        let (mut engine, mut wire, mut limits) =
            (new_engine(1), Recorder::default(), Limits::default());
        (limits.budget, limits.envelopes) = (BUDGET, ENVELOPES);
        engine.offer_features(Features::ALL);
        engine.allow_lapses();
        let queue = engine.open_queue();
        let endpoint = engine.open_endpoint(limits, Queues { send: queue, recv: queue });
        let endpoint = endpoint.expect("the limits are valid");
        let [sound, faulty] = [(); 2].map(|()| {
            let peer = engine.add_peer(endpoint).expect("it is open");
            let link = engine.accept(endpoint, peer).expect("it is new");
            engine.link_up(link, Header::WHOLE_BODY);
            let hello = Header { kind: 18, short: 1, word: u64::MAX, ..Header::default() };
            let credit = Header { kind: 13, id: 1000, word: 4096, ..Header::default() };
            [hello, credit].into_iter().for_each(|it| engine.frame(link, it, View::EMPTY, 0));
            engine.pump(&mut wire);
            peer
        });
        let regions =
            [(KEY, Access::READ_WRITE), (READ_ONLY_KEY, Access::READ)].map(|(key, access)| {
                let memory = Buffer::of(noise(0, REGION_LEN));
                engine.register(memory.span(), access, key).expect("the key is new");
                memory
            });
        let (ops, open) = (Vec::new(), BTreeSet::new());
        Self {
            engine,
            wire,
            endpoint,
            queue,
            faulty,
            sound,
            regions,
            ops,
            open,
            reads: 0,
            exceeds_budget: false,
        }
    }

    fn take_frame(&mut self, script: &mut Script<'_>) {
        let names: Vec<_> = self.wire.transfers.iter().map(|&[name, _]| name).collect();
        let (kind, wild) = (1 + script.byte() % 21, script.byte() < 40);
        let mut header = Header { kind, flags: script.byte(), ..Header::default() };
        header.short = u16::from_le_bytes([script.byte(), script.byte()]);
        header.id = script.number(&[]) as u32;
        header.word = script.number(&names);
        let mut words = [(); 7].map(|()| script.number(&names));
        let mut len = script.len();
        let mut prefix = usize::from(script.byte()) % (size_of_val(&words) + 1);
        if !wild && matches!(kind, 19 | 20) {
            return self.take_piece(header, words, script);
        } else if !wild {
            // Most frames are well formed, or the link would end before it had any state.
            let (held, offered) = (header.flags & 2 != 0, header.flags & 4 != 0);
            let own = self.wire.transfers.iter().rev().nth(usize::from(script.byte() % 3));
            let [name, own_len] = own.copied().unwrap_or_default();
            header.short = if kind == 5 { header.short & 0x070f } else { header.short % 3 };
            if kind == 10 && header.flags & 0xc0 == 0 {
                // The status that only a feature bit allows.
                header.short = 6;
            }
            match kind {
                3..=5 => header.word = 1 + header.word % 2,
                6 => (header.word, words[1]) = (name, own_len),
                8..=10 => header.word = name,
                _ => header.word %= 3,
            }
            (prefix, len) = match kind {
                1 | 7 | 8 => (0, len),
                2 | 3 | 6 => (
                    if offered { 56 } else { 32 },
                    if held { 0 } else { len.min(words[1] as usize) },
                ),
                4 => (32, 0),
                5 => (32, (words[1].saturating_sub(words[2]) as usize).min(448)),
                9 => (8, 0),
                _ => (0, 0),
            };
        }
        let body = [&words.as_bytes()[..prefix], noise(1, len)].concat();
        self.deliver(header, body[..].into(), script);
    }

    /// A piece of a list of ranges, with one wrong number at most.
    fn take_piece(&mut self, mut header: Header, words: [u64; 7], script: &mut Script<'_>) {
        let [name, extent, data, offset, total, wrong, _] = words;
        (header.short, header.word) = (script.pick(&[0, 1, 2, 13, 60]), 1 + header.word % 2);
        let (start, len) = (script.len() as u64, script.len() as u64);
        let range = [start.min(extent), len.min(extent.saturating_sub(start))];
        let len = range[1] * u64::from(header.short);
        let mut words = vec![name, len, data, offset, extent, total];
        words.extend(range.repeat(header.short.into()));
        words.extend([0; 3].iter().filter(|_| header.flags & 4 != 0));
        if let Some(word) = words.get_mut(usize::from(script.byte())) {
            *word = wrong;
        }
        let is_eager = header.kind == 19 && header.flags & 2 == 0;
        let payload = noise(1, if is_eager { script.len().min(len as usize) } else { 0 });
        self.deliver(header, [words.as_bytes(), payload].concat()[..].into(), script);
    }

    fn submit_list(&mut self, script: &mut Script<'_>) {
        let (count, len) = (script.pick(&[0, 1, 3, 70, 200]), script.len());
        let ranges = Ranges::packed((0..count).rev().map(|nth| nth * len..(nth + 1) * len));
        let (ranges, buffer) = (ranges.expect("they are small"), Buffer::blank(count * len));
        let local =
            script.pick(&[Local::Source(buffer.span().view()), Local::Target(buffer.span())]);
        let data = script.pick(&[None, Some(1)]);
        let (access, report) =
            (ListAccess { key: KEY, offset: 0, data, ranges, local }, self.report());
        let conduct =
            Conduct { report, pace: Pace::Now, inject: false, fence: false, trigger: None };
        self.reads += count.max(1);
        let to = (self.endpoint, self.faulty);
        let id = self.engine.submit_list(&mut self.wire, to, access, conduct, false);
        self.record(id, buffer);
    }

    fn deliver(&mut self, header: Header, body: View<'_>, script: &mut Script<'_>) {
        let Some(link) = self.engine.link_of(self.faulty) else { return };
        let first = body.take(script.pick(&[Header::WHOLE_BODY, usize::MAX]));
        let mut rest = body.skip(first.len());
        self.engine.frame(link, header, first, rest.len());
        if !rest.is_empty()
            && let Some(place) = self.engine.place(link)
        {
            let count = place.fill_from(rest.take(700));
            self.engine.placed(link, count);
            rest = rest.skip(count);
        }
        if !rest.is_empty() {
            self.engine.more(link, rest);
        }
    }

    fn report(&self) -> Report {
        Report { queue: self.queue, context: self.ops.len() as u64, cookie: 0, when: When::Always }
    }

    fn record(&mut self, id: Result<OpId, Error>, buffer: Buffer) {
        if let Ok(id) = id {
            self.open.insert(self.ops.len() as u64);
            self.ops.push((id, buffer));
        }
    }

    fn submit(&mut self, script: &mut Script<'_>) {
        let (buffer, key, offset) = (Buffer::blank(script.len()), KEY, 0);
        let (source, into) = (Gather::from(buffer.span().view()), buffer.span().into());
        let level = script.pick(&[Level::Reusable, Level::Delivered, Level::Matched]);
        let message = Outgoing { channel: Channel::Tagged, tag: Tag(0), data: None, level };
        let (op, scalar, compare) = (AtomicOp::Read, Scalar::U8, Gather::default());
        let (action, source) = match script.byte() % 5 {
            0 => (Action::Write { key, offset, data: None }, source),
            1 => {
                self.reads += 1;
                (Action::Read { key, offset, into }, Gather::default())
            }
            2 => {
                let fetch = Some(into);
                (Action::Atomic { key, offset, op, scalar, compare, fetch }, Gather::default())
            }
            _ => (Action::Send(message), source),
        };
        let (report, fence) = (self.report(), script.byte() < 16);
        let conduct = Conduct { report, pace: Pace::Now, inject: false, fence, trigger: None };
        let id =
            self.engine.submit(&mut self.wire, self.endpoint, self.faulty, action, source, conduct);
        self.record(id, buffer);
    }

    fn receive(&mut self, script: &mut Script<'_>) {
        let (buffer, report) = (Buffer::blank(script.len()), self.report());
        let target = match script.byte() % 5 {
            0 => Target::Many { memory: buffer.span(), min_free: 8 },
            1 => Target::Sized { limit: buffer.len() },
            2 => Target::Discard,
            _ => Target::Memory(buffer.span().into()),
        };
        let channel = script.pick(&[Channel::Untagged, Channel::Tagged, Channel::Private]);
        let wanted = Wanted { channel, source: Some(self.faulty), tag: Tag(0), ignore: Ignore(!0) };
        let [only_whole, drops_message] = [(); 2].map(|()| script.byte() > 200);
        let target = (target, Habits { only_whole, drops_message });
        let sought = Sought::Matching(wanted, None);
        let id = self.engine.recv_with(&mut self.wire, self.endpoint, sought, target, report);
        self.exceeds_budget |= only_whole;
        self.record(id, buffer);
    }

    fn take_back(&mut self, script: &mut Script<'_>) {
        if let Some(&(id, _)) = self.ops.iter().rev().nth(usize::from(script.byte() % 8)) {
            return self.engine.cancel(&mut self.wire, id);
        }
        self.exceeds_budget = true;
        let error = Error::fixed(ErrorKind::TimedOut, "it was recalled");
        self.engine.recall_ops(&mut self.wire, self.endpoint, self.queue, &error);
    }

    /// What a runtime does between frames.
    fn tidy(&mut self, script: &mut Script<'_>) {
        self.engine.relieve();
        self.engine.expire_recalls();
        if script.byte() > 230 {
            let dropped = self.engine.discard_from(&mut self.wire, self.endpoint, self.faulty);
            dropped.expect("the peer is this endpoint's");
        }
    }

    fn end_pull(&mut self, script: &mut Script<'_>) {
        if let (Some(link), Some((id, into))) =
            (self.engine.link_of(self.faulty), self.wire.pulls.pop())
        {
            into.fill_from(noise(2, into.len()).into());
            self.engine.pulled(link, id, script.byte() < 200);
        }
    }

    fn check(&mut self) {
        while let Some(entry) = self.engine.pop(self.queue) {
            let detail = entry.unwrap_or_else(|failure| failure.completion).detail;
            if !matches!(detail.kind, OpKind::RecvPart | OpKind::RemoteWrite | OpKind::RemoteRead) {
                assert!(self.open.remove(&detail.context), "an operation completed twice");
                let buffer = &mut self.ops[detail.context as usize].1;
                let memory = addresses(buffer.span().view());
                assert!(
                    !self.wire.pulls.iter().any(|it| overlap(&addresses(it.1.view()), &memory))
                );
                buffer.poison();
            }
        }
        while let Some(notice) = self.engine.next_notice() {
            let Notice::Ended { peer, error, .. } = notice else { panic!("it dials: {notice:?}") };
            let expected = [ErrorKind::Protocol, ErrorKind::PeerClosed, ErrorKind::Aborted];
            assert!(peer == self.faulty && expected.contains(&error.kind()), "{error:?}");
        }
        let usage = self.engine.usage(self.endpoint).expect("it is open");
        let lapsed = self.engine.lapsed(self.endpoint);
        assert!(usage.bytes <= BUDGET + lapsed.bytes || self.exceeds_budget, "{usage:?}");
        assert!(usage.envelopes <= ENVELOPES + self.reads + lapsed.envelopes, "{usage:?}");
    }

    /// Everything ends with the faulty peer, and the sound one is still served.
    fn finish(mut self) {
        self.wire.full = false;
        self.engine.remove_peer(&mut self.wire, self.faulty);
        self.engine.pump(&mut self.wire);
        for channel in [Channel::Untagged, Channel::Tagged, Channel::Private] {
            let wanted = Wanted { channel, source: None, tag: Tag(0), ignore: Ignore(!0) };
            while self.engine.peek(self.endpoint, wanted) != Ok(None) {
                let (report, wire) = (self.report(), &mut self.wire);
                let id = self.engine.recv_into(
                    wire,
                    self.endpoint,
                    wanted,
                    Target::Discard,
                    report,
                    None,
                );
                self.record(id, Buffer::blank(0));
            }
        }
        self.check();
        assert_eq!(self.open.first(), None, "an operation outlived its peer");
        let usage = self.engine.usage(self.endpoint).expect("it is open");
        assert_eq!((usage.bytes, usage.envelopes), (0, 0));
        self.ops.iter().for_each(|(_, buffer)| buffer.check_poison());
        self.regions[0].check_poison();
        assert!(self.regions[1].bytes() == noise(0, REGION_LEN), "a read-only region changed");

        let link = self.engine.link_of(self.sound).expect("the sound peer keeps its link");
        let message =
            Header { kind: 1, short: Channel::Tagged as u16, word: 9, ..Header::default() };
        self.engine.frame(link, message, b"sound"[..].into(), 0);
        let wanted =
            Wanted { channel: Channel::Tagged, source: None, tag: Tag(9), ignore: Ignore(0) };
        let probed = self.engine.peek(self.endpoint, wanted).ok().flatten();
        assert_eq!(probed.map(|it| (it.source, it.len)), Some((self.sound, 5)));
    }
}
