//! The side of a bulk transfer that has the data. It sends only what the peer has asked for, so
//! every send finds its receive and ends as soon as both sides poll.

use std::collections::{HashMap, VecDeque};

use tagwire_transport::internal::TakeFront;
use tagwire_transport::{Offer, Span};

use super::Link;
use crate::greeting::Route;
use crate::hub::{Hub, Operation, Shared};
use crate::wire::{Ask, BULK, MAX_ASKS};

/// The last word of every offer.
pub(super) const OFFER_MARK: u64 = u64::from_le_bytes(*b"twPSoffr");

#[derive(Debug, Default)]
pub(super) struct Offers {
    /// Each offer's memory, and how much of it has been sent.
    table: HashMap<u32, (Span, usize)>,
    last_number: u32,
    asks: VecDeque<Ask>,
    /// Pieces that the library still has, with the offer of each.
    pub(super) sending: VecDeque<(Operation, u32)>,
}

impl Offers {
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.asks.is_empty() && self.sending.is_empty()
    }

    pub(super) fn note(&mut self, ask: Ask, route: Route) -> Result<(), &'static str> {
        if self.asks.len() >= MAX_ASKS || !(1..=route.piece_len()).contains(&(ask.len as usize)) {
            return Err("a request for more data than is allowed at once");
        }
        self.asks.push_back(ask);
        Ok(())
    }

    /// The bytes that `ask` names, if they are the next of a live offer.
    fn grant(&mut self, ask: Ask) -> Option<Span> {
        let (source, sent) = self.table.get_mut(&ask.offer)?;
        let bytes = source.skip(*sent).take(ask.len as usize);
        let is_valid = ask.offset == *sent as u64 && bytes.len() == ask.len as usize;
        is_valid.then_some(bytes).inspect(|bytes| *sent += bytes.len())
    }
}

impl Link {
    pub(crate) fn offer(&mut self, source: Span) -> Offer {
        let offers = &mut self.offers;
        offers.last_number = offers.last_number.wrapping_add(1);
        while offers.table.contains_key(&offers.last_number) {
            offers.last_number = offers.last_number.wrapping_add(1);
        }
        offers.table.insert(offers.last_number, (source, 0));
        Offer([offers.last_number.into(), source.len() as u64, OFFER_MARK])
    }

    pub(crate) fn revoke(&mut self, shared: &Shared, Offer([number, ..]): Offer) {
        let number = number as u32;
        self.offers.table.remove(&number);
        if !self.offers.sending.is_empty() {
            self.wait_until(shared, |link, hub| {
                let mut sending = link.offers.sending.iter();
                sending.all(|(operation, offer)| *offer != number || hub.is_done(operation))
            });
        }
    }

    /// Answers the peer's asks. Returns whether there were any.
    pub(super) fn serve(&mut self, hub: &mut Hub) -> bool {
        while let Some((operation, _)) =
            self.offers.sending.take_front_if(|(operation, _)| hub.is_done(operation))
        {
            if hub.release(operation).is_none() {
                self.break_off("the PSM library failed to send bulk data".into());
            }
        }
        let mut served = false;
        // A send may complete after its receive, so the limit is above that on asks.
        while self.offers.sending.len() < 2 * MAX_ASKS
            && let Some(to) = self.target()
            && let Some(ask) = self.offers.asks.pop_front()
        {
            served = true;
            let bytes = self.offers.grant(ask).unwrap_or(Span::EMPTY);
            match hub.send_piece(to, ask.tag | BULK, bytes) {
                Ok(sent) => self.offers.sending.extend(sent.map(|sent| (sent, ask.offer))),
                Err(reason) => self.break_off(reason),
            }
        }
        served
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_bytes_of_a_live_offer_are_granted() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut offers = Offers::default();
        offers.table.insert(1, (b"0123456789"[..].into(), 0));
        let mut grant =
            |offer, offset, len| offers.grant(Ask { offer, offset, len, tag: 0 }).map(Span::to_vec);
        assert_eq!([grant(2, 0, 4), grant(1, 1, 4), grant(1, 0, 11)], [None, None, None]);
        assert_eq!(grant(1, 0, 4).unwrap(), b"0123");
        assert_eq!([grant(1, 0, 4), grant(1, u64::MAX, 1), grant(1, 4, 7)], [None, None, None]);
        assert_eq!(grant(1, 4, 6).unwrap(), b"456789");
    }
}
