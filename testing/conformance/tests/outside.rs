//! A transport from outside the workspace is ranked, chosen and diagnosed like the others.

use tagwire::TransportKind::{Psm, Psm2, Shm, Tcp, Verbs};
use tagwire::{
    Builder, ErrorKind, PeerState, Tag, TransportKind, TransportSet, diagnostics::PeerInfo,
};
use tagwire_conformance::{Lane, Node, ucx};
use tagwire_testkit::{Rank, Ranks, watchdog};
use tagwire_transport::{Driver, DriverInfo, Locality, Settings, SetupError, Watcher};
use unix_transport::{Unix, UnixDriver};

/// The example under another name or rank.
#[derive(Debug)]
struct Altered(DriverInfo);

impl Driver for Altered {
    type Transport = Unix;

    fn info(&self) -> DriverInfo {
        self.0
    }

    fn probe(&self, settings: &Settings) -> Result<String, SetupError> {
        Ok(format!("requested: {}", settings.is_requested))
    }

    fn open(&self, watcher: Watcher, settings: &Settings) -> Result<Unix, SetupError> {
        UnixDriver.open(watcher, settings)
    }
}

fn plain() -> Builder {
    Builder::new().interfaces("127.0.0.1")
}

fn with_unix() -> Builder {
    plain().add_transport(UnixDriver)
}

fn unix() -> TransportKind {
    TransportKind::register(&UnixDriver).unwrap()
}

/// Trades a message with the other rank, and checks that `expected` alone carried it.
fn connect(rank: &mut Rank, builder: Builder, expected: TransportKind) -> PeerInfo {
    let mut node = Node::join(rank, Lane::Only(expected), &builder);
    let other = node.peers[1 - node.index()];
    node.send(other, Tag(1), b"hello").unwrap();
    assert_eq!(node.recv_vec(Tag(1), 5).unwrap().1, b"hello");
    let (info, traffic) = (node.peer_info(other).unwrap(), node.traffic().unwrap());
    assert_eq!(info.transport, Some(expected));
    assert!(matches!(traffic[..], [(used, it)] if used == expected && it.bytes_sent == 5));
    assert!(node.report().unwrap().contains(&format!(": {expected}")));
    node.barrier();
    info
}

#[track_caller]
fn reason(info: &PeerInfo, kind: TransportKind) -> &str {
    &info.passed_over.iter().find(|(other, _)| *other == kind).expect("a reason").1
}

#[test]
fn it_takes_its_place_in_the_ranking() {
    Ranks::new(2).run(|rank| {
        assert_eq!(with_unix().known_transports().to_string(), "shm,unix,psm2,psm,verbs,ucx,tcp");
        assert_eq!(connect(rank, with_unix(), Shm).passed_over, []);
        let info = connect(rank, with_unix().transports([Tcp, unix()]), unix());
        assert_eq!(info.passed_over, [(Shm, "not enabled at this end".into())]);
        assert_eq!(info.remark.unwrap(), "frames of up to 32768 bytes");

        let first =
            Altered(DriverInfo { name: "first", wire_id: 256, rank: 1, ..UnixDriver.info() });
        let kind = TransportKind::register(&first).unwrap();
        assert_eq!(connect(rank, with_unix().add_transport(first), kind).passed_over, []);
    });
}

#[test]
fn a_peer_that_lacks_it_or_knows_it_differently_passes_it_over() {
    for is_different in [false, true] {
        Ranks::new(2).run(|rank| {
            let builder = match rank.index() {
                0 => with_unix(),
                _ if !is_different => plain(),
                _ => plain().add_transport(Altered(DriverInfo { rank: 450, ..UnixDriver.info() })),
            };
            let allowed = builder.known_transports().without(Shm).without(Psm2).without(Psm);
            let info =
                connect(rank, builder.transports(allowed.without(Verbs).without(ucx())), Tcp);
            if rank.index() == 0 {
                assert_eq!(reason(&info, unix()), "not enabled at the peer");
                assert!(info.passed_over.iter().map(|it| it.0).eq([Shm, unix(), Psm2, Psm, Verbs]));
            }
        });
    }
}

