//! The poller and lifelines, on real sockets.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::sockopt;
use tagwire_testkit::watchdog;
use tagwire_transport::{Descriptor, Interest, Lifeline, LinkError, Poller};

const NOW: Option<Duration> = Some(Duration::ZERO);

fn events(poller: &Poller, timeout: Option<Duration>) -> Vec<(u8, u64, bool, bool)> {
    let mut events = Vec::new();
    let count =
        poller.wait(timeout, |it| events.push((it.owner, it.key, it.readable, it.writable)));
    assert_eq!(count.unwrap(), events.len());
    events
}

#[test]
fn events_carry_their_owner_and_key_until_forgotten() {
    let _watchdog = watchdog();
    let poller = Poller::new().unwrap();
    let (watcher, (socket, mut peer)) = (poller.watcher(200), UnixStream::pair().unwrap());
    watcher.watch(&socket, u64::MAX, Interest::Read).unwrap();
    assert_eq!(events(&poller, Some(Duration::from_nanos(1))), []);

    peer.write_all(b"x").unwrap();
    for timeout in [None, Some(Duration::MAX)] {
        assert_eq!(events(&poller, timeout), [(200, (1 << 56) - 1, true, false)]);
    }
    watcher.change(&socket, 3, Interest::ReadWrite).unwrap();
    assert_eq!(events(&poller, NOW), [(200, 3, true, true)]);

    watcher.forget(&socket);
    watcher.forget(&socket);
    assert_eq!(events(&poller, NOW), []);
    assert!(watcher.change(&socket, 3, Interest::Read).is_err());
}

#[test]
fn one_poller_can_watch_another() {
    let _watchdog = watchdog();
    let (inner, outer) = (Poller::new().unwrap(), Poller::new().unwrap());
    let (socket, peer) = UnixStream::pair().unwrap();
    inner.watcher(1).watch(&socket, 1, Interest::Read).unwrap();
    outer.watcher(2).watch(&inner, 2, Interest::Read).unwrap();
    assert_eq!(events(&outer, NOW), []);
    drop(peer);
    assert_eq!(events(&outer, None), [(2, 2, true, false)]);
}

fn wakes_then_ends(sockets: [OwnedFd; 2], is_tcp: bool) {
    let (ours, theirs) = (Poller::new().unwrap(), Poller::new().unwrap());
    let open = |socket, poller: &Poller| {
        Lifeline::new(Descriptor::new(socket), &poller.watcher(0), 9, Duration::from_secs(30))
    };
    let [first, second] = sockets;
    let (lifeline, peer) = (open(first, &ours).unwrap(), open(second, &theirs).unwrap());
    assert_eq!(sockopt::socket_keepalive(&lifeline), Ok(is_tcp));
    assert_eq!(lifeline.drain(), Ok(false));

    peer.wake();
    assert_eq!(events(&ours, None), [(0, 9, true, false)]);
    assert_eq!(lifeline.drain(), Ok(true));
    assert_eq!(events(&ours, NOW), []);

    // An unread wake-up turns the peer's close into a reset.
    lifeline.wake();
    events(&theirs, None);
    drop(peer);
    events(&ours, None);
    assert_eq!(lifeline.drain(), Err(LinkError::Ended));
    lifeline.wake();
    assert_eq!(events(&ours, NOW), []);
}

#[test]
fn a_lifeline_wakes_and_reports_the_end() {
    let _watchdog = watchdog();
    let (first, second) = UnixStream::pair().unwrap();
    wakes_then_ends([first.into(), second.into()], false);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let first = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    wakes_then_ends([first.into(), listener.accept().unwrap().0.into()], true);
}
