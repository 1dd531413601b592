//! `fi_mr`. Keys are the application's choice, and remote addresses are offsets, unless it has
//! asked for `FI_MR_BASIC`.

use std::ffi::{c_int, c_void};
use std::ptr::{null_mut, slice_from_raw_parts_mut};
use std::sync::{Arc, OnceLock};

use tagwire::{Access, CounterId, ErrorKind, RegionId, RemoteKey, internal};

use super::counter::Counter;
use super::domain::DomainObject;
use super::endpoint::Endpoint;
use super::{Object, Out, array, close, given, status};
use crate::abi::*;
use crate::errno::{Errno, Result, require, require_flags};
use crate::offer::Registration;
use crate::state::Domain;

#[repr(C)]
struct Region {
    head: fid_mr,
    domain: Arc<Domain>,
    /// `None` for memory that is only used locally, which needs no registration.
    id: Option<RegionId>,
    counter: OnceLock<CounterId>,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Region>, bind, control });
pub(super) static OPS: fi_ops_mr = table!(fi_ops_mr { reg, regv, regattr });

// SAFETY: the table is this type's alone, and the `fid` comes first.
unsafe impl Object for Region {
    const OPS: *const fi_ops = &FID_OPS;

    fn release(&mut self) -> Result<()> {
        let mut state = self.domain.enter();
        self.id.map(|id| state.worker.deregister(id)).transpose()?;
        self.counter.get().into_iter().for_each(|&id| state.note_region(id, false));
        Ok(())
    }
}

unsafe extern "C" fn reg(
    domain: &DomainObject,
    iov_base: *mut u8,
    iov_len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    opened: Out<*mut Region>,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the manual's contract.
    unsafe {
        regv(domain, &iovec { iov_base, iov_len }, 1, access, offset, key, flags, opened, context)
    }
}

unsafe extern "C" fn regv(
    domain: &DomainObject,
    mr_iov: *const iovec,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    opened: Out<*mut Region>,
    context: *mut c_void,
) -> c_int {
    let rest = fi_mr_attr::default();
    let attr = fi_mr_attr { mr_iov, iov_count, access, offset, requested_key, context, ..rest };
    // SAFETY: the manual's contract.
    unsafe { regattr(domain, Some(&attr), flags, opened) }
}

unsafe extern "C" fn regattr(
    object: &DomainObject,
    attr: Option<&fi_mr_attr>,
    flags: u64,
    opened: Out<*mut Region>,
) -> c_int {
    status(|| {
        let (attr, opened) = (given(attr)?, given(opened)?);
        require_flags(flags, FI_RMA_EVENT)?;
        require(attr.offset == 0, FI_EINVAL)?;
        // SAFETY: the manual's contract.
        let [part] = unsafe { array(attr.mr_iov, attr.iov_count) }? else {
            return Err(Errno(FI_EINVAL));
        };
        let right = |flag, right| if attr.access & flag != 0 { right } else { Access::NONE };
        let access = right(FI_REMOTE_READ, Access::READ) | right(FI_REMOTE_WRITE, Access::WRITE);
        let memory = slice_from_raw_parts_mut(part.iov_base, part.iov_len);
        let Registration { is_basic, may_pin } = object.registration;
        let chosen = (!is_basic).then_some(RemoteKey::from_bits(attr.requested_key));
        let origin = if is_basic { part.iov_base as usize } else { 0 };
        let mut state = object.domain.enter();
        // SAFETY: the application keeps the memory for its peers until it closes the region, and
        // its pages too in the modes that allow pinning.
        let id = (access != Access::NONE).then(|| unsafe {
            internal::register(&mut state.worker, memory, (access, chosen), origin, may_pin)
        });
        let id = id.transpose().map_err(|error| match error.kind() {
            ErrorKind::Busy => Errno(FI_ENOKEY),
            _ => error.into(),
        })?;
        let key = id.map(|id| state.worker.key(id)).transpose()?;
        let key = key.map_or(attr.requested_key, RemoteKey::to_bits);
        let head =
            fid_mr { fid: Region::fid(FI_CLASS_MR, attr.context), mem_desc: null_mut(), key };
        let region =
            Region { head, domain: Arc::clone(&object.domain), id, counter: OnceLock::new() };
        let region = *opened.write(Box::into_raw(Box::new(region)));
        if let Some((events, true)) = &state.events {
            let (fid, context) = (region as usize, attr.context as usize);
            events.report(FI_MR_COMPLETE, fi_eq_entry { fid, context, data: 0 });
        }
        Ok(())
    })
}

unsafe extern "C" fn bind(region: &Region, to: *const fid, flags: u64) -> c_int {
    status(|| {
        // SAFETY: the manual's contract.
        let (counter, endpoint) = unsafe { (Counter::behind(to), Endpoint::behind(to)) };
        if let Some(endpoint) = endpoint {
            // A region serves every endpoint of its domain anyway.
            return require(Arc::ptr_eq(&endpoint.domain, &region.domain), FI_EDOMAIN);
        }
        let counter = given(counter)?.id_in(&region.domain)?;
        require(flags == FI_REMOTE_WRITE, FI_EBADFLAGS)?;
        let (mut state, id) = (region.domain.enter(), given(region.id)?);
        given(region.counter.set(counter).ok())?;
        state.note_region(counter, true);
        Ok(state.worker.bind_region_counter(id, counter)?)
    })
}

/// A region is enabled from the start. Unless it is pinned, it follows changes to its pages.
extern "C" fn control(region: &Region, command: c_int, _argument: *mut c_void) -> c_int {
    status(|| {
        if let (FI_REFRESH, Some(id)) = (command, region.id) {
            internal::unpin(&mut region.domain.enter().worker, id);
        }
        require(matches!(command, FI_ENABLE | FI_REFRESH), FI_ENOSYS)
    })
}
