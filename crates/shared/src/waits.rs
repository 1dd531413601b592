//! Waiting on a shared endpoint for things other than an operation.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use tagwire_runtime::Patience;
use tagwire_worker::internal::timed_out;
use tagwire_worker::internal::watches::{self, Watch, if_in_time, search_time};
use tagwire_worker::{
    Claim, Completion, Count, CounterId, Peer, PeerEvent, RecvOptions, Result, Status,
};

use crate::SharedEndpoint;
use crate::call::{Call, Ending};
use crate::hub::{Hub, Interest};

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
    /// data, of an inject that has failed, or of an operation that was posted before the endpoint
    /// was shared.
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
        self.watch_async(None, completion).await
    }

    /// As [`Worker::wait_counter`](tagwire_worker::Worker::wait_counter).
    pub fn wait_counter(
        &self,
        counter: CounterId,
        threshold: u64,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Count> {
        self.watch(Interest::Change, timeout.into(), in_hub(watches::count(counter, threshold)))
    }

    /// Like [`SharedEndpoint::wait_counter`].
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let sent = endpoint.open_counter()?;
    /// endpoint.bind_counter(Counted::Send, sent)?;
    /// endpoint.inject(peer, Tag(1), &[7u8])?;
    /// futures_lite::future::block_on(endpoint.wait_counter_async(sent, 1, None))?;
    /// endpoint.close_counter(sent)?;
    /// # Ok::<(), Error>(())
    /// ```
    pub async fn wait_counter_async(
        &self,
        counter: CounterId,
        threshold: u64,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Count> {
        self.watch_async(timeout.into(), in_hub(watches::count(counter, threshold))).await
    }

    /// Like [`SharedEndpoint::connect`]. If the future is dropped, the dialling goes on.
    pub async fn connect_async(
        &self,
        peer: Peer,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<()> {
        self.watch_async(timeout.into(), in_hub(watches::connection(self.id, peer))).await
    }

    /// Like [`SharedEndpoint::peek`]: it waits only if `wanted` has a timeout.
    pub async fn peek_async(&self, wanted: impl Into<RecvOptions>) -> Result<Option<Status>> {
        let options = wanted.into();
        let peek = in_hub(watches::peek(self.id, options));
        if_in_time(self.watch_async(search_time(&options), peek).await)
    }

    /// Like [`SharedEndpoint::claim`]: it waits only if `wanted` has a timeout. A future that is
    /// dropped has claimed nothing.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # futures_lite::future::block_on(async {
    /// endpoint.connect_async(peer, None).await?;
    /// endpoint.send_async(peer, Tag(1), vec![1.5f64; 3]).await?;
    /// let claim = endpoint.claim_async(RecvOptions::any_tag().timeout(Duration::MAX)).await?.unwrap();
    /// let (_, buffer) = endpoint.recv_async(claim, vec![0f64; claim.status().count::<f64>()]).await?;
    /// assert_eq!(buffer.as_slice::<f64>()?, [1.5; 3]);
    /// assert_eq!(endpoint.peek_async(Tag(1)).await?, None);
    /// # Ok::<(), Error>(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub async fn claim_async(&self, wanted: impl Into<RecvOptions>) -> Result<Option<Claim>> {
        let options = wanted.into();
        let claim = in_hub(watches::claim(self.id, options));
        if_in_time(self.watch_async(search_time(&options), claim).await)
    }

    /// Like [`SharedEndpoint::watch`], for any change.
    pub(crate) async fn watch_async<T>(
        &self,
        timeout: Option<Duration>,
        mut find: impl FnMut(&mut Hub) -> Option<Result<T>>,
    ) -> Result<T> {
        let mut call = Call::new(&self.shared, Ending::Cancel, false).within(timeout);
        let mut look = |hub: &mut Hub, waker| call.watch(hub, (Interest::Change, waker), &mut find);
        let mut spin = Patience::default();
        poll_fn(|context| self.shared.poll(&mut spin, context, &mut look)).await?
    }

    /// Waits for what `find` finds, or fails with `TimedOut`.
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

fn in_hub<T>(mut watch: impl Watch<T>) -> impl FnMut(&mut Hub) -> Option<Result<T>> {
    move |hub| watch(&mut hub.endpoint)
}

fn event(hub: &mut Hub) -> Option<Result<PeerEvent>> {
    hub.endpoint.next_event().map(Ok)
}

fn completion(Hub { endpoint, .. }: &mut Hub) -> Option<Result<Completion>> {
    let queues = [endpoint.send_queue(), endpoint.recv_queue()];
    queues.into_iter().find_map(|queue| endpoint.pop(queue)).map(Ok)
}
