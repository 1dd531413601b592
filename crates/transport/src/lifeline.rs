//! The socket beside a link whose frames travel some other way.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, sockopt};

use crate::{Descriptor, Interest, LinkError, SetupError, Watcher};

/// The most seconds that Linux accepts for a keepalive timer.
const LONGEST_TIMER: u64 = 32_767;

/// A link's control socket: it is watched, carries only wake-ups, and reports the end of the peer.
#[derive(Debug)]
#[doc(alias("control socket"))]
pub struct Lifeline {
    socket: Descriptor,
    watcher: Watcher,
}

impl Lifeline {
    /// Watches `socket` under `key` until this is dropped. A TCP socket fails once the
    /// peer's host has left probes or a wake-up unanswered for nearly `peer_timeout`.
    pub fn new(
        socket: Descriptor,
        watcher: &Watcher,
        key: u64,
        peer_timeout: Duration,
    ) -> Result<Self, SetupError> {
        if Self::keep_alive(&socket, peer_timeout)? {
            // Keepalive pauses while a wake-up is unacknowledged. This timeout would also end a
            // live peer whose window is full, but wake-ups are too few to fill one.
            // It also takes the place of the count of probes, so it is as long as they last.
            let (interval, probes) = keepalive_plan(peer_timeout);
            let millis = (interval * (1 + probes) * 1000).min(i32::MAX as u64) as u32;
            sockopt::set_tcp_user_timeout(&socket, millis)
                .and_then(|()| sockopt::set_tcp_nodelay(&socket, true))
                .map_err(|error| SetupError::system("configure the control socket", error))?;
        }
        watcher
            .watch(&socket, key, Interest::Read)
            .map_err(|error| SetupError::system("watch the control socket", error))?;
        Ok(Self { socket, watcher: watcher.clone() })
    }

    /// Makes an idle TCP socket fail within `peer_timeout` (at least 2 s) of the last sign of the
    /// peer's host. From 6 s up, it outlives any outage of half that time. Returns `false`, and does
    /// nothing, for a socket that is not IP.
    pub fn keep_alive(socket: impl AsFd, peer_timeout: Duration) -> Result<bool, SetupError> {
        let failed = |error| SetupError::system("turn on TCP keepalive", error);
        let family = sockopt::socket_domain(&socket).map_err(failed)?;
        if family != AddressFamily::INET && family != AddressFamily::INET6 {
            return Ok(false);
        }
        let (interval, probes) = keepalive_plan(peer_timeout);
        sockopt::set_tcp_keepidle(&socket, Duration::from_secs(interval)).map_err(failed)?;
        sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(interval)).map_err(failed)?;
        sockopt::set_tcp_keepcnt(&socket, probes as u32).map_err(failed)?;
        sockopt::set_socket_keepalive(&socket, true).map_err(failed)?;
        Ok(true)
    }

    /// Wakes the peer's poller. A full socket wakes it already, and [`Lifeline::drain`] reports a
    /// failed one.
    pub fn wake(&self) {
        self.say(&[0]);
    }

    /// Wakes the peer with a few bytes that mean something to its transport.
    #[doc(hidden)]
    pub fn say(&self, bytes: &[u8]) {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        while net::send(&self.socket, bytes, flags) == Err(Errno::INTR) {}
    }

    /// Discards a bounded number of wake-ups and says whether there were any. Call it when the
    /// control socket is readable. After an error it is no longer watched.
    pub fn drain(&self) -> Result<bool, LinkError> {
        let mut woken = false;
        self.hear(|_| woken = true).map(|()| woken)
    }

    /// Like [`Lifeline::drain`], and shows `each` the bytes.
    #[doc(hidden)]
    pub fn hear(&self, mut each: impl FnMut(u8)) -> Result<(), LinkError> {
        let mut bytes = [0; 256];
        for _ in 0..16 {
            let error = match net::recv(&self.socket, &mut bytes, RecvFlags::DONTWAIT) {
                Ok((0, _)) => LinkError::Ended,
                Ok((len, _)) => {
                    bytes[..len].iter().copied().for_each(&mut each);
                    continue;
                }
                Err(Errno::INTR) => continue,
                Err(Errno::AGAIN) => break,
                Err(error) => LinkError::from_socket(error),
            };
            self.watcher.forget(&self.socket);
            return Err(error);
        }
        Ok(())
    }
}

impl AsFd for Lifeline {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        self.watcher.forget(&self.socket);
    }
}

/// The seconds of silence before each probe, and the number of probes.
///
/// The kernel counts from the last answer, not from the start of an outage. So the first probe
/// comes as soon as the others: what passes before it is lost to the outage that a link survives.
fn keepalive_plan(timeout: Duration) -> (u64, u64) {
    // The kernel's coarse timers fire up to an eighth late.
    let seconds = (timeout.as_secs() / 9 * 8 + timeout.as_secs() % 9 * 8 / 9).max(2);
    let interval = (seconds / 12).clamp(1, LONGEST_TIMER);
    (interval, (seconds / interval - 1).min(127))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keepalive_ends_within_the_timeout_and_suits_the_kernel() {
        let _watchdog = tagwire_testkit::watchdog();
        for seconds in (0..200).chain([86_400, 1 << 40, u64::MAX]) {
            let (interval, probes) = keepalive_plan(Duration::from_secs(seconds));
            assert!(interval + interval * probes <= seconds.max(2));
            assert!((1..=LONGEST_TIMER).contains(&interval));
            assert!((1..=127).contains(&probes));
        }
    }

    #[test]
    fn the_probes_span_most_of_the_timeout() {
        let _watchdog = tagwire_testkit::watchdog();
        let span = |seconds| {
            let (interval, probes) = keepalive_plan(Duration::from_secs(seconds));
            interval * (probes - 1)
        };
        assert!((6..100_000).all(|seconds| 2 * span(seconds) >= seconds));
        assert_eq!([4, 5, 30].map(span), [1, 2, 22]);
    }
}
