//! What this transport promises beyond the contract.

use std::time::Duration;

use tagwire_testkit::{Ranks, check, pattern, watchdog};
use tagwire_transport::{Frame, Header, LinkError, LinkId, Offer, Pace, PullId, Sent, Transport};
use tagwire_transport_verbs::probe;

use crate::raw::{in_child, lend};
use crate::support::{Both, LINK, MIB, Side, config, in_rig, node};

#[test]
#[ignore = "needs an RDMA device"]
fn overrides_take_effect() {
    let _watchdog = watchdog();
    assert!(probe(&config(0).mtu(512)).unwrap().contains("MTU 512"));
    let mut both = Both::linked(|side| config(side).mtu([1024, 256][side]));
    both.stream(3, 8000, Pace::Now);
    let text = both.a.verbs().describe(LINK).unwrap();
    assert!(text.contains("path MTU 256: 3 frames sent, 3 work requests"), "{text}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn gathered_frames_share_requests_and_credits_ride_on_replies() {
    let _watchdog = watchdog();
    let mut both = Both::linked(config);
    for number in 0..200 {
        assert_eq!(both.a.send(LINK, number, 8, Pace::Now), Sent::Gone);
        both.expect(number, 8);
        assert_eq!(both.b.send(LINK, number, 8, Pace::Now), Sent::Gone);
        both.until(|both| both.a.reports.frames.pop_front().is_some());
    }
    assert_eq!(both.b.verbs().counters(LINK).unwrap().work_requests, 200);
    // 297 of these fit in a message.
    both.stream(1000, 8, Pace::Gather);
    let counters = both.a.verbs().counters(LINK).unwrap();
    assert_eq!(
        (counters.frames_sent, counters.work_requests, counters.doorbells),
        (1200, 204, 201)
    );
}

#[test]
#[ignore = "needs an RDMA device"]
fn frames_that_come_before_the_start_are_kept() {
    let _watchdog = watchdog();
    let mut both = Both::unlinked(config);
    let [a, b] = both.join(LINK);
    both.a.verbs().start(LINK, a.unwrap()).unwrap();
    (0..3).for_each(|number| assert_eq!(both.a.send(LINK, number, 500, Pace::Now), Sent::Gone));
    both.until(|both| both.a.verbs().is_settled(LINK));
    both.b.step();
    assert!(both.b.reports.frames.is_empty());
    both.b.verbs().start(LINK, b.unwrap()).unwrap();
    assert_eq!(both.a.send(LINK, 3, 500, Pace::Now), Sent::Gone);
    (0..4).for_each(|number| both.expect(number, 500));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_that_does_not_poll_is_not_dead_though_its_queue_overflows() {
    let _watchdog = watchdog();
    let timeout = Duration::from_secs(1);
    let mut both = Both::unlinked(|side| config(side).peer_timeout(timeout));
    // Nine windows of 64 messages, for 512 buffers.
    let links = Vec::from_iter((0..9).map(LinkId));
    for &link in &links {
        both.link(link);
        (0..64).for_each(|number| assert_eq!(both.a.send(link, number, 8, Pace::Now), Sent::Gone));
    }
    std::thread::sleep(2 * timeout);
    assert!(!links.iter().all(|&link| both.a.verbs().is_settled(link)));
    both.until(|both| both.b.reports.frames.len() == 9 * 64);
    for link in links {
        let frames = both.b.reports.frames.iter().filter(|frame| frame.0 == link);
        assert!(frames.map(|frame| frame.1).eq(0..64));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn peers_that_do_not_poll_leave_buffers_for_the_others() {
    let _watchdog = watchdog();
    // The idle peer's refusals swamp a busy Soft-RoCE guest, which then drops packets.
    let config = |side| config(side).peer_timeout(Duration::from_secs(30));
    let mut both = Both::unlinked(config);
    // 512 messages fit the idle peer's queue. The other 1,152 would outnumber our 1,024 buffers.
    let links = Vec::from_iter((1..=26).map(LinkId));
    for &link in &links {
        both.link(link);
    }
    for &link in &links {
        while both.a.send(link, 0, 300, Pace::Now) == Sent::Gone {}
        both.a.step();
    }
    let _idle = std::mem::replace(&mut both.b, Side::new(node(config(1))));
    both.link(LINK);
    both.stream(10, 8000, Pace::Now);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_frame_that_no_correct_peer_sends_ends_the_link() {
    let _watchdog = watchdog();
    // A control frame out of turn, and one of no known kind.
    for kind in [Header::FIRST_PRIVATE_KIND + 1, u8::MAX] {
        let mut both = Both::linked(config);
        let frame = Frame::new(Header { kind, ..Header::default() }, &[]);
        assert_eq!(both.a.verbs().send(LINK, frame, Pace::Now), Sent::Gone);
        assert_eq!(both.a.send(LINK, 0, 8, Pace::Now), Sent::Gone);
        both.b.sleep_until(|reports| reports.ended.is_some());
        assert!(matches!(both.b.reports.ended, Some(LinkError::Protocol(_))));
        assert!(both.b.reports.frames.is_empty());
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn closed_links_give_the_shared_buffers_back() {
    let _watchdog = watchdog();
    let mut both = Both::unlinked(config);
    for _ in 0..10 {
        both.link(LINK);
        (0..64).for_each(|number| assert_eq!(both.a.send(LINK, number, 8, Pace::Now), Sent::Gone));
        while !both.a.verbs().is_settled(LINK) {}
        both.a.verbs().close(LINK);
        both.b.verbs().close(LINK);
        (0..4).for_each(|_| both.b.step());
    }
    both.link(LINK);
    both.stream(100, 8000, Pace::Now);
}

#[test]
#[ignore = "needs an RDMA device"]
fn pinned_memory_is_not_registered_again() {
    let _watchdog = watchdog();
    let mut both = Both::linked(config);
    let (source, into) = (lend(&pattern(3 * MIB, 1)), lend(&vec![0; 3 * MIB]));
    let pins = [both.a.verbs().pin(source).unwrap(), both.b.verbs().pin(into).unwrap()];
    let registrations = |both: &mut Both| {
        [&mut both.a, &mut both.b].map(|side| side.verbs().counters(LINK).unwrap().registrations)
    };
    let without_windows = u64::from(probe(&config(0)).unwrap().contains("no memory windows"));
    both.transfer(source.skip(7), into.skip(7));
    assert_eq!(registrations(&mut both), [without_windows, 0]);
    std::thread::spawn(|| drop(pins)).join().unwrap();
    both.transfer(source, into);
    assert_eq!(registrations(&mut both), [without_windows + 1, 2]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_refused_read_costs_neither_the_link_nor_other_pulls() {
    let _watchdog = watchdog();
    let mut both = Both::linked(config);
    let source = lend(&pattern(MIB, 1));
    for pinned in [false, true] {
        let _pin = pinned.then(|| both.a.verbs().pin(source).unwrap());
        // Soft-RoCE checks a read against the window's region, and not against its range.
        let half = if pinned && in_rig() { source.skip(MIB / 2) } else { source.take(MIB / 2) };
        let [revoked, Offer([address, extent, keys]), good] = [(); 3].map(|()| both.offer(half));
        both.a.verbs().revoke(LINK, revoked);
        // The adapter, and not only our own check, keeps a pull within its offer.
        let shifted = Offer([address + 1, extent, keys]);
        let places = [(); 3].map(|()| lend(&vec![0; MIB / 2]));
        for (id, (offer, into)) in (0..).zip([revoked, shifted, good].into_iter().zip(places)) {
            assert!(both.b.verbs().pull(LINK, PullId(id), offer, into));
        }
        let outcomes = [(); 3].map(|()| both.next_pull());
        assert_eq!(outcomes, [(PullId(0), false), (PullId(1), false), (PullId(2), true)]);
        assert!(places[0].view().to_vec().iter().all(|&byte| byte == 0));
        assert!(places[2].view().to_vec() == half.view().to_vec());
        both.stream(2, 100, Pace::Now);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_revoked_offer_stays_revoked_when_its_key_comes_round_again() {
    let _watchdog = watchdog();
    let mut both = Both::linked(config);
    let (source, into) = (lend(&pattern(MIB / 4, 1)), lend(&vec![0; MIB / 4]));
    let _pin = both.a.verbs().pin(source);
    let key = |offer: Offer| offer.0[2] as u32;
    let stale = both.offer(source);
    let mut latest = stale;
    for _ in 0..256 {
        both.a.verbs().revoke(LINK, latest);
        latest = both.offer(source);
        if key(latest) == key(stale) {
            break;
        }
    }
    assert!(key(latest) == key(stale) || !in_rig());
    assert!(!both.pull(stale, into));
    assert!(both.pull(latest, into));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forked_child_leaves_everything_alone() {
    let _watchdog = watchdog();
    Ranks::new(1).run(|_| {
        let mut both = Both::linked(config);
        let (source, into) = (lend(&pattern(MIB, 1)), lend(&vec![0; MIB]));
        let pin = both.a.verbs().pin(source);
        let offer = both.offer(source);
        let (mut both, _pin) = in_child((both, pin), |(mut both, _pin)| {
            assert_eq!(both.a.send(LINK, 9, 8, Pace::Now), Sent::Full);
            both.a.verbs().revoke(LINK, offer);
            both.a.verbs().close(LINK);
        });
        assert!(both.pull(offer, into));
        check(&into.view().to_vec(), 1);
        both.stream(10, 4000, Pace::Now);
    });
}
