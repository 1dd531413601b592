//! The parent's side: relays messages, sends signals and judges each rank's end.

use std::collections::{HashMap, VecDeque};
use std::fmt::Write as _;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::Launch;
use super::process::{Event, Process};
use super::wire::{self, Kind, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Starting,
    Running,
    Finished,
    Ended,
}

struct Member {
    process: Process,
    phase: Phase,
    may_die: bool,
    stopped: bool,
    /// What it brought to the collective that it waits in.
    contribution: Option<Vec<u8>>,
    killers: Vec<usize>,
}

struct Failure {
    culprit: Option<usize>,
    what: String,
}

impl Failure {
    fn of(rank: usize, what: impl std::fmt::Display) -> Self {
        Self { culprit: Some(rank), what: format!("rank {rank} {what}") }
    }
}

struct Supervisor {
    members: Vec<Member>,
    /// Socket ends that wait for the call of their owner, by owner and peer.
    streams: HashMap<(usize, usize), VecDeque<UnixStream>>,
    deadline: Instant,
}

/// Runs one process for each command. The error is a report for the user.
pub(super) fn supervise(ranks: Vec<(Command, &Launch)>, timeout: Duration) -> Result<(), String> {
    let (sender, events) = mpsc::channel();
    let deadline = Instant::now() + timeout;
    let mut supervisor = Supervisor { members: Vec::new(), streams: HashMap::new(), deadline };
    for (index, (command, launch)) in ranks.into_iter().enumerate() {
        let program = command.get_program().to_owned();
        let process = Process::spawn(command, launch.host.clone(), index, sender.clone())
            .map_err(|error| format!("rank {index} could not start {program:?}: {error}"))?;
        supervisor.members.push(Member {
            process,
            phase: Phase::Starting,
            may_die: launch.may_die,
            stopped: false,
            contribution: None,
            killers: Vec::new(),
        });
    }

    while supervisor.members.iter().any(|member| member.phase != Phase::Ended) {
        let left = deadline.checked_duration_since(Instant::now());
        let step = match left.and_then(|left| events.recv_timeout(left).ok()) {
            Some((rank, Event::Said(message))) => supervisor.serve(rank, message),
            Some((rank, Event::Ended { success, how })) => supervisor.bury(rank, success, &how),
            None => Err(Failure { culprit: None, what: format!("timed out after {timeout:?}") }),
        };
        step.map_err(|failure| supervisor.report(&failure))?;
        supervisor.complete_collective();
    }
    for (index, member) in supervisor.members.iter().enumerate() {
        for line in member.process.output().lines() {
            if !crate::skip::forward(line) {
                println!("[rank {index}] {line}");
            }
        }
    }
    Ok(())
}

impl Supervisor {
    fn serve(&mut self, rank: usize, message: Message) -> Result<(), Failure> {
        let Message { kind, peer, bytes, sender, .. } = message;
        match kind {
            Kind::Hello => {
                let pid = sender.ok_or_else(|| Failure::of(rank, "sent no credentials"))?;
                let watched = self.members[rank].process.identify(pid, wire::read_word(&bytes));
                watched.map_err(|error| Failure::of(rank, format!("has no pidfd: {error}")))?;
                self.members[rank].phase = Phase::Running;
                self.start_if_all_arrived();
            }
            Kind::Gather => self.members[rank].contribution = Some(bytes),
            Kind::Tell => self.members[peer].process.send(Message::new(kind, rank, bytes)),
            Kind::Stream if self.members[rank].process.is_remote() => {
                return Err(Failure::of(rank, "is on another host, which no stream reaches"));
            }
            Kind::Stream => {
                let end = self.stream_end(rank, peer);
                let end = end.map_err(|it| Failure::of(rank, format!("got no stream: {it}")))?;
                let answer = Message::new(kind, peer, Vec::new());
                self.members[rank].process.send(Message { descriptor: Some(end.into()), ..answer });
            }
            Kind::Kill if self.members[peer].phase == Phase::Ended => self.answer(rank, kind, peer),
            Kind::Kill => {
                let victim = &mut self.members[peer];
                victim.killers.push(rank);
                victim.process.signal(Signal::KILL);
                victim.process.wake_wrapper();
            }
            Kind::Stop => {
                let target = &mut self.members[peer];
                target.stopped = true;
                target.process.signal(Signal::STOP);
                while !target.process.is_still() && Instant::now() < self.deadline {
                    std::thread::sleep(Duration::from_millis(1));
                }
                self.answer(rank, kind, peer);
            }
            Kind::Resume => {
                let target = &mut self.members[peer];
                target.stopped = false;
                target.process.signal(Signal::CONT);
                target.process.wake_wrapper();
                self.answer(rank, kind, peer);
            }
            Kind::Finished => self.members[rank].phase = Phase::Finished,
            Kind::Panicked => return Err(Failure::of(rank, "panicked")),
            Kind::Gone => return Err(Failure::of(rank, "wrote to the control socket")),
        }
        Ok(())
    }

