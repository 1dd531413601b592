//! `fi_endpoint`, and the parts of `fi_cm` that a connectionless endpoint has.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::counter::Counter;
use super::domain::DomainObject;
use super::event_queue::EventQueue;
use super::queue::Queue;
use super::vector::Vector;
use super::{Object, Out, array, atomic, close, copy_out, given, info, message, rma, status};
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::names::socket_of;
use crate::offer::{self, Attributes};
use crate::state::{Direction, Domain, EndpointKey, Role, Setup};

#[repr(C)]
pub(super) struct Endpoint {
    head: fid_ep,
    pub(super) domain: Arc<Domain>,
    pub(super) key: EndpointKey,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Endpoint>, bind, control });
static OPS: fi_ops_ep = table!(fi_ops_ep { cancel, getopt, setopt, tx_ctx, rx_ctx });
static CM_OPS: fi_ops_cm = table!(fi_ops_cm { setname, getname });
static COLLECTIVE_OPS: fi_ops_collective = fi_ops_collective::UNSUPPORTED;

// SAFETY: the table is this type's alone, and the `fid` comes first.
unsafe impl Object for Endpoint {
    const OPS: *const fi_ops = &FID_OPS;

    fn release(&mut self) -> Result<()> {
        self.domain.enter().close_endpoint(self.key)
    }
}

impl Endpoint {
    fn new(domain: &Arc<Domain>, key: EndpointKey, fclass: usize, context: *mut c_void) -> Self {
        let head = fid_ep {
            fid: Self::fid(fclass, context),
            ops: &OPS,
            cm: &CM_OPS,
            msg: &message::untagged::OPS,
            rma: &rma::OPS,
            tagged: &message::tagged::OPS,
            atomic: &atomic::OPS,
            collective: &COLLECTIVE_OPS,
        };
        Self { head, domain: Arc::clone(domain), key }
    }

    /// # Safety
    /// The manual's contract.
    unsafe fn open(
        domain: &Arc<Domain>,
        info: Option<&fi_info>,
        fclass: usize,
        context: *mut c_void,
    ) -> Result<Self> {
        // SAFETY: the manual's contract.
        let info = given(unsafe { info::read(domain.api_version, given(info)?) })?;
        let Attributes { caps, tx, rx, ep, .. } = info.attributes;
        let setup = Setup {
            format: info.format,
            source: info.source.map(|address| given(socket_of(&address))).transpose()?,
            is_directed: caps & FI_DIRECTED_RECV != 0,
            tx_flags: tx.op_flags,
            rx_flags: rx.op_flags,
        };
        let scalable = Role::Scalable { transmitters: ep.tx_ctx_cnt, receivers: ep.rx_ctx_cnt };
        let role = if fclass == FI_CLASS_SEP { scalable } else { Role::Plain };
        Ok(Self::new(domain, domain.enter().open_endpoint(role, setup)?, fclass, context))
    }

    /// `defaults` is `Some(None)` if the context's attributes cannot be met.
    fn context(
        &self,
        direction: Direction,
        index: c_int,
        defaults: Option<Option<u64>>,
        context: *mut c_void,
    ) -> Result<Self> {
        let (index, defaults) = (given(index.try_into().ok())?, defaults.map(given).transpose()?);
        let key = self.domain.enter().open_context(self.key, direction, index, defaults)?;
        let fclass =
            if direction == Direction::Transmit { FI_CLASS_TX_CTX } else { FI_CLASS_RX_CTX };
        Ok(Self::new(&self.domain, key, fclass, context))
    }
}

pub(super) unsafe extern "C" fn open(
    object: &DomainObject,
    info: Option<&fi_info>,
    opened: Out<*mut Endpoint>,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the manual's contract.
    let make = || unsafe { Endpoint::open(&object.domain, info, FI_CLASS_EP, context) };
    status(|| Endpoint::publish(opened, make))
}

pub(super) unsafe extern "C" fn open_scalable(
    object: &DomainObject,
    info: Option<&fi_info>,
    opened: Out<*mut Endpoint>,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the manual's contract.
    let make = || unsafe { Endpoint::open(&object.domain, info, FI_CLASS_SEP, context) };
    status(|| Endpoint::publish(opened, make))
}

extern "C" fn tx_ctx(
    scalable: &Endpoint,
    index: c_int,
    attr: Option<&fi_tx_attr>,
    opened: Out<*mut Endpoint>,
    context: *mut c_void,
) -> c_int {
    let defaults = attr.map(|attr| offer::transmit_side(0, attr).map(|it| it.op_flags));
    let make = || scalable.context(Direction::Transmit, index, defaults, context);
    status(|| Endpoint::publish(opened, make))
}

