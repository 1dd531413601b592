//! Binding an endpoint's sockets, which settles its addresses.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use rustix::io::Errno;
use tagwire_transport::{Descriptor, SetupError};

use crate::address::{Form, Run};
use crate::interfaces::{Interfaces, Selection};
use crate::secret::{self, Secret};
use crate::socket::{self, Place};
use crate::{Address, Config, Error};

/// How many free ports to try as the first of a consecutive range.
const RANGE_TRIES: usize = 200;
/// Debian gives a host's own name this address.
pub(crate) const OWN_NAME: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 1);

/// The listening sockets of one endpoint, or of one context of a scalable endpoint.
#[derive(Debug)]
pub struct Listeners {
    pub(crate) unix: Option<Descriptor>,
    pub(crate) tcp: Option<Descriptor>,
    pub(crate) secret: Secret,
    /// Where a service is bound, perhaps to every interface.
    pub(crate) service: Option<SocketAddr>,
    pub(crate) own_ips: Arc<[IpAddr]>,
    /// The interfaces on which a link-local IPv6 address may be.
    pub(crate) scopes: Arc<[u32]>,
    /// Why some peers may not reach this endpoint.
    pub(crate) fallbacks: Vec<String>,
    address: Address,
    service_address: Option<Address>,
}

impl Listeners {
    /// Listens for each of `contexts` contexts, on consecutive ports. An ordinary endpoint has one.
    pub fn bind(config: &Config, contexts: usize) -> Result<Vec<Self>, Error> {
        let count = u16::try_from(contexts).ok().filter(|&count| count > 0).ok_or_else(|| {
            Error::Setting(format!("an endpoint has from 1 to 65535 contexts, not {contexts}"))
        })?;
        let mut fallbacks = Vec::new();
        let service = service_socket(config, &mut fallbacks)?;
        let mut bound = service.unwrap_or((Ipv6Addr::UNSPECIFIED, 0).into());
        let mut tcp = Vec::new();
        if service.is_some() || config.transports.local() != config.transports {
            (tcp, bound) = listen_tcp(bound, count, &config.ports)?;
        }

        let interfaces = Interfaces::list();
        let is_everywhere = bound.ip().is_unspecified();
        let public = config.public_address.filter(|_| !tcp.is_empty());
        let ips = if tcp.is_empty() {
            Vec::new()
        } else if is_everywhere || !config.advertise.is_empty() {
            let selection = interfaces.select(config, bound.is_ipv6())?;
            fallbacks.extend(shortfall(&selection));
            selection.told
        } else {
            vec![public.unwrap_or(bound).ip()]
        };
        for fallback in &fallbacks {
            if config.is_strict {
                return Err(Error::Setting(format!("TAGWIRE_STRICT forbids this: {fallback}")));
            }
            tracing::warn!(%fallback, "an endpoint falls back");
        }
        let best_ip = ips.first().copied().filter(|_| is_everywhere).unwrap_or(bound.ip());
        let best_ip = public.map_or(best_ip, |it| it.ip());
        let port = match public.map_or(0, |it| it.port()) {
            0 => bound.port(),
            first => translated(first, bound.port(), count, service, &config.ports)?,
        };
        let (secret, scopes) = (Secret(secret::random()?), interfaces.scopes(&ips).into());
        let bound_to_one_ip = !is_everywhere || public.is_some();
        let run = Run { secret, port, contexts: count, ips, bound_to_one_ip };
        let whole = Address::from(Form::Run(run));
        let own_ips: Arc<[IpAddr]> = interfaces.ips().into();

        let mut tcp = tcp.into_iter();
        let context = |index: u16| {
            let secret = secret.of_context(index);
            let unix = (!config.transports.local().is_empty()).then(|| {
                let listener = Place::Unix(secret.identity()).listen();
                listener.map_err(|error| SetupError::system("listen on a Unix socket", error))
            });
            let service = service.map(|_| with_port(bound, bound.port() + index));
            let part = whole.context(index.into()).filter(|_| index > 0);
            Ok(Self {
                unix: unix.transpose()?,
                tcp: tcp.next(),
                secret,
                service,
                own_ips: Arc::clone(&own_ips),
                scopes: Arc::clone(&scopes),
                fallbacks: fallbacks.clone(),
                address: part.unwrap_or_else(|| whole.clone()),
                service_address: service.map(|_| Address::service((best_ip, port + index).into())),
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

fn shortfall(Selection { left_out, is_isolated, .. }: &Selection) -> Option<String> {
    const SHOWN: usize = 4;
    if *is_isolated {
        let text = "no interface is up, so the address holds loopback, which only this host \
                    reaches; bring one up, or set TAGWIRE_INTERFACES=lo if that is meant";
        return Some(text.into());
    }
    let shown = Vec::from_iter(left_out.iter().take(SHOWN).map(IpAddr::to_string)).join(", ");
    let more = if left_out.len() > SHOWN { " and more" } else { "" };
    (!left_out.is_empty()).then(|| {
        format!("the address has no room for {shown}{more}; choose fewer with TAGWIRE_INTERFACES")
    })
}

/// The public port of `count` contexts that listen from `port` on.
fn translated(
    first_public: u16,
    port: u16,
    count: u16,
    service: Option<SocketAddr>,
    allowed: &[u16],
) -> Result<u16, Error> {
    let named = service.map(|it| it.port()).filter(|&port| port != 0);
    let Some(first) = named.or(allowed.first().copied()) else {
        return Err(Error::Setting(format!(
            "the public port {first_public} leads to no known port here; set TAGWIRE_PORTS to \
             where it is forwarded"
        )));
    };
    let public = first_public.checked_add(port - first);
    public.filter(|it| it.checked_add(count - 1).is_some()).ok_or_else(|| {
        Error::Setting(format!("the public ports from {first_public} run past the last port"))
    })
}

fn service_socket(
    config: &Config,
    fallbacks: &mut Vec<String>,
) -> Result<Option<SocketAddr>, Error> {
    let Some(address) = &config.listen else { return Ok(None) };
    let Some(&socket) = address.resolve()?.first() else {
        return Err(Error::Setting("cannot listen on a run address; give `host:port`".into()));
    };
    if let Form::Named(name, port) = address.form()
        && is_own_name_on_loopback(&name, socket.ip())
    {
        if config.key.is_some() {
            return Ok(Some((Ipv6Addr::UNSPECIFIED, port).into()));
        }
        let fallback = format!(
            "only this host reaches the service, because `{name}` is the loopback address {} here \
             (see /etc/hosts); with a shared key it listens on every interface",
            socket.ip()
        );
        if !config.is_strict {
            let _ =
                std::io::stderr().write_all(format!("tagwire warning: {fallback}\n").as_bytes());
        }
        fallbacks.push(fallback);
    }
    if !socket.ip().is_loopback() && config.key.is_none() && !config.allow_unauthenticated {
        return Err(Error::KeyRequired(socket));
    }
    Ok(Some(socket))
}

/// Whether `name` is what others call this host, although it is loopback here.
fn is_own_name_on_loopback(name: &str, ip: IpAddr) -> bool {
    let first_label = |name: &str| name.split('.').next().map(str::to_ascii_lowercase);
    let host = first_label(&rustix::system::uname().nodename().to_string_lossy());
    let is_own = ip == OWN_NAME || ip.is_loopback() && first_label(name) == host;
    is_own && first_label(name).as_deref() != Some("localhost")
}

fn listen_tcp(
    wanted: SocketAddr,
    count: u16,
    allowed: &[u16],
) -> Result<(Vec<Descriptor>, SocketAddr), Error> {
    let is_limited = wanted.port() == 0 && !allowed.is_empty();
    let mut firsts = vec![wanted.port(); if wanted.port() == 0 { RANGE_TRIES } else { 1 }];
    if is_limited {
        let is_consecutive = |ports: &&[u16]| ports[ports.len() - 1] - ports[0] == count - 1;
        firsts = allowed.windows(count.into()).filter(is_consecutive).map(|it| it[0]).collect();
        // So that the ranks of a host do not all try the same ones.
        let start = u128::from_ne_bytes(secret::random()?) % firsts.len().max(1) as u128;
        firsts.rotate_left(start as usize);
    }
    let mut obstacle = (wanted, Errno::RANGE);
    for first in firsts {
        match listen_on_range(with_port(wanted, first), count) {
            Ok(listening) => return Ok(listening),
            Err(it @ (_, Errno::ADDRINUSE | Errno::RANGE)) => obstacle = it,
            // The kernel or the sandbox has no IPv6.
            Err(_) if wanted.ip() == Ipv6Addr::UNSPECIFIED => {
                return listen_tcp((Ipv4Addr::UNSPECIFIED, wanted.port()).into(), count, allowed);
            }
            Err((at, error)) => {
                return Err(SetupError::system(&format!("listen on {at}"), error).into());
            }
        }
    }
    Err(match (obstacle, allowed) {
        (_, &[first, ..]) if is_limited => Error::NoFreePort(format!(
            "the allowed ports from {first} to {} have no {count} free in a row; every endpoint and \
             context on a host needs one, so allow more in TAGWIRE_PORTS",
            allowed[allowed.len() - 1]
        )),
        ((at, Errno::ADDRINUSE), _) => Error::AddressInUse(at),
        ((at, _), _) => Error::Setting(format!(
            "{count} contexts from {at} run past the last port; choose a lower one"
        )),
    })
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
