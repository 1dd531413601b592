//! libfabric's error codes, and what tagwire's errors become.

use std::ffi::c_int;
use std::io::Write;

use tagwire::{Error, ErrorKind};

use crate::abi::*;

/// A positive `FI_E*` code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Errno(pub(crate) c_int);

pub(crate) type Result<T, E = Errno> = std::result::Result<T, E>;

/// Fails with `code` unless `holds`.
#[inline(always)]
pub(crate) fn require(holds: bool, code: c_int) -> Result<()> {
    if holds { Ok(()) } else { Err(Errno(code)) }
}

/// Fails if `flags` has any but the `known` ones.
#[inline(always)]
pub(crate) fn require_flags(flags: u64, known: u64) -> Result<()> {
    require(flags & !known == 0, FI_EBADFLAGS)
}

impl Errno {
    pub(crate) fn of(error: &Error) -> Self {
        Self(match error.kind() {
            ErrorKind::TryAgain => FI_EAGAIN,
            ErrorKind::Unreachable => FI_EHOSTUNREACH,
            ErrorKind::PeerFailed => FI_ECONNRESET,
            ErrorKind::PeerClosed => FI_ESHUTDOWN,
            ErrorKind::Protocol | ErrorKind::Withdrawn => FI_EREMOTEIO,
            ErrorKind::Aborted => FI_ECONNABORTED,
            ErrorKind::Truncated => FI_ETRUNC,
            ErrorKind::Cancelled => FI_ECANCELED,
            ErrorKind::TimedOut => FI_ETIMEDOUT,
            ErrorKind::UnknownKey => FI_EKEYREJECTED,
            ErrorKind::OutOfRange | ErrorKind::Denied => FI_EACCES,
            ErrorKind::InvalidInput => FI_EINVAL,
            ErrorKind::Busy => FI_EBUSY,
            ErrorKind::Unavailable => FI_ENODEV,
            ErrorKind::System => FI_EIO,
            _ => FI_EOTHER,
        })
    }

    /// For a failure to set up, whose remedy a code cannot carry and no queue can show.
    pub(crate) fn announced(error: Error) -> Self {
        let _ = std::io::stderr().write_all(format!("tagwire error: {error}\n").as_bytes());
        Self::of(&error)
    }
}

impl From<Error> for Errno {
    #[cold]
    fn from(error: Error) -> Self {
        Self::of(&error)
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(error: rustix::io::Errno) -> Self {
        Self(error.raw_os_error())
    }
}
