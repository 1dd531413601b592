//! A peer that replaces its program during a cross-memory copy. Its pid and, here, its lifeline
//! outlive the `exec`, so no check before the copy can tell: as when the copier loses its core just
//! behind such a check, or the pid passes to another process.

mod support;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use support::{LINK, MIB, Node, can_attach, patterned, zeroes};
use tagwire_testkit::watchdog;
use tagwire_transport::SpanMut;

const STAGE: &str = "TAGWIRE_TEST_EXEC_STAGE";

/// Zeroes at the same address in each program.
#[allow(unsafe_code)]
fn buffer() -> SpanMut {
    let (at, access) =
        (std::ptr::without_provenance_mut(1 << 30), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping replaces none, is never freed, and is reached only through the span.
    unsafe {
        let start = mmap_anonymous(at, MIB, access, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE);
        SpanMut::from_raw(start.unwrap().cast(), MIB)
    }
}

/// Unlike a signal to the process, this stops the calling thread before it returns.
#[allow(unsafe_code)]
fn stop() {
    // SAFETY: no handler runs for this signal.
    assert_eq!(unsafe { libc::raise(libc::SIGSTOP) }, 0);
}

fn stage(test: &str, stage: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env(STAGE, stage);
    command
}

/// Runs `before` in a peer, which then replaces its program, and `after` here once it has.
fn across_exec(test: &str, start: fn(&mut Node), before: fn(&mut Node), after: fn(&mut Node)) {
    let _watchdog = watchdog();
    // The new program has a transport too.
    let mut node = Node::new();
    match std::env::var(STAGE).as_deref() {
        Ok("old") => {
            node.node
                .connect(LINK, std::io::stdin().as_fd().try_clone_to_owned().unwrap())
                .unwrap();
            before(&mut node);
            panic!("{}", stage(test, "new").exec());
        }
        Ok(_) => {
            let own = buffer();
            stop();
            assert!(own.view().to_vec() == vec![0; MIB], "the new program was written to");
        }
        Err(_) if !can_attach() => {}
        Err(_) => {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let mut peer = stage(test, "old")
                .stdin(OwnedFd::from(theirs))
                .stdout(Stdio::null())
                .spawn()
                .unwrap();
            node.node.connect(LINK, ours).unwrap();
            start(&mut node);
            let pid = Pid::from_child(&peer);
            assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
            let outcome =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| after(&mut node)));
            kill_process(pid, Signal::CONT).unwrap();
            assert!(peer.wait().unwrap().success() && outcome.is_ok());
        }
    }
}

#[test]
fn a_write_never_lands_in_the_next_program() {
    across_exec(
        "a_write_never_lands_in_the_next_program",
        |sender| _ = sender.send_offer(patterned(MIB, 1)),
        |receiver| receiver.start_pull(buffer()),
        |sender| {
            assert!(sender.progress(), "the sender was not invited");
            while sender.progress() {}
            assert_eq!(sender.inbox.ended, []);
        },
    );
}

#[test]
fn a_read_takes_nothing_from_the_next_program() {
    across_exec(
        "a_read_takes_nothing_from_the_next_program",
        |_| (),
        |sender| _ = sender.send_offer(buffer()),
        |receiver| {
            receiver.start_pull(zeroes(MIB));
            assert!(!receiver.finish_pull());
        },
    );
}
