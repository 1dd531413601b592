//! Binding an endpoint's sockets, which settles its addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use rustix::io::Errno;
use tagwire_transport::{Descriptor, SetupError};

use crate::address::{Form, Run};
use crate::interfaces::Interfaces;
use crate::secret::{self, Secret};
use crate::socket::{self, Place};
use crate::{Address, Config, Error};

/// How many free ports to try as the first of a consecutive range.
const RANGE_TRIES: usize = 200;

/// The listening sockets of one endpoint, or of one context of a scalable endpoint.
#[derive(Debug)]
pub struct Listeners {
    pub(crate) unix: Option<Descriptor>,
    pub(crate) tcp: Option<Descriptor>,
    pub(crate) secret: Secret,
    /// Where a service is bound, perhaps to every interface.
    pub(crate) service: Option<SocketAddr>,
    pub(crate) own_ips: Arc<[IpAddr]>,
    address: Address,
    service_address: Option<Address>,
}

impl Listeners {
    /// Listens for each of `contexts` contexts, on consecutive ports. An ordinary endpoint has one.
    pub fn bind(config: &Config, contexts: usize) -> Result<Vec<Self>, Error> {
        let count = u16::try_from(contexts).ok().filter(|&count| count > 0).ok_or_else(|| {
            Error::Setting(format!("an endpoint has from 1 to 65535 contexts, not {contexts}"))
        })?;
        let service = service_socket(config)?;
        let mut bound = service.unwrap_or((Ipv6Addr::UNSPECIFIED, 0).into());
        let mut tcp = Vec::new();
        if service.is_some() || config.transports.local() != config.transports {
            (tcp, bound) = listen_tcp(bound, count)?;
        }

        let interfaces = Interfaces::list();
        let is_everywhere = bound.ip().is_unspecified();
        let ips = if tcp.is_empty() {
            Vec::new()
        } else if is_everywhere || !config.advertise.is_empty() {
            interfaces.advertised(&config.advertise, bound.is_ipv6())?
        } else {
            vec![bound.ip()]
        };
        let best_ip = ips.first().copied().filter(|_| is_everywhere).unwrap_or(bound.ip());
        let (secret, port) = (Secret(secret::random()?), bound.port());
        let run = Run { secret, port, contexts: count, ips, bound_to_one_ip: !is_everywhere };
        let whole = Address::from(Form::Run(run));
        let own_ips: Arc<[IpAddr]> = interfaces.ips().into();

        let mut tcp = tcp.into_iter();
        let context = |index: u16| {
            let secret = secret.of_context(index);
            let unix = (!config.transports.local().is_empty()).then(|| {
                let listener = Place::Unix(secret.identity()).listen();
                listener.map_err(|error| SetupError::system("listen on a Unix socket", error))
            });
            let service = service.map(|_| with_port(bound, port + index));
            let part = whole.context(index.into()).filter(|_| index > 0);
            Ok(Self {
                unix: unix.transpose()?,
                tcp: tcp.next(),
                secret,
                service,
                own_ips: Arc::clone(&own_ips),
                address: part.unwrap_or_else(|| whole.clone()),
                service_address: service.map(|mut socket| {
                    socket.set_ip(best_ip);
                    Address::service(socket)
                }),
            })
        };
        (0..count).map(context).collect()
    }

    /// The run address. That of context 0 is the whole endpoint's.
    pub fn address(&self) -> Address {
        self.address.clone()
    }

    /// Where clients find the service, if this is one: its real port, and its best IP address if
    /// it listens on all.
    pub fn service_address(&self) -> Option<Address> {
        self.service_address.clone()
    }

    pub(crate) fn is_on_this_host(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || ip.is_unspecified() || self.own_ips.contains(&ip)
    }

    /// Whether dialling `socket` would reach this service.
    pub(crate) fn serves(&self, socket: SocketAddr) -> bool {
        let Some(bound) = self.service.filter(|bound| bound.port() == socket.port()) else {
            return false;
        };
        let is_covered = bound.ip().is_unspecified()
            && (bound.is_ipv6() || socket.is_ipv4())
            && self.is_on_this_host(socket.ip());
        is_covered || bound == socket || self.service_address == Some(Address::service(socket))
    }
}

fn service_socket(config: &Config) -> Result<Option<SocketAddr>, Error> {
    let Some(address) = &config.listen else { return Ok(None) };
    let Some(&socket) = address.resolve()?.first() else {
        return Err(Error::Setting("cannot listen on a run address; give `host:port`".into()));
    };
    if !socket.ip().is_loopback() && config.key.is_none() && !config.allow_unauthenticated {
        return Err(Error::KeyRequired(socket));
    }
    Ok(Some(socket))
}

fn listen_tcp(wanted: SocketAddr, count: u16) -> Result<(Vec<Descriptor>, SocketAddr), Error> {
    let mut tries = if wanted.port() == 0 { RANGE_TRIES } else { 1 };
    loop {
        tries -= 1;
        return match listen_on_range(wanted, count) {
            Ok(listening) => Ok(listening),
            Err((_, Errno::ADDRINUSE | Errno::RANGE)) if tries > 0 => continue,
            Err((at, Errno::ADDRINUSE)) => Err(Error::AddressInUse(at)),
            Err((at, Errno::RANGE)) => Err(Error::Setting(format!(
                "{count} contexts from {at} run past the last port; choose a lower one"
            ))),
            // The kernel or the sandbox has no IPv6.
            Err(_) if wanted.ip() == Ipv6Addr::UNSPECIFIED => {
                listen_tcp((Ipv4Addr::UNSPECIFIED, wanted.port()).into(), count)
            }
            Err((at, error)) => Err(SetupError::system(&format!("listen on {at}"), error).into()),
        };
    }
}

fn listen_on_range(
    wanted: SocketAddr,
    count: u16,
) -> Result<(Vec<Descriptor>, SocketAddr), (SocketAddr, Errno)> {
    let listen = |at| Place::Tcp(at).listen().map_err(|error| (at, error));
    let mut sockets = vec![listen(wanted)?];
    let first = socket::local_address(&sockets[0]).map_err(|error| (wanted, error))?;
    for index in 1..count {
        let port = first.port().checked_add(index).ok_or((first, Errno::RANGE))?;
        sockets.push(listen(with_port(first, port))?);
    }
    Ok((sockets, first))
}

fn with_port(mut socket: SocketAddr, port: u16) -> SocketAddr {
    socket.set_port(port);
    socket
}
