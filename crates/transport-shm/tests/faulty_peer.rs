//! A peer that scribbles on the shared memory or sends false private frames.

mod support;

use memmap2::MmapRaw;
use support::{LINK, MIB, Node, can_attach, link, pair, patterned, span, zeroes};
use tagwire_testkit::{pattern, watchdog};
use tagwire_transport::{Frame, Header, LinkError, LinkId, Pace, PullId, Sent, Transport};
use zerocopy::IntoBytes;

// Offsets in a segment. They pin the shared format.
const FIRST_CLAIM: usize = 792;
const READ_POSITION: usize = 3968;
const FIRST_SLOT: usize = 4096;
const DATA: usize = 12_288;

fn scribble(segment: &MmapRaw, offset: usize, word: u64) {
    span(segment).skip(offset).fill_from(word.as_bytes().into());
}

#[track_caller]
fn assert_protocol_error(node: &mut Node, cause: &str) {
    node.until(|node| !node.inbox.ended.is_empty());
    let [(LINK, LinkError::Protocol(text))] = &node.inbox.ended[..] else {
        panic!("{:?}", node.inbox.ended);
    };
    assert!(text.contains(cause), "{text}");
    assert_eq!(node.try_send(LINK, b"late"), Sent::Full);
    assert!(!node.progress() && node.inbox.ended.len() == 1);
}

#[test]
fn a_bad_slot_ends_only_its_link() {
    let _watchdog = watchdog();
    for (part, cause) in [(0, "lap"), (4, "length")] {
        let (mut a, mut b, [_, inbox]) = pair();
        link(&mut a, LinkId(1), &mut b, LinkId(1));
        a.send(LINK, b"first");
        a.send(LINK, b"second");
        span(&inbox).skip(FIRST_SLOT + 32 + part).fill_from([0x77; 4][..].into());
        assert_protocol_error(&mut b, cause);
        assert_eq!(b.receive(), b"first");
        a.send(LinkId(1), b"other");
        assert_eq!(b.receive(), b"other");
    }
}

#[test]
fn a_bad_read_position_ends_the_link() {
    let _watchdog = watchdog();
    let (mut a, _b, [_, inbox]) = pair();
    scribble(&inbox, READ_POSITION, u64::MAX);
    while a.try_send(LINK, b"x") == Sent::Gone {}
    assert_protocol_error(&mut a, "position");
}

#[test]
fn a_malformed_private_frame_ends_the_link() {
    let _watchdog = watchdog();
    for (kind, len) in [(0xf0, 15), (0xf0, 17), (0xff, 16)] {
        let (mut a, mut b, _) = pair();
        let header = Header { kind, ..Header::default() };
        assert_eq!(a.shm().send(LINK, Frame::new(header, &vec![0; len]), Pace::Now), Sent::Gone);
        assert_protocol_error(&mut b, "malformed");
        assert!(b.inbox.frames.is_empty());
    }
}

#[test]
fn an_invitation_beyond_the_offer_ends_the_link() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    let (mut a, mut b, _) = pair();
    let (offer, into) = (a.send_offer(patterned(2 * MIB, 1).take(MIB)), zeroes(2 * MIB));
    let header = Header { kind: 0xf0, word: offer.0[0], ..Header::default() };
    let body = [into.as_mut_ptr() as u64, MIB as u64 + 1];
    assert_eq!(b.shm().send(LINK, Frame::new(header, body.as_bytes()), Pace::Now), Sent::Gone);
    assert_protocol_error(&mut a, "of an offer of");
    assert!(into.view().to_vec() == vec![0; 2 * MIB]);
}

#[test]
fn a_caller_cannot_aim_the_peers_writes_by_a_frame_of_its_own() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    let ((mut a, mut b, _), into, never_lent) = (pair(), zeroes(MIB), zeroes(MIB));
    let offer = a.send_offer(patterned(MIB, 1));
    b.start_pull(into);
    // The first pull of a link has ticket 1.
    let header = Header { kind: 0xf0, short: 1, word: offer.0[0], ..Header::default() };
    let body = [never_lent.as_mut_ptr() as u64, MIB as u64];
    let frame = Frame::new(header, body.as_bytes());
    assert!(!b.shm().send_tiny(LINK, frame));
    assert_eq!(b.shm().send(LINK, frame, Pace::Now), Sent::Gone);
    while a.progress() {}
    assert!(never_lent.view().to_vec() == vec![0; MIB]);
    assert!(b.finish_pull());
    tagwire_testkit::check(&into.view().to_vec(), 1);
}

#[test]
fn a_bad_claim_word_fails_the_pull_and_the_link() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    let (mut a, mut b, [_, inbox]) = pair();
    a.send_offer(patterned(MIB, 1));
    b.start_pull(zeroes(MIB));
    scribble(&inbox, FIRST_CLAIM, u64::MAX);
    assert_protocol_error(&mut b, "claims");
    assert_eq!(b.inbox.pulled, [(LINK, PullId(1), false)]);
}

#[test]
fn random_scribbles_never_reach_beyond_a_buffer() {
    let _watchdog = watchdog();
    const LEN: usize = 64 << 10;
    let (source, memory) = (patterned(LEN, 1), zeroes(3 * LEN));
    for seed in 0..200 {
        let (mut a, mut b, inboxes) = pair();
        if let Some(offer) = a.shm().offer(LINK, source.view()) {
            assert!(b.shm().pull(LINK, PullId(1), offer, memory.skip(LEN).take(LEN)));
        }
        for dice in pattern(12 * 40, seed).as_chunks::<12>().0 {
            let [side, low, high, len, word @ ..] = *dice;
            let offset = usize::from(u16::from_le_bytes([low, high])) * 8 % (DATA / 2);
            scribble(&inboxes[usize::from(side & 1)], offset, u64::from_le_bytes(word));
            for node in [&mut a, &mut b] {
                let _may_be_full = node.try_send(LINK, &vec![1; usize::from(len) * 16]);
                node.progress();
                node.shm().tick();
                node.shm().arm();
            }
        }
        let mut ends = a.inbox.ended.iter().chain(&b.inbox.ended);
        assert!(ends.all(|(_, error)| matches!(error, LinkError::Protocol(_))), "seed {seed}");
        for guard in [memory.take(LEN), memory.skip(2 * LEN)] {
            assert!(guard.view().to_vec() == [0; LEN], "seed {seed}");
        }
    }
}
