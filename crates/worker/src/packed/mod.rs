//! Typed values in a buffer.

mod bounded;

use std::any::type_name;
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Buffer, Error, ErrorKind, Result};

const MARK: u8 = b'P';
const VERSION: u8 = 1;
const HEADER: [u8; 2] = [MARK, VERSION];

/// Values of any types that `serde` knows, to be unpacked in the order packed. It converts into a
/// [`Buffer`]. Needs the `serde` feature, which is on by default.
///
/// ```
/// use tagwire::Packed;
///
/// let mut packed = Packed::new();
/// packed.pack("launch")?.pack(&[3u32, 4])?;
///
/// let mut received = Packed::from_bytes(packed.as_bytes().to_vec())?;
/// assert_eq!(received.unpack::<String>()?, "launch");
/// assert_eq!(received.unpack::<[u32; 2]>()?, [3, 4]);
/// assert!(received.unpack::<u8>().is_err());
/// # Ok::<(), tagwire::Error>(())
/// ```
///
/// The format is the byte `P`, the version (1), and then for each value its length as a varint and
/// its [postcard](https://crates.io/crates/postcard) encoding. That does not record types,
/// so both sides must agree on them, and `#[serde(flatten)]` and untagged enums do not work.
#[derive(Clone, PartialEq, Eq)]
pub struct Packed {
    bytes: Vec<u8>,
    /// Where the next value to unpack starts.
    position: usize,
}

impl Packed {
    /// A buffer without values.
    pub fn new() -> Self {
        Self { bytes: HEADER.to_vec(), position: HEADER.len() }
    }

    /// Takes received bytes, ready to unpack the first value.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        match bytes[..] {
            [MARK, VERSION, ..] => Ok(Self { bytes, position: HEADER.len() }),
            [MARK, version, ..] => Err(refused(format_args!(
                "the packed buffer has format {version}, and this tagwire reads format {VERSION}; \
                 use the same release at both ends"
            ))),
            _ => Err(refused("these bytes are not a packed buffer; make them with `Packed`")),
        }
    }

    /// Appends a value. After an error the buffer is as it was.
    pub fn pack<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<&mut Self> {
        let failed = |why| refused(format_args!("cannot pack a `{}`: {why}", type_name::<T>()));
        let encoded = postcard::to_allocvec(value).map_err(failed)?;
        let mut room = [0; 10];
        self.bytes.extend(&*postcard::to_slice(&encoded.len(), &mut room).map_err(failed)?);
        self.bytes.extend(encoded);
        Ok(self)
    }

    /// Takes the next value. Short or malformed data gives `InvalidInput`, and the value stays.
    ///
    /// Time and memory are bounded by the length of the data: a value may nest 128 deep, and its
    /// collections may together have 65,536 more elements than it has bytes.
    pub fn unpack<T: DeserializeOwned>(&mut self) -> Result<T> {
        let failed = |why: &dyn fmt::Display| {
            refused(format_args!(
                "cannot unpack a `{}` at byte {}: {why}; unpack the types that were packed, in order",
                type_name::<T>(),
                self.position
            ))
        };
        if self.is_exhausted() {
            return Err(failed(&"no value is left"));
        }
        let (encoded, rest) = postcard::take_from_bytes::<&[u8]>(&self.bytes[self.position..])
            .map_err(|_| failed(&"the buffer ends within the value"))?;
        let mut decoder = postcard::Deserializer::from_bytes(encoded);
        let value = bounded::deserialize(&mut decoder, encoded.len()).map_err(|it| failed(&it))?;
        if decoder.finalize() != Ok(&[]) {
            return Err(failed(&"the value is longer than that"));
        }
        self.position = self.bytes.len() - rest.len();
        Ok(value)
    }

    /// Whether every value has been unpacked.
    ///
    /// ```
    /// # use tagwire::*;
    /// let mut packed = Packed::new();
    /// packed.pack(&7u32)?;
    /// assert_eq!((packed.is_exhausted(), packed.unpack::<u32>()?, packed.is_exhausted()), (false, 7, true));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn is_exhausted(&self) -> bool {
        self.position == self.bytes.len()
    }

    /// The whole buffer, to send. Values that have been unpacked are still in it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl Default for Packed {
    fn default() -> Self {
        Self::new()
    }
}

impl From<Packed> for Buffer {
    fn from(packed: Packed) -> Self {
        packed.bytes.into()
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Packed");
        fields.field("len", &self.bytes.len()).field("position", &self.position).finish()
    }
}

fn refused(explanation: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, explanation)
}
