//! Why an endpoint cannot listen, or a setting or an address cannot be used.

use std::net::SocketAddr;

use tagwire_transport::SetupError;
use tagwire_types::{ErrorKind, Reason};

use crate::{AddressError, TransportSet};

/// Why an endpoint cannot listen, or a setting or an address cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An address is malformed or does not resolve.
    #[error(transparent)]
    Address(#[from] AddressError),
    /// No transport has this name.
    #[error("unknown transport `{0}`; the names are {names} and self, \
         and `tagwire info` shows any that needs a cargo feature", names = names())]
    UnknownTransport(String),
    /// A setting cannot be used. The text gives the cause and the remedy.
    #[error("{0}")]
    Setting(String),
    /// A service would let in anybody on the network.
    #[error(
        "listening on {0} without a key would let in anybody on the network; \
         set a shared key, listen on loopback, or allow unauthenticated callers explicitly"
    )]
    KeyRequired(SocketAddr),
    /// Something else listens there.
    #[error("cannot listen on {0}: the address is in use; choose another port, or 0 for any")]
    AddressInUse(SocketAddr),
    /// Every allowed port is taken. The text gives the remedy.
    #[error("{0}")]
    NoFreePort(String),
    /// A system call failed. The text gives the cause and the remedy.
    #[error("{0}")]
    System(String),
}

fn names() -> String {
    TransportSet::registered().to_string().replace(',', ", ")
}

impl From<SetupError> for Error {
    fn from(error: SetupError) -> Self {
        Self::System(error.to_string())
    }
}

impl From<Error> for tagwire_types::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Address(error) => return error.into(),
            Error::KeyRequired(_) => {
                return Self::because(ErrorKind::InvalidInput, Reason::KeyRequired, error);
            }
            Error::AddressInUse(_) | Error::NoFreePort(_) => ErrorKind::Busy,
            Error::System(_) => ErrorKind::System,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}

impl From<AddressError> for tagwire_types::Error {
    fn from(error: AddressError) -> Self {
        match error {
            AddressError::Unresolved { .. } => Self::new(ErrorKind::Unreachable, error),
            _ => Self::new(ErrorKind::InvalidInput, error),
        }
    }
}
