//! Finding out what started this process, and trading addresses through it.

mod bootstrap;
mod descriptors;
mod directory;
mod lineage;
#[allow(unsafe_code)]
mod pmi;
#[allow(unsafe_code)]
mod pmix;
mod tree;

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tagwire::internal::{auxiliary, duration, value_of as variable};
use tagwire::{Address, Builder, Endpoint, Error, ErrorKind, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// Keeps deadlines within what an `Instant` can hold.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
/// The least time allowed for an answer that waits for no rank to start.
const ANSWER_TIME: Duration = Duration::from_secs(30);
/// A larger size is a mistake, and would be a vast allocation.
const MAX_SIZE: usize = 1 << 24;

/// Variables that show several ranks whose launcher cannot be spoken to, and the remedy.
const MUTE_LAUNCHERS: [(&str, &str); 4] = [
    ("WORLD_SIZE", "set RANK, MASTER_ADDR and MASTER_PORT too"),
    ("PMI_SIZE", "use a launcher that sets PMI_FD"),
    ("OMPI_COMM_WORLD_SIZE", "use an Open MPI that offers PMIx"),
    ("SLURM_STEP_NUM_TASKS", "start it with `srun --mpi=pmi2` or `srun --mpi=pmix`"),
];

/// How the ranks of a job find each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Launcher {
    /// `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`, with the shared key.
    Environment,
    /// The PMI wire protocol: `tagwire run`, MPICH's `mpiexec` and `srun --mpi=pmi2`.
    Pmi,
    /// libpmix: Open MPI's `mpirun` and `srun --mpi=pmix`.
    Pmix,
    /// No launcher: a job of one.
    None,
}

type Exchange = fn(&Builder, &Address, Duration) -> Result<Roster>;

/// Who is in the job.
pub(crate) struct Roster {
    pub(crate) rank: usize,
    pub(crate) addresses: Vec<Address>,
    /// Takes leave of the launcher, once no rank needs it any more.
    pub(crate) leave: Box<dyn FnOnce() -> Result<()>>,
}

impl Roster {
    fn new(rank: usize, addresses: Vec<Address>) -> Self {
        Self { rank, addresses, leave: Box::new(|| Ok(())) }
    }
}

impl Launcher {
    /// The one that [`Job::join`](crate::Job::join) would use: the first, in the order above, whose
    /// variables are set. Fails if this is one of several ranks that have no way to meet.
    pub fn detect() -> Result<Self> {
        let has = |name| variable(name).is_some();
        if has("RANK") && has("WORLD_SIZE") {
            return Ok(Self::Environment);
        } else if has("PMI_FD") {
            return Ok(Self::Pmi);
        } else if has("PMIX_NAMESPACE") {
            return Ok(Self::Pmix);
        }
        for (name, remedy) in MUTE_LAUNCHERS {
            if let Some(size @ 2..) = variable(name).and_then(|size| size.parse::<usize>().ok()) {
                return Err(invalid(format!(
                    "{name} says that this is one of {size} ranks, but they have no way to meet; {remedy}"
                )));
            }
        }
        Ok(Self::None)
    }

    pub(crate) fn exchange(
        self,
        builder: &Builder,
        own: &Address,
        timeout: Duration,
    ) -> Result<Roster> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        let (exchange, variables): (Exchange, &[&str]) = match self {
            Self::None => return Ok(Roster::new(0, vec![own.clone()])),
            Self::Environment => (bootstrap::exchange, &["RANK", "WORLD_SIZE"]),
            Self::Pmi => (pmi::exchange, &["PMI_FD", "PMI_RANK", "PMI_SIZE"]),
            Self::Pmix => (pmix::exchange, &["PMIX_NAMESPACE"]),
        };
        if JOINED.swap(true, Ordering::Relaxed) {
            return Err(invalid("a process can join its job only once; keep the first `Job`"));
        }
        let place = self.place();
        if let Some(process) = lineage::occupant(&place) {
            return Err(invalid(format!(
                "process {process} has joined the job as this rank, and this one has only inherited \
                 its variables; to run it alone, start it without {}",
                variables.join(", ")
            )));
        }
        let roster = exchange(builder, own, timeout)?;
        if roster.addresses.len() > 1 {
            lineage::occupy(&place);
        }
        Ok(roster)
    }

    /// What tells this rank of this job from any other.
    fn place(self) -> String {
        let names: &[_] = match self {
            Self::Environment => {
                &["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "TAGWIRE_JOB_PORT"]
            }
            Self::Pmix => &["PMIX_NAMESPACE", "PMIX_RANK"],
            Self::Pmi | Self::None => {
                let number = variable("PMI_FD").unwrap_or_default();
                let socket = std::fs::read_link(format!("/proc/self/fd/{number}"));
                return socket.unwrap_or_default().display().to_string();
            }
        };
        Vec::from_iter(names.iter().map(|name| variable(name).unwrap_or_default())).join(" ")
    }
}

