//! Blocking a Python thread without the GIL, so that a signal can interrupt it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tagwire::internal::Patience;

use crate::loan::release_returned;

/// How often a waiting thread lets the interpreter run its signal handlers.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

thread_local! {
    /// When this thread's call next does so.
    static NEXT_CHECK: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What a handler has raised.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

fn is_interrupted() -> bool {
    let now = Instant::now();
    let next_check = NEXT_CHECK.get();
    if next_check.is_some_and(|at| now < at) {
        return false;
    }
    let handle_signals = || Python::try_attach(|py| py.check_signals().err()).flatten();
    let raised = next_check.and_then(|_| RAISED.take().or_else(handle_signals));
    let is_interrupted = raised.is_some();
    NEXT_CHECK.set(Some(if is_interrupted { now } else { now + SIGNAL_INTERVAL }));
    if is_interrupted {
        RAISED.set(raised);
    }
    is_interrupted
}

/// Makes a shared endpoint's blocking call. If a signal's handler raises, it ends as at a timeout.
#[inline]
pub(crate) fn blocking<T: Send>(py: Python<'_>, call: impl FnOnce() -> T + Send) -> PyResult<T> {
    let result = py.detach(|| Patience::interruptible(is_interrupted, call));
    let raised = NEXT_CHECK.take().and_then(|_| RAISED.take());
    release_returned(py);
    raised.map_or(Ok(result), Err)
}

/// Calls `look` now, and whenever this thread is unparked. `None` once the time is up.
pub(crate) fn wait_for<T: Send>(
    py: Python<'_>,
    timeout: Option<Duration>,
    mut look: impl FnMut() -> Option<T> + Send,
) -> PyResult<Option<T>> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    blocking(py, move || {
        loop {
            let found = look();
            if found.is_some() || is_interrupted() {
                return found;
            }
            let left = |at: Instant| at.checked_duration_since(Instant::now());
            thread::park_timeout(
                deadline.map_or(Some(SIGNAL_INTERVAL), left)?.min(SIGNAL_INTERVAL),
            );
        }
    })
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `future` to its end. If a signal's handler raises, the future is dropped.
pub(crate) fn block_on<T: Send>(
    py: Python<'_>,
    future: impl Future<Output = T> + Send,
) -> PyResult<T> {
    let (waker, mut future) = (Waker::from(Arc::new(Unparker(thread::current()))), pin!(future));
    let look = || ready(future.as_mut().poll(&mut Context::from_waker(&waker)));
    Ok(wait_for(py, None, look)?.expect("it has no timeout"))
}

pub(crate) fn ready<T>(poll: Poll<T>) -> Option<T> {
    match poll {
        Poll::Ready(found) => Some(found),
        Poll::Pending => None,
    }
}

/// Runs a call that cannot be interrupted on a thread of its own, which an interrupt leaves behind.
pub(crate) fn on_thread<T: Send + 'static>(
    py: Python<'_>,
    call: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let ((sender, receiver), caller) = (mpsc::channel(), thread::current());
    thread::Builder::new().name("tagwire-join".into()).spawn(move || {
        let _interrupted = sender.send(catch_unwind(AssertUnwindSafe(call)));
        caller.unpark();
    })?;
    let ended = wait_for(py, None, move || receiver.try_recv().ok())?;
    Ok(ended.expect("it has no timeout").unwrap_or_else(|panic| resume_unwind(panic)))
}
