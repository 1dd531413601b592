//! For interfaces such as libfabric, which bind queues late and name operations by their contexts.

use std::borrow::BorrowMut;

use tagwire_engine::Queues;

use crate::loans::Buffers;
use crate::returned::Returned;
use crate::{Completion, Endpoint, Error, ErrorKind, OpId, Peer, QueueId, Result, Worker};

impl Endpoint<&mut Worker> {
    /// Binds the endpoint to other queues. Operations that are under way keep theirs.
    ///
    /// ```
    /// use tagwire::{Builder, Tag, Worker};
    ///
    /// let mut worker = Worker::new()?;
    /// let (id, queue) = (Builder::new().open_in(&mut worker)?, worker.open_queue());
    /// worker.endpoint(id)?.bind_queues(queue, queue)?;
    ///
    /// let op = worker.endpoint(id)?.post_recv(Tag(1), vec![0u8])?;
    /// worker.cancel(op)?;
    /// assert_eq!(worker.queue_len(queue)?, 1);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn bind_queues(&mut self, send: QueueId, recv: QueueId) -> Result<()> {
        let (id, queues) = (self.id, Queues { send, recv });
        self.runtime.engine_mut().bind_queues(id, queues)?;
        self.queues = queues;
        Ok(())
    }

    /// The same endpoint, but operations that are posted through the result complete in `queue`.
    ///
    /// ```
    /// use tagwire::{Builder, ErrorKind, RecvOptions, Tag, Worker};
    ///
    /// let mut worker = Worker::new()?;
    /// let (id, queue) = (Builder::new().open_in(&mut worker)?, worker.open_queue());
    /// let wanted = RecvOptions::tagged(Tag(1)).context(7);
    /// worker.endpoint(id)?.post_recv(wanted, vec![0u8])?;
    ///
    /// let mut aside = worker.endpoint(id)?.reporting_to(queue)?;
    /// let op = aside.post_recv(wanted, vec![0u8])?;
    /// assert_eq!(aside.find(7), [op]);
    /// aside.abort_reporting_to(queue)?;
    /// assert_eq!(aside.pop(queue).unwrap().ok().unwrap_err().kind(), ErrorKind::Aborted);
    /// assert_eq!(worker.endpoint(id)?.find(7).len(), 1);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[inline]
    pub fn reporting_to(mut self, queue: QueueId) -> Result<Self> {
        self.queue_len(queue)?;
        self.queues = Queues { send: queue, recv: queue };
        Ok(self)
    }
}

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// The unfinished operations with this context that will complete in the endpoint's queues,
    /// for [`Worker::cancel`]. It looks at every operation, and leaves out receives that have
    /// matched and silent operations on owned buffers.
    pub fn find(&self, context: u64) -> Vec<OpId> {
        let Queues { send, recv } = self.queues;
        self.runtime.engine().find_ops(self.id, |report| {
            report.context == context && (report.queue == send || report.queue == recv)
        })
    }

    /// Ends, at once and with `Aborted`, the endpoint's operations that would complete in `queue`.
    /// A message that was landing waits for another receive; one that was leaving arrives whole or
    /// not at all.
    pub fn abort_reporting_to(&mut self, queue: QueueId) -> Result<()> {
        let (id, error) = (self.id, Error::fixed(ErrorKind::Aborted, "the operation was aborted"));
        let (engine, wire) = self.runtime.parts()?;
        engine.recall_ops(wire, id, queue, &error);
        Ok(())
    }
}

impl Worker {
    /// [`Worker::pop`] for a completion that is a success and holds no buffer, as those of
    /// [`raw`](crate::raw) calls are: `read` sees it without its being moved. After `None`, pop.
    ///
    /// ```
    /// use tagwire::Endpoint;
    ///
    /// let mut endpoint = Endpoint::open()?;
    /// let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.post_flush(peer, 7)?;
    /// let queue = endpoint.send_queue();
    /// endpoint.wait_until(None, |worker| worker.queue_len(queue) == Ok(1))?;
    /// assert_eq!(endpoint.pop_plain(queue, |done| done.context()), Some(7));
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[inline(always)]
    pub fn pop_plain<R>(
        &mut self,
        queue: QueueId,
        read: impl FnOnce(&Completion) -> R,
    ) -> Option<R> {
        let entry = self.runtime.engine_mut().pop_plain(queue)?;
        Some(read(&Completion::new(entry, Returned::new(Buffers::None, None), 0)))
    }

    /// How many operations wait to leave for `peer`: for the connection, for credit or for room.
    ///
    /// ```
    /// use tagwire::{Endpoint, Tag};
    ///
    /// let (mut here, idle) = (Endpoint::open()?, Endpoint::open()?);
    /// let peer = here.insert(&idle.address()?)?;
    /// here.post_send(peer, Tag(1), vec![0u8])?;
    /// assert_eq!(here.backlog(peer), 1);
    /// here.abort(peer)?;
    /// assert_eq!(here.backlog(peer), 0);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn backlog(&self, peer: Peer) -> usize {
        self.runtime.engine().backlog(peer)
    }
}
