//! A dying peer and a tight limit.

use tagwire_testkit::{Ranks, pattern, watchdog};
use tagwire_transport::{LinkError, Offer, Pace, Poller, PullId, Sent, Transport};
use tagwire_transport_verbs::Verbs;
use zerocopy::{FromBytes, IntoBytes};

use crate::raw::lend;
use crate::support::{Both, LINK, MIB, Side, config, node};

#[test]
#[ignore = "needs an RDMA device"]
fn a_killed_peer_ends_a_link_with_transfers_under_way() {
    let _watchdog = watchdog();
    Ranks::new(2).run(|rank| {
        let mut node = node(config(rank.index()));
        node.connect(LINK, rank.stream_to(1 - rank.index())).unwrap();
        let (mut side, memory) = (Side::new(node), lend(&vec![0; MIB]));
        if rank.index() == 1 {
            rank.tell(0, side.verbs().offer(LINK, memory.view()).unwrap().as_bytes());
            rank.hear(0);
            unreachable!("rank 0 kills this one");
        }
        let offer = Offer::read_from_bytes(&rank.hear(1)).unwrap();
        while side.send(LINK, 0, 1000, Pace::Now) != Sent::Full {}
        assert!((0..40).all(|id| side.verbs().pull(LINK, PullId(id), offer, memory.take(4096))));
        rank.kill(1);
        side.sleep_until(|reports| reports.ended.is_some());
        assert_eq!(side.reports.ended, Some(LinkError::Ended));
        assert!(!side.reports.pulled.contains(&(PullId(39), true)));
    });
}

/// Runs `body` in a process that may lock only `bytes`.
fn with_memlock(bytes: usize, body: impl FnOnce()) {
    let mut ranks = Ranks::new(1).wrap(0, &["prlimit", &format!("--memlock={bytes}")]);
    if rustix::process::geteuid().is_root() {
        ranks = ranks.wrap(0, &["setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"]);
    }
    ranks.run(|_| body());
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_tiny_memlock_limit_is_named() {
    let _watchdog = watchdog();
    with_memlock(64 << 10, || {
        let error = Verbs::new(Poller::new().unwrap().watcher(0), config(0)).unwrap_err();
        let text = error.to_string();
        assert!(text.contains("is 64 KiB") && text.contains("ulimit -l"), "{text}");
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_low_memlock_limit_leaves_frames() {
    let _watchdog = watchdog();
    with_memlock(4 * MIB, || {
        let mut both = Both::linked(config);
        let large = lend(&vec![0; 4 * MIB]);
        assert!(both.a.verbs().pin(large).is_none());
        assert!(both.a.verbs().offer(LINK, large.view()).is_none());
        assert!(both.a.verbs().describe(LINK).unwrap().contains("ulimit -l"));
        both.stream(200, 8000, Pace::Gather);
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_pull_that_cannot_register_a_piece_copies_it() {
    let _watchdog = watchdog();
    // The buffers of both ends take 9 MiB, and the offer takes two.
    with_memlock(12 * MIB, || {
        let mut both = Both::linked(config);
        both.transfer(lend(&pattern(2 * MIB, 1)), lend(&vec![0; 2 * MIB]));
        assert!(both.b.verbs().describe(LINK).unwrap().contains("ulimit -l"));
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn pins_leave_locked_memory_for_links() {
    let _watchdog = watchdog();
    with_memlock(8 * MIB, || {
        let mut side = Side::new(node(config(0)));
        let mut pin = || side.verbs().pin(lend(&vec![0; MIB]));
        let (first, second) = (pin(), pin());
        assert!(first.is_some() && second.is_some() && pin().is_none());
        drop(first);
        assert!(pin().is_some());
    });
}
