//! `fi_domain`.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::event_queue::EventQueue;
use super::fabric::Fabric;
use super::{Object, Out, atomic, close, counter, endpoint, given, info, queue};
use super::{poll, region, status, vector};
use crate::abi::*;
use crate::errno::{Errno, Result, require, require_flags};
use crate::lock::{DomainLock, Serialised};
use crate::offer::Registration;
use crate::state::Domain;

#[repr(C)]
pub(super) struct DomainObject {
    head: fid_domain,
    /// Each object of the domain holds a clone.
    pub(super) domain: Arc<Domain>,
    pub(super) registration: Registration,
    /// Makes progress under `FI_PROGRESS_AUTO`.
    server: Option<JoinHandle<Result<()>>>,
    _fabric: Arc<()>,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<DomainObject>, bind });
static OPS: fi_ops_domain = table!(fi_ops_domain {
    av_open: vector::open,
    cq_open: queue::open,
    endpoint: endpoint::open::<FI_CLASS_EP>,
    scalable_ep: endpoint::open::<FI_CLASS_SEP>,
    cntr_open: counter::open,
    poll_open: poll::open,
    query_atomic: atomic::query
});

// SAFETY: the table is this type's alone, and the `fid` comes first.
unsafe impl Object for DomainObject {
    const OPS: *const fi_ops = &FID_OPS;

    fn release(&mut self) -> Result<()> {
        require(Arc::strong_count(&self.domain) == 1 + self.server.iter().len(), FI_EBUSY)?;
        if let Some(server) = self.server.take() {
            self.domain.stop_serving();
            let _nothing_is_left_to_serve = server.join();
        }
        Ok(())
    }
}

pub(super) unsafe extern "C" fn open(
    fabric: &Fabric,
    info: Option<&fi_info>,
    opened: Out<*mut DomainObject>,
    context: *mut c_void,
) -> c_int {
    let make = || {
        let api_version = fabric.head.api_version;
        // SAFETY: the manual's contract.
        let info = given(unsafe { info::read(api_version, given(info)?) })?;
        let attr = info.attributes.domain;
        let is_automatic = attr.data_progress == FI_PROGRESS_AUTO;
        let is_unified =
            [attr.control_progress, attr.data_progress].contains(&FI_PROGRESS_CONTROL_UNIFIED);
        let promise = match attr.threading == FI_THREAD_DOMAIN && !is_automatic {
            true if is_unified => Serialised::Everything,
            true => Serialised::Data,
            false => Serialised::Nothing,
        };
        // SAFETY: the threading model is that promise, and a call holds one guard at a time.
        let protect = |state| unsafe { DomainLock::new(state, promise) };
        let domain = Arc::new(Domain::new(info.format, api_version, protect)?);
        let server = is_automatic.then(|| {
            let domain = Arc::clone(&domain);
            thread::Builder::new().name("tagwire".into()).spawn(move || domain.serve())
        });
        let fid = DomainObject::fid(FI_CLASS_DOMAIN, context);
        Ok(DomainObject {
            head: fid_domain { fid, ops: &OPS, mr: &region::OPS },
            domain,
            registration: Registration::of(attr.mr_mode),
            server: server.transpose().or(Err(Errno(FI_ENOMEM)))?,
            _fabric: Arc::clone(&fabric.users),
        })
    };
    status(|| DomainObject::publish(opened, make))
}

unsafe extern "C" fn bind(object: &DomainObject, to: *const fid, flags: u64) -> c_int {
    status(|| {
        require_flags(flags, FI_REG_MR)?;
        // SAFETY: the manual's contract.
        let queue = given(unsafe { EventQueue::behind(to) })?;
        let mut state = object.domain.enter();
        require(state.events.is_none(), FI_EINVAL)?;
        state.events = Some((Arc::clone(&queue.events), flags & FI_REG_MR != 0));
        Ok(())
    })
}
