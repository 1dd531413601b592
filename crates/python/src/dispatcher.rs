//! An endpoint's thread for callbacks, and for requests that nobody waits for. It is apart from the
//! progress thread, which so never waits for the GIL.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use pyo3::prelude::*;

use crate::fork::Origin;
use crate::loan::release_returned;
use crate::request::{Task, lock};

pub(crate) struct Dispatcher {
    pub(crate) origin: Origin,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    woken: VecDeque<Arc<Task>>,
    thread: Option<JoinHandle<()>>,
    is_running: bool,
    is_asleep: bool,
    /// The thread ends when it has nothing left to do.
    is_closed: bool,
}

impl Dispatcher {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { origin: Origin::here(), state: Mutex::default(), changed: Condvar::new() })
    }

    /// Makes sure of the thread, while a failure can still be reported.
    pub(crate) fn start(self: &Arc<Self>) -> std::io::Result<()> {
        self.start_locked(&mut lock(&self.state))
    }

    fn start_locked(self: &Arc<Self>, state: &mut State) -> std::io::Result<()> {
        if !state.is_running {
            let (builder, this) = (thread::Builder::new(), Arc::clone(self));
            let run = move || Python::try_attach(|py| this.run(py)).unwrap_or_default();
            state.thread = Some(builder.name("tagwire-python".into()).spawn(run)?);
            state.is_running = true;
        }
        Ok(())
    }

    pub(crate) fn push(self: &Arc<Self>, task: Arc<Task>) {
        let mut state = lock(&self.state);
        state.woken.push_back(task);
        let _only_after_a_close = self.start_locked(&mut state);
        if std::mem::take(&mut state.is_asleep) {
            drop(state);
            self.changed.notify_one();
        }
    }

    /// Waits for the last callbacks, unless one of them is the caller.
    pub(crate) fn close(&self, py: Python<'_>) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        let thread = state.thread.take_if(|it| it.thread().id() != thread::current().id());
        drop(state);
        self.changed.notify_one();
        let _panic_was_reported = thread.map(|thread| py.detach(|| thread.join()));
    }

    fn run(&self, py: Python<'_>) {
        while let Some(due) = py.detach(|| self.next_due()) {
            release_returned(py);
            for callback in due {
                if let Err(error) = callback.call0(py) {
                    error.write_unraisable(py, Some(callback.bind(py)));
                }
                if self.origin.is_inherited() {
                    return;
                }
            }
        }
    }

    /// Polls tasks until there is something to do with the GIL.
    fn next_due(&self) -> Option<Vec<Py<PyAny>>> {
        let (mut due, mut has_ended, mut woken) = (Vec::new(), false, VecDeque::new());
        while due.is_empty() && !has_ended {
            let mut state = lock(&self.state);
            while state.woken.is_empty() {
                if state.is_closed {
                    state.is_running = false;
                    return None;
                }
                state.is_asleep = true;
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
            std::mem::swap(&mut state.woken, &mut woken);
            drop(state);
            woken.drain(..).for_each(|task| has_ended |= task.dispatch(&mut due));
        }
        Some(due)
    }
}
