//! Telling a forked child what it has inherited: locks that may be taken, and no threads.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::prelude::*;
use tagwire::{Error, ErrorKind};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// For `os.register_at_fork`, in the child.
#[pyfunction]
pub(crate) fn after_fork() {
    FORKS.fetch_add(1, Relaxed);
}

/// The process that made an object.
#[derive(Clone, Copy)]
pub(crate) struct Origin(u32);

impl Origin {
    pub(crate) fn here() -> Self {
        Self(FORKS.load(Relaxed))
    }

    pub(crate) fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }

    pub(crate) fn check(self) -> Result<(), Error> {
        let text = "this belongs to the parent process; a forked child opens its own endpoint";
        if self.is_inherited() { Err(Error::fixed(ErrorKind::InvalidInput, text)) } else { Ok(()) }
    }
}
