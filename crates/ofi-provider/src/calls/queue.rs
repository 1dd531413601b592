//! `fi_cq`.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::domain::DomainObject;
use super::{Object, Out, close, copy_text, counted, describe_wait, given, has_descriptor};
use super::{milliseconds, status};
use crate::abi::*;
use crate::errno::{Errno, Result, require, require_flags};
use crate::state::{Domain, QueueKey, State, WaitObject, Watch};

#[repr(C)]
pub(super) struct Queue {
    head: fid_cq,
    pub(super) domain: Arc<Domain>,
    pub(super) key: QueueKey,
    signalled: Arc<AtomicBool>,
    wait_obj: c_int,
    waiter: Option<Arc<WaitObject>>,
    /// Each poll set that it is in holds a clone.
    pub(super) sets: Arc<()>,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Queue>, control });

/// Each format is a prefix of the next, and has a table of its own.
const fn ops<F: Copy>() -> fi_ops_cq {
    assert!(size_of::<F>() <= size_of::<fi_cq_tagged_entry>());
    table!(fi_ops_cq {
        read: read::<F>,
        readfrom: readfrom::<F>,
        readerr,
        sread: sread::<F>,
        sreadfrom: sreadfrom::<F>,
        signal,
        strerror
    })
}

static CONTEXT_OPS: fi_ops_cq = ops::<fi_cq_entry>();
static MSG_OPS: fi_ops_cq = ops::<fi_cq_msg_entry>();
static DATA_OPS: fi_ops_cq = ops::<fi_cq_data_entry>();
static TAGGED_OPS: fi_ops_cq = ops::<fi_cq_tagged_entry>();

// SAFETY: the table is this type's alone, and the `fid` comes first.
unsafe impl Object for Queue {
    const OPS: *const fi_ops = &FID_OPS;

    fn release(&mut self) -> Result<()> {
        require(Arc::strong_count(&self.sets) == 1, FI_EBUSY)?;
        self.domain.enter().close_queue(self.key)
    }
}

impl Queue {
    pub(super) fn try_wait(&self) -> Result<()> {
        let mut state = self.domain.enter_for_data();
        state.progress();
        require(!state.take_signal(self.key), FI_EAGAIN)?;
        state.try_wait(given(self.waiter.as_ref())?, Watch::Queue(self.key))
    }

    /// # Safety
    /// As for [`Self::take`].
    #[inline(always)]
    unsafe fn poll<F: Copy>(
        &self,
        entries: *mut F,
        sources: *mut u64,
        room: usize,
    ) -> Result<usize> {
        let mut state = self.domain.enter_for_data();
        state.progress();
        // SAFETY: the caller vouches for the room.
        unsafe { self.take(&mut state, entries, sources, room) }
    }

    /// # Safety
    /// `entries`, and `sources` unless it is null, have room for `room` elements.
    #[inline(always)]
    unsafe fn take<F: Copy>(
        &self,
        state: &mut State,
        entries: *mut F,
        sources: *mut u64,
        room: usize,
    ) -> Result<usize> {
        require(room == 0 || !entries.is_null(), FI_EINVAL)?;
        // SAFETY: `index` is below `room`, and `F` is a prefix of the entry.
        state.read_queue(self.key, room, move |state, index, entry| unsafe {
            entries.add(index).write((&raw const entry.fields).cast::<F>().read());
            if !sources.is_null() {
                sources.add(index).write(state.source_of(entry.sender));
            }
        })
    }
}

pub(super) extern "C" fn open(
    object: &DomainObject,
    attr: Option<&mut fi_cq_attr>,
    opened: Out<*mut Queue>,
    context: *mut c_void,
) -> c_int {
    let make = || {
        let attr = given(attr)?;
        require_flags(attr.flags, FI_AFFINITY)?;
        if attr.format == FI_CQ_FORMAT_UNSPEC {
            attr.format = FI_CQ_FORMAT_CONTEXT;
        }
        let ops = match attr.format {
            FI_CQ_FORMAT_CONTEXT => &CONTEXT_OPS,
            FI_CQ_FORMAT_MSG => &MSG_OPS,
            FI_CQ_FORMAT_DATA => &DATA_OPS,
            FI_CQ_FORMAT_TAGGED => &TAGGED_OPS,
            _ => return Err(Errno(FI_EINVAL)),
        };
        let (mut state, signalled) = (object.domain.enter(), Arc::default());
        let waiter = has_descriptor(attr.wait_obj)?.then(|| WaitObject::new(&state.worker));
        Ok(Queue {
            head: fid_cq { fid: Queue::fid(FI_CLASS_CQ, context), ops },
            domain: Arc::clone(&object.domain),
            waiter: waiter.transpose()?,
            key: state.open_queue(Arc::clone(&signalled)),
            signalled,
            wait_obj: attr.wait_obj,
            sets: Arc::default(),
        })
    };
    status(|| Queue::publish(opened, make))
}

