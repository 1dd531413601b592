//! What the ranks and rank 0 say to each other.

use std::time::Duration;

use tagwire::{Address, Tag};

/// A [`Hello`]. Its remote completion data is [`AFTER_OFFER`], or none from the first release.
pub(super) const HELLO: Tag = Tag(1);
/// Every rank's address, one a line, unless its remote completion data says otherwise.
pub(super) const ANSWER: Tag = Tag(2);
/// An [`Offer`]. Rank 0 of the first release leaves it unread.
pub(super) const OFFER: Tag = Tag(3);
/// Shows by its delivery that a rank still lives. Nobody reads it.
pub(super) const PROBE: Tag = Tag(4);

pub(super) const AFTER_OFFER: u64 = 2;

/// The answer is the text of a timeout.
pub(super) const REFUSED_LATE: u64 = 1;
/// It is the text of another error.
pub(super) const REFUSED_INVALID: u64 = 2;
/// It is the rank's parent and children in the tree, each as a rank and a relay on a line.
pub(super) const NEIGHBOURS: u64 = 3;

pub(super) const MAX_LINE: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Hello {
    pub(super) rank: usize,
    pub(super) size: usize,
    /// How much longer the rank will wait. Rank 0 gives up by then, so as to tell it who is absent.
    pub(super) timeout: Duration,
    pub(super) address: Address,
}

impl Hello {
    const VERSION: &str = "tagwire-job-1";

    pub(super) fn encode(&self) -> String {
        let Self { rank, size, timeout, address } = self;
        format!("{} {rank} {size} {} {address}", Self::VERSION, timeout.as_millis())
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let words = Vec::from_iter(str::from_utf8(bytes).ok()?.split(' '));
        let [Self::VERSION, rank, size, timeout, address] = words[..] else { return None };
        let (rank, size) = (rank.parse().ok()?, size.parse().ok()?);
        let timeout = Duration::from_millis(timeout.parse().ok()?);
        (rank < size).then_some(Self { rank, size, timeout, address: address.parse().ok()? })
    }
}

/// What a rank adds to its hello.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Offer {
    /// The port of the `torchrun` that told it where rank 0 is, or 0. That word may be stale.
    pub(super) store_port: u16,
    pub(super) relay: Option<Address>,
}

impl Offer {
    const VERSION: &str = "tagwire-job-2";

    pub(super) fn encode(&self) -> String {
        let relay = self.relay.as_ref().map_or("-".into(), Address::to_string);
        format!("{} {} {relay}", Self::VERSION, self.store_port)
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let words = Vec::from_iter(str::from_utf8(bytes).ok()?.split(' '));
        let [Self::VERSION, store_port, relay, ..] = words[..] else { return None };
        Some(Self { store_port: store_port.parse().ok()?, relay: relay.parse().ok() })
    }
}

pub(super) fn encode_neighbours<'a>(all: impl Iterator<Item = (usize, &'a Address)>) -> String {
    all.map(|(rank, relay)| format!("{rank} {relay}\n")).collect()
}

pub(super) fn decode_neighbours(text: &str) -> Option<Vec<(usize, Address)>> {
    let read = |line: &str| {
        let (rank, relay) = line.split_once(' ')?;
        Some((rank.parse().ok()?, relay.parse().ok()?))
    };
    text.lines().map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_message_has_one_form() {
        let _watchdog = tagwire_testkit::watchdog();
        let (timeout, address) = (Duration::from_secs(3), "node:9".parse::<Address>().unwrap());
        let hello = Hello { rank: 1, size: 2, timeout, address: address.clone() };
        assert_eq!(hello.encode(), "tagwire-job-1 1 2 3000 node:9");
        assert_eq!(Hello::decode(hello.encode().as_bytes()), Some(hello));
        for bad in ["", "tagwire-job-2 1 2 3 a:9", "tagwire-job-1 2 2 3 a:9", "tagwire-job-1 1 2 3"]
        {
            assert_eq!(Hello::decode(bad.as_bytes()), None, "{bad}");
        }
        for (relay, text) in
            [(None, "tagwire-job-2 7 -"), (Some(&address), "tagwire-job-2 7 node:9")]
        {
            let offer = Offer { store_port: 7, relay: relay.cloned() };
            assert_eq!(offer.encode(), text);
            assert_eq!(Offer::decode(text.as_bytes()), Some(offer));
        }
        assert_eq!(encode_neighbours([(5, &address)].into_iter()), "5 node:9\n");
        assert_eq!(decode_neighbours("5 node:9\n"), Some(vec![(5, address)]));
        assert!(Offer::decode(b"tagwire-job-2 7").is_none() && decode_neighbours("5").is_none());
    }
}
