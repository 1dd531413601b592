//! The order of a link's first frames, and who gets scarce envelopes.

use tagwire_engine::{Level, Peer};

use crate::rig::{ANY, KEY, Rig, credit, frame, memory, message};

fn kinds(rig: &mut Rig, peer: Peer) -> Vec<u8> {
    rig.sent(peer).iter().map(|(header, _)| header.kind).collect()
}

#[test]
fn a_send_does_not_overtake_the_greeting() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut rig = Rig::new();
    let peer = rig.silent_peer();
    rig.arrive(peer, frame(18, 0, 1, 0, &[]));
    rig.arrive(peer, credit(13, 1, 0));
    let (message, source, conduct) = (message(Level::Reusable, None), memory(b"hi"), rig.conduct());
    rig.engine.send(&mut rig.wire, rig.endpoint, peer, message, source.view(), conduct).unwrap();
    assert_eq!(kinds(&mut rig, peer), [18, 13, 1]);
}

#[test]
fn a_quiet_peer_gives_way_below_the_limit() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut rig = Rig::with_envelopes(16);
    let (quiet, busy) = (rig.peer(), rig.peer());
    (0..8).for_each(|_| rig.arrive(busy, frame(1, 0, 1, 0, &[])));
    rig.arrive(busy, credit(14, 0, 0));
    assert_eq!(kinds(&mut rig, quiet), [15]);
    rig.arrive(quiet, credit(16, 8, 0));
    assert_eq!(rig.sent(busy), [credit(13, 6, 0)]);
}

#[test]
fn the_starved_come_before_a_peer_on_the_short_path() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut rig = Rig::with_envelopes(1);
    let (busy, starved) = (rig.peer(), rig.peer());
    rig.arrive(starved, credit(14, 0, 0));
    assert_eq!(kinds(&mut rig, busy), [15]);
    let report = rig.conduct().report;
    rig.engine.recv(&mut rig.wire, rig.endpoint, ANY, memory(&[]), report).unwrap();
    rig.arrive(busy, frame(1, 0, 1, 0, &[]));
    assert_eq!(rig.sent(starved), [credit(13, 1, 0)]);
}

#[test]
fn a_bulk_reply_pauses_for_arrivals_on_a_wire_that_is_never_full() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut rig = Rig::new();
    let peer = rig.peer();
    rig.engine.link_up(rig.engine.link_of(peer).unwrap(), 1 << 20);
    rig.register(&vec![0; 16 << 20]);
    rig.arrive(peer, frame(4, 0, 0, KEY, &[1, 16 << 20, 0, 0]));
    rig.engine.pump(&mut rig.wire);
    rig.arrive(peer, frame(4, 0, 0, KEY, &[2, 8, 0, 0]));
    assert_eq!(kinds(&mut rig, peer).last(), Some(&7), "the small reply came last");
}
