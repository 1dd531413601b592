//! Which links need what, so that no call walks the quiet ones.

use tagwire_transport::LinkId;

use crate::link::Link;

/// The most links that are read without asking the poller.
const MAX_DIRECT: usize = 4;
/// A link is quiet after this many ticks without traffic.
pub(crate) const QUIET_TICKS: u64 = 4;

/// A set of links. `BIT` marks its members in [`Link::lists`].
#[derive(Debug, Default)]
pub(crate) struct List<const BIT: u8> {
    /// The members, and links that were removed since the list was last taken.
    entries: Vec<LinkId>,
    members: usize,
}

impl<const BIT: u8> List<BIT> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.members == 0
    }

    #[inline]
    pub(crate) fn add(&mut self, link: &mut Link) {
        if link.lists & BIT == 0 {
            link.lists |= BIT;
            self.entries.push(link.id);
            self.members += 1;
        }
    }

    fn remove(&mut self, link: &mut Link) {
        if link.lists & BIT != 0 {
            link.lists &= !BIT;
            self.members -= 1;
            if self.members == 0 {
                self.entries.clear();
            }
        }
    }

    /// Moves the members to the empty `batch`. They may be added again while it is walked.
    #[inline]
    pub(crate) fn take(&mut self, links: &mut [Option<Link>], batch: &mut Vec<LinkId>) {
        self.members = 0;
        for id in self.entries.drain(..) {
            if let Some(link) = links[id.index()].as_mut().filter(|link| link.lists & BIT != 0) {
                link.lists &= !BIT;
                batch.push(id);
            }
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Agenda {
    /// Links with something to write, and perhaps room for it.
    pub(crate) to_write: List<1>,
    /// Links with something for the sink: departures, room, input or a failure.
    pub(crate) to_report: List<2>,
    /// Links whose last write may not have been acknowledged.
    pub(crate) to_check: List<4>,
    /// Links that have read since they were last quiet.
    pub(crate) to_rest: List<8>,
    pub(crate) direct: Vec<LinkId>,
    pub(crate) ticks: u64,
    /// Until this tick, there are more busy links than can be direct.
    crowded_until: u64,
}

impl Agenda {
    /// Notes traffic on `link`, which becomes direct if there is room.
    #[inline]
    pub(crate) fn promote(&mut self, link: &mut Link) {
        link.active_after = self.ticks;
        if link.direct {
        } else if self.direct.len() < MAX_DIRECT {
            link.direct = true;
            self.direct.push(link.id);
        } else {
            self.crowded_until = self.ticks + QUIET_TICKS;
        }
    }

    #[inline]
    pub(crate) fn is_crowded(&self) -> bool {
        self.ticks < self.crowded_until
    }

    pub(crate) fn demote(&mut self, link: &mut Link) {
        link.direct = false;
        self.direct.retain(|id| *id != link.id);
    }

    pub(crate) fn forget(&mut self, link: &mut Link) {
        self.demote(link);
        self.to_write.remove(link);
        self.to_report.remove(link);
        self.to_check.remove(link);
        self.to_rest.remove(link);
    }
}
