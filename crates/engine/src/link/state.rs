//! The engine's state for one connection.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use smallvec::SmallVec;
use tagwire_transport::{Frame, Header, LinkId, Pace, Sent};

use crate::engine::Link;
use crate::roster::Roster;
use crate::slab::OutKey;
use crate::wire::Features;
use crate::{EndpointId, Peer, Traffic, Wire};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    /// Lasts until the greeting has left, so that the short path cannot overtake it.
    #[default]
    Connecting,
    Open,
    /// Takes no new operations, and says goodbye when the old ones are done.
    Closing,
    /// The goodbye has left.
    Closed,
    /// The next pump takes the link down. Frames are ignored until then.
    Failing,
}

#[derive(Debug)]
pub(super) struct Control {
    pub(super) header: Header,
    pub(super) body: SmallVec<[u8; 16]>,
}

#[derive(Debug, Default)]
pub(crate) struct LinkState {
    pub(super) phase: Phase,
    pub(super) max_body: usize,
    pub(super) traffic: Traffic,
    pub(super) greeted: bool,
    /// Those that both ends have.
    pub(super) features: Features,

    pub(super) control: VecDeque<Control>,
    /// Operations that leave in the order posted. Keys of ended ones are skipped.
    pub(super) ordered: VecDeque<OutKey>,
    /// How many of those have not ended.
    pub(super) in_order: usize,
    /// Transfers whose data may be overtaken. They take turns.
    pub(super) streams: VecDeque<OutKey>,
    /// The bytes that the first of them has sent in its turn.
    pub(super) turn_bytes: usize,
    /// The next frame is a stream's, if it has one. Else it is an ordered operation's.
    pub(super) is_streams_turn: bool,
    /// Lists of ranges that can send another piece. They take turns.
    pub(super) lists: VecDeque<OutKey>,
    /// The next request is a list's, if it has one.
    pub(super) is_lists_turn: bool,
    /// Operations that have begun and may come to be in none of the queues.
    pub(super) awaiting: Roster<OutKey>,
    /// The link is on the engine's list for the next pump.
    pub(super) listed: bool,

    /// Frames that the wire has queued, and how many of them have departed.
    pub(super) queued: u64,
    pub(super) departed: u64,
    pub(super) departing: VecDeque<(u64, OutKey)>,

    /// Outbound operations and replies that have not ended.
    pub(super) unfinished: usize,
    /// A close has begun, whatever the phase is by now.
    pub(super) is_flushing: bool,
    /// This side's operations that have begun and not ended, and the RMA among them.
    pub(super) begun: usize,
    pub(super) begun_rma: usize,
    /// This side's atomics that were queued and have not ended.
    pub(super) atomics: u32,
}

impl Link {
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.state.phase == Phase::Open
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.state.phase == Phase::Failing
    }

    /// Whether no more frames will leave.
    pub(crate) fn is_over(&self) -> bool {
        matches!(self.state.phase, Phase::Closed | Phase::Failing)
    }

    /// Whether a new operation would overtake nothing by leaving now.
    #[inline]
    pub(crate) fn is_clear(&self) -> bool {
        self.is_open() && self.state.ordered.is_empty()
    }

    pub(crate) fn is_greeted(&self) -> bool {
        self.state.greeted
    }

    pub(crate) fn greet(&mut self, shared: Features) {
        (self.state.greeted, self.state.features) = (true, shared);
    }

    pub(crate) fn features(&self) -> Features {
        self.state.features
    }

    #[inline]
    pub(crate) fn max_body(&self) -> usize {
        self.state.max_body
    }

    #[inline]
    pub(crate) fn traffic(&mut self) -> &mut Traffic {
        &mut self.state.traffic
    }

    /// Sends a frame and keeps count of those that have yet to depart.
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        wire: &mut impl Wire,
        id: LinkId,
        frame: Frame<'_>,
        pace: Pace,
    ) -> Sent {
        let sent = wire.send(id, frame, pace);
        if sent == Sent::Queued {
            self.state.queued += 1;
        }
        sent
    }
}

#[derive(Debug, Default)]
pub(crate) struct Links {
    table: Vec<Option<Link>>,
    free: Vec<LinkId>,
    /// Links with something to send.
    pub(super) listed: VecDeque<LinkId>,
    /// Where a frame's copied bytes are put together.
    pub(super) scratch: Vec<u8>,
    /// The same for the ranges of a list's piece.
    pub(super) ranges: Vec<u8>,
}

impl Links {
    /// A link, and an empty place to put a frame's body together.
    pub(crate) fn with_scratch(&mut self, id: LinkId) -> Option<(&mut Link, &mut Vec<u8>)> {
        self.scratch.clear();
        Some((self.table.get_mut(id.0 as usize)?.as_mut()?, &mut self.scratch))
    }

    pub(crate) fn open(&mut self, peer: Peer, endpoint: EndpointId) -> LinkId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.table.push(None);
            LinkId(self.table.len() as u32 - 1)
        });
        let (state, allowance, window, arrivals, accesses) = Default::default();
        self.table[id.index()] =
            Some(Link { peer, endpoint, state, allowance, window, arrivals, accesses });
        id
    }

    pub(crate) fn remove(&mut self, id: LinkId) -> Option<Link> {
        let link = self.table.get_mut(id.index())?.take()?;
        if link.state.listed {
            self.listed.retain(|&listed| listed != id);
        }
        self.free.push(id);
        Some(link)
    }

    #[inline]
    pub(crate) fn get(&self, id: LinkId) -> Option<&Link> {
        self.table.get(id.index())?.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.table.get_mut(id.index())?.as_mut()
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len() - self.free.len()
    }

    /// How many links the next pump looks at.
    #[inline]
    pub(crate) fn listed(&self) -> usize {
        self.listed.len()
    }

    /// Has the next pump look at the link.
    pub(crate) fn list(&mut self, id: LinkId) {
        if let Some(link) = self.get_mut(id)
            && !std::mem::replace(&mut link.state.listed, true)
        {
            self.listed.push_back(id);
        }
    }

    /// Queues a control frame, if the link is still there.
    pub(crate) fn tell(&mut self, id: LinkId, header: Header, body: &[u8]) {
        if let Some(link) = self.get_mut(id) {
            link.state.control.push_back(Control { header, body: SmallVec::from_slice(body) });
            self.list(id);
        }
    }
}

impl Index<LinkId> for Links {
    type Output = Link;

    #[inline]
    fn index(&self, id: LinkId) -> &Link {
        self.get(id).expect("the engine keeps this link alive")
    }
}

impl IndexMut<LinkId> for Links {
    #[inline]
    fn index_mut(&mut self, id: LinkId) -> &mut Link {
        self.get_mut(id).expect("the engine keeps this link alive")
    }
}
