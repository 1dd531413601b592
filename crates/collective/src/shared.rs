//! A group on a shared endpoint.

use std::borrow::BorrowMut;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tagwire::{Address, Error, ErrorKind, Result, SharedEndpoint};

use crate::driver::Handle;
use crate::host::Host;
use crate::{Agreement, Collective, Group, Ranks, SharedRequest, membership};

type Callback = Box<dyn FnOnce() + Send>;

/// A [`Group`] on a [`SharedEndpoint`], whose thread carries operations on while the program
/// computes. Any thread or task can use a clone, but the order of its calls must be the same on
/// every rank; give each thread a [duplicate](SharedGroup::duplicate).
///
/// ```
/// use tagwire_collective::{Op, SharedGroup, all_reduce};
///
/// let endpoint = tagwire::SharedEndpoint::open()?;
/// let group = SharedGroup::new(&endpoint, &[endpoint.address()?], None)?;
/// let summing = group.start(all_reduce(vec![1.0f32; 1000], Op::Sum));
/// // Compute, and then wait or await.
/// let sum = futures_lite::future::block_on(async { summing.await })?.into_vec::<f32>()?;
/// assert_eq!(sum[0], group.size() as f32);
/// # Ok::<(), tagwire::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SharedGroup {
    pub(crate) handle: Arc<Handle>,
    pub(crate) endpoint: SharedEndpoint,
    /// To the thread that runs callbacks, once there has been one.
    callbacks: Arc<Mutex<Option<Sender<Callback>>>>,
}

impl SharedGroup {
    /// As [`Group::new`].
    pub fn new(
        endpoint: &SharedEndpoint,
        addresses: &[Address],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Self> {
        let handle =
            membership::form(&mut &*endpoint, endpoint.endpoint_id(), addresses, timeout.into())?;
        Ok(Group(handle).share(endpoint))
    }

    /// As [`Group::enter`].
    pub fn enter(endpoint: &SharedEndpoint, timeout: impl Into<Option<Duration>>) -> Result<Self> {
        let handle = membership::enter(&mut &*endpoint, endpoint.endpoint_id(), timeout.into())?;
        Ok(Group(handle).share(endpoint))
    }

    /// Its endpoint.
    pub fn endpoint(&self) -> &SharedEndpoint {
        &self.endpoint
    }

    /// As [`Group::run`].
    pub fn run<'a>(&self, mut operation: impl BorrowMut<Collective<'a>>) -> Result<()> {
        (&self.endpoint).run(&self.handle, operation.borrow_mut())
    }

    /// Starts an operation that owns its memory. Its errors all come from the request.
    #[doc(alias("async", "non-blocking"))]
    pub fn start(&self, operation: Collective<'static>) -> SharedRequest {
        SharedRequest::start(self, operation)
    }

    /// As [`Group::split`].
    pub fn split(
        &self,
        color: u64,
        key: i64,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Self> {
        self.sibling(membership::split(
            &mut &self.endpoint,
            &self.handle,
            (color, key),
            timeout.into(),
        ))
    }

    /// As [`Group::duplicate`].
    pub fn duplicate(&self, timeout: impl Into<Option<Duration>>) -> Result<Self> {
        self.split(0, 0, timeout)
    }

    /// As [`Group::abort`]. It ends other threads' calls too.
    pub fn abort(&self) -> Result<()> {
        (&self.endpoint).visit(|driver, port| driver.abort(port, &self.handle))?
    }

    /// As [`Group::agree`].
    pub fn agree(&self, yes: bool, timeout: impl Into<Option<Duration>>) -> Result<Agreement> {
        Ok(membership::agree(&mut &self.endpoint, &self.handle, yes, timeout.into())?.1)
    }

    /// As [`Group::shrink`].
    pub fn shrink(&self, timeout: impl Into<Option<Duration>>) -> Result<Self> {
        self.sibling(membership::shrink(&mut &self.endpoint, &self.handle, timeout.into()))
    }

    /// As [`Group::admit`].
    pub fn admit(
        &self,
        newcomers: &[Address],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Self> {
        self.sibling(membership::admit(
            &mut &self.endpoint,
            &self.handle,
            newcomers,
            timeout.into(),
        ))
    }

    fn sibling(&self, handle: Result<Arc<Handle>>) -> Result<Self> {
        Ok(Group(handle?).share(&self.endpoint))
    }

    /// Runs `callback` on the group's thread, which ends with the group's last handle.
    pub(crate) fn defer(&self, callback: Callback) -> Result<()> {
        let mut callbacks = self.callbacks.lock().unwrap_or_else(PoisonError::into_inner);
        if callbacks.is_none() {
            let (sender, due) = mpsc::channel::<Callback>();
            let run = || due.into_iter().for_each(|it| drop(catch_unwind(AssertUnwindSafe(it))));
            std::thread::Builder::new().name("tagwire-group".into()).spawn(run).map_err(
                |error| {
                    Error::new(
                        ErrorKind::System,
                        format!("cannot start a thread for callbacks: {error}"),
                    )
                },
            )?;
            *callbacks = Some(sender);
        }
        let _it_outlives_its_sender = callbacks.as_ref().map(|sender| sender.send(callback));
        Ok(())
    }
}

impl Group {
    /// The same group, once its endpoint has become `endpoint` by [`SharedEndpoint::new`].
    pub fn share(self, endpoint: &SharedEndpoint) -> SharedGroup {
        SharedGroup { handle: self.0, endpoint: endpoint.clone(), callbacks: Arc::default() }
    }
}

impl Deref for SharedGroup {
    type Target = Ranks;

    #[inline]
    fn deref(&self) -> &Ranks {
        &self.handle.ranks
    }
}
