//! UCX's UCP library, as types that release what they hold.
//!
//! Each keeps its worker alive, and none is `Send`: a worker and all that came from it move
//! between threads together, in [`Confined`].

mod endpoint;
#[cfg(test)]
mod header_check;
mod library;
mod memory;
mod reader;
mod sys;
mod worker;

pub(crate) use endpoint::{Endpoint, Request};
pub(crate) use library::{Error, Library};
pub(crate) use memory::{Registration, SharedWords};
pub(crate) use reader::{Reader, RemoteKey};
pub(crate) use worker::{Arrival, Arrivals, Worker};

use crate::network::Network;

/// A worker with everything that refers to it.
#[derive(Debug)]
pub(crate) struct Confined(pub(crate) Box<Network>);

// SAFETY: every `Rc` of a network's worker is inside that network, and the worker is made for use by
// one thread at a time, whichever that is.
unsafe impl Send for Confined {}
