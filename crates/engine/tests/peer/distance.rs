//! The round trips that credit costs a new link and a far one, counted in frames.

use std::time::Duration;

use tagwire_engine::internal::Features;
use tagwire_engine::{Action, Error, ErrorKind, Level, Peer, Target};
use tagwire_transport::Header;

use crate::golden::expect;
use crate::rig::{Raw, Rig, credit, frame, message};

const MIB: usize = 1 << 20;
const NEAR: Duration = Duration::from_micros(20);
const FAR: Duration = Duration::from_millis(1);
const FEATURE: u64 = 1 << 8;
const SHORT: u8 = 1;
const LONG: u8 = 2;
const DATA: u8 = 7;
const FETCH: u8 = 9;
const CREDIT: u8 = 13;
const RENDEZVOUS: u8 = 2;
const ANY_LENGTH: u8 = 32;

fn add_link(rig: &mut Rig, round_trip: Duration) -> Peer {
    let peer = rig.engine.add_peer(rig.endpoint).unwrap();
    let link = rig.engine.accept(rig.endpoint, peer).unwrap();
    rig.engine.link_up_across(link, MIB, round_trip);
    peer
}

fn end(round_trip: Duration, features: Features) -> (Rig, Peer) {
    let mut rig = Rig::new();
    rig.engine.offer_features(features);
    let peer = add_link(&mut rig, round_trip);
    (rig, peer)
}

fn send((rig, peer): &mut (Rig, Peer), len: usize) {
    rig.submit(*peer, Action::Send(message(Level::Reusable, None)), &vec![7; len]);
}

/// Carries what one end has to say to the other, and returns the headers.
fn carry(from: &mut (Rig, Peer), to: &mut (Rig, Peer)) -> Vec<Header> {
    let frames = from.0.sent(from.1);
    let headers = frames.iter().map(|it| it.0).collect();
    frames.into_iter().for_each(|it| to.0.arrive(to.1, it));
    headers
}

/// Two ends that have traded greetings, and nothing else.
fn pair(round_trip: Duration, features: [Features; 2]) -> [(Rig, Peer); 2] {
    let [mut sender, mut receiver] = features.map(|it| end(round_trip, it));
    let greeting = receiver.0.sent(receiver.1);
    carry(&mut sender, &mut receiver);
    greeting.into_iter().for_each(|it| sender.0.arrive(sender.1, it));
    [sender, receiver]
}

/// Sends one message as a blocking call does, to a receive that is posted. Counts the answers that
/// it had to wait for.
fn round_trips([sender, receiver]: &mut [(Rig, Peer); 2], len: usize) -> usize {
    receiver.0.receive(Target::Sized { limit: len });
    send(sender, len);
    for trips in 0..3 {
        carry(sender, receiver);
        let (sent, received) = (sender.0.entries(), receiver.0.entries());
        carry(receiver, sender);
        if let ([Ok(_)], [Ok(done)]) = (&sent[..], &received[..]) {
            assert_eq!(done.detail.len, len);
            return trips;
        }
    }
    panic!("a message of {len} bytes never arrives");
}

#[test]
fn a_fresh_link_takes_64_kib_behind_a_short_message_without_a_round_trip() {
    let _watchdog = tagwire_testkit::watchdog();
    for round_trip in [Duration::ZERO, NEAR, FAR] {
        let [mut sender, _] = pair(round_trip, [Features::NONE, Features::ALL]);
        [1000, 64 << 10].into_iter().for_each(|len| send(&mut sender, len));
        let frames =
            Vec::from_iter(sender.0.sent(sender.1).iter().map(|it| (it.0.kind, it.1.len())));
        assert_eq!(frames, [(SHORT, 1000), (SHORT, 64 << 10)]);

        let fresh = || pair(round_trip, [Features::ALL; 2]);
        assert_eq!([64 << 10, 65 << 10].map(|len| round_trips(&mut fresh(), len)), [0, 1]);
    }
}

#[test]
fn advances_take_an_eighth_of_the_budget_and_pass_on_once_used_or_closed() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut rig = Rig::new();
    let first_grant = |rig: &mut Rig| {
        let peer = add_link(rig, NEAR);
        rig.arrive(peer, frame(18, 0, 1, 0, &[]));
        (peer, rig.sent(peer)[1].0.word >> 10)
    };
    let (peers, kib): (Vec<_>, Vec<_>) = (0..1000).map(|_| first_grant(&mut rig)).unzip();
    assert_eq!(kib, [vec![72; 128], vec![8; 872]].concat());

    rig.engine.fail_peer(&mut rig.wire, peers[0], Error::fixed(ErrorKind::PeerFailed, "it died"));
    rig.arrive(peers[1], (frame(SHORT, 0, 1, 0, &[]).0, vec![0; 64 << 10]));
    assert_eq!([(); 3].map(|()| first_grant(&mut rig).1), [72, 72, 8]);
}

