//! The tags of the collectives, and the notices that ranks send each other beside their data.
//!
//! All are on the private channel. The first byte of a tag stands for this version.

use tagwire::{ErrorKind, Ignore, Tag};

use super::port::Pattern;
use crate::Agreement;
use crate::agreement::Vote;

pub(super) const NOTICE: Pattern = (Tag(0xc2 << 56), Ignore::NONE);
/// Never sent.
pub(super) const WATCH: Pattern = (Tag(0xc2 << 56 | 1), Ignore::NONE);
pub(crate) const INVITATION: Tag = Tag(0xc2 << 56 | 2);

const DATA: u64 = 0xc1 << 56;
const SIGNATURE_BITS: u64 = (1 << 24) - 1;

/// 32 bits of the group's id, and 24 of the call's signature. A receive takes any signature, so as
/// to find a wrong one.
#[inline(always)]
pub(super) fn data_tags(group: u64, signature: u64) -> Pattern {
    (Tag(DATA | group >> 32 << 24 | signature & SIGNATURE_BITS), Ignore(SIGNATURE_BITS))
}

/// The kinds that an alarm carries, by position, with what they mean. The last stands for any other.
const REASONS: [(ErrorKind, &str); 6] = [
    (ErrorKind::PeerFailed, "it has died, or cannot be reached"),
    (ErrorKind::PeerClosed, "it has closed its endpoint"),
    (ErrorKind::TimedOut, "the time ran out while waiting for it"),
    (
        ErrorKind::InvalidInput,
        "it made another call, or gave another root, length, element type or reduction; every rank \
         must make the same calls in the same order",
    ),
    (ErrorKind::Aborted, "it was aborted"),
    (ErrorKind::System, "a transfer with it failed"),
];

/// Why a group has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    reason: usize,
    /// The rank that noticed.
    pub(super) origin: usize,
    pub(super) culprit: usize,
}

impl Fault {
    pub(super) fn new(kind: ErrorKind, origin: usize, culprit: usize) -> Self {
        // It was there when the group was made; and one that lives explains a withdrawal.
        let is_lost = matches!(kind, ErrorKind::Unreachable | ErrorKind::Withdrawn);
        let kind = if is_lost { ErrorKind::PeerFailed } else { kind };
        let reason = REASONS.iter().position(|it| it.0 == kind).unwrap_or(REASONS.len() - 1);
        Self { reason, origin, culprit }
    }

    pub(super) fn reason(self) -> (ErrorKind, &'static str) {
        REASONS[self.reason]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Notice {
    /// The group has failed.
    Alarm(Fault),
    /// The sender has long waited in the call with this number and signature.
    Probe { call: u64, signature: u64 },
    /// Part of the agreement with this number.
    Vote(u64, Vote),
}

impl Notice {
    /// Little-endian 64-bit words: the group, the kind, and what that has.
    pub(super) fn encode(&self, group: u64) -> Vec<u8> {
        let with = |kind, number: u64, it: &Agreement| {
            let flags = u64::from(it.is_unanimous) | u64::from(it.was_intact) << 1;
            [kind, number, flags].into_iter().chain(it.failed.iter().map(|&it| it as u64)).collect()
        };
        let words = match *self {
            Self::Alarm(it) => vec![1, it.reason as u64, it.origin as u64, it.culprit as u64],
            Self::Probe { call, signature } => vec![2, call, signature],
            Self::Vote(number, Vote::Report(ref report)) => with(3, number, report),
            Self::Vote(number, Vote::Propose(ref proposal)) => with(4, number, proposal),
            Self::Vote(number, Vote::Accept) => vec![5, number],
            Self::Vote(number, Vote::Decide(ref decision)) => with(6, number, decision),
        };
        [group].into_iter().chain(words).flat_map(u64::to_le_bytes).collect()
    }

    pub(super) fn group_of(bytes: &[u8]) -> Option<u64> {
        bytes.first_chunk().copied().map(u64::from_le_bytes)
    }

    /// `None` unless it makes sense in a group of `size`.
    pub(super) fn decode(bytes: &[u8], size: usize) -> Option<Self> {
        let (words, []) = bytes.as_chunks() else { return None };
        let words = Vec::from_iter(words.iter().copied().map(u64::from_le_bytes));
        let rank = |&word: &u64| usize::try_from(word).ok().filter(|&rank| rank < size);
        Some(match *words.get(1..)? {
            [1, reason, origin, culprit] => Self::Alarm(Fault {
                reason: reason.min(REASONS.len() as u64 - 1) as usize,
                origin: rank(&origin)?,
                culprit: rank(&culprit)?,
            }),
            [2, call, signature] => Self::Probe { call, signature },
            [5, number] => Self::Vote(number, Vote::Accept),
            [kind @ (3 | 4 | 6), number, flags, ref failed @ ..] if failed.is_sorted() => {
                let failed = failed.iter().map(rank).collect::<Option<_>>()?;
                let it =
                    Agreement { is_unanimous: flags & 1 != 0, failed, was_intact: flags & 2 != 0 };
                let vote = match kind {
                    3 => Vote::Report(it),
                    4 => Vote::Propose(it),
                    _ => Vote::Decide(it),
                };
                Self::Vote(number, vote)
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn tags_and_notices_have_one_form() {
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!(data_tags(0x1122_3344_5566_7788, 0xaabb_ccdd).0, Tag(0xc111_2233_44bb_ccdd));
        assert_eq!(crate::mix(1, 2), 0xe32c_a405_6509_306b);
        let it = Agreement { is_unanimous: true, failed: vec![0, 2], was_intact: false };
        let golden: [(_, &[u64]); 6] = [
            (Notice::Alarm(Fault::new(ErrorKind::TimedOut, 1, 0)), &[9, 1, 2, 1, 0]),
            (Notice::Probe { call: 7, signature: 8 }, &[9, 2, 7, 8]),
            (Notice::Vote(7, Vote::Report(it.clone())), &[9, 3, 7, 1, 0, 2]),
            (Notice::Vote(7, Vote::Propose(it.clone())), &[9, 4, 7, 1, 0, 2]),
            (Notice::Vote(7, Vote::Accept), &[9, 5, 7]),
            (Notice::Vote(7, Vote::Decide(it)), &[9, 6, 7, 1, 0, 2]),
        ];
        for (notice, words) in golden {
            assert_eq!(notice.encode(9), bytes(words));
            assert_eq!(Notice::decode(&bytes(words), 3), Some(notice));
        }
    }

    #[test]
    fn a_notice_that_makes_no_sense_is_refused() {
        let _watchdog = tagwire_testkit::watchdog();
        let bad: [&[u64]; 7] = [
            &[],
            &[9],
            &[9, 7, 0],
            &[9, 1, 0, 3, 0],
            &[9, 1, 0, 0, 3],
            &[9, 6, 1, 0, 3],
            &[9, 6, 1, 0, 2, 1],
        ];
        for words in bad {
            assert_eq!(Notice::decode(&bytes(words), 3), None, "{words:?}");
        }
        assert_eq!(Notice::decode(&bytes(&[9, 5, 7, 0])[..25], 3), None);
    }
}
