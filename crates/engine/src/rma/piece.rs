//! The pieces in which a list of ranges travels: how they are cut, and how they are served.
//!
//! A piece is a read or a write of up to 60 ranges. Each names the extent of its whole list, so the
//! target keeps nothing between pieces, and refuses all of them or none.

use smallvec::SmallVec;
use tagwire_transport::{Header, Span, SpanMut};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::ranges::Side;
use super::target::Served;
use crate::credit::Credit;
use crate::wire::{Arrived, Features, Transfer, Violation, flag, header, kind, status_header};
use crate::{Access, Action, Engine, Error, Gather, RangePair, Ranges, RemoteKey, Scatter};

/// So that a piece's ranges always arrive with its first frame.
const MAX_RANGES: usize = 60;
const _: () = assert!(size_of::<Transfer>() + size_of::<Listed>() <= Header::WHOLE_BODY);

/// An envelope pays for the target's memory of this many ranges.
const RANGES_PER_ENVELOPE: usize = 12;

/// A range this long is a piece by itself, which its transport may move with no copy.
const ALONE_FROM: usize = 64 << 10;

/// The most bytes in a piece of several ranges. That is one turn on its link, so the replies to
/// such pieces end in the order asked.
const MAX_BYTES: usize = 1 << 20;

/// The local side of a list.
#[derive(Clone, Copy, Debug)]
pub enum Local {
    /// A write's.
    Source(Span),
    /// A read's.
    Target(SpanMut),
}

/// A read or a write of a list of ranges.
#[derive(Clone, Debug)]
pub struct ListAccess {
    /// The region.
    pub key: RemoteKey,
    /// Is added to each remote offset.
    pub offset: usize,
    /// If given, the target gets a completion that shows it.
    pub data: Option<u64>,
    /// What to move.
    pub ranges: Ranges,
    /// Where from, or where to.
    pub local: Local,
}

/// Follows a piece's [`Transfer`], without the ranges that it does not use.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Listed {
    /// The length of the list's extent, which starts at the transfer's offset.
    extent: usize,
    /// The bytes of the whole list.
    total: usize,
    /// Each an offset into the extent, and a length.
    ranges: [[usize; 2]; MAX_RANGES],
}

impl Listed {
    const EMPTY: Self = Self { extent: 0, total: 0, ranges: [[0; 2]; MAX_RANGES] };

    fn size(ranges: usize) -> usize {
        size_of::<[usize; 2]>() * (1 + ranges)
    }
}

fn envelopes_for(ranges: usize) -> usize {
    ranges.div_ceil(RANGES_PER_ENVELOPE).max(1)
}

/// The next piece of a list.
#[derive(Debug)]
pub(crate) struct Piece<'a> {
    list: &'a ListAccess,
    pairs: &'a [RangePair],
    is_last: bool,
}

impl ListAccess {
    /// Checks the local side, and says what the list counts as.
    pub(crate) fn check(&self) -> Result<Action, Error> {
        match self.local {
            Local::Source(source) => self.ranges.check(source.len(), Side::Remote)?,
            Local::Target(into) => self.ranges.check(into.len(), Side::Local)?,
        }
        Ok(self.action(Scatter::default()))
    }

    fn action(&self, into: Scatter) -> Action {
        let Self { key, offset, data, .. } = *self;
        match self.local {
            Local::Source(_) => Action::Write { key, offset, data },
            Local::Target(_) => Action::Read { key, offset, into },
        }
    }

    /// Whether the target's program may act on the last piece as soon as it comes, and trust that
    /// the others have succeeded.
    pub(crate) fn is_announced(&self) -> bool {
        self.data.is_some() || matches!(self.local, Local::Source(_))
    }

    /// The longest piece behind the first `done` ranges that so many envelopes pay for.
    pub(crate) fn cut(&self, done: usize, envelopes: usize) -> Piece<'_> {
        let rest = &self.ranges.pairs()[done..];
        let most = MAX_RANGES.min(envelopes.saturating_mul(RANGES_PER_ENVELOPE));
        let mut bytes = 0;
        let short = rest.iter().take(most).take_while(|pair| {
            bytes += pair.len.min(ALONE_FROM);
            pair.len < ALONE_FROM && bytes <= MAX_BYTES
        });
        let count = short.count().max(1).min(rest.len());
        Piece { list: self, pairs: &rest[..count], is_last: count == rest.len() }
    }
}