impl Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Environment => "environment",
            Self::Pmi => "PMI",
            Self::Pmix => "PMIx",
            Self::None => "none",
        })
    }
}

/// A second endpoint, for the [`tree`]. A rank does without if no allowed port is left for it.
fn open_relay(builder: &Builder) -> Result<Option<Endpoint>> {
    match auxiliary(builder, true)?.open() {
        Err(error) if error.kind() == ErrorKind::Busy => {
            tracing::warn!(%error, "joining without a relay, which is slower in a large job");
            Ok(None)
        }
        opened => opened.map(Some),
    }
}

fn until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

pub(crate) fn timeout() -> Result<Duration> {
    let Some(text) = variable("TAGWIRE_JOB_TIMEOUT") else { return Ok(DEFAULT_TIMEOUT) };
    let timeout = duration(&text).ok().filter(|it| !it.is_zero()).map(|it| it.min(LONGEST_TIMEOUT));
    let expected = "expected a time above 0, such as 30s or 10min";
    timeout.ok_or_else(|| invalid(format!("TAGWIRE_JOB_TIMEOUT={text}: {expected}")))
}

fn required<T: FromStr>(name: &str, expected: &str) -> Result<T> {
    let text = variable(name);
    let text = text.ok_or_else(|| invalid(format!("{name} is not set; set it to {expected}")))?;
    text.parse().map_err(|_| invalid(format!("{name}={text}: expected {expected}")))
}

fn rank_and_size(rank_name: &str, size_name: &str) -> Result<(usize, usize)> {
    let rank = required(rank_name, "this process's rank, counted from 0")?;
    let size = required(size_name, "the number of ranks")?;
    if !(1..=MAX_SIZE).contains(&size) {
        return Err(invalid(format!("{size_name}={size}: expected from 1 to {MAX_SIZE} ranks")));
    }
    if rank >= size {
        return Err(invalid(format!("{rank_name}={rank}: expected less than {size_name}={size}")));
    }
    Ok((rank, size))
}

fn address_of(rank: usize, text: &str) -> Result<Address> {
    text.parse().map_err(|fault| damaged(rank, fault))
}

fn damaged(rank: usize, fault: tagwire::AddressError) -> Error {
    Error::new(ErrorKind::Protocol, format!("rank {rank}: {fault}"))
}

/// The same error in other words.
fn reword(error: &Error, text: String) -> Error {
    match error.reason() {
        Some(reason) => Error::because(error.kind(), reason, text),
        None => Error::new(error.kind(), text),
    }
}

/// The text of a second endpoint's error, whose peers are not numbered as the ranks are.
fn without_peer(error: &Error) -> String {
    let peer = error.peer().map(|peer| format!("{peer}: ")).unwrap_or_default();
    error.to_string().replacen(&peer, "", 1)
}

fn invalid(text: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, text)
}

/// Such as "rank 2" or "ranks 1, 5"; a long list is cut.
fn name_ranks(ranks: &[usize]) -> String {
    const SHOWN: usize = 16;
    let list = Vec::from_iter(ranks.iter().take(SHOWN).map(usize::to_string)).join(", ");
    match ranks.len() {
        1 => format!("rank {list}"),
        ..=SHOWN => format!("ranks {list}"),
        count => format!("ranks {list} and {} more", count - SHOWN),
    }
}

/// `absent` is empty if the launcher does not tell.
fn timed_out(absent: &[usize], timeout: Duration) -> Error {
    let who = match absent {
        [] => "some rank (the launcher does not tell which)".into(),
        _ => name_ranks(absent),
    };
    let text = format!(
        "{who} did not join within {timeout:?}; check that every rank has started and joins the \
         job, or raise TAGWIRE_JOB_TIMEOUT"
    );
    Error::new(ErrorKind::TimedOut, text)
}
