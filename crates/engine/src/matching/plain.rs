//! The view of a posted queue that the short paths have.

use tagwire_tag_match::{Envelope, InOrder, Posted};
use tagwire_transport::SpanMut;

use super::queues::Matching;
use super::receive::PostedRecv;
use crate::{Channel, Peer, Report};

/// A way to match plain receives: those into one span, with no trigger or habit.
pub(crate) trait TakePlain {
    /// Takes the receive that a message matches, if it is plain and `fits`.
    fn take(
        &mut self,
        envelope: Envelope<Peer>,
        fits: impl FnOnce(SpanMut, &Report) -> bool,
    ) -> Option<(SpanMut, Report)>;
}

pub(crate) struct PlainReceives<'a>(&'a mut Posted<Peer, PostedRecv>);

impl Matching {
    #[inline(always)]
    pub(crate) fn plain(&mut self, channel: Channel) -> PlainReceives<'_> {
        PlainReceives(&mut self.channels[channel as usize].posted)
    }
}

impl PostedRecv {
    #[inline(always)]
    fn plain(self) -> Option<(SpanMut, Report)> {
        let Self::Plain { into, report } = self else { return None };
        Some((into, report))
    }

    #[inline(always)]
    fn is_plain_and(&self, fits: impl FnOnce(SpanMut, &Report) -> bool) -> bool {
        self.plain().is_some_and(|(into, report)| fits(into, &report))
    }
}

impl<'a> PlainReceives<'a> {
    /// [`TakePlain::take`] without a call, if the receive is the oldest.
    #[inline(always)]
    pub(crate) fn take_oldest(
        &mut self,
        envelope: Envelope<Peer>,
        fits: impl FnOnce(SpanMut, &Report) -> bool,
    ) -> Option<(SpanMut, Report)> {
        self.0.take_oldest_if(envelope, |recv| recv.is_plain_and(fits))?.plain()
    }

    /// The oldest receive's report, and whether a burst from `first` on seems to come in order.
    #[inline]
    pub(crate) fn oldest(&self, first: Envelope<Peer>) -> Option<(Report, bool)> {
        let (_, pattern, recv) = self.0.iter().next()?;
        Some((recv.plain()?.1, pattern.matches(&first) && self.0.is_in_order()))
    }

    #[inline]
    pub(crate) fn warm(&mut self, envelopes: impl Iterator<Item = Envelope<Peer>>) {
        self.0.warm(envelopes);
    }

    /// Quicker for a burst, and finds only the oldest.
    #[inline(always)]
    pub(crate) fn in_order(self) -> impl TakePlain + use<'a> {
        self.0.in_order()
    }
}

impl TakePlain for PlainReceives<'_> {
    #[inline(always)]
    fn take(
        &mut self,
        envelope: Envelope<Peer>,
        fits: impl FnOnce(SpanMut, &Report) -> bool,
    ) -> Option<(SpanMut, Report)> {
        self.0.take_if(envelope, |recv| recv.is_plain_and(fits))?.ok()?.plain()
    }
}

impl TakePlain for InOrder<'_, Peer, PostedRecv> {
    #[inline(always)]
    fn take(
        &mut self,
        envelope: Envelope<Peer>,
        fits: impl FnOnce(SpanMut, &Report) -> bool,
    ) -> Option<(SpanMut, Report)> {
        self.take_if(envelope, |recv| recv.is_plain_and(fits))?.plain()
    }
}
