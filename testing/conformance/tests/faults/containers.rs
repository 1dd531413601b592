//! Containers, hosts and their limits.

use std::process::Command;
use std::time::Duration;

use tagwire::{Address, Builder, Endpoint, EndpointId, ErrorKind, Tag, TransportKind, Worker};
use tagwire_conformance::{Lane, Node};
use tagwire_testkit::{Rank, Ranks, TestHosts, check, open_descriptors, pattern, resident_bytes};

use crate::support::system::{forbid_cross_memory_attach, limit_descriptors};
use crate::support::*;
use crate::waiting::assert_rests;

fn shell(hosts: &TestHosts, host: usize, script: &str) -> String {
    hosts.run(host, &["sh", "-ec", script])
}

/// Runs a rank of a job on well-known ports, for this many rounds.
fn run_job(rank: &mut Rank, lane: Lane, rounds: usize) {
    let port = format!("127.0.0.1:{}", 7000 + rank.index()).parse().unwrap();
    let mut node = Node::join(rank, lane, &lane.builder(0).listen(port));
    for len in [8, 300_000, HELD].into_iter().cycle().take(rounds) {
        trade(&mut node.endpoint, &node.peers, len);
    }
    node.meet();
}

#[test]
fn a_job_killed_at_any_moment_leaves_nothing_behind_and_can_start_again() {
    const SIZE: usize = 4;
    with_hosts(NO_ADAPTER, 1, |hosts, lane| {
        shell(hosts, 0, "mount -t tmpfs tmpfs /dev/shm");
        let job = |size| hosts.place(&vec![0; size]).env_all("TMPDIR", "/dev/shm");
        let mut random = fastrand::Rng::with_seed(8);
        for round in 0..8 {
            let delay = Duration::from_micros(random.u64(..500 << round));
            job(SIZE + 1).run(|rank| {
                if rank.index() < SIZE {
                    return run_until_killed(rank, lane);
                }
                rank.barrier();
                std::thread::sleep(delay);
                (0..SIZE).for_each(|victim| rank.kill(victim));

                assert_eq!(std::fs::read_dir("/dev/shm").unwrap().count(), 0);
                let read = |path| std::fs::read_to_string(path).unwrap_or_default();
                assert_eq!(read("/proc/net/unix").lines().skip(1).collect::<Vec<_>>(), [""; 0]);
                for segment in read("/proc/sysvipc/shm").lines().skip(1) {
                    let maker = segment.split_whitespace().nth(4).unwrap().parse().unwrap();
                    assert!((0..SIZE).all(|victim| rank.pid(victim) != maker), "{segment}");
                }
            });
        }
        job(SIZE).run(|rank| run_job(rank, lane, 3));
    });
}

/// Errors are expected: the ranks start, and die, one after another.
fn run_until_killed(rank: &mut Rank, lane: Lane) {
    let port = |index| format!("127.0.0.1:{}", 7000 + index).parse::<Address>().unwrap();
    rank.barrier();
    let mut endpoint = lane.builder(0).listen(port(rank.index())).open().unwrap();
    for len in [8, 300_000, HELD].into_iter().cycle() {
        for index in 0..rank.size() - 1 {
            let peer = endpoint.insert(&port(index)).unwrap();
            let _ = endpoint.post_send(peer, Tag(1), vec![1u8; len]);
            endpoint.post_recv_vec(Tag(1), HELD).unwrap();
        }
        while endpoint.wait(Duration::from_millis(1)).is_ok() {}
    }
}

#[test]
fn sixteen_ranks_need_no_room_in_dev_shm() {
    with_hosts(NO_ADAPTER, 1, |hosts, lane| {
        shell(hosts, 0, "mount -t tmpfs -o size=1m tmpfs /dev/shm");
        hosts.place(&[0; 16]).run(|rank| {
            let mut node = Node::join(rank, lane, &lane.builder(0));
            [8, 300_000].into_iter().for_each(|len| trade(&mut node.endpoint, &node.peers, len));
            node.assert_transports();
            node.meet();
        });
    });
}

