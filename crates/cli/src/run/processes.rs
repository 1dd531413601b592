//! Starting, finding and reaping the launcher's children.
//!
//! Ranks stay in the launcher's process group, so a terminal treats the job as one program. Their
//! orphans become the launcher's children. Only children are signalled, and only by the thread that
//! reaps them, so a process id never belongs to anything else.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getpid, getppid, getrlimit, kill_process,
    set_child_subreaper, set_parent_process_death_signal, setrlimit, wait,
};

/// Without these, the PSM libraries pin the process and install signal handlers.
const PSM_DEFAULTS: [&str; 3] =
    ["HFI_NO_CPUAFFINITY", "IPATH_NO_CPUAFFINITY", "IPATH_NO_BACKTRACE"];
/// An outer job's, which would come before this launcher's.
const OUTER_JOB: [&str; 2] = ["RANK", "WORLD_SIZE"];
/// Enough for the launcher's pipes, and for a rank's links to all the others.
const DESCRIPTORS_PER_RANK: u64 = 8;

pub(super) fn prepare(size: usize) -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = (256 + DESCRIPTORS_PER_RANK * size as u64).min(maximum.unwrap_or(u64::MAX));
    setrlimit(Resource::Nofile, Rlimit { current: current.map(|it| it.max(wanted)), maximum })?;
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Starts one rank, and returns it with the launcher's end of its PMI socket.
pub(super) fn start(
    words: &[OsString],
    rank: usize,
    size: usize,
) -> io::Result<(Child, UnixStream)> {
    // So that `path/to/tagwire run -n 4 tagwire check` needs nothing on PATH.
    let own = (words[0] == "tagwire").then(std::env::current_exe).transpose()?;
    let mut command = own.map_or_else(|| Command::new(&words[0]), Command::new);
    let (ours, theirs) = UnixStream::pair()?;
    let (socket, launcher) = (theirs.as_raw_fd(), getpid());
    command.args(&words[1..]).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
    command.env("PMI_FD", socket.to_string());
    command.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", size.to_string());
    // What MPICH's own launcher says of the ranks on this machine.
    command.env("MPI_LOCALRANKID", rank.to_string()).env("MPI_LOCALNRANKS", size.to_string());
    let unset = PSM_DEFAULTS.into_iter().filter(|name| std::env::var_os(name).is_none());
    command.envs(unset.map(|name| (name, "1")));
    for name in OUTER_JOB {
        command.env_remove(name);
    }
    let in_child = move || {
        // SAFETY: `theirs` is open until after the fork.
        fcntl_setfd(unsafe { BorrowedFd::borrow_raw(socket) }, FdFlags::empty())?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        (getppid() == Some(launcher)).then_some(()).ok_or(Errno::SRCH.into())
    };
    // SAFETY: `in_child` only makes system calls; it neither allocates nor takes a lock.
    let child = unsafe { command.pre_exec(in_child) }.spawn()?;
    Ok((child, ours))
}

pub(super) fn signal(child: Pid, signal: Signal) {
    // It has not been reaped, so this fails only if it has changed its user.
    let _ = kill_process(child, signal);
}

/// A child that has ended, if there is one.
pub(super) fn reap() -> Option<(Pid, ExitStatus)> {
    let (child, status) = wait(WaitOptions::NOHANG).ok()??;
    Some((child, ExitStatus::from_raw(status.as_raw())))
}

/// Kills and reaps what the ranks have left behind, a generation at a time.
pub(super) fn end_orphans() {
    loop {
        let killed = children().filter(|&child| kill_process(child, Signal::KILL).is_ok()).count();
        if killed == 0 {
            return;
        }
        (0..killed).for_each(|_| _ = wait(WaitOptions::empty()));
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let own = std::process::id().to_string();
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let process = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        // After the name in brackets, which may hold anything, come the state and the parent.
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let rest = stat.rsplit(|&byte| byte == b')').next()?;
        (str::from_utf8(rest).ok()?.split_whitespace().nth(1)? == own).then_some(process)
    })
}

/// Whether this process was started with `signal` ignored, as `nohup` does.
pub(super) fn ignores(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
}
