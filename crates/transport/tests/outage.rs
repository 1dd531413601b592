//! A lifeline between hosts outlives an outage, and not its peer's host.

use std::net::{TcpListener, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use tagwire_testkit::{TestHosts, watchdog};
use tagwire_transport::{Descriptor, Lifeline, LinkError, Poller};

const TIMEOUT: Duration = Duration::from_secs(6);

#[test]
fn a_lifeline_outlives_an_outage_at_any_phase_but_not_a_vanished_host() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    hosts.ranks().run(|rank| {
        let (poller, at) = (Poller::new().unwrap(), (hosts.address(0), 7000));
        let listener = (rank.index() == 0).then(|| TcpListener::bind(at).unwrap());
        rank.barrier();
        // Each has been quiet for a different time when the outage begins.
        let lifelines = Vec::from_iter((0..7).map(|key| {
            let socket = match &listener {
                Some(listener) => listener.accept().unwrap().0,
                None => TcpStream::connect(at).unwrap(),
            };
            let lifeline = Lifeline::new(Descriptor::new(socket), &poller.watcher(0), key, TIMEOUT);
            sleep(Duration::from_millis(430));
            lifeline.unwrap()
        }));
        if rank.index() == 0 {
            hosts.cut(1);
            lifelines[3].wake();
            sleep(Duration::from_millis(1600));
            hosts.mend(1);
            sleep(Duration::from_secs(2));
        }
        rank.barrier();
        for (index, lifeline) in lifelines.iter().enumerate() {
            assert_eq!(lifeline.drain(), Ok((rank.index(), index) == (1, 3)), "lifeline {index}");
        }
        rank.barrier();
        if rank.index() == 0 {
            // The host is heard from until the last moment.
            lifelines.iter().for_each(Lifeline::wake);
            sleep(Duration::from_millis(50));
            hosts.cut(1);
            // The kernel's timers do not depend on how busy the machine is.
            sleep(TIMEOUT);
            assert!(lifelines.iter().all(|it| matches!(it.drain(), Err(LinkError::Broken(_)))));
        }
        rank.barrier();
    });
}
