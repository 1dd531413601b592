//! The library's traps: one endpoint a process, blocking calls, and peers that stop or die.

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{fs, thread};

use tagwire_testkit::{Rank, Ranks, check, pattern, ranks, watchdog};
use tagwire_transport::{
    Descriptor, Frame, Header, Inbox, LinkError, LinkId, Offer, Pace, PullId, Sent, SpanMut,
    Standalone, Transport,
};
use tagwire_transport_psm2::{Api, Config, Psm};
use zerocopy::{FromBytes, IntoBytes};

const LINK: LinkId = LinkId(0);
const LARGE: usize = 9 << 20;

struct Node {
    node: Standalone<Psm>,
    inbox: Inbox,
}

impl Node {
    fn new(api: Api) -> Self {
        // So that a link on an adapter offers too.
        let config = Config::default().direct(true);
        let node = Standalone::new(|watcher| Psm::new(watcher, api, config)).unwrap();
        Self { node, inbox: Inbox::default() }
    }

    fn over(api: Api, socket: UnixStream) -> Self {
        let mut node = Self::new(api);
        node.node.connect(LINK, socket).unwrap();
        node
    }

    /// Rank 0 or 1 of a pair whose frames have gone both ways.
    fn pair(rank: &mut Rank) -> Self {
        let mut node = Self::over(Api::Psm2, rank.stream_to(1 - rank.index()));
        node.trade(LINK);
        rank.barrier_with(|| node.step());
        node
    }

    fn psm(&mut self) -> &mut Psm {
        self.node.transport()
    }

    fn step(&mut self) {
        if !self.node.progress(&mut self.inbox).unwrap() {
            self.node.wait(None).unwrap();
        }
    }

    fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        while !done(self) {
            self.step();
        }
    }

    fn try_send(&mut self, link: LinkId, body: &[u8]) -> Sent {
        self.psm().send(link, Frame::new(Header::default(), body), Pace::Now)
    }

    fn send(&mut self, link: LinkId, body: &[u8]) {
        self.until(|node| node.try_send(link, body) != Sent::Full);
    }

    fn receive(&mut self) -> Vec<u8> {
        self.until(|node| !node.inbox.frames.is_empty() || !node.inbox.ended.is_empty());
        self.inbox.frames.pop_front().unwrap_or_else(|| panic!("{:?}", self.inbox.ended)).body
    }

    fn trade(&mut self, link: LinkId) {
        self.send(link, b"hello");
        assert_eq!(self.receive(), b"hello");
    }

    fn offer(&mut self, bytes: Vec<u8>) -> Offer {
        let offer = self.psm().offer(LINK, (&*bytes.leak()).into()).unwrap();
        self.send(LINK, offer.as_bytes());
        offer
    }

    fn start_pull(&mut self, into: SpanMut) {
        let offer = Offer::read_from_bytes(&self.receive()).unwrap();
        assert!(self.psm().pull(LINK, PullId(1), offer, into));
    }

    fn finish_pull(&mut self) {
        self.until(|node| !node.inbox.pulled.is_empty());
        assert_eq!(self.inbox.pulled.pop(), Some((LINK, PullId(1), true)));
    }

    /// Both ends offer and pull at once.
    fn swap_large(&mut self, seed: u64) {
        let (offer, into) = (self.offer(pattern(LARGE, seed)), room(LARGE));
        self.start_pull(into);
        self.finish_pull();
        check(&into.view().to_vec(), seed);
        self.trade(LINK);
        self.psm().revoke(LINK, offer);
    }

    fn expect_end(&mut self) {
        self.until(|node| !node.inbox.ended.is_empty());
        assert_eq!(self.inbox.ended.pop(), Some((LINK, LinkError::Ended)));
        self.psm().close(LINK);
    }
}

#[allow(unsafe_code)]
fn room(len: usize) -> SpanMut {
    // SAFETY: the memory is never freed, and only the span reaches it.
    unsafe { SpanMut::from_raw(vec![0; len].leak().as_mut_ptr(), len) }
}

fn threads_share_the_endpoint(api: Api) {
    ranks(2, |rank| {
        let far = (0..3).map(|seed| (rank.stream_to(1 - rank.index()), seed));
        let near = (3..5).flat_map(|seed| {
            let (one, other) = UnixStream::pair().unwrap();
            [(one, seed), (other, seed)]
        });
        thread::scope(|scope| {
            for (socket, seed) in far.chain(near) {
                scope.spawn(move || {
                    let mut node = Node::over(api, socket);
                    let bodies = (0..300).map(|number| pattern(number * 27, seed));
                    bodies.clone().for_each(|body| node.send(LINK, &body));
                    bodies.for_each(|body| assert!(node.receive() == body));
                    node.swap_large(seed);
                    node.until(|node| node.psm().is_settled(LINK));
                });
            }
        });
    });
}

