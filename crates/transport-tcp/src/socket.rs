//! The system calls on a link's socket. None blocks or raises `SIGPIPE`.

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvFlags, SendFlags, ipproto, sockopt};
use tagwire_transport::{Descriptor, Lifeline, SetupError, SpanMut, View};

/// The most parts in one write.
pub(crate) const MAX_PARTS: usize = 256;
/// From `linux/tcp.h`, since Linux 6.15.
const TCP_RTO_MAX_MS: libc::c_int = 44;

#[derive(Debug)]
pub(crate) struct Socket(Descriptor);

/// What the kernel knows of the peer's host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pulse {
    /// The time since anything came from it.
    pub(crate) silence: Duration,
    /// Whether it was sent data or repeated window probes in that time.
    pub(crate) owes_answer: bool,
}

pub(crate) fn require_tcp(socket: &Descriptor) -> Result<(), SetupError> {
    match sockopt::socket_protocol(socket) {
        Ok(Some(ipproto::TCP)) => Ok(()),
        _ => Err(SetupError::new("the tcp transport needs a TCP connection to the peer")),
    }
}

impl Socket {
    pub(crate) fn new(socket: Descriptor, peer_timeout: Duration) -> Result<Self, SetupError> {
        sockopt::set_tcp_nodelay(&socket, true)
            .map_err(|error| SetupError::system("set TCP_NODELAY", error))?;
        // A user timeout from the handshake would end a live peer whose window is full.
        sockopt::set_tcp_user_timeout(&socket, 0)
            .map_err(|error| SetupError::system("clear TCP_USER_TIMEOUT", error))?;
        Lifeline::keep_alive(&socket, peer_timeout)?;
        let socket = Self(socket);
        socket.limit_back_off(peer_timeout / 12);
        if socket.stays_on_this_host() {
            // Nothing is congested here, and BBR, where it is the default, holds large writes back.
            let _optional = sockopt::set_tcp_congestion(&socket, "reno");
        }
        Ok(socket)
    }

    /// Keeps resent data and probes of a full window coming, so that silence means something and
    /// ends soon after an outage does. Older kernels refuse, and back off to two minutes.
    fn limit_back_off(&self, limit: Duration) {
        let millis = limit.as_millis().clamp(1000, 120_000) as libc::c_int;
        self.set_option(libc::SOL_TCP, TCP_RTO_MAX_MS, millis);
    }

    /// Has the poller report input only once there are `bytes` of it, or the stream has ended.
    pub(crate) fn set_low_water(&self, bytes: usize) {
        self.set_option(libc::SOL_SOCKET, libc::SO_RCVLOWAT, bytes as libc::c_int);
    }

    fn set_option(&self, level: libc::c_int, name: libc::c_int, value: libc::c_int) {
        let (value, len) = ((&raw const value).cast(), size_of_val(&value) as libc::socklen_t);
        // SAFETY: `value` points to `len` readable bytes.
        unsafe { libc::setsockopt(self.0.as_raw_fd(), level, name, value, len) };
    }

    fn stays_on_this_host(&self) -> bool {
        let local = net::getsockname(self).ok().and_then(|any| SocketAddr::try_from(any).ok());
        local.zip(self.peer()).is_some_and(|(local, peer)| {
            local.ip() == peer.ip() || peer.ip().to_canonical().is_loopback()
        })
    }

    pub(crate) fn peer(&self) -> Option<SocketAddr> {
        net::getpeername(self).ok()??.try_into().ok()
    }

    #[inline]
    pub(crate) fn read(&self, into: &mut [u8]) -> Result<usize, Errno> {
        retry_on_intr(|| net::recv(self, &mut *into, RecvFlags::DONTWAIT)).map(|(count, _)| count)
    }