extern "C" fn control(queue: &Queue, command: c_int, answer: Out<c_int>) -> c_int {
    let descriptor = || given(queue.waiter.as_deref().map(WaitObject::descriptor));
    status(|| describe_wait(command, answer, queue.wait_obj, descriptor))
}

/// Not a call of `readfrom`, so that its code is made for having no sources.
unsafe extern "C" fn read<F: Copy>(queue: &Queue, entries: *mut F, room: usize) -> isize {
    // SAFETY: the manual's contract.
    counted(|| unsafe { queue.poll(entries, null_mut(), room) })
}

unsafe extern "C" fn readfrom<F: Copy>(
    queue: &Queue,
    entries: *mut F,
    room: usize,
    sources: *mut u64,
) -> isize {
    // SAFETY: the manual's contract.
    counted(|| unsafe { queue.poll(entries, sources, room) })
}

unsafe extern "C" fn sread<F: Copy>(
    queue: &Queue,
    entries: *mut F,
    room: usize,
    condition: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the manual's contract.
    unsafe { sreadfrom(queue, entries, room, null_mut(), condition, timeout) }
}

/// A threshold is only a hint, so this returns with the first entry.
unsafe extern "C" fn sreadfrom<F: Copy>(
    queue: &Queue,
    entries: *mut F,
    room: usize,
    sources: *mut u64,
    _condition: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the manual's contract.
    let attempt = |state: &mut State| match unsafe { queue.take(state, entries, sources, room) } {
        Err(Errno(FI_EAGAIN)) if !state.take_signal(queue.key) => Err(Watch::Queue(queue.key)),
        outcome => Ok(outcome),
    };
    counted(|| match queue.domain.wait(milliseconds(timeout), attempt) {
        Err(Errno(FI_ETIMEDOUT)) => Err(Errno(FI_EAGAIN)),
        outcome => outcome,
    })
}

/// Another thread may call this under any threading model, so it stays out of the domain.
extern "C" fn signal(queue: &Queue) -> c_int {
    queue.signalled.store(true, SeqCst);
    queue.domain.wake();
    0
}

unsafe extern "C" fn readerr(queue: &Queue, to: *mut fi_cq_err_entry, _flags: u64) -> isize {
    counted(|| {
        require(!to.is_null(), FI_EINVAL)?;
        let mut state = queue.domain.enter_for_data();
        let (entry, failure) = state.read_failure(queue.key)?;
        // SAFETY: `to` points to an entry, which starts as a tagged one does, and which the
        // application's version may follow with a source. Its `err_data` is the application's.
        unsafe {
            to.cast::<fi_cq_tagged_entry>().write(entry.fields);
            ((*to).err, (*to).prov_errno) = (failure.code.0, failure.code.0);
            ((*to).olen, (*to).err_data_size) = (failure.overflow, 0);
            if queue.domain.api_version >= version(1, 20) {
                to.add(1).cast::<u64>().write(state.source_of(entry.sender));
            }
        }
        Ok(1)
    })
}

unsafe extern "C" fn strerror(
    queue: &Queue,
    prov_errno: c_int,
    _err_data: *const c_void,
    buf: *mut c_char,
    len: usize,
) -> *const c_char {
    let mut text = null();
    status(|| {
        let (mut state, is_lent) = (queue.domain.enter(), buf.is_null() || len == 0);
        let cause = state.cause_of(queue.key, Errno(prov_errno), is_lent);
        // SAFETY: the manual's contract.
        text = unsafe { copy_text(cause, buf, len) };
        Ok(())
    });
    text
}
