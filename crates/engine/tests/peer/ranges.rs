//! The pieces of a list of ranges: their bytes, their pace, and what a peer can make of them.

use tagwire_engine::internal::{Features, ListAccess, Local};
use tagwire_engine::{
    Action, ErrorKind, Level, OpKind, Peer, PeerState, RangePair, Ranges, RemoteKey,
};

use crate::golden::expect;
use crate::rig::{KEY, Raw, Rig, credit, frame, memory, message, with_payload};

const WRITE: u8 = 19;
const READ: u8 = 20;
const LAST: u8 = 32;

/// With a peer that has announced `features` and granted so many envelopes.
fn linked(features: u64, envelopes: u32) -> (Rig, Peer) {
    let mut rig = Rig::new();
    rig.engine.offer_features(Features::RANGES);
    let peer = rig.silent_peer();
    rig.arrive(peer, frame(18, 0, 1, features, &[]));
    rig.arrive(peer, credit(13, envelopes, 0));
    assert_eq!(rig.sent(peer)[0], frame(18, 0, 1, 2, &[]));
    (rig, peer)
}

fn post(rig: &mut Rig, peer: Peer, ranges: &Ranges, local: Local, data: Option<u64>) {
    let (key, ranges, conduct) = (RemoteKey::from_bits(KEY), ranges.clone(), rig.conduct());
    let access = ListAccess { key, offset: 0x100, data, ranges, local };
    rig.engine.submit_list(&mut rig.wire, (rig.endpoint, peer), access, conduct, false).unwrap();
}

/// Every other byte.
fn comb(count: usize) -> Ranges {
    Ranges::packed((0..count).map(|nth| 2 * nth..2 * nth + 1)).unwrap()
}

fn name_of((_, body): &Raw) -> u64 {
    u64::from_le_bytes(body[..8].try_into().unwrap())
}

#[test]
fn golden_pieces() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = linked(2, 100);
    let pairs =
        [(2, 0x30, 1), (0, 0x10, 2)].map(|(local, remote, len)| RangePair { local, remote, len });
    let ranges = Ranges::new(pairs).unwrap();
    post(&mut rig, peer, &ranges, Local::Source(memory(b"hi!").view()), Some(0xda));
    post(&mut rig, peer, &ranges, Local::Target(memory(&[0; 3])), None);
    let listed = "2100000000000000 0300000000000000 \
                  2000000000000000 0100000000000000 0000000000000000 0200000000000000";
    let write = format!(
        "13 29 0200 00000000 4b00000000000000 \
         0100000001000000 0300000000000000 da00000000000000 1001000000000000 {listed} 216869"
    );
    let read = format!(
        "14 20 0200 00000000 4b00000000000000 \
         0300000001000000 0300000000000000 0000000000000000 1001000000000000 {listed}"
    );
    expect(&mut rig, peer, &[&write, &read]);
}

#[test]
fn a_peer_without_the_feature_is_sent_nothing_and_may_send_none() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = linked(!2, 100);
    post(&mut rig, peer, &comb(2), Local::Target(memory(&[0; 2])), None);
    assert_eq!(rig.sent(peer), []);
    let error = rig.entries().remove(0).unwrap_err().error;
    assert!(error.kind() == ErrorKind::Unavailable && error.to_string().contains("upgrade"));

    rig.arrive(peer, frame(READ, LAST, 0, KEY, &[7, 0, 0, 0, 0, 0]));
    rig.sent(peer);
    assert!(matches!(rig.engine.peer_state(rig.endpoint, peer), Ok(PeerState::Lost(_))));
}

#[test]
fn a_malformed_piece_ends_its_link_and_touches_nothing() {
    let _watchdog = tagwire_testkit::watchdog();
    let cases: [(u16, &[u64]); 8] = [
        (0, &[7, 0, 0, 0, 8]),
        (1, &[7, 1, 0, 0, 8, 1, 0]),
        (61, &[0; 6 + 2 * 61]),
        (1, &[7, 1, 0, 0, 8, 1, 8, 1]),
        (1, &[7, 2, 0, 0, 8, 2, u64::MAX, 2]),
        (1, &[7, 2, 0, 0, 8, 2, 0, 1]),
        (2, &[7, 1, 0, 0, 8, 1, 0, 1, 9, 0]),
        (2, &[7, 0, 0, 0, u64::MAX, 0, 0, 1 << 63, 0, 1 << 63]),
    ];
    for (kind, (count, words)) in
        [WRITE, READ].into_iter().flat_map(|it| cases.map(|case| (it, case)))
    {
        let (mut rig, peer) = linked(2, 0);
        let (_, region) = rig.register(&[0; 64]);
        rig.arrive(peer, with_payload(frame(kind, 8 | LAST, count, KEY, words), &[0xff]));
        rig.sent(peer);
        let state = rig.engine.peer_state(rig.endpoint, peer).unwrap();
        let is_lost = matches!(&state, PeerState::Lost(it) if it.to_string().contains("malformed"));
        assert!(is_lost, "{words:?}: {state:?}");
        assert_eq!(region.view().to_vec(), [0; 64]);
    }
}

