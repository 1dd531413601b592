//! A shared endpoint whose progress an event loop makes.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

use tagwire_runtime::Shared;
use tagwire_worker::{Endpoint, Result};

use crate::SharedEndpoint;
use crate::closing::KeepsOpen;
use crate::hub::Hub;

/// Takes the place of a [`SharedEndpoint`]'s progress thread in an event loop of the program's.
///
/// The loop has one duty: to call [`Reactor::drive`] whenever the descriptor is readable. It may
/// watch the descriptor by level, as `poll(2)` and asyncio do, or by edge, as tokio does. Timeouts
/// come through the descriptor too. Dropping the reactor closes the endpoint.
///
/// ```
/// use tagwire::{Endpoint, SharedEndpoint, Tag};
/// use tokio::io::{Interest, unix::AsyncFd};
///
/// # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
/// let (endpoint, reactor) = SharedEndpoint::without_thread(Endpoint::open()?)?;
/// // SAFETY: a reactor owns one descriptor all its life.
/// let reactor = unsafe { AsyncFd::register_with_interest(reactor, Interest::READABLE) }?;
/// tokio::spawn(async move {
///     while reactor.get_ref().drive() {
///         reactor.readable().await.expect("the runtime is running").clear_ready();
///     }
/// });
///
/// let own = endpoint.insert(&endpoint.address()?)?;
/// endpoint.send_async(own, Tag(1), b"no thread".to_vec()).await?;
/// assert_eq!(endpoint.recv_vec_async(Tag(1), 100).await?.1, b"no thread");
/// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it closes the endpoint"]
#[doc(alias("AsyncFd", "epoll", "event loop", "asyncio"))]
pub struct Reactor(KeepsOpen);

impl SharedEndpoint {
    /// Like [`SharedEndpoint::new`], but starts no progress thread. Futures, and peers' accesses,
    /// move while an event loop drives the [`Reactor`]. A blocking call drives it by itself, so it
    /// works on the loop's own thread too. Callbacks still get their thread.
    pub fn without_thread(endpoint: Endpoint) -> Result<(Self, Reactor)> {
        let endpoint = Self::share(endpoint, Shared::without_thread)?;
        let reactor = Reactor(KeepsOpen(Arc::clone(&endpoint.shared)));
        Ok((endpoint, reactor))
    }
}

impl Reactor {
    /// Makes progress once, without waiting, and wakes the futures that can go on. If there is more
    /// to do, the descriptor becomes readable again. Returns `false` once the endpoint is closed,
    /// and in a forked child; stop watching then.
    pub fn drive(&self) -> bool {
        self.shared().drive()
    }

    fn shared(&self) -> &Shared<Hub> {
        &self.0.0
    }
}

impl AsFd for Reactor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared().descriptor().expect("it was made without a thread")
    }
}

impl AsRawFd for Reactor {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Reactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reactor").field(&self.as_fd()).finish()
    }
}
