//! The suite that every transport passes.

use tagwire_transport::conformance::{Case, End};
use tagwire_transport_verbs::Verbs;

use crate::support::{config, node};

fn run(case: Case<Verbs>) {
    let _watchdog = tagwire_testkit::watchdog();
    tagwire_testkit::Ranks::new(2).may_die(1).run(|rank| {
        let (side, other) = (rank.index(), 1 - rank.index());
        let (node, control) = (node(config(side)), rank.stream_to(other));
        case(End::new(side, node, control, || rank.stream_to(other).into()).offering());
    });
}

tagwire_transport::conformance_tests!(
    #[ignore = "needs an RDMA device"]
    run
);
