//! The members' processes, and what they report.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use rustix::net::{
    AddressFamily, SocketFlags, SocketType, bind, getsockname, socket_with, sockopt,
};
use rustix::process::{Pid, Signal, kill_process};

use crate::talk::{HANG, Life, Order, Posting, Report, Tally};

/// What each place in the crew allows, so that most members use both transports at once.
pub(crate) const TRANSPORTS: [&str; 5] = ["shm,tcp", "tcp", "shm,tcp", "shm,tcp", "shm,tcp"];

struct Process {
    life: Life,
    child: Child,
    heard_at: Instant,
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) struct Crew {
    processes: Vec<Process>,
    /// Bound but not listening, so that no other program gets a dead member's port and its calls.
    ports: Vec<(SocketAddr, OwnedFd)>,
    /// Those that the supervisor has ended. No other may be reported lost.
    ended: HashSet<Life>,
    lives: u32,
    key: String,
    random: Rng,
    /// `None` says that a process's output has ended.
    inbox: Receiver<(Life, Option<String>)>,
    outbox: Sender<(Life, Option<String>)>,
    pub(crate) tally: Tally,
    pub(crate) losses: u64,
}

fn reserve_port() -> Result<(SocketAddr, OwnedFd)> {
    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
    Ok((getsockname(&socket)?.try_into()?, socket))
}

impl Crew {
    pub(crate) fn start(random: Rng) -> Result<Self> {
        let (outbox, inbox) = mpsc::channel();
        let mut crew = Self {
            processes: Vec::new(),
            ports: TRANSPORTS.iter().map(|_| reserve_port()).collect::<Result<_>>()?,
            ended: HashSet::new(),
            lives: 0,
            key: fastrand::u128(..).to_string(),
            random,
            inbox,
            outbox,
            tally: Tally::default(),
            losses: 0,
        };
        crew.processes = (0..TRANSPORTS.len()).map(|it| crew.spawn(it)).collect::<Result<_>>()?;
        Ok(crew)
    }

    fn spawn(&mut self, place: usize) -> Result<Process> {
        self.lives += 1;
        let mut others: Vec<_> = self.ports.iter().map(|(address, _)| *address).collect();
        let (life, seed, own) = (Life(self.lives), self.random.u64(..), others.remove(place));
        let posting = Posting { life, seed, transports: TRANSPORTS[place].into(), own, others };
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("member").arg(serde_json::to_string(&posting)?).env("TAGWIRE_KEY", &self.key);
        // Makes glibc give freed buffers back, so that resident memory shows what is held.
        command.env("MALLOC_MMAP_THRESHOLD_", "65536");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;

        let (output, outbox) = (child.stdout.take().context("a pipe")?, self.outbox.clone());
        std::thread::spawn(move || {
            let lines = BufReader::new(output).lines().map_while(Result::ok).map(Some);
            lines.chain([None]).try_for_each(|line| outbox.send((life, line)))
        });
        Ok(Process { life, child, heard_at: Instant::now() })
    }

    pub(crate) fn signal(&self, place: usize, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.processes[place].child), signal)?)
    }

    pub(crate) fn order(&mut self, place: usize, order: Order) -> Result<()> {
        let input = self.processes[place].child.stdin.as_mut().context("a pipe")?;
        Ok(input.write_all(format!("{}\n", serde_json::to_string(&order)?).as_bytes())?)
    }

    /// Kills a member or has it leave, and starts another after `absence`.
    pub(crate) fn replace(&mut self, place: usize, kills: bool, absence: Duration) -> Result<()> {
        self.ended.insert(self.processes[place].life);
        if kills {
            self.signal(place, Signal::KILL)?;
        } else {
            self.order(place, Order::Leave)?;
        }
        let status = loop {
            match self.processes[place].child.try_wait()? {
                Some(status) => break status,
                None => self.watch(Duration::from_millis(2))?,
            }
        };
        ensure!(status.code() == (!kills).then_some(0), "member {place} failed: {status}");
        self.watch(absence)?;
        self.processes[place] = self.spawn(place)?;
        Ok(())
    }

    /// Takes in reports for this long.
    pub(crate) fn watch(&mut self, time: Duration) -> Result<()> {
        let answer = self.next_answer(Instant::now() + time)?;
        answer.map_or(Ok(()), |answer| bail!("nobody asked for {answer:?}"))
    }

    /// Gives every member an order, and returns their answers by place.
    pub(crate) fn ask(&mut self, order: Order) -> Result<Vec<Report>> {
        (0..TRANSPORTS.len()).try_for_each(|place| self.order(place, order))?;
        let (deadline, mut answers) = (Instant::now() + 2 * HANG, Vec::new());
        while answers.len() < TRANSPORTS.len() {
            let answer = self.next_answer(deadline)?;
            answers
                .push(answer.with_context(|| format!("a hang: {order:?} got only {answers:?}"))?);
        }
        answers.sort_by_key(|(place, _)| *place);
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }

    /// The other end of a broken link usually knows the cause, so it gets time to tell.
    fn last_words(&self, life: Life) -> String {
        std::thread::sleep(Duration::from_secs(3));
        let lines = self.inbox.try_iter().filter(|(speaker, _)| *speaker == life);
        let lines =
            lines.map(|(_, line)| line.unwrap_or_else(|| "nothing more: it has ended".into()));
        let is_news = |line: &String| !matches!(serde_json::from_str(line), Ok(Report::Checked(_)));
        lines.filter(is_news).map(|line| format!("\n{life:?} says {line}")).collect()
    }

    fn next_answer(&mut self, deadline: Instant) -> Result<Option<(usize, Report)>> {
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok((life, line)) = self.inbox.recv_timeout(left)
        {
            let Some(line) = line else {
                ensure!(self.ended.contains(&life), "{life:?} has ended by itself");
                continue;
            };
            let place = self.processes.iter().position(|process| process.life == life);
            place.into_iter().for_each(|place| self.processes[place].heard_at = Instant::now());
            match serde_json::from_str(&line)? {
                Report::Checked(more) => {
                    self.tally.messages += more.messages;
                    self.tally.accesses += more.accesses;
                    self.tally.bytes += more.bytes;
                }
                Report::Lost { life: lost, cause } => {
                    if !self.ended.contains(&lost) {
                        bail!(
                            "{life:?} lost {lost:?}, who lives: {cause}{}",
                            self.last_words(lost)
                        );
                    }
                    self.losses += 1;
                }
                answer => return Ok(Some((place.context("an answer from the dead")?, answer))),
            }
        }
        let silent = self.processes.iter().find(|process| process.heard_at.elapsed() > 2 * HANG);
        silent.map_or(Ok(None), |process| bail!("a hang: {:?} says nothing", process.life))
    }
}
