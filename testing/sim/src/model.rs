//! The model: a plain record of what was posted and what became of it.

use std::fmt;
use std::ops::Range;

use tagwire_engine::internal::Habits;
use tagwire_engine::{
    Access, Channel, ClaimId, CounterId, ErrorKind, OpId, OpKind, Outgoing, QueueId, RegionId,
    RemoteKey, Tag, Trigger, Wanted,
};

use crate::lists::List;
use crate::memory::Buffer;

/// The `cookie` of a report tells which table its `context` indexes.
pub(crate) const OUTBOUND: u32 = 1;
pub(crate) const RECEIVE: u32 = 2;

/// A share of an endpoint's limits.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Room {
    pub(crate) bytes: usize,
    pub(crate) envelopes: usize,
}

/// What all operations have. Times are ticks of the world's clock.
pub(crate) struct Life {
    pub(crate) node: usize,
    pub(crate) id: OpId,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) created: u64,
    /// When it took its place in order. Unknown if a trigger on a counter of completions holds it.
    pub(crate) posted: Option<u64>,
    pub(crate) trigger: Option<Trigger>,
    pub(crate) cancelled: Option<u64>,
    /// It was given up before its completion was read.
    pub(crate) timed_out: bool,
    /// When its completion was read.
    pub(crate) ended: Option<u64>,
    pub(crate) succeeded: bool,
    /// It completed as cancelled.
    pub(crate) void: bool,
}

impl Life {
    pub(crate) fn was_given_up(&self) -> bool {
        self.timed_out || self.cancelled.is_some()
    }
}

impl fmt::Debug for Life {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, posted, cancelled, ended, succeeded, .. } = self;
        write!(f, "at {node}, posted {posted:?}, cancelled {cancelled:?}, ended {ended:?}")?;
        f.write_str(if *succeeded { " well" } else { "" })
    }
}

/// An operation towards a peer. Its payload is the noise named by its index.
#[derive(Debug)]
pub(crate) struct Outbound {
    pub(crate) life: Life,
    pub(crate) to: usize,
    pub(crate) kind: OpKind,
    pub(crate) queue: QueueId,
    pub(crate) len: usize,
    pub(crate) fence: bool,
    /// A success gives no completion.
    pub(crate) silent: bool,
    pub(crate) inject: bool,
    pub(crate) message: Option<Outgoing>,
    pub(crate) access: Option<RemoteAccess>,
    /// The receive that took the message, and where in its buffer.
    pub(crate) receipt: Option<Receipt>,
    /// A receive that accepts the message may have begun to land it and then left it to others.
    pub(crate) may_be_put_back: bool,
    /// Such a receive was too short for it.
    pub(crate) may_be_cut: bool,
    /// It is like one that its receiver has dropped.
    pub(crate) may_be_dropped: bool,
    /// The receive that drops it if that is given up.
    pub(crate) awaited_by: Option<usize>,
}

impl Outbound {
    pub(crate) fn list(&self) -> Option<&List> {
        self.access.as_ref()?.list.as_ref()
    }

    pub(crate) fn is_read(&self) -> bool {
        matches!(self.kind, OpKind::Read | OpKind::ReadRanges)
    }

