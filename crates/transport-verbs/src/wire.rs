//! Everything that travels, all under the greeting's version.
//!
//! A message is one SEND. It holds whole frames, each a 32-bit body length, a header and the body,
//! and costs one credit unless it is empty. Its immediate word returns credits.

use tagwire_transport::internal::check_version;
use tagwire_transport::{Header, LinkId, Offer, SetupError};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::port::{Address, Fabric, is_mtu};

const MAGIC: [u8; 4] = *b"twvb";
const VERSION: u8 = 1;

/// The size of every send and receive buffer: 8 KiB of payload and room for headers.
pub(crate) const MESSAGE_BYTES: usize = 8192 + 128;
pub(crate) const PREFIX_BYTES: usize = 4 + size_of::<Header>();
pub(crate) const MAX_BODY: usize = MESSAGE_BYTES - PREFIX_BYTES;
/// The most messages that may be under way on one link.
pub(crate) const MAX_WINDOW: u8 = 64;
/// Link numbers, queue pair numbers and packet sequence numbers have 24 bits.
pub(crate) const MAX_24_BITS: u32 = (1 << 24) - 1;

#[inline]
pub(crate) fn prefix(header: Header, body_len: usize) -> [u8; PREFIX_BYTES] {
    let mut prefix = [0; PREFIX_BYTES];
    prefix[..4].copy_from_slice(&(body_len as u32).to_le_bytes());
    prefix[4..].copy_from_slice(header.as_bytes());
    prefix
}

/// The immediate word. It names the link as the receiver does, which spares it a search.
#[inline]
pub(crate) fn immediate(link: LinkId, credits: u8) -> u32 {
    link.0 << 8 | u32::from(credits)
}

#[inline]
pub(crate) fn split_immediate(word: u32) -> (LinkId, u8) {
    (LinkId(word >> 8), word as u8)
}

/// What a queue pair needs to know of its partner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PairId {
    pub(crate) number: u32,
    pub(crate) first_packet: u32,
}

impl PairId {
    fn to_word(self) -> u64 {
        u64::from(self.first_packet) << 32 | u64::from(self.number)
    }

    fn from_word(word: u64) -> Option<Self> {
        let (number, first_packet) = (word as u32, (word >> 32) as u32);
        // Pairs 0 and 1 belong to the subnet's management.
        ((2..=MAX_24_BITS).contains(&number) && first_packet <= MAX_24_BITS)
            .then_some(Self { number, first_packet })
    }
}

/// Memory that the peer may read or write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

impl Remote {
    /// The last word of a window's offer.
    const WINDOW: u64 = u64::from_le_bytes(*b"twvbwin1");

    pub(crate) fn past(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }

    pub(crate) fn encode_window(self) -> Offer {
        Offer([self.address, self.key.into(), Self::WINDOW])
    }

    pub(crate) fn decode_window(Offer([address, key, mark]): Offer) -> Option<Self> {
        Some(Self { address, key: key.try_into().ok().filter(|_| mark == Self::WINDOW)? })
    }
}

/// The greeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) address: Address,
    pub(crate) link: LinkId,
    /// The credits that the other end starts with.
    pub(crate) window: u8,
    /// How many reads this end serves at once.
    pub(crate) reads_served: u8,
    pub(crate) frames: PairId,
    pub(crate) reads: PairId,
    pub(crate) tickets: Remote,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawHello {
    magic: [u8; 4],
    version: u8,
    fabric: u8,
    needs_gid: u8,
    window: u8,
    reads_served: u8,
    gid: [u8; 16],
    lid: U16,
    manager_lid: U16,
    mtu: U32,
    link: U32,
    frames: U64,
    reads: U64,
    tickets_address: U64,
    tickets_key: U32,
}

/// Where a table of tickets starts within its page, if its owner can [rest](Hello::rests_with) a
/// pair. The greeting has no room for feature bits, and in release 0.1.0 the table starts a page.
pub(crate) const TICKETS_OFFSET: u16 = 64;
/// Links with lower numbers at both ends keep their pairs for reads.
const FIRST_RESTING_LINK: u32 = 64;

