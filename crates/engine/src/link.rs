//! The engine's state for one connection.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use smallvec::SmallVec;
use tagwire_transport::{Frame, Header, LinkId, Pace, Sent};

use crate::budget::Credit;
use crate::frames::Status;
use crate::slab::{InKey, OutKey};
use crate::{EndpointId, Peer, Traffic, Wire};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Lasts until the greeting has left, so that the short path cannot overtake it.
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
pub(crate) struct Control {
    pub(crate) header: Header,
    pub(crate) body: SmallVec<[u8; 16]>,
}

/// What this side has promised to take from the peer.
#[derive(Debug, Default)]
pub(crate) struct Window {
    /// Not yet spent, as far as this side has seen.
    pub(crate) granted: Credit,
    /// What the next grant fills `granted` up to.
    pub(crate) size: Credit,
    /// The next grant is due when `granted` falls below this.
    pub(crate) low: Credit,
    pub(crate) due: bool,
    /// The peer has no envelopes and has asked for some.
    pub(crate) wanted: bool,
    pub(crate) starved: bool,
    pub(crate) recalling: bool,
    /// It has spent bytes since idle credit was last looked for.
    pub(crate) active: bool,
}

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) peer: Peer,
    pub(crate) endpoint: EndpointId,
    pub(crate) phase: Phase,
    pub(crate) max_body: usize,
    pub(crate) traffic: Traffic,
    /// What the peer has promised to take.
    pub(crate) credit: Credit,
    pub(crate) asked_for_credit: bool,
    pub(crate) recalled: bool,
    pub(crate) window: Window,
    pub(crate) greeted: bool,

    pub(crate) control: VecDeque<Control>,
    /// Operations that leave in the order posted. Keys of ended ones are skipped.
    pub(crate) ordered: VecDeque<OutKey>,
    pub(crate) stale_in_ordered: usize,
    /// Data that the peer has asked for.
    pub(crate) streams: VecDeque<OutKey>,
    /// The link is on the engine's list for the next pump.
    pub(crate) listed: bool,

    /// Frames that the wire has queued, and how many of them have departed.
    pub(crate) queued: u64,
    pub(crate) departed: u64,
    pub(crate) departing: VecDeque<(u64, OutKey)>,

    /// Outbound operations and replies that have not ended.
    pub(crate) unfinished: usize,
    /// A close has begun, whatever the phase is by now.
    pub(crate) is_flushing: bool,
    /// This side's operations that have begun and not ended, and the RMA among them.
    pub(crate) begun: usize,
    pub(crate) begun_rma: usize,
    /// Reads that were given up and whose replies may still come.
    pub(crate) orphaned_reads: usize,

    /// Takes the rest of a frame that is arriving in parts.
    pub(crate) receiving: Option<InKey>,
    /// The outcome so far of an atomic that is arriving in pieces.
    pub(crate) atomic_status: Status,
}

impl Link {
    fn new(peer: Peer, endpoint: EndpointId) -> Self {
        Self {
            peer,
            endpoint,
            phase: Phase::Connecting,
            max_body: 0,
            traffic: Traffic::default(),
            credit: Credit::NONE,
            asked_for_credit: false,
            recalled: false,
            window: Window::default(),
            greeted: false,
            control: VecDeque::new(),
            ordered: VecDeque::new(),
            stale_in_ordered: 0,
            streams: VecDeque::new(),
            listed: false,
            queued: 0,
            departed: 0,
            departing: VecDeque::new(),
            unfinished: 0,
            is_flushing: false,
            begun: 0,
            begun_rma: 0,
            orphaned_reads: 0,
            receiving: None,
            atomic_status: Status::Ok,
        }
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
            self.queued += 1;
        }
        sent
    }
}

#[derive(Debug, Default)]
pub(crate) struct Links {
    table: Vec<Option<Link>>,
    free: Vec<LinkId>,
    /// Links with something to send.
    pub(crate) listed: VecDeque<LinkId>,
}

impl Links {
    pub(crate) fn open(&mut self, peer: Peer, endpoint: EndpointId) -> LinkId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.table.push(None);
            LinkId(self.table.len() as u32 - 1)
        });
        self.table[id.index()] = Some(Link::new(peer, endpoint));
        id
    }

    pub(crate) fn remove(&mut self, id: LinkId) -> Option<Link> {
        let link = self.table.get_mut(id.index())?.take()?;
        if link.listed {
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

    /// Every number in use, and some that are free.
    pub(crate) fn ids(&self) -> impl Iterator<Item = LinkId> + use<> {
        (0..self.table.len() as u32).map(LinkId)
    }

    /// Has the next pump look at the link.
    pub(crate) fn list(&mut self, id: LinkId) {
        if let Some(link) = self.get_mut(id)
            && !std::mem::replace(&mut link.listed, true)
        {
            self.listed.push_back(id);
        }
    }

    /// Queues a control frame, if the link is still there.
    pub(crate) fn tell(&mut self, id: LinkId, header: Header, body: &[u8]) {
        if let Some(link) = self.get_mut(id) {
            link.control.push_back(Control { header, body: SmallVec::from_slice(body) });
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
