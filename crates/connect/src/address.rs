//! The two kinds of address, in binary and as text.
//!
//! The first byte holds the format version in its high half and the form in its low half.
//! Numbers are little-endian.
//!
//! | Form | After the first byte |
//! |---|---|
//! | 1, run | flags and IP count, a bit for each IP that is IPv6, contexts (2), port (2), secret (16), IPs |
//! | 2, IPv4 service | port (2), IP (4) |
//! | 3, IPv6 service | port (2), IP (16), scope (4) |
//! | 4, named service | port (2), length, name |
//!
//! All are of version 1, and take at most 64 bytes. Version 2 has only form 4, for a longer name.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;

use data_encoding::BASE32_DNSSEC;

use crate::interfaces::Interfaces;
use crate::secret::{Secret, derive};
use crate::wire::Fields;

const VERSION: u8 = 1;
const RUN: u8 = VERSION << 4 | 1;
const SERVICE_V4: u8 = VERSION << 4 | 2;
const SERVICE_V6: u8 = VERSION << 4 | 3;
const SERVICE_NAME: u8 = VERSION << 4 | 4;
const SERVICE_LONG_NAME: u8 = 2 << 4 | 4;
const BOUND_TO_ONE_IP: u8 = 0x80;
const MAX_IPS: usize = 8;
/// The bytes that a run address has for IPs.
const IP_ROOM: usize = Address::MAX_LEN - 23;
const MAX_SHORT_NAME: usize = Address::MAX_LEN - 4;
/// The limit of DNS, with the dot that may end a name.
const MAX_NAME: usize = 254;
const PREFIX: &str = "tw-";

/// Where an endpoint is.
///
/// A *run address* names one run of one endpoint and holds the secret that lets a peer in, so its
/// text and bytes deserve the care of a password. A *service address* is `host:port`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address(Stored);

/// No larger than the binary form, since a large job holds one for every rank.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Stored {
    /// The binary form after its first byte.
    Run([u8; Address::MAX_LEN - 1]),
    Socket(SocketAddr),
    Named(Arc<str>, u16),
}

/// What is wrong with an address.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    /// There is nothing, or only padding.
    #[error("the address is empty")]
    Empty,
    /// The text is neither kind of address.
    #[error("an address is either `host:port` or the text starting `tw-` that an endpoint prints")]
    Unrecognised,
    /// The text of a run address was changed.
    #[error("the address fails its checksum: it was cut short or mistyped, so copy it again")]
    Checksum,
    /// The bytes are in another format.
    #[error("the address has format version {0}, and this tagwire cannot read it; use a newer one")]
    Version(u8),
    /// The bytes end too soon.
    #[error("the address is cut short")]
    Truncated,
    /// The bytes make no sense.
    #[error("the address is damaged: {0}")]
    Damaged(&'static str),
    /// What follows the last colon is no port.
    #[error("`{0}` is not a port, which is a number up to 65535")]
    Port(String),
    /// What precedes the last colon is no host.
    #[error("`{0}` is not a host name, an IPv4 address, or an IPv6 address in square brackets")]
    Host(String),
    /// The host name is longer than DNS allows.
    #[error("the host name `{0}` is over 253 bytes; use a shorter one or its IP address")]
    NameTooLong(String),
    /// The host name has no IP address.
    #[error("cannot resolve the host name `{name}`: {reason}")]
    #[non_exhaustive]
    Unresolved {
        /// The host name.
        name: String,
        /// What the resolver said.
        reason: String,
    },
    /// Port 0 was given for a peer.
    #[error("port 0 serves only for listening; use the address that the service reports")]
    PortZero,
    /// An IP address was given alone.
    #[error("`{0}` has no port; write `{0}:PORT`")]
    NoPort(String),
    /// What follows the `%` in an IPv6 address is no interface.
    #[error("this host has no interface `{0}` with an address; `ip address` lists them")]
    Scope(String),
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) secret: Secret,
    /// 0 if the endpoint has no TCP listener.
    pub(crate) port: u16,
    pub(crate) contexts: u16,
    pub(crate) ips: Vec<IpAddr>,
    /// The listener is not on loopback as well, so its own host must dial the IP as it stands.
    pub(crate) bound_to_one_ip: bool,
}

