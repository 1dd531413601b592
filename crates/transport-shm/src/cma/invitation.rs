//! The private frame by which a receiver asks the sender to help with a pull.

use tagwire_transport::{Header, LinkError, View};

const KIND: u8 = Header::FIRST_PRIVATE_KIND;
/// No pull has this ticket.
pub(super) const NO_TICKET: u16 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Invitation {
    /// The first word of the offer.
    pub(super) serial: u64,
    pub(super) ticket: u16,
    /// The destination, in the receiver's memory.
    pub(super) address: u64,
    pub(super) len: u64,
}

impl Invitation {
    pub(super) fn encode(self) -> (Header, [u64; 2]) {
        let header = Header { kind: KIND, flags: 0, short: self.ticket, id: 0, word: self.serial };
        (header, [self.address, self.len])
    }

    /// Makes a private frame that the caller has composed grant nothing. With the ticket of a pull,
    /// it could aim the peer's writes at any address of this process.
    pub(crate) fn void(header: Header) -> Header {
        Header { short: NO_TICKET, ..header }
    }

    pub(crate) fn decode(header: Header, mut body: View<'_>) -> Result<Self, LinkError> {
        match body.read::<[u64; 2]>() {
            Some([address, len]) if header.kind == KIND && body.is_empty() => {
                Ok(Self { serial: header.word, ticket: header.short, address, len })
            }
            _ => Err(LinkError::Protocol(format!(
                "the peer sent a malformed shared-memory frame of kind {:#x}",
                header.kind
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn golden_words() {
        let _watchdog = tagwire_testkit::watchdog();
        let invitation = Invitation { serial: 0x41, ticket: 2, address: 3, len: 4 };
        let (header, body) = invitation.encode();
        assert_eq!((header.to_words(), body), ([0x0002_00f0, 0x41], [3, 4]));
        assert_eq!(Invitation::decode(header, body.as_bytes().into()), Ok(invitation));
    }
}
