//! The launcher's event loop: serves the ranks, passes signals on, and ends the job.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::output::{Destination, Stream};
use super::pmi::{self, Answer, Store};
use super::{Arguments, output, processes};
use crate::format::{complain, counted};

const ENDING: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];
/// Passed on without ending the job.
const PASSED_ON: [Signal; 2] = [Signal::USR1, Signal::USR2];
const LONGEST_REQUEST: u64 = 64 << 10;
/// A rank that reads no answers must not hold up the launcher.
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// As in a shell.
const NOT_FOUND: u8 = 127;
const NOT_RUNNABLE: u8 = 126;

enum Event {
    Request {
        rank: usize,
        line: String,
    },
    ChildEnded,
    /// The terminal sends its signals to every process of the job.
    Signal {
        signal: Signal,
        from_terminal: bool,
    },
    OutputEnded(io::Result<()>),
}

pub(super) struct Supervisor<'a> {
    arguments: &'a Arguments,
    sender: Sender<Event>,
    events: Receiver<Event>,
    store: Store,
    sockets: Vec<Arc<UnixStream>>,
    running: HashMap<Pid, usize>,
    destinations: [Destination; 2],
    open_outputs: usize,
    /// The exit status for the first failure.
    failure: Option<u8>,
    /// When to send which signal to the ranks that still run.
    escalation: Option<(Instant, Signal)>,
    is_interrupted: bool,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(arguments: &'a Arguments) -> Result<Self> {
        processes::prepare(arguments.ranks).context("cannot prepare to start processes")?;
        let (sender, events) = mpsc::channel();
        let supervisor = Self {
            arguments,
            sender,
            events,
            store: Store::new(arguments.ranks),
            sockets: Vec::new(),
            running: HashMap::new(),
            destinations: Destination::both(),
            open_outputs: 0,
            failure: None,
            escalation: None,
            is_interrupted: false,
        };
        supervisor.watch_signals().context("cannot watch for signals")?;
        Ok(supervisor)
    }

    /// Returns the job's exit status.
    pub(super) fn run(mut self) -> Result<u8> {
        for rank in 0..self.arguments.ranks {
            if let Err(error) = self.start(rank) {
                self.give_up_starting(rank, &error);
                break;
            }
        }
        while !self.running.is_empty() {
            self.handle_next()?;
        }
        processes::end_orphans();
        self.escalation = None;
        // Only a slow reader delays this, and another signal stops the wait for it.
        self.is_interrupted = false;
        while self.open_outputs > 0 && !self.is_interrupted {
            self.handle_next()?;
        }
        Ok(self.failure.unwrap_or(0))
    }

    fn in_background(&self, work: impl FnOnce(Sender<Event>) + Send + 'static) -> io::Result<()> {
        let sender = self.sender.clone();
        std::thread::Builder::new().stack_size(128 << 10).spawn(move || work(sender)).map(drop)
    }

    fn watch_signals(&self) -> io::Result<()> {
        let wanted = ENDING.into_iter().chain(PASSED_ON).chain([Signal::CHILD]);
        let wanted = wanted.filter(|&it| it != Signal::HUP || !processes::ignores(it));
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted.map(Signal::as_raw))?;
        self.in_background(move |events| {
            for info in &mut signals {
                let Some(signal) = Signal::from_named_raw(info.si_signo) else { continue };
                let from_terminal = info.si_code == libc::SI_KERNEL && signal != Signal::HUP;
                let _ = events.send(match signal {
                    Signal::CHILD => Event::ChildEnded,
                    _ => Event::Signal { signal, from_terminal },
                });
            }
        })
    }

    fn start(&mut self, rank: usize) -> io::Result<()> {
        let Arguments { ranks, no_label, command, .. } = self.arguments;
        let (mut child, socket) = processes::start(command, rank, *ranks)?;
        self.running.insert(Pid::from_child(&child), rank);
        let width = (ranks - 1).to_string().len();
        let label = if *no_label { String::new() } else { format!("[{rank:width$}] ") };
        let outputs =
            [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        for (from, is_error) in outputs.into_iter().flatten().zip([false, true]) {
            self.forward(from, Stream { rank, is_error }, label.clone())?;
        }

        socket.set_write_timeout(Some(ANSWER_TIME))?;
        let socket = Arc::new(socket);
        self.sockets.push(Arc::clone(&socket));
        self.in_background(move |events| {
            let (mut reader, mut line) = (BufReader::new(&*socket), String::new());
            while (&mut reader).take(LONGEST_REQUEST).read_line(&mut line).is_ok_and(|it| it > 0) {
                let _ = events.send(Event::Request { rank, line: std::mem::take(&mut line) });
            }
        })
    }

    fn forward(&mut self, from: OwnedFd, stream: Stream, label: String) -> io::Result<()> {
        let to = self.destinations[usize::from(stream.is_error)].clone();
        self.in_background(move |events| {
            let _ = events.send(Event::OutputEnded(output::forward(from, stream, &to, &label)));
        })?;
        self.open_outputs += 1;
        Ok(())
    }

    fn give_up_starting(&mut self, rank: usize, error: &io::Error) {
        let (code, remedy) = match error.kind() {
            io::ErrorKind::NotFound => {
                (NOT_FOUND, "give its path, such as ./NAME, or put it on PATH")
            }
            _ if rank == 0 => (NOT_RUNNABLE, "check that it is an executable file"),
            _ => (NOT_RUNNABLE, "start fewer ranks, or raise the limits that `ulimit -a` shows"),
        };
        let program = self.arguments.command[0].display();
        complain(format_args!("cannot start `{program}` as rank {rank}: {error}; {remedy}"));
        self.failure = Some(code);
        self.signal_ranks(Signal::KILL);
    }

    fn handle_next(&mut self) -> Result<()> {
        let now = Instant::now();
        if let Some((_, signal)) = self.escalation.take_if(|(at, _)| *at <= now) {
            let verb = if signal == Signal::KILL { "killing" } else { "ending" };
            complain(format_args!("{verb} {}", counted(self.running.len(), "remaining rank")));
            self.signal_ranks(signal);
            self.escalation = (signal != Signal::KILL).then(|| self.after_grace(Signal::KILL));
        }
        let patience = self.escalation.map_or(Duration::MAX, |(at, _)| at - now);
        match self.events.recv_timeout(patience) {
            Ok(Event::Request { rank, line }) => match pmi::abort_status(&line) {
                Some(status) => self.on_abort(rank, status),
                None => {
                    let answers = self.store.handle(rank, &line);
                    self.answer(answers);
                }
            },
            Ok(Event::ChildEnded) => self.reap(),
            Ok(Event::Signal { signal, from_terminal }) => self.on_signal(signal, from_terminal),
            Ok(Event::OutputEnded(outcome)) => self.on_output_ended(outcome),
            Err(RecvTimeoutError::Timeout) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn answer(&self, answers: Vec<Answer>) {
        for (rank, line) in answers {
            let socket = &mut &*self.sockets[rank];
            if socket.write_all(line.as_bytes()).is_err() {
                let _ = socket.shutdown(std::net::Shutdown::Both);
            }
        }
    }

    fn reap(&mut self) {
        let mut ended = Vec::from_iter(std::iter::from_fn(processes::reap));
        // Of ranks that end together, one that was killed is the likelier cause of the rest.
        ended.sort_by_key(|(_, status)| status.signal().is_none());
        for (child, status) in ended {
            let Some(rank) = self.running.remove(&child) else { continue };
            let answers = self.store.on_exit(rank);
            self.answer(answers);
            if !status.success() {
                self.on_failure(rank, status);
            }
        }
    }

    fn on_failure(&mut self, rank: usize, status: ExitStatus) {
        let keeps_going = self.arguments.keep_going && !self.is_interrupted;
        if self.failure.is_none() || keeps_going {
            complain(format_args!("rank {rank} failed ({status})"));
        }
        if self.failure.is_none() && !keeps_going {
            self.escalation = Some(self.after_grace(Signal::TERM));
        }
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        self.failure.get_or_insert(code.unwrap_or(1) as u8);
    }

    /// `MPI_Abort` ends the job, whatever its status and `--keep-going` say.
    fn on_abort(&mut self, rank: usize, status: u8) {
        if self.failure.is_none() {
            complain(format_args!("rank {rank} aborted the job with status {status}"));
        }
        self.failure.get_or_insert(status);
        self.escalation = self.escalation.or(Some((Instant::now(), Signal::TERM)));
    }

    fn on_signal(&mut self, signal: Signal, from_terminal: bool) {
        if !from_terminal {
            self.signal_ranks(signal);
        }
        if ENDING.contains(&signal) {
            self.failure.get_or_insert(128 + signal.as_raw() as u8);
            let is_repeated = std::mem::replace(&mut self.is_interrupted, true);
            if !is_repeated {
                self.escalation = Some(self.after_grace(Signal::KILL));
            } else if from_terminal {
                self.signal_ranks(Signal::KILL);
            }
        }
    }

    fn on_output_ended(&mut self, outcome: io::Result<()>) {
        self.open_outputs -= 1;
        if let Err(error) = outcome
            && error.kind() != io::ErrorKind::BrokenPipe
            && self.failure.is_none()
        {
            complain(format_args!("cannot pass on a rank's output: {error}"));
            self.failure = Some(1);
            self.escalation = Some(self.after_grace(Signal::TERM));
        }
    }

    fn after_grace(&self, signal: Signal) -> (Instant, Signal) {
        (Instant::now() + self.arguments.grace, signal)
    }

    fn signal_ranks(&self, signal: Signal) {
        self.running.keys().for_each(|&child| processes::signal(child, signal));
    }
}
