//! The bytes of every kind of frame. Changing them needs a new protocol version.

use tagwire_engine::internal::Features;
use tagwire_engine::{
    Action, AtomicOp, Error, ErrorKind, Level, PROTOCOL_VERSION, Peer, RemoteKey, Scalar, Target,
};
use zerocopy::IntoBytes;

use crate::rig::{KEY, Rig, credit, frame, memory, message, with_payload};

/// Checks the frames sent to `peer`, in hexadecimal. Spaces are for the reader.
#[track_caller]
pub(crate) fn expect(rig: &mut Rig, peer: Peer, golden: &[&str]) {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let sent: Vec<_> = rig.sent(peer).iter().map(|it| hex(it.0.as_bytes()) + &hex(&it.1)).collect();
    assert_eq!(sent, golden.iter().map(|it| it.replace(' ', "")).collect::<Vec<_>>());
}

fn linked() -> (Rig, Peer) {
    let mut rig = Rig::new();
    let peer = rig.peer();
    (rig, peer)
}

#[test]
fn hello_credit_want_return_and_close() {
    let _watchdog = tagwire_testkit::watchdog();
    assert_eq!(PROTOCOL_VERSION, 1);
    let mut rig = Rig::new();
    let peer = rig.silent_peer();
    let greeting = ["12 00 0100 00000000 0000000000000000", "0d 00 0000 20000000 0020000000000000"];
    expect(&mut rig, peer, &greeting);

    rig.arrive(peer, frame(18, 0, 1, 0, &[]));
    rig.arrive(peer, credit(13, 3, 0x500));
    rig.arrive(peer, credit(15, 0, 0));
    expect(&mut rig, peer, &["10 00 0000 03000000 0005000000000000"]);

    let send = rig.submit(peer, Action::Send(message(Level::Reusable, None)), b"");
    expect(&mut rig, peer, &["0e 00 0000 00000000 0000000000000000"]);

    rig.engine.cancel(&mut rig.wire, send);
    rig.engine.begin_close(peer);
    expect(&mut rig, peer, &["11 00 0000 00000000 0000000000000000"]);
}

#[test]
fn a_feature_is_announced_and_used_only_if_the_peer_has_it_too() {
    let _watchdog = tagwire_testkit::watchdog();
    // Bits that this release does not know change nothing.
    for (theirs, status) in [(0, "0000"), (!1, "0000"), (1, "0600"), (!0, "0600")] {
        let mut rig = Rig::new();
        rig.engine.offer_features(Features::NO_MEMORY);
        let peer = rig.silent_peer();
        let hello = "12 00 0100 00000000 0100000000000000";
        expect(&mut rig, peer, &[hello, "0d 00 0000 20000000 0020000000000000"]);

        rig.arrive(peer, frame(18, 0, 1, theirs, &[]));
        rig.receive(Target::Sized { limit: usize::MAX });
        rig.arrive(peer, frame(2, 2, 1, 0x7a, &[0x1d, 1 << 62, 0, 0]));
        expect(&mut rig, peer, &[&format!("0a 00 {status} 00000000 1d00000000000000")]);
        assert_eq!(rig.entries().remove(0).unwrap_err().error.kind(), ErrorKind::System);
    }
}

#[test]
fn recall() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut rig = Rig::with_envelopes(1);
    let (quiet, starved) = (rig.peer(), rig.peer());
    rig.arrive(starved, credit(14, 0, 0));
    expect(&mut rig, quiet, &["0f 00 0000 00000000 0000000000000000"]);
}

#[test]
fn short_and_long() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = linked();
    rig.submit(peer, Action::Send(message(Level::Reusable, None)), b"hi");
    rig.submit(peer, Action::Send(message(Level::Reusable, Some(0xda))), b"hi");
    rig.submit(peer, Action::Send(message(Level::Delivered, Some(0xda))), b"hi");
    let golden = [
        "01 00 0100 00000000 7a00000000000000 6869",
        "01 01 0100 00000000 7a00000000000000 da00000000000000 6869",
        "02 09 0100 00000000 7a00000000000000 \
         0000000003000000 0200000000000000 da00000000000000 0000000000000000 6869",
    ];
    expect(&mut rig, peer, &golden);
}

