//! The tests that need an adapter, or the emulator of one.

#[allow(unsafe_code)]
mod hazards;

use tagwire_transport::conformance::{Case, End};
use tagwire_transport::{Driver, Settings, Standalone};
use tagwire_transport_extoll::{Extoll, ExtollDriver};

fn open(settings: &Settings) -> Standalone<Extoll> {
    Standalone::new(|watcher| ExtollDriver::default().open(watcher, settings)).unwrap()
}

fn run(case: Case<Extoll>) {
    let _watchdog = tagwire_testkit::watchdog();
    tagwire_testkit::Ranks::new(2).may_die(1).run(|rank| {
        let (side, other) = (rank.index(), 1 - rank.index());
        let (node, control) = (open(&Settings::default()), rank.stream_to(other));
        case(End::new(side, node, control, || rank.stream_to(other).into()).offering());
    });
}

mod conformance {
    tagwire_transport::conformance_tests!(
        #[ignore = "needs an adapter, or testing/rigs/extoll-nohw"]
        super::run
    );
}
