//! Completion queues and their entries.

use tagwire_cq::{CompletionQueue, Failure};

use crate::slab::Slab;
use crate::{Channel, Engine, Error, ErrorKind, Outgoing, Peer, QueueId, Tag};

/// What kind of operation completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OpKind {
    /// A send or an inject.
    Send,
    /// A receive or a discard.
    Recv,
    /// One message of a multi-receive.
    RecvPart,
    /// A multi-receive gave its buffer back.
    Release,
    /// A write to a peer's memory.
    Write,
    /// A read of a peer's memory.
    Read,
    /// An atomic that fetches nothing.
    Atomic,
    /// An atomic that fetches the old values.
    FetchAtomic,
    /// A flush.
    Flush,
    /// A peer wrote to this side's memory, with data.
    RemoteWrite,
    /// A write of a list of ranges to a peer's memory.
    WriteRanges,
    /// A read of a list of ranges from a peer's memory.
    ReadRanges,
    /// A peer read a list of ranges from this side's memory, with data.
    RemoteRead,
}

/// Which outcomes of an operation get an entry. An error always does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// Every one.
    Always,
    /// All but a success that [`Started::Done`](crate::Started::Done) has told already.
    Deferred,
    /// Only an error.
    Failed,
}

/// Where an operation's completion goes, and how its owner recognises it.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// Gets the entry.
    pub queue: QueueId,
    /// Copied to the entry.
    pub context: u64,
    /// Copied to the entry.
    pub cookie: u32,
    /// Whether a success gets an entry.
    pub when: When,
}

/// For what the engine does on nobody's behalf.
pub(crate) const NOWHERE: Report =
    Report { queue: QueueId::NONE, context: 0, cookie: 0, when: When::Failed };

impl Report {
    pub(crate) fn goes_nowhere(&self) -> bool {
        self.queue == QueueId::NONE
    }
}

/// The queues that an endpoint is bound to. They may be the same.
#[derive(Clone, Copy, Debug)]
pub struct Queues {
    /// For operations towards peers.
    pub send: QueueId,
    /// For receives and remote completions.
    pub recv: QueueId,
}

/// What an entry says, apart from the peer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Detail {
    /// From the [`Report`].
    pub context: u64,
    /// Bytes moved; for a truncated message, its true length.
    pub len: usize,
    /// The message's tag.
    pub tag: Tag,
    /// Where the bytes start in a multi-receive buffer or a region.
    pub offset: usize,
    data: u64,
    /// From the [`Report`].
    pub cookie: u32,
    /// The kind of operation.
    pub kind: OpKind,
    /// The message's channel.
    pub channel: Channel,
    has_data: bool,
    /// A peer caused this entry and spent an envelope on it, which is free once it is read.
    holds_envelope: bool,
}

impl Detail {
    #[inline]
    pub(crate) fn new(report: &Report, kind: OpKind, len: usize) -> Self {
        Self {
            context: report.context,
            len,
            tag: Tag(0),
            offset: 0,
            data: 0,
            cookie: report.cookie,
            kind,
            channel: Channel::Untagged,
            has_data: false,
            holds_envelope: false,
        }
    }

    #[inline]
    pub(crate) fn of_message(self, channel: Channel, tag: Tag, data: Option<u64>) -> Self {
        Self { channel, tag, data: data.unwrap_or(0), has_data: data.is_some(), ..self }
    }

    #[inline]
    pub(crate) fn sent(report: &Report, message: &Outgoing, len: usize) -> Self {
        Self::new(report, OpKind::Send, len).of_message(message.channel, message.tag, None)
    }

    #[inline]
    pub(crate) fn received(
        report: &Report,
        channel: Channel,
        tag: Tag,
        len: usize,
        data: Option<u64>,
    ) -> Self {
        Self::new(report, OpKind::Recv, len).of_message(channel, tag, data)
    }

    /// The copy that a reader gets, which holds no envelope. Since it differs, the compiler reads
    /// each field by itself. A plain copy goes through memory in wider pieces, and stalls.
    #[doc(hidden)]
    #[inline(always)]
    pub fn by_fields(&self) -> Self {
        Self { holds_envelope: false, ..*self }
    }

    /// The remote completion data, if the peer sent any.
    #[inline]
    pub fn data(&self) -> Option<u64> {
        self.has_data.then_some(self.data)
    }
}

/// An operation that ended, with the peer as its source.
pub type Completion = tagwire_cq::Completion<Detail, Peer>;

/// A success or a failure.
pub type Entry = Result<Completion, Failure<Detail, Peer, Error>>;

pub(crate) type Queue = CompletionQueue<Detail, Peer, Error>;

#[derive(Debug)]
pub(crate) struct QueueTable(Slab<QueueId, Queue>);

impl QueueTable {
    pub(crate) fn new(salt: u32) -> Self {
        Self(Slab::new(salt))
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, queue: QueueId) -> Option<&mut Queue> {
        self.0.get_mut(queue)
    }

    #[inline(always)]
    pub(crate) fn succeed(&mut self, report: &Report, source: Option<Peer>, detail: Detail) {
        if report.when != When::Failed
            && let Some(queue) = self.0.get_mut(report.queue)
        {
            queue.push(Completion { source, detail });
        }
    }

