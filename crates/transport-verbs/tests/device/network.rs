//! A bad network.

use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use tagwire_testkit::{pattern, watchdog};
use tagwire_transport::{LinkError, Pace, PullId, Sent, Transport};
use tagwire_transport_verbs::{Config, probe};

use crate::raw::lend;
use crate::support::{Both, LINK, MIB, Side, config, lacks_rig, node};

fn shell(command: &str) -> String {
    let output =
        Command::new("sh").args(["-ec", command]).env("PATH", "/usr/sbin:/usr/bin").output();
    let output = output.unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A change to the rig's network, and the command that undoes it.
struct Fault(&'static str);

impl Fault {
    fn loss(percent: u8) -> Self {
        shell(&format!(
            "for n in 0 1; do tc qdisc add dev veth$n root netem loss {percent}%; done"
        ));
        Self("for n in 0 1; do tc qdisc del dev veth$n root; done")
    }

    fn link_down() -> Self {
        shell("ip link set veth1 down");
        Self("ip link set veth1 up")
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        shell(self.0);
        while (0..2).any(|side| probe(&config(side).gid_index(1)).is_err()) {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// Waits 67 ms for an acknowledgement.
fn impatient(side: usize) -> Config {
    config(side).peer_timeout(Duration::from_millis(500))
}

#[track_caller]
fn assert_broken(side: &mut Side, expected: &str) {
    side.sleep_until(|reports| reports.ended.is_some());
    let error = side.reports.ended.as_ref().unwrap();
    assert!(matches!(error, LinkError::Broken(text) if text.contains(expected)), "{error:?}");
    side.verbs().close(LINK);
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn five_percent_loss_loses_nothing() {
    let _watchdog = watchdog();
    if lacks_rig() {
        return;
    }
    let mut both = Both::linked(impatient);
    let _fault = Fault::loss(5);
    both.stream(300, 8, Pace::Now);
    both.stream(100, 8000, Pace::Gather);
    both.transfer(lend(&pattern(MIB / 2, 1)), lend(&vec![0; MIB / 2]));
    let statistics = shell("tc -s qdisc show dev veth0");
    assert!(statistics.contains("dropped") && !statistics.contains("dropped 0,"), "{statistics}");
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn total_loss_exhausts_the_retries_and_an_abandoned_pull_returns() {
    let _watchdog = watchdog();
    if lacks_rig() {
        return;
    }
    let mut both = Both::linked(impatient);
    let offer = both.offer(lend(&pattern(MIB, 1)));
    let _fault = Fault::loss(100);
    assert!(both.b.verbs().pull(LINK, PullId(0), offer, lend(&vec![0; MIB])));
    both.b.verbs().abandon(LINK, PullId(0));
    assert_broken(&mut both.b, "the retries ran out");
    assert!(both.b.reports.pulled.is_empty());
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn link_down_in_mid_transfer_ends_both_ends() {
    let _watchdog = watchdog();
    if lacks_rig() {
        return;
    }
    let mut both = Both::linked(impatient);
    both.stream(10, 8000, Pace::Now);
    // More reads than a queue pair holds, so the pull cannot end without a progress call.
    let offer = both.offer(lend(&vec![1; MIB]));
    let into = lend(&vec![0; MIB]).take(4096);
    assert!((0..40).all(|id| both.b.verbs().pull(LINK, PullId(id), offer, into)));
    assert_ne!(both.a.send(LINK, 0, 8000, Pace::Gather), Sent::Full);
    let fault = Fault::link_down();
    both.a.sleep_until(|reports| reports.ended.is_some());
    assert_broken(&mut both.b, "rxe1 port 1 is down");
    assert_broken(&mut both.a, "rxe0 port 1");
    assert!(!both.b.reports.pulled.contains(&(PullId(39), true)));

    drop(fault);
    (both.a.reports, both.b.reports) = Default::default();
    both.link(LINK);
    both.stream(10, 8000, Pace::Now);
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn ends_that_cannot_reach_each_other_fail_in_set_up() {
    let _watchdog = watchdog();
    if lacks_rig() {
        return;
    }
    let ipv6_and_ipv4 = Both::unlinked(|side| config(side).gid_index(side as u8)).join(LINK);
    let mut both = Both::unlinked(config);
    let _fault = Fault::link_down();
    for outcome in ipv6_and_ipv4.into_iter().chain(both.join(LINK)) {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains("cannot reach the peer's RoCE v2"), "{error}");
    }
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn a_network_that_resolves_addresses_but_drops_packets_fails_in_set_up() {
    let _watchdog = watchdog();
    if lacks_rig() {
        return;
    }
    // The kernel remembers the addresses that this resolves.
    drop(Both::linked(impatient));
    let _fault = Fault::loss(100);
    std::thread::scope(|scope| {
        for (side, socket) in <[_; 2]>::from(UnixStream::pair().unwrap()).into_iter().enumerate() {
            scope.spawn(move || {
                let error = node(impatient(side)).connect(LINK, socket).unwrap_err().to_string();
                assert!(error.contains("no RDMA packet of 4096 bytes passes"), "{error}");
            });
        }
    });
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn an_outage_well_within_the_default_timeout_loses_nothing() {
    let _watchdog = watchdog();
    if lacks_rig() {
        return;
    }
    let mut both = Both::linked(|side| Config::new().device(format!("rxe{side}")));
    both.stream(10, 8000, Pace::Now);
    let fault = Fault::loss(100);
    assert_ne!(both.a.send(LINK, 0, 8000, Pace::Now), Sent::Full);
    std::thread::sleep(Duration::from_secs(9));
    drop(fault);
    both.expect(0, 8000);
    both.stream(10, 8000, Pace::Now);
}
