//! Completion queues, and the channel that wakes a sleeper for them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;

use ibverbs_sys as ffi;

use super::{Device, Owned, check, provided};

const BATCH: usize = 32;

#[derive(Debug)]
pub(crate) struct Channel(Owned<ffi::ibv_comp_channel>);

impl Channel {
    pub(crate) fn new(device: &Arc<Device>) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let channel = Self(unsafe {
            let raw = ffi::ibv_create_comp_channel(device.context.as_ptr());
            Owned::new(device, raw, ffi::ibv_destroy_comp_channel)?
        });
        rustix::io::ioctl_fionbio(&channel, true)?;
        Ok(Arc::new(channel))
    }

    /// Takes one notification. The descriptor stays readable if there are more.
    pub(crate) fn take_notification(&self) {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the queue that an event names cannot be destroyed before this acknowledgement.
        unsafe {
            if ffi::ibv_get_cq_event(self.0.as_ptr(), &mut queue, &mut context) == 0 {
                ffi::ibv_ack_cq_events(queue, 1);
            }
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.0.as_ptr()).fd) }
    }
}

/// The result of one poll.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    entries: Box<[ffi::ibv_wc; BATCH]>,
    taken: usize,
    len: usize,
}

impl Batch {
    /// Those that have not been taken.
    #[inline]
    pub(crate) fn entries(&self) -> &[ffi::ibv_wc] {
        &self.entries[self.taken..self.len]
    }

    /// Whether the queue may hold more.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.len == BATCH
    }

    #[inline]
    pub(crate) fn next(&mut self) -> Option<ffi::ibv_wc> {
        let entry = *self.entries().first()?;
        self.taken += 1;
        Some(entry)
    }
}

#[derive(Debug)]
pub(crate) struct Completions {
    pub(super) raw: Owned<ffi::ibv_cq>,
    _channel: Option<Arc<Channel>>,
}

impl Completions {
    pub(crate) fn new(
        device: &Arc<Device>,
        depth: u32,
        channel: Option<&Arc<Channel>>,
    ) -> io::Result<Arc<Self>> {
        let raw_channel = channel.map_or(ptr::null_mut(), |channel| channel.0.as_ptr());
        // SAFETY: the context and the channel are open, and the queue keeps them so.
        let raw = unsafe {
            let context = device.context.as_ptr();
            let raw = ffi::ibv_create_cq(context, depth as i32, ptr::null_mut(), raw_channel, 0);
            Owned::new(device, raw, ffi::ibv_destroy_cq)?
        };
        Ok(Arc::new(Self { raw, _channel: channel.cloned() }))
    }

    /// Replaces the contents of `batch`. A queue that fails is empty, and raises an event.
    #[inline]
    pub(crate) fn poll(&self, batch: &mut Batch) {
        batch.taken = 0;
        batch.len = self.raw.device.ops().poll_cq.map_or(0, |poll| {
            // SAFETY: the batch has room for as many entries as we ask for.
            unsafe { poll(self.raw.as_ptr(), BATCH as i32, batch.entries.as_mut_ptr()) }.max(0)
        }) as usize;
    }

    /// Asks for a notification of the next entry. Entries that are there already cause none.
    pub(crate) fn arm(&self) -> io::Result<()> {
        let notify = provided(self.raw.device.ops().req_notify_cq)?;
        // SAFETY: the queue is alive.
        check(unsafe { notify(self.raw.as_ptr(), 0) })
    }
}
