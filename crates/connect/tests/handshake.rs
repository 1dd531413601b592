//! The handshake's state machine, in memory.

use data_encoding::HEXLOWER;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tagwire_connect::handshake::{
    Admission, Callee, Failure, Handshake, Profile, Secret, Stage, Verdict,
};
use tagwire_connect::{TransportKind, TransportSet};

/// The four messages of `pair()`.
const GOLDEN: [&str; 4] = [
    "7477014800010001001ff80c5b93e8fe99af92a080d8d9c393ba03030303030303030303030303030303\
     00b146fd6f2b54e954ed5fc0fda9b64978000000000000000000000000000000000000",
    "747703230001001fb146fd6f2b54e954ed5fc0fda9b6497804040404040404040404040404040404",
    "74770421000059026912d895b9e3fe353b1268aebfca5f69b99cd0d9eed2918a3ea9a1f65e16",
    "747705210000ac0c3d157acecb51d9afedc9275fb3f7966321bd1a346f7ec68547dedcff44ae",
];

fn secret(seed: u8) -> Secret {
    [seed; 16].into()
}

fn profile(seed: u8) -> Profile {
    Profile::new(secret(seed), TransportSet::all())
}

fn ends(caller: Profile, callee: Callee, listener: Profile) -> [Handshake; 2] {
    [Handshake::initiator(caller, callee, [3; 16]), Handshake::acceptor(listener, [4; 16])]
}

fn pair() -> [Handshake; 2] {
    ends(profile(1), Callee::Run(secret(2)), profile(2))
}

/// Passes each message through `on_wire` and then on in pieces. Gives each end's last verdict.
fn run(
    mut ends: [Handshake; 2],
    piece: usize,
    mut on_wire: impl FnMut(usize, &mut Vec<u8>),
) -> [Option<Verdict>; 2] {
    let mut verdicts = [None, None];
    for turn in 0..4 {
        let (mut message, to) = (ends[turn % 2].take_output(), 1 - turn % 2);
        on_wire(turn, &mut message);
        for mut bytes in message.chunks(piece) {
            verdicts[to] = ends[to].receive(&mut bytes).or(verdicts[to].take());
        }
        ends[0].prove(false);
        ends[1].answer(Admission::Admitted);
    }
    verdicts
}

fn is_admitted(verdicts: &[Option<Verdict>; 2]) -> bool {
    matches!(verdicts[0], Some(Verdict::Answered(_, Admission::Admitted)))
}

fn failures(ends: [Handshake; 2]) -> [Failure; 2] {
    run(ends, 999, |_, _| {}).map(|verdict| match verdict {
        Some(Verdict::Failed(failure)) => failure,
        other => panic!("not refused: {other:?}"),
    })
}

#[test]
fn the_wire_format_is_stable_in_pieces_of_any_size() {
    let _watchdog = tagwire_testkit::watchdog();
    for piece in 1..90 {
        let verdicts = run(pair(), piece, |turn, message| {
            assert_eq!(HEXLOWER.encode(message), GOLDEN[turn]);
            assert!(message.windows(4).all(|bytes| bytes != [1; 4] && bytes != [2; 4]));
        });
        assert!(is_admitted(&verdicts));
    }
}

#[test]
fn what_follows_the_handshake_is_left() {
    let _watchdog = tagwire_testkit::watchdog();
    let [mut caller, _] = pair();
    let [_, challenge, _, answer] = GOLDEN.map(|hex| HEXLOWER.decode(hex.as_bytes()).unwrap());
    let stream = [&challenge[..], &answer, b"frames"].concat();
    let mut input = &stream[..];
    assert!(matches!(caller.receive(&mut input), Some(Verdict::Challenged(_))));
    caller.prove(false);
    assert!(matches!(caller.receive(&mut input), Some(Verdict::Answered(..))));
    assert_eq!((caller.receive(&mut input), input, caller.wanted()), (None, &b"frames"[..], 0));
}

