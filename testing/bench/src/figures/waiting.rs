//! The latency of 8 bytes by each way of waiting for them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_lite::future::block_on;
use rustix::event::{PollFd, PollFlags, poll};
use tagwire::{Buffer, Error, Peer, SharedEndpoint, TransportKind};

use crate::link::{DATA, Link, time_each};
use crate::partner::Channel;
use crate::row::Row;
use crate::sampler::{Sampler, median};

/// Well beyond the time for which a blocking call polls.
const FALLS_ASLEEP: Duration = Duration::from_micros(300);

#[derive(Clone, Copy)]
enum Way {
    Blocking,
    Asleep,
    Descriptor,
    Shared,
    Async,
    Socket,
}

/// With the round trips of a sample.
const WAYS: [(Way, usize, &str); 6] = [
    (Way::Blocking, 1000, "latency, blocking calls"),
    (Way::Asleep, 20, "round trip to a peer that has fallen asleep"),
    (Way::Descriptor, 100, "latency, sleeping on the descriptor"),
    (Way::Shared, 1000, "latency, blocking on a shared endpoint"),
    (Way::Async, 1000, "latency, async"),
    (Way::Socket, 100, "for comparison: a blocking Unix socket"),
];

/// The most that a way may take on shm, as a multiple of another.
const RATIOS: [(Way, Way, f64, &str); 3] = [
    (Way::Shared, Way::Blocking, 2.0, "a shared endpoint, against blocking calls"),
    (Way::Async, Way::Blocking, 2.5, "async, against blocking calls"),
    (Way::Descriptor, Way::Socket, 1.15, "the descriptor, against a Unix socket"),
];

pub(super) fn measure(transport: TransportKind) -> Result<Vec<Row>> {
    let (mut sampler, mut partner) = Sampler::with_partner()?;
    let links = (0..5).map(|_| Link::to(&mut partner, transport)).collect::<Result<_>>()?;
    let mut ends = Ends::new(links)?;
    partner.order("wait")?;
    let times = sampler.compare::<6>(|side| {
        let (way, trips, _) = WAYS[side];
        partner.order(side)?;
        let mut trip = |serial| {
            ends.send(way, &mut partner.channel, serial)?;
            ensure!(ends.recv(way, &mut partner.channel)? == serial, "a message came back wrong");
            Ok(())
        };
        if let Way::Asleep = way {
            let after_a_pause = |_| {
                std::thread::sleep(FALLS_ASLEEP);
                time_each(1, &mut trip)
            };
            return Ok(median((0..trips).map(after_a_pause).collect::<Result<Vec<_>>>()?));
        }
        Ok(time_each(trips, trip)? / 2.0)
    })?;
    drop(partner);
    let row = |side: usize| times.row(WAYS[side].2, times.median(side) / 1e3, "us");
    let ratios = RATIOS.map(|(way, base, limit, what)| {
        let limit = (transport == TransportKind::Shm).then_some(limit);
        times.ratio_of(what, way as usize, base as usize).at_most(limit)
    });
    Ok((0..WAYS.len()).map(row).chain(ratios).collect())
}

pub(crate) fn follow(channel: &mut Channel, links: Vec<Link>) -> Result<()> {
    let mut ends = Ends::new(links)?;
    while let Ok(side) = channel.hear() {
        let (way, trips, _) = *WAYS.get(side.parse::<usize>()?).context("no such way")?;
        channel.say("")?;
        for _ in 0..trips {
            let word = ends.recv(way, channel)?;
            ends.send(way, channel, word)?;
        }
    }
    Ok(())
}

/// An endpoint for each way, since one adapts to how it is used.
struct Ends {
    blocking: Link,
    asleep: Link,
    descriptor: Link,
    shared: (SharedEndpoint, Peer),
    tasks: (SharedEndpoint, Peer),
    buffer: Option<Buffer>,
}

impl Ends {
    fn new(links: Vec<Link>) -> Result<Self> {
        let [blocking, asleep, descriptor, shared, tasks] =
            links.try_into().map_err(|_| anyhow!("the ways of waiting need five links"))?;
        let share = |link: Link| SharedEndpoint::new(link.endpoint).map(|it| (it, link.peer));
        let (shared, tasks) = (share(shared)?, share(tasks)?);
        Ok(Self { blocking, asleep, descriptor, shared, tasks, buffer: None })
    }

    fn buffer(&mut self) -> Buffer {
        self.buffer.take().unwrap_or_else(|| vec![0u64].into())
    }

    fn send(&mut self, way: Way, socket: &mut Channel, word: u64) -> Result<()> {
        let send = |link: &mut Link| link.endpoint.send(link.peer, DATA, &[word]);
        match way {
            Way::Blocking => send(&mut self.blocking)?,
            Way::Asleep => send(&mut self.asleep)?,
            Way::Descriptor => send(&mut self.descriptor)?,
            Way::Shared => self.shared.0.send(self.shared.1, DATA, &[word])?,
            Way::Async => {
                let mut buffer = self.buffer();
                buffer.as_mut_slice()?[0] = word;
                let sent = block_on(self.tasks.0.send_async(self.tasks.1, DATA, buffer));
                self.buffer = Some(sent.map_err(Error::from)?);
            }
            Way::Socket => socket.say(word)?,
        }
        Ok(())
    }

    fn recv(&mut self, way: Way, socket: &mut Channel) -> Result<u64> {
        let mut word = [0u64];
        match way {
            Way::Blocking => self.blocking.endpoint.recv(DATA, &mut word).map(drop)?,
            Way::Asleep => self.asleep.endpoint.recv(DATA, &mut word).map(drop)?,
            Way::Descriptor => return self.recv_in_event_loop(),
            Way::Shared => self.shared.0.recv(DATA, &mut word).map(drop)?,
            Way::Async => {
                let buffer = self.buffer();
                let received = block_on(self.tasks.0.recv_async(DATA, buffer));
                return Ok(self.buffer.insert(received.map_err(Error::from)?.1).as_slice()?[0]);
            }
            Way::Socket => return Ok(socket.hear()?.parse()?),
        }
        Ok(word[0])
    }

    fn recv_in_event_loop(&mut self) -> Result<u64> {
        let buffer = self.buffer();
        let endpoint = &mut self.descriptor.endpoint;
        endpoint.post_recv(DATA, buffer).map_err(Error::from)?;
        loop {
            if let Some(mut done) = endpoint.poll() {
                let word = done.values()?[0];
                self.buffer = done.take_buffer();
                return Ok(word);
            }
            if endpoint.arm()? {
                rustix::io::retry_on_intr(|| {
                    poll(&mut [PollFd::new(&**endpoint, PollFlags::IN)], None)
                })?;
            }
        }
    }
}
