//! `fi_av`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::Arc;

use tagwire::Address;

use super::domain::DomainObject;
use super::event_queue::EventQueue;
use super::resolve::resolve;
use super::{Object, Out, array, close, copy_out, copy_text, counted, given, status, string};
use crate::abi::*;
use crate::errno::{Errno, Result, require, require_flags};
use crate::names::successor;
use crate::state::{Domain, VectorKey};

#[repr(C)]
pub(super) struct Vector {
    head: fid_av,
    pub(super) domain: Arc<Domain>,
    pub(super) key: VectorKey,
    /// Insertions report to an event queue.
    is_asynchronous: bool,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Vector>, bind });
static OPS: fi_ops_av = table!(fi_ops_av { insert, insertsvc, insertsym, remove, lookup, straddr });

// SAFETY: the table is this type's alone, and the `fid` comes first.
unsafe impl Object for Vector {
    const OPS: *const fi_ops = &FID_OPS;

    fn release(&mut self) -> Result<()> {
        self.domain.enter().close_vector(self.key)
    }
}

impl Vector {
    /// Inserts `count` addresses, each of which may fail by itself.
    ///
    /// # Safety
    /// The manual's contract.
    unsafe fn insert_all(
        &self,
        count: usize,
        address_at: impl Fn(usize) -> Result<Address>,
        addrs: *mut u64,
        flags: u64,
        context: *mut c_void,
    ) -> Result<usize> {
        require_flags(flags, if self.is_asynchronous { FI_MORE } else { FI_MORE | FI_SYNC_ERR })?;
        let codes = (flags & FI_SYNC_ERR != 0).then_some(context.cast::<c_int>());
        require(count <= c_int::MAX as usize && !codes.is_some_and(|it| it.is_null()), FI_EINVAL)?;
        let events = self.domain.enter().vector_events(self.key).clone();
        let events = self.is_asynchronous.then_some(events.ok_or(Errno(FI_ENOEQ))).transpose()?;
        let (fid, context) = (&raw const *self as usize, context as usize);
        let mut inserted = 0;
        for index in 0..count {
            let outcome =
                address_at(index).and_then(|it| self.domain.enter().insert_address(self.key, it));
            inserted += usize::from(outcome.is_ok());
            // SAFETY: each array that is given has `count` elements.
            unsafe {
                if !addrs.is_null() {
                    addrs.add(index).write(outcome.unwrap_or(FI_ADDR_NOTAVAIL));
                }
                if let Some(codes) = codes {
                    codes.add(index).write(outcome.err().map_or(0, |Errno(code)| code));
                }
            }
            if let (Some(events), Err(code)) = (&events, outcome) {
                events.report_failure(fi_eq_entry { fid, context, data: index as u64 }, code);
            }
        }
        let Some(events) = events else { return Ok(inserted) };
        events.report(FI_AV_COMPLETE, fi_eq_entry { fid, context, data: inserted as u64 });
        Ok(0)
    }
}

