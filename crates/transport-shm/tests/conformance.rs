//! The suite that every transport passes, with and without cross-memory attach.

use tagwire_testkit::Ranks;
use tagwire_transport::Standalone;
use tagwire_transport::conformance::{Case, End};
use tagwire_transport_shm::{Config, Shm, check_cross_memory_attach};

fn run(case: Case<Shm>, attach: bool) {
    let _watchdog = tagwire_testkit::watchdog();
    if attach && let Err(reason) = check_cross_memory_attach() {
        return tagwire_testkit::skip(reason);
    }
    Ranks::new(2).may_die(1).run(|rank| {
        let (side, other) = (rank.index(), 1 - rank.index());
        let config = Config::default().cross_memory_attach(attach).always_offer();
        let node = Standalone::new(|watcher| Shm::new(watcher, config)).unwrap();
        let end = End::new(side, node, rank.stream_to(other), || rank.stream_to(other).into());
        case(if attach { end.offering() } else { end });
    });
}

mod attaching {
    tagwire_transport::conformance_tests!(|case| super::run(case, true));
}

mod copying {
    tagwire_transport::conformance_tests!(|case| super::run(case, false));
}
