//! Operations that are under way.

use std::cell::UnsafeCell;
use std::convert::identity;
use std::fmt;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use tagwire::internal::with_task;
use tagwire::{Error, ErrorKind, Result, Worker};

use crate::driver::{Driver, Handle};
use crate::host::Host;
use crate::{Collective, SharedGroup};

/// An operation that the driver and a request keep alive together.
#[derive(Debug)]
pub(crate) struct Held(UnsafeCell<Collective<'static>>);

// SAFETY: only the driver reaches it while it is shared, and an operation is `Send`.
unsafe impl Sync for Held {}

/// What a request gives: the operation with its memory, which can be taken out or used again.
type Outcome = Result<Collective<'static>, Failed>;

/// An operation was refused, or has failed.
pub struct Failed(Box<(Error, Option<Collective<'static>>)>);

impl Failed {
    /// Why.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The operation with its memory. `None` if it was waited for with another endpoint, or in a
    /// forked child.
    pub fn into_operation(self) -> Option<Collective<'static>> {
        self.0.1
    }
}

// SAFETY: `&self` reaches only the error.
unsafe impl Sync for Failed {}

impl From<Failed> for Error {
    fn from(failed: Failed) -> Self {
        failed.0.0
    }
}

impl fmt::Debug for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl std::error::Error for Failed {}

/// An operation from [`Group::start`](crate::Group::start). If this is dropped, the operation still
/// goes on, since the other ranks depend on it, and its memory is freed at its end.
#[derive(Debug)]
#[must_use = "an operation may fail"]
pub struct Request {
    group: Arc<Handle>,
    number: Result<u64>,
    held: Arc<Held>,
}

impl Request {
    pub(crate) fn start(
        host: &mut impl Host,
        group: &Arc<Handle>,
        operation: Collective<'static>,
    ) -> Self {
        let held = Arc::new(Held(UnsafeCell::new(operation)));
        host.keep_up();
        let submitted = host.visit(|driver, port| {
            let operation = NonNull::from(&held.0).cast();
            // SAFETY: the driver keeps it alive, and a request takes it only as its last owner.
            let number = unsafe {
                driver.submit(port, group, (operation, Some(Arc::clone(&held))), |_| None)
            };
            driver.attend(port);
            number
        });
        Self { group: Arc::clone(group), number: submitted.and_then(identity), held }
    }

    /// Makes progress without waiting, and returns whether the operation has ended.
    pub fn test(&self, endpoint: &mut Worker) -> bool {
        self.wait_for(endpoint, Duration::ZERO)
    }

    /// Waits at most this long, and returns whether the operation has ended. If not, it goes on.
    pub fn wait_for(&self, endpoint: &mut Worker, timeout: Duration) -> bool {
        self.has_ended(endpoint, timeout)
    }

    /// Waits for its end.
    pub fn wait(self, endpoint: &mut Worker) -> Result<Collective<'static>, Failed> {
        self.finish(endpoint)
    }

    fn outcome(&self, driver: &mut Driver) -> Option<Result<()>> {
        match &self.number {
            Ok(number) => driver.outcome(&self.group, *number),
            Err(error) => Some(Err(error.clone())),
        }
    }

    fn has_ended(&self, host: &mut impl Host, timeout: Duration) -> bool {
        let waited = host.wait(Some(timeout), |driver, _| self.outcome(driver));
        !waited.is_err_and(|error| error.kind() == ErrorKind::TimedOut)
    }

    fn finish(self, host: &mut impl Host) -> Outcome {
        let waited = host.wait(None, |driver, _| self.outcome(driver));
        self.conclude(host, waited)
    }

    fn conclude(self, host: &mut impl Host, waited: Result<Result<()>>) -> Outcome {
        // A wait fails once its endpoint is closed, though the operation may have succeeded before.
        let outcome = waited.unwrap_or_else(|error| {
            host.visit(|driver, _| self.outcome(driver)).ok().flatten().unwrap_or(Err(error))
        });
        match (outcome, Arc::into_inner(self.held).map(|held| held.0.into_inner())) {
            (Ok(()), operation) => Ok(operation.expect("the driver lets go at its end")),
            (Err(error), operation) => Err(Failed(Box::new((error, operation)))),
        }
    }
}

/// An operation from [`SharedGroup::start`], to wait for, to `.await` on any executor or to give a
/// callback. If it or its future is dropped, the operation still goes on.
#[derive(Debug)]
#[must_use = "an operation may fail"]
pub struct SharedRequest {
    request: Request,
    group: SharedGroup,
}

impl SharedRequest {
    pub(crate) fn start(group: &SharedGroup, operation: Collective<'static>) -> Self {
        let request = Request::start(&mut &group.endpoint, &group.handle, operation);
        Self { request, group: group.clone() }
    }

    /// Whether the operation has ended.
    pub fn test(&self) -> bool {
        (&self.group.endpoint).visit(|driver, _| self.request.outcome(driver)) != Ok(None)
    }

    /// As [`Request::wait_for`].
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.request.has_ended(&mut &self.group.endpoint, timeout)
    }

    /// Waits for its end.
    pub fn wait(self) -> Result<Collective<'static>, Failed> {
        self.request.finish(&mut &self.group.endpoint)
    }

    /// Calls `callback` at its end. A group's callbacks run on a thread of their own, in the order
    /// that they were given, and may use the group. This fails only if that thread cannot start.
    ///
    /// ```
    /// # use tagwire_collective::*;
    /// # let endpoint = tagwire::SharedEndpoint::open()?;
    /// # let group = SharedGroup::new(&endpoint, &[endpoint.address()?], None)?;
    /// let (done, outcomes) = std::sync::mpsc::channel();
    /// let bytes = tagwire::Buffer::from(vec![0u8; 64]);
    /// let mean = all_reduce(bytes, Op::Average).element(Element::Bf16);
    /// group.start(mean).then(move |outcome| drop(done.send(outcome)))?;
    /// let (data, _) = outcomes.recv().unwrap()?.into_buffers();
    /// assert_eq!(data.unwrap().len(), 64);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn then(
        self,
        callback: impl FnOnce(Result<Collective<'static>, Failed>) + Send + 'static,
    ) -> Result<()> {
        self.group.clone().defer(Box::new(move || callback(self.wait())))
    }
}

impl IntoFuture for SharedRequest {
    type Output = Result<Collective<'static>, Failed>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let Self { request, group } = self;
            let find = |worker: &mut Worker| with_task(worker, |driver, _| request.outcome(driver));
            // SAFETY: it only looks at the driver.
            let waited = unsafe { group.endpoint.watch_task_async(find) }.await;
            request.conclude(&mut &group.endpoint, waited)
        })
    }
}