pub(super) extern "C" fn open(
    object: &DomainObject,
    attr: Option<&mut fi_av_attr>,
    opened: Out<*mut Vector>,
    context: *mut c_void,
) -> c_int {
    let make = || {
        let attr = given(attr)?;
        require(attr.name.is_null(), FI_ENOSYS)?;
        require_flags(attr.flags, FI_EVENT | FI_SYMMETRIC)?;
        require((0..=FI_AV_TABLE).contains(&attr.r#type), FI_EINVAL)?;
        require((0..=32).contains(&attr.rx_ctx_bits), FI_EINVAL)?;
        if attr.r#type == 0 {
            attr.r#type = FI_AV_TABLE;
        }
        Ok(Vector {
            head: fid_av { fid: Vector::fid(FI_CLASS_AV, context), ops: &OPS },
            domain: Arc::clone(&object.domain),
            key: object.domain.enter().open_vector(attr.rx_ctx_bits as u32),
            is_asynchronous: attr.flags & FI_EVENT != 0,
        })
    };
    status(|| Vector::publish(opened, make))
}

unsafe extern "C" fn bind(vector: &Vector, to: *const fid, flags: u64) -> c_int {
    status(|| {
        require_flags(flags, 0)?;
        // SAFETY: the manual's contract.
        let queue = given(unsafe { EventQueue::behind(to) })?;
        *vector.domain.enter().vector_events(vector.key) = Some(Arc::clone(&queue.events));
        Ok(())
    })
}

unsafe extern "C" fn insert(
    vector: &Vector,
    names: *const u8,
    count: usize,
    addrs: *mut u64,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    let (format, len) = (vector.domain.format, vector.domain.format.len());
    // SAFETY: the manual's contract.
    counted(|| unsafe {
        let names = array(names, given(count.checked_mul(len))?)?;
        let address_at = |index: usize| format.decode(&names[index * len..][..len]);
        vector.insert_all(count, address_at, addrs, flags, context)
    }) as c_int
}

unsafe extern "C" fn insertsvc(
    vector: &Vector,
    node: *const c_char,
    service: *const c_char,
    addr: *mut u64,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the manual's contract.
    counted(|| unsafe {
        let (node, service) = (Some(given(string(node))?), string(service));
        let address_at = |_| resolve(vector.domain.format, node, service, 0);
        vector.insert_all(1, address_at, addr, flags, context)
    }) as c_int
}

unsafe extern "C" fn insertsym(
    vector: &Vector,
    node: *const c_char,
    nodes: usize,
    service: *const c_char,
    services: usize,
    addrs: *mut u64,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    let nth =
        |first: &str, index| given(successor(first, index).and_then(|it| CString::new(it).ok()));
    // SAFETY: the manual's contract.
    counted(|| unsafe {
        let text = |start| given(string(start).and_then(|text| text.to_str().ok()));
        let (node, service) = (text(node)?, text(service)?);
        nth(node, nodes.saturating_sub(1)).and(nth(service, services.saturating_sub(1)))?;
        let address_at = |index| {
            let (node, service) = (nth(node, index / services)?, nth(service, index % services)?);
            resolve(vector.domain.format, Some(&node), Some(&service), 0)
        };
        vector.insert_all(given(nodes.checked_mul(services))?, address_at, addrs, flags, context)
    }) as c_int
}

unsafe extern "C" fn remove(vector: &Vector, addrs: *const u64, count: usize, flags: u64) -> c_int {
    status(|| {
        require_flags(flags, 0)?;
        // SAFETY: the manual's contract.
        let (addrs, mut state) = (unsafe { array(addrs, count) }?, vector.domain.enter());
        addrs.iter().try_for_each(|&addr| state.remove_address(vector.key, addr))
    })
}

unsafe extern "C" fn lookup(
    vector: &Vector,
    addr: u64,
    name: *mut u8,
    len: Option<&mut usize>,
) -> c_int {
    status(|| {
        let bytes =
            vector.domain.format.encode(vector.domain.enter().look_up(vector.key, addr)?)?;
        // SAFETY: the manual's contract.
        unsafe { copy_out(&bytes, name, std::mem::replace(given(len)?, bytes.len())) };
        Ok(())
    })
}

/// The text is good as the node of `fi_getinfo` and `fi_av_insertsvc`.
unsafe extern "C" fn straddr(
    vector: &Vector,
    name: *const u8,
    buf: *mut c_char,
    len: Option<&mut usize>,
) -> *const c_char {
    let format = vector.domain.format;
    status(|| {
        // SAFETY: the manual's contract.
        let text = match format.decode(unsafe { array(name, format.len()) }?) {
            Ok(address) => format!("{}://{address}", format.scheme()),
            Err(_) => "(not an address)".into(),
        };
        let text = given(CString::new(text).ok())?;
        // SAFETY: the manual's contract.
        unsafe { copy_text(&text, buf, std::mem::replace(given(len)?, text.count_bytes() + 1)) };
        Ok(())
    });
    buf
}
