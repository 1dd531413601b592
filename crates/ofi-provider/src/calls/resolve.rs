//! Turns a node and a service into an address.

use std::ffi::CStr;
use std::net::SocketAddr;
use std::ptr::{null, null_mut};

use tagwire::Address;

use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::names::{Format, socket_from_bytes};

/// `flags` are those of `fi_getinfo`. Without a service, `node` may also be an address's text.
pub(super) fn resolve(
    format: Format,
    node: Option<&CStr>,
    service: Option<&CStr>,
    flags: u64,
) -> Result<Address> {
    let text = node.filter(|_| service.is_none()).and_then(|node| node.to_str().ok());
    let text = text.map(|text| text.split_once("://").map_or(text, |(_scheme, rest)| rest));
    let address = match (text.map(str::parse::<Address>), text.map(str::parse::<SocketAddr>)) {
        (Some(Ok(address)), _) if !address.is_service() => address,
        (_, Some(Ok(socket))) => socket.into(),
        _ => {
            let mut socket = look_up(format, node, service, flags)?;
            if node.is_none() {
                let is_source = flags & FI_SOURCE != 0;
                socket.set_ip(if is_source { format.any_ip() } else { format.loopback() });
            }
            socket.into()
        }
    };
    format.encode(&address).map(|_| address)
}

fn look_up(
    format: Format,
    node: Option<&CStr>,
    service: Option<&CStr>,
    flags: u64,
) -> Result<SocketAddr> {
    // The resolver would take a larger number modulo 65536.
    let number = service.and_then(|service| service.to_str().ok()?.trim().parse::<i128>().ok());
    require(number.is_none_or(|number| u16::try_from(number).is_ok()), FI_EINVAL)?;
    // SAFETY: all zeros is a valid `addrinfo`.
    let mut hints: libc::addrinfo = unsafe { std::mem::zeroed() };
    hints.ai_socktype = libc::SOCK_STREAM;
    hints.ai_flags = if flags & FI_NUMERICHOST != 0 { libc::AI_NUMERICHOST } else { 0 };
    hints.ai_family = match format {
        Format::Native => libc::AF_UNSPEC,
        Format::V4 => libc::AF_INET,
        Format::V6 => libc::AF_INET6,
    };
    let [node, service] = [node, service].map(|text| text.map_or(null(), CStr::as_ptr));
    let (mut list, mut sockets) = (null_mut(), Vec::new());
    // SAFETY: the strings are null or terminated, and the list is read only until it is freed.
    unsafe {
        require(libc::getaddrinfo(node, service, &hints, &mut list) == 0, FI_EADDRNOTAVAIL)?;
        for found in std::iter::successors(list.as_ref(), |found| found.ai_next.as_ref()) {
            let bytes = super::array(found.ai_addr.cast::<u8>(), found.ai_addrlen as usize);
            sockets.extend(bytes.ok().and_then(socket_from_bytes));
        }
        libc::freeaddrinfo(list);
    }
    // IPv4 first, so that a server and its clients choose alike.
    sockets.into_iter().min_by_key(SocketAddr::is_ipv6).ok_or(Errno(FI_EADDRNOTAVAIL))
}
