//! Sealed memfds and their mappings. References are formed to atomic words only.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};
use tagwire_ring::bell::{Bit, Doorbell};
use tagwire_ring::spsc::{Consumer, Corrupt, INLINE_BODY, Message, Producer, ReserveError};
use tagwire_transport::{
    Descriptor, Frame, Header, LinkId, Run, SetupError, Sink, SpanMut, View, outlined,
};

use crate::heuristics::{
    Distance, LONG, MAX_IN_RUN, MAX_WATCHED, MIN_STREAMED, PrefetchPolicy, stream,
};
use crate::layout::{
    Control, DATA_BYTES, DATA_OFFSET, DOORBELL_BYTES, Features, MarkLine, RING, RING_OFFSET,
    SEGMENT_BYTES,
};
use crate::reach::{self, Reach};

/// A reader that has caught up tells the sender once it has read this much, so that the sender
/// knows what is in flight.
const MIN_TOLD: u32 = 1024;

/// Makes a zeroed file of `len` bytes that nobody can resize.
fn create(name: &str, len: usize) -> Result<Descriptor, SetupError> {
    // The limit covers memfds too, and the kernel enforces it with SIGXFSZ.
    if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&limit| limit < len as u64) {
        return Err(SetupError::new(format!(
            "cannot create shared memory: the file size limit (RLIMIT_FSIZE) is {limit} bytes and \
             a link needs {SEGMENT_BYTES}; raise it with `ulimit -f`"
        )));
    }
    let make = || {
        let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        let file = Descriptor::new(file);
        fs::ftruncate(&file, len as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok::<_, rustix::io::Errno>(file)
    };
    make().map_err(|error| SetupError::system("create shared memory", error))
}

/// Maps `file` once sure that no access to it can raise `SIGBUS`.
fn map(file: &Descriptor, len: usize) -> Result<MmapRaw, SetupError> {
    // Huge-page files take seals too, but fault when their pool is empty.
    let sealed = fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK))
        && fs::fstatfs(file).is_ok_and(|system| system.f_type as u32 == libc::TMPFS_MAGIC as u32);
    if !sealed {
        return Err(SetupError::new("the peer's shared memory is not a sealed memfd"));
    }
    let status = fs::fstat(file).map_err(|error| SetupError::system("size shared memory", error));
    let size = status?.st_size;
    if size != len as i64 {
        return Err(SetupError::new(format!(
            "the peer's shared memory has {size} bytes instead of {len}"
        )));
    }
    let mapped = MmapOptions::new().len(len).map_raw(file);
    mapped.map_err(|error| SetupError::system("map shared memory", error))
}

/// The page that holds a receiver's doorbell.
#[derive(Debug)]
pub(crate) struct BellPage(MmapRaw);

impl BellPage {
    pub(crate) fn create() -> Result<(Self, Descriptor), SetupError> {
        let file = create("tagwire-doorbell", DOORBELL_BYTES)?;
        Ok((Self::open(&file)?, file))
    }

    pub(crate) fn open(file: &Descriptor) -> Result<Self, SetupError> {
        map(file, DOORBELL_BYTES).map(Self)
    }

    #[inline]
    pub(crate) fn doorbell(&self) -> &Doorbell {
        // SAFETY: the page is aligned and mapped while `self` lives; any contents are a doorbell.
        unsafe { &*self.0.as_ptr().cast() }
    }

    pub(crate) fn marks(&self, bit: Bit) -> &MarkLine {
        // SAFETY: as above, and the page has a line behind the doorbell's for each bit.
        unsafe { &*self.0.as_ptr().cast::<MarkLine>().add(1 + bit.index()) }
    }
}

/// One direction of a link.
#[derive(Debug)]
struct Segment(MmapRaw);

impl Segment {
    #[inline]
    fn control(&self) -> &Control {
        // SAFETY: the segment is aligned, mapped while `self` lives, and starts with a block of
        // atomics that is valid with any contents.
        unsafe { &*self.0.as_ptr().cast() }
    }

    fn ring(&self) -> NonNull<u8> {
        NonNull::new(self.0.as_mut_ptr().wrapping_add(RING_OFFSET)).expect("a mapping is not null")
    }
}

