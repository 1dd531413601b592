//! When UCX is loaded, and what a pair does when it does not work.

use rustix::process::{Resource, Rlimit, setrlimit};
use tagwire::TransportKind::{Shm, Tcp};
use tagwire::{Builder, ErrorKind};
use tagwire_conformance::ucx;
use tagwire_testkit::{Rank, Ranks};

use crate::{assert_passed_over, assert_unreachable, talk_over};

fn is_loaded() -> bool {
    std::fs::read_to_string("/proc/self/maps").unwrap().contains("libucp")
}

fn local() -> Builder {
    Builder::new().interfaces("127.0.0.1")
}

fn limit_files(current: Option<u64>) {
    setrlimit(Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
}

/// Default settings, under a limit that rules shm out.
fn without_shm() -> Builder {
    limit_files(Some(1 << 20));
    local()
}

mod here {
    use super::*;

    fn ranks(size: usize) -> Ranks {
        Ranks::new(size).env_all("UCX_TLS", "sm").env_all("UCX_NET_DEVICES", "lo")
    }

    #[test]
    #[ignore = "needs UCX, and no RDMA device"]
    fn without_a_device_it_is_loaded_only_by_name() {
        if std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut it| it.next().is_some()) {
            return tagwire_testkit::skip("this host has an RDMA device");
        }
        ranks(2).run(|rank| {
            talk_over(Shm, rank, &local());
            let info = talk_over(Tcp, rank, &without_shm());
            assert!(info.passed_over.iter().all(|it| it.0 != ucx()), "{info:#}");
            let why = local().probe(ucx()).unwrap_err().to_string();
            assert!(why.contains("no RDMA device") && why.contains("TAGWIRE_TRANSPORTS"), "{why}");
            assert!(!is_loaded());

            limit_files(None);
            talk_over(ucx(), rank, &local().transports([ucx(), Tcp]));
            assert!(is_loaded());
        });
    }

    #[test]
    #[ignore = "needs UCX"]
    fn a_wrong_library_is_an_error_with_its_remedy() {
        ranks(1).run(|_| {
            let refuses = |file, phrase| {
                let builder = local().transports(ucx()).setting("TAGWIRE_UCX_LIBRARY", file);
                let error = builder.open().unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Unavailable);
                let text = error.to_string();
                assert!(text.contains(phrase) && text.contains("TAGWIRE_UCX_LIBRARY"), "{text}");
            };
            refuses("/absent/libucp.so.0", "/absent/libucp.so.0");
            local().transports(ucx()).open().unwrap();
            refuses("/absent/libucp.so.0", "this process uses UCX");
        });
    }

    #[test]
    #[ignore = "needs UCX"]
    fn a_probe_finds_that_the_library_cannot_start() {
        ranks(2).env(1, "UCX_TLS", "absent").run(|rank| {
            let outcome = local().transports(ucx()).probe(ucx()).map_err(|it| it.to_string());
            match rank.index() {
                0 => assert!(outcome.unwrap().contains("UCX 1.")),
                _ => assert!(outcome.unwrap_err().contains("did not start")),
            }
        });
    }

    #[test]
    #[ignore = "needs UCX"]
    fn a_failure_in_set_up_falls_back_or_is_the_error() {
        for (path, phrase) in [("tcp", "cannot reach the peer"), ("absent", "did not start")] {
            ranks(2).env(1, "UCX_TLS", path).run(|rank| {
                let info = talk_over(Tcp, rank, &local().transports([ucx(), Tcp]));
                assert_passed_over(&info, ucx(), phrase);
                assert_unreachable(rank, &local().transports(ucx()), phrase);
            });
        }
    }
}

/// Each rank has a device of its own.
mod guest {
    use super::*;

    fn ranks() -> Ranks {
        assert!(std::env::var_os("SOFTROCE_VM").is_some(), "this needs testing/rigs/softroce-vm");
        let by_default = ["env", "-u", "UCX_TLS"];
        let ranks = Ranks::new(2).wrap(0, &by_default).wrap(1, &by_default);
        ranks.env(0, "UCX_NET_DEVICES", "rxe0:1").env(1, "UCX_NET_DEVICES", "rxe1:1")
    }

    fn set_loss(rank: &mut Rank, how: &str) {
        let script = format!("for n in 0 1; do /usr/sbin/tc qdisc {how}; done");
        let run = || std::process::Command::new("sh").args(["-ec", &script]).status().unwrap();
        assert!(rank.index() > 0 || run().success());
        rank.barrier();
    }

    #[test]
    #[ignore = "needs UCX, in testing/rigs/softroce-vm"]
    fn a_build_without_verbs_takes_it_unasked_if_packets_pass() {
        ranks().run(|rank| {
            let remark = talk_over(ucx(), rank, &without_shm()).remark.unwrap();
            assert!(remark.contains(&format!("rc_verbs/rxe{}", rank.index())), "{remark}");
            assert!(!remark.contains("memory"), "{remark}");

            set_loss(rank, "add dev veth$n root netem loss 100%");
            let info = talk_over(Tcp, rank, &without_shm());
            set_loss(rank, "delete dev veth$n root");
            assert_passed_over(&info, ucx(), "no packet came");
        });
    }
}
