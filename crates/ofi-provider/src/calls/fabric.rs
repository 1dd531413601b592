//! `fi_fabric` and `fi_trywait`.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::counter::Counter;
use super::event_queue::EventQueue;
use super::queue::Queue;
use super::{Object, Out, array, close, domain, event_queue, given, info, status};
use crate::abi::*;
use crate::errno::{Errno, Result, require};

#[repr(C)]
pub(super) struct Fabric {
    pub(super) head: fid_fabric,
    /// Each domain and event queue holds a clone.
    pub(super) users: Arc<()>,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Fabric> });
static OPS: fi_ops_fabric =
    table!(fi_ops_fabric { domain: domain::open, eq_open: event_queue::open, trywait });

// SAFETY: the table is this type's alone, and the `fid` comes first.
unsafe impl Object for Fabric {
    const OPS: *const fi_ops = &FID_OPS;

    fn release(&mut self) -> Result<()> {
        require(Arc::strong_count(&self.users) == 1, FI_EBUSY)
    }
}

pub(super) unsafe extern "C" fn open(
    attr: Option<&fi_fabric_attr>,
    fabric: Out<*mut Fabric>,
    context: *mut c_void,
) -> c_int {
    status(|| {
        let &fi_fabric_attr { name, api_version, .. } = given(attr)?;
        // SAFETY: the manual's contract.
        require(unsafe { info::is_ours(name) }, FI_ENODATA)?;
        let head =
            fid_fabric { fid: Fabric::fid(FI_CLASS_FABRIC, context), ops: &OPS, api_version };
        Fabric::publish(fabric, || Ok(Fabric { head, users: Arc::new(()) }))
    })
}

unsafe extern "C" fn trywait(_: &Fabric, fids: *const *const fid, count: c_int) -> c_int {
    // SAFETY: the manual's contract.
    status(|| unsafe {
        array(fids, given(count.try_into().ok())?)?.iter().try_for_each(|&fid| {
            if let Some(queue) = Queue::behind(fid) {
                queue.try_wait()
            } else if let Some(counter) = Counter::behind(fid) {
                counter.try_wait()
            } else {
                EventQueue::behind(fid).ok_or(Errno(FI_EINVAL))?.try_wait()
            }
        })
    })
}