/// The receiving end of a segment.
#[derive(Debug)]
pub(crate) struct Inbox {
    ring: Consumer,
    segment: Segment,
    touches: u64,
    /// The count of data bytes at the last [`Self::take_used_data`].
    data_seen: u32,
    /// The likely length of the next body, if that is worth fetching while it is awaited; else 0.
    watched: usize,
}

impl Inbox {
    pub(crate) fn create() -> Result<(Self, Descriptor), SetupError> {
        let file = create("tagwire-link", SEGMENT_BYTES)?;
        let segment = Segment(map(&file, SEGMENT_BYTES)?);
        // SAFETY: the ring fills the rest of a new mapping, which is kept beside its only consumer.
        let ring = unsafe { Consumer::attach(segment.ring(), RING) };
        Ok((Self { ring, segment, touches: 0, data_seen: 0, watched: 0 }, file))
    }

    #[inline]
    pub(crate) fn control(&self) -> &Control {
        self.segment.control()
    }

    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        self.ring.is_ready()
    }

    /// The last frame that has come had a body of `len` bytes.
    #[inline(always)]
    pub(crate) fn await_like(&mut self, len: usize) {
        self.watched = if (INLINE_BODY + 1..=MAX_WATCHED).contains(&len) { len } else { 0 };
    }

    /// Whether the next body is likely to be short, but not to fit its slot.
    #[inline(always)]
    pub(crate) fn is_watching(&self) -> bool {
        self.watched != 0
    }

    /// Goes before each look at the ring.
    #[inline(always)]
    pub(crate) fn watch_body(&self) {
        if self.watched != 0 {
            self.ring.prefetch_body(self.watched);
        }
    }

    /// Offers `sink` the run that begins with the oldest frame. Returns how many frames it took,
    /// and whether the sender was told of new room.
    #[inline(always)]
    pub(crate) fn offer_run(&mut self, id: LinkId, sink: &mut impl Sink) -> (usize, bool) {
        let Ok(Some(oldest)) = self.ring.peek() else { return (0, false) };
        let (head, len) = (oldest.head(), oldest.len());
        let first = Header::from_words(head);
        let mut run = Waiting { ring: &mut self.ring, shape: head[0], taken: 0, published: false };
        match len {
            _ if first.kind >= Header::FIRST_PRIVATE_KIND => {}
            ..=INLINE_BODY => sink.run(id, first, &mut run),
            _ if len <= MAX_IN_RUN => {
                sink.run(id, first, &mut AnyLength(&mut run));
                let (taken, published) = (run.taken, run.published);
                self.await_like(len);
                return (taken, published);
            }
            _ => {}
        }
        (run.taken, run.published)
    }

    /// Tells the sender of every frame read so far. Returns whether that was news.
    pub(crate) fn publish(&mut self) -> bool {
        self.ring.publish()
    }

    /// As [`Self::publish`], if enough of the data area was read.
    #[inline]
    pub(crate) fn publish_data(&mut self) -> bool {
        let (released, published) = self.ring.data_counts();
        released.wrapping_sub(published) >= MIN_TOLD && self.ring.publish()
    }

    /// The wrapping count of bytes that were read from the data area.
    pub(crate) fn data_read(&self) -> u32 {
        self.ring.data_counts().0
    }

    /// Whether the data area was read since the last call.
    pub(crate) fn take_used_data(&mut self) -> bool {
        let (released, _) = self.ring.data_counts();
        std::mem::replace(&mut self.data_seen, released) != released
    }

    /// Asks the sender to keep within `share` bytes of the data area.
    pub(crate) fn set_share(&self, share: usize) {
        let word = &self.control().share.0;
        if word.load(Relaxed) != share as u64 {
            word.store(share as u64, Relaxed);
        }
    }

    /// The oldest frame, if any.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Result<Option<Message<'_>>, Corrupt> {
        self.ring.peek()
    }

    /// Gives the sender something to measure the distance by.
    #[inline]
    pub(crate) fn touch_probe(&mut self) {
        self.touches += 1;
        self.segment.control().probe.0[0].store(self.touches, Relaxed);
    }
}

/// The frames at the front of a ring whose heads begin with `shape`.
struct Waiting<'a> {
    ring: &'a mut Consumer,
    shape: u64,
    taken: usize,
    published: bool,
}

