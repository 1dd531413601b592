//! What the adapter and its driver make hard. The emulator's quirks bring each case about.

use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tagwire_testkit::{Rank, Ranks, check, pattern};
use tagwire_transport::{
    Frame, Header, Inbox, LinkError, LinkId, Offer, Pace, PullId, Sent, Settings, SetupError,
    SpanMut, Standalone, Transport,
};
use tagwire_transport_extoll::Extoll;
use zerocopy::{FromBytes, IntoBytes};

const QUIRKS: &str = "EXTOLL_EMULATOR";
/// The request of a long get travels for `DELAY`, and so does its response.
const SLOW: &str = "delay=100";
const DELAY: Duration = Duration::from_millis(100);
const PULL: PullId = PullId(1);
/// As much as a pull asks for at once.
const WINDOW: usize = 512 << 10;

/// A rank's transport. Its link to another rank has that rank's number.
struct Node<'r> {
    rank: &'r mut Rank,
    node: Standalone<Extoll>,
    inbox: Inbox,
}

fn run(ranks: Ranks, body: impl FnOnce(&mut Node<'_>, usize)) {
    run_with(ranks, &Settings::default(), body);
}

fn run_with(ranks: Ranks, settings: &Settings, body: impl FnOnce(&mut Node<'_>, usize)) {
    let _watchdog = tagwire_testkit::watchdog();
    ranks.run(|rank| {
        let index = rank.index();
        let mut node = Node { rank, node: super::open(settings), inbox: Inbox::default() };
        body(&mut node, index);
        node.meet();
    });
}

fn link(rank: usize) -> LinkId {
    LinkId(rank as u32)
}

fn lend(len: usize, seed: u64) -> SpanMut {
    // SAFETY: the bytes are never freed, and the span is the only way to them.
    unsafe { SpanMut::from_raw(pattern(len, seed).leak().as_mut_ptr(), len) }
}

impl Node<'_> {
    fn it(&mut self) -> &mut Extoll {
        self.node.transport()
    }

    fn try_connect(&mut self, other: usize) -> Result<(), SetupError> {
        self.node.connect(link(other), self.rank.stream_to(other))
    }

    /// The end of the control socket does not get through, as if it were long on its way.
    fn connect_deafly(&mut self, other: usize) {
        let (control, relayed) = UnixStream::pair().unwrap();
        let ends: &[UnixStream] = Vec::leak(vec![relayed, self.rank.stream_to(other)]);
        for (mut from, mut to) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        }
        self.node.connect(link(other), control).unwrap();
    }

    /// Joins rank 0 to every other.
    fn star(&mut self) {
        let others = if self.rank.index() == 0 { 1..self.rank.size() } else { 0..1 };
        others.for_each(|other| self.try_connect(other).unwrap());
    }

    fn step(node: &mut Standalone<Extoll>, inbox: &mut Inbox) {
        if !node.progress(inbox).unwrap() {
            node.wait(Some(Duration::from_millis(1))).unwrap();
        }
    }

    fn until(&mut self, done: impl Fn(&Inbox) -> bool) {
        while !done(&self.inbox) {
            Self::step(&mut self.node, &mut self.inbox);
        }
    }

    fn linger(&mut self, time: Duration) {
        let start = Instant::now();
        self.until(|_| start.elapsed() > time);
    }

    fn meet(&mut self) {
        self.rank.barrier_with(|| Self::step(&mut self.node, &mut self.inbox));
    }

    fn send(&mut self, to: usize, seed: u64) -> Sent {
        self.it().send(link(to), Frame::new(Header::default(), &pattern(100, seed)), Pace::Now)
    }

    fn expect(&mut self, seed: u64) {
        self.until(|inbox| inbox.frames.len() + inbox.ended.len() > 0);
        assert_eq!(self.inbox.ended, []);
        check(&self.inbox.frames.pop_front().unwrap().body, seed);
    }

    fn offer(&mut self, source: SpanMut) -> Offer {
        let offer = self.it().offer(link(0), source.view()).unwrap();
        self.rank.tell(0, offer.as_bytes());
        offer
    }

    /// Returns once the gets of the pull's first window are under way.
    fn begin_pull(&mut self, from: usize, into: SpanMut) {
        let offer = Offer::read_from_bytes(&self.rank.hear(from)).unwrap();
        assert!(self.it().pull(link(from), PULL, offer, into));
        // One call asks whether the offer stands, and the next with news has the answer.
        while !self.node.progress(&mut self.inbox).unwrap() {}
    }

    fn end_pull(&mut self) -> bool {
        self.until(|inbox| !inbox.pulled.is_empty());
        self.inbox.pulled.pop().unwrap().2
    }

    fn pull_whole(&mut self, from: usize, len: usize, seed: u64) {
        let into = lend(len, !seed);
        self.begin_pull(from, into);
        assert!(self.end_pull());
        check(&into.view().to_vec(), seed);
    }

    fn end(&mut self) -> (LinkId, LinkError) {
        self.until(|inbox| !inbox.ended.is_empty());
        let ended = self.inbox.ended.pop().unwrap();
        self.it().close(ended.0);
        ended
    }
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn a_get_that_was_given_up_lands_in_nobodys_memory() {
    run(Ranks::new(3).env(0, QUIRKS, SLOW), |node, index| {
        node.star();
        if index > 0 {
            (0..2).for_each(|_| _ = node.offer(lend(WINDOW, index as u64)));
            return;
        }
        let (given_up, offered) = (lend(WINDOW, 7), lend(WINDOW, 8));
        node.begin_pull(1, given_up);
        node.it().abandon(link(1), PULL);
        node.begin_pull(1, given_up);
        node.it().close(link(1));
        // It would get the address of any memory that had just been unregistered.
        node.it().offer(link(2), offered.view()).unwrap();
        (0..2).for_each(|_| node.pull_whole(2, WINDOW, 2));
        check(&given_up.view().to_vec(), 7);
        check(&offered.view().to_vec(), 8);
        assert_eq!(node.inbox.pulled, []);
    });
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn pulls_decline_while_every_slot_is_given_up_and_then_resume() {
    run(Ranks::new(2).env(0, QUIRKS, "delay=500"), |node, index| {
        node.star();
        if index == 1 {
            return (0..5).for_each(|_| _ = node.offer(lend(WINDOW, 1)));
        }
        let into = lend(WINDOW, 0);
        for _ in 0..4 {
            node.begin_pull(1, into);
            node.it().abandon(link(1), PULL);
        }
        let offer = Offer::read_from_bytes(&node.rank.hear(1)).unwrap();
        let mut declined = 0;
        while !node.it().pull(link(1), PULL, offer, into) {
            declined += 1;
            node.linger(DELAY);
        }
        node.it().abandon(link(1), PULL);
        assert!(declined > 0);
        check(&into.view().to_vec(), 0);
    });
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn a_peer_that_dies_under_a_get_ends_its_link_and_no_other() {
    for quirks in [SLOW, "delay=100 errors=1"] {
        run(Ranks::new(3).env(0, QUIRKS, quirks), |node, index| {
            node.star();
            if index > 0 {
                node.offer(lend([8 * WINDOW, WINDOW][index - 1], index as u64));
                return;
            }
            let into = lend(8 * WINDOW, 0);
            node.begin_pull(1, into);
            node.rank.kill(1);
            assert_eq!(node.end(), (link(1), LinkError::Ended));
            assert!(node.inbox.pulled.drain(..).all(|(_, _, complete)| !complete));
            into.fill_from(pattern(into.len(), 7)[..].into());
            node.pull_whole(2, WINDOW, 2);
            check(&into.view().to_vec(), 7);
        });
    }
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn an_offer_that_is_revoked_under_a_get_is_not_pulled() {
    // The get then reads other memory, is never answered, or fails.
    for (is_reused, quirks) in [(true, SLOW), (false, SLOW), (false, "delay=100 errors=1")] {
        run(Ranks::new(2).env(0, QUIRKS, quirks), |node, index| {
            node.star();
            if index == 0 {
                node.begin_pull(1, lend(WINDOW, 0));
                node.rank.barrier();
                node.rank.barrier();
                // So that the data is there before a stalled pull would look at the offer again.
                sleep(if is_reused { 3 * DELAY } else { Duration::ZERO });
                assert!(!node.end_pull());
                return node.expect(3);
            }
            let offer = node.offer(lend(WINDOW, 1));
            node.rank.barrier();
            node.it().revoke(link(0), offer);
            if is_reused {
                node.it().offer(link(0), lend(WINDOW, 2).view()).unwrap();
            }
            node.rank.barrier();
            assert_eq!(node.send(0, 3), Sent::Gone);
        });
    }
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn a_stopped_peer_is_pulled_from_and_is_not_taken_for_dead() {
    let mut settings = Settings::default();
    settings.peer_timeout = 5 * DELAY;
    run_with(Ranks::new(2), &settings, |node, index| {
        node.star();
        if index == 1 {
            node.offer(lend(20 << 20, 1));
            node.rank.barrier();
            return node.expect(2);
        }
        node.rank.barrier();
        node.rank.stop(1);
        assert_eq!(node.send(1, 2), Sent::Gone);
        node.pull_whole(1, 20 << 20, 1);
        node.linger(8 * DELAY);
        assert!(node.inbox.ended.is_empty() && node.it().is_settled(link(1)));
        node.rank.resume(1);
    });
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn a_fabric_that_fails_beside_a_live_socket_ends_the_link() {
    let mut settings = Settings::default();
    settings.peer_timeout = 3 * DELAY;
    // Only the get of the proof passes.
    run_with(Ranks::new(2).env(0, QUIRKS, "cut=1"), &settings, |node, index| {
        node.star();
        if index == 0 {
            assert_eq!(node.send(1, 0), Sent::Gone);
            assert!(!node.it().is_settled(link(1)));
        }
        let error = node.end().1.to_string();
        assert!(error.contains(["stopped answering", "is gone"][index]), "{error}");
    });
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn nothing_is_put_to_the_successor_of_a_dead_peer() {
    run(Ranks::new(3).env(1, QUIRKS, "node=7").env(2, QUIRKS, "node=7"), |node, index| {
        if index < 2 {
            node.try_connect(1 - index).unwrap();
        }
        node.rank.barrier();
        if index == 0 {
            node.rank.kill(1);
            sleep(3 * DELAY);
            node.rank.tell(2, &[]);
            node.try_connect(2).unwrap();
            let [dead, successor] = [1, 2].map(|rank| node.it().describe(link(rank)).unwrap());
            assert_eq!(dead, successor, "the port was not reused");
            // No progress call has seen the death.
            assert_eq!((node.send(1, 1), node.send(2, 2)), (Sent::Full, Sent::Gone));
        } else {
            node.rank.hear(0);
            node.try_connect(0).unwrap();
            node.expect(2);
        }
    });
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn a_closed_link_keeps_its_ring_until_the_peer_has_noticed() {
    run(Ranks::new(3), |node, index| {
        if index == 2 {
            node.try_connect(0).unwrap();
            assert_eq!(node.send(0, 2), Sent::Gone);
            return node.rank.tell(1, &[]);
        }
        node.connect_deafly(1 - index);
        if index == 0 {
            node.it().close(link(1));
            node.linger(DELAY);
            node.try_connect(2).unwrap();
            node.rank.hear(1);
            node.expect(2);
        } else {
            node.rank.hear(2);
            assert_eq!(node.send(0, 1), Sent::Gone);
            node.rank.tell(0, &[]);
        }
    });
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn a_strangers_put_ends_the_link_whose_ring_it_hits() {
    run(Ranks::new(3).env(0, QUIRKS, "node=9"), |node, index| {
        if index == 2 {
            return node.try_connect(0).unwrap();
        }
        node.connect_deafly(1 - index);
        if index == 1 {
            node.rank.hear(0);
            return assert_eq!(node.send(0, 1), Sent::Gone);
        }
        node.node = super::open(&Settings::default());
        sleep(2 * DELAY);
        node.try_connect(2).unwrap();
        node.rank.tell(1, &[]);
        let error = node.end().1.to_string();
        assert!(error.contains("not the peer") && node.inbox.frames.is_empty(), "{error}");
    });
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn links_that_come_and_go_share_their_locked_memory() {
    // Room for three links.
    run(Ranks::new(2).env_all(QUIRKS, "pages=100"), |node, index| {
        for seed in 0..10 {
            node.star();
            assert_eq!(node.send(1 - index, seed), Sent::Gone);
            node.expect(seed);
            node.rank.barrier();
            if index == 0 {
                node.it().close(link(1))
            } else {
                drop(node.end())
            }
            node.rank.barrier();
            node.linger(DELAY / 4);
        }
    });
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn too_little_locked_memory_refuses_a_link_or_leaves_it_to_frames() {
    run(Ranks::new(2).env(0, QUIRKS, "pages=8"), |node, index| {
        let error = node.try_connect(1 - index).unwrap_err().to_string();
        assert!(error.contains("ulimit -l"), "{error}");
    });
    run(Ranks::new(2).env(0, QUIRKS, "pages=40"), |node, index| {
        node.star();
        let memory = lend(WINDOW, 0);
        if index == 1 {
            node.offer(memory);
            return node.expect(1);
        }
        let offer = Offer::read_from_bytes(&node.rank.hear(1)).unwrap();
        assert!(!node.it().pull(link(1), PULL, offer, memory));
        assert_eq!(node.it().offer(link(1), memory.view()), None);
        assert_eq!(node.send(1, 1), Sent::Gone);
    });
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn ends_on_two_fabrics_are_refused() {
    // Each end's numbers lead back to itself, where it has a block at the same address.
    run(Ranks::new(2).env(0, QUIRKS, "node=8").env(1, QUIRKS, "node=8 fabric=1"), |node, index| {
        let error = node.try_connect(1 - index).unwrap_err().to_string();
        assert!(error.contains("on one fabric"), "{error}");
    });
    // The gets are never answered.
    run(Ranks::new(2).env(1, QUIRKS, "fabric=2"), |node, index| {
        let error = node.try_connect(1 - index).unwrap_err().to_string();
        assert!(error.contains("on one fabric"), "{error}");
    });
}

#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn a_forked_child_leaves_the_port_to_its_parent() {
    run(Ranks::new(2), |node, index| {
        node.star();
        // SAFETY: the child only calls the transport and exits, and no other thread holds a lock.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let is_inert = node.send(1 - index, 9) == Sent::Full;
            node.node = super::open(&Settings::default());
            // SAFETY: it skips the handlers that belong to the parent.
            unsafe { libc::_exit((!is_inert).into()) }
        }
        let mut status = -1;
        // SAFETY: `status` is a place for the answer.
        assert_eq!((unsafe { libc::waitpid(child, &raw mut status, 0) }, status), (child, 0));
        assert_eq!(node.send(1 - index, 1), Sent::Gone);
        node.expect(1);
    });
}

/// The next port has the same number and addresses, so a put that is under way would land there.
#[test]
#[ignore = "needs testing/rigs/extoll-nohw"]
fn a_port_is_released_only_when_its_last_link_has_rested() {
    run(Ranks::new(2), |node, index| {
        node.star();
        if index == 0 {
            return node.it().close(link(1));
        }
        node.until(|inbox| !inbox.ended.is_empty());
        let mut ended = std::mem::replace(&mut node.node, super::open(&Settings::default()));
        let start = Instant::now();
        ended.transport().close(link(0));
        drop(ended);
        assert!(start.elapsed() >= Duration::from_millis(20));
    });
}