impl Hello {
    /// Whether both ends of our link `own` destroy their pairs for reads when it starts, and make
    /// them again with [`Control::Renew`] when one is first needed.
    pub(crate) fn rests_with(&self, own: LinkId) -> bool {
        self.tickets.address & u64::from(TICKETS_OFFSET) != 0
            && own.0.max(self.link.0) >= FIRST_RESTING_LINK
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let raw = RawHello {
            magic: MAGIC,
            version: VERSION,
            fabric: self.address.fabric as u8,
            needs_gid: self.address.needs_gid.into(),
            window: self.window,
            reads_served: self.reads_served,
            gid: self.address.gid.octets(),
            lid: self.address.lid.into(),
            manager_lid: self.address.manager_lid.into(),
            mtu: self.address.mtu.into(),
            link: self.link.0.into(),
            frames: self.frames.to_word().into(),
            reads: self.reads.to_word().into(),
            tickets_address: self.tickets.address.into(),
            tickets_key: self.tickets.key.into(),
        };
        raw.as_bytes().to_vec()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, SetupError> {
        check_version("verbs", bytes, &MAGIC, VERSION)?;
        let raw = RawHello::read_from_bytes(bytes).ok().filter(|raw| raw.magic == MAGIC);
        let malformed = || SetupError::new("the peer's verbs greeting is malformed");
        raw.and_then(Self::validate).ok_or_else(malformed)
    }

    fn validate(raw: RawHello) -> Option<Self> {
        let fabrics = [Fabric::InfiniBand, Fabric::RoceV1, Fabric::RoceV2];
        let address = Address {
            fabric: *fabrics.get(usize::from(raw.fabric))?,
            gid: raw.gid.into(),
            lid: raw.lid.get(),
            manager_lid: raw.manager_lid.get(),
            needs_gid: raw.needs_gid != 0,
            mtu: raw.mtu.get(),
        };
        let hello = Self {
            address,
            link: LinkId(raw.link.get()),
            window: raw.window,
            reads_served: raw.reads_served,
            frames: PairId::from_word(raw.frames.get())?,
            reads: PairId::from_word(raw.reads.get())?,
            tickets: Remote { address: raw.tickets_address.get(), key: raw.tickets_key.get() },
        };
        let in_range = (1..=MAX_WINDOW).contains(&hello.window) && hello.link.0 <= MAX_24_BITS;
        (in_range && is_mtu(address.mtu)).then_some(hello)
    }
}

/// The private frames, by which two ends replace their queue pairs for reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    /// The sender has made this new pair.
    Renew(PairId),
    /// The sender's new pair is connected and serves reads.
    Ready,
    /// The sender has no such pair and will make none.
    Stop,
}

impl Control {
    pub(crate) fn encode(self) -> Header {
        let (kind, word) = match self {
            Self::Renew(pair) => (0, pair.to_word()),
            Self::Ready => (1, 0),
            Self::Stop => (2, 0),
        };
        Header { kind: Header::FIRST_PRIVATE_KIND + kind, word, ..Header::default() }
    }

    pub(crate) fn decode(header: Header) -> Option<Self> {
        match header.kind.checked_sub(Header::FIRST_PRIVATE_KIND)? {
            0 => PairId::from_word(header.word).map(Self::Renew),
            1 => Some(Self::Ready),
            2 => Some(Self::Stop),
            _ => None,
        }
    }
}

/// How many offers can stand at once.
pub(crate) const TICKETS: u16 = 4096;

/// The contents of an [`Offer`].
///
/// Adapters reuse a key after as few as 128 registrations, so a key alone could let a revoked offer
/// pass for a later one. The offerer therefore keeps `serial` in its table of tickets until it
/// revokes, and every pull ends by reading that entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) source: Remote,
    /// Less than 2^48.
    pub(crate) len: u64,
    pub(crate) ticket: u16,
    pub(crate) serial: u32,
}

impl Terms {
    pub(crate) fn encode(self) -> Offer {
        let keys = u64::from(self.serial) << 32 | u64::from(self.source.key);
        Offer([self.source.address, self.len << 16 | u64::from(self.ticket), keys])
    }

    pub(crate) fn decode(Offer([address, extent, keys]): Offer) -> Option<Self> {
        let source = Remote { address, key: keys as u32 };
        let (len, ticket, serial) = (extent >> 16, extent as u16, (keys >> 32) as u32);
        address.checked_add(len)?;
        (ticket < TICKETS && serial != 0).then_some(Self { source, len, ticket, serial })
    }
}

#[cfg(test)]
mod tests {
    use tagwire_transport::internal::take_frame;

    use super::*;

