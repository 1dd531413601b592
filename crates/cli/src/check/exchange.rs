//! One rank's checked exchange with every other.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tagwire::diagnostics::Fallback;
use tagwire::{Endpoint, Peer, RecvOptions, SendOptions, Tag};
use tagwire_job::Job;

const DATA: Tag = Tag(1);
const PING: Tag = Tag(2);
/// Sizes that take different paths, in bytes. The largest is chosen for each run.
const SMALLER_SIZES: [usize; 4] = [0, 8, 1001, 20_000];
const ROUND_TRIPS: usize = 9;
const SLOWEST_SHOWN: usize = 5;

/// What one rank has found.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Findings {
    pub(super) host: String,
    pub(super) transports: BTreeMap<String, Links>,
    /// Of the pairs that this rank timed, which are those with higher ranks.
    pub(super) slowest: Vec<TimedPair>,
    /// Where it settled for a worse address or transport. A rank of the first release does not say.
    #[serde(default)]
    pub(super) fallbacks: Vec<String>,
}

/// One rank's links on one transport.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Links {
    pub(super) partners: Vec<usize>,
    /// A reason for each better transport that was not used, best first.
    pub(super) passed_over: Vec<(String, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct TimedPair {
    pub(super) ranks: [usize; 2],
    pub(super) transport: String,
    /// Half the median round trip.
    pub(super) latency_ns: u64,
}

pub(super) fn keep_slowest(pairs: &mut Vec<TimedPair>) {
    pairs.sort_by_key(|pair| std::cmp::Reverse(pair.latency_ns));
    pairs.truncate(SLOWEST_SHOWN);
}

pub(super) fn with_all(job: &mut Job, largest: usize, timeout: Duration) -> Result<Findings> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut findings = Findings { host, ..Findings::default() };
    let (rank, size) = (job.rank(), job.size());
    // In each round the ranks whose numbers add up to it are partners, so nobody waits for a third.
    for other in (0..size).map(|round| (round + size - rank) % size) {
        let mut pair = Pair { peer: job.peer(other)?, endpoint: job, rank, other, timeout };
        pair.check(largest, &mut findings).with_context(|| format!("with rank {other}"))?;
    }
    findings.transports.values_mut().for_each(|links| links.partners.sort_unstable());
    let describe = |it: Fallback| match it.peer.and_then(|peer| job.rank_of(peer)) {
        Some(other) => format!("rank {rank} with {other}: {}", it.what),
        None => format!("rank {rank}: {}", it.what),
    };
    findings.fallbacks = job.fallbacks()?.into_iter().map(describe).collect();
    Ok(findings)
}

struct Pair<'a> {
    endpoint: &'a mut Endpoint,
    peer: Peer,
    rank: usize,
    other: usize,
    timeout: Duration,
}

impl Pair<'_> {
    fn check(&mut self, largest: usize, findings: &mut Findings) -> Result<()> {
        for len in SMALLER_SIZES.into_iter().filter(|&len| len < largest).chain([largest]) {
            self.trade(len).with_context(|| format!("trading {len} bytes"))?;
        }
        if self.other == self.rank {
            return Ok(());
        }
        let info = self.endpoint.peer_info(self.peer)?;
        let transport = info.transport.with_context(|| info.to_string())?.to_string();
        let links = findings.transports.entry(transport.clone()).or_default();
        links.partners.push(self.other);
        if links.passed_over.is_empty() {
            let reasons = info.passed_over.into_iter();
            links.passed_over = reasons.map(|(kind, why)| (kind.to_string(), why)).collect();
        }
        let latency_ns = self.ping_pong().context("timing round trips")?.as_nanos() as u64;
        if self.rank < self.other {
            let ranks = [self.rank, self.other];
            findings.slowest.push(TimedPair { ranks, transport, latency_ns });
            keep_slowest(&mut findings.slowest);
        }
        Ok(())
    }

    fn trade(&mut self, len: usize) -> Result<()> {
        let (ours, mut theirs) = (pattern(self.rank, self.other, len), vec![0; len]);
        let (peer, timeout) = (self.peer, self.timeout);
        let arrived = self.endpoint.scope(|scope| {
            let receive = scope.recv((peer, DATA), &mut theirs)?;
            scope.send(peer, DATA, &ours)?;
            scope.wait_all(timeout)?;
            scope.wait(receive).map(|(status, _)| status.len)
        });
        let arrived = arrived.map_err(|error| self.explain(error))?;
        verify(&theirs[..arrived], &pattern(self.other, self.rank, len))
    }

    /// The one-way time, as the lower rank sees it.
    fn ping_pong(&mut self) -> Result<Duration> {
        let send = SendOptions::tagged(PING).timeout(self.timeout);
        let recv = RecvOptions::tagged(PING).source(self.peer).timeout(self.timeout);
        let mut trips = [Duration::ZERO; ROUND_TRIPS];
        for trip in &mut trips {
            let start = Instant::now();
            for sends in [self.rank < self.other, self.rank > self.other] {
                let step = match sends {
                    true => self.endpoint.send(self.peer, send, &[0u64]),
                    false => self.endpoint.recv(recv, &mut [0u64]).map(drop),
                };
                step.map_err(|error| self.explain(error))?;
            }
            *trip = start.elapsed();
        }
        trips.sort_unstable();
        Ok(trips[ROUND_TRIPS / 2] / 2)
    }

    fn explain(&self, error: tagwire::Error) -> anyhow::Error {
        match (error.kind(), self.endpoint.peer_info(self.peer)) {
            (tagwire::ErrorKind::TimedOut, Ok(link)) => anyhow::anyhow!(
                "no answer within {:?} ({link}); it, or a rank that it waits for, is stopped or \
                 needs a longer --timeout",
                self.timeout
            ),
            _ => error.into(),
        }
    }
}

/// Bytes that differ for each direction of each pair and each length. They repeat with a prime
/// period, which is cheap to make, and which no misplaced chunk of a transport's is a multiple of.
fn pattern(from: usize, to: usize, len: usize) -> Vec<u8> {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    const PERIOD: usize = 251;
    let mut word = ((from as u64) << 32 | to as u64).wrapping_mul(ODD) ^ len as u64;
    let mut period = [0; PERIOD];
    for part in period.chunks_mut(8) {
        word = word.wrapping_mul(ODD).wrapping_add(1).rotate_left(29);
        part.copy_from_slice(&word.to_le_bytes()[..part.len()]);
    }
    let mut bytes = period.repeat(len.div_ceil(PERIOD));
    bytes.truncate(len);
    bytes
}

fn verify(got: &[u8], expected: &[u8]) -> Result<()> {
    ensure!(got.len() == expected.len(), "{} arrived; give every rank one --size", got.len());
    if got != expected {
        let wrong = || (0..got.len()).filter(|&at| got[at] != expected[at]);
        let (count, first) = (wrong().count(), wrong().next().unwrap_or(0));
        bail!("the data is corrupt: {count} wrong bytes, the first at offset {first}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_cut_and_misdelivered_messages_are_found() {
        let _watchdog = tagwire_testkit::watchdog();
        let good = pattern(1, 2, 1001);
        verify(&good, &good).unwrap();
        let mut changed = good.clone();
        changed[1000] ^= 1;
        let error = verify(&changed, &good).unwrap_err().to_string();
        assert!(error.ends_with("1 wrong bytes, the first at offset 1000"), "{error}");
        for bad in [&good[..1000], &pattern(2, 1, 1001), &pattern(1, 3, 1001), &[0; 1001]] {
            assert!(verify(bad, &good).is_err());
        }
    }
}
