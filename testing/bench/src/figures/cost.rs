//! What one 8-byte message costs its sender and its receiver together.
//!
//! Both endpoints are in one thread, so that no call waits and the counts hold no polling.

use std::io::ErrorKind;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tagwire::{Endpoint, Peer, PeerState, TransportKind};

use crate::link::{DATA, builder};
use crate::row::Row;

const WARM_UP: usize = 2000;
const COUNT: usize = 10_000;

pub(super) fn measure(transport: TransportKind) -> Result<Vec<Row>> {
    let (mut pair, mut outcome) = (Pair::connect(transport)?, Ok(()));
    pair.pass(WARM_UP)?;
    let allocations = tagwire_testkit::count_allocations(|| outcome = pair.pass(COUNT));
    outcome?;

    let strace = ["strace", "--summary-only", "--summary-columns=calls,name"];
    let calls = count("system calls for 8 bytes", transport, &strace, |report| {
        report.lines().find_map(|line| line.trim().strip_suffix("total")?.trim().parse().ok())
    })?;
    let callgrind = ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"];
    let instructions = count("instructions for 8 bytes", transport, &callgrind, |report| {
        report.lines().find_map(|line| line.split_once("Collected :")?.1.trim().parse().ok())
    })?;
    Ok(vec![
        Row::new("allocations for 8 bytes", allocations as f64 / COUNT as f64, "").at_most(0.0),
        calls.at_most((transport == TransportKind::Shm).then_some(0.01)),
        instructions,
    ])
}

/// The difference that [`COUNT`] more messages make to what `tool` reports.
fn count(
    what: &str,
    transport: TransportKind,
    tool: &[&str],
    total: fn(&str) -> Option<f64>,
) -> Result<Row> {
    let mut totals = Vec::new();
    for count in [WARM_UP, WARM_UP + COUNT] {
        let mut command = Command::new(tool[0]);
        command.args(&tool[1..]).arg(std::env::current_exe()?);
        let output =
            match command.args(["--messages", transport.name(), &count.to_string()]).output() {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    return Ok(Row::skipped(what, format!("{} is not installed", tool[0])));
                }
                output => output?,
            };
        let report = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} failed: {report}", tool[0]);
        totals
            .push(total(&report).with_context(|| format!("{} gave no total: {report}", tool[0]))?);
    }
    let each = (totals[1] - totals[0]).max(0.0) / COUNT as f64;
    Ok(Row::new(what, each, "").note(format!("send and receive, by {}", tool[0])))
}

/// The program that the tools watch.
pub(crate) fn messages(transport: &str, count: &str) -> Result<()> {
    let mut pair = Pair::connect(transport.parse()?)?;
    pair.pass(count.parse()?)
}

struct Pair([(Endpoint, Peer); 2]);

impl Pair {
    fn connect(transport: TransportKind) -> Result<Self> {
        let (mut a, mut b) = (builder(transport).open()?, builder(transport).open()?);
        let (to_b, to_a) = (a.insert(&b.address()?)?, b.insert(&a.address()?)?);
        a.inject(to_b, DATA, &[0u64])?;
        b.post_recv(DATA, vec![0u64]).map_err(tagwire::Error::from)?;
        while b.poll().is_none() {
            a.progress();
            let state = a.peer_state(to_b)?;
            ensure!(
                !matches!(state, PeerState::Lost(_)),
                "the endpoints did not connect: {state:?}"
            );
        }
        Ok(Self([(b, to_a), (a, to_b)]))
    }

    /// Sends `count` messages, to and fro.
    fn pass(&mut self, count: usize) -> Result<()> {
        for serial in 0..count {
            let ((sender, peer), mut word) = (&mut self.0[serial % 2], [0u64]);
            sender.send(*peer, DATA, &[serial as u64])?;
            self.0[1 - serial % 2].0.recv(DATA, &mut word)?;
            ensure!(word == [serial as u64], "message {serial} is wrong");
        }
        Ok(())
    }
}

impl Drop for Pair {
    /// An orderly close would wait for the other endpoint, which this thread also has to drive.
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|(endpoint, peer)| drop(endpoint.abort(*peer)));
    }
}
