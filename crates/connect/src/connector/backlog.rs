//! Greetings that wait for the kernel to take their descriptors.
//!
//! A user other than root may have only `RLIMIT_NOFILE` descriptors in flight, over all processes.
//! Nothing signals when there is room again, so the oldest greeting is retried on a timer. Each
//! still reads its peer's greeting meanwhile, so ends that wait do not hold each other up.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::time::{Duration, Instant};

use super::Connector;
use super::connection::{Connection, Role, Token};
use crate::Host;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(64);

#[derive(Debug, Default)]
pub(super) struct Backlog {
    pub(super) connections: BTreeSet<Token>,
    pub(super) retry_at: Option<Instant>,
    pause: Duration,
    /// The sum of the pauses since a greeting left. Time that this end spends computing is not in it.
    waited: Duration,
}

impl Backlog {
    /// Sees that the connection's greeting is retried some time.
    pub(super) fn add(&mut self, connection: Token, now: Instant) {
        self.connections.insert(connection);
        if self.retry_at.is_none() {
            (self.pause, self.waited) = (FIRST_PAUSE, Duration::ZERO);
            self.retry_at = Some(now + self.pause);
        }
    }
}

impl<P: Copy + Eq + Hash> Connector<P> {
    pub(super) fn retry_greetings(&mut self, host: &mut impl Host<P>) {
        if self.backlog.retry_at.is_none_or(|at| self.now < at) {
            return;
        }
        while let Some(&oldest) = self.backlog.connections.first() {
            self.serve(oldest, host);
            if self.backlog.connections.contains(&oldest) {
                break;
            }
            (self.backlog.pause, self.backlog.waited) = (Duration::ZERO, Duration::ZERO);
        }
        self.backlog.waited += self.backlog.pause;
        if self.backlog.waited >= self.config.connect_timeout {
            self.backlog.waited = Duration::ZERO;
            self.stop_waiting(host);
        }
        let backlog = &mut self.backlog;
        backlog.pause = (backlog.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        backlog.retry_at = (!backlog.connections.is_empty()).then(|| self.now + backlog.pause);
    }

    /// Whoever holds the descriptors may be waiting for us by other means. So a pair that has
    /// another transport takes it.
    fn stop_waiting(&mut self, host: &mut impl Host<P>) {
        tracing::warn!(
            links = self.backlog.connections.len(),
            "cannot pass descriptors to peers on this host, as too many are in flight to processes \
             that do not poll; raise `ulimit -n`. Pairs that allow another transport take it"
        );
        for token in self.backlog.connections.clone() {
            if let Some(Connection { role: Role::Choosing(choosing), .. }) =
                self.connections.get_mut(&token)
            {
                choosing.negotiation.stop_waiting();
                self.serve(token, host);
            }
        }
    }
}