#[test]
fn offer_cancel_data_and_withdraw() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = linked();
    rig.wire.offers = true;
    let send = rig.submit(peer, Action::Send(message(Level::Matched, None)), &[0x55; 0x800]);
    rig.engine.cancel(&mut rig.wire, send);
    rig.arrive(peer, frame(9, 0, 0, 1 << 32, &[3]));
    let golden = [
        "02 16 0100 00000000 7a00000000000000 \
         0000000001000000 0008000000000000 0000000000000000 0000000000000000 \
         a100000000000000 a200000000000000 a300000000000000",
        "0b 00 0000 00000000 0000000001000000",
        "07 00 0000 00000000 0000000001000000 555555",
    ];
    expect(&mut rig, peer, &golden);

    let error = Error::fixed(ErrorKind::TimedOut, "it took too long");
    rig.engine.recall_ops(&mut rig.wire, rig.endpoint, rig.queue, &error);
    expect(&mut rig, peer, &["0c 00 0200 00000000 0000000001000000"]);
}

#[test]
fn standby_offer() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = linked();
    rig.wire.stands_by = true;
    rig.submit(peer, Action::Send(message(Level::Reusable, None)), &[0x55; 0x10_0001]);
    rig.arrive(peer, frame(9, 0, 0, 1 << 32, &[3]));
    let golden = [
        "02 42 0100 00000000 7a00000000000000 \
         0000000001000000 0100100000000000 0000000000000000 0000000000000000 \
         a100000000000000 a200000000000000 a300000000000000",
        "07 00 0000 00000000 0000000001000000 555555",
    ];
    expect(&mut rig, peer, &golden);
}

#[test]
fn fetch_and_done() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = linked();
    rig.receive(Target::Memory(memory(&[0; 2]).into()));
    rig.arrive(peer, frame(2, 2 | 8, 1, 0x7a, &[0x1d, 1 << 30, 0, 0]));
    rig.arrive(peer, with_payload(frame(7, 0, 0, 0x1d, &[]), b"hi"));
    let golden = [
        "09 00 0000 00000000 1d00000000000000 0200000000000000",
        "0a 00 0000 00000000 1d00000000000000",
    ];
    expect(&mut rig, peer, &golden);
}

#[test]
fn write_read_and_atomic() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = linked();
    let (key, offset) = (RemoteKey::from_bits(KEY), 0x10);
    rig.submit(peer, Action::Write { key, offset, data: Some(0xda) }, b"hi");
    rig.submit(peer, Action::Read { key, offset, into: memory(&[0; 3]).into() }, b"");
    let (op, scalar) = (AtomicOp::CompareSwap, Scalar::U16);
    let (compare, fetch) = (memory(b"cc").view().into(), Some(memory(&[0; 2]).into()));
    rig.submit(peer, Action::Atomic { key, offset, op, scalar, compare, fetch }, b"vv");
    let golden = [
        "03 09 0000 00000000 4b00000000000000 \
         0000000001000000 0200000000000000 da00000000000000 1000000000000000 6869",
        "04 00 0000 00000000 4b00000000000000 \
         0100000001000000 0300000000000000 0000000000000000 1000000000000000",
        "05 20 0c03 00000000 4b00000000000000 \
         0200000001000000 0200000000000000 0000000000000000 1000000000000000 7676 6363",
    ];
    expect(&mut rig, peer, &golden);
}

#[test]
fn reply_and_result() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut rig, peer) = linked();
    rig.register(&[0x55; 450]);
    rig.arrive(peer, frame(4, 0, 0, KEY, &[0x1d, 2, 0, 0]));
    let reply = "06 00 0000 00000000 1d00000000000000 \
                 0000000001000000 0200000000000000 0000000000000000 0000000000000000 5555";
    expect(&mut rig, peer, &[reply]);

    for position in [0, 448] {
        rig.arrive(peer, frame(5, 32, 0x010a, KEY, &[0x1e, 450, position, 0]));
    }
    let result = format!("08 00 0000 00000000 1e00000000000000 {}", "55".repeat(448));
    expect(&mut rig, peer, &[&result, "0a 00 0000 00000000 1e00000000000000 5555"]);
}

#[test]
fn remote_key() {
    let _watchdog = tagwire_testkit::watchdog();
    let (key, golden) = (RemoteKey::from_bits(0x0908_0706_0504_0302), [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!(key.to_bytes(), golden);
    assert_eq!(RemoteKey::from_bytes(&golden), Ok(key));
    for (bytes, fault) in [(&golden[..8], "not 8"), (&[], "not 0"), (&[2; 9], "format 2")] {
        let error = RemoteKey::from_bytes(bytes).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(fault));
    }
}
