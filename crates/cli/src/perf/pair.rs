//! Finding the other process. The leader chooses the workloads and times them; the follower joins in.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tagwire::{Address, Builder, Endpoint, Error, ErrorKind, Peer, PeerEvent, RecvOptions, Scope};
use tagwire::{Reason, Tag, TransportKind};
use tagwire_job::Job;

use super::handoff::Probe;
use super::workload::Workload;

pub(super) const CONTROL: Tag = Tag(0);
/// The workloads' own tags are those above it.
pub(super) const GO: Tag = Tag(1);

#[derive(Debug)]
pub(super) struct Pair {
    pub(super) endpoint: Endpoint,
    pub(super) peer: Peer,
    pub(super) leads: bool,
    /// False if the two have to share a core.
    pub(super) polls: bool,
    pub(super) probe: Option<Probe>,
    child: Option<Follower>,
}

/// Is killed if the leader gives up. Holds the leader's cores, to give them back.
#[derive(Debug)]
struct Follower(Child, CpuSet);

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
        let _ = sched_setaffinity(None, &self.1);
    }
}

impl Pair {
    pub(super) fn new(endpoint: Endpoint, peer: Peer, leads: bool) -> Self {
        Self { endpoint, peer, leads, polls: true, probe: None, child: None }
    }

