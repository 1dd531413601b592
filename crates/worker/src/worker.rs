//! The owner of endpoints, queues, counters and regions.

pub(crate) mod task;

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use foldhash::HashMap;
use tagwire_engine::Entry;
use tagwire_runtime::{Runtime, Waiter};

use self::task::{TaskSlot, poll_task};
use crate::loans::Loans;
use crate::region::Exposed;
use crate::{
    Endpoint, EndpointId, Error, ErrorKind, OpId, QueueId, RegionId, Result, WaitMode, Waker,
};

/// Owns endpoints, completion queues, counters and regions, and one descriptor to sleep on.
///
/// A worker moves data only inside its own calls, for all its endpoints at once. It can be sent to
/// another thread. Dropping it closes its endpoints as [`Worker::close_endpoint`] does.
///
/// ```
/// use tagwire::{Builder, Tag, Worker};
///
/// let mut worker = Worker::new()?;
/// let (a, b) = (Builder::new().open_in(&mut worker)?, Builder::new().open_in(&mut worker)?);
/// let address = worker.endpoint(b)?.address()?;
///
/// let mut a = worker.endpoint(a)?;
/// let peer = a.insert(&address)?;
/// a.send(peer, Tag(1), b"next door")?;
/// assert_eq!(worker.endpoint(b)?.recv_vec(Tag(1), 100)?.1, b"next door");
/// # Ok::<(), tagwire::Error>(())
/// ```
pub struct Worker {
    /// First, so that it lets go of the buffers below before they are freed.
    pub(crate) runtime: Runtime,
    pub(crate) loans: Loans,
    pub(crate) regions: HashMap<RegionId, Exposed>,
    /// Gets the completions of blocking calls and scopes, and is empty between them.
    pub(crate) borrowed: QueueId,
    /// Entries that were taken from `borrowed` on the way to another, by ticket.
    pub(crate) set_aside: HashMap<u64, Entry>,
    /// Gets the completions of silent operations on owned buffers, and how many are to come.
    pub(crate) silent: QueueId,
    pub(crate) silent_loans: usize,
    /// Gets the completions of a shared endpoint's calls. Opened with the worker, so that no user
    /// has ever had a handle of its slot: a stray entry would end a call that still lends memory.
    pub(crate) shared: QueueId,
    pub(crate) task: TaskSlot,
    pub(crate) closing: HashMap<EndpointId, Closing>,
    pub(crate) wait_mode: WaitMode,
}

/// An endpoint's settings for its end.
#[derive(Clone, Copy, Debug)]
pub struct Closing {
    /// How long delivering may take.
    pub timeout: Duration,
    /// Whether to print what each transport carried.
    pub prints_stats: bool,
}

impl Worker {
    /// A worker without endpoints. `Builder::open_in` adds them.
    pub fn new() -> Result<Self> {
        // SAFETY: this crate only calls the engine with its own wires, and shows users neither.
        let mut runtime = unsafe { Runtime::new() }?;
        let engine = runtime.engine_mut();
        let [borrowed, silent, shared, task] = [(); 4].map(|()| engine.open_queue());
        Ok(Self {
            runtime,
            loans: Loans::default(),
            regions: HashMap::default(),
            borrowed,
            set_aside: HashMap::default(),
            silent,
            silent_loans: 0,
            shared,
            task: TaskSlot::new(task),
            closing: HashMap::default(),
            wait_mode: WaitMode::default(),
        })
    }

    /// One of the worker's endpoints.
    #[inline]
    pub fn endpoint(&mut self, id: EndpointId) -> Result<Endpoint<&mut Self>> {
        Endpoint::new(self, id)
    }

