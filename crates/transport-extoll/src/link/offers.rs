//! Memory that the peer may get.
//!
//! The adapter has no keys, and the driver reuses addresses. So each offer has a cell in the link's
//! block, which the puller reads before and after the data: a revocation in between shows there.

use std::sync::atomic::{Ordering, fence};

use tagwire_transport::{Offer, Span, SpanMut};
use zerocopy::IntoBytes;

use crate::port::{Nla, Port, Region};
use crate::wire::{CELL, Cell, OFFERS, OFFERS_AT};

#[derive(Debug)]
pub(super) struct Offers {
    cells: SpanMut,
    /// By cell.
    live: Vec<Option<(Offer, Region)>>,
    last_serial: u64,
}

/// Where the cell of a peer's offer lies in its block, unless no peer would make it.
pub(super) fn cell_of(Offer([index, serial, _]): Offer) -> Option<usize> {
    (index < OFFERS as u64 && serial != 0).then(|| OFFERS_AT + index as usize * CELL)
}

/// The offer's memory, if `cell` says that it stands.
pub(super) fn source_of(Offer([_, serial, len]): Offer, cell: Cell) -> Option<Nla> {
    (cell[0] == serial && cell[2] == len).then_some(Nla(cell[1]))
}

impl Offers {
    /// Serial numbers start at random, so that no later owner of the block repeats one.
    pub(super) fn new(block: SpanMut, nonce: u64) -> Self {
        Self { cells: block.skip(OFFERS_AT), live: Vec::new(), last_serial: nonce >> 1 }
    }

    pub(super) fn make(&mut self, port: &mut Port, source: Span) -> Option<Offer> {
        let index = self.live.iter().position(Option::is_none).unwrap_or(self.live.len());
        let region = (index < OFFERS).then(|| port.register(source))??;
        self.last_serial += 1;
        let offer = Offer([index as u64, self.last_serial, source.len() as u64]);
        self.write(index, [self.last_serial, region.nla.0, source.len() as u64, 0]);
        self.live.resize_with(self.live.len().max(index + 1), || None);
        self.live[index] = Some((offer, region));
        Some(offer)
    }

    pub(super) fn revoke(&mut self, port: &mut Port, offer: Offer) {
        let index = offer.0[0] as usize;
        let found = self.live.get_mut(index).and_then(|it| it.take_if(|it| it.0 == offer));
        if let Some((_, region)) = found {
            self.write(index, Cell::default());
            port.unregister(region);
        }
    }

    pub(super) fn revoke_all(&mut self, port: &mut Port) {
        let offers = Vec::from_iter(self.live.iter().flatten().map(|it| it.0));
        offers.into_iter().for_each(|offer| self.revoke(port, offer));
    }

    fn write(&mut self, index: usize, cell: Cell) {
        self.cells.skip(index * CELL).fill_from(cell.as_bytes().into());
        fence(Ordering::SeqCst);
    }
}
