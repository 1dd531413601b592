//! The suite that every transport passes.

use tagwire_transport::conformance::{Case, End};
use tagwire_transport::{Driver, Settings, Standalone};
use unix_transport::{Unix, UnixDriver};

fn run(case: Case<Unix>) {
    let _watchdog = tagwire_testkit::watchdog();
    tagwire_testkit::Ranks::new(2).may_die(1).run(|rank| {
        let (side, other) = (rank.index(), 1 - rank.index());
        let node = Standalone::new(|watcher| UnixDriver.open(watcher, &Settings::default()));
        let control = rank.stream_to(other);
        case(End::new(side, node.unwrap(), control, || rank.stream_to(other).into()));
    });
}

tagwire_transport::conformance_tests!(run);
