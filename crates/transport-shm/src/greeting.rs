//! The bytes of a greeting. With them travel the inbox, the doorbell and, if there is one, a pidfd.

use tagwire_ring::spsc::FORMAT_VERSION;
use tagwire_transport::SetupError;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::layout::VERSION;

const MAGIC: [u8; 4] = *b"twsm";

/// The front of a greeting of any version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Format {
    magic: [u8; 4],
    version: u16,
    ring_version: u16,
}

const FORMAT: Format =
    Format { magic: MAGIC, version: VERSION, ring_version: FORMAT_VERSION as u16 };

/// What one end says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Hello {
    /// Its number for the link, which names the bit of its doorbell to ring and the mark to set.
    pub(crate) bit: u32,
    pub(crate) pid: i32,
    /// The inode of the namespace in which `pid` holds, or 0 if unknown.
    pub(crate) pid_namespace: u64,
    /// Where its private memory holds `cookie`, or 0 if it allows no cross-memory attach.
    pub(crate) cookie_address: u64,
    pub(crate) cookie: u64,
}

impl Hello {
    pub(crate) fn encode(&self) -> Vec<u8> {
        [FORMAT.as_bytes(), self.as_bytes()].concat()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, SetupError> {
        let malformed = || SetupError::new("the peer's shared-memory greeting is malformed");
        let (format, rest) = Format::read_from_prefix(bytes).map_err(|_| malformed())?;
        if format.magic != MAGIC {
            return Err(malformed());
        }
        if format != FORMAT {
            return Err(SetupError::new(format!(
                "the peer uses shared-memory format version {}.{} and this process {}.{}; \
                 run the same release of tagwire on both",
                format.version, format.ring_version, FORMAT.version, FORMAT.ring_version
            )));
        }
        Self::read_from_bytes(rest).map_err(|_| malformed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_bytes() {
        let _watchdog = tagwire_testkit::watchdog();
        let hello = Hello { bit: 2, pid: 3, pid_namespace: 4, cookie_address: 5, cookie: 6 };
        let golden = b"twsm\x01\0\x01\0\x02\0\0\0\x03\0\0\0\
                       \x04\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\0";
        assert_eq!(hello.encode(), golden);
        assert_eq!(Hello::decode(golden), Ok(hello));
    }
}
