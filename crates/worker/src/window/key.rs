//! What a window's owner gives its peers.

use std::fmt;

use tagwire_engine::internal::Terms;
use tagwire_runtime::window::Directions;
use tagwire_transport::Offer;
use zerocopy::little_endian::{I32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Access, Error, ErrorKind, RemoteKey, Result};

const FORMAT: u8 = 1;
/// By [`Terms::rights`].
const RIGHTS: [Access; 4] = [Access::NONE, Access::READ, Access::WRITE, Access::READ_WRITE];

/// The permission to access a [`Window`](crate::Window), and the way to it. It is a secret.
///
/// ```
/// # use tagwire::*;
/// let window = Endpoint::open()?.allocate_window(64, Access::READ)?;
/// assert_eq!(WindowKey::from_bytes(&window.key().to_bytes())?, window.key());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
#[doc(alias = "rkey")]
pub struct WindowKey(pub(super) Directions);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Packed {
    format: u8,
    rights: u8,
    file: I32,
    key: U64,
    len: U64,
    offer: [U64; 3],
}

impl WindowKey {
    /// The length of the binary form.
    pub const LEN: usize = size_of::<Packed>();

    /// The binary form, to send to a peer. It begins with a format version.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let Directions { terms, file, offer } = self.0;
        zerocopy::transmute!(Packed {
            format: FORMAT,
            rights: terms.rights(),
            file: file.into(),
            key: terms.key.to_bits().into(),
            len: (terms.len as u64).into(),
            offer: offer.0.map(U64::new),
        })
    }

    /// Reads the binary form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let fault = match Packed::read_from_bytes(bytes) {
            Ok(packed) if packed.format == FORMAT => match packed.directions() {
                Some(directions) => return Ok(Self(directions)),
                None => "a window key is damaged; pass exactly what `to_bytes` gave".into(),
            },
            Ok(Packed { format, .. }) => format!(
                "a window key has format {format}, but this release reads {FORMAT}; upgrade tagwire"
            ),
            Err(_) => format!(
                "a window key has {} bytes, not {}; pass exactly what `to_bytes` gave",
                Self::LEN,
                bytes.len()
            ),
        };
        Err(Error::new(ErrorKind::InvalidInput, fault))
    }

    /// The key with which any peer, of release 0.1.0 too, reaches the window as a region.
    pub fn remote_key(self) -> RemoteKey {
        self.0.terms.key
    }
}

impl Packed {
    fn directions(&self) -> Option<Directions> {
        let terms = Terms {
            key: RemoteKey::from_bits(self.key.get()),
            len: Some(self.len.get() as usize).filter(|&len| len <= Terms::MAX_LEN)?,
            access: *RIGHTS.get(usize::from(self.rights))?,
        };
        Some(Directions { terms, file: self.file.get(), offer: Offer(self.offer.map(U64::get)) })
    }
}

/// Keys are secrets, so logs do not show them.
impl fmt::Debug for WindowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WindowKey(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOLDEN: &[u8; 46] = b"\x01\x02\x03\0\0\0\x04\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\
                                \x06\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0";

    #[test]
    fn golden_bytes() {
        let _watchdog = tagwire_testkit::watchdog();
        let terms = Terms { key: RemoteKey::from_bits(4), len: 5, access: Access::WRITE };
        let key = WindowKey(Directions { terms, file: 3, offer: Offer([6, 7, 8]) });
        assert_eq!((&key.to_bytes(), WindowKey::from_bytes(GOLDEN)), (GOLDEN, Ok(key)));
    }

    #[test]
    fn other_bytes_are_refused_with_their_fault() {
        let _watchdog = tagwire_testkit::watchdog();
        let fault = |bytes: &[u8]| WindowKey::from_bytes(bytes).unwrap_err().to_string();
        assert!(fault(&GOLDEN[..9]).contains("46 bytes, not 9"));
        for (at, expected) in [(0, "format 255"), (1, "damaged"), (21, "damaged")] {
            let mut bytes = *GOLDEN;
            bytes[at] = 0xff;
            assert!(fault(&bytes).contains(expected), "byte {at}");
        }
    }
}
