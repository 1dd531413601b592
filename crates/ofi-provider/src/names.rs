//! tagwire's addresses in libfabric's address formats.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use tagwire::Address;

use crate::abi::*;
use crate::errno::{Errno, Result};

const V4_LEN: usize = size_of::<libc::sockaddr_in>();
const V6_LEN: usize = size_of::<libc::sockaddr_in6>();
const V4_FAMILY: [u8; 2] = (libc::AF_INET as u16).to_ne_bytes();
const V6_FAMILY: [u8; 2] = (libc::AF_INET6 as u16).to_ne_bytes();

/// How a domain's addresses are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    /// tagwire's binary form, padded to its longest.
    Native,
    /// `sockaddr_in`, which only a service has.
    V4,
    /// `sockaddr_in6`, likewise.
    V6,
}

impl Format {
    /// `sample` is an address in this format, if there is one. It settles a generic `sockaddr`.
    pub(crate) fn parse(code: u32, sample: &[u8]) -> Option<Self> {
        match code {
            FI_FORMAT_UNSPEC => Some(Self::Native),
            FI_SOCKADDR if sample.starts_with(&V6_FAMILY) => Some(Self::V6),
            FI_SOCKADDR | FI_SOCKADDR_IN => Some(Self::V4),
            FI_SOCKADDR_IN6 => Some(Self::V6),
            _ => None,
        }
    }

    pub(crate) fn code(self) -> u32 {
        match self {
            Self::Native => FI_FORMAT_UNSPEC,
            Self::V4 => FI_SOCKADDR_IN,
            Self::V6 => FI_SOCKADDR_IN6,
        }
    }

    /// What precedes `://` in an address's text.
    pub(crate) fn scheme(self) -> &'static str {
        match self {
            Self::Native => "tagwire",
            Self::V4 => "fi_sockaddr_in",
            Self::V6 => "fi_sockaddr_in6",
        }
    }

    /// The bytes in every address.
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Native => Address::MAX_LEN,
            Self::V4 => V4_LEN,
            Self::V6 => V6_LEN,
        }
    }

    /// Every interface.
    pub(crate) fn any_ip(self) -> IpAddr {
        if self == Self::V4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
    }

    pub(crate) fn loopback(self) -> IpAddr {
        if self == Self::V6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
    }

    /// Fails for an address that this format cannot hold.
    pub(crate) fn encode(self, address: &Address) -> Result<Vec<u8>> {
        let mut bytes = match (self, socket_of(address)) {
            (Self::Native, _) => address.to_bytes(),
            (Self::V4, Some(SocketAddr::V4(socket))) => {
                [&V4_FAMILY[..], &socket.port().to_be_bytes(), &socket.ip().octets()].concat()
            }
            (Self::V6, Some(socket)) => {
                let (ip, scope) = match socket {
                    SocketAddr::V4(socket) => (socket.ip().to_ipv6_mapped(), 0),
                    SocketAddr::V6(socket) => (*socket.ip(), socket.scope_id()),
                };
                let (port, flow) = (socket.port().to_be_bytes(), [0; 4]);
                [&V6_FAMILY[..], &port, &flow, &ip.octets(), &scope.to_ne_bytes()].concat()
            }
            _ => return Err(Errno(FI_EINVAL)),
        };
        bytes.resize(self.len(), 0);
        Ok(bytes)
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> Result<Address> {
        let address = match (self, socket_from_bytes(bytes)) {
            (Self::Native, _) => Address::from_bytes(bytes).ok(),
            (Self::V4, socket) => socket.filter(SocketAddr::is_ipv4).map(Address::service),
            (Self::V6, socket) => socket.filter(SocketAddr::is_ipv6).map(Address::service),
        };
        address.ok_or(Errno(FI_EINVAL))
    }
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
pub(crate) fn socket_from_bytes(bytes: &[u8]) -> Option<SocketAddr> {
    fn field<const LEN: usize>(bytes: &[u8], offset: usize) -> Option<[u8; LEN]> {
        bytes.get(offset..)?.first_chunk().copied()
    }
    let port = u16::from_be_bytes(field(bytes, 2)?);
    match field(bytes, 0)? {
        V4_FAMILY => Some((field::<4>(bytes, 4)?, port).into()),
        V6_FAMILY => {
            let (ip, scope) = (field::<16>(bytes, 8)?, u32::from_ne_bytes(field(bytes, 24)?));
            Some(SocketAddrV6::new(ip.into(), port, 0, scope).into())
        }
        _ => None,
    }
}

/// The IP address and port of a service.
pub(crate) fn socket_of(address: &Address) -> Option<SocketAddr> {
    address.is_service().then(|| address.to_string().parse().ok())?
}

/// One context of a scalable endpoint. Those of a service are on consecutive ports.
pub(crate) fn context_of(address: &Address, index: usize) -> Option<Address> {
    let Some(mut socket) = socket_of(address) else { return address.context(index) };
    socket.set_port(socket.port().checked_add(index.try_into().ok()?)?);
    Some(socket.into())
}

/// The `count`th node or service after `first`, which ends in a number or is an IP address.
pub(crate) fn successor(first: &str, count: usize) -> Option<String> {
    match first.parse() {
        _ if count == 0 => Some(first.into()),
        Ok(IpAddr::V4(ip)) => {
            Some(Ipv4Addr::from(ip.to_bits().checked_add(count.try_into().ok()?)?).to_string())
        }
        Ok(IpAddr::V6(ip)) => {
            Some(Ipv6Addr::from(ip.to_bits().checked_add(count as u128)?).to_string())
        }
        Err(_) => {
            let stem = first.trim_end_matches(|letter: char| letter.is_ascii_digit());
            let digits = &first[stem.len()..];
            let number = digits.parse::<usize>().ok()?.checked_add(count)?;
            Some(format!("{stem}{number:0width$}", width = digits.len()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn socket_addresses_have_the_layout_of_the_c_structures() {
        let _watchdog = tagwire_testkit::watchdog();
        let (v4, v6) = ("127.0.0.2:258".parse().unwrap(), "[::1]:258".parse().unwrap());
        let bytes = Format::V4.encode(&v4).unwrap();
        assert_eq!(bytes[2..], [1, 2, 127, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(Format::V6.encode(&v6).unwrap()[23], 1);
        for (format, address) in
            [(Format::V4, &v4), (Format::V6, &v4), (Format::V6, &v6), (Format::Native, &v6)]
        {
            let bytes = format.encode(address).unwrap();
            assert_eq!((bytes.len(), &format.decode(&bytes).unwrap()), (format.len(), address));
            assert!(format.decode(&bytes[..1]).is_err() && format.decode(&[0; 64]).is_err());
        }
        assert!(Format::V4.encode(&v6).is_err() && Format::V6.decode(&bytes).is_err());
    }

    #[test]
    fn symmetric_names_count_up() {
        let _watchdog = tagwire_testkit::watchdog();
        for (first, third) in
            [("node08", "node10"), ("127.0.0.255", "127.0.1.1"), ("::1", "::3"), ("99", "101")]
        {
            assert_eq!(successor(first, 2).as_deref(), Some(third));
        }
        assert_eq!(successor("node", 0).as_deref(), Some("node"));
        assert_eq!((successor("node", 1), successor("255.255.255.255", 1)), (None, None));
    }
}
