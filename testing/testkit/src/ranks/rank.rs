//! A rank's side of the control socket.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::remote;
use super::role::{self, Role};
use super::wire::{self, Kind, Message};

/// One process of a test, with a channel to the others that does not use the code under test.
#[derive(Debug)]
pub struct Rank {
    index: usize,
    pids: Vec<usize>,
    supervisor: UnixStream,
    inbox: VecDeque<Message>,
    gone: Vec<bool>,
}

/// Runs `body` as this process's rank, reports the outcome and exits.
pub(super) fn play(role: &Role, body: impl FnOnce(&mut Rank)) -> ! {
    // A wrapper that forks does not pass on the signal that was set at spawn.
    set_parent_process_death_signal(Some(Signal::KILL)).expect("set the parent-death signal");
    let supervisor =
        remote::control_socket().unwrap_or_else(|| std::io::stdin().as_fd().try_clone_to_owned());
    let supervisor = supervisor.expect("the control socket");
    let null = File::open("/dev/null").expect("open /dev/null");
    rustix::stdio::dup2_stdin(null).expect("hide the control socket from subprocesses");

    let mut rank = Rank {
        index: role.index,
        pids: Vec::new(),
        supervisor: supervisor.into(),
        inbox: VecDeque::new(),
        gone: vec![false; role.size],
    };
    let pids = rank.ask(Kind::Hello, role.index, &wire::word(std::process::id() as usize)).bytes;
    rank.pids = pids.chunks(4).map(wire::read_word).collect();
    role::enter_closure();

    let passed = catch_unwind(AssertUnwindSafe(|| body(&mut rank))).is_ok();
    let _ = std::io::Write::flush(&mut std::io::stdout());
    rank.send(if passed { Kind::Finished } else { Kind::Panicked }, role.index, &[]);
    std::process::exit(if passed { 0 } else { 101 })
}

impl Rank {
    /// This rank's number, from zero.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many ranks were started.
    pub fn size(&self) -> usize {
        self.gone.len()
    }

    /// The process id of `rank` in the supervisor's PID namespace, or on its own host.
    pub fn pid(&self, rank: usize) -> u32 {
        self.pids[rank] as u32
    }

    /// Returns every rank's `bytes`, by rank. The entry of a dead or finished rank is empty.
    pub fn all_gather(&mut self, bytes: &[u8]) -> Vec<Vec<u8>> {
        wire::unpack(&self.ask(Kind::Gather, self.index, bytes).bytes)
    }

    /// Waits for every rank that is neither dead nor finished, stopped ones included.
    pub fn barrier(&mut self) {
        self.all_gather(&[]);
    }

    /// Like [`barrier`](Self::barrier), but keeps calling `progress`, at least once.
    pub fn barrier_with<T>(&mut self, mut progress: impl FnMut() -> T) {
        self.send(Kind::Gather, self.index, &[]);
        loop {
            progress();
            self.receive_ready();
            if self.take(Kind::Gather, self.index).is_some() {
                return;
            }
            std::thread::yield_now();
        }
    }

    /// Sends `bytes` to `rank` without waiting for it. Messages between two ranks keep their order.
    pub fn tell(&mut self, rank: usize, bytes: &[u8]) {
        self.send(Kind::Tell, rank, bytes);
    }

    /// Waits for the next message from `rank`. Panics if that rank ends without sending one.
    #[track_caller]
    pub fn hear(&mut self, rank: usize) -> Vec<u8> {
        loop {
            if let Some(message) = self.take(Kind::Tell, rank) {
                return message.bytes;
            }
            assert!(!self.gone[rank], "rank {rank} ended without telling rank {}", self.index);
            self.receive();
        }
    }

    /// The next message from `rank`, if one has arrived.
    pub fn try_hear(&mut self, rank: usize) -> Option<Vec<u8>> {
        self.receive_ready();
        self.take(Kind::Tell, rank).map(|message| message.bytes)
    }

    /// One end of a new socket pair; the matching call in `rank` gets the other. Neither waits.
    pub fn stream_to(&mut self, rank: usize) -> UnixStream {
        let end = self.ask(Kind::Stream, rank, &[]).descriptor;
        end.expect("room for one more descriptor").into()
    }

    /// Sends `SIGKILL` to `rank` and returns once it is gone. That death does not fail the test.
    pub fn kill(&mut self, rank: usize) {
        self.ask(Kind::Kill, rank, &[]);
    }

    /// Sends `SIGSTOP` to `rank` and returns once all its threads have stopped.
    pub fn stop(&mut self, rank: usize) {
        self.ask(Kind::Stop, rank, &[]);
    }

    /// Lets a stopped rank go on.
    pub fn resume(&mut self, rank: usize) {
        self.ask(Kind::Resume, rank, &[]);
    }

    /// Ends this rank by `SIGKILL`, so no destructor runs. That death does not fail the test.
    pub fn die(&mut self) -> ! {
        // The first process of a PID namespace cannot kill itself, so the supervisor does it.
        self.kill(self.index);
        unreachable!("the supervisor answers only after the death")
    }

    fn send(&self, kind: Kind, peer: usize, bytes: &[u8]) {
        assert!(peer < self.size(), "there is no rank {peer} among {}", self.size());
        let message = Message::new(kind, peer, bytes.to_vec());
        message.send(&self.supervisor).expect("write to the supervisor");
    }

    fn ask(&mut self, kind: Kind, peer: usize, bytes: &[u8]) -> Message {
        self.send(kind, peer, bytes);
        loop {
            self.receive();
            if let Some(answer) = self.take(kind, peer) {
                return answer;
            }
        }
    }

    fn take(&mut self, kind: Kind, peer: usize) -> Option<Message> {
        let position = self.inbox.iter().position(|it| it.kind == kind && it.peer == peer)?;
        self.inbox.remove(position)
    }

    fn receive(&mut self) {
        let message = Message::receive(&self.supervisor).expect("read from the supervisor");
        match message.kind {
            Kind::Gone => self.gone[message.peer] = true,
            _ => self.inbox.push_back(message),
        }
    }

    fn receive_ready(&mut self) {
        let now = Timespec::default();
        while poll(&mut [PollFd::new(&self.supervisor, PollFlags::IN)], Some(&now)) == Ok(1) {
            self.receive();
        }
    }
}