    pub(super) fn with_child(transport: TransportKind) -> Result<Self> {
        let mut endpoint = Builder::new().transports(transport).open()?;
        let probe = Probe::create().context("making the hand-off probe")?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["perf", "--follow", "--transport", transport.name()]).stdin(Stdio::piped());
        let cores = sched_getaffinity(None)?;
        let mut child = Follower(command.spawn().context("starting the second process")?, cores);
        // Not as an argument, where every user of the machine could read its secret.
        let mut input = child.0.stdin.take().context("the second process has no input")?;
        writeln!(input, "{} {}", endpoint.address()?, probe.path())?;
        let hello = RecvOptions::tagged(CONTROL).timeout(Duration::from_millis(100));
        let peer = loop {
            match endpoint.recv::<u8>(hello, &mut []) {
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                greeted => break greeted?.source,
            }
            if let Some(status) = child.0.try_wait()? {
                bail!("the second process ended early, with {status}");
            }
        };
        Self { child: Some(child), ..Self::new(endpoint, peer, true) }.pinned(probe)
    }

    pub(super) fn with_parent(builder: &Builder) -> Result<Self> {
        let line = std::io::stdin().lock().lines().next().transpose()?.unwrap_or_default();
        let (address, probe) = line.split_once(' ').context("--follow is for tagwire's own use")?;
        let probe = Probe::open(probe).context("opening the hand-off probe")?;
        let pair = Self::by_connecting(builder, &address.parse()?)?;
        Self { leads: false, ..pair }.pinned(probe)
    }

    pub(super) fn by_listening(builder: Builder, address: &Address) -> Result<Self> {
        let mut endpoint = builder.listen(address.clone()).open().map_err(|error| {
            let needs_key = error.reason() == Some(Reason::KeyRequired);
            let remedy = "beyond loopback, give both ends the same random TAGWIRE_KEY";
            if needs_key { anyhow!("cannot listen on {address}: {remedy}") } else { error.into() }
        })?;
        if let Some(address) = endpoint.service_address()? {
            eprintln!("waiting for: tagwire perf --connect {address}");
        }
        let peer = endpoint.recv::<u8>(CONTROL, &mut [])?.source;
        Ok(Self::new(endpoint, peer, false))
    }

    pub(super) fn by_connecting(builder: &Builder, address: &Address) -> Result<Self> {
        let mut endpoint = builder.open()?;
        let peer = endpoint.insert(address)?;
        endpoint.send::<u8>(peer, CONTROL, &[])?;
        Ok(Self::new(endpoint, peer, true))
    }

    /// Rank 0 leads. Placing the ranks is left to the launcher.
    pub(super) fn in_job(mut job: Job) -> Result<Self> {
        let (peer, leads) = (job.peer(1 - job.rank())?, job.rank() == 0);
        let allowed = sched_getaffinity(None)?;
        let only_core = (0..CpuSet::MAX_CPU).find(|&it| allowed.is_set(it) && allowed.count() == 1);
        // Ranks that share their only core must yield it to each other.
        let mut place = DefaultHasher::new();
        (std::fs::read("/proc/sys/kernel/random/boot_id").ok(), only_core).hash(&mut place);
        let places = job.all_gather(&[place.finish()])?;
        let polls = only_core.is_none() || places[0] != places[1];
        Ok(Self { polls, ..Self::new(job.into_endpoint(), peer, leads) })
    }

    /// Gives each of the two processes of one host a core of its own, if there are two.
    fn pinned(self, probe: Probe) -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let [first, second, ..] = cores[..] else { return Ok(Self { polls: false, ..self }) };
        let mut own = CpuSet::new();
        own.set(if self.leads { first } else { second });
        sched_setaffinity(None, &own)?;
        Ok(Self { probe: Some(probe), ..self })
    }

    pub(super) fn transport(&mut self) -> Result<TransportKind> {
        self.endpoint.connect(self.peer, None)?;
        self.endpoint.peer_info(self.peer)?.transport.context("the other process has left")
    }

    pub(super) fn remark(&self) -> Result<Option<String>> {
        Ok(self.endpoint.peer_info(self.peer)?.remark)
    }

    /// `None` ends the run.
    pub(super) fn announce(&mut self, workload: Option<&Workload>) -> Result<()> {
        let name = workload.map(Workload::announcement).unwrap_or_default();
        Ok(self.endpoint.send(self.peer, CONTROL, name.as_bytes())?)
    }

    pub(super) fn next_workload(&mut self) -> Result<Option<Workload>> {
        let name = String::from_utf8(self.endpoint.recv_vec((self.peer, CONTROL), 1024)?.1)?;
        let parse = || {
            Workload::from_announcement(&name).context(format!("the other side asks for `{name}`"))
        };
        (!name.is_empty()).then(parse).transpose()
    }

    /// Posts non-blocking operations and polls until they have all completed.
    #[inline(always)]
    pub(super) fn complete<'env>(
        &mut self,
        post: impl for<'scope> FnOnce(&mut Scope<'scope, 'env>) -> Result<(), Error>,
    ) -> Result<()> {
        let (polls, pause) = (self.polls_per_pause(), self.pause());
        self.endpoint.scope(|scope| {
            post(scope)?;
            while !(0..polls).any(|_| scope.test_all()) {
                pause(scope.next_event())?;
            }
            Ok(())
        })
    }

    #[inline(always)]
    pub(super) fn polls_per_pause(&self) -> u32 {
        if self.polls { 1 << 16 } else { 1 }
    }

    /// What to do with the endpoint's next event after polling in vain. The receives take any
    /// source, so only an event tells of the other's death.
    #[inline(always)]
    pub(super) fn pause(&self) -> impl Fn(Option<PeerEvent>) -> Result<()> + use<> {
        let Self { polls, peer, .. } = *self;
        move |event| {
            if !polls {
                std::thread::yield_now();
            }
            event.filter(|event| event.peer == peer).map_or(Ok(()), |it| Err(it.cause.into()))
        }
    }

    pub(super) fn await_go(&mut self) -> Result<()> {
        let mut token = [0u64];
        self.complete(|scope| scope.recv(GO, &mut token).map(drop))
    }

    pub(super) fn say_go(&mut self) -> Result<()> {
        let peer = self.peer;
        self.complete(|scope| scope.send(peer, GO, &[0u64]).map(drop))
    }

    pub(super) fn finish(self) -> Result<()> {
        self.endpoint.close()?;
        if let Some(mut child) = self.child {
            let status = child.0.wait()?;
            ensure!(status.success(), "the second process ended with {status}");
        }
        Ok(())
    }
}
