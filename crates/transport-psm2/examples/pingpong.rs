//! Two processes time frames and pulls over PSM2, without the rest of tagwire.
//!
//! ```sh
//! cargo build --release -p tagwire-transport-psm2 --example pingpong
//! testing/rigs/psm2-nohw target/release/examples/pingpong
//! ```
//!
//! Each line is a workload and nanoseconds a message: half a round trip for `latency`, and for
//! `stream` the share of one message in a burst that the receiver acknowledges.

use std::collections::VecDeque;
use std::error::Error;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, io};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tagwire_transport::{
    Frame, Header, LinkError, LinkId, Offer, Pace, PullId, Sent, Sink, SpanMut, Standalone,
    Transport, View,
};
use tagwire_transport_psm2::{Api, Config, Psm, probe};
use zerocopy::IntoBytes;

const LINK: LinkId = LinkId(0);
const MIB: usize = 1 << 20;
const SMALL: Header = Header { kind: 0, flags: 0, short: 0, id: 0, word: 0 };
const OFFER: Header = Header { kind: 1, ..SMALL };

#[derive(Default)]
struct Tally {
    messages: usize,
    offers: VecDeque<Offer>,
    end: Option<LinkError>,
}

impl Sink for Tally {
    fn frame(&mut self, _link: LinkId, header: Header, mut body: View<'_>, _missing: usize) {
        match header {
            OFFER => self.offers.extend(body.read::<Offer>()),
            _ => self.messages += 1,
        }
    }

    fn more(&mut self, _link: LinkId, _bytes: View<'_>) {}

    fn departed(&mut self, _link: LinkId, _count: usize) {}

    fn pulled(&mut self, _link: LinkId, _id: PullId, complete: bool) {
        assert!(complete, "the peer refused a pull");
        self.messages += 1;
    }

    fn ended(&mut self, _link: LinkId, error: LinkError) {
        self.end = Some(error);
    }
}

struct Side {
    node: Standalone<Psm>,
    tally: Tally,
    leads: bool,
    source: &'static [u8],
    destination: SpanMut,
    offered: Vec<Offer>,
    /// Pulls started in this burst.
    pulls: usize,
}

impl Side {
    fn progress(&mut self) {
        assert_eq!(self.tally.end, None, "the link ended");
        self.node.progress(&mut self.tally).expect("look at the poller");
        while let Some(offer) = self.tally.offers.pop_front() {
            let into = self.destination.skip(self.pulls * MIB).take(MIB);
            assert!(self.node.transport().pull(LINK, PullId(self.pulls as u64), offer, into));
            self.pulls += 1;
        }
    }

    fn send(&mut self, len: usize, count: usize) {
        for index in 0..count {
            let source = &self.source[index * len..][..len];
            let offer = self.node.transport().offer(LINK, source.into());
            self.offered.extend(offer);
            let frame = match &offer {
                Some(offer) => Frame::new(OFFER, offer.as_bytes()),
                None => Frame::new(SMALL, source),
            };
            let pace = if index + 1 == count { Pace::Now } else { Pace::Gather };
            while self.node.transport().send(LINK, frame, pace) == Sent::Full {
                self.progress();
            }
        }
    }

    /// The peer speaks only when it has everything, so this also ends our offers.
    fn receive(&mut self, count: usize) {
        while self.tally.messages < count {
            self.progress();
        }
        self.tally.messages -= count;
        self.pulls = 0;
        self.offered.drain(..).for_each(|offer| self.node.transport().revoke(LINK, offer));
    }

    /// The leader sends `count` messages of `len` bytes, and the other answers with `reply` bytes.
    fn time(&mut self, rounds: u32, len: usize, count: usize, reply: usize) -> Duration {
        let mut batches = [(); 7].map(|()| {
            let start = Instant::now();
            for _ in 0..rounds {
                if self.leads {
                    self.send(len, count);
                    self.receive(1);
                } else {
                    self.receive(count);
                    self.send(reply, 1);
                }
            }
            start.elapsed()
        });
        batches.sort();
        batches[3]
    }
}

/// 4 MiB that start on a page.
fn pages() -> &'static mut [u8] {
    let bytes = vec![1; 4 * MIB + 4096].leak();
    let skip = bytes.as_ptr().align_offset(4096);
    &mut bytes[skip..]
}

fn run(leads: bool, socket: OwnedFd) -> Result<(), Box<dyn Error>> {
    let allowed = sched_getaffinity(None)?;
    if let Some(core) = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).nth(leads.into())
    {
        let mut only = CpuSet::new();
        only.set(core);
        sched_setaffinity(None, &only)?;
    }
    let mut node = Standalone::new(|watcher| Psm::new(watcher, Api::Psm2, Config::default()))?;
    node.connect(LINK, socket)?;
    // SAFETY: the memory is never freed, and only the span reaches it.
    #[allow(unsafe_code)]
    let destination = unsafe { SpanMut::from_raw(pages().as_mut_ptr(), 4 * MIB) };
    let (source, tally) = (pages(), Tally::default());
    let mut side = Side { node, tally, leads, source, destination, offered: Vec::new(), pulls: 0 };
    for (kind, rounds, len, count) in [
        ("latency", 10_000, 8, 1),
        ("latency", 30, MIB, 1),
        ("stream", 2000, 8, 64),
        ("stream", 15, MIB, 4),
    ] {
        let (reply, messages) = if count == 1 { (len, 2) } else { (8, count) };
        let nanoseconds = side.time(rounds, len, count, reply).as_secs_f64() * 1e9;
        if leads {
            println!("{kind}:{len}\t{:.1}", nanoseconds / f64::from(rounds) / messages as f64);
        }
    }
    side.node.finish(LINK, &mut side.tally, Duration::from_secs(5))?;
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    if env::args().nth(1).is_some_and(|role| role == "--follow") {
        return run(false, io::stdin().as_fd().try_clone_to_owned()?);
    }
    eprintln!("{}", probe(Api::Psm2).map_err(|error| error.to_string())?);
    let (ours, theirs) = UnixStream::pair()?;
    let mut follower =
        Command::new(env::current_exe()?).arg("--follow").stdin(OwnedFd::from(theirs)).spawn()?;
    let outcome = run(true, ours.into());
    follower.wait()?;
    outcome
}
