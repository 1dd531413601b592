//! Failures, put so that the user knows what to do.

use std::io;

use rustix::process::{Resource, getrlimit};
use tagwire_transport::{LinkError, SetupError};

use crate::adapter::Adapter;
use crate::sys::status;

/// For a call that locks memory, as registering and making any queue do.
#[cold]
pub(crate) fn locking(action: &str, error: io::Error) -> SetupError {
    match (error.raw_os_error(), getrlimit(Resource::Memlock).current) {
        (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => SetupError::new(format!(
            "cannot {action}: {error}; the locked-memory limit (RLIMIT_MEMLOCK) is {} KiB, raise \
             it with `ulimit -l unlimited` or in limits.conf",
            limit >> 10
        )),
        _ => SetupError::system(action, error),
    }
}

/// For a work request that failed with `code`.
#[cold]
pub(crate) fn completion(adapter: &Adapter, code: status::Type, vendor: u32) -> LinkError {
    let cause = match code {
        status::IBV_WC_RETRY_EXC_ERR => {
            "the peer's adapter stopped answering and the retries ran out; check its port, the \
             switches, and that both ends use the same network and MTU"
        }
        status::IBV_WC_REM_INV_REQ_ERR
        | status::IBV_WC_REM_ACCESS_ERR
        | status::IBV_WC_REM_OP_ERR => "the peer's adapter refused a message; see its kernel log",
        _ => "the adapter could not move a message; see the kernel log",
    };
    broken(adapter, &format!("{cause} (status {code}, vendor code {vendor:#x})"))
}

/// Blames the port instead of `cause` if it is down.
#[cold]
pub(crate) fn broken(adapter: &Adapter, cause: &str) -> LinkError {
    let port = &adapter.choice.port;
    LinkError::Broken(match adapter.device.port(port.number) {
        Ok(now) if !now.active => {
            format!("{port} is down; check its cable, interface and switch, then connect again")
        }
        _ => format!("on {port}, {cause}"),
    })
}
