//! Settings.

use std::fmt;

/// When long messages move by cross-memory attach (CMA): straight between two processes, with
/// `process_vm_readv` and `process_vm_writev`.
///
/// ```
/// use tagwire_transport_shm::{CmaMode, Config};
///
/// assert_eq!(Config::default().cma_mode(CmaMode::Never), Config::default().cross_memory_attach(false));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CmaMode {
    /// For the longest messages, and for any whose sender computes.
    #[default]
    Auto,
    /// For every message over 16 KiB. That takes less processor time where the kernel copies fast, but
    /// a send then waits for its receiver to make progress.
    Always,
    /// Not at all. A refusal by the kernel is handled without this; choose it where a seccomp filter
    /// kills the caller instead of returning an error.
    Never,
}

impl fmt::Display for CmaMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Always => "always",
            Self::Never => "never",
        })
    }
}

/// Settings of a [`Shm`](crate::Shm). The two ends of a link need not agree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    pub(crate) cma: CmaMode,
}

impl Config {
    /// When long messages move by cross-memory attach.
    #[must_use]
    #[doc(alias("CMA", "zero-copy"))]
    pub fn cma_mode(mut self, mode: CmaMode) -> Self {
        self.cma = mode;
        self
    }

    /// Whether they may at all. On by default; off is [`CmaMode::Never`].
    #[must_use]
    pub fn cross_memory_attach(self, allowed: bool) -> Self {
        match (allowed, self.cma) {
            (false, _) => self.cma_mode(CmaMode::Never),
            (true, CmaMode::Never) => self.cma_mode(CmaMode::Auto),
            (true, _) => self,
        }
    }

    /// [`CmaMode::Always`], unless cross-memory attach is turned off.
    #[doc(hidden)]
    #[must_use]
    pub fn always_offer(self) -> Self {
        if self.cma == CmaMode::Never { self } else { self.cma_mode(CmaMode::Always) }
    }
}
