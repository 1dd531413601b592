//! Wakes a sleeping runtime from another thread.

use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};
use tagwire_engine::Error;
use tagwire_transport::{Descriptor, Interest};

use crate::runtime::WAKER;
use crate::{Runtime, system_error};

/// Makes a worker's descriptor readable, from any thread.
#[derive(Clone, Debug)]
pub struct Waker(pub(crate) Arc<Descriptor>);

impl Waker {
    pub(crate) fn new() -> std::io::Result<Self> {
        Ok(Self(Arc::new(Descriptor::new(eventfd(
            0,
            EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
        )?))))
    }

    /// Ends the worker's present or next sleep, so that it looks at its condition again.
    pub fn wake(&self) {
        // A full count means that a wake-up is pending already.
        let _ = rustix::io::write(&*self.0, &1u64.to_ne_bytes());
    }

    pub(crate) fn drain(&self) {
        let _ = rustix::io::read(&*self.0, &mut [0; 8]);
    }
}

impl Runtime {
    /// A waker for this runtime.
    pub fn waker(&mut self) -> Result<Waker, Error> {
        if let Some(waker) = &self.waker {
            return Ok(waker.clone());
        }
        let failed = |error| system_error("make a waker", error);
        let waker = Waker::new().map_err(failed)?;
        self.poller.watcher(WAKER).watch(&*waker.0, 0, Interest::Read).map_err(failed)?;
        Ok(self.waker.insert(waker).clone())
    }
}