impl Run for Waiting<'_> {
    #[inline(always)]
    fn preview(&self, most: usize, mut see: impl FnMut(u64)) {
        self.ring.preview().take(most).for_each(|[_, word]| see(word));
    }

    #[inline(always)]
    fn take_while(&mut self, mut take: impl FnMut(u64, View<'_>) -> bool) {
        let wanted = self.shape;
        let (taken, published) = self.ring.take_inline(
            #[inline(always)]
            |[shape, word], at, len| {
                // SAFETY: the body is readable, and a correct producer leaves it alone, during the call.
                let body = unsafe { View::from_raw(at, len) };
                shape == wanted && take(word, body)
            },
        );
        self.taken += taken;
        self.published |= published;
    }
}

/// The same frames, also if their bodies lie in the data area.
struct AnyLength<'a, 'b>(&'a mut Waiting<'b>);

impl Run for AnyLength<'_, '_> {
    const IS_TINY: bool = false;

    fn preview(&self, _most: usize, _see: impl FnMut(u64)) {}

    #[inline(always)]
    fn take_while(&mut self, mut take: impl FnMut(u64, View<'_>) -> bool) {
        let Waiting { ring, shape, taken, published } = self.0;
        // Corruption is reported by the next look.
        while let Ok(Some(message)) = ring.peek()
            && let [found, word] = message.head()
            && found == *shape
            && message.len() <= MAX_IN_RUN
            && take(word, body(&message))
        {
            *published |= message.release();
            *taken += 1;
        }
    }
}

/// The body of `message`, in place.
#[inline]
pub(crate) fn body<'a>(message: &'a Message<'_>) -> View<'a> {
    // SAFETY: the body is readable, and a correct producer leaves it alone, until its release.
    unsafe { View::from_raw(message.as_ptr(), message.len()) }
}

/// The sending end of a segment.
#[derive(Debug)]
pub(crate) struct Outbox {
    ring: Producer,
    segment: Segment,
    /// The long bodies that were sent: in all, and by the last [`Self::take_used_data`].
    pub(crate) bodies: u64,
    bodies_seen: u64,
    pub(crate) reach: Reach,
    distance: Distance,
    pub(crate) prefetch: PrefetchPolicy,
}

impl Outbox {
    pub(crate) fn open(file: &Descriptor) -> Result<Self, SetupError> {
        let segment = Segment(map(file, SEGMENT_BYTES)?);
        // SAFETY: the ring fills the rest of a new mapping, which is kept beside its only producer.
        let ring = unsafe { Producer::attach(segment.ring(), RING) };
        Ok(Self {
            ring,
            reach: Reach::new(Features::of_peer(segment.control()).has(Features::REWINDS)),
            segment,
            bodies: 0,
            bodies_seen: 0,
            distance: Distance::default(),
            prefetch: PrefetchPolicy::default(),
        })
    }

    #[inline]
    pub(crate) fn control(&self) -> &Control {
        self.segment.control()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, frame: Frame<'_>) -> Result<(), ReserveError> {
        let len = frame.body_len();
        if len > INLINE_BODY {
            return self.push_long(frame.header.to_words(), frame.bytes, frame.lent);
        }
        self.find_room(len)?;
        if self.push_tiny(frame) { Ok(()) } else { Err(ReserveError::Full) }
    }

    /// Pushes a frame that fits its slot, if that takes no second look.
    #[inline(always)]
    pub(crate) fn push_tiny(&mut self, frame: Frame<'_>) -> bool {
        let len = frame.body_len();
        let pushed = self.ring.push_inline(
            frame.header.to_words(),
            len,
            #[inline(always)]
            |body| {
                // SAFETY: the body is writable for `len` bytes, and ours during the call.
                let body = unsafe { SpanMut::from_raw(body, len) };
                body.skip(body.fill_from(frame.bytes.into())).fill_from(frame.lent);
            },
        );
        if pushed {
            self.prefetch.sent_short(&mut self.ring);
        }
        pushed
    }

    /// A frame has arrived. If a reply is likely, its lines are fetched so as to be here just in
    /// time, for the peer polls them and takes them back: now from a far core, and from a near one
    /// in [`Self::prefetch_reply`], if this returns the reply's likely length.
    #[inline(always)]
    pub(crate) fn expect_reply(&mut self) -> Option<usize> {
        let len = self.prefetch.expected_reply()?;
        if self.distance.is_far(&self.segment.control().probe, 1) {
            self.prefetch_reply(len);
            return None;
        }
        Some(len)
    }

