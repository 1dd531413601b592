//! What the driver needs of the world: a worker, or the simulation.

use std::time::{Duration, Instant};

use tagwire::internal::{Demand, Ended, TaskPort};
use tagwire::{EndpointId, Ignore, Peer, Result, Tag};

/// A peer of one of the worker's endpoints.
pub(crate) type Contact = (EndpointId, Peer);
pub(crate) type Pattern = (Tag, Ignore);

/// Each is documented on [`TaskPort`], its contract too.
pub(crate) trait Port {
    unsafe fn send(
        &mut self,
        to: Contact,
        tag: Tag,
        data: *const [u8],
        context: u64,
    ) -> Result<bool>;
    unsafe fn recv(
        &mut self,
        from: Contact,
        tags: Pattern,
        into: *mut [u8],
        context: u64,
    ) -> Result<()>;
    fn pop(&mut self) -> Option<Ended>;
    /// A waiting message's source and length.
    fn peek(&mut self, endpoint: EndpointId, tags: Pattern) -> Option<(Peer, usize)>;
    fn discard(&mut self, endpoint: EndpointId, tags: Pattern, context: u64);
    fn recall(&mut self, endpoint: EndpointId, test: impl Fn(u64) -> bool);
    fn check_open(&mut self, endpoint: EndpointId) -> Result<()>;
    fn is_linked(&self, peer: Peer) -> bool;
    fn now(&self) -> Instant;
    fn wake_within(&mut self, limit: Duration);
    fn demand(&mut self, demand: Demand);
    fn announce(&mut self);
}

impl Port for TaskPort<'_> {
    #[inline(always)]
    unsafe fn send(
        &mut self,
        to: Contact,
        tag: Tag,
        data: *const [u8],
        context: u64,
    ) -> Result<bool> {
        // SAFETY: the same contract.
        unsafe { TaskPort::send(self, to, tag, data, context) }
    }

    #[inline(always)]
    unsafe fn recv(
        &mut self,
        from: Contact,
        tags: Pattern,
        into: *mut [u8],
        context: u64,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { TaskPort::recv(self, from, tags, into, context) }
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Ended> {
        TaskPort::pop(self)
    }

    fn peek(&mut self, endpoint: EndpointId, tags: Pattern) -> Option<(Peer, usize)> {
        TaskPort::peek(self, endpoint, tags).map(|status| (status.source, status.len))
    }

    fn discard(&mut self, endpoint: EndpointId, tags: Pattern, context: u64) {
        TaskPort::discard(self, endpoint, tags, context);
    }

    fn recall(&mut self, endpoint: EndpointId, test: impl Fn(u64) -> bool) {
        TaskPort::recall(self, endpoint, test);
    }

    #[inline(always)]
    fn check_open(&mut self, endpoint: EndpointId) -> Result<()> {
        TaskPort::check_open(self, endpoint)
    }

    fn is_linked(&self, peer: Peer) -> bool {
        TaskPort::is_linked(self, peer)
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wake_within(&mut self, limit: Duration) {
        TaskPort::wake_within(self, limit);
    }

    fn demand(&mut self, demand: Demand) {
        TaskPort::demand(self, demand);
    }

    #[inline(always)]
    fn announce(&mut self) {
        TaskPort::announce(self);
    }
}

/// What an operation is for. It travels as the operation's context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Transfer {
        group: usize,
        slot: usize,
    },
    /// A receive that ends only when its rank is lost.
    Watch {
        group: usize,
        rank: usize,
    },
    Parcel(u64),
}

impl Purpose {
    const WATCH: u64 = 1 << 62;
    const PARCEL: u64 = 1 << 63;

    #[inline(always)]
    pub(super) fn context(self) -> u64 {
        match self {
            Self::Transfer { group, slot } => (group as u64) << 32 | slot as u64,
            Self::Watch { group, rank } => Self::WATCH | (group as u64) << 32 | rank as u64,
            Self::Parcel(number) => Self::PARCEL | number,
        }
    }

    #[inline(always)]
    pub(super) fn of(context: u64) -> Self {
        let (group, low) = (((context & !Self::WATCH) >> 32) as usize, context as u32 as usize);
        match context {
            ..Self::WATCH => Self::Transfer { group, slot: low },
            Self::WATCH..Self::PARCEL => Self::Watch { group, rank: low },
            _ => Self::Parcel(context - Self::PARCEL),
        }
    }
}