    pub(crate) fn finish(
        &mut self,
        report: &Report,
        source: Option<Peer>,
        detail: Detail,
        outcome: Result<(), Error>,
    ) {
        match (outcome, self.0.get_mut(report.queue)) {
            (Ok(()), _) => self.succeed(report, source, detail),
            (Err(error), Some(queue)) => {
                queue.push_error(Failure { completion: Completion { source, detail }, error });
            }
            (Err(_), None) => {}
        }
    }
}

impl Engine {
    /// Opens an empty completion queue. It grows as needed.
    pub fn open_queue(&mut self) -> QueueId {
        self.queues.0.insert(Queue::new())
    }

    /// Closes a queue that no endpoint is bound to, dropping its entries.
    pub fn close_queue(&mut self, queue: QueueId) -> Result<(), Error> {
        if self.is_bound(queue) {
            let text = "an endpoint is bound to this queue; close the endpoint first";
            return Err(Error::fixed(ErrorKind::Busy, text));
        }
        while let Some(entry) = self.pop(queue) {
            let detail = entry.unwrap_or_else(|failure| failure.completion).detail;
            if detail.kind == OpKind::Recv {
                self.take_sized(&detail);
            }
        }
        self.queues.0.remove(queue).map(drop).ok_or_else(unknown_queue)
    }

    /// Whether an endpoint is bound to `queue`.
    pub fn is_bound(&self, queue: QueueId) -> bool {
        self.endpoints.iter().any(|(_, at)| at.queues.send == queue || at.queues.recv == queue)
    }

    /// Looks at a queue without taking entries.
    #[inline(always)]
    pub fn queue(&self, queue: QueueId) -> Result<&CompletionQueue<Detail, Peer, Error>, Error> {
        match self.queues.0.get(queue) {
            Some(queue) => Ok(queue),
            None => Err(unknown_queue()),
        }
    }

    /// How many entries a queue has, and how many of those are errors. A closed one has none.
    #[inline(always)]
    pub fn queued(&self, queue: QueueId) -> (usize, usize) {
        self.queues.0.get(queue).map_or((0, 0), |queue| (queue.len(), queue.errors()))
    }

    /// Takes the oldest entry.
    #[inline]
    pub fn pop(&mut self, queue: QueueId) -> Option<Entry> {
        let entry = self.queues.0.get_mut(queue)?.pop()?;
        let completion = entry.as_ref().unwrap_or_else(|failure| &failure.completion);
        if completion.detail.holds_envelope {
            self.release_entry(completion.source);
        }
        Some(entry)
    }

    /// Takes the oldest entry if it is a success whose cookie is 0, in fewer steps than [`Self::pop`].
    #[inline(always)]
    pub fn pop_plain(&mut self, queue: QueueId) -> Option<Completion> {
        self.pop_success_if(queue, |detail| detail.cookie == 0)
    }

    /// Takes the oldest entry if it is a success that is `wanted` and that no peer has caused.
    #[doc(hidden)]
    #[inline(always)]
    pub fn pop_success_if(
        &mut self,
        queue: QueueId,
        wanted: impl FnOnce(&Detail) -> bool,
    ) -> Option<Completion> {
        self.queues.0.get_mut(queue)?.consume_success(|it| {
            let is_wanted = wanted(&it.detail) && !it.detail.holds_envelope;
            is_wanted.then(|| Completion { source: it.source, detail: it.detail.by_fields() })
        })
    }

    /// Adds an entry that was taken from another queue.
    pub fn forward(&mut self, queue: QueueId, mut entry: Entry) {
        let completion = entry.as_mut().unwrap_or_else(|failure| &mut failure.completion);
        completion.detail.holds_envelope = false;
        match (self.queues.0.get_mut(queue), entry) {
            (Some(queue), Ok(completion)) => queue.push(completion),
            (Some(queue), Err(failure)) => queue.push_error(failure),
            (None, _) => {}
        }
    }

    /// Drops every entry of a queue that no endpoint is bound to and no multi-receive reports to.
    #[inline(always)]
    pub fn clear(&mut self, queue: QueueId) {
        if let Some(queue) = self.queues.0.get_mut(queue) {
            queue.clear();
        }
    }

    /// [`Self::clear`], if the queue holds `count` successes and nothing else. Returns whether it did.
    #[inline(always)]
    pub fn clear_successes(&mut self, queue: QueueId, count: usize) -> bool {
        let queue = self.queues.0.get_mut(queue);
        queue
            .filter(|queue| queue.errors() == 0 && queue.len() == count)
            .map(Queue::clear)
            .is_some()
    }

    /// Counts an envelope for an entry that the peer has caused.
    pub(crate) fn hold_until_read(&mut self, peer: Peer, detail: &mut Detail) {
        detail.holds_envelope = true;
        self.hold(peer);
    }

    #[cold]
    fn release_entry(&mut self, source: Option<Peer>) {
        if let Some(peer) = source {
            self.release(peer);
        }
    }
}

#[cold]
pub(crate) fn unknown_queue() -> Error {
    Error::invalid("this queue is closed, or belongs to another worker")
}
