//! The handshake, given junk and given a real exchange that was changed on the way.

#![no_main]

use tagwire_connect::handshake::{Admission, Callee, Handshake, Profile, Secret, Verdict};
use tagwire_connect::{Key, TransportSet};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, chunk, bytes @ ..] = input else { return };
    let (by_key, chunk) = (mode & 1 != 0, usize::from(*chunk).max(1));
    if mode & 2 == 0 {
        for mut end in ends(by_key) {
            let mut rest = bytes.to_vec();
            while let Some(verdict) = feed(&mut end, &mut rest, chunk) {
                match verdict {
                    Verdict::Challenged(_) => end.prove(false),
                    Verdict::Failed(failure) => return assert!(!failure.to_string().is_empty()),
                    trusted => panic!("junk gave {trusted:?}"),
                }
            }
        }
    } else {
        exchange(by_key, bytes, chunk);
    }
});

fn ends(by_key: bool) -> [Handshake; 2] {
    let [caller, callee] = [[1; 16], [2; 16]].map(Secret::from);
    let key = Key::from_bytes(b"a shared key").unwrap();
    let profile = |secret| Profile::new(secret, TransportSet::all()).key(key.clone());
    let whom = if by_key { Callee::Service(None) } else { Callee::Run(callee) };
    let service = profile(callee).service(([127, 0, 0, 1], 7000).into());
    [Handshake::initiator(profile(caller), whom, [3; 16]), Handshake::acceptor(service, [4; 16])]
}

/// Passes bytes on until there is a verdict or no more are taken.
fn feed(end: &mut Handshake, bytes: &mut Vec<u8>, chunk: usize) -> Option<Verdict> {
    loop {
        let offered = chunk.min(bytes.len());
        let mut input = &bytes[..offered];
        let verdict = end.receive(&mut input);
        let taken = offered - input.len();
        bytes.drain(..taken);
        if verdict.is_some() || taken == 0 {
            return verdict;
        }
    }
}

/// Each pair in `changes` is a position in the exchange and bits to flip there.
fn exchange(by_key: bool, changes: &[u8], chunk: usize) {
    let (mut ends, mut position, mut changed) = (ends(by_key), 0, false);
    for turn in 0..4 {
        let original = ends[turn % 2].take_output();
        let mut bytes = original.clone();
        for &[at, bits] in changes.as_chunks().0 {
            let byte = usize::from(at).checked_sub(position).and_then(|at| bytes.get_mut(at));
            byte.into_iter().for_each(|byte| *byte ^= bits);
        }
        position += bytes.len();
        changed |= bytes != original;
        let end = &mut ends[1 - turn % 2];
        match feed(end, &mut bytes, chunk) {
            Some(Verdict::Challenged(_)) => end.prove(false),
            Some(Verdict::Authenticated(_)) if !changed => end.answer(Admission::Admitted),
            Some(Verdict::Answered(_, Admission::Admitted)) if !changed => return,
            None | Some(Verdict::Failed(_)) => {}
            Some(trusted) => panic!("a changed exchange gave {trusted:?}"),
        }
    }
    assert!(changed, "an intact exchange failed");
}
