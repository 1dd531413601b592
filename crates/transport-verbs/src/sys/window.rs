//! Memory windows: remote access to part of a region, given and taken without the kernel.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ibverbs_sys::{self as ffi, ibv_access_flags as access};
use tagwire_transport::Span;

use super::{Batch, Completions, Device, Owned, Pair, Path, Region, check, provided};
use crate::wire::Remote;

/// A bind takes microseconds; one that takes this long has failed.
const BIND_LIMIT: Duration = Duration::from_secs(2);

/// A window of type 1. Dropping it ends the access.
#[derive(Debug)]
pub(crate) struct Window {
    raw: Owned<ffi::ibv_mw>,
    region: Option<Arc<Region>>,
}

impl Window {
    pub(crate) fn new(device: &Arc<Device>) -> io::Result<Self> {
        let (make, free) = (provided(device.ops().alloc_mw)?, provided(device.ops().dealloc_mw)?);
        // SAFETY: the domain is alive, and the window keeps it so.
        let raw = unsafe { Owned::new(device, make(device.domain, ffi::IBV_MW_TYPE_1), free) }?;
        Ok(Self { raw, region: None })
    }
}

/// Binds windows and waits for the result. Its queue pair is connected to itself and does nothing
/// else, so that a bind never waits for the network or a peer. After an error it is of no use.
#[derive(Debug)]
pub(crate) struct Binder {
    pair: Pair,
    completions: Arc<Completions>,
    batch: Batch,
}

impl Binder {
    /// The longest range that every adapter can bind.
    pub(crate) const MAX_BYTES: usize = 1 << 31;

    pub(crate) fn new(device: &Arc<Device>, to_self: &Path) -> io::Result<Self> {
        let completions = Completions::new(device, 4, None)?;
        let pair = Pair::new(&completions, 4, 0, access(0), None)?;
        pair.connect(to_self, pair.id)?;
        Ok(Self { pair, completions, batch: Batch::default() })
    }

    /// Lets peers read `source`, which lies in `region`, through a window that is not bound.
    pub(crate) fn bind(
        &mut self,
        window: &mut Window,
        region: Arc<Region>,
        source: Span,
    ) -> io::Result<Remote> {
        let address = source.as_ptr() as u64;
        let range = ffi::ibv_mw_bind_info {
            mr: window.region.insert(region).raw.as_ptr(),
            addr: address,
            length: source.len() as u64,
            mw_access_flags: access::IBV_ACCESS_REMOTE_READ.0,
        };
        self.run(window, range)?;
        // SAFETY: the window is alive, and the bind stored its new key.
        Ok(Remote { address, key: unsafe { (*window.raw.as_ptr()).rkey } })
    }

    /// Ends the access, by binding the window to no bytes.
    pub(crate) fn unbind(&mut self, window: &mut Window) -> io::Result<()> {
        if let Some(region) = &window.region {
            // Soft-RoCE's provider looks at the region even for an empty range.
            let range = ffi::ibv_mw_bind_info { mr: region.raw.as_ptr(), ..Default::default() };
            self.run(window, range)?;
            window.region = None;
        }
        Ok(())
    }

    fn run(&mut self, window: &mut Window, bind_info: ffi::ibv_mw_bind_info) -> io::Result<()> {
        let bind = provided(window.raw.device.ops().bind_mw)?;
        let send_flags = ffi::ibv_send_flags::IBV_SEND_SIGNALED.0;
        let mut request = ffi::ibv_mw_bind { wr_id: 0, send_flags, bind_info };
        // SAFETY: the pair and the window are alive, and the window holds the region.
        check(unsafe { bind(self.pair.raw.as_ptr(), window.raw.as_ptr(), &mut request) })?;
        let began = Instant::now();
        loop {
            let overdue = began.elapsed() > BIND_LIMIT;
            self.completions.poll(&mut self.batch);
            match self.batch.next() {
                Some(completion) if completion.is_valid() => return Ok(()),
                Some(_) => return Err(io::Error::other("the adapter refused a bind")),
                None if overdue => return Err(io::ErrorKind::TimedOut.into()),
                None => std::hint::spin_loop(),
            }
        }
    }
}