#[derive(Debug)]
pub(crate) enum Form {
    Run(Run),
    Socket(SocketAddr),
    Named(Arc<str>, u16),
}

impl Address {
    /// The longest binary form, except for a service whose host name is over 60 bytes.
    pub const MAX_LEN: usize = 64;

    /// The service address of `socket`.
    pub fn service(socket: SocketAddr) -> Self {
        Form::Socket(canonical(socket)).into()
    }

    /// Whether this is a service address rather than a run address.
    pub fn is_service(&self) -> bool {
        !matches!(self.0, Stored::Run(_))
    }

    /// How many contexts the endpoint has. A service address names one.
    pub fn contexts(&self) -> usize {
        match self.form() {
            Form::Run(run) => run.contexts.into(),
            _ => 1,
        }
    }

    /// The address of one context. Context 0 is the same peer as the whole address.
    pub fn context(&self, index: usize) -> Option<Self> {
        let Form::Run(run) = self.form() else { return (index == 0).then(|| self.clone()) };
        let index = u16::try_from(index).ok().filter(|&index| index < run.contexts)?;
        let port = if run.port == 0 { 0 } else { run.port + index };
        let secret = run.secret.of_context(index);
        Some(Form::Run(Run { secret, port, contexts: 1, ..run }).into())
    }

    /// The binary form. See [`Address::MAX_LEN`].
    pub fn to_bytes(&self) -> Vec<u8> {
        self.form().encode()
    }

    /// Reads the binary form, which may be followed by zeros.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, AddressError> {
        Form::decode(bytes).map(Self::from)
    }

    pub(crate) fn form(&self) -> Form {
        match &self.0 {
            Stored::Run(bytes) => {
                Form::Run(Run::read(&mut Fields(bytes)).expect("it was checked when it was made"))
            }
            Stored::Socket(socket) => Form::Socket(*socket),
            Stored::Named(name, port) => Form::Named(Arc::clone(name), *port),
        }
    }

    /// The sockets of a service address. It may wait for the resolver.
    pub(crate) fn resolve(&self) -> Result<Vec<SocketAddr>, AddressError> {
        let (name, port) = match self.form() {
            Form::Run(_) => return Ok(Vec::new()),
            Form::Socket(socket) => return Ok(vec![socket]),
            Form::Named(name, port) => (name, port),
        };
        let reason = match (&*name, port).to_socket_addrs() {
            Ok(found) if found.len() > 0 => {
                let mut sockets: Vec<_> = found.map(canonical).collect();
                // A service listens on the first, so every host must put the same one there.
                sockets.sort_by_key(SocketAddr::is_ipv6);
                sockets.dedup();
                return Ok(sockets);
            }
            Ok(_) => "it has no IP address".into(),
            Err(error) => error.to_string(),
        };
        Err(AddressError::Unresolved { name: name.to_string(), reason })
    }
}

/// One spelling for each socket address, so that equal ones compare equal.
pub(crate) fn canonical(socket: SocketAddr) -> SocketAddr {
    match (socket.ip().to_canonical(), socket) {
        (IpAddr::V6(ip), SocketAddr::V6(v6)) => {
            SocketAddrV6::new(ip, v6.port(), 0, v6.scope_id()).into()
        }
        (ip, _) => SocketAddr::new(ip, socket.port()),
    }
}

impl From<Form> for Address {
    fn from(form: Form) -> Self {
        Self(match form {
            Form::Run(run) => {
                let (bytes, mut padded) = (run.encode(), [0; Self::MAX_LEN - 1]);
                padded[..bytes.len() - 1].copy_from_slice(&bytes[1..]);
                Stored::Run(padded)
            }
            Form::Socket(socket) => Stored::Socket(socket),
            Form::Named(name, port) => Stored::Named(name, port),
        })
    }
}

