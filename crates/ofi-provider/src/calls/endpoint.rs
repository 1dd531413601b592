//! `fi_endpoint`, and the parts of `fi_cm` that a connectionless endpoint has.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::counter::Counter;
use super::domain::DomainObject;
use super::event_queue::EventQueue;
use super::queue::Queue;
use super::vector::Vector;
use super::{Object, Out, array, atomic, close, copy_out, given, info, message, rma, status};
use crate::abi::*;
use crate::errno::{Errno, Result, require, require_flags};
use crate::names::socket_of;
use crate::offer::{self, Attributes, RX_DEFAULTS, TX_DEFAULTS};
use crate::state::{Call, Direction, Domain, EndpointKey, Role, Setup};

#[repr(C)]
pub(super) struct Endpoint {
    head: fid_ep,
    pub(super) domain: Arc<Domain>,
    pub(super) key: EndpointKey,
    /// The flags of calls that take none, by [`Direction`]. Aliases differ in nothing else.
    defaults: [AtomicU64; 2],
    /// Each alias holds a clone of its endpoint's.
    aliases: Arc<()>,
    is_alias: bool,
}

static FID_OPS: fi_ops = table!(fi_ops { close: close::<Endpoint>, bind, control });
static OPS: fi_ops_ep = table!(fi_ops_ep { cancel, getopt, setopt, tx_ctx, rx_ctx });
static CM_OPS: fi_ops_cm = table!(fi_ops_cm { setname, getname });
static COLLECTIVE_OPS: fi_ops_collective = fi_ops_collective::UNSUPPORTED;

// SAFETY: the table is this type's alone, and the `fid` comes first.
unsafe impl Object for Endpoint {
    const OPS: *const fi_ops = &FID_OPS;

    fn release(&mut self) -> Result<()> {
        if self.is_alias {
            return Ok(());
        }
        require(Arc::strong_count(&self.aliases) == 1, FI_EBUSY)?;
        self.domain.close_endpoint(self.key)
    }
}

impl Endpoint {
    fn new(
        domain: &Arc<Domain>,
        key: EndpointKey,
        defaults: [u64; 2],
        fclass: usize,
        context: *mut c_void,
    ) -> Self {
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
        let (domain, defaults) = (Arc::clone(domain), defaults.map(AtomicU64::new));
        Self { head, domain, key, defaults, aliases: Arc::default(), is_alias: false }
    }

    /// Completes a call with what it takes from this handle.
    #[inline(always)]
    pub(super) fn complete(&self, call: Call, direction: Direction) -> Call {
        call.through(self.head.fid.context as u64, || {
            self.defaults[direction as usize].load(Relaxed)
        })
    }

    fn defaults(&self) -> [u64; 2] {
        self.defaults.each_ref().map(|flags| flags.load(Relaxed))
    }

    /// `flags` name a direction, and its new default flags.
    fn set_defaults(&self, flags: u64) -> Result<()> {
        let (direction, flags) = (direction_in(flags)?, flags & !(FI_SEND | FI_RECV));
        let known = if direction == Direction::Transmit { TX_DEFAULTS } else { RX_DEFAULTS };
        require_flags(flags, known | FI_TRIGGER)?;
        self.defaults[direction as usize].store(flags, Relaxed);
        Ok(())
    }

    fn alias(&self, flags: u64) -> Result<Self> {
        let fid { fclass, context, .. } = self.head.fid;
        let mut alias = Self::new(&self.domain, self.key, self.defaults(), fclass, context);
        (alias.aliases, alias.is_alias) = (Arc::clone(&self.aliases), true);
        alias.set_defaults(flags).map(|()| alias)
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
        let key = self.domain.enter().open_context(self.key, direction, index)?;
        let mut both = self.defaults();
        both[direction as usize] = defaults.unwrap_or(both[direction as usize]);
        let fclass =
            if direction == Direction::Transmit { FI_CLASS_TX_CTX } else { FI_CLASS_RX_CTX };
        Ok(Self::new(&self.domain, key, both, fclass, context))
    }
}

/// `CLASS` is that of a plain or of a scalable endpoint.
pub(super) unsafe extern "C" fn open<const CLASS: usize>(
    DomainObject { domain, .. }: &DomainObject,
    info: Option<&fi_info>,
    opened: Out<*mut Endpoint>,
    context: *mut c_void,
) -> c_int {
    let make = || {
        // SAFETY: the manual's contract.
        let info = given(unsafe { info::read(domain.api_version, given(info)?) })?;
        let Attributes { caps, tx, rx, ep, .. } = info.attributes;
        let setup = Setup {
            format: info.format,
            source: info.source.map(|address| given(socket_of(&address))).transpose()?,
            is_directed: caps & FI_DIRECTED_RECV != 0,
        };
        let scalable = Role::Scalable { transmitters: ep.tx_ctx_cnt, receivers: ep.rx_ctx_cnt };
        let role = if CLASS == FI_CLASS_SEP { scalable } else { Role::Plain };
        let key = domain.enter().open_endpoint(role, setup)?;
        Ok(Endpoint::new(domain, key, [tx.op_flags, rx.op_flags], CLASS, context))
    };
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

fn direction_in(flags: u64) -> Result<Direction> {
    match flags & (FI_SEND | FI_RECV) {
        FI_SEND => Ok(Direction::Transmit),
        FI_RECV => Ok(Direction::Receive),
        _ => Err(Errno(FI_EINVAL)),
    }
}

unsafe extern "C" fn control(endpoint: &Endpoint, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the manual's contract, which gives each command the type of its argument.
    status(|| unsafe {
        match command {
            FI_ENABLE => endpoint.domain.enter().enable(endpoint.key),
            FI_SETOPSFLAG => endpoint.set_defaults(*given(argument.cast::<u64>().as_ref())?),
            FI_GETOPSFLAG => {
                let flags = given(argument.cast::<u64>().as_mut())?;
                *flags = endpoint.defaults()[direction_in(*flags)? as usize];
                Ok(())
            }
            FI_ALIAS => {
                let &fi_alias { fid, flags } = given(argument.cast::<fi_alias>().as_ref())?;
                Endpoint::publish(fid.cast::<MaybeUninit<_>>().as_mut(), || endpoint.alias(flags))
            }
            _ => Err(Errno(FI_ENOSYS)),
        }
    })
}

extern "C" fn cancel(endpoint: &Endpoint, context: u64) -> isize {
    let names_injects = context == endpoint.head.fid.context as u64;
    super::posted(|| endpoint.domain.enter().cancel(endpoint.key, context, names_injects))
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
