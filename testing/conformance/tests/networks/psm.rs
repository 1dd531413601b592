//! Choosing a transport where the PSM libraries work.

use tagwire::Builder;
use tagwire::TransportKind::{Psm, Psm2, Shm, Tcp};
use tagwire_testkit::Ranks;

use crate::{assert_passed_over, assert_unreachable, talk_over};

#[test]
#[ignore = "needs testing/rigs/psm2-nohw"]
fn the_best_common_transport_wins() {
    for (allowed, best) in [("all", Shm), ("tcp,psm,psm2", Psm2), ("tcp,psm", Psm)] {
        Ranks::new(2).env(1, "TAGWIRE_TRANSPORTS", allowed).run(|rank| {
            talk_over(best, rank, &Builder::new());
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            assert_eq!(maps.contains("libpsm"), best != Shm, "a library loads only for a link");
        });
    }
}

#[test]
#[ignore = "needs testing/rigs/psm2-nohw"]
fn an_adapter_at_one_end_only_falls_back() {
    let ranks = Ranks::new(2).env(0, "TAGWIRE_TRANSPORTS", "psm2,tcp");
    ranks.env(1, "HFI_SYSFS_PATH", "/nonexistent/hfi1_0").run(|rank| {
        let reason = ["not enabled at the peer", "no Omni-Path adapter"][rank.index()];
        assert_passed_over(&talk_over(Tcp, rank, &Builder::new()), Psm2, reason);
    });
}

#[test]
#[ignore = "needs testing/rigs/psm2-nohw"]
fn a_failure_in_set_up_falls_back_or_is_the_error() {
    for transport in [Psm2, Psm] {
        Ranks::new(2).env(1, "PSM2_DEVICES", "self").run(|rank| {
            let info = talk_over(Tcp, rank, &Builder::new().transports([transport, Tcp]));
            assert_passed_over(&info, transport, "PSM2_DEVICES");
            assert_unreachable(rank, &Builder::new().transports(transport), "PSM2_DEVICES");
        });
    }
}
