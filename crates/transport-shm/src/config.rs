//! Settings.

/// Settings of a [`Shm`](crate::Shm). The two ends of a link need not agree.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    pub(crate) cross_memory_attach: bool,
    pub(crate) always_offer: bool,
}

impl Config {
    /// Whether large messages may move by `process_vm_readv` and `process_vm_writev`. On by default.
    ///
    /// A refusal by the kernel is handled without this. Turn it off where a seccomp filter kills
    /// the caller instead of returning an error.
    #[must_use]
    #[doc(alias("CMA", "zero-copy"))]
    pub fn cross_memory_attach(mut self, allowed: bool) -> Self {
        self.cross_memory_attach = allowed;
        self
    }

    /// For tests: offers every message, also where frames are faster.
    #[doc(hidden)]
    #[must_use]
    pub fn always_offer(mut self) -> Self {
        self.always_offer = true;
        self
    }
}

impl Default for Config {
    fn default() -> Self {
        Self { cross_memory_attach: true, always_offer: false }
    }
}