/// Moves messages, writes and reads of the sizes for which shm considers a direct copy.
fn move_large_data(node: &mut Node<'_>) {
    let (other, other_rank) = (node.other(), 1 - node.index());
    node.expose(vec![0; HELD], other_rank);
    let key = node.key_of(other_rank);
    for (seed, len) in (0..12).zip([300_000, MIB, HELD].into_iter().cycle()) {
        trade(node, &[other], len);
        let mut back = vec![0u8; len];
        node.write(other, key, &pattern(len, seed)).unwrap();
        node.read(other, key, &mut back).unwrap();
        check(&back, seed);
    }
    node.meet();
}

fn remark(node: &Node<'_>) -> String {
    node.peer_info(node.other()).unwrap().remark.unwrap_or_default()
}

#[test]
fn large_data_is_copied_where_cross_memory_attach_is_refused() {
    for (refusing, from_the_start) in [(0..2, true), (0..1, true), (0..1, false)] {
        on_bare(&[SHM, PSM2, PSM], 2, |rank, lane| {
            let is_refusing = refusing.contains(&rank.index());
            if is_refusing && from_the_start {
                forbid_cross_memory_attach();
            }
            let mut node = Node::join(rank, lane, &lane.builder(0).always_attach(true));
            node.link_up();
            if is_refusing {
                forbid_cross_memory_attach();
                assert_says(tagwire::diagnostics::cross_memory_attach().unwrap_err(), &["seccomp"]);
            }
            move_large_data(&mut node);
            if lane == SHM {
                assert_says(remark(&node), &["are copied", "refused"]);
            }
            node.meet();
        });
    }
}

#[test]
fn ranks_in_namespaces_of_their_own_get_the_right_data() {
    const PID: &[&str] = &["--pid", "--fork", "--kill-child", "--mount-proc"];
    const USER: &[&str] = &["--user", "--map-root-user"];
    for options in [PID, USER, &["--ipc"], &[USER, PID, &["--ipc"]].concat()] {
        let wrapper = [&["unshare"], options].concat();
        for lane in lanes(NO_ADAPTER) {
            let trial = Command::new("unshare").args(options).arg("true").output();
            if !trial.is_ok_and(|output| output.status.success()) {
                return tagwire_testkit::skip(format_args!("{wrapper:?} needs root here"));
            }
            Ranks::new(2).wrap(0, &wrapper).wrap(1, &wrapper).run(|rank| {
                let mut node = Node::join(rank, lane, &lane.builder(0).always_attach(true));
                move_large_data(&mut node);
                if options.contains(&"--pid") {
                    assert_eq!(std::process::id(), 1);
                    assert!(lane != SHM || remark(&node).contains("are copied"));
                }
                node.meet();
            });
        }
    }
}

#[test]
fn hosts_with_the_same_bridge_address_connect_over_their_common_link() {
    with_hosts(&[TCP], 2, |hosts, lane| {
        for host in 0..2 {
            let bridge = "ip link add docker0 up type bridge
                ip link add inner type veth peer name outer
                ip link set inner master docker0 up; ip link set outer up
                ip address add 172.17.0.1/16 dev docker0";
            shell(hosts, host, bridge);
        }
        let plain = Builder::new().transports([TransportKind::Shm, TransportKind::Tcp]);
        for builder in [plain.clone(), plain.interfaces("172.17.0.1,veth0")] {
            hosts.ranks().run(|rank| {
                let mut node = Node::join(rank, lane, &builder);
                move_large_data(&mut node);
                node.assert_transports();
                node.meet();
            });
        }
    });
}

/// Has `count` new endpoints of `worker` each send their number to `hub` and hear it back.
fn visit(worker: &mut Worker, builder: &Builder, hub: &Address, count: usize) {
    let queue = worker.open_queue();
    let builder = builder.clone().send_queue(queue);
    let ids: Vec<_> = (0..count).map(|_| builder.open_in(worker).unwrap()).collect();
    for (number, &id) in (0..).zip(&ids) {
        let mut endpoint = worker.endpoint(id).unwrap();
        let hub = endpoint.insert(hub).unwrap();
        endpoint.post_recv((hub, Tag(number)), vec![0u8; 8]).unwrap();
        endpoint.inject(hub, Tag(number), b"hello").unwrap();
    }
    (0..count).for_each(|_| drop(worker.wait_queue(queue, None).unwrap().ok().unwrap()));
    ids.into_iter().for_each(|id| worker.close_endpoint(id).unwrap());
    worker.close_queue(queue).unwrap();
}

