//! Completion queues, and the channel that wakes a sleeper for them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ibverbs_sys as ffi;

use super::{Device, check, made, provided};

const BATCH: usize = 32;

#[derive(Debug)]
pub(crate) struct Channel {
    raw: NonNull<ffi::ibv_comp_channel>,
    device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Channel {}
// SAFETY: as for `Send`.
unsafe impl Sync for Channel {}

impl Channel {
    pub(crate) fn new(device: &Arc<Device>) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let raw = made(unsafe { ffi::ibv_create_comp_channel(device.context.as_ptr()) })?;
        let channel = Self { raw, device: Arc::clone(device) };
        rustix::io::ioctl_fionbio(&channel, true)?;
        Ok(Arc::new(channel))
    }

    /// Takes one notification. The descriptor stays readable if there are more.
    pub(crate) fn take_notification(&self) {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the queue that an event names cannot be destroyed before this acknowledgement.
        unsafe {
            if ffi::ibv_get_cq_event(self.raw.as_ptr(), &mut queue, &mut context) == 0 {
                ffi::ibv_ack_cq_events(queue, 1);
            }
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.raw.as_ptr()).fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if !self.device.fork.is_inherited() {
            // SAFETY: every queue on the channel held it, and so is gone.
            unsafe { ffi::ibv_destroy_comp_channel(self.raw.as_ptr()) };
        }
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
    pub(super) raw: NonNull<ffi::ibv_cq>,
    pub(super) device: Arc<Device>,
    _channel: Option<Arc<Channel>>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Completions {}
// SAFETY: as for `Send`.
unsafe impl Sync for Completions {}

impl Completions {
    pub(crate) fn new(
        device: &Arc<Device>,
        depth: u32,
        channel: Option<&Arc<Channel>>,
    ) -> io::Result<Arc<Self>> {
        let raw_channel = channel.map_or(ptr::null_mut(), |channel| channel.raw.as_ptr());
        // SAFETY: the context and the channel are open, and the queue keeps them so.
        let raw = made(unsafe {
            ffi::ibv_create_cq(
                device.context.as_ptr(),
                depth as i32,
                ptr::null_mut(),
                raw_channel,
                0,
            )
        })?;
        Ok(Arc::new(Self { raw, device: Arc::clone(device), _channel: channel.cloned() }))
    }

    /// Replaces the contents of `batch`. A queue that fails is empty, and raises an event.
    #[inline]
    pub(crate) fn poll(&self, batch: &mut Batch) {
        batch.taken = 0;
        batch.len = self.device.ops().poll_cq.map_or(0, |poll| {
            // SAFETY: the batch has room for as many entries as we ask for.
            unsafe { poll(self.raw.as_ptr(), BATCH as i32, batch.entries.as_mut_ptr()) }.max(0)
        }) as usize;
    }

    /// Asks for a notification of the next entry. Entries that are there already cause none.
    pub(crate) fn arm(&self) -> io::Result<()> {
        let notify = provided(self.device.ops().req_notify_cq)?;
        // SAFETY: the queue is alive.
        check(unsafe { notify(self.raw.as_ptr(), 0) })
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        if !self.device.fork.is_inherited() {
            // SAFETY: every queue pair that used the queue held it, and so is gone.
            unsafe { ffi::ibv_destroy_cq(self.raw.as_ptr()) };
        }
    }
}