    /// The most transfers that it has under way at once.
    pub(crate) fn transfers(&self) -> usize {
        self.list().map_or(1, List::pieces)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    pub(crate) receive: usize,
    pub(crate) offset: usize,
    pub(crate) at: u64,
}

/// What tells a message from every other between two endpoints.
pub(crate) type Signature = (u8, u64, usize, Option<u64>);

pub(crate) fn signature(channel: Channel, tag: Tag, len: usize, data: Option<u64>) -> Signature {
    (channel as u8, tag.0, len, data)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    None,
    Replace,
    AddBytes,
    ReplaceMasked,
}

#[derive(Debug)]
pub(crate) struct RemoteAccess {
    pub(crate) region: usize,
    pub(crate) range: Range<usize>,
    pub(crate) change: Change,
    pub(crate) fetches: bool,
    /// The error that its key, rights or range must give.
    pub(crate) refusal: Option<ErrorKind>,
    pub(crate) with_data: bool,
    pub(crate) seen_by_target: bool,
    /// If it is a list, which touches only some of `range`.
    pub(crate) list: Option<List>,
}

pub(crate) struct Region {
    pub(crate) node: usize,
    pub(crate) id: RegionId,
    pub(crate) key: RemoteKey,
    pub(crate) access: Access,
    pub(crate) counter: CounterId,
    /// If it serves a window, whose trailer is in `memory` too.
    pub(crate) window: Option<tagwire_engine::internal::Terms>,
    pub(crate) memory: Buffer,
    /// What it should hold, outside `unknown`.
    pub(crate) expected: Vec<u8>,
    /// The ranges of accesses that are under way or failed part-way.
    pub(crate) unknown: Vec<Range<usize>>,
    /// What it held when it was deregistered.
    pub(crate) last: Option<Vec<u8>>,
}

impl Region {
    /// The error for an access that ends at `end`.
    pub(crate) fn refusal(
        &self,
        key: RemoteKey,
        (changes, fetches): (bool, bool),
        end: usize,
    ) -> Option<ErrorKind> {
        let denied = changes && !self.access.allows(Access::WRITE)
            || fetches && !self.access.allows(Access::READ);
        if key != self.key || self.last.is_some() {
            Some(ErrorKind::UnknownKey)
        } else if denied {
            Some(ErrorKind::Denied)
        } else {
            (end > self.expected.len()).then_some(ErrorKind::OutOfRange)
        }
    }

    pub(crate) fn contents(&self) -> &[u8] {
        self.last.as_deref().unwrap_or_else(|| &self.memory.bytes()[..self.expected.len()])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Plain,
    Vector,
    Retractable,
    RetractableSized { limit: usize },
    Many { min_free: usize },
    Sized { limit: usize },
    Discard,
}

#[derive(Debug)]
pub(crate) struct Receive {
    pub(crate) life: Life,
    pub(crate) wanted: Wanted,
    pub(crate) from: Option<usize>,
    pub(crate) shape: Shape,
    pub(crate) habits: Habits,
    pub(crate) queue: QueueId,
    /// The message that a peek or claim has promised it.
    pub(crate) promised: Option<usize>,
    /// A completed retractable receive's message, and whether it was whole.
    pub(crate) holding: Option<(usize, bool)>,
    /// The parts of a multi-receive's buffer that messages have filled.
    pub(crate) parts: Vec<Range<usize>>,
    /// It was given up after a message had matched it.
    pub(crate) gave_up_landing: bool,
}

impl Receive {
    /// The longest message that it takes whole.
    pub(crate) fn capacity(&self) -> usize {
        match self.shape {
            Shape::Sized { limit } | Shape::RetractableSized { limit } => limit,
            _ => self.life.buffers[0].len(),
        }
    }

    pub(crate) fn is_retractable(&self) -> bool {
        matches!(self.shape, Shape::Retractable | Shape::RetractableSized { .. })
    }

    pub(crate) fn can_be_retracted(&self) -> bool {
        self.is_retractable() && (self.life.ended.is_none() || self.holding.is_some())
    }

    pub(crate) fn accepts(&self, op: &Outbound) -> bool {
        self.life.node == op.to && accepts(&self.wanted, self.from, op)
    }
}

pub(crate) fn accepts(wanted: &Wanted, from: Option<usize>, op: &Outbound) -> bool {
    op.message.is_some_and(|message| {
        message.channel == wanted.channel
            && (message.tag.0 ^ wanted.tag.0) & !wanted.ignore.0 == 0
            && from.is_none_or(|from| from == op.life.node)
    })
}

pub(crate) struct Claim {
    pub(crate) id: ClaimId,
    pub(crate) wanted: Wanted,
    pub(crate) from: Option<usize>,
    pub(crate) message: usize,
    pub(crate) at: u64,
}
