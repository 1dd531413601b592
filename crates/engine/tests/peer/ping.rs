//! Pings, between sides that have the feature and towards the first release.

use tagwire_engine::internal::Features;
use tagwire_engine::{Access, Counted, ErrorKind, Peer, PeerState, RemoteKey};

use crate::golden::expect;
use crate::rig::{Rig, credit, frame, memory};

const PING: u8 = 31;
const FEATURE: u64 = 1 << 7;
/// The name of an engine's first operation.
const NAME: u64 = 1 << 32;

fn linked(their_features: u64) -> (Rig, Peer) {
    let mut rig = Rig::new();
    rig.engine.offer_features(Features::ALL);
    let peer = rig.silent_peer();
    rig.arrive(peer, frame(18, 0, 1, their_features, &[]));
    rig.arrive(peer, credit(13, 1, 0));
    rig.sent(peer);
    (rig, peer)
}

fn ping(rig: &mut Rig, peer: Peer) {
    let report = rig.conduct().report;
    rig.engine.ping(&mut rig.wire, (rig.endpoint, peer), 0x1000, report).unwrap();
}

#[test]
fn a_ping_takes_an_envelope_and_ends_with_its_answer_uncounted() {
    let _watchdog = tagwire_testkit::watchdog();
    let refused_read = "04 00 0000 00000000 0000000000000000 \
                        0000000001000000 0000000000000000 0000000000000000 ffffffffffffffff";
    for (features, golden, status) in
        [(FEATURE, "1f 00 0000 00100000 0000000001000000", 0), (0, refused_read, 3)]
    {
        let (mut rig, peer) = linked(features);
        let counter = rig.engine.open_counter();
        rig.engine.bind_counter(rig.endpoint, Counted::Read, counter).unwrap();
        let before = rig.engine.counter(counter).unwrap();
        ping(&mut rig, peer);
        expect(&mut rig, peer, &[golden]);
        ping(&mut rig, peer);
        expect(&mut rig, peer, &["0e 00 0000 00000000 0000000000000000"]);
        assert!(rig.entries().is_empty());

        rig.arrive(peer, frame(10, 0, status, NAME, &[]));
        rig.sent(peer);
        assert_eq!((rig.entries().len(), rig.engine.counter(counter).unwrap()), (1, before));

        rig.arrive(peer, frame(17, 0, 0, 0, &[]));
        rig.sent(peer);
        assert_eq!(rig.entries().remove(0).unwrap_err().error.kind(), ErrorKind::PeerClosed);
    }
}

#[test]
fn a_ping_is_answered_and_gets_the_credit_that_it_lacks() {
    let _watchdog = tagwire_testkit::watchdog();
    for lacks in [0x10000, u32::MAX] {
        let (mut rig, peer) = linked(FEATURE);
        let (header, body) = frame(PING, 0, 0, 0x1d, &[]);
        rig.arrive(peer, (tagwire_transport::Header { id: lacks, ..header }, body));
        let [(done, _), (grant, _)] = rig.sent(peer)[..] else { panic!("two frames are due") };
        assert_eq!((done.kind, done.short, done.word, grant.kind), (10, 0, 0x1d, 13));
        assert!((0x10000..=8 << 20).contains(&grant.word), "{} bytes", grant.word);
    }
}

#[test]
fn the_read_that_stands_in_for_a_ping_is_refused_even_if_its_key_is_in_use() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = linked(0);
    rig.engine.register(memory(&[0; 8]), Access::READ_WRITE, RemoteKey::from_bits(0)).unwrap();
    rig.arrive(peer, frame(4, 0, 0, 0, &[0x1d, 0, 0, u64::MAX]));
    expect(&mut rig, peer, &["0a 00 0400 00000000 1d00000000000000"]);
}

#[test]
fn pings_that_were_not_agreed_on_or_exceed_the_credit_end_the_link() {
    let _watchdog = tagwire_testkit::watchdog();
    for (features, count, fault) in [(!FEATURE, 1, "not agreed on"), (FEATURE, 33, "credit")] {
        let (mut rig, peer) = linked(features);
        (0..count).for_each(|name| rig.arrive(peer, frame(PING, 0, 0, name, &[])));
        rig.sent(peer);
        let state = rig.engine.peer_state(rig.endpoint, peer);
        let is_fault =
            matches!(&state, Ok(PeerState::Lost(why)) if why.to_string().contains(fault));
        assert!(is_fault, "{state:?}");
    }
}