#[test]
#[ignore = "needs an adapter, or testing/rigs/psm2-nohw"]
fn psm2_threads_link_within_and_between_processes() {
    let _watchdog = watchdog();
    threads_share_the_endpoint(Api::Psm2);
}

#[test]
#[ignore = "needs an adapter, or testing/rigs/psm2-nohw, and libpsm2-2-compat"]
fn psm_threads_link_within_and_between_processes() {
    let _watchdog = watchdog();
    threads_share_the_endpoint(Api::Psm);
}

#[test]
#[ignore = "needs an adapter, or testing/rigs/psm2-nohw"]
fn everybody_connects_to_everybody_at_once() {
    let _watchdog = watchdog();
    ranks(6, |rank| {
        let (mut node, own) = (Node::new(Api::Psm2), rank.index());
        let others = (0..6).filter(|other| *other != own);
        for other in others.clone() {
            node.node.connect(LinkId(other as u32), rank.stream_to(other)).unwrap();
        }
        others.clone().for_each(|other| node.send(LinkId(other as u32), &[own as u8]));
        let mut heard = Vec::from_iter(others.clone().map(|_| usize::from(node.receive()[0])));
        heard.sort();
        assert!(others.eq(heard));
        rank.barrier_with(|| node.step());
    });
}

#[test]
#[ignore = "needs an adapter, or testing/rigs/psm2-nohw"]
fn a_peer_that_computes_during_set_up_is_not_dead() {
    let _watchdog = watchdog();
    ranks(2, |rank| {
        let mut node = Node::over(Api::Psm2, rank.stream_to(1 - rank.index()));
        if rank.index() == 0 {
            // Longer than all the connects that a link may see time out.
            let start = Instant::now();
            node.until(|_| start.elapsed() > Duration::from_secs(7));
            assert_eq!(node.try_send(LINK, b"early"), Sent::Full);
        }
        rank.barrier();
        node.trade(LINK);
        rank.barrier_with(|| node.step());
    });
}

#[test]
#[ignore = "needs an adapter, or testing/rigs/psm2-nohw"]
fn a_peer_that_exits_during_set_up_only_ends_the_link() {
    let _watchdog = watchdog();
    Ranks::new(2).may_die(1).run(|rank| {
        let mut node = Node::over(Api::Psm2, rank.stream_to(1 - rank.index()));
        if rank.index() == 1 {
            (0..20).for_each(|_| node.step());
            std::process::exit(0);
        }
        rank.barrier();
        node.expect_end();
    });
}

#[test]
#[ignore = "needs testing/rigs/psm2-nohw, or two processes on one host"]
fn no_call_blocks_on_a_stopped_peer() {
    let _watchdog = watchdog();
    Ranks::new(2).may_die(1).run(|rank| {
        // The receiver invites all that it ever would: many links, each with a pull.
        let mut node = Node::pair(rank);
        let links = Vec::from_iter((1..32).map(LinkId));
        for link in &links {
            node.node.connect(*link, rank.stream_to(1 - rank.index())).unwrap();
        }
        if rank.index() == 1 {
            for link in links.iter().rev() {
                let offer = Offer::read_from_bytes(&rank.hear(0)).unwrap();
                node.psm().pull(*link, PullId(1), offer, room(1 << 20));
            }
            rank.tell(0, b"asked");
            rank.hear(0);
        }
        let (source, body) = (&*vec![1; 1 << 20].leak(), vec![2; node.psm().max_body(LINK)]);
        let offers = links.iter().rev().map(|link| (*link, node.psm().offer(*link, source.into())));
        let offers = Vec::from_iter(offers.map(|(link, offer)| (link, offer.unwrap())));
        offers.iter().for_each(|(_, offer)| rank.tell(1, offer.as_bytes()));
        rank.hear(1);
        rank.stop(1);
        for link in links.iter().chain([&LINK]) {
            let taken = (0..1000).take_while(|_| node.try_send(*link, &body) != Sent::Full).count();
            assert!((1..1000).contains(&taken), "{taken}");
            node.step();
        }
        offers.into_iter().for_each(|(link, offer)| node.psm().revoke(link, offer));
        drop(node);
        rank.kill(1);
    });
}

