//! What a peer has begun to send, by the names that it uses.

use foldhash::HashMap;
use tagwire_transport::LinkId;

use super::early_fetch::EarlyFetches;
use super::transfer::Purpose;
use crate::message::{Ack, Place};
use crate::roster::Roster;
use crate::slab::InKey;
use crate::wire::{Status, kind, status_header};
use crate::{EndpointId, Engine, Error, Peer};

/// A link gives back the room for more names than this once it has none.
const MAX_IDLE_NAMES: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) enum Named {
    Transfer(InKey),
    Waiting(Place),
}

/// A link's part.
#[derive(Debug, Default)]
pub(crate) struct Arrivals {
    pub(super) named: HashMap<u64, Named>,
    /// The last transfer without a name: a short message that came in parts.
    pub(super) unnamed: Option<InKey>,
    /// Takes the rest of a frame that is arriving in parts.
    pub(super) receiving: Option<InKey>,
    pub(super) early_fetches: EarlyFetches,
    /// Transfers in frames that this side may take over, oldest first.
    pub(super) standing_by: Roster<InKey>,
}

impl Arrivals {
    pub(crate) fn begin_frame(&mut self) {
        self.receiving = None;
    }

    pub(crate) fn name_waiting(&mut self, name: u64, place: Place) {
        self.named.insert(name, Named::Waiting(place));
    }

    pub(super) fn forget_name(&mut self, name: u64) {
        self.named.remove(&name);
        if self.named.is_empty() && self.named.capacity() > MAX_IDLE_NAMES {
            self.named = HashMap::default();
        }
    }
}

impl Engine {
    /// Tells a sender the outcome of its message, if it waits for that, and forgets its name.
    pub(crate) fn untie(&mut self, sender: Peer, name: u64, ack: Ack, status: Status) {
        let Some(id) = self.link_of(sender) else { return };
        let link = &mut self.links[id];
        link.arrivals.forget_name(name);
        if ack != Ack::Never {
            let status = status.known_to(link.features());
            self.links.tell(id, status_header(kind::DONE, name, status), &[]);
        }
    }

    /// Ends what the peer had begun to send. An incomplete message with a whole one behind it keeps
    /// its place and fails its receive, which would otherwise get that later message in its stead.
    pub(crate) fn fail_arrivals(&mut self, id: LinkId, error: &Error) {
        let link = &mut self.links[id];
        let (endpoint, peer) = (link.endpoint, link.peer);
        let mut named: Vec<_> = std::mem::take(&mut link.arrivals.named).into_iter().collect();
        named.sort_unstable_by_key(|&(name, _)| name);
        let unnamed = link.arrivals.unnamed.filter(|&key| self.inbound.get(key).is_some());
        let mut last_whole = None;
        for begun in named.into_iter().map(|(_, it)| it).chain(unnamed.map(Named::Transfer)) {
            let place = match begun {
                Named::Waiting(place) => Some(place),
                Named::Transfer(key) => match self.inbound[key].purpose {
                    Purpose::Unmatched(place) => Some(place),
                    _ => None,
                },
            };
            let waiting = place.and_then(|place| self.waiting_at(endpoint, place));
            let is_whole = waiting.is_some_and(|(_, payload)| payload.is_whole());
            let is_gap = waiting.filter(|_| !is_whole).is_some_and(|(message, _)| {
                let last = last_whole.get_or_insert_with(|| self.last_whole(endpoint, peer));
                Some(message.arrival) < last[message.channel as usize]
            });
            match begun {
                Named::Transfer(key) => self.fail_inbound(key, error.clone(), is_gap),
                Named::Waiting(place) if is_whole => {
                    self.payload_mut(endpoint, place).into_iter().for_each(|it| it.ack = None);
                }
                Named::Waiting(place) => self.lose(endpoint, place, error.clone(), is_gap),
            }
        }
    }

    pub(crate) fn drop_transfers(&mut self, endpoint: EndpointId) {
        for key in self.inbound.select(|inbound| inbound.endpoint == endpoint) {
            self.inbound.discard(key);
        }
    }
}