#[test]
fn a_change_to_any_byte_is_noticed() {
    let _watchdog = tagwire_testkit::watchdog();
    for (target, golden) in GOLDEN.iter().enumerate() {
        for index in 0..golden.len() / 2 {
            let verdicts = run(pair(), 999, |turn, message| {
                if turn == target {
                    message[index] ^= 1;
                }
            });
            assert!(!is_admitted(&verdicts), "byte {index} of message {target}");
            assert!(target == 3 || !matches!(verdicts[1], Some(Verdict::Authenticated(_))));
        }
    }
}

#[test]
fn a_recording_fails_against_a_fresh_nonce() {
    let _watchdog = tagwire_testkit::watchdog();
    let replay = |turn: usize, message: &mut Vec<u8>| {
        *message = HEXLOWER.decode(GOLDEN[turn].as_bytes()).unwrap()
    };
    let caller = Handshake::initiator(profile(1), Callee::Run(secret(2)), [8; 16]);
    let verdicts = run([caller, Handshake::acceptor(profile(2), [9; 16])], 999, replay);
    assert_eq!(verdicts, [const { Some(Verdict::Failed(Failure::WrongProof)) }; 2]);
}

#[test]
fn refusals_reach_both_ends() {
    let _watchdog = tagwire_testkit::watchdog();
    let service = || profile(2).service("127.0.0.1:1".parse().unwrap());
    let keyed = |profile: Profile, key: &str| profile.key(key.parse().unwrap());
    let (any, run_of) = (Callee::Service(None), |seed| Callee::Run(secret(seed)));
    for (caller, callee, listener, failure) in [
        (profile(1), run_of(5), profile(2), Failure::WrongIdentity),
        (profile(1), any, profile(2), Failure::NoService),
        (profile(1), any, keyed(service(), "a"), Failure::KeyMissing),
        (keyed(profile(1), "a"), any, service(), Failure::KeyUnexpected),
        (keyed(profile(1), "b"), any, keyed(service(), "a"), Failure::WrongProof),
        (service(), any, service(), Failure::OwnIdentity),
    ] {
        assert_eq!(failures(ends(caller, callee, listener)), [failure.clone(), failure]);
    }

    let [ours, theirs] = failures(ends(profile(1).versions(7..=9), run_of(2), profile(2)));
    assert!(ours.to_string().contains("version 7 to 9 and the other 1"), "{ours}");
    assert!(theirs.to_string().contains("version 1 and the other 7 to 9"), "{theirs}");
    assert!(is_admitted(&run(
        ends(profile(1).versions(1..=9), run_of(2), profile(2)),
        9,
        |_, _| {}
    )));

    let only = |seed, kind: TransportKind| Profile::new(secret(seed), kind.into());
    let (caller, listener) = (only(1, TransportKind::Tcp), only(2, TransportKind::Verbs));
    let [ours, _] = failures(ends(caller, run_of(2), listener));
    assert!(ours.to_string().contains("allows tcp and the other verbs"), "{ours}");
}

#[test]
fn exactly_one_of_two_proved_dials_is_admitted() {
    let _watchdog = tagwire_testkit::watchdog();
    let [a, b] = [1, 2].map(|seed| secret(seed).identity());
    let (low, high) = (a.min(b), a.max(b));
    assert_eq!(Admission::decide(low, high, Stage::Proved), Admission::Crossed);
    assert_eq!(Admission::decide(high, low, Stage::Proved), Admission::Admitted);
    assert_eq!(Admission::decide(low, high, Stage::Unproved), Admission::Admitted);
    assert_eq!(Admission::decide(high, low, Stage::Admitted), Admission::Duplicate);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn junk_is_never_admitted(
        target in 0..4usize,
        kind in 0..10u8,
        body in prop::collection::vec(prop_oneof![0..3u8, any::<u8>()], 0..300),
    ) {
        let _watchdog = tagwire_testkit::watchdog();
        let junk = [&b"tw"[..], &[kind], &(body.len() as u16).to_le_bytes(), &body].concat();
        let verdicts = run(pair(), 7, |turn, message| {
            if turn == target {
                message.clone_from(&junk);
            }
        });
        assert!(!is_admitted(&verdicts));
    }
}
