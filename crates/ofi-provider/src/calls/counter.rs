//! `fi_cntr`.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use tagwire::{Count, CounterId, Worker};

use super::domain::DomainObject;
use super::{Object, Out, close, describe_wait, given, has_descriptor, milliseconds, status};
use crate::abi::*;
use crate::errno::{Errno, Result, require, require_flags};
use crate::state::{Domain, State, WaitObject, Watch};

#[repr(C)]
pub(super) struct Counter {
    head: fid_cntr,
    domain: Arc<Domain>,
    id: CounterId,
    wait_obj: c_int,
    waiter: Option<Arc<WaitObject>>,
    /// Each poll set that it is in holds a clone.
    pub(super) sets: Arc<()>,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Counter>, control });
static OPS: fi_ops_cntr = table!(fi_ops_cntr { read, readerr, add, set, wait, adderr, seterr });

// SAFETY: the table is this type's alone, and the `fid` comes first.
unsafe impl Object for Counter {
    const OPS: *const fi_ops = &FID_OPS;

    fn release(&mut self) -> Result<()> {
        require(Arc::strong_count(&self.sets) == 1, FI_EBUSY)?;
        self.domain.enter().close_counter(self.id)
    }
}

impl Counter {
    /// Its name within `domain`, if it belongs to that.
    pub(super) fn id_in(&self, domain: &Arc<Domain>) -> Result<CounterId> {
        require(Arc::ptr_eq(&self.domain, domain), FI_EDOMAIN).map(|()| self.id)
    }

    pub(super) fn try_wait(&self) -> Result<()> {
        let mut state = self.domain.enter_for_data();
        state.progress();
        let (_, seen) = state.observe(self.id)?;
        state.try_wait(given(self.waiter.as_ref())?, Watch::Counter(self.id, seen))
    }

    fn read(&self, part: fn(Count) -> u64) -> u64 {
        let mut number = 0;
        status(|| {
            let mut state = self.domain.enter_for_data();
            state.progress();
            state.observe(self.id).map(|(count, _)| number = part(count))
        });
        number
    }

    fn change(
        &self,
        how: fn(&mut Worker, CounterId, u64) -> tagwire::Result<()>,
        by: u64,
    ) -> c_int {
        status(|| {
            let mut state = self.domain.enter_for_data();
            state.change_counter(self.id, |worker| how(worker, self.id, by))
        })
    }
}

pub(super) extern "C" fn open(
    object: &DomainObject,
    attr: Option<&fi_cntr_attr>,
    opened: Out<*mut Counter>,
    context: *mut c_void,
) -> c_int {
    let make = || {
        let fi_cntr_attr { events, wait_obj, flags, .. } = attr.copied().unwrap_or_default();
        require_flags(flags, 0)?;
        require(events == FI_CNTR_EVENTS_COMP, FI_ENOSYS)?;
        let mut state = object.domain.enter();
        let waiter = has_descriptor(wait_obj)?.then(|| WaitObject::new(&state.worker));
        Ok(Counter {
            head: fid_cntr { fid: Counter::fid(FI_CLASS_CNTR, context), ops: &OPS },
            domain: Arc::clone(&object.domain),
            waiter: waiter.transpose()?,
            id: state.open_counter()?,
            wait_obj,
            sets: Arc::default(),
        })
    };
    status(|| Counter::publish(opened, make))
}

extern "C" fn control(counter: &Counter, command: c_int, answer: Out<c_int>) -> c_int {
    let descriptor = || given(counter.waiter.as_deref().map(WaitObject::descriptor));
    status(|| describe_wait(command, answer, counter.wait_obj, descriptor))
}

extern "C" fn read(counter: &Counter) -> u64 {
    counter.read(|count| count.value)
}

extern "C" fn readerr(counter: &Counter) -> u64 {
    counter.read(|count| count.errors)
}

extern "C" fn add(counter: &Counter, value: u64) -> c_int {
    counter.change(Worker::add_to_counter, value)
}

extern "C" fn set(counter: &Counter, value: u64) -> c_int {
    counter.change(Worker::set_counter, value)
}

extern "C" fn adderr(counter: &Counter, value: u64) -> c_int {
    counter.change(Worker::add_to_counter_errors, value)
}

extern "C" fn seterr(counter: &Counter, value: u64) -> c_int {
    counter.change(Worker::set_counter_errors, value)
}

/// An error that the application has not seen yet ends the wait, even if it came before the call.
extern "C" fn wait(counter: &Counter, threshold: u64, timeout: c_int) -> c_int {
    let mut errors = None;
    let attempt = |state: &mut State| match state.observe(counter.id) {
        Ok((count, _)) if count.value >= threshold => Ok(Ok(())),
        Ok((count, seen))
            if count.errors > *errors.get_or_insert(seen.errors.min(count.errors)) =>
        {
            Ok(Err(Errno(FI_EAVAIL)))
        }
        Ok((count, _)) => Err(Watch::Counter(counter.id, count)),
        Err(code) => Ok(Err(code)),
    };
    status(|| counter.domain.wait(milliseconds(timeout), attempt))
}
