//! The provider's entry point and `fi_getinfo`.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use tagwire::Address;

use super::resolve::resolve;
use super::{Out, array, given, status, string};
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::names::{Format, socket_of};
use crate::offer::{self, Attributes, NAME};

/// libfabric skips a provider that is older than the version that the application asks for, and
/// MPICH asks for the library's own. Releases of one major version only append to the ABI.
const NEWEST_LIBFABRIC: u32 = version(2, u16::MAX as u32);

const fn number(text: &str) -> u32 {
    match u32::from_str_radix(text, 10) {
        Ok(number) => number,
        Err(_) => panic!("cargo's versions are numbers"),
    }
}

/// libfabric keeps its own notes in `context`.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
    ),
    fi_version: NEWEST_LIBFABRIC,
    context: [0; 4],
    name: NAME.as_ptr(),
    getinfo: Slot(getinfo as *const ()),
    fabric: Slot(super::fabric::open as *const ()),
    cleanup: null_mut(),
};

#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    &raw mut PROVIDER
}

/// An application's `fi_info`, read and checked.
pub(super) struct Info {
    pub(super) attributes: Attributes,
    pub(super) format: Format,
    pub(super) source: Option<Address>,
    destination: Option<Address>,
}

/// Whether `name` is unset or the provider's.
///
/// # Safety
/// The manual's contract.
pub(super) unsafe fn is_ours(name: *const c_char) -> bool {
    // SAFETY: a name is null or a string.
    unsafe { string(name) }.is_none_or(|name| name.to_bytes().eq_ignore_ascii_case(NAME.to_bytes()))
}

/// What the provider gives for `info`, if it can give that.
///
/// # Safety
/// The manual's contract.
pub(super) unsafe fn read(api_version: u32, info: &fi_info) -> Option<Info> {
    // SAFETY: each pointer is null or points to what its type and its length say.
    let (hints, source, destination) = unsafe {
        let hints = Attributes {
            caps: info.caps,
            tx: info.tx_attr.as_ref().copied().unwrap_or_default(),
            rx: info.rx_attr.as_ref().copied().unwrap_or_default(),
            ep: info.ep_attr.as_ref().copied().unwrap_or_default(),
            domain: info.domain_attr.as_ref().copied().unwrap_or_default(),
        };
        let fabric = info.fabric_attr.as_ref().copied().unwrap_or_default();
        if !is_ours(fabric.name) || !is_ours(hints.domain.name) {
            return None;
        }
        let bytes = |start, len| array::<u8>(start, len).ok().filter(|it| !it.is_empty());
        (hints, bytes(info.src_addr, info.src_addrlen), bytes(info.dest_addr, info.dest_addrlen))
    };
    let format = Format::parse(info.addr_format, source.or(destination).unwrap_or_default())?;
    let decode = |bytes: Option<&[u8]>| bytes.map(|bytes| format.decode(bytes)).transpose().ok();
    let attributes = offer::answer(api_version, &hints)?;
    Some(Info { attributes, format, source: decode(source)?, destination: decode(destination)? })
}

unsafe extern "C" fn getinfo(
    api_version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: Option<&fi_info>,
    answer: Out<*mut fi_info>,
) -> c_int {
    status(|| {
        let (answer, hints) = (given(answer)?, hints.copied().unwrap_or_default());
        // SAFETY: the manual's contract.
        let (info, node, service) =
            unsafe { (read(api_version, &hints), string(node), string(service)) };
        let mut info = info.ok_or(Errno(FI_ENODATA))?;
        let is_any_family = hints.addr_format == FI_SOCKADDR;
        place(&mut info, is_any_family, node, service, flags).or(Err(Errno(FI_ENODATA)))?;
        answer.write(allocate(&info)?);
        Ok(())
    })
}

/// Settles the source and the destination.
fn place(
    info: &mut Info,
    is_any_family: bool,
    node: Option<&CStr>,
    service: Option<&CStr>,
    flags: u64,
) -> Result<()> {
    if node.is_some() || service.is_some() {
        if is_any_family && resolve(info.format, node, service, flags).is_err() {
            info.format = Format::V6;
        }
        let end = if flags & FI_SOURCE != 0 { &mut info.source } else { &mut info.destination };
        *end = Some(resolve(info.format, node, service, flags)?);
    }
    // Programs size their buffers for names by the source's length. In the native format, port 0 of
    // every interface stands for a fresh run address.
    if info.source.is_none() {
        let destination = info.destination.as_ref().and_then(socket_of);
        let destination = destination.filter(|_| info.format != Format::Native);
        let is_local = destination.is_some_and(|socket| socket.ip().is_loopback());
        let ip = if is_local { info.format.loopback() } else { info.format.any_ip() };
        info.source = Some(Address::service((ip, 0).into()));
    }
    // A run address names one endpoint, and cannot be given to another.
    require(info.source.as_ref().is_none_or(Address::is_service), FI_EINVAL)
}

/// `fi_freeinfo` frees each part with the C library.
fn allocate(info: &Info) -> Result<*mut fi_info> {
    let encode = |end: &Option<Address>| end.as_ref().map(|it| info.format.encode(it)).transpose();
    let (source, destination) = (encode(&info.source)?, encode(&info.destination)?);
    let len = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
    let (mut blocks, Attributes { caps, tx, rx, ep, domain }) =
        (Blocks::default(), info.attributes);
    let mut name = || blocks.copy(NAME.to_bytes()).cast();
    let fabric = fi_fabric_attr { name: name(), ..Default::default() };
    let domain = fi_domain_attr { name: name(), ..domain };
    let whole = fi_info {
        caps,
        addr_format: info.format.code(),
        src_addrlen: len(&source),
        dest_addrlen: len(&destination),
        src_addr: source.map_or(null_mut(), |bytes| blocks.copy(&bytes)),
        dest_addr: destination.map_or(null_mut(), |bytes| blocks.copy(&bytes)),
        tx_attr: blocks.copy(&[tx]),
        rx_attr: blocks.copy(&[rx]),
        ep_attr: blocks.copy(&[ep]),
        domain_attr: blocks.copy(&[domain]),
        fabric_attr: blocks.copy(&[fabric]),
        ..Default::default()
    };
    let whole = blocks.copy(&[whole]);
    blocks.keep().map(|()| whole)
}

/// Zeroed blocks from the C library, to be kept all or none.
#[derive(Default)]
struct Blocks(Vec<*mut libc::c_void>);

impl Blocks {
    fn copy<T: Copy>(&mut self, values: &[T]) -> *mut T {
        assert!(size_of_val(values) < BLOCK_LEN);
        // SAFETY: a block that is not null is new, long enough, and aligned for any C type.
        unsafe {
            let block = libc::calloc(1, BLOCK_LEN);
            self.0.push(block);
            if !block.is_null() {
                block.cast::<T>().copy_from_nonoverlapping(values.as_ptr(), values.len());
            }
            block.cast()
        }
    }

    fn keep(self) -> Result<()> {
        require(!self.0.contains(&null_mut()), FI_ENOMEM).inspect_err(|_| {
            // SAFETY: each came from `calloc`, and the caller gives up its pointers on an error.
            self.0.iter().for_each(|&block| unsafe { libc::free(block) });
        })
    }
}