    fn answer(&self, rank: usize, kind: Kind, peer: usize) {
        self.members[rank].process.send(Message::new(kind, peer, Vec::new()));
    }

    fn start_if_all_arrived(&self) {
        let pids: Option<Vec<_>> = self.members.iter().map(|it| it.process.pid()).collect();
        let Some(pids) = pids else { return };
        let pids: Vec<u8> = pids.into_iter().flat_map(wire::word).collect();
        for (index, member) in self.members.iter().enumerate() {
            member.process.send(Message::new(Kind::Hello, index, pids.clone()));
        }
    }

    fn stream_end(&mut self, owner: usize, peer: usize) -> std::io::Result<UnixStream> {
        if let Some(end) = self.streams.get_mut(&(owner, peer)).and_then(VecDeque::pop_front) {
            return Ok(end);
        }
        let (end, other) = UnixStream::pair()?;
        if self.members[peer].phase != Phase::Ended {
            self.streams.entry((peer, owner)).or_default().push_back(other);
        }
        Ok(end)
    }

    fn bury(&mut self, rank: usize, success: bool, how: &str) -> Result<(), Failure> {
        let member = &mut self.members[rank];
        let excused = member.may_die || !member.killers.is_empty();
        match std::mem::replace(&mut member.phase, Phase::Ended) {
            Phase::Starting => {
                return Err(Failure::of(rank, format!("never reached the closure: it {how}")));
            }
            Phase::Finished if success => {}
            _ if excused => {}
            Phase::Finished => return Err(Failure::of(rank, format!("{how} after the closure"))),
            _ => return Err(Failure::of(rank, format!("{how} inside the closure"))),
        }
        member.contribution = None;
        let killers = std::mem::take(&mut member.killers);
        self.streams.retain(|(owner, _), _| *owner != rank);
        (0..self.members.len()).for_each(|other| self.answer(other, Kind::Gone, rank));
        killers.into_iter().for_each(|killer| self.answer(killer, Kind::Kill, rank));
        Ok(())
    }

    fn complete_collective(&mut self) {
        let waits = |member: &Member| member.contribution.is_some();
        let accounted_for = |member: &Member| waits(member) || member.phase == Phase::Ended;
        if !self.members.iter().any(waits) || !self.members.iter().all(accounted_for) {
            return;
        }
        let parts = self.members.iter_mut().map(|it| it.contribution.take().unwrap_or_default());
        let packed = wire::pack(parts);
        for (index, member) in self.members.iter().enumerate() {
            member.process.send(Message::new(Kind::Gather, index, packed.clone()));
        }
    }

    /// The culprit first; the others follow because a failure often starts elsewhere.
    fn report(&self, failure: &Failure) -> String {
        let mut order: Vec<_> = self.members.iter().enumerate().collect();
        order.sort_by_key(|(index, _)| Some(*index) != failure.culprit);
        let mut report = failure.what.clone();
        for (index, member) in order {
            let state = match member {
                Member { phase: Phase::Running, stopped: true, .. } => "Stopped".to_owned(),
                Member { contribution: Some(_), .. } => "In a collective".to_owned(),
                Member { phase, .. } => format!("{phase:?}"),
            };
            let output = member.process.output();
            let _ = write!(report, "\n---- rank {index}: {state} ----\n{}", output.trim());
        }
        report
    }
}