impl Form {
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Run(run) => run.encode(),
            Self::Socket(SocketAddr::V4(v4)) => {
                [&[SERVICE_V4][..], &v4.port().to_le_bytes(), &v4.ip().octets()].concat()
            }
            Self::Socket(SocketAddr::V6(v6)) => {
                let (port, scope) = (v6.port().to_le_bytes(), v6.scope_id().to_le_bytes());
                [&[SERVICE_V6][..], &port, &v6.ip().octets(), &scope].concat()
            }
            Self::Named(name, port) => {
                let form =
                    if name.len() > MAX_SHORT_NAME { SERVICE_LONG_NAME } else { SERVICE_NAME };
                [&[form][..], &port.to_le_bytes(), &[name.len() as u8], name.as_bytes()].concat()
            }
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self, AddressError> {
        let is_padding = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
        if is_padding(bytes) {
            return Err(AddressError::Empty);
        }
        match bytes[0] {
            RUN..=SERVICE_NAME | SERVICE_LONG_NAME => {}
            first if first >> 4 != VERSION => return Err(AddressError::Version(first >> 4)),
            _ => return Err(AddressError::Damaged("its form is unknown")),
        }
        let mut fields = Fields(bytes);
        let form = Self::read(&mut fields).ok_or(AddressError::Truncated)?;
        if !is_padding(fields.0) {
            return Err(AddressError::Damaged("other bytes than zeros follow it"));
        }
        let len = bytes.len() - fields.0.len();
        match &form {
            _ if (len > Address::MAX_LEN) != (bytes[0] == SERVICE_LONG_NAME) => {
                Err(AddressError::Damaged("its length does not suit its form"))
            }
            Self::Run(run) if run.ips.len() > MAX_IPS => {
                Err(AddressError::Damaged("it lists too many IP addresses"))
            }
            Self::Run(run) if run.contexts == 0 => Err(AddressError::Damaged("it has no context")),
            Self::Run(run) if run.port.checked_add(run.contexts - 1).is_none() => {
                Err(AddressError::Damaged("its contexts run past the last port"))
            }
            Self::Named(name, _) if !is_host_name(name) || name.len() > MAX_NAME => {
                Err(AddressError::Damaged("its host name is not valid"))
            }
            _ => Ok(form),
        }
    }

    fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let form = fields.byte()?;
        if form == RUN {
            return Run::read(fields).map(Self::Run);
        }
        let port = fields.short()?;
        Some(match form {
            SERVICE_V4 => Self::Socket((Ipv4Addr::from(fields.array::<4>()?), port).into()),
            SERVICE_V6 => {
                let (ip, scope) = (fields.array::<16>()?, u32::from_le_bytes(fields.array()?));
                Self::Socket(canonical(SocketAddrV6::new(ip.into(), port, 0, scope).into()))
            }
            _ => {
                let len = fields.byte()?.into();
                let name = String::from_utf8_lossy(fields.slice(len)?).to_ascii_lowercase();
                Self::Named(name.into(), port)
            }
        })
    }
}

impl Run {
    /// Those of `ips` for which there is room, in order and once each.
    pub(crate) fn fit(ips: impl Iterator<Item = IpAddr>) -> Vec<IpAddr> {
        let mut kept = Vec::new();
        for ip in ips {
            if has_room(&kept, ip.is_ipv6()) && !kept.contains(&ip) {
                kept.push(ip);
            }
        }
        kept
    }

    /// Whether its host may have IPs for which there was no room.
    pub(crate) fn is_full(&self) -> bool {
        !has_room(&self.ips, true)
    }

    fn encode(&self) -> Vec<u8> {
        let flags = if self.bound_to_one_ip { BOUND_TO_ONE_IP } else { 0 } | self.ips.len() as u8;
        let families = self.ips.iter().rfold(0, |bits, ip| bits << 1 | u8::from(ip.is_ipv6()));
        let (contexts, port) = (self.contexts.to_le_bytes(), self.port.to_le_bytes());
        let mut bytes = [&[RUN, flags, families][..], &contexts, &port, &self.secret.0].concat();
        for ip in &self.ips {
            match ip {
                IpAddr::V4(ip) => bytes.extend(ip.octets()),
                IpAddr::V6(ip) => bytes.extend(ip.octets()),
            }
        }
        bytes
    }

    fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let [flags, families] = fields.array()?;
        let (contexts, port, secret) = (fields.short()?, fields.short()?, Secret(fields.array()?));
        let ips = (0..flags & !BOUND_TO_ONE_IP).map(|index| {
            match families.unbounded_shr(index.into()) & 1 {
                0 => fields.array::<4>().map(IpAddr::from),
                _ => fields.array::<16>().map(IpAddr::from),
            }
        });
        let ips = ips.collect::<Option<_>>()?;
        Some(Self { secret, port, contexts, ips, bound_to_one_ip: flags & BOUND_TO_ONE_IP != 0 })
    }
}

fn has_room(ips: &[IpAddr], for_ipv6: bool) -> bool {
    let families = ips.iter().map(IpAddr::is_ipv6).chain([for_ipv6]);
    let len: usize = families.map(|is_ipv6| if is_ipv6 { 16 } else { 4 }).sum();
    ips.len() < MAX_IPS && len <= IP_ROOM
}

/// Digits and dots alone are a mistyped IPv4 address, which a resolver would read in odd ways.
fn is_host_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        && !name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    derive("tagwire address", &[bytes])
}

fn bracketed(text: &str) -> Option<&str> {
    text.strip_prefix('[')?.strip_suffix(']')
}

fn parse_service(host: &str, port: &str) -> Result<Address, AddressError> {
    let port: u16 = port.parse().map_err(|_| AddressError::Port(port.into()))?;
    if let Ok(socket) = format!("{host}:{port}").parse() {
        Ok(Address::service(socket))
    } else if let Some((ip, interface)) = bracketed(host).and_then(|it| it.split_once('%'))
        && let Ok(ip) = ip.parse()
    {
        let scope = Interfaces::list().scope_of(interface);
        let scope = scope.ok_or_else(|| AddressError::Scope(interface.into()))?;
        Ok(Address::service(SocketAddrV6::new(ip, port, 0, scope).into()))
    } else if host.is_empty() || host == "*" {
        Ok(Address::service((Ipv6Addr::UNSPECIFIED, port).into()))
    } else if !is_host_name(host) {
        Err(AddressError::Host(host.into()))
    } else if host.len() > MAX_NAME {
        Err(AddressError::NameTooLong(host.into()))
    } else {
        Ok(Form::Named(host.into(), port).into())
    }
}

impl FromStr for Address {
    type Err = AddressError;

    /// Parses either kind. `:PORT` and `*:PORT` mean every interface.
    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim().to_ascii_lowercase();
        if text.is_empty() {
            return Err(AddressError::Empty);
        }
        if bracketed(&text).is_some() || text.parse::<Ipv4Addr>().is_ok() {
            return Err(AddressError::NoPort(text));
        }
        if let Some((host, port)) = text.rsplit_once(':') {
            return parse_service(host, port);
        }
        let digits = text.strip_prefix(PREFIX).ok_or(AddressError::Unrecognised)?;
        let bytes = BASE32_DNSSEC.decode(digits.as_bytes()).map_err(|_| AddressError::Checksum)?;
        match bytes.split_last_chunk() {
            Some((bytes, sum)) if *sum == checksum(bytes) => Self::from_bytes(bytes),
            _ => Err(AddressError::Checksum),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self::service(socket)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form() {
            Form::Socket(socket) => socket.fmt(f),
            Form::Named(name, port) => f.pad(&format!("{name}:{port}")),
            Form::Run(run) => {
                let mut bytes = run.encode();
                bytes.extend(checksum(&bytes));
                f.pad(&format!("{PREFIX}{}", BASE32_DNSSEC.encode(&bytes)))
            }
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Form::Run(run) = self.form() else { return write!(f, "Address({self})") };
        f.debug_struct("Address")
            .field("identity", &run.secret.identity())
            .field("ips", &run.ips)
            .field("port", &run.port)
            .field("contexts", &run.contexts)
            .finish()
    }
}
