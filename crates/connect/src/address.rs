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

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::str::FromStr;

use data_encoding::BASE32_DNSSEC;

use crate::secret::{Secret, derive};
use crate::wire::Fields;

const VERSION: u8 = 1;
const RUN: u8 = VERSION << 4 | 1;
const SERVICE_V4: u8 = VERSION << 4 | 2;
const SERVICE_V6: u8 = VERSION << 4 | 3;
const SERVICE_NAME: u8 = VERSION << 4 | 4;
const BOUND_TO_ONE_IP: u8 = 0x80;
const MAX_IPS: u8 = 8;
const MAX_NAME: usize = Address::MAX_LEN - 4;
const PREFIX: &str = "tw-";

/// Where an endpoint is.
///
/// A *run address* names one run of one endpoint and holds the secret that lets a peer in, so its
/// text and bytes deserve the care of a password. A *service address* is `host:port`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address([u8; Self::MAX_LEN]);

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
    #[error("the address has format version {0}, and this tagwire reads version {VERSION}")]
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
    /// The host name does not fit the binary form.
    #[error("the host name `{0}` is over {MAX_NAME} bytes; use a shorter one or its IP address")]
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
    Named(String, u16),
}

impl Address {
    /// The longest binary form.
    pub const MAX_LEN: usize = 64;

    /// The service address of `socket`.
    pub fn service(socket: SocketAddr) -> Self {
        Form::Socket(canonical(socket)).into()
    }

    /// Whether this is a service address rather than a run address.
    pub fn is_service(&self) -> bool {
        self.0[0] != RUN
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

    /// The binary form, of at most [`Address::MAX_LEN`] bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.form().encode()
    }

    /// Reads the binary form, which may be followed by zeros.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, AddressError> {
        Form::decode(bytes).map(Self::from)
    }

    pub(crate) fn form(&self) -> Form {
        Form::decode(&self.0).expect("an address is checked when it is made")
    }

    /// The sockets of a service address. It may wait for the resolver.
    pub(crate) fn resolve(&self) -> Result<Vec<SocketAddr>, AddressError> {
        let (name, port) = match self.form() {
            Form::Run(_) => return Ok(Vec::new()),
            Form::Socket(socket) => return Ok(vec![socket]),
            Form::Named(name, port) => (name, port),
        };
        let reason = match (name.as_str(), port).to_socket_addrs() {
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
        Err(AddressError::Unresolved { name, reason })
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
        let (bytes, mut padded) = (form.encode(), [0; Self::MAX_LEN]);
        padded[..bytes.len()].copy_from_slice(&bytes);
        Self(padded)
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
                let len = [name.len() as u8];
                [&[SERVICE_NAME][..], &port.to_le_bytes(), &len, name.as_bytes()].concat()
            }
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self, AddressError> {
        let is_padding = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
        if is_padding(bytes) {
            return Err(AddressError::Empty);
        }
        match bytes[0] {
            RUN..=SERVICE_NAME => {}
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
            _ if len > Address::MAX_LEN => Err(AddressError::Damaged("it is too long")),
            Self::Run(run) if run.ips.len() > MAX_IPS.into() => {
                Err(AddressError::Damaged("it lists too many IP addresses"))
            }
            Self::Run(run) if run.contexts == 0 => Err(AddressError::Damaged("it has no context")),
            Self::Run(run) if run.port.checked_add(run.contexts - 1).is_none() => {
                Err(AddressError::Damaged("its contexts run past the last port"))
            }
            Self::Named(name, _) if !is_host_name(name) => {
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
                Self::Named(String::from_utf8_lossy(fields.slice(len)?).to_ascii_lowercase(), port)
            }
        })
    }
}

impl Run {
    /// Keeps as many of the IPs as fit, in order.
    fn encode(&self) -> Vec<u8> {
        let flags = if self.bound_to_one_ip { BOUND_TO_ONE_IP } else { 0 };
        let (contexts, port) = (self.contexts.to_le_bytes(), self.port.to_le_bytes());
        let mut bytes = [&[RUN, flags, 0][..], &contexts, &port, &self.secret.0].concat();
        let mut count = 0;
        for ip in &self.ips {
            let octets = match ip {
                IpAddr::V4(ip) => &ip.octets()[..],
                IpAddr::V6(ip) => &ip.octets()[..],
            };
            if count < MAX_IPS && bytes.len() + octets.len() <= Address::MAX_LEN {
                bytes[2] |= u8::from(ip.is_ipv6()) << count;
                bytes.extend(octets);
                count += 1;
            }
        }
        bytes[1] |= count;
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

/// Digits and dots alone are a mistyped IPv4 address, which a resolver would read in odd ways.
fn is_host_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        && !name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    derive("tagwire address", &[bytes])
}

fn parse_service(host: &str, port: &str) -> Result<Address, AddressError> {
    let port: u16 = port.parse().map_err(|_| AddressError::Port(port.into()))?;
    if let Ok(socket) = format!("{host}:{port}").parse() {
        Ok(Address::service(socket))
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
