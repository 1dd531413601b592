//! Reaching the worker's task, and waiting for its news. This is for `tagwire-collective`.

use std::future::poll_fn;
use std::time::Duration;

use tagwire_runtime::Patience;
use tagwire_worker::{EndpointId, Result, Worker};

use crate::SharedEndpoint;
use crate::call::{Call, Ending};
use crate::hub::{Hub, Interest};

#[doc(hidden)]
impl SharedEndpoint {
    /// The endpoint's name in its worker.
    pub fn endpoint_id(&self) -> EndpointId {
        self.id
    }

    /// Runs `action` under the lock, after a close too.
    ///
    /// # Safety
    /// `action` must not wait, replace the worker, or let code of the user's reach it.
    pub unsafe fn visit_worker<T>(&self, action: impl FnOnce(&mut Worker) -> T) -> Result<T> {
        self.shared.visit(|hub| action(&mut hub.endpoint))
    }

    /// Waits for what `find` finds, which can change only when the task has news.
    ///
    /// # Safety
    /// As for [`SharedEndpoint::visit_worker`].
    pub unsafe fn watch_task<T>(
        &self,
        timeout: Option<Duration>,
        mut find: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Result<T> {
        self.watch(Interest::Task, timeout, |hub| find(&mut hub.endpoint).map(Ok))
    }

    /// Like [`SharedEndpoint::watch_task`].
    ///
    /// # Safety
    /// As for [`SharedEndpoint::visit_worker`].
    pub async unsafe fn watch_task_async<T>(
        &self,
        mut find: impl FnMut(&mut Worker) -> Option<T>,
    ) -> Result<T> {
        let mut call = Call::new(&self.shared, Ending::Cancel, false);
        let mut look = |hub: &mut Hub, waker| {
            call.watch(hub, (Interest::Task, waker), |hub| find(&mut hub.endpoint).map(Ok))
        };
        let mut spin = Patience::default();
        poll_fn(|context| self.shared.poll(&mut spin, context, &mut look)).await?
    }
}