    /// Moves what can move without waiting, and returns whether anything did.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let moved = self.runtime.progress();
        self.reap_silent();
        self.advance_task();
        moved
    }

    /// Sends the non-blocking sends that a network's transport has gathered, as shm never does. Any
    /// progress does too.
    pub fn send_gathered(&mut self) -> Result<()> {
        self.runtime.parts()?.1.flush();
        Ok(())
    }

    /// Makes progress until `done` says so, or fails with `TimedOut`. `done` runs first, and then
    /// whenever something may have changed; a [`Waker`] makes it run too.
    #[inline]
    pub fn wait_until(
        &mut self,
        timeout: impl Into<Option<Duration>>,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> Result<()> {
        self.wait_for(timeout, |worker| done(worker).then_some(()))
    }

    #[inline]
    pub(crate) fn turn(&mut self, waiter: &mut Waiter) -> Result<()> {
        if !self.runtime.turn(waiter)? {
            return Err(timed_out());
        }
        self.reap_silent();
        self.advance_task();
        Ok(())
    }

    /// How blocking calls wait.
    pub fn wait_mode(&self) -> WaitMode {
        self.wait_mode
    }

    /// Chooses how blocking calls wait.
    pub fn set_wait_mode(&mut self, mode: WaitMode) {
        self.wait_mode = mode;
    }

    /// Prepares for an outside event loop to wait for the worker's descriptor to become readable.
    ///
    /// Call it last before each such wait, having read the queues and events. If it returns
    /// `false`, do not wait. Either way, call [`Worker::progress`] next.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// use std::os::fd::AsFd;
    /// # fn wait_until_readable(descriptor: std::os::fd::BorrowedFd<'_>) {
    /// #     use rustix::event::{PollFd, PollFlags, poll};
    /// #     let _ = poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], None);
    /// # }
    ///
    /// endpoint.post_send(peer, Tag(1), vec![0u8])?;
    /// while endpoint.queue_len(endpoint.send_queue())? == 0 {
    ///     if endpoint.arm()? {
    ///         wait_until_readable(endpoint.as_fd());
    ///     }
    ///     endpoint.progress();
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn arm(&mut self) -> Result<bool> {
        let had_news = poll_task(self);
        let may_sleep = self.runtime.arm()?;
        Ok(may_sleep & !had_news & !self.reap_silent())
    }

    /// Lets another thread end this worker's sleep.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// use std::sync::atomic::{AtomicBool, Ordering};
    /// static STOP: AtomicBool = AtomicBool::new(false);
    ///
    /// let waker = endpoint.waker()?;
    /// std::thread::spawn(move || {
    ///     STOP.store(true, Ordering::Release);
    ///     waker.wake();
    /// });
    /// endpoint.set_wait_mode(WaitMode::Sleep);
    /// endpoint.wait_until(None, |_| STOP.load(Ordering::Acquire))?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn waker(&mut self) -> Result<Waker> {
        self.runtime.waker()
    }

    /// Cancels a receive that has not matched, an operation that has not left, or a send that is
    /// unmatched and whose data has not left. The operation's completion then has the error
    /// `Cancelled`; a cancel that comes too late changes nothing.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// let op = endpoint.post_recv(Tag(1), vec![0u8; 8])?;
    /// endpoint.cancel(op)?;
    /// assert_eq!(endpoint.wait(None)?.ok().unwrap_err().kind(), ErrorKind::Cancelled);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cancel(&mut self, op: OpId) -> Result<()> {
        let (engine, wire) = self.runtime.parts()?;
        engine.cancel(wire, op);
        self.reap_silent();
        Ok(())
    }

    /// Delivers what the endpoint has accepted and says goodbye to its peers, within its close
    /// timeout. It fails if the time runs out, or if a peer is lost meanwhile with operations left.
    /// Even then the endpoint is closed: the remaining operations complete with `Aborted`, in its
    /// queues, which stay open.
    pub fn close_endpoint(&mut self, id: EndpointId) -> Result<()> {
        self.runtime.engine().queues_of(id)?;
        let Closing { timeout, prints_stats } = self.closing[&id];
        let fallbacks = if prints_stats { self.runtime.fallbacks(id)? } else { Vec::new() };
        let closed = self.runtime.close(id, timeout, |traffic| {
            if prints_stats {
                crate::diagnostics::print_stats(traffic, &fallbacks);
            }
        });
        self.closing.retain(|&id, _| self.runtime.engine().queues_of(id).is_ok());
        self.reap_silent();
        closed
    }
}

/// The error of a wait whose time is up.
#[cold]
pub fn timed_out() -> Error {
    let text = "the time ran out; `pending` tells what is waiting, and for what";
    Error::fixed(ErrorKind::TimedOut, text)
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A panicking process should not look to its peers as if it had closed in good order.
        if !std::thread::panicking() {
            for id in self.runtime.endpoints().collect::<Vec<_>>() {
                let _nobody_to_tell = self.close_endpoint(id);
            }
        }
    }
}

impl AsFd for Worker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.runtime.as_fd()
    }
}

impl AsRawFd for Worker {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoints: Vec<_> = self.runtime.endpoints().collect();
        f.debug_struct("Worker").field("endpoints", &endpoints).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Generations wrap, so a handle of the same slot could come to name one of them.
    #[test]
    fn the_queues_of_borrowing_calls_take_no_slot_that_a_user_has_had() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut worker = Worker::new().unwrap();
        let closed = worker.open_queue();
        worker.close_queue(closed).unwrap();
        for own in [worker.shared, worker.borrowed] {
            // A handle shows its slot alone.
            assert_ne!(format!("{own:?}"), format!("{closed:?}"));
        }
    }
}
