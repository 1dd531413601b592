//! Times ping-pong and streaming between two processes over loopback, with the transport alone.
//!
//! Usage: `tcp_speed [latency:BYTES | stream:BYTES]...`

use std::error::Error;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tagwire_transport::{
    Frame, Header, LinkError, LinkId, Pace, Sent, Sink, Span, SpanMut, Standalone, Transport, View,
};
use tagwire_transport_tcp::{Config, Tcp};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LINK: LinkId = LinkId(0);
const MAX_SIZE: usize = 1 << 20;
const MEMORY: usize = 4 << 20;
const DEFAULT: [&str; 4] = ["latency:8", "latency:65536", "stream:8", "stream:1048576"];

/// Lays the bodies of one round end to end in its memory.
struct Receiver {
    memory: SpanMut,
    filled: usize,
    missing: usize,
    frames: usize,
    last_round: bool,
    ended: Option<LinkError>,
}

impl Sink for Receiver {
    fn frame(&mut self, link: LinkId, header: Header, body: View<'_>, missing: usize) {
        self.last_round = header.flags == 1;
        self.missing = body.len() + missing;
        self.more(link, body);
    }

    fn more(&mut self, link: LinkId, bytes: View<'_>) {
        self.memory.skip(self.filled).fill_from(bytes);
        self.placed(link, bytes.len());
    }

    fn place(&mut self, _link: LinkId) -> Option<SpanMut> {
        Some(self.memory.skip(self.filled))
    }

    fn placed(&mut self, _link: LinkId, count: usize) {
        self.filled += count;
        self.missing -= count;
        self.frames += usize::from(self.missing == 0);
    }

    fn departed(&mut self, _link: LinkId, _count: usize) {}

    fn ended(&mut self, _link: LinkId, error: LinkError) {
        self.ended = Some(error);
    }
}

struct Side {
    node: Standalone<Tcp>,
    receiver: Receiver,
    source: Span,
}

impl Side {
    fn new(socket: TcpStream) -> Result<Self> {
        let mut node = Standalone::new(|watcher| Ok(Tcp::new(watcher, Config::default())))?;
        node.connect(LINK, socket)?;
        let memory = vec![1u8; MEMORY].leak();
        #[allow(unsafe_code)]
        // SAFETY: the memory is never freed, and is reached only through the span.
        let memory = unsafe { SpanMut::from_raw(memory.as_mut_ptr(), memory.len()) };
        let receiver =
            Receiver { memory, filled: 0, missing: 0, frames: 0, last_round: false, ended: None };
        Ok(Self { node, receiver, source: Span::from(&*vec![2; MEMORY].leak()) })
    }

    fn progress(&mut self) -> Result<()> {
        if let Some(error) = self.receiver.ended.take() {
            return Err(format!("lost the other process: {error}").into());
        }
        self.node.progress(&mut self.receiver)?;
        Ok(())
    }

    fn send(&mut self, count: usize, size: usize, last_round: bool) -> Result<()> {
        let header = Header { flags: last_round.into(), ..Header::default() };
        for index in 0..count {
            let frame =
                Frame { header, bytes: &[], lent: self.source.skip(index * size).take(size) };
            while self.node.transport().send(LINK, frame, Pace::Gather) == Sent::Full {
                self.progress()?;
            }
        }
        Ok(())
    }

    /// Returns whether this was the last round.
    fn receive(&mut self, count: usize) -> Result<bool> {
        while self.receiver.frames < count {
            self.progress()?;
        }
        (self.receiver.frames, self.receiver.filled) = (self.receiver.frames - count, 0);
        Ok(self.receiver.last_round)
    }

    /// The leader sends one frame a round, and the other side answers with one or with a burst.
    fn run(&mut self, workload: &str, leads: bool) -> Result<()> {
        let usage = || format!("`{workload}` is not latency:BYTES or stream:BYTES, up to 1 MiB");
        let (kind, size) = workload.split_once(':').ok_or_else(usage)?;
        let size = size.parse().ok().filter(|size| *size <= MAX_SIZE).ok_or_else(usage)?;
        let burst = if size > 64 << 10 { 4 } else { 64 };
        let (request, answers, messages) = match kind {
            "latency" => (size, 1, 2),
            "stream" => (0, burst, burst),
            _ => return Err(usage().into()),
        };
        let (start, mut rounds, mut last) = (Instant::now(), Vec::new(), false);
        while !last {
            if leads {
                let round = Instant::now();
                last = round - start > Duration::from_millis(300);
                self.send(1, request, last)?;
                self.receive(answers)?;
                rounds.push(round.elapsed());
            } else {
                last = self.receive(1)?;
                self.send(answers, size, last)?;
            }
        }
        if leads {
            let warm = &rounds[rounds.len() / 4..];
            let each = warm.iter().sum::<Duration>() / (warm.len() * messages) as u32;
            println!("{workload}\t{} ns a message", each.as_nanos());
        }
        Ok(())
    }
}

/// Keeps this process on the `nth` of its processors, if it has that many.
fn pin(nth: usize) -> Result<()> {
    let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    if let Some(cpu) = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).nth(nth) {
        chosen.set(cpu);
        sched_setaffinity(None, &chosen)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut workloads: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, address, workloads @ ..] = &workloads[..]
        && flag == "--answer"
    {
        pin(1)?;
        let mut side = Side::new(TcpStream::connect(address)?)?;
        workloads.iter().try_for_each(|workload| side.run(workload, false))?;
        side.node.finish(LINK, &mut side.receiver, Duration::from_secs(10))?;
        return Ok(());
    }
    if workloads.is_empty() {
        workloads = DEFAULT.map(String::from).into();
    }
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut other = Command::new(std::env::current_exe()?)
        .args(["--answer", &listener.local_addr()?.to_string()])
        .args(&workloads)
        .spawn()?;
    pin(0)?;
    let mut side = Side::new(listener.accept()?.0)?;
    let outcome = workloads.iter().try_for_each(|workload| side.run(workload, true));
    drop(side);
    other.wait()?;
    outcome
}