#[test]
fn a_local_transport_below_tcp_waits_for_it() {
    Ranks::new(2).run(|rank| {
        let last = Altered(DriverInfo { rank: 600, ..UnixDriver.info() });
        let kind = TransportKind::register(&last).unwrap();
        let builder = plain().add_transport(last);
        connect(rank, builder.clone().transports([kind, Tcp]), Tcp);
        connect(rank, builder.transports(kind), kind);
    });
}

#[test]
fn without_a_common_transport_both_lists_are_named() {
    Ranks::new(2).run(|rank| {
        let builder = with_unix().transports([unix(), Shm][rank.index()]);
        let mut node = Node::join(rank, Lane::Only(Shm), &builder);
        let other = node.peers[1 - node.index()];
        let error = node.send(other, Tag(1), b"hello").unwrap_err().to_string();
        let lists = ["allows unix and the other shm", "allows shm and the other unix"];
        assert!(error.contains(lists[node.index()]), "{error}");
        assert_ne!(node.peer_info(other).unwrap().state, PeerState::Connected);
        node.barrier();
    });
}

#[test]
fn the_environment_names_and_sets_it() {
    let ranks = Ranks::new(2).env_all("TAGWIRE_TRANSPORTS", "tcp, Unix");
    ranks.env_all("TAGWIRE_UNIX_FRAME", "4K").run(|rank| {
        let error = plain().open().unwrap_err().to_string();
        assert!(error.contains("unknown transport `Unix`"), "{error}");
        assert_eq!(
            connect(rank, with_unix(), unix()).remark.unwrap(),
            "frames of up to 4096 bytes"
        );
        let chosen = with_unix().setting("TAGWIRE_UNIX_FRAME", 2048);
        assert_eq!(connect(rank, chosen, unix()).remark.unwrap(), "frames of up to 2048 bytes");

        let shown = with_unix().settings().into_iter().find(|it| it.name == "TAGWIRE_UNIX_FRAME");
        assert_eq!(shown.unwrap().value.unwrap(), "4K");
        let error = plain().open().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("add_transport"), "{error}");
    });
}

#[test]
fn it_says_why_it_cannot_be_used() {
    Ranks::new(2).run(|rank| {
        assert_eq!(with_unix().probe(unix()).unwrap(), "Unix sockets on this host");
        let unusable = with_unix().setting("TAGWIRE_UNIX_FRAME", 10);
        let error = unusable.clone().transports(unix()).open().unwrap_err().to_string();
        assert!(error.contains("unix was asked for") && error.contains("1K or more"), "{error}");

        let builder = [unusable, plain().transports(Tcp)][rank.index()].clone();
        let info = connect(rank, builder, Tcp);
        assert!(rank.index() == 1 || reason(&info, unix()).contains("1K or more"), "{info:#}");

        let builder = plain().add_transport(Altered(UnixDriver.info()));
        assert_eq!(builder.probe(unix()).unwrap(), "requested: false");
        assert_eq!(builder.transports(unix()).probe(unix()).unwrap(), "requested: true");
    });
}

#[test]
fn a_bad_driver_or_setting_is_refused_with_its_remedy() {
    let _watchdog = watchdog();
    Ranks::new(1).run(|_| {
        let refuses = |builder: Builder, remedy| {
            let error = builder.open().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(remedy), "{error}");
        };
        let named = |name, wire_id| {
            with_unix().add_transport(Altered(DriverInfo {
                name,
                wire_id,
                rank: 1,
                locality: Locality::Host,
            }))
        };
        refuses(named("tcp", 300), "tcp has its name or its wire id");
        refuses(named("other", UnixDriver.info().wire_id), "unix has its name or its wire id");
        for name in ["", "all", "self", "Mine", "a,b"] {
            refuses(named(name, 300), "lowercase letters");
        }
        refuses(with_unix().setting("TAGWIRE_UNIX_FRAME", "1M"), "a number up to 32768");
        refuses(plain().setting("TAGWIRE_UNIX_FRAME", "1K"), "no transport has the setting");
        refuses(plain().setting("TAGWIRE_STRICT", "on"), "the builder's own method");
        let added = TransportSet::registered().iter().count() - TransportSet::all().iter().count();
        let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];
        for (name, wire_id) in names.into_iter().zip(300..).take(10 - added) {
            named(name, wire_id).open().unwrap();
        }
        refuses(named("j", 400), "only ten");
    });
}