    /// A slot that is fetched without its body is lost again while the body's stores wait.
    #[inline(always)]
    pub(crate) fn prefetch_reply(&self, len: usize) {
        self.ring.prefetch_body(len);
        self.ring.prefetch_slot();
    }

    /// The latest verdict on the distance to the reader's core.
    #[inline(always)]
    pub(crate) fn was_far(&self) -> bool {
        self.distance.was_far()
    }

    #[inline(never)]
    fn push_long(
        &mut self,
        head: [u64; 2],
        bytes: &[u8],
        lent: View<'_>,
    ) -> Result<(), ReserveError> {
        // Twice, so that a short body's copy is compiled without what only others need.
        let len = bytes.len() + lent.len();
        if (INLINE_BODY + 1..=MAX_WATCHED).contains(&len)
            && self.reach.has_lap_left(&self.ring, len)
        {
            return self.push_body(head, bytes, lent);
        }
        outlined(move || self.push_body(head, bytes, lent))
    }

    #[inline(always)]
    fn push_body(
        &mut self,
        head: [u64; 2],
        bytes: &[u8],
        lent: View<'_>,
    ) -> Result<(), ReserveError> {
        let len = bytes.len() + lent.len();
        let is_watched = len <= MAX_WATCHED && self.prefetch.is_answering();
        let mut room = self.reach.reserve(&mut self.ring, len)?;
        let probe = &self.segment.control().probe;
        let streams = room.len() >= MIN_STREAMED && self.distance.is_far(probe, LONG);
        // SAFETY: the reservation is writable for its length, and ours until it is committed.
        let body = unsafe { SpanMut::from_raw(room.as_mut_ptr(), room.len()) };
        let fill = |to: SpanMut, from: View<'_>| {
            if streams && from.len() >= MIN_STREAMED / 2 {
                stream::fill(to, from);
            } else {
                to.fill_from(from);
            }
        };
        if !bytes.is_empty() {
            fill(body, bytes.into());
        }
        fill(body.skip(bytes.len()), lent);
        room.commit(head);
        // Where the reader's core still holds the next lines, as after a short lap.
        let is_held = len <= MAX_WATCHED || len < reach::MIN_BULK && self.reach.is_short();
        if is_held && !streams && !is_watched {
            self.ring.prefetch_body(len);
        }
        if len <= MAX_WATCHED {
            self.prefetch.sent_watched(&mut self.ring, len);
        } else {
            self.prefetch.sent_long();
        }
        self.bodies += 1;
        Ok(())
    }

    /// Makes sure that a push of `len` bytes will succeed, if it comes next.
    pub(crate) fn find_room(&mut self, len: usize) -> Result<(), ReserveError> {
        if len <= INLINE_BODY {
            return self.ring.reserve(len).map(drop);
        }
        self.reach.reserve(&mut self.ring, len).map(drop)
    }

    /// Whether a push of `len` bytes would end otherwise than for lack of room.
    pub(crate) fn has_room(&mut self, len: usize) -> bool {
        !matches!(self.ring.reserve(len), Err(ReserveError::Full))
    }

    /// Whether the data area was written since the last call.
    pub(crate) fn take_used_data(&mut self) -> bool {
        std::mem::replace(&mut self.bodies_seen, self.bodies) != self.bodies
    }

    /// Keeps within `share` bytes of the data area, or within the reader's share if that is less.
    pub(crate) fn set_share(&mut self, share: usize) {
        let theirs = self.control().share.0.load(Relaxed) as usize;
        self.reach.set_share(if theirs == 0 { share } else { share.min(theirs) });
    }

    /// Gives back the pages of the data area that lie beyond both its recent use and its unread
    /// bodies.
    pub(crate) fn trim(&mut self) {
        let Some(kept) = self.reach.shrink(&mut self.ring) else { return };
        debug_assert!(kept < DATA_BYTES);
        let start = (DATA_OFFSET + kept).next_multiple_of(rustix::param::page_size());
        if start < SEGMENT_BYTES {
            // SAFETY: that part holds no message, and only this producer could put one there.
            let _kept_if_refused = unsafe {
                let len = SEGMENT_BYTES - start;
                self.segment.0.unchecked_advise_range(UncheckedAdvice::Remove, start, len)
            };
        }
    }
}