extern "C" fn rx_ctx(
    scalable: &Endpoint,
    index: c_int,
    attr: Option<&fi_rx_attr>,
    opened: Out<*mut Endpoint>,
    context: *mut c_void,
) -> c_int {
    let defaults = attr.map(|attr| offer::receive_side(0, attr).map(|it| it.op_flags));
    let make = || scalable.context(Direction::Receive, index, defaults, context);
    status(|| Endpoint::publish(opened, make))
}

unsafe extern "C" fn bind(endpoint: &Endpoint, to: *const fid, flags: u64) -> c_int {
    let Endpoint { domain, key, .. } = endpoint;
    let is_ours = |other| require(Arc::ptr_eq(other, domain), FI_EDOMAIN);
    // SAFETY: the manual's contract.
    status(|| unsafe {
        if let Some(queue) = Queue::behind(to) {
            is_ours(&queue.domain)?;
            domain.enter().bind_queue(*key, queue.key, flags)
        } else if let Some(counter) = Counter::behind(to) {
            domain.enter().bind_counter(*key, counter.id_in(domain)?, flags)
        } else if let Some(vector) = Vector::behind(to) {
            is_ours(&vector.domain)?;
            domain.enter().bind_vector(*key, vector.key)
        } else {
            domain.enter().bind_events(*key, Arc::clone(&given(EventQueue::behind(to))?.events))
        }
    })
}

unsafe extern "C" fn control(endpoint: &Endpoint, command: c_int, argument: *mut u64) -> c_int {
    status(|| {
        let mut state = endpoint.domain.enter();
        if command == FI_ENABLE {
            return state.enable(endpoint.key);
        }
        require(matches!(command, FI_GETOPSFLAG | FI_SETOPSFLAG), FI_ENOSYS)?;
        // SAFETY: these two commands take flags.
        let flags = given(unsafe { argument.as_mut() })?;
        let (direction, side) = match *flags & (FI_SEND | FI_RECV) {
            FI_SEND => (Direction::Transmit, FI_SEND),
            FI_RECV => (Direction::Receive, FI_RECV),
            _ => return Err(Errno(FI_EINVAL)),
        };
        if command == FI_SETOPSFLAG {
            return state.set_default_flags(endpoint.key, direction, *flags & !side);
        }
        *flags = state.default_flags(endpoint.key, direction);
        Ok(())
    })
}

extern "C" fn cancel(endpoint: &Endpoint, context: u64) -> isize {
    super::posted(|| endpoint.domain.enter().cancel(endpoint.key, context))
}

fn require_known_option(level: c_int, name: c_int) -> Result<()> {
    require((level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)
}

unsafe extern "C" fn getopt(
    endpoint: &Endpoint,
    level: c_int,
    name: c_int,
    value: *mut u8,
    len: Option<&mut usize>,
) -> c_int {
    status(|| {
        require_known_option(level, name)?;
        let bytes = endpoint.domain.enter().min_multi_recv(endpoint.key).to_ne_bytes();
        // SAFETY: the manual's contract.
        unsafe { give(&bytes, value, given(len)?) }
    })
}

unsafe extern "C" fn setopt(
    endpoint: &Endpoint,
    level: c_int,
    name: c_int,
    value: *const u8,
    len: usize,
) -> c_int {
    status(|| {
        require_known_option(level, name)?;
        // SAFETY: the manual's contract.
        let bytes = given(unsafe { array(value, len) }?.try_into().ok())?;
        *endpoint.domain.enter().min_multi_recv(endpoint.key) = usize::from_ne_bytes(bytes);
        Ok(())
    })
}

unsafe extern "C" fn setname(endpoint: &Endpoint, name: *const u8, len: usize) -> c_int {
    // SAFETY: the manual's contract.
    status(|| endpoint.domain.enter().rename(endpoint.key, unsafe { array(name, len) }?))
}

unsafe extern "C" fn getname(endpoint: &Endpoint, name: *mut u8, len: Option<&mut usize>) -> c_int {
    status(|| {
        let bytes = endpoint.domain.enter().name_of(endpoint.key)?;
        // SAFETY: the manual's contract.
        unsafe { give(&bytes, name, given(len)?) }
    })
}

/// Copies what fits, and changes `len` from the room to the whole length.
///
/// # Safety
/// `to` is null or has room for `len` bytes.
unsafe fn give(bytes: &[u8], to: *mut u8, len: &mut usize) -> Result<()> {
    let room = std::mem::replace(len, bytes.len());
    // SAFETY: the caller vouches for the room.
    unsafe { copy_out(bytes, to, room) };
    require(room >= bytes.len() && !to.is_null(), FI_ETOOSMALL)
}
