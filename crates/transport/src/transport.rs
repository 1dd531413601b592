//! The contract between a transport and its caller.

use std::any::Any;
use std::task::Poll;
use std::time::Duration;

use crate::standby::{Claim, Takeover};
use crate::window::{OneSided, Reach, Rights};
use crate::{
    Descriptor, Event, Frame, Header, LinkError, LinkId, Offer, Pace, PullId, Sent, SetupError,
    Span, SpanMut, View,
};

/// What one end tells the other to set up a link.
#[derive(Debug, Default)]
pub struct Greeting {
    /// At most [`Greeting::MAX_BYTES`], in a versioned format of the transport's own.
    pub bytes: Vec<u8>,
    /// At most [`Greeting::MAX_DESCRIPTORS`], and only over a Unix socket.
    pub descriptors: Vec<Descriptor>,
}

impl Greeting {
    /// The longest greeting.
    pub const MAX_BYTES: usize = 512;
    /// The most descriptors in one greeting.
    pub const MAX_DESCRIPTORS: usize = 4;
}

/// Whether the caller may sleep on the poller. The smaller of two answers satisfies both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sleep {
    /// No: there is work for a progress call.
    Never,
    /// Yes, but make progress after this long.
    AtMost(Duration),
    /// Yes: anything that happens wakes the poller.
    UntilWoken,
}

/// Keeps memory registered with an adapter. Drop it before the memory is freed.
pub type Pin = Box<dyn Any + Send + Sync>;

/// Whole frames that wait on one link, and whose headers differ only in [`Header::word`].
pub trait Run {
    /// Whether its bodies are likely to fit a cache line, so that a sink does best to leave any other.
    #[doc(hidden)]
    const IS_TINY: bool = true;

    /// Shows `see` the words of up to `most` frames that are likely to come, as a hint.
    fn preview(&self, most: usize, see: impl FnMut(u64));

