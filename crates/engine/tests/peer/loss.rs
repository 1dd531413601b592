//! What is left of a peer's messages when it fails.

use tagwire_engine::{Error, ErrorKind, Target};

use crate::rig::{Rig, frame, memory};

/// Too long to be fetched before it is matched.
const LONG: u64 = 2 << 20;

#[test]
fn a_receive_never_gets_a_later_message_in_place_of_a_lost_one() {
    let _watchdog = tagwire_testkit::watchdog();
    // Each bit says whether the message at that place is whole.
    for wholes in 0..16u64 {
        let mut rig = Rig::new();
        let peer = rig.peer();
        let is_whole = |tag: u64| wholes >> tag & 1 == 1;
        for tag in 0..4 {
            let held = frame(2, 2, 1, tag, &[tag + 1, LONG, 0, 0]);
            rig.arrive(peer, if is_whole(tag) { frame(1, 0, 1, tag, &[]) } else { held });
        }
        rig.engine.fail_peer(&mut rig.wire, peer, Error::fixed(ErrorKind::PeerFailed, "it died"));
        (0..4).for_each(|_| _ = rig.receive(Target::Memory(memory(&[]).into())));

        let outcomes = rig.entries().into_iter().map(|entry| match entry {
            Ok(success) => (success.detail.tag.0, None),
            Err(failure) => (failure.completion.detail.tag.0, Some(failure.error.kind())),
        });
        let up_to_the_last_whole = (0..4).filter(|tag| wholes >> tag != 0);
        let expected = up_to_the_last_whole
            .map(|tag| (tag, (!is_whole(tag)).then_some(ErrorKind::PeerFailed)));
        assert_eq!(outcomes.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        assert_eq!(rig.engine.usage(rig.endpoint).unwrap().envelopes, 0);
    }
}

#[test]
fn a_lost_message_is_discarded_without_an_error() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut rig = Rig::new();
    let peer = rig.peer();
    rig.arrive(peer, frame(2, 2, 1, 0, &[1, LONG, 0, 0]));
    rig.arrive(peer, frame(1, 0, 1, 1, &[]));
    rig.engine.fail_peer(&mut rig.wire, peer, Error::fixed(ErrorKind::PeerFailed, "it died"));
    (0..2).for_each(|_| _ = rig.receive(Target::Discard));
    let lengths = rig.entries().into_iter().map(|entry| entry.unwrap().detail.len as u64);
    assert_eq!(lengths.collect::<Vec<_>>(), [LONG, 0]);
}
