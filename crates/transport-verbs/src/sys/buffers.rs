//! The message buffers that all links share.

use std::sync::Arc;
use std::{io, ptr, slice};

use ibverbs_sys as ffi;
use tagwire_transport::{SpanMut, View};

use super::memory::Pages;
use super::{Access, Device, Owned, Region, check, provided};
use crate::wire::MESSAGE_BYTES;

/// The sole right to fill one send buffer.
#[derive(Debug)]
pub(crate) struct Buffer {
    pages: Arc<Pages>,
    offset: u32,
    len: u32,
}

impl Buffer {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        MESSAGE_BYTES - self.len()
    }

    /// Appends as much as fits.
    #[inline]
    pub(crate) fn append(&mut self, bytes: View<'_>) {
        self.len += self.span().skip(self.len()).fill_from(bytes) as u32;
    }

    /// All its room, for use while it is held.
    #[inline]
    pub(crate) fn span(&self) -> SpanMut {
        // SAFETY: the buffer lies within its pages, and no other `Buffer` names it.
        unsafe { SpanMut::from_raw(self.start(), MESSAGE_BYTES) }
    }

    pub(crate) fn region(&self) -> &Region {
        &self.pages.region
    }

    #[inline]
    pub(super) fn element(&self) -> ffi::ibv_sge {
        ffi::ibv_sge {
            addr: self.start() as u64,
            length: self.len,
            lkey: self.pages.region.local_key,
        }
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        self.pages.start().wrapping_add(self.offset as usize)
    }
}

/// Send buffers. The one that came back last goes out first, as it is still in the cache.
#[derive(Debug)]
pub(crate) struct Pool {
    free: Vec<Buffer>,
    slabs_made: usize,
    slabs_left: usize,
    device: Arc<Device>,
}

impl Pool {
    const SLAB: usize = 32;
    const MAX_SLABS: usize = 32;

    pub(crate) fn new(device: &Arc<Device>) -> io::Result<Self> {
        let free = Vec::with_capacity(Self::SLAB * Self::MAX_SLABS);
        let mut pool =
            Self { free, slabs_made: 0, slabs_left: Self::MAX_SLABS, device: Arc::clone(device) };
        pool.grow()?;
        Ok(pool)
    }

    /// Whether a buffer can be spared for frames that may wait indefinitely.
    #[inline]
    pub(crate) fn has_plenty(&self) -> bool {
        self.free.len() > Self::SLAB / 2
    }

    /// Whether less than a quarter is left of all that the pool can grow to.
    #[inline]
    pub(crate) fn is_short(&self) -> bool {
        let left = self.free.len() + self.slabs_left * Self::SLAB;
        4 * left < (self.slabs_made + self.slabs_left) * Self::SLAB
    }

