//! Another process, which takes orders over a Unix socket and sleeps between them.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

/// Lines of text in both directions.
#[derive(Debug)]
pub(crate) struct Channel(BufReader<UnixStream>);

impl Channel {
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    pub(crate) fn say(&mut self, line: impl Display) -> Result<()> {
        Ok(self.0.get_mut().write_all(format!("{line}\n").as_bytes())?)
    }

    pub(crate) fn hear(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.0.read_line(&mut line)? > 0, "the other process has ended");
        line.pop();
        Ok(line)
    }
}

/// Is killed when dropped.
#[derive(Debug)]
pub(crate) struct Partner {
    child: Child,
    pub(crate) channel: Channel,
}

impl Partner {
    /// Runs [`crate::serve`].
    pub(crate) fn start() -> Result<Self> {
        let mut command = crate::own_program()?;
        command.arg("--serve");
        Self::run(command)
    }

    /// Another program, whose standard input is the channel.
    pub(crate) fn run(mut command: Command) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = command.stdin(OwnedFd::from(theirs)).spawn();
        Ok(Self { child: child.context("starting a process")?, channel: Channel::new(ours) })
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Returns once the partner is about to carry the order out.
    pub(crate) fn order(&mut self, order: impl Display) -> Result<()> {
        self.channel.say(order)?;
        self.channel.hear().map(drop)
    }

    pub(crate) fn kill(&mut self) -> Result<()> {
        Ok(self.child.kill()?)
    }
}

impl Drop for Partner {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
