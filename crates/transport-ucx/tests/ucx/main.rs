//! The transport on the real library. `cargo xtask matrix ucx` runs these on each of its paths,
//! which it chooses by `UCX_TLS`.

mod links;
#[allow(unsafe_code)]
mod process;

use tagwire_testkit::{Rank, Ranks};
use tagwire_transport::conformance::{Case, End};
use tagwire_transport::{LinkId, Standalone};
use tagwire_transport_ucx::{Config, Ucx};

fn node() -> Standalone<Ucx> {
    let is_confined = std::env::var_os("UCX_NET_DEVICES").is_some();
    assert!(is_confined, "set UCX_NET_DEVICES, or UCX listens on every interface");
    let library = std::env::var_os("TAGWIRE_UCX_LIBRARY");
    let config = library.into_iter().fold(Config::default(), Config::library);
    Standalone::new(|watcher| Ucx::new(watcher, config)).unwrap()
}

fn linked(rank: &mut Rank) -> Standalone<Ucx> {
    let mut node = node();
    node.connect(LinkId(0), rank.stream_to(1 - rank.index())).unwrap();
    node
}

fn path() -> String {
    std::env::var("UCX_TLS").unwrap_or_default()
}

fn run(case: Case<Ucx>) {
    let _watchdog = tagwire_testkit::watchdog();
    Ranks::new(2).may_die(1).run(|rank| {
        let (side, other) = (rank.index(), 1 - rank.index());
        let control = rank.stream_to(other);
        let end = End::new(side, node(), control, || rank.stream_to(other).into());
        // A socket cannot read the peer's memory.
        case(if path() == "tcp" { end } else { end.offering() });
    });
}

mod conformance {
    tagwire_transport::conformance_tests!(
        #[ignore = "needs UCX"]
        super::run
    );
}
