//! The socket beside a link whose frames travel some other way.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, sockopt};

use crate::{Descriptor, Interest, LinkError, SetupError, Watcher};

/// The most seconds that Linux accepts for a keepalive timer.
const LONGEST_TIMER: u64 = 32_767;

/// A watched socket that carries only wake-ups, and reports the end of the peer.
#[derive(Debug)]
pub struct Lifeline {
    socket: Descriptor,
    watcher: Watcher,
}

impl Lifeline {
    /// Watches `socket` under `key` until the lifeline is dropped. A TCP socket fails once the
    /// peer's host has left a probe or a wake-up unanswered for about `peer_timeout`.
    pub fn new(
        socket: Descriptor,
        watcher: &Watcher,
        key: u64,
        peer_timeout: Duration,
    ) -> Result<Self, SetupError> {
        if Self::keep_alive(&socket, peer_timeout)? {
            // Keepalive pauses while a wake-up is unacknowledged. This timeout would also end a
            // live peer whose window is full, but wake-ups are too few to fill one.
            let millis = peer_timeout.as_millis().clamp(1000, i32::MAX as u128) as u32;
            sockopt::set_tcp_user_timeout(&socket, millis)
                .and_then(|()| sockopt::set_tcp_nodelay(&socket, true))
                .map_err(|error| SetupError::system("configure the lifeline", error))?;
        }
        watcher
            .watch(&socket, key, Interest::Read)
            .map_err(|error| SetupError::system("watch the lifeline", error))?;
        Ok(Self { socket, watcher: watcher.clone() })
    }

    /// Makes an idle TCP socket fail within `peer_timeout` (at least 2 s) of the last sign of the
    /// peer's host. Returns `false`, and does nothing, for a socket that is not IP.
    pub fn keep_alive(socket: impl AsFd, peer_timeout: Duration) -> Result<bool, SetupError> {
        let failed = |error| SetupError::system("turn on TCP keepalive", error);
        let family = sockopt::socket_domain(&socket).map_err(failed)?;
        if family != AddressFamily::INET && family != AddressFamily::INET6 {
            return Ok(false);
        }
        let (idle, interval, probes) = keepalive_plan(peer_timeout);
        sockopt::set_tcp_keepidle(&socket, Duration::from_secs(idle)).map_err(failed)?;
        sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(interval)).map_err(failed)?;
        sockopt::set_tcp_keepcnt(&socket, probes as u32).map_err(failed)?;
        sockopt::set_socket_keepalive(&socket, true).map_err(failed)?;
        Ok(true)
    }

    /// Wakes the peer's poller. A full socket wakes it already, and [`Lifeline::drain`] reports a
    /// failed one.
    pub fn wake(&self) {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        while net::send(&self.socket, &[0], flags) == Err(Errno::INTR) {}
    }

    /// Discards a bounded number of wake-ups and says whether there were any. Call it when the
    /// lifeline is readable. After an error it is no longer watched.
    pub fn drain(&self) -> Result<bool, LinkError> {
        let mut woken = false;
        for _ in 0..16 {
            let error = match net::recv(&self.socket, &mut [0; 256], RecvFlags::DONTWAIT) {
                Ok((0, _)) => LinkError::Ended,
                Ok(_) => {
                    woken = true;
                    continue;
                }
                Err(Errno::INTR) => continue,
                Err(Errno::AGAIN) => break,
                Err(error) => LinkError::from_socket(error),
            };
            self.watcher.forget(&self.socket);
            return Err(error);
        }
        Ok(woken)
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

/// Seconds before the first probe, seconds between probes, and the number of probes.
fn keepalive_plan(timeout: Duration) -> (u64, u64, u64) {
    // The kernel's coarse timers fire up to an eighth late.
    let seconds = (timeout.as_secs() / 9 * 8 + timeout.as_secs() % 9 * 8 / 9).max(2);
    let interval = (seconds / 8).clamp(1, LONGEST_TIMER);
    let probes = (seconds / 2 / interval).clamp(1, 127);
    ((seconds - probes * interval).min(LONGEST_TIMER), interval, probes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keepalive_ends_within_the_timeout_and_suits_the_kernel() {
        let _watchdog = tagwire_testkit::watchdog();
        for seconds in (0..200).chain([86_400, 1 << 40, u64::MAX]) {
            let (idle, interval, probes) = keepalive_plan(Duration::from_secs(seconds));
            assert!(idle + interval * probes <= seconds.max(2));
            assert!([idle, interval].iter().all(|timer| (1..=LONGEST_TIMER).contains(timer)));
            assert!((1..=127).contains(&probes));
        }
    }
}
