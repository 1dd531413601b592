//! The formats, all of version 1 and little-endian.
//!
//! A packet is one active message: an [`Envelope`], and then what its [`Kind`] says.

use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use tagwire_transport::internal::check_version;
use tagwire_transport::{Greeting, Header, LinkError, SetupError};
use zerocopy::FromBytes;

const MAGIC: &[u8] = b"ucx";
const VERSION: u8 = 1;

/// It fits one of the library's segments on shared memory and on an adapter.
pub(crate) const MAX_PACKET: usize = 8128;
pub(crate) const ENVELOPE: usize = 4;
/// In a batch, this and a header precede each body.
pub(crate) const LENGTH: usize = 4;
pub(crate) const MAX_BODY: usize = MAX_PACKET - ENVELOPE - LENGTH - size_of::<Header>();

/// The credit that each end starts with. So much fits a socket's buffer, and the library's queue in
/// shared memory.
pub(crate) const WINDOW: u32 = 128;

/// The credit that a packet of frames takes.
#[inline]
pub(crate) const fn cost(len: usize) -> u32 {
    len.div_ceil(1024) as u32
}

/// The kinds of private frames. The word of each is the name of an offer.
pub(crate) mod private {
    use tagwire_transport::Header;

    /// The body is the offer's [`Place`](super::Place), or nothing if it could not be registered.
    pub(crate) const PLACE: u8 = Header::FIRST_PRIVATE_KIND;
    /// The offer is revoked, and its owner awaits `RELEASE`.
    pub(crate) const WITHDRAW: u8 = PLACE + 1;
    /// The peer reads no more of the offer.
    pub(crate) const RELEASE: u8 = PLACE + 2;
}

/// The words in a table of guards. An offer stands for as long as word `name % GUARDS` holds its
/// name.
pub(crate) const GUARDS: u64 = 4096;

/// The id of an active message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A header and its body. With 8 bytes of body, it shares one cache line with the library's own
    /// headers.
    Frame = 0,
    /// Frames, each after its body's length.
    Batch = 1,
    /// 32 bits of returned credit.
    Credit = 2,
    /// The first packet: the [`Place`] of the sender's guards, or nothing.
    Hello = 3,
}

impl Kind {
    pub(crate) const ALL: [Self; 4] = [Self::Frame, Self::Batch, Self::Credit, Self::Hello];
}

/// A receiver's number for a link, of 24 bits. They are used in turn, so that a late packet finds
/// no link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Channel(u32);

impl Channel {
    pub(crate) fn new(number: u32) -> Self {
        Self(number & 0xff_ffff)
    }

    pub(crate) fn next(self) -> Self {
        Self::new(self.0 + 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub(crate) channel: Channel,
    /// Counts packets of frames, since the library promises no order.
    pub(crate) sequence: u8,
}

impl Envelope {
    #[inline]
    pub(crate) fn to_bytes(self) -> [u8; ENVELOPE] {
        (self.channel.0 << 8 | u32::from(self.sequence)).to_le_bytes()
    }

    #[inline]
    pub(crate) fn split(packet: &[u8]) -> Option<(Self, &[u8])> {
        let (word, rest) = u32::read_from_prefix(packet).ok()?;
        Some((Self { channel: Channel(word >> 8), sequence: word as u8 }, rest))
    }
}

/// Memory at the peer: its address, and then the library's packed rkey.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    bytes: [u8; Self::MAX_BYTES],
    len: usize,
}

impl Place {
    /// A key takes some nine bytes for each adapter.
    pub(crate) const MAX_BYTES: usize = 512;
    const ADDRESS: usize = size_of::<u64>();

    /// `None` if the key is empty or too long.
    pub(crate) fn new(address: u64, key: &[u8]) -> Option<Self> {
        let (mut bytes, len) = ([0; Self::MAX_BYTES], Self::ADDRESS + key.len());
        bytes[..Self::ADDRESS].copy_from_slice(&address.to_le_bytes());
        bytes.get_mut(Self::ADDRESS..len)?.copy_from_slice(key);
        (!key.is_empty()).then_some(Self { bytes, len })
    }