    #[inline]
    pub(crate) fn has_any(&self) -> bool {
        !self.free.is_empty() || self.slabs_left > 0
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<Buffer> {
        if self.free.is_empty() && self.slabs_left > 0 && self.grow().is_err() {
            self.slabs_left = 0;
        }
        self.free.pop()
    }

    #[inline]
    pub(crate) fn give(&mut self, buffer: Buffer) {
        self.free.push(Buffer { len: 0, ..buffer });
    }

    #[cold]
    fn grow(&mut self) -> io::Result<()> {
        let len = Self::SLAB * MESSAGE_BYTES;
        let pages = Arc::new(Pages::new(&self.device, len, Access::Messages)?);
        let buffer = |offset| Buffer { pages: Arc::clone(&pages), offset, len: 0 };
        self.free.extend((0..len as u32).step_by(MESSAGE_BYTES).map(buffer));
        self.slabs_made += 1;
        self.slabs_left -= 1;
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct SharedQueue {
    pub(super) raw: Owned<ffi::ibv_srq>,
}

/// The shared receive queue and its buffers. A work request's id is the index of its buffer.
#[derive(Debug)]
pub(crate) struct Inbox {
    pub(super) queue: Arc<SharedQueue>,
    /// Each has 2^`slab_bits` buffers.
    slabs: Vec<Pages>,
    slab_bits: u32,
    /// How many buffers it has, and how many it may come to have.
    pub(crate) depth: u32,
    most: u32,
    spent: Vec<u64>,
}

impl Inbox {
    /// How many buffers go back to the adapter at once. It divides every depth.
    const REFILL: usize = 8;
    pub(crate) const MIN_DEPTH: u32 = 4 * Self::REFILL as u32;

    /// Starts with `depth` buffers, a power of two, and may grow by as many at a time up to `most`.
    pub(crate) fn new(device: &Arc<Device>, depth: u32, most: u32) -> io::Result<Self> {
        let mut wanted = ffi::ibv_srq_init_attr::default();
        (wanted.attr.max_wr, wanted.attr.max_sge) = (most, 1);
        // SAFETY: the domain is alive, and the queue keeps it so.
        let raw = unsafe {
            Owned::new(
                device,
                ffi::ibv_create_srq(device.domain, &mut wanted),
                ffi::ibv_destroy_srq,
            )
        }?;
        let (queue, slab_bits) = (Arc::new(SharedQueue { raw }), depth.ilog2());
        let mut inbox =
            Self { queue, slabs: Vec::new(), slab_bits, depth: 0, most, spent: Vec::new() };
        inbox.add_slab()?;
        inbox.refill()?;
        Ok(inbox)
    }

    /// Adds buffers for the next [`Inbox::refill`], if it may.
    #[cold]
    pub(crate) fn grow(&mut self) {
        if self.depth + (1 << self.slab_bits) <= self.most && self.add_slab().is_err() {
            self.most = self.depth;
        }
    }

    fn add_slab(&mut self) -> io::Result<()> {
        let len = MESSAGE_BYTES << self.slab_bits;
        self.slabs.push(Pages::new(&self.queue.raw.device, len, Access::Messages)?);
        let first = self.depth;
        self.depth += 1 << self.slab_bits;
        self.spent.extend(u64::from(first)..self.depth.into());
        Ok(())
    }

    /// The message that `completion` announces, which must be an entry of this queue that has not
    /// been opened before. The next [`Inbox::refill`] may reuse its buffer.
    #[inline]
    pub(crate) fn open(&mut self, completion: &ffi::ibv_wc) -> &[u8] {
        let index = completion.wr_id();
        self.spent.push(index);
        let len = if completion.is_valid() { completion.len().min(MESSAGE_BYTES) } else { 0 };
        // SAFETY: the buffer lies within the pages. The adapter has finished with it, and gets it
        // back only from `refill`, which cannot run while the slice is borrowed.
        unsafe { slice::from_raw_parts(self.buffer(index).0, len) }
    }

    #[inline]
    pub(crate) fn refill(&mut self) -> io::Result<()> {
        while let Some(&indices) = self.spent.last_chunk() {
            self.spent.truncate(self.spent.len() - Self::REFILL);
            self.post(indices)?;
        }
        Ok(())
    }

    fn post(&mut self, indices: [u64; Self::REFILL]) -> io::Result<()> {
        let post = provided(self.queue.raw.device.ops().post_srq_recv)?;
        let mut elements = indices.map(|index| {
            let (start, lkey) = self.buffer(index);
            ffi::ibv_sge { addr: start as u64, length: MESSAGE_BYTES as u32, lkey }
        });
        let mut requests = [ffi::ibv_recv_wr::default(); Self::REFILL];
        let (requests, elements) = (requests.as_mut_ptr(), elements.as_mut_ptr());
        // SAFETY: both arrays have an entry for each index, and the adapter loses its access to
        // the buffers before they go.
        unsafe {
            for (at, wr_id) in indices.into_iter().enumerate() {
                let next =
                    if at + 1 < Self::REFILL { requests.add(at + 1) } else { ptr::null_mut() };
                *requests.add(at) =
                    ffi::ibv_recv_wr { wr_id, next, sg_list: elements.add(at), num_sge: 1 };
            }
            check(post(self.queue.raw.as_ptr(), requests, &mut ptr::null_mut()))
        }
    }

    /// Its start and its key.
    #[inline]
    fn buffer(&self, index: u64) -> (*mut u8, u32) {
        let slab = &self.slabs[(index >> self.slab_bits) as usize];
        let within = index as usize & ((1 << self.slab_bits) - 1);
        (slab.start().wrapping_add(within * MESSAGE_BYTES), slab.region.local_key)
    }
}
