//! One epoll instance that several transports share.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};

use crate::Descriptor;

/// Waits for any of the descriptors that its [`Watcher`]s name. Level-triggered.
#[derive(Debug)]
pub struct Poller(Arc<Descriptor>);

/// Adds descriptors to a [`Poller`] on behalf of one owner.
#[derive(Clone, Debug)]
pub struct Watcher {
    epoll: Arc<Descriptor>,
    owner: u8,
}

/// What to watch a descriptor for. Errors and hang-ups are always reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Something to read.
    Read,
    /// Something to read, or room to write.
    ReadWrite,
}

/// A descriptor is ready.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The owner of the watcher that added it.
    pub owner: u8,
    /// The key that it was added with. It may have been closed since, and the key reused.
    pub key: u64,
    /// A read would not block: there is data, an end of file or an error.
    pub readable: bool,
    /// A write would not block.
    pub writable: bool,
}

const KEY_BITS: u32 = 56;
const KEY_MASK: u64 = (1 << KEY_BITS) - 1;

impl Poller {
    /// A poller that watches nothing yet.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(Descriptor::new(epoll::create(epoll::CreateFlags::CLOEXEC)?))))
    }

    /// A watcher whose events carry `owner`.
    pub fn watcher(&self, owner: u8) -> Watcher {
        Watcher { epoll: Arc::clone(&self.0), owner }
    }

    /// Waits up to `timeout` (`None`: without limit), hands over what is ready and returns how
    /// many that were. A signal ends the wait early.
    pub fn wait(
        &self,
        timeout: Option<Duration>,
        mut each: impl FnMut(Event),
    ) -> io::Result<usize> {
        // Whole milliseconds within an `int` work on kernels without `epoll_pwait2`.
        let timeout = timeout.map(|timeout| {
            let millis = timeout.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as i64;
            Timespec { tv_sec: millis / 1000, tv_nsec: millis % 1000 * 1_000_000 }
        });
        let mut room = [MaybeUninit::<epoll::Event>::uninit(); 64];
        let ready = match epoll::wait(&*self.0, &mut room, timeout.as_ref()) {
            Ok((ready, _)) => ready,
            Err(rustix::io::Errno::INTR) => return Ok(0),
            Err(error) => return Err(error.into()),
        };
        for event in &*ready {
            let (flags, data) = (event.flags, event.data.u64());
            each(Event {
                owner: (data >> KEY_BITS) as u8,
                key: data & KEY_MASK,
                readable: flags.intersects(EventFlags::IN | EventFlags::HUP | EventFlags::ERR),
                writable: flags.intersects(EventFlags::OUT | EventFlags::HUP | EventFlags::ERR),
            });
        }
        Ok(ready.len())
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Watcher {
    /// Starts to watch `fd`. Its events carry the low 56 bits of `key`.
    pub fn watch(&self, fd: impl AsFd, key: u64, interest: Interest) -> io::Result<()> {
        Ok(epoll::add(&*self.epoll, fd, self.data(key), interest.flags())?)
    }

    /// Changes the key or the interest of a watched descriptor.
    pub fn change(&self, fd: impl AsFd, key: u64, interest: Interest) -> io::Result<()> {
        Ok(epoll::modify(&*self.epoll, fd, self.data(key), interest.flags())?)
    }

    /// Stops watching `fd`, if it was watched.
    pub fn forget(&self, fd: impl AsFd) {
        let _not_watched = epoll::delete(&*self.epoll, fd);
    }

    fn data(&self, key: u64) -> EventData {
        EventData::new_u64(u64::from(self.owner) << KEY_BITS | key & KEY_MASK)
    }
}

impl Interest {
    fn flags(self) -> EventFlags {
        match self {
            Self::Read => EventFlags::IN,
            Self::ReadWrite => EventFlags::IN | EventFlags::OUT,
        }
    }
}
