//! What a forked child inherits. The only test here, as a fork copies every thread's descriptors.
#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::sockopt::socket_type;
use tagwire_transport::{Descriptor, ForkGuard, Lifeline, Poller};

#[test]
fn a_child_neither_keeps_nor_disturbs_its_parents_sockets() {
    let _watchdog = tagwire_testkit::watchdog();
    let (poller, guard) = (Poller::new().unwrap(), ForkGuard::new());
    let (ours, mut peer) = UnixStream::pair().unwrap();
    let (held, mut held_peer) = UnixStream::pair().unwrap();
    let held = Descriptor::new(held);
    let lifeline = Lifeline::new(Descriptor::new(ours), &poller.watcher(0), 5, Duration::MAX);
    // The control sockets take the number of a descriptor that is no longer ours.
    drop(Descriptor::new(UnixStream::pair().unwrap().0));
    let (mut to_child, mut to_parent) = UnixStream::pair().unwrap();

    // SAFETY: the child makes only system calls, and leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let as_expected = guard.is_inherited()
            && !ForkGuard::new().is_inherited()
            && socket_type(&held).is_err()
            && rustix::io::fcntl_getfd(&held).is_ok()
            && socket_type(&to_child).is_ok();
        drop((lifeline, to_child));
        let _ = to_parent.write(&[as_expected.into()]).and_then(|_| to_parent.read(&mut [0]));
        // SAFETY: ends the child without running the test harness again.
        unsafe { libc::_exit(0) };
    }
    drop(to_parent);
    let mut report = [0];
    to_child.read_exact(&mut report).unwrap();
    assert_eq!(report, [1]);
    assert!(!guard.is_inherited());

    peer.write_all(&[0]).unwrap();
    assert_eq!(poller.wait(None, |event| assert_eq!(event.key, 5)).unwrap(), 1);
    drop(held);
    assert_eq!(held_peer.read(&mut [0]).unwrap(), 0, "the child still lives");

    drop(to_child);
    // SAFETY: a null status is allowed.
    assert_eq!(unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) }, child);
}
