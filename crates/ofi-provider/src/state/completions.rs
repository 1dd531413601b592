//! Completion queues: the worker's, and the entries that only libfabric has.

use std::collections::VecDeque;
use std::ffi::{CStr, CString, c_int};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use foldhash::{HashMap, HashSet};
use slab::Slab;
use tagwire::{Completion, Error, ErrorKind, OpId, OpKind, Peer, QueueId, Worker};

use super::counters::Bindings;
use super::{EndpointKey, State};
use crate::abi::*;
use crate::errno::{Errno, Result, require};

/// Sets the contexts of multi-receives apart from pointers.
const MULTI_MARK: u64 = 0x7477 << 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueKey(usize);

/// A completion in the widest format.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Entry {
    pub(crate) fields: fi_cq_tagged_entry,
    /// Who sent what was received.
    pub(crate) sender: Option<Peer>,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) code: Errno,
    /// The bytes of a truncated message that were lost.
    pub(crate) overflow: usize,
    cause: Option<Error>,
}

impl Failure {
    pub(super) fn bare(code: c_int) -> Self {
        Self { code: Errno(code), overflow: 0, cause: None }
    }

    pub(super) fn of(error: Error) -> Self {
        let lost = error.message_len().zip(error.received_len()).map(|(len, kept)| len - kept);
        Self { code: Errno::of(&error), overflow: lost.unwrap_or(0), cause: Some(error) }
    }
}

#[derive(Debug)]
struct Queue {
    id: QueueId,
    /// Entries that are older than all in the worker's queue.
    front: VecDeque<(Entry, Option<Failure>)>,
    signalled: Arc<AtomicBool>,
    /// The cause of the last error that was read with each code.
    causes: HashMap<Errno, Arc<CStr>>,
    /// The causes that the application has pointers to.
    lent: HashSet<Arc<CStr>>,
}

/// A posted multi-receive. Its entries need the buffer's address, which the worker's lack.
#[derive(Debug)]
pub(super) struct MultiReceive {
    pub(super) endpoint: EndpointKey,
    pub(super) context: u64,
    pub(super) buffer: usize,
    pub(super) op: OpId,
}

/// A worker's queue that the provider empties itself. A scalable endpoint's transmit contexts all
/// send from one address, and are told apart by these.
#[derive(Debug)]
pub(super) struct Relay {
    pub(super) from: QueueId,
    pub(super) to: Option<QueueKey>,
    pub(super) reports_success: bool,
    pub(super) counters: Bindings,
}

#[derive(Debug, Default)]
pub(super) struct Completions {
    queues: Slab<Queue>,
    pub(super) multi_receives: Slab<MultiReceive>,
    pub(super) relays: Vec<Relay>,
}

impl Completions {
    pub(super) fn id_of(&self, key: QueueKey) -> QueueId {
        self.queues[key.0].id
    }

    /// The context to post the multi-receive with this key under.
    pub(super) fn multi_context(key: usize) -> u64 {
        MULTI_MARK | key as u64
    }

    /// Whether a read would find something, or has been told to return.
    #[inline]
    pub(super) fn is_ready(&self, worker: &Worker, key: QueueKey) -> bool {
        let Some(queue) = self.queues.get(key.0) else { return true };
        worker.queue_len(queue.id) != Ok(0)
            || !queue.front.is_empty()
            || queue.signalled.load(SeqCst)
    }

    /// Adds an entry behind all that the queue has.
    pub(super) fn push(
        &mut self,
        worker: &mut Worker,
        key: QueueKey,
        entry: Entry,
        failure: Option<Failure>,
    ) {
        while let Some(completion) = worker.pop(self.id_of(key)) {
            self.keep(key, &completion);
        }
        self.queues[key.0].front.push_back((entry, failure));
    }

    #[inline(always)]
    pub(super) fn relay(&mut self, worker: &mut Worker) {
        if !self.relays.is_empty() {
            while self.relay_once(worker) {}
        }
    }