impl Piece<'_> {
    pub(crate) fn ranges(&self) -> usize {
        self.pairs.len()
    }

    pub(crate) fn is_last(&self) -> bool {
        self.is_last
    }

    pub(crate) fn cost(&self) -> Credit {
        Credit::envelopes(envelopes_for(self.pairs.len()))
    }

    /// The operation that carries it out, and its source.
    pub(crate) fn operation(&self) -> (Action, Gather) {
        let mut places = SmallVec::<[(usize, usize); MAX_RANGES + 4]>::new();
        for &RangePair { local, len, .. } in self.pairs {
            match places.last_mut() {
                Some((start, before)) if *start + *before == local => *before += len,
                _ => places.push((local, len)),
            }
        }
        let places = places.iter();
        match self.list.local {
            Local::Source(source) => (
                self.list.action(Scatter::default()),
                places.map(|&(start, len)| source.skip(start).take(len)).collect(),
            ),
            Local::Target(into) => (
                self.list.action(places.map(|&(start, len)| into.skip(start).take(len)).collect()),
                Gather::default(),
            ),
        }
    }

    /// Its first frame, apart from its name, length and payload. `body` gets what follows the transfer.
    pub(crate) fn encode(&self, body: &mut Vec<u8>) -> (Header, Transfer) {
        let ListAccess { key, offset, data, ref ranges, local } = *self.list;
        let extent = ranges.extent();
        body.clear();
        body.extend_from_slice([extent.len(), ranges.bytes()].as_bytes());
        for pair in self.pairs {
            body.extend_from_slice([pair.remote - extent.start, pair.len].as_bytes());
        }
        let (kind, mut flags) = match local {
            Local::Source(_) => (kind::WRITE_RANGES, flag::ACK_ARRIVAL),
            Local::Target(_) => (kind::READ_RANGES, 0),
        };
        let data = data.filter(|_| self.is_last);
        flags |= if self.is_last { flag::LAST } else { 0 };
        flags |= if data.is_some() { flag::DATA } else { 0 };
        let offset = offset.saturating_add(extent.start);
        (
            Header { flags, short: self.pairs.len() as u16, ..header(kind, key.to_bits()) },
            Transfer { offset, data: data.unwrap_or(0), ..Transfer::default() },
        )
    }
}

impl Engine {
    pub(crate) fn on_piece(&mut self, mut frame: Arrived<'_>) -> Result<(), Violation> {
        const MALFORMED: Violation = Violation("it sent a malformed list of ranges");
        let (id, is_write) = (frame.link, frame.header.kind == kind::WRITE_RANGES);
        if !self.links[id].features().has(Features::RANGES) {
            return Err(Violation(
                "a frame is of no known kind: lists of ranges were not agreed on",
            ));
        }
        let (transfer, count) = (frame.read::<Transfer>()?, usize::from(frame.header.short));
        let (mut listed, size) = (Listed::EMPTY, Listed::size(count));
        if frame.body.copy_to(listed.as_mut_bytes().get_mut(..size).ok_or(MALFORMED)?) < size {
            return Err(MALFORMED);
        }
        frame.body = frame.body.skip(size);
        let ranges = &listed.ranges[..count];
        let len = ranges.iter().try_fold(0usize, |sum, &[start, len]| {
            sum.checked_add(len).filter(|_| start <= listed.extent && len <= listed.extent - start)
        });
        if len != Some(transfer.len) {
            return Err(MALFORMED);
        }
        let (envelopes, is_last) = (envelopes_for(count), frame.has(flag::LAST));
        self.spend(id, Credit::envelopes(envelopes))?;
        self.links[id].traffic().count_received(is_last.into(), transfer.len);

        let access = if is_write { Access::WRITE } else { Access::READ };
        let located =
            self.regions.locate(frame.header.word, transfer.offset, listed.extent, access);
        let served = |region| is_last.then(|| Served::new(region, &frame, transfer, listed.total));
        let parts =
            |extent: SpanMut| ranges.iter().map(move |&[at, len]| extent.skip(at).take(len));
        if is_write {
            let to = located.map(|(it, extent)| (it, parts(extent).collect(), served(it)));
            return self.serve_write(frame, transfer, to, envelopes);
        }
        match located {
            Ok((region, extent)) => {
                let source = parts(extent).map(SpanMut::view).collect();
                self.serve_read((id, transfer.id), region, source, served(region), envelopes);
            }
            Err(status) => self.links.tell(id, status_header(kind::DONE, transfer.id, status), &[]),
        }
        Ok(())
    }
}
