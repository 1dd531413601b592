//! Waiting on a shared endpoint for things other than an operation.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use tagwire_runtime::Patience;
use tagwire_worker::internal::timed_out;
use tagwire_worker::{Completion, Peer, PeerEvent, Result};

use crate::SharedEndpoint;
use crate::call::{Call, Ending};
use crate::hub::{Hub, Interest};

/// How often to look whether the kernel has sent everything, which no event tells.
const DRAIN_INTERVAL: Duration = Duration::from_millis(1);

impl SharedEndpoint {
    /// As [`Endpoint::next_event`](tagwire_worker::Endpoint::next_event). Each event goes to one caller.
    pub fn next_event(&self) -> Option<PeerEvent> {
        self.shared.visit(|hub| hub.endpoint.next_event()).ok()?
    }

    /// Waits for a peer to close, fail or prove unreachable, or fails with `TimedOut`.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// let error = endpoint.wait_event(std::time::Duration::from_millis(1)).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::TimedOut);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn wait_event(&self, timeout: impl Into<Option<Duration>>) -> Result<PeerEvent> {
        self.watch(Interest::Event, timeout.into(), event)
    }

    /// Like [`SharedEndpoint::wait_event`]. Dropping the future loses no event.
    ///
    /// The peer's last messages may still be waiting. To get them first, receive with
    /// [`or_peer_event`](tagwire_worker::RecvOptions::or_peer_event) instead.
    pub async fn wait_event_async(&self) -> Result<PeerEvent> {
        let mut call = Call::new(&self.shared, Ending::Cancel, false);
        // Events are rare, so this leaves all progress to others.
        poll_fn(|context| {
            let waker = Some(context.waker().clone());
            let found = self.shared.visit(|hub| call.watch(hub, (Interest::Event, waker), event));
            found?.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Waits for a completion that no call of this handle's is waiting for: of a peer's write with
    /// data, or of an operation that was posted before the endpoint was shared.
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<Completion> {
        self.watch(Interest::Change, timeout.into(), completion)
    }

    /// Like [`SharedEndpoint::wait`]. Dropping the future loses no completion.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u64; 4], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// endpoint.write(peer, RmaOptions::new(key, 0).data(42), &[5u64])?;
    /// let written = futures_lite::future::block_on(endpoint.wait_async())?;
    /// assert_eq!((written.kind(), written.data()), (OpKind::RemoteWrite, Some(42)));
    /// # Ok::<(), Error>(())
    /// ```
    pub async fn wait_async(&self) -> Result<Completion> {
        let mut call = Call::new(&self.shared, Ending::Cancel, false);
        let mut look =
            |hub: &mut Hub, waker| call.watch(hub, (Interest::Change, waker), completion);
        let mut spin = Patience::default();
        poll_fn(|context| self.shared.poll(&mut spin, context, &mut look)).await?
    }

    /// As [`Endpoint::remove`](tagwire_worker::Endpoint::remove).
    pub fn remove(&self, peer: Peer) -> Result<()> {
        let timeout = self.with(|endpoint| {
            endpoint.peer_state(peer)?;
            endpoint.runtime().engine_mut().begin_close(peer);
            Ok(endpoint.close_timeout())
        })?;
        let started = Instant::now();
        let flushed = |hub: &mut Hub| hub.endpoint.runtime().is_flushed(peer).then_some(Ok(()));
        while self.watch(Interest::Change, Some(DRAIN_INTERVAL), flushed) == Err(timed_out())
            && started.elapsed() < timeout
        {}
        self.with(|endpoint| endpoint.runtime().remove(self.id, peer, Duration::ZERO))
    }

    pub(crate) fn watch<T>(
        &self,
        interest: Interest,
        timeout: Option<Duration>,
        mut find: impl FnMut(&mut Hub) -> Option<Result<T>>,
    ) -> Result<T> {
        let mut call = Call::new(&self.shared, Ending::Cancel, false);
        let look = |hub: &mut Hub, waker| call.watch(hub, (interest, waker), &mut find);
        self.shared.wait(self.wait_mode, timeout, look)?.ok_or_else(timed_out)?
    }
}

fn event(hub: &mut Hub) -> Option<Result<PeerEvent>> {
    hub.endpoint.next_event().map(Ok)
}

fn completion(Hub { endpoint, .. }: &mut Hub) -> Option<Result<Completion>> {
    let queues = [endpoint.send_queue(), endpoint.recv_queue()];
    queues.into_iter().find_map(|queue| endpoint.pop(queue)).map(Ok)
}
