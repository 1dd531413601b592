//! Memory follows what is in flight, and a call's cost the work in hand.

mod support;

use std::ops::Range;
use std::time::Duration;

use rustix::mm::{Advice, madvise};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::{LINK, MIB, Node, link_hiding, pair};
use tagwire_testkit::{pattern, ranks, watchdog};
use tagwire_transport::{LinkId, Sent, Sleep, Transport};

const KIB: usize = 1 << 10;

/// This process's mappings of link segments, and how many bytes of each are resident.
fn segments() -> Vec<(Range<usize>, usize)> {
    let smaps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let heads = smaps.lines().filter(|line| line.contains("memfd:tagwire-link"));
    let parse = |(head, entry): (&str, &str)| {
        let mut ends = head.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
        let resident = entry.split("Rss:").nth(1).unwrap().split_whitespace().next().unwrap();
        (ends.next().unwrap()..ends.next().unwrap(), resident.parse::<usize>().unwrap() * KIB)
    };
    heads.zip(smaps.split("memfd:tagwire-link").skip(1)).map(parse).collect()
}

/// The shared memory of all links. Both ends of each are mapped here.
fn resident() -> usize {
    segments().iter().map(|(_, bytes)| bytes).sum::<usize>() / 2
}

/// How many segments `work` looks at.
#[allow(unsafe_code)]
fn segments_touched_by(work: impl FnOnce()) -> usize {
    for (range, _) in segments() {
        let start = std::ptr::with_exposed_provenance_mut(range.start);
        // SAFETY: a shared mapping keeps its contents, and the next access faults them back in.
        unsafe { madvise(start, range.len(), Advice::LinuxDontNeed) }.unwrap();
    }
    work();
    segments().iter().filter(|(_, bytes)| *bytes > 0).count()
}

/// Two nodes with `count` links between them.
fn crowd(count: u32, is_old: bool) -> (Node, Node) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let (mut a, mut b) = (Node::new(), Node::new());
    (0..count).for_each(|n| drop(link_hiding(&mut a, LinkId(n), &mut b, LinkId(n), is_old)));
    (a, b)
}

fn pass(from: &mut Node, to: &mut Node, link: LinkId, body: &[u8]) {
    assert_eq!(from.try_send(link, body), Sent::Gone);
    assert!(to.receive() == body);
}

#[test]
fn a_link_with_little_in_flight_stays_in_its_first_pages() {
    let _watchdog = watchdog();
    ranks(1, |_| {
        let (mut a, mut b) = crowd(1, false);
        for seed in 0..1500 {
            pass(&mut a, &mut b, LINK, &pattern(2 * KIB - seed as usize % 100, seed));
        }
        assert!(resident() < 256 * KIB, "{}", resident());
    });
}

#[test]
fn a_peer_that_knows_no_rewind_is_sent_none() {
    let _watchdog = watchdog();
    ranks(1, |_| {
        let ((mut a, mut b), body) = (crowd(1, true), pattern(2 * KIB, 1));
        (0..1100).for_each(|_| pass(&mut a, &mut b, LINK, &body));
        assert!(resident() >= 2 * MIB, "{}", resident());
    });
}

#[test]
fn busy_links_share_a_total_at_the_sender_and_at_the_receiver() {
    let _watchdog = watchdog();
    const LINKS: u32 = 100;
    for hub_sends in [true, false] {
        ranks(1, |_| {
            let (mut hub, body) = (Node::new(), pattern(8 * KIB, 1));
            let mut spokes: Vec<_> = (0..LINKS).map(|_| Node::new()).collect();
            for (n, spoke) in (0..).zip(&mut spokes) {
                support::link(&mut hub, LinkId(n), spoke, LINK);
            }
            for _ in 0..64 {
                for (n, spoke) in (0..).zip(&mut spokes) {
                    if hub_sends {
                        pass(&mut hub, spoke, LinkId(n), &body);
                    } else {
                        pass(spoke, &mut hub, LINK, &body);
                    }
                    spoke.shm().tick();
                }
                hub.shm().tick();
            }
            // Each link has carried 512 KiB.
            assert!(resident() < LINKS as usize * 128 * KIB, "{}", resident());
        });
    }
}

