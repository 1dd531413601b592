//! The transport suite on both libraries.

use tagwire_transport::conformance::{Case, End};
use tagwire_transport::{Inbox, LinkId, Standalone, Transport};
use tagwire_transport_psm2::{Api, Config, Psm};

/// With `acquainted` the processes have connected before, so a link can send as soon as it starts.
fn run(api: Api, acquainted: bool, case: Case<Psm>) {
    let _watchdog = tagwire_testkit::watchdog();
    tagwire_testkit::Ranks::new(2).may_die(1).run(|rank| {
        let (side, other) = (rank.index(), 1 - rank.index());
        // So that a link on an adapter offers too.
        let config = || Config::default().direct(true);
        let make = || Standalone::new(|watcher| Psm::new(watcher, api, config())).unwrap();
        if acquainted {
            let (mut node, mut inbox) = (make(), Inbox::default());
            node.connect(LinkId(0), rank.stream_to(other)).unwrap();
            while node.transport().describe(LinkId(0)).unwrap().contains("waiting") {
                node.progress(&mut inbox).unwrap();
                node.wait(None).unwrap();
            }
            rank.barrier_with(|| node.progress(&mut inbox).unwrap());
        }
        let control = rank.stream_to(other);
        case(End::new(side, make(), control, || rank.stream_to(other).into()).offering());
    });
}

macro_rules! lane {
    ($name:ident, $api:ident, $acquainted:literal) => {
        mod $name {
            tagwire_transport::conformance_tests!(
                #[ignore = "needs an adapter, or testing/rigs/psm2-nohw"]
                |case| super::run(super::Api::$api, $acquainted, case)
            );
        }
    };
}

lane!(psm2, Psm2, false);
lane!(psm2_acquainted, Psm2, true);
lane!(psm, Psm, false);
