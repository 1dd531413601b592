//! A shared endpoint's calls with callbacks, and the thread that runs those.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tagwire_worker::internal::{
    Buffers, Owned, Request, invalid, message, rejected, terms, with_context,
};
use tagwire_worker::{
    Buffer, Completion, Error, ErrorKind, Peer, RecvOptions, Rejected, Result, SendOptions, Status,
    WaitMode,
};

use crate::SharedEndpoint;
use crate::callback_queue::{Callback, Due, Posted};
use crate::hub::{CallId, Hub};

/// Names an operation with a callback, for [`SharedEndpoint::cancel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallbackId(CallId);

/// Callbacks run one at a time, in the order of completion, on a thread that starts with the first
/// of these calls. They may make any call, blocking ones too, and do not hold progress up. One that
/// panics is dropped, and the others go on.
///
/// The handle that a callback is given, and its clones, do not keep the endpoint open. A clone that
/// the callback has captured does.
///
/// ```
/// use std::ops::ControlFlow;
/// use tagwire::{SharedEndpoint, Tag};
///
/// let endpoint = SharedEndpoint::open()?;
/// endpoint.recv_each(Tag(1), 1024, |endpoint, request| {
///     if let Ok((status, bytes)) = request {
///         let _ = endpoint.send_then(status.source, Tag(2), bytes, |_, _sent| {});
///     }
///     ControlFlow::Continue(())
/// })?;
///
/// let own = endpoint.insert(&endpoint.address()?)?;
/// endpoint.send(own, Tag(1), b"echo")?;
/// assert_eq!(endpoint.recv_vec(Tag(2), 1024)?.1, b"echo");
/// # Ok::<(), tagwire::Error>(())
/// ```
impl SharedEndpoint {
    /// Starts a send. Unless it is rejected, `callback` is called once, with a completion that has
    /// the error if any, the peer, the tag and the buffer.
    pub fn send_then(
        &self,
        peer: Peer,
        options: impl Into<SendOptions>,
        buffer: impl Into<Buffer>,
        callback: impl FnOnce(&Self, Completion) + Send + 'static,
    ) -> Result<CallbackId, Rejected> {
        self.send_vectored_then(peer, options, [buffer], callback)
    }

    /// Like [`SharedEndpoint::send_then`], for one message that is made of several buffers.
    pub fn send_vectored_then(
        &self,
        peer: Peer,
        options: impl Into<SendOptions>,
        parts: impl IntoIterator<Item = impl Into<Buffer>>,
        callback: impl FnOnce(&Self, Completion) + Send + 'static,
    ) -> Result<CallbackId, Rejected> {
        let send = Request::Send(options.into());
        let callback = once(move |endpoint, done| {
            callback(
                endpoint,
                with_context(done.expect("a send has a completion"), send.context()),
            );
        });
        let mut buffers: Buffers = parts.into_iter().map(Into::into).collect();
        let posted = self.post_with(Owned::Now(peer, send), &mut buffers, callback);
        posted.map_err(|error| rejected(error, buffers))
    }

