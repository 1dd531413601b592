//! `fi_poll`: one call that makes progress, and names the queues and counters that have news.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tagwire::CounterId;

use super::counter::Counter;
use super::domain::DomainObject;
use super::queue::Queue;
use super::{Object, Out, close, counted, given, status};
use crate::abi::*;
use crate::errno::{Result, require, require_flags};
use crate::state::{Domain, QueueKey};

#[repr(C)]
pub(super) struct PollSet {
    head: fid_poll,
    domain: Arc<Domain>,
    /// In the order of the next poll, so that a short array starves none.
    members: Mutex<VecDeque<Member>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Queue(QueueKey),
    Counter(CounterId),
}

struct Member {
    source: Source,
    context: *mut c_void,
    _stays_open: Arc<()>,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<PollSet> });
static OPS: fi_ops_poll = table!(fi_ops_poll { poll, poll_add, poll_del });

// SAFETY: the table is this type's alone, and the `fid` comes first.
unsafe impl Object for PollSet {
    const OPS: *const fi_ops = &FID_OPS;

    fn release(&mut self) -> Result<()> {
        require(self.members().is_empty(), FI_EBUSY)
    }
}

impl PollSet {
    fn members(&self) -> MutexGuard<'_, VecDeque<Member>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// # Safety
    /// The manual's contract.
    unsafe fn member(&self, fid: *const fid, flags: u64) -> Result<Member> {
        require_flags(flags, 0)?;
        // SAFETY: the manual's contract.
        let (head, queue, counter) =
            unsafe { (given(fid.as_ref())?, Queue::behind(fid), Counter::behind(fid)) };
        let (source, sets) = if let Some(queue) = queue {
            require(Arc::ptr_eq(&queue.domain, &self.domain), FI_EDOMAIN)?;
            (Source::Queue(queue.key), &queue.sets)
        } else {
            let counter = given(counter)?;
            (Source::Counter(counter.id_in(&self.domain)?), &counter.sets)
        };
        Ok(Member { source, context: head.context, _stays_open: Arc::clone(sets) })
    }
}

pub(super) extern "C" fn open(
    object: &DomainObject,
    attr: Option<&fi_poll_attr>,
    opened: Out<*mut PollSet>,
) -> c_int {
    let make = || {
        require_flags(attr.map_or(0, |attr| attr.flags), 0)?;
        let head = fid_poll { fid: PollSet::fid(FI_CLASS_POLL, std::ptr::null_mut()), ops: &OPS };
        Ok(PollSet { head, domain: Arc::clone(&object.domain), members: Mutex::default() })
    };
    status(|| PollSet::publish(opened, make))
}

unsafe extern "C" fn poll_add(set: &PollSet, fid: *const fid, flags: u64) -> c_int {
    status(|| {
        // SAFETY: the manual's contract.
        let (member, mut members) = (unsafe { set.member(fid, flags) }?, set.members());
        if members.iter().all(|other| other.source != member.source) {
            members.push_back(member);
        }
        Ok(())
    })
}

unsafe extern "C" fn poll_del(set: &PollSet, fid: *const fid, flags: u64) -> c_int {
    status(|| {
        // SAFETY: the manual's contract.
        let (member, mut members) = (unsafe { set.member(fid, flags) }?, set.members());
        members.retain(|other| other.source != member.source);
        Ok(())
    })
}

unsafe extern "C" fn poll(set: &PollSet, contexts: *mut *mut c_void, room: c_int) -> c_int {
    counted(|| {
        let room: usize = given(room.try_into().ok())?;
        require(room == 0 || !contexts.is_null(), FI_EINVAL)?;
        let (mut members, mut state) = (set.members(), set.domain.enter_for_data());
        state.progress();
        let (mut count, mut looked_at) = (0, 0);
        while count < room
            && let Some(member) = members.get(looked_at)
        {
            looked_at += 1;
            let has_news = match member.source {
                Source::Queue(key) => state.poll_queue(key),
                Source::Counter(id) => state.poll_counter(id),
            };
            if has_news {
                // SAFETY: the application's array has `room` elements.
                unsafe { contexts.add(count).write(member.context) };
                count += 1;
            }
        }
        members.rotate_left(looked_at);
        Ok(count)
    }) as c_int
}
