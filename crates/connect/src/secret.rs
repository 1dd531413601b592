//! Secrets, keys, and the public identities that derive from them.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};
use tagwire_transport::SetupError;

use crate::Error;

/// The key that a service and its clients share.
///
/// It is not stretched, so a recorded handshake lets a short one be guessed: use random bytes.
#[derive(Clone)]
pub struct Key(pub(crate) [u8; 32]);

impl Key {
    /// A key made from any bytes, except none.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.is_empty() {
            return Err(Error::Setting("the shared key is empty; give a long random one".into()));
        }
        Ok(Self(derive("tagwire key", &[bytes])))
    }
}

impl FromStr for Key {
    type Err = Error;

    /// A key made from the text without its surrounding white space.
    fn from_str(text: &str) -> Result<Self, Error> {
        Self::from_bytes(text.trim().as_bytes())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// The random part of a run address. Holding it is the permission to connect.
#[derive(Clone, Copy)]
pub struct Secret(pub(crate) [u8; 16]);

impl Secret {
    /// The public name of the endpoint with this secret.
    pub fn identity(&self) -> Identity {
        Identity(derive("tagwire identity", &[&self.0]))
    }

    pub(crate) fn of_context(self, index: u16) -> Self {
        match index {
            0 => self,
            _ => Self(derive("tagwire context", &[&self.0, &index.to_le_bytes()])),
        }
    }
}

impl From<[u8; 16]> for Secret {
    fn from(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// The public name of one run of one endpoint.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Identity(pub(crate) [u8; 16]);

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The first `N` bytes of a hash that is particular to `purpose`.
pub(crate) fn derive<const N: usize>(purpose: &str, parts: &[&[u8]]) -> [u8; N] {
    let start = Sha256::new().chain_update(purpose).chain_update([0]);
    let hash = parts.iter().fold(start, |hash, part| hash.chain_update(part)).finalize();
    std::array::from_fn(|index| hash[index])
}

pub(crate) fn random() -> Result<[u8; 16], SetupError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| SetupError::new(format_args!("cannot get random bytes: {error}")))?;
    Ok(bytes)
}
