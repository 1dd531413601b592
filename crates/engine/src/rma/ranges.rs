//! Lists of ranges, as their users prepare them.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::{Error, ErrorKind};

/// One entry of [`Ranges`]: the same number of bytes here and at the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RangePair {
    /// Bytes from the start of the local buffer.
    pub local: usize,
    /// Bytes from the offset in the peer's region that the call names.
    pub remote: usize,
    /// Its length in bytes.
    pub len: usize,
}

/// A list of ranges, which one read or write moves between a local buffer and a peer's region.
///
/// It names no buffer, peer or region, so it can be posted any number of times, also at once, and
/// a clone shares it. The ranges may come in any order. They may overlap on the side that is read,
/// and not on the side that is written.
///
/// ```
/// use tagwire_engine::{RangePair, Ranges};
///
/// let block = |(local, remote)| RangePair { local, remote, len: 4096 };
/// let blocks = Ranges::new([(0, 17 * 4096), (5 * 4096, 2 * 4096)].map(block))?;
/// assert_eq!((blocks.bytes(), blocks.local_len()), (2 * 4096, 6 * 4096));
/// # Ok::<(), tagwire_engine::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias("scatter-gather", "iovec", "descriptor list"))]
pub struct Ranges(Arc<Prepared>);

struct Prepared {
    /// None is empty, and none continues the one before it on both sides.
    pairs: Vec<RangePair>,
    bytes: usize,
    local_len: usize,
    extent: Range<usize>,
    /// By [`Side`], an offset that two ranges share. It takes a sort, so it is found when needed.
    overlaps: [OnceLock<Option<usize>>; 2],
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Local,
    Remote,
}

impl Ranges {
    /// Prepares a list. It fails only if an end or the total exceeds `usize::MAX`.
    pub fn new(pairs: impl IntoIterator<Item = RangePair>) -> Result<Self, Error> {
        let pairs = pairs.into_iter();
        let mut merged: Vec<RangePair> = Vec::new();
        // The hint may be anything, and the pushes do without it.
        let _ = merged.try_reserve_exact(pairs.size_hint().0);
        let (mut bytes, mut local_len, mut start, mut end) = (0usize, 0, usize::MAX, 0);
        for (index, pair @ RangePair { local, remote, len }) in pairs.enumerate() {
            if local.max(remote).max(bytes).checked_add(len).is_none() {
                return Err(invalid(format!("range {index}, {pair:?}, reaches beyond any memory")));
            }
            (bytes, local_len) = (bytes + len, local_len.max(local + len));
            (start, end) = (start.min(remote), end.max(remote + len));
            match merged.last_mut() {
                _ if len == 0 => {}
                Some(last)
                    if (last.local + last.len, last.remote + last.len) == (local, remote) =>
                {
                    last.len += len;
                }
                _ => merged.push(pair),
            }
        }
        merged.shrink_to_fit();
        let (extent, overlaps) = (start.min(end)..end, Default::default());
        Ok(Self(Arc::new(Prepared { pairs: merged, bytes, local_len, extent, overlaps })))
    }

    /// Prepares a list of these bytes of a region, which lie end to end in the local buffer.
    ///
    /// ```
    /// let records = tagwire_engine::Ranges::packed([4000..4100, 0..20])?;
    /// assert_eq!(records.local_len(), 120);
    /// # Ok::<(), tagwire_engine::Error>(())
    /// ```
    pub fn packed(remote: impl IntoIterator<Item = Range<usize>>) -> Result<Self, Error> {
        let (mut local, mut reversed) = (0usize, None);
        let ranges = Self::new(remote.into_iter().enumerate().map(|(index, range)| {
            if range.end < range.start {
                reversed.get_or_insert((index, range.clone()));
            }
            let pair = RangePair { local, remote: range.start, len: range.len() };
            local = local.saturating_add(pair.len);
            pair
        }));
        reversed.map_or(ranges, |(index, range)| {
            Err(invalid(format!("range {index}, {range:?}, ends before it starts")))
        })
    }

    /// How many bytes it moves.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// The least length of the local buffer, in bytes.
    pub fn local_len(&self) -> usize {
        self.0.local_len
    }

    pub(super) fn pairs(&self) -> &[RangePair] {
        &self.0.pairs
    }

    /// From the first to the last byte that it names at the peer.
    pub(super) fn extent(&self) -> Range<usize> {
        self.0.extent.clone()
    }

    /// Checks it against a local buffer of `len` bytes, for an access that writes to one side.
    pub(super) fn check(&self, len: usize, written: Side) -> Result<(), Error> {
        if self.local_len() > len {
            let end = self.local_len();
            return Err(invalid(format!(
                "a range ends at byte {end} of a local buffer of {len} bytes; pass a longer buffer"
            )));
        }
        let overlap = self.0.overlaps[written as usize].get_or_init(|| self.overlap(written));
        overlap.map_or(Ok(()), |offset| {
            let side = if let Side::Local = written { "local" } else { "remote" };
            Err(invalid(format!(
                "two ranges would both write the byte at {side} offset {offset}; \
                 ranges may overlap only on the side that is read"
            )))
        })
    }

    fn overlap(&self, side: Side) -> Option<usize> {
        let places = self.pairs().iter().map(|pair| match side {
            Side::Local => (pair.local, pair.len),
            Side::Remote => (pair.remote, pair.len),
        });
        if places.clone().is_sorted_by(|(start, len), (next, _)| start + len <= *next) {
            return None;
        }
        let mut places = Vec::from_iter(places);
        places.sort_unstable_by_key(|&(start, _)| start);
        places.windows(2).find(|two| two[0].0 + two[0].1 > two[1].0).map(|two| two[1].0)
    }
}

impl fmt::Debug for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Prepared { bytes, local_len, extent, .. } = &*self.0;
        write!(f, "Ranges({bytes} bytes within local 0..{local_len} and remote {extent:?})")
    }
}

fn invalid(text: String) -> Error {
    Error::new(ErrorKind::InvalidInput, text)
}
