//! What an endpoint knows and waits for, as text for people.

use std::fmt;
use std::io::Write;
use std::time::{Duration, Instant};

use tagwire_engine::{EndpointId, Error, PeerState};

use crate::{Fallback, PeerInfo, Runtime};

/// Lines in each list of a report.
const SHOWN: usize = 32;

/// When a long wait is reported.
#[derive(Debug, Default)]
pub(crate) struct Stalls {
    pub(crate) limit: Option<Duration>,
    /// When the last wait that was reported began.
    reported: Option<Instant>,
}

/// The state and the traffic on one line. The alternate form adds why each better transport is not
/// used.
impl fmt::Display for PeerInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.state, self.transport) {
            (PeerState::Lost(why), _) => return write!(f, "lost ({why})"),
            (PeerState::Idle, _) => return f.write_str("not connected"),
            (PeerState::Connected, Some(transport)) => write!(f, "{transport}")?,
            _ => return f.write_str("connecting; it must make progress"),
        }
        self.remark.iter().try_for_each(|remark| write!(f, " ({remark})"))?;
        write!(f, ", {}", self.traffic)?;
        let reasons = if f.alternate() { &self.passed_over[..] } else { &[] };
        reasons.iter().try_for_each(|(kind, why)| write!(f, "\n  not {kind}: {why}"))
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.peer.iter().try_for_each(|peer| write!(f, "{peer}: "))?;
        f.write_str(&self.what)
    }
}

impl Runtime {
    /// The endpoint's pending operations, the use of its limits, and its peers.
    pub fn report(&self, endpoint: EndpointId) -> Result<String, Error> {
        let (usage, pending) = (self.engine.usage(endpoint)?, self.engine.pending(endpoint));
        let mut lines = vec![format!("pending: {}", pending.len())];
        lines.extend(cut(pending.iter().map(ToString::to_string)));
        lines.push(format!("held for peers: {} envelopes, {} bytes", usage.envelopes, usage.bytes));

        let peers = self.engine.peers(endpoint).into_iter();
        let mut peers = Vec::from_iter(
            peers.filter_map(|peer| Some((peer, self.peer_info(endpoint, peer).ok()?))),
        );
        // Those that something waits for come first, so that the cut spares them.
        let awaited: foldhash::HashSet<_> = pending.iter().filter_map(|it| it.peer).collect();
        peers.sort_by_key(|(peer, it)| (!awaited.contains(peer), it.state == PeerState::Idle));
        lines.push(format!("peers: {}", peers.len()));
        lines.extend(cut(peers.iter().map(|(peer, info)| format!("{peer}: {info}"))));
        let fallbacks = self.fallbacks(endpoint)?;
        lines.extend((!fallbacks.is_empty()).then(|| format!("fallbacks: {}", fallbacks.len())));
        lines.extend(cut(fallbacks.iter().map(ToString::to_string)));
        Ok(lines.join("\n"))
    }

    /// Prints the reports once a wait has lasted to the limit. Returns the time left until then.
    pub(crate) fn report_stall(&mut self, began: Instant, waited: Duration) -> Option<Duration> {
        let limit = self.stalls.limit.filter(|_| self.stalls.reported != Some(began))?;
        if waited < limit {
            return Some(limit - waited);
        }
        self.stalls.reported = Some(began);
        let reports = Vec::from_iter(self.endpoints().flat_map(|it| self.report(it))).join("\n");
        let process = std::process::id();
        let text =
            format!("tagwire: process {process} has waited {limit:?} in one call\n{reports}\n");
        // One write, so that the lines of several ranks do not mix.
        let _ = std::io::stderr().write_all(text.as_bytes());
        None
    }
}

fn cut(lines: impl ExactSizeIterator<Item = String>) -> impl Iterator<Item = String> {
    let more = (lines.len() > SHOWN).then(|| format!("and {} more", lines.len() - SHOWN));
    lines.take(SHOWN).chain(more).map(|line| format!("  {line}"))
}