    /// Returns whether anything moved, since a count can trigger more.
    #[inline(never)]
    fn relay_once(&mut self, worker: &mut Worker) -> bool {
        let mut moved = false;
        for index in 0..self.relays.len() {
            while let Some(completion) = worker.pop(self.relays[index].from) {
                moved = true;
                let Some((entry, failure)) = self.outcome(&completion) else { continue };
                let Relay { to, reports_success, ref counters, .. } = self.relays[index];
                counters.count(worker, entry.fields.flags, failure.is_none());
                if let Some(to) = to.filter(|_| reports_success || failure.is_some()) {
                    self.push(worker, to, entry, failure);
                }
            }
        }
        moved
    }

    #[cold]
    fn keep(&mut self, key: QueueKey, completion: &Completion) {
        let outcome = self.outcome(completion);
        self.queues[key.0].front.extend(outcome);
    }

    /// `None` for an operation of a closed endpoint, which libfabric drops silently.
    fn outcome(&mut self, completion: &Completion) -> Option<(Entry, Option<Failure>)> {
        let mut entry = self.translate(completion);
        let Some(error) = completion.error() else { return Some((entry, None)) };
        entry.fields.len = error.received_len().unwrap_or(0);
        (error.kind() != ErrorKind::Aborted).then(|| (entry, Some(Failure::of(error.clone()))))
    }

    #[inline(always)]
    fn translate(&mut self, completion: &Completion) -> Entry {
        let (tag, data) = (completion.tag(), completion.data());
        let message = if tag.is_some() { FI_TAGGED } else { FI_MSG };
        let with_data = if data.is_some() { FI_REMOTE_CQ_DATA } else { 0 };
        let (flags, sender) = match completion.kind() {
            OpKind::Recv | OpKind::RecvPart => (message | FI_RECV | with_data, completion.peer()),
            OpKind::Send => (message | FI_SEND, None),
            OpKind::Write => (FI_RMA | FI_WRITE, None),
            OpKind::Read => (FI_RMA | FI_READ, None),
            OpKind::Atomic => (FI_ATOMIC | FI_WRITE, None),
            OpKind::FetchAtomic => (FI_ATOMIC | FI_READ, None),
            OpKind::RemoteWrite => (FI_RMA | FI_REMOTE_WRITE | with_data, completion.peer()),
            OpKind::Release => (FI_MULTI_RECV, None),
            _ => (0, None),
        };
        let mut fields = fi_cq_tagged_entry {
            op_context: completion.context(),
            flags,
            len: completion.len(),
            buf: 0,
            data: data.unwrap_or(0),
            tag: tag.map_or(0, |tag| tag.0),
        };
        if matches!(completion.kind(), OpKind::RecvPart | OpKind::Release) {
            (fields.op_context, fields.buf, fields.len) = self.locate_part(
                completion.kind(),
                completion.context(),
                completion.offset(),
                completion.len(),
            );
        }
        Entry { fields, sender }
    }

    /// The context, address and length that an entry of a multi-receive shows.
    #[inline(never)]
    fn locate_part(
        &mut self,
        kind: OpKind,
        mark: u64,
        offset: usize,
        len: usize,
    ) -> (u64, usize, usize) {
        let key = (mark ^ MULTI_MARK) as usize;
        let MultiReceive { context, buffer, .. } = self.multi_receives[key];
        if kind == OpKind::Release {
            self.multi_receives.remove(key);
            return (context, buffer, 0);
        }
        (context, buffer + offset, len)
    }
}

impl State {
    pub(crate) fn open_queue(&mut self, signalled: Arc<AtomicBool>) -> QueueKey {
        let (id, (front, causes, lent)) = (self.worker.open_queue(), Default::default());
        QueueKey(self.completions.queues.insert(Queue { id, front, signalled, causes, lent }))
    }

    pub(crate) fn close_queue(&mut self, key: QueueKey) -> Result<()> {
        require(!self.endpoints.iter().any(|(_, it)| it.reports_to(key)), FI_EBUSY)?;
        let id = self.completions.id_of(key);
        while let Some(completion) = self.worker.pop(id) {
            self.completions.translate(&completion);
        }
        self.worker.close_queue(id)?;
        self.completions.queues.remove(key.0);
        Ok(())
    }

