//! Peers and their links: the send queue, whose turn it is to send, and how a link ends.

mod answer;
mod direct;
pub(crate) mod inject;
mod list;
mod outbound;
mod peer;
mod pending;
mod ping;
mod post;
mod state;
mod teardown;
mod transmit;

pub(crate) use self::outbound::Outbound;
pub(crate) use self::peer::Peers;
pub use self::peer::{Notice, PeerState};
pub(crate) use self::state::{LinkState, Links};
pub(crate) use self::transmit::Step;
