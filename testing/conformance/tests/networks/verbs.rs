//! Verbs between the two devices of the Soft-RoCE guest.

use std::process::Command;
use std::time::Duration;

use tagwire::TransportKind::{Shm, Tcp, Verbs};
use tagwire::{Access, Builder, ErrorKind, Tag, WindowKey, WindowPath};
use tagwire_conformance::{Lane, Node};
use tagwire_testkit::{Rank, Ranks, check, pattern, replaying};

use crate::{MIB, assert_passed_over, assert_unreachable, bounce, talk_over};

/// The fewest seconds that a peer timeout may have. The adapter then waits 0.54 s for a packet.
const PEER_TIMEOUT: Duration = Duration::from_secs(4);
const STALLED: usize = 4;
/// So that addresses resolve although no packet passes.
const FIX_ADDRESSES: &str = "for n in 0 1; do
    ip neigh replace 192.0.2.$((n + 1)) dev veth$((1 - n)) lladdr $(cat /sys/class/net/veth$n/address)
    done";
const MEND: &str = "for n in 0 1; do tc qdisc del dev veth$n root || :; done
    ip neigh flush all nud permanent
    ip link set veth1 up
    until [ $(cat /sys/class/infiniband/*/ports/1/state | grep -c ACTIVE) = 2 ]; do sleep 0.1; done";

fn shell(script: &str) -> String {
    assert!(std::env::var_os("SOFTROCE_VM").is_some(), "run this in testing/rigs/softroce-vm");
    let output =
        Command::new("sh").args(["-ec", script]).env("PATH", "/usr/sbin:/usr/bin").output();
    let output = output.unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn lose(percent: u8) {
    shell(&format!(
        "for n in 0 1; do tc qdisc replace dev veth$n root netem loss {percent}%; done"
    ));
}

/// Leaves the network sound for the next test, however this one ends.
struct Mender;

impl Drop for Mender {
    fn drop(&mut self) {
        if !replaying() {
            shell(MEND);
        }
    }
}

/// Each rank has a device of its own, so that packets cross the wire between them.
fn builder(rank: &Rank) -> Builder {
    Builder::new().verbs_device(&format!("rxe{}", rank.index())).peer_timeout(PEER_TIMEOUT)
}

pub(crate) fn linked(rank: &mut Rank) -> Node<'_> {
    let builder = builder(rank).transports(Verbs);
    let mut node = Node::join(rank, Lane::Only(Verbs), &builder);
    bounce(&mut node, 8);
    node.assert_transports();
    node.barrier();
    node
}

/// The process may lock only `bytes`.
fn with_memlock(ranks: Ranks, rank: usize, bytes: usize) -> Ranks {
    let ranks = ranks.wrap(rank, &["prlimit", &format!("--memlock={bytes}")]);
    ranks.wrap(rank, &["setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"])
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn verbs_ranks_between_shared_memory_and_tcp() {
    Ranks::new(2).run(|rank| {
        talk_over(Shm, rank, &builder(rank));
        let builder = builder(rank).setting("TAGWIRE_VERBS_REGISTER_FROM", "1MiB");
        let info = talk_over(Verbs, rank, &builder.transports([Tcp, Verbs]));
        let remark = info.remark.unwrap();
        assert!(remark.contains("1 offers, 1 pulls"), "1 MiB did not move by RDMA: {remark}");
    });
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn a_fabric_that_passes_no_packet_falls_back_or_is_the_error() {
    let _mender = Mender;
    Ranks::new(2).run(|rank| {
        if rank.index() == 0 {
            shell(FIX_ADDRESSES);
            lose(100);
        }
        rank.barrier();
        let info = talk_over(Tcp, rank, &builder(rank).transports([Verbs, Tcp]));
        assert_passed_over(&info, Verbs, "no RDMA packet");
        assert_unreachable(rank, &builder(rank).transports(Verbs), "no RDMA packet");
    });
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn ends_on_different_networks_fall_back() {
    Ranks::new(2).run(|rank| {
        let builder = builder(rank).verbs_gid_index(rank.index() as u8).transports([Verbs, Tcp]);
        assert_passed_over(&talk_over(Tcp, rank, &builder), Verbs, "cannot reach");
    });
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn a_tiny_memlock_limit_falls_back_or_is_the_error() {
    with_memlock(Ranks::new(2), 1, 64 << 10).env(0, "TAGWIRE_TRANSPORTS", "verbs,tcp").run(
        |rank| {
            let info = talk_over(Tcp, rank, &builder(rank));
            if rank.index() == 1 {
                assert_passed_over(&info, Verbs, "ulimit -l");
                let error = builder(rank).transports(Verbs).open().unwrap_err();
                assert!(
                    error.kind() == ErrorKind::Unavailable
                        && error.to_string().contains("ulimit -l")
                );
            }
        },
    );
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn a_low_memlock_limit_copies_large_messages() {
    with_memlock(Ranks::new(2), 1, 3 * MIB).run(|rank| {
        let mut node = linked(rank);
        bounce(&mut node, 4 * MIB);
        let remark = node.peer_info(node.peers[1 - node.index()]).unwrap().remark.unwrap();
        assert_eq!(remark.contains("ulimit -l"), node.index() == 1, "{remark}");
        node.barrier();
    });
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn five_percent_loss_loses_nothing() {
    let _mender = Mender;
    Ranks::new(2).run(|rank| {
        let mut node = linked(rank);
        if node.index() == 0 {
            lose(5);
        }
        node.barrier();
        for len in [0, 8, 8000, 70_000, MIB / 2] {
            bounce(&mut node, len);
        }
        node.barrier();
        let statistics = shell("tc -s qdisc show dev veth0");
        assert!(
            statistics.contains("dropped") && !statistics.contains("dropped 0,"),
            "{statistics}"
        );
    });
}

/// Starts large transfers from rank 0 to rank 1, which cannot end before both poll again.
fn stall_a_transfer(node: &mut Node<'_>) {
    let peer = node.peers[1 - node.index()];
    for _ in 0..STALLED {
        match node.index() {
            0 => node.post_send(peer, Tag(2), vec![7u8; 2 * MIB]).unwrap(),
            _ => node.post_recv((peer, Tag(2)), vec![0u8; 2 * MIB]).unwrap(),
        };
    }
    node.rank.barrier();
}

#[track_caller]
fn assert_all_fail(node: &mut Node<'_>) {
    for _ in 0..STALLED {
        let error = node.wait(None).unwrap().error().cloned().expect("a failure");
        assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
    }
    assert_eq!(node.next_event().unwrap().cause.kind(), ErrorKind::PeerFailed);
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn link_down_in_mid_transfer_fails_both_ends() {
    let _mender = Mender;
    Ranks::new(2).run(|rank| {
        let mut node = linked(rank);
        stall_a_transfer(&mut node);
        if node.index() == 0 {
            shell("ip link set veth1 down");
        }
        node.rank.barrier();
        assert_all_fail(&mut node);
    });
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn a_killed_peer_fails_the_transfers_under_way() {
    for victim in 0..2 {
        Ranks::new(2).run(|rank| {
            let mut node = linked(rank);
            stall_a_transfer(&mut node);
            if node.index() == victim {
                node.rank.die();
            }
            node.rank.barrier();
            assert_all_fail(&mut node);
        });
    }
}

/// Rank 1 stops rank 0, and only then attaches its window, reads it and writes it.
fn use_a_stopped_owners_window(node: &mut Node<'_>, path: WindowPath) {
    const LEN: usize = 2 * MIB + 5;
    let own = (node.index() == 0).then(|| node.allocate_window(LEN, Access::READ_WRITE).unwrap());
    own.iter().for_each(|window| window.write(0, &pattern(LEN, 1)).unwrap());
    let key = own.as_ref().map_or(Vec::new(), |window| window.key().to_bytes().to_vec());
    let key = WindowKey::from_bytes(&node.rank.all_gather(&key)[0]).unwrap();
    let (owner, mut bytes) = (node.peers[0], vec![0u8; LEN]);
    if node.index() == 1 {
        node.rank.stop(0);
        let window = node.attach_window(owner, key, None).unwrap();
        assert_eq!(window.path(), path, "{:?}", window.remark());
        for len in [8, LEN] {
            node.read(owner, window.at(0), &mut bytes[..len]).unwrap();
            assert!(bytes[..len] == pattern(LEN, 1)[..len], "a read of {len} bytes is wrong");
        }
        let data = pattern(LEN, 2);
        node.write(owner, window.at(0), &data[..8]).unwrap();
        node.write(owner, window.at(8), &data[8..]).unwrap();
        node.rank.resume(0);
    }
    node.rank.barrier();
    if let Some(window) = own {
        window.read(0, &mut bytes).unwrap();
        check(&bytes, 2);
    }
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn a_window_is_read_and_written_while_its_owner_is_stopped() {
    Ranks::new(2).run(|rank| use_a_stopped_owners_window(&mut linked(rank), WindowPath::Adapter));
}

/// This is about shared memory, but the guest is the place that has Yama.
#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn under_yama_siblings_map_windows_and_attach_only_if_they_allow_it() {
    let scope = |value| shell(&format!("echo {value} >/proc/sys/kernel/yama/ptrace_scope"));
    let nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    if !replaying() {
        scope(1);
    }
    Ranks::new(2).wrap(0, &nobody).wrap(1, &nobody).run(|rank| {
        let mut node = Node::join(rank, Lane::Only(Shm), &Builder::new().transports(Shm));
        bounce(&mut node, 8);
        let remark = node.peer_info(node.peers[1 - node.index()]).unwrap().remark.unwrap();
        assert!(remark.contains("ptrace_scope"), "Yama is not at work: {remark}");
        use_a_stopped_owners_window(&mut node, WindowPath::Mapped);
        drop(node);

        let builder = Builder::new().transports(Shm).allow_ptrace(true);
        let mut node = Node::join(rank, Lane::Only(Shm), &builder);
        bounce(&mut node, 8);
        let peer = node.peers[1 - node.index()];
        // Only a cross-memory copy gets more than a ring holds from a sender that makes no call.
        if node.index() == 0 {
            node.post_send(peer, Tag(2), pattern(8 * MIB, 1)).unwrap();
        } else {
            let mut got = vec![0; 8 * MIB];
            node.recv((peer, Tag(2)), &mut got).unwrap();
            check(&got, 1);
        }
        node.rank.barrier();
        let remark = node.peer_info(peer).unwrap().remark.unwrap_or_default();
        assert!(!remark.contains("ptrace_scope"), "{remark}");
        node.barrier();
    });
    scope(0);
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn a_window_beyond_the_memlock_limit_is_served() {
    with_memlock(Ranks::new(2), 0, 3 * MIB).run(|rank| {
        let mut node = linked(rank);
        let own = node.allocate_window(8 * MIB, Access::READ_WRITE).unwrap();
        let key = WindowKey::from_bytes(&node.rank.all_gather(&own.key().to_bytes())[0]).unwrap();
        if node.index() == 1 {
            let owner = node.peers[0];
            let window = node.attach_window(owner, key, None).unwrap();
            assert!(window.remark().is_some_and(|it| it.contains("ulimit -l")), "{window:?}");
            node.write(owner, window.at(0), &[7u64]).unwrap();
            assert_eq!(node.fetch_add(owner, window.at(0), 1u64), Ok(7));
        }
        node.barrier();
    });
}
