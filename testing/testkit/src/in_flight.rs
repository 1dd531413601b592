//! The kernel's limit on the descriptors that one user has sent and nobody has received.

use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Resource, Rlimit, Uid, getrlimit, setrlimit};

use crate::{Rank, skip};

const LIMIT: u64 = 128;
const FIRST_OWN_USER: u32 = 1_000_000;

/// Descriptors that lie unread in a socket, until this is dropped.
#[derive(Debug)]
pub struct InFlight(UnixStream);

impl InFlight {
    /// Lowers this rank's descriptor limit. Root is exempt from the limit on those in flight, so the
    /// calling thread, and those that it starts, become a user that only this test's ranks are.
    pub fn limit(rank: &Rank) {
        let limit = Rlimit { current: Some(LIMIT), ..getrlimit(Resource::Nofile) };
        setrlimit(Resource::Nofile, limit).expect("a limit can be lowered");
        // Whoever may not do this is not exempt.
        let _ = rustix::thread::set_thread_uid(Uid::from_raw(FIRST_OWN_USER + rank.pid(0)));
    }

    /// Sends descriptors until the kernel refuses, or calls [`skip`] if it does not or the user is shared.
    #[track_caller]
    pub fn fill() -> Option<Self> {
        // The count is the user's, so tests that share one would fill and free it for each other.
        if rustix::process::getuid().as_raw() < FIRST_OWN_USER {
            skip("a user of this test's own needs root");
            return None;
        }
        let (sender, receiver) = UnixStream::pair().expect("a socket pair");
        let file = std::fs::File::open("/").expect("a descriptor");
        let passed = [file.as_fd()];
        for _ in 0..LIMIT + 2 {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&passed));
            match sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::DONTWAIT) {
                Err(Errno::TOOMANYREFS) => return Some(Self(receiver)),
                sent => _ = sent.expect("room in the socket"),
            }
        }
        skip("this process may have any number of descriptors in flight");
        None
    }

    /// Makes room for one message with descriptors.
    pub fn release_one(&mut self) {
        self.0.read_exact(&mut [0]).expect("a descriptor in flight");
    }
}
