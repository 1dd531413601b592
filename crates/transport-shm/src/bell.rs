//! Which link has rung. Links share the doorbell's bits, so from the second row of them on, a
//! sender also sets a mark of its own, and the receiver looks at no other link.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tagwire_ring::bell::{Bit, Parking};
use tagwire_transport::LinkId;

use crate::layout::MarkLine;
use crate::segment::BellPage;

const MARKS_PER_BIT: usize = 8 * size_of::<MarkLine>();

/// The mark of the receiver's link number `link`. The first row needs none, which spares small
/// endpoints a cache miss.
fn mark_of(link: usize) -> Option<usize> {
    (link / Bit::COUNT).checked_sub(1).map(|row| row % MARKS_PER_BIT)
}

/// The peer's doorbell, as one link rings it.
#[derive(Debug)]
pub(crate) struct Ringer {
    page: BellPage,
    bit: Bit,
    mark: Option<usize>,
}

impl Ringer {
    /// For the link to which the peer has given the number `link`.
    pub(crate) fn new(page: BellPage, link: usize) -> Self {
        Self { page, bit: Bit::new(link), mark: mark_of(link) }
    }

    /// [`Parking::notify`], with the mark.
    pub(crate) fn notify(&self, parking: &Parking) -> bool {
        if let Some(mark) = self.mark {
            self.page.marks(self.bit)[mark / 64].fetch_or(1 << (mark % 64), Release);
        }
        parking.notify(self.page.doorbell(), self.bit)
    }
}

/// Finds the links behind a bit of this end's doorbell.
#[derive(Debug, Default)]
pub(crate) struct Callers {
    /// By bit: the links beyond the first row whose peers set no marks.
    unmarked: Vec<Vec<LinkId>>,
}

impl Callers {
    pub(crate) fn add_unmarked(&mut self, link: LinkId) {
        if mark_of(link.index()).is_some() {
            self.unmarked.resize_with(Bit::COUNT, Vec::new);
            self.unmarked[Bit::new(link.index()).index()].push(link);
        }
    }

    pub(crate) fn remove(&mut self, link: LinkId) {
        if let Some(links) = self.unmarked.get_mut(Bit::new(link.index()).index()) {
            links.retain(|&other| other != link);
        }
    }

    /// Takes the marks of `bit`, and shows `each` the links, of the first `count`, that may have
    /// rung it.
    pub(crate) fn of(&self, page: &BellPage, bit: Bit, count: usize, mut each: impl FnMut(LinkId)) {
        each(LinkId(bit.index() as u32));
        if count <= bit.index() + Bit::COUNT {
            return;
        }
        for (index, word) in page.marks(bit).iter().enumerate() {
            let mut marks = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Acquire) };
            while marks != 0 {
                let row = 1 + 64 * index + marks.trailing_zeros() as usize;
                let links =
                    (row * Bit::COUNT + bit.index()..count).step_by(MARKS_PER_BIT * Bit::COUNT);
                links.for_each(|link| each(LinkId(link as u32)));
                marks &= marks - 1;
            }
        }
        self.unmarked.get(bit.index()).into_iter().flatten().copied().for_each(each);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_link_is_found_by_its_mark() {
        let _watchdog = tagwire_testkit::watchdog();
        let (page, file) = BellPage::create().unwrap();
        for link in [0, 62, 63, 125, 126, 4094, 4095, 32_318, 32_319, 69_999] {
            let _ = Ringer::new(BellPage::open(&file).unwrap(), link).notify(&Parking::default());
            let mut found = Vec::new();
            for bit in page.doorbell().take() {
                Callers::default().of(&page, bit, 70_000, |id| found.push(id.index()));
            }
            assert!(found.contains(&link) && found.len() <= 4, "{link}: {found:?}");
        }
    }
}
