//! Reading completion queues.

use std::time::Duration;

use tagwire_engine::{Detail, Entry, Queues};
use tagwire_transport::internal::cold_path;

use crate::loans::{Buffers, SIZED};
use crate::returned::Returned;
use crate::{Completion, OpKind, QueueId, Result, Worker};

impl Worker {
    /// Opens a completion queue, to share among endpoints or to keep sends and receives apart. It
    /// grows as needed, so no completion is ever lost.
    ///
    /// ```
    /// # use tagwire::*;
    /// let mut worker = Worker::new()?;
    /// let queue = worker.open_queue();
    /// let id = Builder::new().send_queue(queue).open_in(&mut worker)?;
    /// worker.endpoint(id)?.post_recv(Tag(1), vec![0u8; 8])?;
    ///
    /// worker.close_endpoint(id)?;
    /// assert_eq!(worker.queue_len(queue)?, 1);
    /// assert_eq!(worker.pop(queue).unwrap().ok().unwrap_err().kind(), ErrorKind::Aborted);
    /// worker.close_queue(queue)?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn open_queue(&mut self) -> QueueId {
        self.runtime.engine_mut().open_queue()
    }

    /// Closes a queue that no open endpoint uses, dropping its completions.
    pub fn close_queue(&mut self, queue: QueueId) -> Result<()> {
        if !self.runtime.engine().is_bound(queue) {
            while self.pop(queue).is_some() {}
        }
        self.runtime.engine_mut().close_queue(queue)
    }

    /// The number of completions in a queue.
    #[inline(always)]
    pub fn queue_len(&self, queue: QueueId) -> Result<usize> {
        Ok(self.runtime.engine().queue(queue)?.len())
    }

    /// Takes a queue's oldest completion, without making progress.
    #[inline(always)]
    pub fn pop(&mut self, queue: QueueId) -> Option<Completion> {
        match self.pop_simple(queue) {
            Some(done) => Some(done),
            None => self.pop_any(queue),
        }
    }

    /// [`Worker::pop`] for a success that needs nothing but its buffers.
    #[inline(always)]
    fn pop_simple(&mut self, queue: QueueId) -> Option<Completion> {
        let is_simple = |it: &Detail| it.cookie != SIZED && it.kind != OpKind::RecvPart;
        let entry = self.runtime.engine_mut().pop_success_if(queue, is_simple)?;
        if entry.detail.cookie == 0 {
            return Some(Completion::new(entry, Returned::new(Buffers::None, None), 0));
        }
        // So many have outgrown a second-level cache.
        if self.loans.table.len() > 8192 {
            cold_path();
            self.warm_loans(queue);
        }
        Some(Completion::new(entry, Returned::new(self.loans.take(entry.detail.cookie), None), 0))
    }

    #[inline(always)]
    fn pop_any(&mut self, queue: QueueId) -> Option<Completion> {
        cold_path();
        let rare = self.pop_rare(queue)?;
        let entry =
            tagwire_engine::Completion { source: rare.peer, detail: rare.detail.by_fields() };
        Some(Completion::new(entry, rare.returned.take(), rare.serial))
    }

    /// Returned by value, it would be given the caller's completion to fill, which could then not
    /// live in registers.
    #[inline(never)]
    fn pop_rare(&mut self, queue: QueueId) -> Option<&mut Completion> {
        let entry = self.runtime.engine_mut().pop(queue)?;
        let done = self.complete(entry);
        Some(self.loans.leaving.insert(done))
    }

    /// The first of two queues that has a completion.
    #[inline(always)]
    pub(crate) fn first_ready(&self, Queues { send, recv }: Queues) -> Option<QueueId> {
        let is_ready = |queue| self.runtime.engine().queued(queue).0 > 0;
        if is_ready(send) { Some(send) } else { (recv != send && is_ready(recv)).then_some(recv) }
    }

    /// Waits until one of two queues has a completion, and takes that.
    #[inline(always)]
    pub(crate) fn wait_either(
        &mut self,
        queues: Queues,
        timeout: Option<Duration>,
    ) -> Result<Completion> {
        let queue = self.wait_for(timeout, |worker| worker.first_ready(queues))?;
        Ok(self.pop(queue).expect("the queue has a completion"))
    }

    /// Fetches the loans of a queue's next few entries, once for every few that are taken, so that
    /// their misses overlap.
    #[inline(never)]
    fn warm_loans(&self, queue: QueueId) {
        const FEW: usize = 16;
        let Ok(queue) = self.runtime.engine().queue(queue) else { return };
        if queue.len() % FEW == FEW - 1 {
            let slots = queue.iter().take(FEW).flatten().map(|it| it.detail.cookie.wrapping_sub(1));
            let loans = slots.filter_map(|slot| self.loans.table.get(slot as usize));
            let words = loans.map(|loan| loan.serial ^ loan.buffers.len() as u64);
            std::hint::black_box(words.fold(0, u64::wrapping_add));
        }
    }

    /// Makes progress, then yields a queue's completions in order. Those not taken stay queued.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// (0..5).try_for_each(|_| endpoint.post_send(peer, Tag(1), vec![0u8]).map(drop))?;
    /// endpoint.send_gathered()?;
    /// let queue = endpoint.send_queue();
    /// endpoint.wait_until(None, |worker| worker.queue_len(queue) == Ok(5))?;
    /// assert_eq!(endpoint.read_queue(queue)?.take(4).count(), 4);
    /// endpoint.wait_queue(queue, None)?.ok()?;
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn read_queue(&mut self, queue: QueueId) -> Result<impl Iterator<Item = Completion>> {
        self.queue_len(queue)?;
        self.progress();
        Ok(std::iter::from_fn(
            #[inline(always)]
            move || self.pop(queue),
        ))
    }

    /// Waits for a queue's next completion, or fails with `TimedOut`.
    pub fn wait_queue(
        &mut self,
        queue: QueueId,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Completion> {
        self.queue_len(queue)?;
        self.wait_either(Queues { send: queue, recv: queue }, timeout.into())
    }

    #[inline]
    pub(crate) fn wait_for<T>(
        &mut self,
        timeout: impl Into<Option<Duration>>,
        mut find: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T> {
        let mut waiter = tagwire_runtime::Waiter::new(self.wait_mode, timeout.into());
        loop {
            match find(self) {
                Some(found) => return Ok(found),
                None => self.turn(&mut waiter)?,
            }
        }
    }

    /// Joins an entry to its buffers.
    #[inline]
    pub(crate) fn complete(&mut self, entry: Entry) -> Completion {
        let (entry, error) = match entry {
            Ok(entry) => (entry, None),
            Err(failure) => (failure.completion, Some(failure.error)),
        };
        let (mut detail, mut buffers, mut serial) = (entry.detail, Buffers::new(), 0);
        match detail.cookie {
            0 => {}
            SIZED => {
                buffers.extend(self.runtime.engine_mut().take_sized(&detail).map(Into::into));
                detail.offset = 0;
            }
            cookie if detail.kind == OpKind::RecvPart => serial = self.loans.serial(cookie),
            cookie => buffers = self.loans.take(cookie),
        }
        let returned = Returned::new(buffers, error);
        Completion::new(tagwire_engine::Completion { detail, ..entry }, returned, serial)
    }

    /// Drops the buffers of silent successes and passes silent failures on. Returns whether there
    /// was a failure.
    #[inline]
    pub(crate) fn reap_silent(&mut self) -> bool {
        self.silent_loans > 0 && self.reap_silent_loans()
    }

    #[inline(never)]
    fn reap_silent_loans(&mut self) -> bool {
        let mut failed = false;
        while let Some(entry) = self.runtime.engine_mut().pop(self.silent) {
            self.silent_loans -= 1;
            match &entry {
                Ok(success) => drop(self.loans.take(success.detail.cookie)),
                Err(failure) => {
                    failed = true;
                    if let Some(queue) = self.loans.queue_of(failure.completion.detail.cookie) {
                        self.runtime.engine_mut().forward(queue, entry);
                    }
                }
            }
        }
        failed
    }
}
