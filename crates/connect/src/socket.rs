//! The system calls on sockets. Every socket is non-blocking and closed on exec.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvFlags, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use tagwire_transport::internal::send_enclosed;
use tagwire_transport::{Descriptor, Lifeline, SetupError};

use crate::address::canonical;
use crate::secret::Identity;

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = i32::MAX;

/// Somewhere to listen or to dial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Unix(Identity),
    Tcp(SocketAddr),
}

impl Place {
    pub(crate) fn is_unix(self) -> bool {
        matches!(self, Self::Unix(_))
    }

    fn open(self) -> Result<Descriptor> {
        let family = match self {
            Self::Unix(_) => AddressFamily::UNIX,
            Self::Tcp(SocketAddr::V4(_)) => AddressFamily::INET,
            Self::Tcp(SocketAddr::V6(_)) => AddressFamily::INET6,
        };
        let socket = Descriptor::new(net::socket_with(family, SocketType::STREAM, FLAGS, None)?);
        if !self.is_unix() {
            // On dialling sockets too, or the port that one happens to get would bar a listener.
            sockopt::set_socket_reuseaddr(&socket, true)?;
        }
        Ok(socket)
    }

    pub(crate) fn bind(self) -> Result<Descriptor> {
        let socket = self.open()?;
        match self {
            Self::Unix(identity) => net::bind(&socket, &unix_name(identity)?)?,
            Self::Tcp(address) => {
                if address.is_ipv6() {
                    sockopt::set_ipv6_v6only(&socket, false)?;
                }
                net::bind(&socket, &address)?;
            }
        }
        Ok(socket)
    }

    pub(crate) fn listen(self) -> Result<Descriptor> {
        let socket = self.bind()?;
        net::listen(&socket, BACKLOG)?;
        Ok(socket)
    }

    /// Starts to connect. A full Unix backlog gives `AGAIN`.
    pub(crate) fn connect(self) -> Result<Descriptor> {
        let socket = self.open()?;
        let started = match self {
            Self::Unix(identity) => net::connect(&socket, &unix_name(identity)?),
            Self::Tcp(address) => net::connect(&socket, &address),
        };
        match started {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(socket),
            Err(error) => Err(error),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(_) => f.write_str("its Unix socket on this host"),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

fn unix_name(identity: Identity) -> Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("tagwire-{identity}").as_bytes())
}

pub(crate) fn local_address(socket: &Descriptor) -> Result<SocketAddr> {
    net::getsockname(socket)?.try_into()
}

pub(crate) fn is_unix(socket: &Descriptor) -> bool {
    net::getsockname(socket).is_ok_and(|name| name.address_family() == AddressFamily::UNIX)
}

/// This end and the other end of a TCP connection, without the scopes that only this host knows.
pub(crate) fn ends(socket: &Descriptor) -> Option<[SocketAddr; 2]> {
    let other = net::getpeername(socket).ok()??.try_into().ok()?;
    let plain = |end: SocketAddr| SocketAddr::new(end.ip().to_canonical(), end.port());
    Some([local_address(socket).ok()?, other].map(plain))
}

/// The next caller, and where it is unless the socket is a Unix one.
pub(crate) fn accept(listener: &Descriptor) -> Result<(Descriptor, Option<SocketAddr>)> {
    let (socket, source) = net::acceptfrom_with(listener, FLAGS)?;
    let source = source.and_then(|source| SocketAddr::try_from(source).ok());
    Ok((Descriptor::new(socket), source.map(canonical)))
}

/// Whether the kernel has finished connecting.
pub(crate) fn is_connected(socket: &Descriptor) -> Result<bool> {
    let mut asked = [PollFd::new(socket, PollFlags::OUT)];
    let at_once = Timespec::default();
    if rustix::io::retry_on_intr(|| rustix::event::poll(&mut asked, Some(&at_once)))? == 0 {
        return Ok(false);
    }
    match sockopt::socket_error(socket)? {
        // The listener has hung up already, perhaps saying why.
        Ok(()) | Err(Errno::CONNRESET | Errno::PIPE) => Ok(true),
        Err(error) => Err(error),
    }
}

/// Makes a TCP socket send at once, and notice within about `timeout` that the other host is gone.
pub(crate) fn tune(socket: &Descriptor, timeout: Duration) {
    // However short the timeout, several probes must go unanswered.
    const SHORTEST: Duration = Duration::from_secs(6);
    let tuned = sockopt::set_tcp_nodelay(socket, true)
        .map_err(|error| SetupError::system("set TCP_NODELAY", error))
        .and_then(|()| Lifeline::keep_alive(socket, timeout.max(SHORTEST)));
    if let Err(error) = tuned {
        tracing::debug!(%error, "cannot set the options of a TCP socket");
    }
}

/// Sends a message whole. Each side waits for the other after two small messages, so the socket
/// has room. A hang-up is left for the next read, which first yields what the peer had to say.
pub(crate) fn send(socket: &Descriptor, bytes: &[u8], descriptors: &[Descriptor]) -> Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    match send_enclosed(socket, bytes, descriptors) {
        Ok(count) if count < bytes.len() => Err(Errno::MSGSIZE),
        Ok(_) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Reads what is there, perhaps nothing. A hang-up gives `CONNRESET`. Descriptors are discarded.
pub(crate) fn receive<'a>(socket: &Descriptor, room: &'a mut [u8]) -> Result<&'a [u8]> {
    let count = net::recv(socket, &mut *room, RecvFlags::empty()).map(|(count, _)| count);
    filled(room, count)
}

/// The part of `room` that a read filled, in the manner of [`receive`].
pub(crate) fn filled(room: &[u8], count: Result<usize>) -> Result<&[u8]> {
    match count {
        Ok(0) => Err(Errno::CONNRESET),
        Ok(count) => Ok(&room[..count]),
        Err(Errno::AGAIN | Errno::INTR) => Ok(&[]),
        Err(error) => Err(error),
    }
}
