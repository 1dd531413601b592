//! An endpoint's link to itself.
#![allow(unsafe_code)]

use tagwire_testkit::{CountingAllocator, count_allocations, pattern, watchdog};
use tagwire_transport::{
    Frame, Header, Inbox, LinkError, LinkId, Loopback, Offer, Pace, PullId, Sent, Sink, Sleep,
    SpanMut, Transport, View,
};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const LINKS: [LinkId; 2] = [LinkId(0), LinkId(7)];

fn opened() -> Loopback {
    let mut loopback = Loopback::new();
    assert_eq!(loopback.patience(), None);
    LINKS.into_iter().for_each(|link| loopback.open(link));
    assert_eq!(loopback.patience(), Some(1024));
    loopback
}

fn numbered(word: u64) -> Header {
    Header { word, ..Header::default() }
}

#[test]
fn frames_come_back_in_order_through_a_bounded_queue() {
    let _watchdog = watchdog();
    let (mut loopback, mut inbox) = (opened(), Inbox::default());
    let max = loopback.max_body(LINKS[0]);
    let (data, mut refusals): (&[u8], _) = (pattern(max, 1).leak(), 0);
    let sizes = || (0..1100).chain([max; 40]).enumerate();
    for (number, len) in sizes() {
        let (bytes, lent) = data[..len].split_at(len / 3);
        let frame = Frame { header: numbered(number as u64), bytes, lent: lent.into() };
        while loopback.send(LINKS[number % 2], frame, Pace::Gather) == Sent::Full {
            assert_eq!(loopback.arm(), Sleep::Never);
            assert!(loopback.progress(&mut inbox));
            refusals += 1;
        }
    }
    assert!(refusals > 0 && !loopback.is_settled(LINKS[1]));
    assert!(loopback.progress(&mut inbox) && !loopback.progress(&mut inbox));
    assert!(loopback.is_settled(LINKS[0]) && loopback.arm() == Sleep::UntilWoken);
    for (number, len) in sizes() {
        let frame = inbox.frames.pop_front().unwrap();
        assert_eq!((frame.link, frame.header), (LINKS[number % 2], numbered(number as u64)));
        assert!(frame.body == data[..len]);
    }
}

#[test]
fn closing_a_link_drops_only_its_own() {
    let _watchdog = watchdog();
    let (mut loopback, mut inbox, frame) =
        (opened(), Inbox::default(), Frame::new(numbered(1), b"x"));
    LINKS.iter().for_each(|link| assert_eq!(loopback.send(*link, frame, Pace::Now), Sent::Gone));
    let offer = loopback.offer(LINKS[0], b"x"[..].into()).unwrap();
    loopback.close(LINKS[0]);
    assert_eq!(loopback.send(LINKS[0], frame, Pace::Now), Sent::Full);
    loopback.open(LINKS[0]);
    assert!(!loopback.pull(LINKS[0], PullId(0), offer, SpanMut::EMPTY));
    loopback.progress(&mut inbox);
    assert_eq!(Vec::from_iter(inbox.frames.iter().map(|frame| frame.link)), [LINKS[1]]);
}

#[test]
fn a_live_offer_is_pulled_once_even_onto_itself() {
    let _watchdog = watchdog();
    let (mut loopback, mut inbox, [link, other]) = (opened(), Inbox::default(), LINKS);
    let mut bytes = pattern(100_000, 2);
    // SAFETY: `bytes` outlives the span, and nothing else touches it meanwhile.
    let memory = unsafe { SpanMut::from_raw(bytes.as_mut_ptr(), bytes.len()) };

    let revoked = loopback.offer(link, memory.view()).unwrap();
    loopback.revoke(link, revoked);
    let offer = loopback.offer(link, memory.view()).unwrap();
    loopback.revoke(link, revoked);
    for (on, bad) in [(link, revoked), (link, Offer([u64::MAX; 3])), (other, offer)] {
        assert!(!loopback.pull(on, PullId(0), bad, memory));
    }
    assert!(loopback.pull(link, PullId(1), offer, memory.skip(10)));
    assert!(!loopback.pull(link, PullId(0), offer, memory));

    for id in [PullId(2), PullId(3)] {
        let too_short = loopback.offer(link, memory.view().take(1)).unwrap();
        assert!(loopback.pull(link, id, too_short, memory.take(2)));
    }
    loopback.abandon(link, PullId(3));
    loopback.progress(&mut inbox);
    assert_eq!(inbox.pulled, [(link, PullId(1), true), (link, PullId(2), false)]);
    tagwire_testkit::check(&bytes[10..], 2);
}

struct Count(usize);

impl Sink for Count {
    fn frame(&mut self, _: LinkId, _: Header, _: View<'_>, _: usize) {
        self.0 += 1;
    }
    fn more(&mut self, _: LinkId, _: View<'_>) {}
    fn departed(&mut self, _: LinkId, _: usize) {}
    fn ended(&mut self, _: LinkId, _: LinkError) {}
}

#[test]
fn steady_traffic_allocates_nothing() {
    let _watchdog = watchdog();
    let (mut loopback, mut count) = (opened(), Count(0));
    let mut round = || {
        let _ = loopback.send(LINKS[0], Frame::new(numbered(0), &[0; 500]), Pace::Now);
        let offer = loopback.offer(LINKS[0], View::EMPTY).unwrap();
        loopback.pull(LINKS[0], PullId(0), offer, SpanMut::EMPTY);
        loopback.progress(&mut count);
    };
    round();
    assert_eq!(count_allocations(|| (0..1000).for_each(|_| round())), 0);
    assert_eq!(count.0, 1001);
}
