//! Why a link could not start, or ended.

use std::fmt::Display;

/// Why a link ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LinkError {
    /// The peer's end is gone: it closed, exited or was killed.
    #[error("its end of the connection is gone")]
    Ended,
    /// The network or the local system failed. The text gives the cause and the remedy.
    #[error("{0}")]
    Broken(String),
    /// The peer sent something that no correct peer sends.
    #[error("{0}")]
    Protocol(String),
}

impl LinkError {
    /// What an error from reading or writing a link's socket means for the link.
    #[cold]
    pub fn from_socket(error: impl Into<std::io::Error>) -> Self {
        let error = error.into();
        match error.raw_os_error() {
            Some(libc::ECONNRESET | libc::EPIPE) => Self::Ended,
            Some(libc::ETIMEDOUT | libc::EHOSTUNREACH | libc::ENETUNREACH | libc::EHOSTDOWN) => {
                Self::Broken(format!(
                    "its host stopped answering: {error}; check that host and the network"
                ))
            }
            _ => Self::Broken(format!("its socket failed: {error}")),
        }
    }
}

/// Why a transport cannot be used, at all or for one peer. The text gives the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

impl SetupError {
    /// An error with this explanation.
    pub fn new(reason: impl Display) -> Self {
        Self(reason.to_string())
    }

    /// A system call failed while trying to do `action`. Names the limit if one was reached.
    pub fn system(action: &str, error: impl Into<std::io::Error>) -> Self {
        let error = error.into();
        let remedy = match error.raw_os_error() {
            Some(libc::EMFILE) => {
                let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
                let limit = limit.current.unwrap_or(u64::MAX);
                format!(
                    "; the descriptor limit (RLIMIT_NOFILE) is {limit}, raise it with `ulimit -n`"
                )
            }
            Some(libc::ETOOMANYREFS) => "; this user's processes have more descriptors in flight \
                than RLIMIT_NOFILE allows, raise it with `ulimit -n`"
                .into(),
            Some(libc::ENFILE) => "; raise the system's descriptor limit, fs.file-max".into(),
            _ => String::new(),
        };
        Self(format!("cannot {action}: {error}{remedy}"))
    }
}
