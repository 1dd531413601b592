//! Plumbing for tagwire's other crates, which pin this one's exact version. It may change in any
//! release, and so may the hidden methods of [`Engine`].

use crate::{ClaimId, Engine, Trigger, Wanted};

pub use crate::link::inject::*;
pub use crate::memory::{LEVELS, Layout, Level, MakeSpill, Spill};
pub use crate::rma::{ListAccess, Local, set_origin};
pub use crate::window::{Pages, Place, Route, Terms};
pub use crate::wire::Features;

/// How a receive departs from the usual.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Habits {
    /// It passes over messages that are still to come, and the later ones of their senders.
    pub only_whole: bool,
    /// If it is cancelled, recalled or retracted, its message is dropped, whenever that comes.
    pub drops_message: bool,
}

/// What a receive is for.
#[derive(Clone, Copy, Debug)]
pub enum Sought {
    /// The next message that matches, once the trigger has fired.
    Matching(Wanted, Option<Trigger>),
    /// A message that was claimed.
    Claimed(ClaimId),
}

#[doc(hidden)]
impl Engine {
    /// Announces these extensions of the protocol on links that come up from here on.
    pub fn offer_features(&mut self, features: Features) {
        self.extensions.features = features;
    }

    /// Lets payloads that were given up wait in spills when the system has no block for them.
    pub fn allow_spills(&mut self, make: MakeSpill) {
        self.extensions.make_spill = Some(make);
    }

    /// Lets credit lapse that a peer does not give back when asked. It is then promised again, so
    /// an endpoint exceeds its limits if that peer comes back and spends it.
    pub fn allow_lapses(&mut self) {
        self.extensions.allows_lapses = true;
    }
}