    const GREETING: &[u8] = b"twvb\x01\x02\x00\x40\x10\
        \0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\x00\x02\x01\x03\0\x04\0\0\x10\0\0\x05\0\0\0\
        \x11\0\0\0\x06\0\0\0\x12\0\0\0\x07\0\0\0\x08\0\0\0\0\0\0\0\x09\0\0\0";

    #[test]
    fn golden_greeting() {
        let _watchdog = tagwire_testkit::watchdog();
        let gid = "::ffff:192.0.2.1".parse().unwrap();
        let fabric = Fabric::RoceV2;
        let hello = Hello {
            address: Address { fabric, gid, lid: 3, manager_lid: 4, needs_gid: false, mtu: 4096 },
            link: LinkId(5),
            window: 64,
            reads_served: 16,
            frames: PairId { number: 17, first_packet: 6 },
            reads: PairId { number: 18, first_packet: 7 },
            tickets: Remote { address: 8, key: 9 },
        };
        assert_eq!(hello.encode(), GREETING);
        assert_eq!(Hello::decode(GREETING), Ok(hello));
    }

    #[test]
    fn only_later_links_rest_and_none_with_the_first_release() {
        let _watchdog = tagwire_testkit::watchdog();
        let rests = |address, own, theirs| {
            let tickets = Remote { address, key: 9 };
            let hello = Hello { tickets, link: LinkId(theirs), ..Hello::decode(GREETING).unwrap() };
            hello.rests_with(LinkId(own))
        };
        assert!(rests(0x7040, 64, 0) && rests(0x7040, 0, 64));
        assert!(!rests(0x7040, 63, 63) && !rests(0x7000, 64, 64));
    }

    #[test]
    fn bad_greetings_are_refused() {
        let _watchdog = tagwire_testkit::watchdog();
        assert!((0..GREETING.len()).all(|len| Hello::decode(&GREETING[..len]).is_err()));
        // The magic, version, fabric, window, MTU, link and both pairs.
        for at in [0, 4, 5, 7, 29, 36, 40, 52] {
            let mut bytes = GREETING.to_vec();
            bytes[at] = 0xff;
            let error = Hello::decode(&bytes).unwrap_err().to_string();
            assert!(error.contains(if at == 4 { "version 255" } else { "malformed" }), "{error}");
        }
    }

    #[test]
    fn golden_frames() {
        let _watchdog = tagwire_testkit::watchdog();
        let header = Header { kind: 1, flags: 2, short: 3, id: 4, word: 5 };
        let message = b"\x02\0\0\0\x01\x02\x03\0\x04\0\0\0\x05\0\0\0\0\0\0\0hi";
        assert_eq!(prefix(header, 2), message[..PREFIX_BYTES]);
        assert_eq!(take_frame(&mut &message[..]), Some((header, &b"hi"[..])));
        assert!((0..message.len()).all(|len| take_frame(&mut &message[..len]).is_none()));
        assert_eq!(immediate(LinkId(0x0102), 3), 0x0001_0203);
        assert_eq!(split_immediate(0x0001_0203), (LinkId(0x0102), 3));

        let renew = Control::Renew(PairId { number: 2, first_packet: 3 });
        for (control, words) in
            [(renew, [0xf0, 3 << 32 | 2]), (Control::Ready, [0xf1, 0]), (Control::Stop, [0xf2, 0])]
        {
            assert_eq!(control.encode().to_words(), words);
            assert_eq!(Control::decode(Header::from_words(words)), Some(control));
        }
        assert_eq!(Control::decode(Header::from_words([0xf3, 0])), None);
    }

    #[test]
    fn golden_offer() {
        let _watchdog = tagwire_testkit::watchdog();
        let terms = Terms { source: Remote { address: 1, key: 2 }, len: 3, ticket: 4, serial: 5 };
        let offer = Offer([1, 0x3_0004, 0x5_0000_0002]);
        assert_eq!((terms.encode(), Terms::decode(offer)), (offer, Some(terms)));
        assert_eq!(Terms::decode(Offer::default()), None);
        let window = Offer([1, 2, 0x316e_6977_6276_7774]);
        assert_eq!(terms.source.encode_window(), window);
        assert_eq!([window, offer].map(Remote::decode_window), [Some(terms.source), None]);
        assert_eq!(Terms::decode(Offer([u64::MAX; 3])), None);
    }
}