    pub(crate) fn address(&self) -> u64 {
        u64::read_from_prefix(&self.bytes).map_or(0, |(address, _)| address)
    }

    pub(crate) fn key(&self) -> &[u8] {
        &self.bytes[Self::ADDRESS..self.len]
    }

    pub(crate) fn encode(place: Option<&Self>) -> &[u8] {
        place.map_or(&[], |it| &it.bytes[..it.len])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (address, key) = u64::read_from_prefix(bytes).ok()?;
        Self::new(address, key)
    }
}

/// What a greeting holds, after `ucx` and the version.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Introduction {
    pub(crate) channel: Channel,
    /// Random, and the same for all links of a worker.
    pub(crate) worker: u64,
    /// The worker's address. That of a host with many adapters fits only because it is compressed.
    pub(crate) address: Vec<u8>,
}

impl Introduction {
    const MAX_ADDRESS: usize = 64 << 10;

    pub(crate) fn encode(&self) -> Result<Greeting, SetupError> {
        let (channel, worker) = (self.channel.0.to_le_bytes(), self.worker.to_le_bytes());
        let address = compress_to_vec_zlib(&self.address, 9);
        let bytes = [MAGIC, &[VERSION], &channel, &worker, &address].concat();
        if bytes.len() > Greeting::MAX_BYTES {
            return Err(SetupError::new(
                "UCX's address is too long for a greeting; name fewer devices in UCX_NET_DEVICES",
            ));
        }
        Ok(Greeting { bytes, descriptors: Vec::new() })
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, SetupError> {
        let malformed = || SetupError::new("the peer's ucx greeting is malformed");
        check_version("ucx", bytes, MAGIC, VERSION)?;
        let rest = bytes.strip_prefix(MAGIC).and_then(|it| it.get(1..)).ok_or_else(malformed)?;
        let (channel, rest) = u32::read_from_prefix(rest).map_err(|_| malformed())?;
        let (worker, rest) = u64::read_from_prefix(rest).map_err(|_| malformed())?;
        let address = decompress_to_vec_zlib_with_limit(rest, Self::MAX_ADDRESS).ok();
        let address = address.filter(|it| !it.is_empty()).ok_or_else(malformed)?;
        Ok(Self { channel: Channel::new(channel), worker, address })
    }
}

#[cold]
pub(crate) fn violation(what: &str) -> LinkError {
    LinkError::Protocol(format!("it sent {what} over UCX"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_bytes_are_read() {
        let _watchdog = tagwire_testkit::watchdog();
        let greeting =
            b"ucx\x01\x03\x02\x01\0\x09\0\0\0\0\0\0\0\x78\x01\x01\x02\0\xfd\xffab\x01\x26\0\xc4";
        let channel = Channel::new(0x010203);
        let expected = Introduction { channel, worker: 9, address: b"ab".into() };
        assert_eq!(Introduction::decode(greeting).unwrap(), expected);
        assert_eq!(expected.encode().unwrap().bytes[..16], greeting[..16]);
        assert!((0..greeting.len()).all(|len| Introduction::decode(&greeting[..len]).is_err()));

        let envelope = Envelope { channel, sequence: 7 };
        assert_eq!(Envelope::split(&[7, 3, 2, 1, 0xee]), Some((envelope, &[0xee][..])));
        assert_eq!(envelope.to_bytes(), [7, 3, 2, 1]);

        let (place, bytes) = (Place::new(0x0102, &[5]).unwrap(), [2, 1, 0, 0, 0, 0, 0, 0, 5]);
        assert_eq!(Place::encode(Some(&place)), bytes);
        assert_eq!((Place::decode(&bytes), Place::decode(&bytes[..8])), (Some(place), None));
    }

    #[test]
    fn an_address_that_cannot_fit_names_the_remedy() {
        let _watchdog = tagwire_testkit::watchdog();
        let address = tagwire_testkit::pattern(2000, 1);
        let error = Introduction { channel: Channel::new(0), worker: 0, address }.encode();
        assert!(error.unwrap_err().to_string().contains("UCX_NET_DEVICES"));
    }
}
