//! The greeting, and the layout of the memory that a peer reads and writes. All is little-endian.

use tagwire_transport::SetupError;
use tagwire_transport::internal::check_version;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::port::PortId;

const MAGIC: [u8; 3] = *b"twX";
const VERSION: u8 = 1;

/// A link's block holds the ring that the peer puts into, the copy that our puts are read from,
/// and then [`Cell`]s: the place where a check lands, the link's proof, and its offers.
pub(crate) const RING: usize = 64 << 10;
pub(crate) const OUTGOING_AT: usize = RING;
pub(crate) const CHECK_AT: usize = 2 * RING;
pub(crate) const PROOF_AT: usize = CHECK_AT + CELL;
pub(crate) const OFFERS_AT: usize = PROOF_AT + CELL;
pub(crate) const BLOCK: usize = CHECK_AT + 4096;
pub(crate) const OFFERS: usize = (BLOCK - OFFERS_AT) / CELL;

/// What one check reads. That of an offer is its serial number, its address and its length.
pub(crate) type Cell = [u64; 4];
pub(crate) const CELL: usize = size_of::<Cell>();

/// A packet is a [`Head`], frames, padding to 8 bytes and a stamp: the receiver's nonce plus the
/// packet's number. A frame is a 32-bit length, a header and a body.
pub(crate) const LONGEST_PACKET: usize = 16 << 10;
pub(crate) const HEAD: usize = size_of::<Head>();
pub(crate) const STAMP: usize = 8;
pub(crate) const FRAME_HEAD: usize = 20;
pub(crate) const MAX_BODY: usize = LONGEST_PACKET - HEAD - FRAME_HEAD - STAMP;
/// Each packet takes a place in the receiver's notification queue, so their number is limited too.
pub(crate) const CREDITS: usize = 32;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Head {
    pub(crate) frame_bytes: u32,
    /// Credit: how many packets the sender has consumed in all.
    pub(crate) consumed: u32,
}

pub(crate) fn packet_len(frame_bytes: usize) -> usize {
    HEAD + frame_bytes.next_multiple_of(8) + STAMP
}

/// Where the packet after one that ends at `end` begins. Positions only grow, and no packet wraps.
pub(crate) fn next_start(end: u64) -> u64 {
    let fits = in_ring(end) + LONGEST_PACKET <= RING;
    if fits { end } else { end.next_multiple_of(RING as u64) }
}

pub(crate) fn in_ring(position: u64) -> usize {
    (position % RING as u64) as usize
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Hello {
    magic: [u8; 3],
    version: u8,
    node: u16,
    vpid: u16,
    /// The address of the link's block.
    pub(crate) block: u64,
    /// Random, but for the low 16 bits, which are the number of the block.
    pub(crate) nonce: u64,
}

impl Hello {
    pub(crate) fn new(PortId { node, vpid }: PortId, block: u64, nonce: u64) -> Self {
        Self { magic: MAGIC, version: VERSION, node, vpid, block, nonce }
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, SetupError> {
        check_version("EXTOLL", bytes, &MAGIC, VERSION)?;
        // A command has 8 bits for the port.
        let hello =
            Self::read_from_bytes(bytes).ok().filter(|it| it.magic == MAGIC && it.vpid < 256);
        hello.ok_or_else(|| {
            SetupError::new(
                "the peer's EXTOLL greeting is malformed; run the same release at both ends",
            )
        })
    }

    pub(crate) fn port(self) -> PortId {
        PortId { node: self.node, vpid: self.vpid }
    }

    pub(crate) fn proof(self) -> Cell {
        [self.nonce, !self.nonce, self.block, 0]
    }

    /// The word that returns credit to the maker of this greeting, when no packet does.
    pub(crate) fn credit(self, consumed: u32) -> u64 {
        self.nonce << 32 | u64::from(consumed)
    }
}

/// The number of the block that a word of credit is for.
pub(crate) fn credited_block(word: u64) -> usize {
    usize::from((word >> 32) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_keeps_its_bytes() {
        let _watchdog = tagwire_testkit::watchdog();
        let golden = b"twX\x01\x02\x01\x03\0\0\x10\0\0\0\0\0\0\x05\0\xaa\xbb\x01\x02\x03\x04";
        let hello = Hello::new(PortId { node: 0x102, vpid: 3 }, 0x1000, 0x0403_0201_bbaa_0005);
        assert_eq!((hello.as_bytes(), Hello::parse(golden)), (&golden[..], Ok(hello)));
        assert_eq!((hello.credit(9), credited_block(hello.credit(9))), (0xbbaa_0005_0000_0009, 5));
        assert_eq!([PROOF_AT, OFFERS_AT, OFFERS, CREDITS], [131_104, 131_136, 126, 32]);
        assert_eq!([packet_len(20), packet_len(FRAME_HEAD + MAX_BODY)], [40, 16_384]);
        assert_eq!([49_152, 49_160, 65_536].map(next_start), [49_152, 65_536, 65_536]);
    }

    #[test]
    fn a_bad_greeting_says_what_is_wrong() {
        let _watchdog = tagwire_testkit::watchdog();
        let good = Hello::new(PortId::default(), 0, 0);
        let fault = |hello: Hello| Hello::parse(hello.as_bytes()).unwrap_err().to_string();
        assert!(fault(Hello { version: 2, ..good }).contains("in version 2"));
        assert!(fault(Hello { vpid: 256, ..good }).contains("malformed"));
        assert!((0..24).all(|len| Hello::parse(&good.as_bytes()[..len]).is_err()));
    }
}
