//! A vanished host breaks its links; a peer that only computes does not.

mod common;

use std::time::{Duration, Instant};

use tagwire_testkit::{TestHosts, watchdog};
use tagwire_transport::{
    Frame, Header, Inbox, LinkError, LinkId, Pace, Sent, Standalone, Transport,
};
use tagwire_transport_tcp::{Config, Tcp};

const TIMEOUT: Duration = Duration::from_secs(4);
const IDLE: LinkId = LinkId(0);
const FULL: LinkId = LinkId(1);
const UNACKNOWLEDGED: LinkId = LinkId(2);

fn send(node: &mut Standalone<Tcp>, link: LinkId) -> bool {
    node.transport().send(link, Frame::new(Header::default(), &[0; 50_000]), Pace::Now)
        != Sent::Full
}

/// Sends until there is no room, and returns how many frames that took.
fn fill(node: &mut Standalone<Tcp>, link: LinkId) -> usize {
    (0..).take_while(|_| send(node, link)).count()
}

#[test]
fn a_vanished_host_breaks_idle_full_and_busy_links() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    hosts.ranks().run(|rank| {
        let mut node = common::node(Config::default().peer_timeout(TIMEOUT));
        for link in [IDLE, FULL, UNACKNOWLEDGED] {
            node.connect(link, common::socket(rank, hosts.address(0).into())).unwrap();
        }
        if rank.index() == 0 {
            fill(&mut node, FULL);
            std::thread::sleep(Duration::from_millis(500));
            hosts.cut(1);
            assert!(send(&mut node, UNACKNOWLEDGED));
            let mut inbox = Inbox::default();
            while inbox.ended.len() < 3 {
                node.wait(None).unwrap();
                node.progress(&mut inbox).unwrap();
            }
            for (link, error) in inbox.ended {
                let names_host = matches!(&error, LinkError::Broken(text) if text.contains("host"));
                assert!(names_host, "{link:?}: {error}");
            }
        }
        rank.barrier();
    });
}

#[test]
fn a_stopped_peer_with_a_full_window_outlives_the_timeout() {
    let _watchdog = watchdog();
    tagwire_testkit::ranks(2, |rank| {
        let mut node = common::node(Config::default().peer_timeout(TIMEOUT));
        for link in [IDLE, FULL] {
            node.connect(link, common::socket(rank, [127, 0, 0, 1].into())).unwrap();
        }
        let mut inbox = Inbox::default();
        rank.barrier();
        if rank.index() == 0 {
            rank.stop(1);
            let (count, start) = (fill(&mut node, FULL), Instant::now());
            while start.elapsed() < 2 * TIMEOUT {
                node.wait(Some(TIMEOUT)).unwrap();
                node.progress(&mut inbox).unwrap();
            }
            assert!(!node.transport().is_settled(FULL));
            rank.resume(1);
            rank.tell(1, &count.to_le_bytes());
            assert!(node.finish(FULL, &mut inbox, Duration::MAX).unwrap());
            assert_eq!(inbox.ended, []);
        } else {
            let count = usize::from_le_bytes(rank.hear(0).try_into().unwrap());
            while inbox.ended.is_empty() {
                node.wait(None).unwrap();
                node.progress(&mut inbox).unwrap();
            }
            assert_eq!((inbox.frames.len(), inbox.ended), (count, vec![(FULL, LinkError::Ended)]));
        }
        rank.barrier();
    });
}

#[test]
fn an_outage_at_any_phase_breaks_no_idle_or_busy_link() {
    const LINKS: u32 = 7;
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    hosts.ranks().run(|rank| {
        let mut node = common::node(Config::default().peer_timeout(Duration::from_secs(6)));
        let mut inbox = Inbox::default();
        let mut pass = |node: &mut Standalone<Tcp>, millis| {
            let end = Instant::now() + Duration::from_millis(millis);
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                node.wait(Some(left)).unwrap();
                node.progress(&mut inbox).unwrap();
            }
            assert_eq!(inbox.ended, []);
            inbox.frames.len() as u32
        };
        // Each pair has been quiet for a different time when the outage begins.
        let (idle, busy) = (|pair| LinkId(2 * pair), |pair| LinkId(2 * pair + 1));
        for pair in 0..LINKS {
            for link in [idle(pair), busy(pair)] {
                node.connect(link, common::socket(rank, hosts.address(0).into())).unwrap();
            }
            pass(&mut node, 430);
        }
        if rank.index() == 0 {
            hosts.cut(1);
            assert!((0..LINKS).all(|pair| send(&mut node, busy(pair))));
            pass(&mut node, 1600);
            hosts.mend(1);
            pass(&mut node, 1500);
            assert!((0..LINKS).all(|pair| send(&mut node, idle(pair))));
        } else {
            while pass(&mut node, 10) < 2 * LINKS {}
        }
        rank.barrier_with(|| pass(&mut node, 10));
        rank.barrier();
    });
}