    /// Fills `first`, then `second`.
    pub(crate) fn read_two(&self, first: SpanMut, second: &mut [u8]) -> Result<usize, Errno> {
        let mut parts = [
            libc::iovec { iov_base: first.as_mut_ptr().cast(), iov_len: first.len() },
            libc::iovec { iov_base: second.as_mut_ptr().cast(), iov_len: second.len() },
        ];
        let mut message = message(parts.as_mut_ptr(), parts.len());
        // SAFETY: the span's maker vouches that it is writable, and `second` is borrowed mutably.
        counted(|| unsafe { libc::recvmsg(self.0.as_raw_fd(), &mut message, libc::MSG_DONTWAIT) })
    }

    #[inline]
    pub(crate) fn write(&self, bytes: &[u8]) -> Result<usize, Errno> {
        retry_on_intr(|| net::send(self, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL))
    }

    /// Writes from the first [`MAX_PARTS`] of `parts`. Returns how many bytes went, and whether
    /// that was all that it tried.
    pub(crate) fn write_parts<'a>(
        &self,
        parts: impl IntoIterator<Item = View<'a>>,
    ) -> Result<(usize, bool), Errno> {
        let mut vectors = [MaybeUninit::<libc::iovec>::uninit(); MAX_PARTS];
        let (mut count, mut total) = (0, 0);
        for (vector, part) in vectors.iter_mut().zip(parts.into_iter().filter(|it| !it.is_empty()))
        {
            let iov_base = part.as_ptr().cast_mut().cast();
            vector.write(libc::iovec { iov_base, iov_len: part.len() });
            (count, total) = (count + 1, total + part.len());
        }
        let message = message(vectors.as_mut_ptr().cast(), count);
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        // SAFETY: the first `count` vectors are initialised, from views that are readable for `'a`.
        let written = counted(|| unsafe { libc::sendmsg(self.0.as_raw_fd(), &message, flags) })?;
        Ok((written, written == total))
    }

    /// Whether the peer's kernel has everything that was written.
    pub(crate) fn is_acknowledged(&self) -> bool {
        let mut queued: libc::c_int = 0;
        // SAFETY: `SIOCOUTQ`, which shares its number with `TIOCOUTQ`, writes one `int`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) };
        queued == 0
    }

    fn info(&self) -> Option<libc::tcp_info> {
        // SAFETY: the structure holds only integers.
        let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
        let (value, mut len) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
        // SAFETY: `value` points to `len` writable bytes.
        let status = unsafe {
            libc::getsockopt(self.0.as_raw_fd(), libc::SOL_TCP, libc::TCP_INFO, value, &mut len)
        };
        (status == 0).then_some(info)
    }

    /// The shortest so far, which neither queues nor a peer that computes have lengthened.
    pub(crate) fn round_trip(&self) -> Option<Duration> {
        let micros = self.info().filter(|_| !self.stays_on_this_host())?.tcpi_min_rtt;
        (micros != u32::MAX).then(|| Duration::from_micros(micros.into()))
    }

    pub(crate) fn pulse(&self) -> Option<Pulse> {
        let info = self.info()?;
        let silence = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
        let unanswered_data = info.tcpi_unacked > 0 && info.tcpi_last_data_sent < silence;
        Some(Pulse {
            silence: Duration::from_millis(silence.into()),
            owes_answer: unanswered_data || info.tcpi_probes >= 2,
        })
    }
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Socket {
    /// Closing with unread input resets the connection, which discards what we have yet to send.
    /// In a forked child the descriptor is inert, so this takes nothing from the parent.
    fn drop(&mut self) {
        let flags = libc::MSG_DONTWAIT | libc::MSG_TRUNC;
        // SAFETY: with `MSG_TRUNC`, TCP discards the bytes and never uses the buffer.
        unsafe { libc::recv(self.0.as_raw_fd(), std::ptr::null_mut(), 1 << 30, flags) };
    }
}

fn message(parts: *mut libc::iovec, count: usize) -> libc::msghdr {
    // SAFETY: the structure holds only integers and pointers, and null means "none" for each.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = parts;
    message.msg_iovlen = count as _;
    message
}

fn counted(mut call: impl FnMut() -> isize) -> Result<usize, Errno> {
    let last_error =
        |_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
    retry_on_intr(|| usize::try_from(call()).map_err(last_error))
}
