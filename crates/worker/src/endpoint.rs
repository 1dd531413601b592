//! An endpoint, its address table and its peers.

use std::borrow::BorrowMut;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use tagwire_engine::Queues;

use crate::internal::{Composition, Defaults};
use crate::waiting::Blocking;
use crate::{Address, Completion, EndpointId, Peer, PeerEvent, PeerState, QueueId, Result, Worker};

/// Sends and receives. It owns its [`Worker`], or borrows it from [`Worker::endpoint`], and has all
/// the worker's methods too.
///
/// ```
/// # use tagwire::*;
/// let endpoint = Endpoint::open()?;
/// let (id, text) = (endpoint.id(), endpoint.address()?.to_string());
///
/// let mut worker = endpoint.into_worker();
/// assert_eq!(worker.endpoint(id)?.address()?, text.parse()?);
/// worker.close_endpoint(id)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Endpoint<W = Worker> {
    pub(crate) worker: W,
    pub(crate) id: EndpointId,
    pub(crate) queues: Queues,
}

impl Endpoint {
    /// Opens an endpoint in a worker of its own, with the default settings and those of the
    /// environment. `C` is always inferred: it stands for the defaults of the `tagwire` crate.
    ///
    /// ```
    /// # use tagwire::*;
    /// let open: fn() -> Result<Endpoint> = Endpoint::open;
    /// open()?.close()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn open<C>() -> Result<Self>
    where
        Defaults: Composition<C>,
    {
        Defaults::open()
    }

    /// Closes the endpoint as [`Worker::close_endpoint`] does. Dropping it does the same, but
    /// cannot tell whether everything was delivered.
    pub fn close(mut self) -> Result<()> {
        self.worker.close_endpoint(self.id)
    }

    /// The worker, in which the endpoint stays open.
    pub fn into_worker(self) -> Worker {
        self.worker
    }
}

impl<W: BorrowMut<Worker>> Endpoint<W> {
    #[inline]
    pub(crate) fn new(worker: W, id: EndpointId) -> Result<Self> {
        let queues = worker.borrow().runtime.engine().queues_of(id)?;
        Ok(Self { worker, id, queues })
    }

    /// Its name within its worker.
    #[inline]
    pub fn id(&self) -> EndpointId {
        self.id
    }

    /// The queue that gets the completions of its sends and remote accesses.
    #[inline]
    pub fn send_queue(&self) -> QueueId {
        self.queues.send
    }

    /// The queue that gets the completions of its receives and of peers' writes with data.
    #[inline]
    pub fn recv_queue(&self) -> QueueId {
        self.queues.recv
    }

    /// The address of this run of this endpoint. It holds a secret: whoever has it may connect.
    pub fn address(&self) -> Result<Address> {
        self.runtime.address(self.id)
    }

    /// Where clients find it, if it was opened with `Builder::listen`.
    pub fn service_address(&self) -> Result<Option<Address>> {
        self.runtime.service_address(self.id)
    }

    /// Adds an address to the address table. The first operation that names the peer connects.
    ///
    /// An address that is there already gives the same handle, as does that of a peer that has
    /// called in. A service whose link was lost gives a new one, since it may have been restarted.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// let address = endpoint.address()?; // Its own, or one that a peer has printed.
    /// let peer = endpoint.insert(&address)?;
    /// assert_eq!((endpoint.insert(&address)?, endpoint.peer_state(peer)?), (peer, PeerState::Idle));
    /// endpoint.connect(peer, None)?;
    /// assert_eq!((endpoint.peers(), endpoint.peer_state(peer)?), (vec![peer], PeerState::Connected));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn insert(&mut self, address: &Address) -> Result<Peer> {
        let id = self.id;
        self.runtime.insert(id, address)
    }

    /// Connects now rather than on first use, and waits until that has succeeded or failed. The
    /// peer has to make progress meanwhile.
    pub fn connect(&mut self, peer: Peer, timeout: impl Into<Option<Duration>>) -> Result<()> {
        self.blocking().connect(peer, timeout.into())
    }

    /// How far the connection to `peer` has come.
    pub fn peer_state(&self, peer: Peer) -> Result<PeerState> {
        self.runtime.engine().peer_state(self.id, peer)
    }

    /// The peers in the address table, those that called in among them.
    pub fn peers(&self) -> Vec<Peer> {
        self.runtime.engine().peers(self.id)
    }

    /// Delivers what was accepted for `peer` and says goodbye, within the close timeout, then
    /// removes it from the address table even if that failed. Its handle is an error from then on.
    ///
    /// Messages of its that still wait can be received from any source, unless they come to lock
    /// other peers out. So receive them first, or drop them with [`Endpoint::discard_from`].
    pub fn remove(&mut self, peer: Peer) -> Result<()> {
        let id = self.id;
        self.peer_state(peer)?;
        let timeout = self.closing[&id].timeout;
        let removed = self.runtime.remove(id, peer, timeout);
        self.reap_silent();
        removed
    }

    /// Drops the link to `peer` at once. Its operations complete with `Aborted`, and nothing
    /// touches their buffers afterwards. A peer that is stopped in the middle of a copy between
    /// the two processes delays this until it runs again or dies.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.post_recv((peer, Tag(1)), vec![0u8; 8])?;
    /// endpoint.abort(peer)?;
    /// assert_eq!(endpoint.poll().unwrap().ok().unwrap_err().kind(), ErrorKind::Aborted);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn abort(&mut self, peer: Peer) -> Result<()> {
        let id = self.id;
        self.runtime.abort(id, peer)?;
        self.reap_silent();
        Ok(())
    }

    /// Takes the oldest report of a peer that has closed, failed or proved unreachable.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// let closed = Builder::new().interfaces("127.0.0.1").open()?.address()?;
    /// let peer = endpoint.insert(&closed)?;
    /// endpoint.inject(peer, Tag(1), b"anybody?")?;
    /// endpoint.wait_ready(None)?;
    /// let event = endpoint.next_event().unwrap();
    /// assert_eq!((event.peer, event.cause.kind()), (peer, ErrorKind::Unreachable));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn next_event(&mut self) -> Option<PeerEvent> {
        let id = self.id;
        self.runtime.next_event(id)
    }

    /// Takes the endpoint's next completion. If there is none, it makes progress once first.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Completion> {
        let queues = self.queues;
        let queue = match self.first_ready(queues) {
            Some(queue) => queue,
            None => {
                self.progress();
                self.first_ready(queues)?
            }
        };
        self.pop(queue)
    }

    /// Waits for the endpoint's next completion, or fails with `TimedOut`.
    #[inline(always)]
    pub fn wait(&mut self, timeout: impl Into<Option<Duration>>) -> Result<Completion> {
        let queues = self.queues;
        self.wait_either(queues, timeout.into())
    }

    /// Waits until [`Endpoint::poll`] or [`Endpoint::next_event`] has something, or fails with
    /// `TimedOut`.
    pub fn wait_ready(&mut self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let (id, Queues { send, recv }) = (self.id, self.queues);
        self.wait_until(timeout, |worker| {
            [send, recv].into_iter().any(|queue| worker.queue_len(queue) != Ok(0))
                || worker.runtime.has_events(id)
        })
    }
}

impl<W: BorrowMut<Worker>> Deref for Endpoint<W> {
    type Target = Worker;

    #[inline]
    fn deref(&self) -> &Worker {
        self.worker.borrow()
    }
}

impl<W: BorrowMut<Worker>> DerefMut for Endpoint<W> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Worker {
        self.worker.borrow_mut()
    }
}