#[test]
fn the_pages_of_a_burst_go_back_while_the_link_stays_busy_but_no_unread_one() {
    let _watchdog = watchdog();
    ranks(1, |_| {
        let (mut a, mut b) = crowd(1, false);
        (0..120).for_each(|seed| a.send(LINK, &pattern(16 * KIB, seed)));
        for _ in 0..5 {
            a.shm().tick();
            std::thread::sleep(Duration::from_millis(510));
        }
        (0..120).for_each(|seed| assert!(b.receive() == pattern(16 * KIB, seed)));
        assert!(resident() > MIB);
        while resident() > 256 * KIB {
            pass(&mut a, &mut b, LINK, &pattern(KIB, 1));
            a.shm().tick();
            std::thread::sleep(Duration::from_millis(5));
        }
    });
}

#[test]
fn a_backlog_of_any_lengths_survives_rewinds() {
    let _watchdog = watchdog();
    let (mut a, mut b, _) = pair();
    let len = |seed: u64| {
        (seed.wrapping_mul(0x9e37_79b9) % [60, 700, 2000][seed as usize / 500 % 3]) as usize
    };
    let (mut sent, mut received) = (0, 0);
    for dice in pattern(3000, 1) {
        for _ in 0..if sent > 3000 && dice == 0 { 300 } else { 1 + u32::from(dice % 2) } {
            sent += u64::from(a.try_send(LINK, &pattern(len(sent), sent)) == Sent::Gone);
        }
        assert!(sent > received, "an empty ring refused a frame");
        while received < sent {
            assert!(b.receive() == pattern(len(received), received));
            received += 1;
        }
    }
}

#[test]
fn no_call_looks_at_the_quiet_links() {
    let _watchdog = watchdog();
    const LINKS: u32 = 630;
    ranks(1, |_| {
        let (mut clients, mut server) = crowd(LINKS, false);
        // Some were busy and never acknowledge their parking, and some have left their ring full.
        for n in (0..LINKS).step_by(3).map(LinkId) {
            (0..8).for_each(|_| clients.send(n, b"busy"));
            while server.progress() {}
            while server.try_send(LinkId(n.0 + 1), b"unread") == Sent::Gone {}
            server.shm().arm();
        }
        server.inbox.frames.clear();
        for _ in 0..3 {
            std::thread::sleep(Duration::from_millis(2));
            server.shm().arm();
            server.node.transport().progress(&mut server.inbox);
        }
        let Node { node, inbox } = &mut server;
        let shm = node.transport();
        clients.send(LinkId(LINKS - 1), b"request");
        let progress = segments_touched_by(|| assert!(shm.progress(inbox)));
        let tick = segments_touched_by(|| shm.tick());
        let arm = segments_touched_by(|| assert_ne!(shm.arm(), Sleep::Never));
        let wake = segments_touched_by(|| assert!(!shm.progress(inbox)));
        assert_eq!(inbox.frames.len(), 1);
        assert!(
            progress <= 3 && tick <= 12 && arm <= 12 && wake <= 2,
            "{progress} {tick} {arm} {wake}"
        );

        // Room on one of the full links is still noticed.
        while clients.progress() {}
        assert!(shm.progress(inbox));
    });
}

#[test]
fn peers_that_set_no_marks_are_heard() {
    let _watchdog = watchdog();
    ranks(1, |_| {
        let (mut a, mut b) = (Node::new(), Node::new());
        for n in [5, 68, 131] {
            let [line_a, line_b] = support::lifelines();
            let from_a = a.shm().greet(LinkId(n), &line_a).unwrap();
            let mut from_b = b.shm().greet(LinkId(n), &line_b).unwrap();
            // Release 0.1.0 announces no feature, and takes only the bit from the link's number.
            rustix::io::pwrite(&from_a.descriptors[0], &[0; 8], 2816).unwrap();
            assert_eq!(std::mem::replace(&mut from_b.bytes[8], 5), n as u8);
            a.shm().join(LinkId(n), from_b).unwrap();
            b.shm().join(LinkId(n), from_a).unwrap();
            a.shm().start(LinkId(n), line_a).unwrap();
            b.shm().start(LinkId(n), line_b).unwrap();
            a.send(LinkId(n), b"hello");
            assert!(b.node.transport().progress(&mut b.inbox));
            assert_eq!(b.inbox.frames.pop_front().unwrap().link, LinkId(n));
        }
    });
}
