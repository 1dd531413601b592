//! Operations that go on after their call has returned.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tagwire::{Error, ErrorKind};

use crate::arguments::Timeout;
use crate::dispatcher::Dispatcher;
use crate::loan::release_returned;
use crate::outcome::{Outcome, deliver, raise};
use crate::peers::Names;
use crate::waiting::{ready, wait_for};

/// After a panic, which Python has seen as an exception, the rest must still be able to end.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A future that any thread may poll, and its own waker.
pub(crate) struct Task {
    stage: Mutex<Stage>,
    /// Apart, since a poll may wake.
    audience: Mutex<Audience>,
    dispatcher: Arc<Dispatcher>,
}

enum Stage {
    Running(Pin<Box<dyn Future<Output = Outcome> + Send>>),
    Ended(Outcome),
}

#[derive(Default)]
struct Audience {
    /// Since the last poll began.
    was_woken: bool,
    threads: Vec<Thread>,
    /// Called at the next wake-up. They poll by themselves, so a task that is cancelled first loses
    /// no message.
    on_wake: Vec<Py<PyAny>>,
    on_end: Vec<Py<PyAny>>,
    /// The dispatcher polls it until it ends.
    is_driven: bool,
    is_queued: bool,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut audience = lock(&self.audience);
        audience.was_woken = true;
        audience.threads.iter().for_each(Thread::unpark);
        let is_watched = audience.is_driven || !audience.on_wake.is_empty();
        if is_watched && !std::mem::replace(&mut audience.is_queued, true) {
            self.dispatcher.push(Arc::clone(self));
        }
    }
}

impl Task {
    /// Returns whether it has ended.
    fn poll(self: &Arc<Self>) -> bool {
        let mut stage = lock(&self.stage);
        let Stage::Running(future) = &mut *stage else { return true };
        lock(&self.audience).was_woken = false;
        let waker = Waker::from(Arc::clone(self));
        let Some(outcome) = ready(future.as_mut().poll(&mut Context::from_waker(&waker))) else {
            return false;
        };
        *stage = Stage::Ended(outcome);
        self.wake_by_ref();
        true
    }

    /// The dispatcher's turn. Adds the callbacks that are due, and returns whether it has ended.
    pub(crate) fn dispatch(self: &Arc<Self>, due: &mut Vec<Py<PyAny>>) -> bool {
        let mut audience = lock(&self.audience);
        audience.is_queued = false;
        due.append(&mut audience.on_wake);
        let is_driven = audience.is_driven;
        drop(audience);
        let has_ended = is_driven && self.poll();
        if has_ended {
            let mut audience = lock(&self.audience);
            audience.is_driven = false;
            due.append(&mut audience.on_end);
        }
        has_ended
    }

    fn drive(self: &Arc<Self>, on_end: Option<Py<PyAny>>) -> PyResult<()> {
        self.dispatcher.start()?;
        let mut audience = lock(&self.audience);
        audience.on_end.extend(on_end);
        if !std::mem::replace(&mut audience.is_driven, true) {
            drop(audience);
            self.wake_by_ref();
        }
        Ok(())
    }
}

/// What a `tagwire.Request` holds. If it is dropped, its operation still runs to the end.
#[pyclass(frozen, module = "tagwire._native")]
pub(crate) struct Operation {
    task: Arc<Task>,
    names: Arc<Names>,
}

impl Operation {
    pub(crate) fn start(
        py: Python<'_>,
        dispatcher: &Arc<Dispatcher>,
        names: &Arc<Names>,
        future: impl Future<Output = Outcome> + Send + 'static,
    ) -> PyResult<Py<PyAny>> {
        let (dispatcher, names) = (Arc::clone(dispatcher), Arc::clone(names));
        let stage = Mutex::new(Stage::Running(Box::pin(future)));
        let task = Arc::new(Task { stage, audience: Mutex::default(), dispatcher });
        let operation = Self { task, names };
        operation.test(py)?;
        operation.into_py_any(py)
    }

    fn task(&self) -> PyResult<&Arc<Task>> {
        self.task.dispatcher.origin.check().map(|()| &self.task).map_err(raise)
    }
}

#[pymethods]
impl Operation {
    /// Makes progress once, and returns whether it has ended.
    fn test(&self, py: Python<'_>) -> PyResult<bool> {
        let has_ended = self.task()?.poll();
        release_returned(py);
        Ok(has_ended)
    }

    /// Returns whether it has ended in time.
    fn wait(&self, py: Python<'_>, timeout: Timeout) -> PyResult<bool> {
        Ok(first_ended(py, &[self], timeout)?.is_some())
    }

    /// The value or the exception of one that has ended.
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let outcome = match &*lock(&self.task()?.stage) {
            Stage::Ended(outcome) => outcome.clone(),
            Stage::Running(_) => Err(Error::fixed(ErrorKind::TimedOut, "the request goes on")),
        };
        release_returned(py);
        deliver(py, &self.names, outcome)
    }

    /// Ends it unless a poll has seen its end, and returns whether it did.
    fn cancel(&self, py: Python<'_>) -> PyResult<bool> {
        let task = self.task()?;
        let was_running = py.detach(|| {
            let mut stage = lock(&task.stage);
            let is_running = matches!(*stage, Stage::Running(_));
            if is_running {
                *stage = Stage::Ended(Err(Error::fixed(ErrorKind::Cancelled, "it was cancelled")));
                task.wake_by_ref();
            }
            is_running
        });
        release_returned(py);
        Ok(was_running)
    }

    /// Has the dispatcher call `callback` once `test` may give another answer. Returns false in its
    /// place if that is so already.
    fn on_wake(&self, callback: Py<PyAny>) -> PyResult<bool> {
        self.task()?.dispatcher.start()?;
        let mut audience = lock(&self.task.audience);
        if audience.was_woken {
            return Ok(false);
        }
        audience.on_wake.push(callback);
        Ok(true)
    }

    /// Has the dispatcher call `callback` once it has ended.
    fn on_end(&self, callback: Py<PyAny>) -> PyResult<()> {
        self.task()?.drive(Some(callback))
    }
}

/// The index of one that has ended; `None` once the time is up.
#[pyfunction]
pub(crate) fn wait_any(
    py: Python<'_>,
    operations: Vec<Py<Operation>>,
    timeout: Timeout,
) -> PyResult<Option<usize>> {
    first_ended(py, &Vec::from_iter(operations.iter().map(Py::get)), timeout)
}

fn first_ended(py: Python<'_>, all: &[&Operation], timeout: Timeout) -> PyResult<Option<usize>> {
    all.iter().try_for_each(|operation| operation.task().map(drop))?;
    let look = || all.iter().position(|operation| operation.task.poll());
    if let Some(index) = look() {
        return Ok(Some(index));
    }
    let this = thread::current();
    all.iter().for_each(|operation| lock(&operation.task.audience).threads.push(this.clone()));
    let ended = wait_for(py, timeout.0, look);
    for operation in all {
        // One only: this may be a signal's handler, inside another wait of the thread's.
        let threads = &mut lock(&operation.task()?.audience).threads;
        threads.iter().position(|it| it.id() == this.id()).map(|at| threads.swap_remove(at));
    }
    ended
}

impl Drop for Operation {
    fn drop(&mut self) {
        if self.task.dispatcher.origin.is_inherited() {
            return std::mem::forget(Arc::clone(&self.task));
        }
        if !self.task.poll() {
            // Without a thread it keeps its memory, or is cancelled.
            let _no_thread = self.task.drive(None);
        }
        Python::try_attach(release_returned);
    }
}
