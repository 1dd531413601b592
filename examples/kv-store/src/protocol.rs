//! The messages. A request's completion data is the tag that its reply is to have.

use std::ops::Range;

use tagwire::{Ignore, RemoteKey, Tag};

/// Carries a record. The reply is empty.
pub(crate) const PUT: Tag = Tag(0);
/// Carries a key. The reply is its record, or empty.
pub(crate) const GET: Tag = Tag(1);
/// Carries packed keys. The reply is packed [`Places`].
pub(crate) const LOCATE: Tag = Tag(2);
pub(crate) const ANY_REQUEST: Ignore = Ignore(3);

/// The completion data of a reply that is the text of an error.
pub(crate) const REFUSED: u64 = 1;

/// The longest request or reply.
pub(crate) const MAX_MESSAGE: usize = 64 << 10;

/// The file's remote key, and where each record lies. A missing one has an empty range.
pub(crate) type Places = (RemoteKey, Vec<Range<usize>>);

/// A checksum of the rest, the key's length, the key and the value.
pub(crate) fn record(key: &str, value: &[u8]) -> Vec<u8> {
    let mut record = [&[0; 4], &(key.len() as u32).to_le_bytes(), key.as_bytes(), value].concat();
    let checksum = crc32fast::hash(&record[4..]);
    record[..4].copy_from_slice(&checksum.to_le_bytes());
    record
}

/// The key and the value, unless the record is torn.
pub(crate) fn parse(record: &[u8]) -> Option<(&str, &[u8])> {
    let (checksum, rest) = record.split_first_chunk()?;
    let (key_len, contents) = rest.split_first_chunk()?;
    let (key, value) = contents.split_at_checked(u32::from_le_bytes(*key_len) as usize)?;
    (crc32fast::hash(rest).to_le_bytes() == *checksum).then_some((str::from_utf8(key).ok()?, value))
}