    /// Shows `take` the word and the body of each frame in turn. It may stop at any frame, and
    /// must stop at one that `take` refuses, which stays in the link.
    fn take_while(&mut self, take: impl FnMut(u64, View<'_>) -> bool);
}

/// Receives what a transport has to report. It always takes what it is given.
pub trait Sink {
    /// A frame arrived. `body` is all of it if `missing` is 0, and always at least the first
    /// [`Header::WHOLE_BODY`] bytes. The missing bytes come through [`Sink::more`] and
    /// [`Sink::placed`] before the link's next frame.
    fn frame(&mut self, link: LinkId, header: Header, body: View<'_>, missing: usize);

    /// Offers a run of frames like `first`, for a sink that gains by looking its state up once for
    /// all of them. A frame that it leaves comes through [`Sink::frame`].
    fn run(&mut self, _link: LinkId, _first: Header, _run: &mut impl Run) {}

    /// The next bytes of the link's unfinished frame.
    fn more(&mut self, link: LinkId, bytes: View<'_>);

    /// Where the next bytes of the link's unfinished frame belong, if they can land in place. The
    /// span may be shorter or longer than what is missing, and is good until the next call to the
    /// sink or the end of the progress call.
    fn place(&mut self, _link: LinkId) -> Option<SpanMut> {
        None
    }

    /// `count` bytes landed at the start of the span that [`Sink::place`] has just named.
    fn placed(&mut self, _link: LinkId, _count: usize) {}

    /// The oldest `count` frames that were [`Sent::Queued`] have departed.
    fn departed(&mut self, link: LinkId, count: usize);

    /// A pull ended, and nothing writes to its destination any more. If it is not `complete`, the
    /// destination holds nothing of use, and the data has to come in frames.
    fn pulled(&mut self, _link: LinkId, _id: PullId, _complete: bool) {}

    /// The link ended, after every frame that had arrived was delivered. Nothing more is reported
    /// for it; the caller closes it.
    fn ended(&mut self, link: LinkId, error: LinkError);
}

impl Header {
    /// A body up to this long is always delivered whole.
    pub const WHOLE_BODY: usize = 1024;
}

/// Moves frames over any number of links, reliably and in order on each.
///
/// No call blocks unless it says so. A transport is made with a [`Watcher`](crate::Watcher), and
/// its caller passes that watcher's events to [`Transport::ready`].
///
/// Both ends set a link up alike, over a connected non-blocking socket, the control socket:
/// [`greet`](Transport::greet), trade greetings, [`join`](Transport::join), trade outcomes, then
/// [`start`](Transport::start) if both succeeded and [`close`](Transport::close) if not. The peer
/// may start and send first. If the transport [`PROVES`](Transport::PROVES) its links, both ends
/// also [`prove`](Transport::prove) and trade outcomes again before they start.
pub trait Transport: Send {
    /// Whether a link that both ends have joined may still be unable to carry a packet.
    const PROVES: bool = false;

    /// Prepares `link` and says what the other end needs to know.
    fn greet(&mut self, link: LinkId, control: &Descriptor) -> Result<Greeting, SetupError>;

    /// Takes the other end's greeting, which it must validate.
    fn join(&mut self, link: LinkId, theirs: Greeting) -> Result<(), SetupError>;

    /// Finds out whether packets pass on a link that both ends have joined. Nothing wakes the
    /// poller for this: the caller asks again until the answer is ready, which takes bounded time.
    fn prove(&mut self, _link: LinkId) -> Poll<Result<(), SetupError>> {
        Poll::Ready(Ok(()))
    }

    /// Starts the link and takes over its control socket, which nothing watches at this point.
    fn start(&mut self, link: LinkId, control: Descriptor) -> Result<(), SetupError>;

    /// The longest body of one frame on a started link: at least [`Header::WHOLE_BODY`].
    fn max_body(&self, link: LinkId) -> usize;

    /// Sends all of a frame or none of it.
    fn send(&mut self, link: LinkId, frame: Frame<'_>, pace: Pace) -> Sent;

    /// A quicker way for a frame of a few bytes to be [`Sent::Gone`]. It may always refuse, and
    /// must for a link that is not its own; nothing has changed then.
    #[inline]
    fn send_tiny(&mut self, _link: LinkId, _frame: Frame<'_>) -> bool {
        false
    }

    /// Whether the next frame would be queued until the peer makes progress, even at [`Pace::Now`].
    #[doc(hidden)]
    fn would_queue(&self, _link: LinkId) -> bool {
        false
    }

    /// The shortest round trip that a started link has had, if it leaves this host and that is known.
    #[doc(hidden)]
    fn round_trip(&self, _link: LinkId) -> Option<std::time::Duration> {
        None
    }

    /// Sends what was gathered, on every link, as far as there is room.
    fn flush(&mut self) {}

    /// Flushes, and reports a bounded amount of what has happened. Returns whether it reported or
    /// moved anything.
    fn progress<S: Sink>(&mut self, sink: &mut S) -> bool;

    /// Notes an event of this transport's watcher, for the next progress call.
    fn ready(&mut self, event: Event);

    /// The poll interval: how many progress calls may pass between looks at the poller; `None`
    /// without links.
    #[doc(alias("poll interval"))]
    fn patience(&self) -> Option<u32>;

    /// Housekeeping. Called every few milliseconds while the caller is making progress, and after
    /// a timed sleep.
    fn tick(&mut self) {}

    /// Flushes, and prepares for the caller to sleep. From here on a frame, a departure, the end
    /// of a pull or a link, and room on a link that was [`Sent::Full`] each wake the poller; if
    /// one has happened already the answer is [`Sleep::Never`]. The next progress call disarms.
    fn arm(&mut self) -> Sleep;

    /// Stops reading the lent spans of the link's queued frames, by copying them.
    fn detach(&mut self, _link: LinkId) {}

    /// Whether everything sent on the link would still arrive if it were closed now.
    fn is_settled(&mut self, link: LinkId) -> bool;

    /// Forgets a link at any stage, with its offers and pulls. Afterwards nothing touches memory
    /// that was lent for it; to ensure that, the call may wait for a copy that the peer has begun.
    fn close(&mut self, link: LinkId);

    /// Lets the peer pull `source`, if that beats sending it in frames. The offer is an rkey, or
    /// an address for CMA.
    #[doc(alias("rkey", "zero-copy"))]
    fn offer(&mut self, _link: LinkId, _source: Span) -> Option<Offer> {
        None
    }

    /// Lets the peer read whatever of `source` this end has not sent in frames, should this end stop
    /// making progress. It is revoked like any offer, and cannot be pulled.
    #[doc(hidden)]
    fn offer_standby(&mut self, _link: LinkId, _source: Span) -> Option<Offer> {
        None
    }

    /// Precedes the frame with the `count` bytes from `at` of a standby offer.
    #[doc(hidden)]
    fn claim(&mut self, _link: LinkId, _offer: Offer, _at: usize, _count: usize) -> Claim {
        Claim::Granted
    }

    /// Tries to fill the front of `into` from position `at` of the peer's offer, which it must
    /// validate. Whatever the answer, it may have changed any of `into`.
    #[doc(hidden)]
    fn take_over(&mut self, _link: LinkId, _offer: Offer, _at: usize, _into: SpanMut) -> Takeover {
        Takeover::Never
    }

    /// Ends an offer, pulled or not. Afterwards its memory may change or be freed: a pull that
    /// had not read all of it by then is not complete.
    fn revoke(&mut self, _link: LinkId, _offer: Offer) {}

    /// Starts to fill `into`, which is not empty, from the front of the peer's offer, which it
    /// must validate. If it returns `true`, [`Sink::pulled`] follows. An offer is pulled once.
    /// This is an RDMA read, or a CMA get.
    #[doc(alias("RDMA read", "CMA", "get"))]
    fn pull(&mut self, _link: LinkId, _id: PullId, _offer: Offer, _into: SpanMut) -> bool {
        false
    }

    /// Gives up a pull without a report. Afterwards nothing writes to its destination; to ensure
    /// that, the call may wait for a copy that has begun.
    fn abandon(&mut self, _link: LinkId, _id: PullId) {}

    /// Registers long-lived memory once, so that offers and pulls within it are cheaper.
    #[doc(alias("memory registration"))]
    fn pin(&mut self, _memory: SpanMut) -> Option<Pin> {
        None
    }

    /// How the peer's windows can be reached on a started link.
    #[doc(hidden)]
    fn reach(&self, _link: LinkId) -> Reach {
        Reach::None
    }

    /// Lets any peer that has the offer access `window`, until the pin is dropped. The offer is not
    /// all zeros, and never comes to name other memory.
    #[doc(hidden)]
    fn expose(&mut self, _window: SpanMut, _rights: Rights) -> Option<(Pin, Offer)> {
        None
    }

    /// Starts to read or write what the peer has exposed, at an offset. From there on it is like a
    /// [`pull`](Transport::pull). A write is complete once the peer's processor can see it.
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

    /// A remark on the link for diagnostics, such as the device in use or a refused shortcut.
    fn describe(&self, _link: LinkId) -> Option<String> {
        None
    }
}
