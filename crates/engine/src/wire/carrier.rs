//! The engine's way out.

use tagwire_transport::internal::OneSided;
use tagwire_transport::internal::{Claim, Takeover};
use tagwire_transport::{Frame, LinkId, Offer, Pace, PullId, Sent, Span, SpanMut};

/// Carries the engine's frames. Each method has the contract of the
/// [`Transport`](tagwire_transport::Transport) method of the same name, for whichever transport
/// serves the link.
pub trait Wire {
    /// A quicker way for a frame of a few bytes to be [`Sent::Gone`]. It may always refuse.
    fn send_tiny(&mut self, _link: LinkId, _frame: Frame<'_>) -> bool {
        false
    }

    /// Sends all of a frame or none of it.
    fn send(&mut self, link: LinkId, frame: Frame<'_>, pace: Pace) -> Sent;

    /// Stops reading the lent spans of the link's queued frames.
    fn detach(&mut self, link: LinkId);

    /// Forgets a link, which may never have started.
    fn close(&mut self, link: LinkId);

    /// Lets the peer pull `source`, if that beats sending it in frames.
    fn offer(&mut self, link: LinkId, source: Span) -> Option<Offer>;

    #[doc(hidden)]
    fn offer_standby(&mut self, _link: LinkId, _source: Span) -> Option<Offer> {
        None
    }

    #[doc(hidden)]
    fn claim(&mut self, _link: LinkId, _offer: Offer, _at: usize, _count: usize) -> Claim {
        Claim::Granted
    }

    #[doc(hidden)]
    fn take_over(&mut self, _link: LinkId, _offer: Offer, _at: usize, _into: SpanMut) -> Takeover {
        Takeover::Never
    }

    /// Ends an offer.
    fn revoke(&mut self, link: LinkId, offer: Offer);

    /// Starts to fill `into` from the peer's offer.
    fn pull(&mut self, link: LinkId, id: PullId, offer: Offer, into: SpanMut) -> bool;

    /// Starts to read or write a window of the peer's.
    #[doc(hidden)]
    fn access(
        &mut self,
        _link: LinkId,
        _id: PullId,
        _at: (Offer, usize),
        _local: OneSided,
    ) -> bool {
        false
    }

    /// Gives up a pull.
    fn abandon(&mut self, link: LinkId, id: PullId);
}