/// Answers `count` visitors once they are all there, and sees them leave.
fn host(hub: &mut Endpoint, count: usize) {
    let any = tagwire::RecvOptions::any_tag();
    let visitors: Vec<_> = (0..count).map(|_| hub.recv(any, &mut [0u8; 8]).unwrap()).collect();
    visitors.iter().for_each(|it| hub.send(it.source, it.tag, b"welcome").unwrap());
    for _ in 0..count {
        hub.wait_ready(None).unwrap();
        assert_eq!(hub.next_event().unwrap().cause.kind(), ErrorKind::PeerClosed);
    }
}

/// Leaves out the PSM library's shared queue, which is of a fixed size but is touched bit by bit.
fn held_bytes(node: &mut Node<'_>) -> usize {
    // A closed verbs link keeps its queues until the device has flushed them.
    let settling = scaled(node.lane, Duration::ZERO, Duration::from_secs(1));
    idle(node, settling);
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssShmem:")).unwrap();
    let shared = line.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10;
    resident_bytes() - if matches!(node.lane, PSM2 | PSM) { shared } else { 0 }
}

#[test]
fn hundreds_of_endpoints_and_thousands_of_visits_leave_nothing() {
    const BATCH: usize = 20;
    on(ALL, 2, |node| {
        limit_descriptors(None);
        let (crowd, visits) = (scaled(node.lane, 300, 30), repetitions(node.lane, 10_000, 200));
        let (builder, hub) = (node.lane.builder(1), node.addresses[0].clone());
        let round = |node: &mut Node<'_>, count| match node.index() {
            0 => host(node, count),
            _ => visit(node, &builder, &hub, count),
        };
        round(node, 1);
        node.meet();
        let descriptors = open_descriptors();
        node.meet();
        round(node, crowd);
        let resident = held_bytes(node);
        (0..visits / BATCH).for_each(|_| round(node, BATCH));
        node.meet();
        assert_eq!(open_descriptors(), descriptors);
        let growth = held_bytes(node).saturating_sub(resident);
        assert!(growth < MIB, "{visits} visits left {growth} bytes");
        assert!(node.peers().len() < 300, "{} peers are remembered", node.peers().len());
    });
}

#[test]
fn the_descriptor_limit_is_named_at_both_ends_and_spares_live_links() {
    const PEERS: usize = 100;
    for dialler in [0, 1] {
        on(ALL, 2, |node| {
            node.link_up();
            let (other, own) = (node.other(), node.id());
            let dials: Vec<_> = if node.index() == 0 {
                limit_descriptors(Some(64));
                let addresses = String::from_utf8(node.serve_until_told(1)).unwrap();
                addresses.lines().map(|line| (own, line.parse().unwrap())).collect()
            } else {
                limit_descriptors(None);
                let builder = node.lane.builder(1).send_queue(node.send_queue());
                let ids: Vec<_> = (0..PEERS).map(|_| builder.open_in(node).unwrap()).collect();
                let line =
                    |&id| format!("{}\n", node.endpoint.endpoint(id).unwrap().address().unwrap());
                let addresses: String = ids.iter().map(line).collect();
                node.rank.tell(0, addresses.as_bytes());
                ids.into_iter().map(|id| (id, node.addresses[0].clone())).collect()
            };
            if node.index() == dialler {
                // A burst may use the descriptors up before any of its set-ups has finished.
                assert!(count_reached(node, &dials) < PEERS);
                let one_by_one = dials.chunks(1).map(|dial| count_reached(node, dial));
                assert!((10..PEERS).contains(&one_by_one.sum()));
            }
            node.meet();
            assert_rests(node, Duration::from_millis(300));
            trade(node, &[other], HELD);
        });
    }
}

/// Sends from each endpoint to its address at once. Every failure must name the limit.
fn count_reached(node: &mut Node<'_>, dials: &[(EndpointId, Address)]) -> usize {
    for (id, address) in dials {
        let mut endpoint = node.endpoint.endpoint(*id).unwrap();
        let peer = endpoint.insert(address).unwrap();
        endpoint.post_send(peer, Tag(1), vec![0u8]).unwrap();
    }
    let errors = completions(node, dials.len()).into_iter().filter_map(|done| done.ok().err());
    dials.len() - errors.map(|error| assert_says(error, &["RLIMIT_NOFILE", "ulimit -n"])).count()
}
