//! What travels through the library. The greeting's version covers it.
//!
//! A packet goes to any of the receiver's pooled buffers, and its tag says what it is. A piece of
//! bulk data has the tag's top bit set, and goes to the receive that was posted for it.

use tagwire_transport::Header;
pub(crate) use tagwire_transport::internal::take_frame;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The longest packet: what one slot of the library's shared-memory queue holds, so that it is
/// never sent in parts.
pub(crate) const PACKET: usize = 8128;
/// The length of its body, which goes before each frame of a [`Kind::Batch`].
pub(crate) const PREFIX: usize = size_of::<u32>();
pub(crate) const MAX_BODY: usize = PACKET - PREFIX - size_of::<Header>();
/// The most packets of frames that may be on their way over one link.
pub(crate) const MAX_WINDOW: u8 = 32;
/// The most asks that may be unanswered on one link.
pub(crate) const MAX_ASKS: usize = 6;

pub(crate) const BULK: u64 = 1 << 63;
pub(crate) const CHANNEL_MASK: u64 = (1 << 46) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// One frame without a prefix, so that 8 bytes and a header fit the library's inline space.
    Single = 1,
    /// Several frames; or none, to ask for all credits back.
    Batch = 2,
    /// Only the credits in the tag.
    Credit = 3,
    /// An [`Ask`].
    Ask = 4,
}

/// The tag of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tag {
    pub(crate) kind: Kind,
    /// How many more of the receiver's packets the sender has dealt with.
    pub(crate) credits: u8,
    /// Counts packets of frames, which an adapter matches in order but may complete out of order.
    pub(crate) sequence: u8,
    /// The receiver's name for the link.
    pub(crate) channel: u64,
}

impl Tag {
    #[inline]
    pub(crate) fn encode(self) -> u64 {
        let (kind, credits) = (self.kind as u64, u64::from(self.credits));
        kind << 60 | credits << 54 | u64::from(self.sequence) << 46 | self.channel
    }

    #[inline]
    pub(crate) fn decode(bits: u64) -> Option<Self> {
        let kind = match bits >> 60 {
            1 => Kind::Single,
            2 => Kind::Batch,
            3 => Kind::Credit,
            4 => Kind::Ask,
            _ => return None,
        };
        let (credits, sequence) = ((bits >> 54) as u8 & 63, (bits >> 46) as u8);
        Some(Self { kind, credits, sequence, channel: bits & CHANNEL_MASK })
    }
}

/// Asks for the next piece of an offer, to be sent with `tag`. A refusal is an empty piece.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Ask {
    pub(crate) offer: u32,
    pub(crate) len: u32,
    pub(crate) offset: u64,
    pub(crate) tag: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_bytes() {
        let _watchdog = tagwire_testkit::watchdog();
        let tag = Tag { kind: Kind::Batch, credits: 32, sequence: 0x81, channel: 0x2000_0000_0007 };
        assert_eq!(tag.encode(), 0x2820_6000_0000_0007);
        assert_eq!(Tag::decode(tag.encode()), Some(tag));
        assert_eq!([0, 5 << 60, BULK].map(Tag::decode), [None; 3]);
        let ask = Ask { offer: 1, len: 2, offset: 3 << 32, tag: 4 };
        assert_eq!(ask.as_bytes(), b"\x01\0\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\x04\0\0\0\0\0\0\0");
    }

    #[test]
    fn a_cut_batch_gives_no_frame() {
        let _watchdog = tagwire_testkit::watchdog();
        let batch = b"\x02\0\0\0\x07\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0hi";
        let header = Header { kind: 7, word: 9, ..Header::default() };
        assert_eq!(take_frame(&mut &batch[..]), Some((header, &b"hi"[..])));
        assert!((0..batch.len()).all(|len| take_frame(&mut &batch[..len]).is_none()));
    }
}
