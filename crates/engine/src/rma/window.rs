//! The regions that serve this side's windows.

use tagwire_transport::SpanMut;

use super::{ListAccess, Local, Regions};
use crate::window::{Pages, is_lock_free};
use crate::wire::Status;
use crate::{Access, Engine, Error, RangePair, RegionId, Scalar};

impl Regions {
    /// Like [`Regions::locate`]. A window refuses an atomic that the processor does not have.
    pub(super) fn locate_atomic(
        &self,
        key: u64,
        (offset, len): (usize, usize),
        access: Access,
        scalar: Scalar,
    ) -> Result<(RegionId, SpanMut), Status> {
        let (region, memory) = self.locate(key, offset, len, access)?;
        let is_possible = self.table[region].window.is_none() || is_lock_free(scalar, offset);
        is_possible.then_some((region, memory)).ok_or(Status::Denied)
    }
}

impl Engine {
    /// Registers a window, through a mapping of the owner's that only the engine uses.
    #[doc(hidden)]
    pub fn open_window(&mut self, mut pages: Pages) -> Result<RegionId, Error> {
        let terms = *pages.terms();
        let region = self.register(pages.span(), terms.access, terms.key)?;
        self.regions.table[region].window = Some(pages);
        Ok(region)
    }
}

impl ListAccess {
    /// The offset and the length of all that it spans at the peer, and the right that it needs.
    pub(crate) fn claim(&self) -> (usize, usize, Access) {
        let extent = self.ranges.extent();
        let needs = if let Local::Source(_) = self.local { Access::WRITE } else { Access::READ };
        (self.offset.saturating_add(extent.start), extent.len(), needs)
    }

    /// Moves every range, given the memory that it [claims](Self::claim).
    pub(crate) fn copy(&self, claimed: SpanMut) {
        let start = self.ranges.extent().start;
        for &RangePair { local, remote, len } in self.ranges.pairs() {
            let remote = claimed.skip(remote - start).take(len);
            match self.local {
                Local::Source(source) => remote.fill_from(source.skip(local)),
                Local::Target(into) => into.skip(local).fill_from(remote.view()),
            };
        }
    }
}
