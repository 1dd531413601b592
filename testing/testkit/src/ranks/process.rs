//! The supervisor's handle on one child process.

use std::fs::{self, File};
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process_group, pidfd_open,
    pidfd_send_signal, waitid,
};

use super::remote::Host;
use super::wire::Message;

pub(super) enum Event {
    Said(Message),
    /// Follows everything that the process said.
    Ended {
        success: bool,
        how: String,
    },
}

/// Dropping it kills the process and its process group, and waits for the process.
pub(super) struct Process {
    child: Child,
    /// The process that runs the closure: a descendant of `child` if a wrapper forks.
    rank: Option<(Pid, OwnedFd)>,
    /// If `child` is a remote shell: its host, and the id of the rank there.
    remote: Option<(Host, Option<usize>)>,
    output: File,
    outbox: mpsc::Sender<Message>,
    watchers: Vec<JoinHandle<()>>,
}

impl Process {
    pub(super) fn spawn(
        mut command: Command,
        host: Option<Host>,
        index: usize,
        events: mpsc::Sender<(usize, Event)>,
    ) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        rustix::net::sockopt::set_socket_passcred(&socket, true)?;
        let output = File::from(memfd_create("rank-output", MemfdFlags::CLOEXEC)?);
        fcntl_setfl(&output, OFlags::APPEND)?;
        command.stdout(output.try_clone()?).stderr(output.try_clone()?);
        if host.is_some() {
            command.stdout(OwnedFd::from(theirs.try_clone()?));
        }
        command.stdin(OwnedFd::from(theirs)).process_group(0);
        let child = crate::orphan::die_with_this_thread(&mut command).spawn()?;
        let pid = Pid::from_child(&child);

        let socket = Arc::new(socket);
        let (writer, reader) = (socket.clone(), socket.clone());
        let (outbox, outgoing) = mpsc::channel::<Message>();
        // Its own thread, so that a stopped rank's full socket holds up nobody else.
        thread::spawn(move || outgoing.iter().try_for_each(|message| message.send(&writer)));
        let listener = thread::spawn(move || {
            while let Ok(message) = Message::receive(&reader) {
                let _ = events.send((index, Event::Said(message)));
            }
            let _ = events.send((index, await_end(pid)));
        });
        // A forked child of the rank may hold the socket open after the rank's death.
        let closer = thread::spawn(move || {
            await_end(pid);
            let _ = socket.shutdown(Shutdown::Both);
        });
        let remote = host.map(|host| (host, None));
        Ok(Self { child, rank: None, remote, output, outbox, watchers: vec![listener, closer] })
    }

    pub(super) fn identify(&mut self, sender: Pid, own_id: usize) -> io::Result<()> {
        match &mut self.remote {
            Some((_, pid)) => *pid = Some(own_id),
            None => self.rank = Some((sender, pidfd_open(sender, PidfdFlags::empty())?)),
        }
        Ok(())
    }

    pub(super) fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    pub(super) fn pid(&self) -> Option<usize> {
        match &self.remote {
            Some((_, pid)) => *pid,
            None => self.rank.as_ref().map(|(pid, _)| pid.as_raw_pid() as usize),
        }
    }

    /// Queues `message`; a process that has ended loses it.
    pub(super) fn send(&self, message: Message) {
        let _ = self.outbox.send(message);
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some((_, pidfd)) = &self.rank {
            let _ = pidfd_send_signal(pidfd, signal);
        } else if let Some((host, Some(pid))) = &self.remote
            // Once the rank has ended, its id may be another process's.
            && !self.watchers.iter().any(JoinHandle::is_finished)
        {
            host.signal(*pid, signal.as_raw());
        }
    }

    /// Whether no thread can run: each is stopped or dead.
    pub(super) fn is_still(&self) -> bool {
        let Some(pid) = self.pid() else { return false };
        if let Some((host, _)) = &self.remote {
            return host.is_still(pid);
        }
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok()).all(
            |stat| stat.rsplit(") ").next().is_some_and(|it| it.starts_with(['T', 't', 'Z', 'X'])),
        )
    }

    /// Continues a wrapper that stopped itself along with its child, as `unshare --fork` does.
    pub(super) fn wake_wrapper(&self) {
        let _ = rustix::process::kill_process(Pid::from_child(&self.child), Signal::CONT);
    }

    pub(super) fn output(&self) -> String {
        let mut bytes = vec![0; self.output.metadata().map_or(0, |it| it.len() as usize)];
        let _ = self.output.read_exact_at(&mut bytes, 0);
        let text = String::from_utf8_lossy(&bytes);
        text.replacen("\nrunning 1 test\n", "", 1)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
        if let Some((_, pidfd)) = &self.rank {
            let _ = retry_on_intr(|| poll(&mut [PollFd::new(pidfd, PollFlags::IN)], None));
        }
        for watcher in self.watchers.drain(..) {
            let _ = watcher.join();
        }
        let _ = self.child.wait();
    }
}

/// Leaves the zombie in place, so that its id stays ours until `Process` is dropped.
fn await_end(pid: Pid) -> Event {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let status = retry_on_intr(|| waitid(WaitId::Pid(pid), options)).ok().flatten();
    let code = status.as_ref().and_then(|it| it.exit_status());
    let how = match (code, status.as_ref().and_then(|it| it.terminating_signal())) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(signal)) => format!("was ended by signal {signal}"),
        _ => "vanished".to_owned(),
    };
    Event::Ended { success: code == Some(0), how }
}