    /// Hands up to `room` successes to `put`, with their positions.
    #[inline(always)]
    pub(crate) fn read_queue(
        &mut self,
        key: QueueKey,
        room: usize,
        mut put: impl FnMut(&Self, usize, Entry),
    ) -> Result<usize> {
        let queue = &self.completions.queues[key.0];
        let (id, mut count) = (queue.id, 0);
        if queue.front.is_empty() {
            let waiting = self.worker.queue_len(id)?;
            require(waiting > 0, FI_EAGAIN)?;
            let most = waiting.min(room);
            while count < most
                && let Some(entry) = self.worker.pop_plain(
                    id,
                    #[inline(always)]
                    |it| self.completions.translate(it),
                )
            {
                put(self, count, entry);
                count += 1;
            }
            if count == most && count > 0 {
                return Ok(count);
            }
        }
        self.read_any(key, count..room, put)
    }

    /// Goes on from [`Self::read_queue`], with entries of any kind.
    #[inline(never)]
    fn read_any(
        &mut self,
        key: QueueKey,
        Range { start: mut count, end: room }: Range<usize>,
        mut put: impl FnMut(&Self, usize, Entry),
    ) -> Result<usize> {
        let id = self.completions.id_of(key);
        while count < room {
            let front = &mut self.completions.queues[key.0].front;
            let entry = if front.is_empty() {
                let Some(completion) = self.worker.pop(id) else { break };
                if completion.error().is_some() {
                    self.completions.keep(key, &completion);
                    continue;
                }
                self.completions.translate(&completion)
            } else {
                let Some(&(entry, None)) = front.front() else { break };
                front.pop_front();
                entry
            };
            put(self, count, entry);
            count += 1;
        }
        if count > 0 { Ok(count) } else { self.read_nothing(key) }
    }

    /// What a read that takes no entry returns.
    #[cold]
    fn read_nothing(&mut self, key: QueueKey) -> Result<usize> {
        loop {
            let queue = &self.completions.queues[key.0];
            if let Some((_, failure)) = queue.front.front() {
                return require(failure.is_none(), FI_EAVAIL).map(|()| 0);
            }
            let completion = self.worker.pop(queue.id).ok_or(Errno(FI_EAGAIN))?;
            self.completions.keep(key, &completion);
        }
    }

    /// Takes the oldest entry if it is an error.
    pub(crate) fn read_failure(&mut self, key: QueueKey) -> Result<(Entry, Failure)> {
        let _moves_it_to_the_front = self.read_nothing(key);
        let queue = &mut self.completions.queues[key.0];
        let is_next = matches!(queue.front.front(), Some((_, Some(_))));
        let Some((entry, Some(failure))) = is_next.then(|| queue.front.pop_front()).flatten()
        else {
            return Err(Errno(FI_EAGAIN));
        };
        if let Some(Ok(text)) = failure.cause.as_ref().map(|it| CString::new(it.to_string())) {
            queue.causes.insert(failure.code, text.into());
        }
        Ok((entry, failure))
    }

    /// Why the last error that was read with this code came about. A text that `is_lent` stays
    /// where it is until the queue closes.
    pub(crate) fn cause_of(&mut self, key: QueueKey, code: Errno, is_lent: bool) -> &CStr {
        let Queue { causes, lent, .. } = &mut self.completions.queues[key.0];
        match causes.get(&code) {
            Some(text) if is_lent => {
                // An equal text that is there already stays.
                lent.insert(Arc::clone(text));
                lent.get(text).unwrap_or(text)
            }
            Some(text) => text,
            None if code == Errno(FI_ENOMSG) => c"no message matches the peek",
            None => c"this queue has had no error with this code",
        }
    }

    /// Whether a read would find something.
    pub(crate) fn poll_queue(&self, key: QueueKey) -> bool {
        let queue = &self.completions.queues[key.0];
        !queue.front.is_empty() || self.worker.queue_len(queue.id) != Ok(0)
    }

    /// Whether `fi_cq_signal` was called since this was last asked.
    pub(crate) fn take_signal(&mut self, key: QueueKey) -> bool {
        self.completions.queues[key.0].signalled.swap(false, SeqCst)
    }
}
