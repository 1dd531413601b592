//! Choosing a transport where there is no adapter.

use tagwire::TransportKind::{Psm, Psm2, Shm, Tcp, Verbs};
use tagwire::{Builder, Endpoint, ErrorKind};
use tagwire_testkit::{Ranks, TestHosts};

use crate::{assert_passed_over, assert_unreachable, talk_over};

const NO_VERBS: &str = if cfg!(feature = "verbs") { "device" } else { "cargo feature `verbs`" };

/// Hides whatever adapters this machine has.
fn without_adapters(ranks: Ranks) -> Ranks {
    ranks
        .env_all("HFI_SYSFS_PATH", "/nonexistent/hfi1_0")
        .env_all("IPATH_SYSFS_PATH", "/nonexistent/qib0")
        .env_all("TAGWIRE_VERBS_DEVICE", "absent0")
}

#[test]
fn one_host_takes_shared_memory() {
    Ranks::new(2).run(|rank| assert_eq!(talk_over(Shm, rank, &Builder::new()).passed_over, []));
}

#[test]
fn a_transport_must_be_allowed_at_both_ends() {
    for strict in 0..2 {
        Ranks::new(2).env(strict, "TAGWIRE_TRANSPORTS", "tcp").run(|rank| {
            let end = if rank.index() == strict { "at this end" } else { "at the peer" };
            assert_passed_over(&talk_over(Tcp, rank, &Builder::new()), Shm, end);
        });
    }
}

#[test]
fn two_hosts_without_adapters_take_tcp_and_keep_every_reason() {
    let Some(hosts) = TestHosts::new(2) else { return };
    without_adapters(hosts.ranks()).run(|rank| {
        let info = talk_over(Tcp, rank, &Builder::new());
        assert_passed_over(&info, Shm, "another host");
        assert_passed_over(&info, Psm2, "no Omni-Path adapter");
        assert_passed_over(&info, Psm, "adapter");
        assert_passed_over(&info, Verbs, NO_VERBS);
    });
}

#[test]
fn demanding_an_absent_transport_names_what_is_missing() {
    for (transport, missing) in [(Psm2, "modprobe hfi1"), (Psm, "modprobe"), (Verbs, NO_VERBS)] {
        let list = format!("{transport},tcp");
        without_adapters(Ranks::new(2)).env(1, "TAGWIRE_TRANSPORTS", list).run(|rank| {
            let opened = match rank.index() {
                0 => Builder::new().transports(transport).open(),
                _ => Endpoint::open(),
            };
            let error = opened.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
            let text = error.to_string();
            assert!(text.contains(transport.name()) && text.contains(missing), "{text}");
        });
    }
}

#[test]
fn ends_with_no_transport_in_common_are_unreachable() {
    Ranks::new(2).run(|rank| {
        let builder = Builder::new().transports([Tcp, Shm][rank.index()]);
        assert_unreachable(rank, &builder, "no transport but shm");
    });
}
