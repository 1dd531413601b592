//! `fi_eq`.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::fabric::Fabric;
use super::{Object, Out, array, close, copy_out, copy_text, counted, describe_wait, given};
use super::{has_descriptor, milliseconds, status};
use crate::abi::*;
use crate::errno::{Errno, Result, require, require_flags};
use crate::events::Events;

#[repr(C)]
pub(super) struct EventQueue {
    head: fid_eq,
    /// Each object that is bound to it holds a clone.
    pub(super) events: Arc<Events>,
    wait_obj: c_int,
    _fabric: Arc<()>,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<EventQueue>, control });
static OPS: fi_ops_eq = table!(fi_ops_eq { read, readerr, write, sread, strerror });

// SAFETY: the table is this type's alone, and the `fid` comes first.
unsafe impl Object for EventQueue {
    const OPS: *const fi_ops = &FID_OPS;

    fn release(&mut self) -> Result<()> {
        require(Arc::strong_count(&self.events) == 1, FI_EBUSY)
    }
}

impl EventQueue {
    pub(super) fn try_wait(&self) -> Result<()> {
        require(has_descriptor(self.wait_obj)?, FI_EINVAL)?;
        require(self.events.is_empty(), FI_EAGAIN)
    }
}

pub(super) extern "C" fn open(
    fabric: &Fabric,
    attr: Option<&fi_eq_attr>,
    opened: Out<*mut EventQueue>,
    context: *mut c_void,
) -> c_int {
    let make = || {
        let &fi_eq_attr { flags, wait_obj, .. } = given(attr)?;
        require_flags(flags, FI_WRITE | FI_AFFINITY)?;
        has_descriptor(wait_obj)?;
        let head = fid_eq { fid: EventQueue::fid(FI_CLASS_EQ, context), ops: &OPS };
        let (events, _fabric) = (Arc::new(Events::new()?), Arc::clone(&fabric.users));
        Ok(EventQueue { head, events, wait_obj, _fabric })
    };
    status(|| EventQueue::publish(opened, make))
}

extern "C" fn control(queue: &EventQueue, command: c_int, answer: Out<c_int>) -> c_int {
    status(|| describe_wait(command, answer, queue.wait_obj, || Ok(queue.events.bell.descriptor())))
}

unsafe extern "C" fn read(
    queue: &EventQueue,
    event: Out<u32>,
    buf: *mut u8,
    len: usize,
    flags: u64,
) -> isize {
    // SAFETY: the manual's contract.
    unsafe { sread(queue, event, buf, len, 0, flags) }
}

unsafe extern "C" fn sread(
    queue: &EventQueue,
    event: Out<u32>,
    buf: *mut u8,
    len: usize,
    timeout: c_int,
    flags: u64,
) -> isize {
    counted(|| {
        require_flags(flags, FI_PEEK)?;
        let start = Instant::now();
        let (kind, bytes) = loop {
            let left = milliseconds(timeout).map(|limit| limit.saturating_sub(start.elapsed()));
            match queue.events.read(len, flags & FI_PEEK != 0) {
                Err(Errno(FI_EAGAIN)) if left != Some(Duration::ZERO) => {
                    queue.events.bell.wait(left)
                }
                outcome => break outcome?,
            }
        };
        event.map(|event| event.write(kind));
        // SAFETY: the manual's contract.
        unsafe { copy_out(&bytes, buf, len) };
        Ok(bytes.len())
    })
}

unsafe extern "C" fn readerr(queue: &EventQueue, to: *mut fi_eq_err_entry, flags: u64) -> isize {
    counted(|| {
        require_flags(flags, FI_PEEK)?;
        require(!to.is_null(), FI_EINVAL)?;
        let (entry, Errno(err)) = queue.events.read_failure(flags & FI_PEEK != 0)?;
        // SAFETY: `to` points to an entry. Its `err_data` is the application's, and stays.
        unsafe {
            ((*to).fid, (*to).context, (*to).data) = (entry.fid, entry.context, entry.data);
            ((*to).err, (*to).prov_errno, (*to).err_data_size) = (err, err, 0);
        }
        Ok(size_of::<fi_eq_err_entry>())
    })
}

unsafe extern "C" fn write(
    queue: &EventQueue,
    event: u32,
    buf: *const u8,
    len: usize,
    flags: u64,
) -> isize {
    counted(|| {
        require_flags(flags, 0)?;
        // SAFETY: the manual's contract.
        queue.events.write(event, unsafe { array(buf, len) }?.to_vec());
        Ok(len)
    })
}

unsafe extern "C" fn strerror(
    _: &EventQueue,
    prov_errno: c_int,
    _err_data: *const c_void,
    buf: *mut c_char,
    len: usize,
) -> *const c_char {
    let text = match prov_errno {
        FI_EINVAL => c"the address is not in the domain's address format",
        FI_EADDRNOTAVAIL => c"the address has port 0, or its node or service is unknown",
        _ => c"event queues have no error with this code",
    };
    // SAFETY: the manual's contract.
    unsafe { copy_text(text, buf, len) }
}
