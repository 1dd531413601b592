//! The `TAGWIRE_*` variables, as people type them.

use tagwire::{Builder, Endpoint, ErrorKind, SendOptions, Tag, TransportKind, diagnostics};
use tagwire_conformance::{Lane, Node};
use tagwire_testkit::Ranks;

use crate::waiting::waits_by_sleeping;
use crate::{BRIEFLY, TAG, fails};

/// Plans one rank for each variable and value, with no other setting but loopback.
fn ranks_with<'a>(settings: impl ExactSizeIterator<Item = (&'a str, &'a str)>) -> Ranks {
    let known = diagnostics::settings().into_iter();
    let plain = known.fold(Ranks::new(settings.len()), |ranks, it| ranks.env_all(it.name, ""));
    let local = plain.env_all("TAGWIRE_INTERFACES", "127.0.0.1");
    settings.enumerate().fold(local, |ranks, (rank, (name, value))| ranks.env(rank, name, value))
}

#[test]
fn each_pair_takes_the_best_transport_that_both_allow() {
    let lists = ["", " Tcp , SHM ", "TCP"];
    ranks_with(lists.map(|list| ("TAGWIRE_TRANSPORTS", list)).into_iter()).run(|rank| {
        let mut node = Node::join(rank, Lane::Mix, &Builder::new());
        for (other, peer) in node.peers.clone().into_iter().enumerate() {
            node.connect(peer, None).unwrap();
            let used = node.peer_info(peer).unwrap().transport;
            assert_eq!(used, Some(Lane::Mix.between(node.index(), other)));
        }
        node.rest();
    });
}

#[test]
fn peers_without_a_common_transport_are_told_so() {
    ranks_with(["shm", "tcp"].map(|list| ("TAGWIRE_TRANSPORTS", list)).into_iter()).run(|rank| {
        let mut node = Node::join(rank, Lane::Mix, &Builder::new());
        let other = node.peers[1 - node.index()];
        let error = fails(node.send(other, TAG, &[0u8]), ErrorKind::Unreachable).to_string();
        assert!(error.contains("shm") && error.contains("tcp"), "{error}");
        node.rest();

        let unwanted = [TransportKind::Tcp, TransportKind::Shm][node.index()];
        let error = fails(Builder::new().transports(unwanted).open(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("TAGWIRE_TRANSPORTS"), "{error}");
    });
}

/// How much of the budget is taken by 256 messages of `len` bytes that nobody receives.
fn flooded(builder: Builder, len: usize) -> usize {
    let payload: std::sync::Arc<[u8]> = vec![0; len].into();
    let mut endpoint = builder.open().unwrap();
    let own = endpoint.insert(&endpoint.address().unwrap()).unwrap();
    for _ in 0..256 {
        endpoint.post_send(own, SendOptions::tagged(TAG).silent(), payload.clone()).unwrap();
    }
    endpoint.send(own, Tag(1), &[0u8]).unwrap();
    endpoint.recv(Tag(1), &mut [0u8]).unwrap();
    let _idle = endpoint.wait_until(BRIEFLY, |_| false);
    while endpoint.progress() {}
    let taken = endpoint.usage().unwrap().bytes;
    endpoint.abort(own).unwrap();
    taken
}

#[test]
fn a_size_may_have_a_unit_in_any_case_and_spaces() {
    let sizes =
        [("64K", 64 << 10), (" 128 kb ", 128 << 10), ("1MiB", 1 << 20), ("262144", 1 << 18)];
    ranks_with(sizes.map(|(text, _)| ("TAGWIRE_BUDGET", text)).into_iter()).run(|rank| {
        let (budget, taken) = (sizes[rank.index()].1, flooded(Builder::new(), 8192));
        assert!(budget / 2 < taken && taken <= budget, "{taken} of {budget}");
        assert!(
            flooded(Builder::new().budget(32 << 10), 8192) <= 32 << 10,
            "the program's choice stands"
        );
    });
}

#[test]
fn the_default_budget_is_64_mebibytes() {
    ranks_with([("TAGWIRE_BUDGET", " ")].into_iter()).run(|_| {
        let taken = flooded(Builder::new(), 512 << 10);
        assert!(32 << 20 < taken && taken <= 64 << 20, "{taken}");
    });
}

#[test]
fn the_wait_mode_comes_from_the_environment() {
    ranks_with([" POLL ", "Sleep", ""].map(|mode| ("TAGWIRE_WAIT", mode)).into_iter()).run(
        |rank| {
            assert_eq!(waits_by_sleeping(&mut Endpoint::open().unwrap()), rank.index() > 0);
        },
    );
}

#[test]
fn a_malformed_setting_gets_an_error_that_names_it_and_the_remedy() {
    let faults = [
        ("TAGWIRE_TRANSPORTS", "tcp,smh", "shm"),
        ("TAGWIRE_BUDGET", "lots", "64K"),
        ("TAGWIRE_ENVELOPES", "0", "above 0"),
        ("TAGWIRE_WAIT", "spin", "sleep or poll"),
        ("TAGWIRE_CLOSE_TIMEOUT", "-1", "30s"),
        ("TAGWIRE_STATS", "maybe", "on or off"),
    ];
    ranks_with(faults.map(|(name, value, _)| (name, value)).into_iter()).run(|rank| {
        let (name, value, remedy) = faults[rank.index()];
        let error = fails(Endpoint::open(), ErrorKind::InvalidInput).to_string();
        assert!(
            error.starts_with(&format!("{name}={value}: ")) && error.contains(remedy),
            "{error}"
        );
    });
}

#[test]
fn a_misspelt_variable_is_a_warning_with_the_nearest_name() {
    ranks_with([("TAGWIRE_TRANSPORT", "tcp")].into_iter()).run(|_| {
        Endpoint::open().unwrap();
        let warnings = diagnostics::unknown_settings();
        assert!(warnings.iter().any(|it| it.ends_with("mean TAGWIRE_TRANSPORTS?")), "{warnings:?}");
    });
}
