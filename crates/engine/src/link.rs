//! The engine's state for one connection.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use smallvec::SmallVec;
use tagwire_transport::{Frame, Header, LinkId, Pace, Sent};

use crate::budget::Credit;
use crate::credit::Window;
use crate::early_fetch::EarlyFetches;
use crate::frames::{Features, Status};
use crate::roster::Roster;
use crate::slab::{InKey, OutKey};
use crate::unexpected::Place;
use crate::{EndpointId, Peer, Traffic, Wire};

/// A link gives back the room for more names than this once it has none.
const MAX_IDLE_NAMES: usize = 1024;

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

/// What a peer's name for a transfer stands for here.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Named {
    Transfer(InKey),
    Waiting(Place),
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
    /// Those that both ends have.
    pub(crate) features: Features,

    pub(crate) control: VecDeque<Control>,
    /// Operations that leave in the order posted. Keys of ended ones are skipped.
    pub(crate) ordered: VecDeque<OutKey>,
    /// How many of those have not ended.
    pub(crate) in_order: usize,
    /// Transfers whose data may be overtaken. They take turns.
    pub(crate) streams: VecDeque<OutKey>,
    /// The bytes that the first of them has sent in its turn.
    pub(crate) turn_bytes: usize,
    /// The next frame is a stream's, if it has one. Else it is an ordered operation's.
    pub(crate) is_streams_turn: bool,
    /// Operations that have begun and may come to be in none of the queues.
    pub(crate) awaiting: Roster<OutKey>,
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

    pub(crate) named: HashMap<u64, Named>,
    /// The last transfer without a name: a short message that came in parts.
    pub(crate) unnamed: Option<InKey>,
    pub(crate) early_fetches: EarlyFetches,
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
            features: Features::NONE,
            control: VecDeque::new(),
            ordered: VecDeque::new(),
            in_order: 0,
            streams: VecDeque::new(),
            turn_bytes: 0,
            is_streams_turn: true,
            awaiting: Roster::default(),
            listed: false,
            queued: 0,
            departed: 0,
            departing: VecDeque::new(),
            unfinished: 0,
            is_flushing: false,
            begun: 0,
            begun_rma: 0,
            orphaned_reads: 0,
            named: HashMap::default(),
            unnamed: None,
            early_fetches: EarlyFetches::default(),
            receiving: None,
            atomic_status: Status::Ok,
        }
    }

    pub(crate) fn forget_name(&mut self, name: u64) {
        self.named.remove(&name);
        if self.named.is_empty() && self.named.capacity() > MAX_IDLE_NAMES {
            self.named = HashMap::default();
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
