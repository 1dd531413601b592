//! An authenticated peer that breaks the protocol loses its link, and harms nothing else.

use tagwire_engine::{
    Action, AtomicOp, ErrorKind, Gather, Level, Peer, PeerState, RemoteKey, Scalar, Target,
};

use crate::rig::{KEY, Raw, Rig, credit, frame, memory, message, with_payload};

/// The names of the operations that [`busy`] starts.
const HELD_SEND: u64 = 1 << 32;
const READ: u64 = HELD_SEND + 1;
const FETCHING_ATOMIC: u64 = HELD_SEND + 2;
const SEND_TO_OTHER: u64 = HELD_SEND + 3;

/// Three operations wait for the first peer, and one for the second.
fn busy() -> (Rig, Peer, Peer) {
    let mut rig = Rig::new();
    let (faulty, sound) = (rig.peer(), rig.peer());
    let (key, offset) = (RemoteKey::from_bits(KEY), 0);
    rig.submit(faulty, Action::Send(message(Level::Reusable, None)), &[0; 5000]);
    rig.submit(faulty, Action::Read { key, offset, into: memory(&[0; 8]).into() }, b"");
    let (op, scalar, compare) = (AtomicOp::Sum, Scalar::U64, Gather::default());
    let fetch = Some(memory(&[0; 8]).into());
    rig.submit(faulty, Action::Atomic { key, offset, op, scalar, compare, fetch }, &[0; 8]);
    rig.submit(sound, Action::Send(message(Level::Matched, None)), b"hi");
    (rig, faulty, sound)
}

#[rustfmt::skip]
fn violations() -> Vec<(&'static str, Vec<Raw>)> {
    let long = |flags, len| frame(2, flags, 1, 0, &[7, len, 0, 0]);
    let atomic = |short, len, position, body: &[u8]| {
        with_payload(frame(5, 0, short, KEY, &[7, len, position, 0]), body)
    };
    vec![
        ("no known kind", vec![frame(0, 0, 0, 0, &[])]),
        ("no known kind", vec![frame(99, 0, 0, 0, &[])]),
        ("no known kind", vec![frame(18, 0, 1, 0, &[])]),
        ("no known channel", vec![frame(1, 0, 3, 0, &[])]),
        ("no known status", vec![frame(10, 0, 6, HELD_SEND, &[])]),
        ("too short", vec![frame(1, 1, 1, 0, &[])]),
        ("too short", vec![frame(2, 0, 1, 0, &[7, 0, 0])]),
        ("too short", vec![long(2 | 4, 5000)]),
        ("too short", vec![frame(9, 0, 0, HELD_SEND, &[])]),
        ("more than its credit", vec![frame(1, 0, 1, 0, &[]); 33]),
        ("more than its credit", vec![frame(4, 0, 0, KEY, &[7, 8, 0, 0]); 33]),
        ("more than its credit", vec![long(0, 8193)]),
        ("more than its credit", vec![long(0, u64::MAX)]),
        ("more data than it announces", vec![with_payload(long(0, 1), b"hi")]),
        ("more data than it announces", vec![with_payload(long(2, 100), b"hi")]),
        ("more data than it announces", vec![frame(3, 0, 0, KEY, &[7, 1, 0, 63, !0])]),
        ("two transfers one name", vec![long(2, 100), long(2, 100)]),
        ("nothing waits for", vec![frame(7, 0, 0, 7, &[0])]),
        ("nothing waits for", vec![long(2, 100), frame(7, 0, 0, 7, &[0])]),
        ("nothing waits for", vec![frame(3, 0, 0, KEY, &[7, 1, 0, 63]), frame(7, 0, 0, 7, &[!0])]),
        ("not asked of it", vec![frame(6, 0, 0, 99, &[7, 0, 0, 0])]),
        ("not asked of it", vec![frame(6, 0, 0, READ, &[7, 9, 0, 0])]),
        ("not asked of it", vec![frame(6, 0, 0, HELD_SEND, &[7, 5000, 0, 0])]),
        ("does not wait for it", vec![frame(9, 0, 0, HELD_SEND, &[5001])]),
        ("does not wait for it", vec![frame(9, 0, 0, HELD_SEND, &[0])]),
        ("does not wait for it", vec![frame(9, 0, 0, READ, &[8])]),
        ("not its own", vec![frame(9, 0, 0, SEND_TO_OTHER, &[1])]),
        ("not its own", vec![frame(10, 0, 0, SEND_TO_OTHER, &[])]),
        ("waits for no answer", vec![frame(10, 0, 0, READ, &[])]),
        ("wrong number of results", vec![frame(10, 0, 0, FETCHING_ATOMIC, &[])]),
        ("wrong number of results", vec![frame(10, 0, 0, FETCHING_ATOMIC, &[1, 2])]),
        ("without a reason", vec![long(2, 100), frame(12, 0, 0, 7, &[])]),
        ("malformed atomic", vec![atomic(0x0113, 1, 0, &[1])]),
        ("malformed atomic", vec![atomic(0x0c02, 1, 0, &[1])]),
        ("malformed atomic", vec![atomic(0x0806, 4, 0, &[1; 4])]),
        ("malformed atomic", vec![atomic(0x0702, 7, 0, &[1; 7])]),
        ("malformed atomic", vec![atomic(0x0102, 2, 0, &[1])]),
        ("malformed atomic", vec![atomic(0x0102, 2, 3, &[1])]),
        ("did not have", vec![credit(16, 1, 0)]),
    ]
}