#[test]
#[ignore = "needs an adapter, or testing/rigs/psm2-nohw"]
fn a_death_in_mid_transfer_only_ends_the_link() {
    let _watchdog = watchdog();
    for survivor_pulls in [true, false] {
        // This mode aborts a process that matches a dead peer's large send.
        Ranks::new(2).env_all("PSM2_KASSIST_MODE", "cma-get").run(|rank| {
            let mut node = Node::pair(rank);
            if (rank.index() == 0) == survivor_pulls {
                node.start_pull(room(1 << 30));
            } else {
                node.offer(vec![0; 1 << 30]);
            }
            (0..20).for_each(|_| node.step());
            if rank.index() == 1 {
                rank.die();
            }
            node.expect_end();
            assert_eq!(node.inbox.pulled, []);
        });
    }
}

#[test]
#[ignore = "needs an adapter, or testing/rigs/psm2-nohw, and 5 GiB of memory"]
fn a_pull_may_exceed_32_bits() {
    let _watchdog = watchdog();
    const START: usize = 1 << 32;
    ranks(2, |rank| {
        let mut node = Node::pair(rank);
        if rank.index() == 0 {
            let mut source = vec![0; START + 5000];
            source[START - 5000..].copy_from_slice(&pattern(10_000, 3));
            node.offer(source);
        } else {
            let into = room(START + 5000);
            node.start_pull(into);
            while node.inbox.pulled.is_empty() {
                node.node.progress(&mut node.inbox).unwrap();
            }
            node.finish_pull();
            check(&into.view().skip(START - 5000).to_vec(), 3);
            assert_eq!(into.view().take(5000).to_vec(), [0; 5000]);
        }
        rank.barrier_with(|| (0..100).all(|_| node.node.progress(&mut node.inbox).is_ok()));
    });
}

#[test]
#[ignore = "needs testing/rigs/psm2-nohw, and libpsm2-2-compat"]
fn the_process_is_left_as_it_was() {
    let _watchdog = watchdog();
    let state = || {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        let kept = ["SigCgt", "SigIgn", "Cpus_allowed", "Threads"];
        let lines = status.lines().filter(|line| kept.iter().any(|key| line.starts_with(key)));
        (Vec::from_iter(lines.map(String::from)), Vec::from_iter(std::env::vars_os()))
    };
    for api in [Api::Psm2, Api::Psm] {
        ranks(2, |rank| {
            let (socket, before) = (rank.stream_to(1 - rank.index()), state());
            let mut node = Node::over(api, socket);
            node.swap_large(1);
            assert_eq!(state(), before);
            rank.barrier_with(|| node.step());
        });
    }
}

#[test]
#[ignore = "needs testing/rigs/psm2-nohw"]
fn ends_that_cannot_reach_each_other_fail_in_set_up() {
    let _watchdog = watchdog();
    let private_shm =
        ["unshare", "--mount", "sh", "-c", "mount -t tmpfs x /dev/shm && exec \"$@\"", "-"];
    for (ranks, remedy) in [
        (Ranks::new(2).env(1, "PSM2_DEVICES", "self"), "PSM2_DEVICES"),
        // The library aborts a process that connects to an address of a later format.
        (Ranks::new(2).env(1, "PSM2_ADDR_FMT", "1"), "PSM2_ADDR_FMT"),
        (Ranks::new(2).wrap(1, &private_shm), "/dev/shm"),
    ] {
        ranks.run(|rank| {
            let socket = rank.stream_to(1 - rank.index());
            let error = Node::new(Api::Psm2).node.connect(LINK, socket).unwrap_err().to_string();
            assert!(error.contains(remedy), "{error}");
        });
    }
}

#[test]
#[ignore = "needs an adapter, or testing/rigs/psm2-nohw"]
fn a_process_uses_one_api() {
    let _watchdog = watchdog();
    ranks(1, |_| {
        let lifeline = Descriptor::new(UnixStream::pair().unwrap().0);
        Node::new(Api::Psm2).psm().greet(LINK, &lifeline).unwrap();
        let error = Node::new(Api::Psm).psm().greet(LINK, &lifeline).unwrap_err().to_string();
        assert!(error.contains("uses psm2 already"), "{error}");
    });
}

#[test]
#[ignore = "needs an adapter, or testing/rigs/psm2-nohw"]
#[allow(unsafe_code)]
fn a_forked_child_leaves_the_link_alone() {
    let _watchdog = watchdog();
    ranks(2, |rank| {
        let mut node = Node::pair(rank);
        // SAFETY: the child uses only this thread's own objects, and leaves by `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let refused = node.try_send(LINK, b"from the child") == Sent::Full;
            drop(node);
            // SAFETY: it takes no pointer and does not return.
            unsafe { libc::_exit((!refused).into()) };
        }
        let mut status = -1;
        // SAFETY: `status` is a live integer.
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        node.trade(LINK);
        rank.barrier_with(|| node.step());
    });
}