#[test]
fn an_engine_knows_when_all_of_its_links_are_far() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut rig = Rig::new();
    let mut answers = vec![rig.engine.has_only_far_links()];
    let peers = [FAR, NEAR].map(|round_trip| {
        let peer = add_link(&mut rig, round_trip);
        answers.push(rig.engine.has_only_far_links());
        peer
    });
    for peer in peers.into_iter().rev() {
        rig.engine.remove_peer(&mut rig.wire, peer);
        answers.push(rig.engine.has_only_far_links());
    }
    assert_eq!(answers, [false, true, false, true, false]);
}

#[test]
fn a_busy_link_recalls_no_advance() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut ends = pair(FAR, [Features::ALL; 2]);
    let quiet = add_link(&mut ends[1].0, FAR);
    ends[1].0.sent(quiet);
    (0..3).for_each(|_| _ = round_trips(&mut ends, 4 * MIB));
    ends[1].0.engine.relieve();
    assert_eq!(ends[1].0.sent(quiet), []);
}

#[test]
fn only_the_first_long_message_on_a_far_link_waits_if_both_ends_know_the_feature() {
    let _watchdog = tagwire_testkit::watchdog();
    for (round_trip, features, len, later) in [
        (FAR, [Features::ALL; 2], MIB + 1, 0),
        (FAR, [Features::ALL; 2], 4 * MIB, 0),
        (FAR, [Features::ALL; 2], 16 * MIB, 0),
        (FAR, [Features::ALL; 2], 16 * MIB + 1, 1),
        (NEAR, [Features::ALL; 2], MIB, 0),
        (NEAR, [Features::ALL; 2], MIB + 1, 1),
        (FAR, [Features::NONE, Features::ALL], MIB + 1, 1),
        (FAR, [Features::ALL, Features::NONE], MIB + 1, 1),
    ] {
        let mut ends = pair(round_trip, features);
        let trips = [(); 3].map(|()| round_trips(&mut ends, len));
        assert_eq!(trips, [1, later, later], "{len} bytes, {round_trip:?}, {features:?}");
    }
}

#[test]
fn long_messages_that_nobody_receives_leave_half_of_the_budget() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut ends = pair(FAR, [Features::ALL; 2]);
    round_trips(&mut ends, 4 * MIB);
    let [sender, receiver] = &mut ends;
    for _ in 0..20 {
        send(sender, 4 * MIB);
        carry(sender, receiver);
        receiver.0.engine.relieve();
        assert!(carry(receiver, sender).iter().all(|it| it.kind != FETCH));
    }
    let usage = receiver.0.engine.usage(receiver.0.endpoint).unwrap();
    assert!((16 * MIB..=32 * MIB).contains(&usage.bytes) && usage.envelopes == 20, "{usage:?}");
}

#[test]
fn the_grant_of_a_far_link_says_that_it_is_for_any_length() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = end(FAR, Features::LONG_EAGER);
    let greeting = ["12 00 0100 00000000 0001000000000000", "0d 00 0000 20000000 0020010000000000"];
    expect(&mut rig, peer, &greeting);
    rig.arrive(peer, frame(18, 0, 1, FEATURE, &[]));
    rig.arrive(peer, frame(LONG, RENDEZVOUS, 1, 0, &[1, 4 * MIB as u64, 0, 0]));
    expect(&mut rig, peer, &["0d 20 0000 01000000 00e0fe0000000000"]);
}

#[test]
fn long_messages_keep_their_order_and_a_short_one_passes() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut sender = end(FAR, Features::ALL);
    [2 * MIB, 2 * MIB, 4 * MIB, 8].into_iter().for_each(|len| send(&mut sender, len));
    let (rig, peer) = &mut sender;
    let (header, body): Raw = credit(CREDIT, 4, 16 * MIB as u64);
    rig.arrive(*peer, frame(18, 0, 1, FEATURE, &[]));
    rig.arrive(*peer, (Header { flags: ANY_LENGTH, ..header }, body));
    let mut kinds = Vec::from_iter(rig.sent(*peer).iter().map(|it| it.0.kind));
    kinds.retain(|&kind| kind <= DATA);
    assert_eq!(kinds, [LONG, DATA, DATA, LONG, DATA, DATA, LONG, DATA, SHORT, DATA, DATA, DATA]);
}
