//! Registered memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use ibverbs_sys::{self as ffi, ibv_access_flags as flags};
use tagwire_transport::internal::Rights;
use tagwire_transport::{Span, SpanMut};

use super::{Device, Owned};
use crate::mapping::Mapping;
use crate::wire::Remote;

/// What the adapter may do with memory of our own, beyond reading it for us.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Access {
    /// Write messages, which are looked at only after their completions.
    Messages,
    LocalWrite,
    RemoteRead,
}

/// A registration. Once it is dropped, the adapter cannot touch the memory through it.
#[derive(Debug)]
pub(crate) struct Region {
    pub(super) raw: Owned<ffi::ibv_mr>,
    pub(super) local_key: u32,
    remote_key: u32,
    start: usize,
    len: usize,
}

impl Region {
    /// Lets peers read exactly `source`.
    pub(crate) fn readable(device: &Arc<Device>, source: Span) -> io::Result<Self> {
        Self::for_data(device, source, flags::IBV_ACCESS_REMOTE_READ)
    }

    /// Lets our own reads land in `memory`. Peers get no access.
    pub(crate) fn writable(device: &Arc<Device>, memory: SpanMut) -> io::Result<Self> {
        Self::for_data(device, memory.view(), flags::IBV_ACCESS_LOCAL_WRITE)
    }

    /// Like [`Region::writable`], and windows may be bound to it if the device has them.
    pub(crate) fn bindable(device: &Arc<Device>, memory: SpanMut) -> io::Result<Self> {
        let bind = if device.has_windows() { flags::IBV_ACCESS_MW_BIND } else { flags(0) };
        Self::for_data(device, memory.view(), flags::IBV_ACCESS_LOCAL_WRITE | bind)
    }

    /// Lets our own writes take their data from `source`. Peers get no access.
    pub(crate) fn source(device: &Arc<Device>, source: Span) -> io::Result<Self> {
        Self::for_data(device, source, flags(0))
    }

    /// Opens a window to peers. Adapters soon reuse a key, and the system an address, so peers know
    /// it by a random address: a late access to a freed window then finds no other.
    pub(crate) fn window(
        device: &Arc<Device>,
        memory: SpanMut,
        rights: Rights,
    ) -> io::Result<(Self, Remote)> {
        /// These bits of an address stay, so that pages of up to 2 MiB keep their bounds.
        const WITHIN_PAGE: u64 = (1 << 21) - 1;
        let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let (start, len) = (memory.as_mut_ptr(), memory.len());
        let address = (random >> 2) & !WITHIN_PAGE | start as u64 & WITHIN_PAGE;
        let read = if rights.read { flags::IBV_ACCESS_REMOTE_READ } else { flags(0) };
        let write = flags::IBV_ACCESS_REMOTE_WRITE | flags::IBV_ACCESS_LOCAL_WRITE;
        let access = (read | if rights.write { write } else { flags(0) }).0 as i32;
        // SAFETY: the kernel checks the range, and registering does not touch it.
        let region = unsafe {
            let raw = ffi::ibv_reg_mr_iova(device.domain, start.cast(), len, address, access);
            Self::adopt(device, raw)?
        };
        let key = region.remote_key;
        Ok((region, Remote { address, key }))
    }

    fn for_data(device: &Arc<Device>, data: Span, access: flags) -> io::Result<Self> {
        Self::new(device, data.as_ptr().cast_mut(), data.len(), access | any_order(device))
    }

    fn new(device: &Arc<Device>, start: *mut u8, len: usize, access: flags) -> io::Result<Self> {
        // SAFETY: the kernel checks the range, and registering does not touch it.
        unsafe {
            Self::adopt(device, ffi::ibv_reg_mr(device.domain, start.cast(), len, access.0 as i32))
        }
    }

    /// # Safety
    /// `raw` must be null, or newly made on `device`.
    unsafe fn adopt(device: &Arc<Device>, raw: *mut ffi::ibv_mr) -> io::Result<Self> {
        // SAFETY: the caller vouches for it, and a null one gets no further than the first step.
        let (raw, made) = unsafe { (Owned::new(device, raw, ffi::ibv_dereg_mr)?, *raw) };
        let (start, len) = (made.addr as usize, made.length);
        Ok(Self { raw, local_key: made.lkey, remote_key: made.rkey, start, len })
    }

    pub(crate) fn covers(&self, span: Span) -> bool {
        let offset = (span.as_ptr() as usize).checked_sub(self.start);
        offset.is_some_and(|offset| offset <= self.len && span.len() <= self.len - offset)
    }

    pub(crate) fn remote(&self) -> Remote {
        Remote { address: self.start as u64, key: self.remote_key }
    }
}

/// For memory that nothing looks at before a completion, which no earlier write passes. The library
/// and the drivers ignore the flag where it is not supported.
fn any_order(device: &Device) -> flags {
    if device.relaxed_ordering { flags::IBV_ACCESS_RELAXED_ORDERING } else { flags(0) }
}

/// Zeroed, registered pages of our own.
#[derive(Debug)]
pub(super) struct Pages {
    // Declared first, so that it is deregistered before the pages go.
    pub(super) region: Region,
    map: Mapping,
}

impl Pages {
    pub(super) fn new(device: &Arc<Device>, len: usize, access: Access) -> io::Result<Self> {
        let map = Mapping::new(len)?;
        let access = match access {
            Access::Messages => flags::IBV_ACCESS_LOCAL_WRITE | any_order(device),
            Access::LocalWrite => flags::IBV_ACCESS_LOCAL_WRITE,
            Access::RemoteRead => flags::IBV_ACCESS_REMOTE_READ,
        };
        Ok(Self { region: Region::new(device, map.as_mut_ptr(), len, access)?, map })
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }
}

/// Numbers that the adapter reads or writes while we do.
#[derive(Debug)]
pub(crate) struct Words(Pages);

impl Words {
    pub(crate) fn new(device: &Arc<Device>, count: u16, access: Access) -> io::Result<Self> {
        Pages::new(device, usize::from(count) * size_of::<u32>(), access).map(Self)
    }

    pub(crate) fn get(&self, index: u16) -> &AtomicU32 {
        assert!(usize::from(index) < self.0.map.len() / size_of::<u32>());
        // SAFETY: the word is aligned and within the pages, and we only access it atomically.
        unsafe { AtomicU32::from_ptr(self.0.start().cast::<u32>().add(index.into())) }
    }

    /// `count` words, as the destination of a read.
    pub(crate) fn span(&self, first: u16, count: u16) -> SpanMut {
        let [offset, len] = [first, count].map(|words| usize::from(words) * size_of::<u32>());
        assert!(offset + len <= self.0.map.len());
        // SAFETY: the span is within the pages. It goes only to the adapter, which loses its
        // access when `self` drops.
        unsafe { SpanMut::from_raw(self.0.start().add(offset), len) }
    }

    pub(crate) fn region(&self) -> &Region {
        &self.0.region
    }
}