    /// Starts a receive of at most `limit` bytes. Unless this fails, `callback` is called once, with
    /// what [`SharedEndpoint::recv_vec`] would return.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let endpoint = SharedEndpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// endpoint.recv_then(Tag(1), 100, move |_, message| drop(sender.send(message)))?;
    /// let parts = [b"pi".to_vec(), b"ng".to_vec()];
    /// endpoint.send_vectored_then(peer, Tag(1), parts, |_, sent| assert_eq!(sent.error(), None))?;
    /// assert_eq!(receiver.recv().unwrap()?.1, b"ping");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn recv_then(
        &self,
        wanted: impl Into<RecvOptions>,
        limit: usize,
        callback: impl FnOnce(&Self, Result<(Status, Vec<u8>)>) + Send + 'static,
    ) -> Result<CallbackId> {
        let callback = once(move |endpoint, done| callback(endpoint, done.and_then(message)));
        self.post_with(Owned::RecvVec(wanted.into(), limit), &mut Buffers::new(), callback)
    }

    /// Like [`SharedEndpoint::recv_then`], for each message in order until `callback` breaks or
    /// panics. The receive is posted again after each call, so a slow callback slows its senders.
    /// A slow sender holds up no other, as with [`RecvOptions::when_whole`].
    ///
    /// An error that concerns one message, such as `Truncated`, does not end it. A cancel, the
    /// endpoint's close and the loss of its one source do, with a last call that has the error.
    pub fn recv_each(
        &self,
        wanted: impl Into<RecvOptions>,
        limit: usize,
        mut callback: impl FnMut(&Self, Result<(Status, Vec<u8>)>) -> ControlFlow<()> + Send + 'static,
    ) -> Result<CallbackId> {
        let options = wanted.into();
        if terms(&options).is_claim {
            return Err(invalid("a claim is for one message; use `recv_then`"));
        }
        let options = if terms(&options).source.is_none() { options.when_whole() } else { options };
        let each =
            move |endpoint: &Self, done: Result<_>| callback(endpoint, done.and_then(message));
        self.post_with(Owned::RecvVec(options, limit), &mut Buffers::new(), Box::new(each))
    }

    /// Cancels a send as [`Worker::cancel`](tagwire_worker::Worker::cancel) does, or a receive at any stage:
    /// a message that its callback has not been given goes to the next receive. The callback's last
    /// call then has the error `Cancelled`. A cancel that comes too late changes nothing.
    pub fn cancel(&self, CallbackId(id): CallbackId) -> Result<()> {
        self.shared.visit(|hub| {
            let Some(posted) = hub.callbacks.posted.get_mut(&id) else { return Ok(()) };
            let op = posted.op;
            posted.is_retracted = matches!(posted.owned, Owned::RecvVec(..));
            if !posted.is_retracted {
                return hub.endpoint.cancel(op);
            }
            hub.retract(op);
            Ok(())
        })?
    }

    fn post_with(
        &self,
        owned: Owned<'static>,
        lent: &mut Buffers,
        callback: Callback,
    ) -> Result<CallbackId> {
        owned.check_non_blocking()?;
        // Taken only on success, since it must not be dropped under the lock.
        let mut callback = Some(callback);
        self.shared.visit(|hub| {
            hub.check_open()?;
            if hub.callbacks.runner.is_none() {
                let lent = Self { shared: Arc::clone(&self.shared), _keeps_open: None, ..*self };
                let builder = std::thread::Builder::new().name("tagwire-calls".into());
                let runner = builder.spawn(move || lent.run_callbacks()).map_err(|error| {
                    let text = format!("cannot start the thread for callbacks: {error}");
                    Error::new(ErrorKind::System, text)
                })?;
                hub.callbacks.runner = Some(runner);
            }
            let id = CallId::of_new_callback();
            let op = hub.lend(id, owned, lent)?;
            let posted = Posted { op, owned, is_retracted: false, callback: callback.take() };
            hub.callbacks.posted.insert(id, posted);
            Ok(CallbackId(id))
        })?
    }

    fn run_callbacks(&self) {
        let mut last_call = None;
        let wait = || self.shared.wait(WaitMode::Sleep, None, Hub::next_due).ok()??;
        while let Some(due) = last_call.or_else(wait) {
            last_call = self.call_back(due);
        }
    }

    /// Returns the last call of a persistent receive that cannot go on.
    fn call_back(&self, (mut callback, outcome, id): Due) -> Option<Due> {
        let kept = contain(move || {
            let goes_on = callback(self, outcome).is_continue() && id.is_some();
            goes_on.then_some(callback)
        });
        let id = id?;
        let last_call = self.shared.visit(|hub| match kept.flatten() {
            Some(callback) => hub.resume(id, callback),
            None => hub.callbacks.posted.remove(&id).and(None),
        });
        last_call.ok()?
    }
}

fn once(callback: impl FnOnce(&SharedEndpoint, Result<Completion>) + Send + 'static) -> Callback {
    let mut callback = Some(callback);
    Box::new(move |endpoint, done| {
        callback.take().expect("it breaks after one call")(endpoint, done);
        ControlFlow::Break(())
    })
}

/// The panic hook has reported a panic by the time that it is caught.
fn contain<T>(action: impl FnOnce() -> T) -> Option<T> {
    // A payload may panic in turn when it is dropped.
    catch_unwind(AssertUnwindSafe(action))
        .map_err(|payload| {
            catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(std::mem::forget)
        })
        .ok()
}
