#![doc = include_str!("../README.md")]

#[allow(unsafe_code)]
mod blocking;
mod call;
mod callback_queue;
mod callbacks;
mod closing;
#[allow(unsafe_code)]
mod futures;
#[allow(unsafe_code)]
mod hub;
mod injects;
#[allow(unsafe_code)]
mod multi_recv;
mod ranges;
mod reactor;
mod tables;
mod waits;
mod windows;

use std::fmt;
use std::sync::Arc;

use tagwire_runtime::Shared;
use tagwire_worker::internal::{Composition, Defaults, Inside};
use tagwire_worker::{Endpoint, EndpointId, Result, WaitMode};

pub use self::callbacks::CallbackId;
use self::closing::KeepsOpen;
use self::hub::{Hub, Interest};
pub use self::multi_recv::MultiRecv;
pub use self::reactor::Reactor;

/// A cloneable handle to an endpoint that any thread or task can use. A thread of its own makes
/// progress in the background, so peers' accesses finish while the program computes. An event
/// loop can take its place: see [`Reactor`].
///
/// | Style | Start with | Buffers |
/// |---|---|---|
/// | Blocking | [`send`](Self::send), [`recv`](Self::recv) | borrowed slices |
/// | `async`, on any executor | [`send_async`](Self::send_async), [`recv_async`](Self::recv_async) | owned |
/// | Callbacks | [`send_then`](Self::send_then), [`recv_each`](Self::recv_each) | owned |
///
/// ```
/// use tagwire::{SharedEndpoint, Tag};
///
/// let endpoint = SharedEndpoint::open()?;
/// let own = endpoint.insert(&endpoint.address()?)?;
///
/// let clone = endpoint.clone();
/// let reader = std::thread::spawn(move || clone.recv_vec(Tag(1), 100));
/// endpoint.send(own, Tag(1), b"a blocked thread holds nobody up")?;
/// assert_eq!(reader.join().unwrap()?.0.len, 32);
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone)]
pub struct SharedEndpoint {
    shared: Arc<Shared<Hub>>,
    id: EndpointId,
    wait_mode: WaitMode,
    /// `None` in the handle that callbacks are given.
    _keeps_open: Option<Arc<KeepsOpen>>,
}

impl SharedEndpoint {
    /// Shares a new endpoint that has the default settings and those of the environment. `C` is
    /// always inferred, as for [`Endpoint::open`].
    ///
    /// ```
    /// # use tagwire::*;
    /// let open: fn() -> Result<SharedEndpoint> = SharedEndpoint::open;
    /// open()?.close()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn open<C>() -> Result<Self>
    where
        Defaults: Composition<C>,
    {
        Self::new(Defaults::open()?)
    }

    /// Shares `endpoint`, and starts its progress thread. Its peers, regions and counters stay valid.
    pub fn new(endpoint: Endpoint) -> Result<Self> {
        Self::share(endpoint, Shared::start)
    }

    fn share(endpoint: Endpoint, start: fn(Hub) -> Result<Arc<Shared<Hub>>>) -> Result<Self> {
        let (id, wait_mode) = (endpoint.id(), endpoint.wait_mode());
        let shared = start(Hub::new(endpoint))?;
        let _keeps_open = Some(Arc::new(KeepsOpen(Arc::clone(&shared))));
        Ok(Self { shared, id, wait_mode, _keeps_open })
    }

    /// Runs a call that does not wait. Regions and counters outlast a close.
    fn with<T>(&self, action: impl FnOnce(&mut Inside) -> Result<T>) -> Result<T> {
        self.shared.visit(|hub| {
            hub.wake_all(Interest::Change);
            action(&mut hub.endpoint).map_err(|error| hub.check_open().err().unwrap_or(error))
        })?
    }
}

impl fmt::Debug for SharedEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedEndpoint").field("id", &self.id).finish_non_exhaustive()
    }
}