#[test]
fn a_sound_piece_of_a_list_that_reaches_too_far_is_refused() {
    let _watchdog = tagwire_testkit::watchdog();
    for (offset, extent) in [(0, 65), (1, 64), (1, u64::MAX), (u64::MAX, 2)] {
        for (kind, payload) in [(WRITE, &[0xff][..]), (READ, &[])] {
            let (mut rig, peer) = linked(2, 0);
            let (_, region) = rig.register(&[0; 64]);
            let piece = frame(kind, 8, 1, KEY, &[7, 1, 0, offset, extent, 2, 0, 1]);
            rig.arrive(peer, with_payload(piece, payload));
            assert_eq!(rig.sent(peer), [frame(10, 0, 4, 7, &[])]);
            assert_eq!(region.view().to_vec(), [0; 64]);
        }
    }
}

#[test]
fn a_piece_takes_up_an_envelope_for_every_twelve_ranges() {
    let _watchdog = tagwire_testkit::watchdog();
    for (kind, count, envelopes) in [(READ, 12, 1), (READ, 13, 2), (WRITE, 60, 5), (WRITE, 1, 1)] {
        let (mut rig, peer) = linked(2, 0);
        rig.register(&[0; 64]);
        let words = [vec![7, count, 0, 0, 1, count], [0, 1].repeat(count as usize)].concat();
        rig.arrive(peer, frame(kind, 8, count as u16, KEY, &words));
        assert_eq!(rig.engine.usage(rig.endpoint).unwrap().envelopes, envelopes);
        rig.engine.remove_peer(&mut rig.wire, peer);
        assert_eq!(rig.engine.usage(rig.endpoint).unwrap().envelopes, 0);
    }
}

#[test]
fn a_long_list_keeps_few_pieces_under_way_and_lets_a_message_pass() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = linked(2, 8000);
    post(&mut rig, peer, &comb(100_000), Local::Target(memory(&[0; 100_000])), None);
    let pieces = rig.sent(peer);
    assert_eq!(pieces.len(), 64);
    rig.submit(peer, Action::Send(message(Level::Reusable, None)), b"hi");
    assert_eq!(rig.sent(peer), [with_payload(frame(1, 0, 1, 0x7a, &[]), b"hi")]);

    rig.arrive(peer, with_payload(frame(6, 0, 0, name_of(&pieces[0]), &[7, 60, 0, 0]), &[1; 60]));
    assert_eq!(rig.sent(peer).len(), 1);
}

#[test]
fn a_list_and_messages_share_scarce_credit() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = linked(2, 1);
    post(&mut rig, peer, &comb(1000), Local::Source(memory(&[0; 1000]).view()), None);
    for _ in 0..10 {
        rig.submit(peer, Action::Send(message(Level::Reusable, None)), b"hi");
    }
    rig.sent(peer);
    let mut kinds = Vec::new();
    for _ in 0..10 {
        rig.arrive(peer, credit(13, 1, 0));
        kinds.extend(rig.sent(peer).iter().map(|it| it.0.kind).filter(|&kind| kind != 14));
    }
    assert_eq!(kinds, [1, WRITE].repeat(5));
}

#[test]
fn the_notice_leaves_only_when_the_other_pieces_have_succeeded() {
    let _watchdog = tagwire_testkit::watchdog();
    for status in [0, 3] {
        let (mut rig, peer) = linked(2, 100);
        post(&mut rig, peer, &comb(121), Local::Source(memory(&[0; 121]).view()), Some(9));
        let mut pieces = rig.sent(peer);
        pieces.retain(|it| it.0.kind == WRITE);
        assert_eq!(Vec::from_iter(pieces.iter().map(|it| it.0.flags)), [8, 8]);
        rig.arrive(peer, frame(10, 0, status, name_of(&pieces[1]), &[]));
        assert!(rig.sent(peer).is_empty() && rig.entries().is_empty());

        rig.arrive(peer, frame(10, 0, 0, name_of(&pieces[0]), &[]));
        match (status, &rig.sent(peer)[..]) {
            (0, [last]) if last.0.flags == 1 | 8 | LAST => {
                rig.arrive(peer, frame(10, 0, 0, name_of(last), &[]));
                rig.sent(peer);
                let detail = rig.entries().remove(0).unwrap().detail;
                assert_eq!((detail.kind, detail.len), (OpKind::WriteRanges, 121));
            }
            (3, []) => {
                assert_eq!(
                    rig.entries().remove(0).unwrap_err().error.kind(),
                    ErrorKind::UnknownKey
                );
            }
            (_, sent) => panic!("after status {status} it sent {sent:?}"),
        }
    }
}
