//! Drivers and transports of any type, behind virtual calls.

use std::any::Any;
use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::task::Poll;

use tagwire_connect::TransportKind;
use tagwire_engine::Engine;
use tagwire_transport::internal::{Claim, Takeover};
use tagwire_transport::internal::{OneSided, Reach, Rights};
use tagwire_transport::{
    Descriptor, Driver, Event, Frame, Greeting, LinkId, Offer, Pace, Pin, PullId, Sent, Settings,
    SetupError, Sleep, Span, SpanMut, Transport, Variable, Watcher,
};

/// A [`Driver`] of any type, with the kind under which it is registered.
#[derive(Clone, Debug)]
pub struct AnyDriver {
    /// Its kind.
    pub kind: TransportKind,
    /// Its [`Driver::VARIABLES`].
    pub variables: &'static [Variable],
    pub(crate) factory: Arc<dyn Factory>,
}

impl AnyDriver {
    /// Registers `driver`.
    pub fn new<D: Driver>(driver: D) -> Result<Self, tagwire_connect::Error> {
        let kind = TransportKind::register(&driver)?;
        Ok(Self { kind, variables: D::VARIABLES, factory: Arc::new(driver) })
    }
}

pub(crate) type AnyTransport = Box<dyn Erased>;

pub(crate) trait Factory: Debug + Send + Sync + RefUnwindSafe {
    fn probe(&self, settings: &Settings) -> Result<String, SetupError>;
    fn open(&self, watcher: Watcher, settings: &Settings) -> Result<AnyTransport, SetupError>;
}

impl<D: Driver> Factory for D {
    fn probe(&self, settings: &Settings) -> Result<String, SetupError> {
        Driver::probe(self, settings)
    }

    fn open(&self, watcher: Watcher, settings: &Settings) -> Result<AnyTransport, SetupError> {
        Ok(Box::new(Driver::open(self, watcher, settings)?))
    }
}

macro_rules! erase {
    ($(fn $name:ident(&$($mut:ident)?, $($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        /// [`Transport`] with the engine as its sink, so that a batch of arrivals takes one
        /// virtual call.
        pub(crate) trait Erased: Any + Send {
            $(fn $name(&$($mut)? self, $($argument: $type),*) $(-> $result)?;)*
        }

        impl<T: Transport + 'static> Erased for T {
            $(fn $name(&$($mut)? self, $($argument: $type),*) $(-> $result)? {
                Transport::$name(self, $($argument),*)
            })*
        }
    };
}

erase! {
    fn greet(&mut, link: LinkId, socket: &Descriptor) -> Result<Greeting, SetupError>;
    fn join(&mut, link: LinkId, theirs: Greeting) -> Result<(), SetupError>;
    fn prove(&mut, link: LinkId) -> Poll<Result<(), SetupError>>;
    fn start(&mut, link: LinkId, socket: Descriptor) -> Result<(), SetupError>;
    fn max_body(&, link: LinkId) -> usize;
    fn send(&mut, link: LinkId, frame: Frame<'_>, pace: Pace) -> Sent;
    fn send_tiny(&mut, link: LinkId, frame: Frame<'_>) -> bool;
    fn would_queue(&, link: LinkId) -> bool;
    fn round_trip(&, link: LinkId) -> Option<std::time::Duration>;
    fn flush(&mut,);
    fn progress(&mut, engine: &mut Engine) -> bool;
    fn ready(&mut, event: Event);
    fn patience(&,) -> Option<u32>;
    fn tick(&mut,);
    fn arm(&mut,) -> Sleep;
    fn detach(&mut, link: LinkId);
    fn is_settled(&mut, link: LinkId) -> bool;
    fn close(&mut, link: LinkId);
    fn offer(&mut, link: LinkId, source: Span) -> Option<Offer>;
    fn offer_standby(&mut, link: LinkId, source: Span) -> Option<Offer>;
    fn claim(&mut, link: LinkId, offer: Offer, at: usize, count: usize) -> Claim;
    fn take_over(&mut, link: LinkId, offer: Offer, at: usize, into: SpanMut) -> Takeover;
    fn revoke(&mut, link: LinkId, offer: Offer);
    fn pull(&mut, link: LinkId, id: PullId, offer: Offer, into: SpanMut) -> bool;
    fn abandon(&mut, link: LinkId, id: PullId);
    fn pin(&mut, memory: SpanMut) -> Option<Pin>;
    fn reach(&, link: LinkId) -> Reach;
    fn expose(&mut, window: SpanMut, rights: Rights) -> Option<(Pin, Offer)>;
    fn access(&mut, link: LinkId, id: PullId, at: (Offer, usize), local: OneSided) -> bool;
    fn describe(&, link: LinkId) -> Option<String>;
}

impl Debug for dyn Erased {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Transport(..)")
    }
}