#[test]
fn each_violation_ends_that_link_alone() {
    let _watchdog = tagwire_testkit::watchdog();
    for (cause, frames) in violations() {
        let (mut rig, faulty, sound) = busy();
        let ((_, region), link) = (rig.register(&[0; 64]), rig.engine.link_of(faulty).unwrap());
        frames.into_iter().for_each(|frame| rig.arrive(faulty, frame));
        rig.sent(faulty);

        assert_eq!(rig.wire.closed, [link], "{cause}");
        let errors: Vec<_> = rig.entries().into_iter().map(|it| it.unwrap_err().error).collect();
        assert_eq!(errors.len(), 3, "{cause}");
        for error in errors {
            assert_eq!((error.kind(), error.peer()), (ErrorKind::Protocol, Some(faulty)));
            assert!(error.to_string().contains(cause), "{error} is not about {cause}");
        }
        assert_eq!(region.view().to_vec(), [0; 64], "{cause}");
        rig.arrive(sound, frame(10, 0, 0, SEND_TO_OTHER, &[]));
        rig.sent(sound);
        assert!(matches!(rig.entries()[..], [Ok(_)]), "{cause}");
    }
}

#[test]
fn the_version_comes_first() {
    let _watchdog = tagwire_testkit::watchdog();
    for first in [credit(13, 1, 0), frame(18, 0, 0, 0, &[])] {
        let mut rig = Rig::new();
        let peer = rig.silent_peer();
        rig.arrive(peer, first);
        rig.sent(peer);
        let state = rig.engine.peer_state(rig.endpoint, peer).unwrap();
        assert!(matches!(state, PeerState::Lost(error) if error.kind() == ErrorKind::Protocol));
    }
}

#[test]
fn ranges_beyond_a_region_are_refused_and_touch_nothing() {
    let _watchdog = tagwire_testkit::watchdog();
    for offset in [57, 64, 1 << 63, u64::MAX - 7, u64::MAX] {
        for (kind, short, payload) in [(3, 0, 8), (4, 0, 0), (5, 0x070b, 8)] {
            let mut rig = Rig::new();
            let (peer, (_, region)) = (rig.peer(), rig.register(&[0; 64]));
            let request = frame(kind, 8, short, KEY, &[7, 8, 0, offset]);
            rig.arrive(peer, with_payload(request, &[0xff; 8][..payload]));
            assert_eq!(rig.sent(peer), [frame(10, 0, 4, 7, &[])]);
            assert_eq!(region.view().to_vec(), [0; 64]);
        }
    }
}

#[test]
fn an_absurd_length_takes_no_memory() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut rig = Rig::new();
    let peer = rig.peer();
    rig.arrive(peer, frame(2, 2, 1, 0, &[7, u64::MAX, 0, 0]));
    rig.engine.relieve();
    assert_eq!(rig.engine.usage(rig.endpoint).unwrap().bytes, 0);
    rig.receive(Target::Sized { limit: usize::MAX });
    assert!(
        matches!(&rig.entries()[..], [Err(failure)] if failure.error.kind() == ErrorKind::System)
    );
}

#[test]
fn no_pull_goes_on_into_a_quiesced_region_whatever_its_flags() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut pulled = 0;
    for flags in 0..=u8::MAX {
        let mut rig = Rig::new();
        let (peer, (region, _)) = (rig.peer(), rig.register(&[0; 64]));
        rig.wire.pulls = Some(0);
        rig.arrive(peer, frame(3, flags, 0, KEY, &[0x1d, 64, 0, 0, 1, 2, 3]));
        rig.engine.pump(&mut rig.wire);
        pulled += rig.wire.pulls.unwrap();
        rig.engine.quiesce(&mut rig.wire, region).unwrap();
        assert_eq!(rig.wire.pulls, Some(0), "flags {flags:#x}");
    }
    assert!(pulled > 0);
}
