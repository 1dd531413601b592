//! One process of the soak: a service that keeps a link to every other.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rustix::process::{Signal, set_parent_process_death_signal};
use tagwire::{Address, Builder, Endpoint, ErrorKind, Peer, PeerState, RecvOptions, TransportSet};
use tagwire_testkit::{open_descriptors, resident_bytes};

use crate::link::Link;
use crate::talk::{Footprint, Order, Posting, Report, Tally};

/// Small, so that flow control is at work and no cache can hide a leak.
const BUDGET: usize = 1 << 20;
/// The time between looks at orders and connections.
const ROUND: Duration = Duration::from_millis(20);

struct Member<'a> {
    posting: &'a Posting,
    endpoint: Endpoint,
    links: HashMap<Peer, Link>,
    random: Rng,
    tally: Tally,
}

pub(crate) fn run(posting: &Posting) -> Result<()> {
    // A stopped member would not see its input end.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || std::io::stdin().lines().try_for_each(|line| sender.send(line)));

    let builder = Builder::new().transports(posting.transports.parse::<TransportSet>()?);
    let endpoint = builder.listen(Address::service(posting.own)).budget(BUDGET).open()?;
    let (random, tally) = (Rng::with_seed(posting.seed), Tally::default());
    let mut member = Member { posting, endpoint, links: HashMap::new(), random, tally };
    // At once, since the supervisor ends everything as soon as a peer sees this one close.
    obey(&mut member, &orders).inspect_err(|error| eprintln!("{:?} fails: {error:#}", posting.life))
}

fn obey(member: &mut Member<'_>, orders: &Receiver<std::io::Result<String>>) -> Result<()> {
    // `None` while it waits for the others.
    let mut order = Some(Order::Work);
    loop {
        match orders.try_recv() {
            Ok(line) => order = Some(serde_json::from_str(&line?)?),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => order = Some(Order::Leave),
        }
        match order {
            Some(Order::Leave) => return Ok(()),
            Some(Order::Rest) => {
                report(&Report::Resting(member.rest()?));
                order = None;
            }
            Some(doing) => {
                let has_everybody = member.tend_links()?;
                member.work(doing == Order::Drain)?;
                if doing == Order::Drain
                    && has_everybody
                    && member.links.values().all(Link::is_drained)
                {
                    report(&Report::Drained);
                    order = None;
                }
            }
            None => drop(member.endpoint.wait_until(ROUND, |_| false)),
        }
    }
}

fn report(report: &Report) {
    println!("{}", serde_json::to_string(report).expect("a report is plain data"));
}

impl Member<'_> {
    /// Ends lost links, takes up new ones and dials. Returns whether every other member has a link.
    fn tend_links(&mut self) -> Result<bool> {
        while let Some(event) = self.endpoint.next_event() {
            ensure!(event.cause.kind() != ErrorKind::Protocol, event.cause);
        }
        for peer in self.endpoint.peers() {
            match (self.endpoint.peer_state(peer)?, self.links.entry(peer)) {
                (PeerState::Connected, Entry::Vacant(place)) => {
                    let (life, random) = (self.posting.life, self.random.fork());
                    place.insert(Link::new(&mut self.endpoint, peer, life, random)?);
                }
                (PeerState::Lost(_), Entry::Vacant(_)) => self.forget(peer)?,
                (_, Entry::Occupied(link)) => {
                    link.get().check_for_hang(&self.endpoint)?;
                    let Some(cause) = link.get().end(&self.endpoint) else { continue };
                    if let Some((life, _)) = link.get().theirs {
                        report(&Report::Lost { life, cause: cause.to_string() });
                    }
                    self.forget(peer)?;
                }
                _ => {}
            }
        }
        let mut has_everybody = true;
        for &other in &self.posting.others {
            let peer = self.endpoint.insert(&Address::service(other))?;
            has_everybody &= self.links.contains_key(&peer);
            if self.endpoint.peer_state(peer)? == PeerState::Idle {
                let _later_rounds_tell = self.endpoint.connect(peer, Duration::ZERO);
            }
        }
        Ok(has_everybody)
    }

    fn forget(&mut self, peer: Peer) -> Result<()> {
        // Whole messages outlive their link.
        if let PeerState::Lost(_) = self.endpoint.peer_state(peer)? {
            while let Ok(Some(_)) = self.endpoint.discard(RecvOptions::any_tag().source(peer)) {}
        }
        self.endpoint.remove(peer)?;
        self.links.remove(&peer).map_or(Ok(()), |link| link.release(&mut self.endpoint))
    }

    /// Exchanges traffic for one round.
    fn work(&mut self, is_draining: bool) -> Result<()> {
        let end = Instant::now() + ROUND;
        for link in self.links.values_mut() {
            link.post(&mut self.endpoint, is_draining)?;
        }
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            let Ok(done) = self.endpoint.wait(left) else { break };
            let link = done.peer().and_then(|peer| self.links.get_mut(&peer));
            let link = link.with_context(|| format!("a completion without a link: {done:?}"))?;
            link.check(&done, &mut self.tally)?;
            link.post(&mut self.endpoint, is_draining)?;
        }
        report(&Report::Checked(std::mem::take(&mut self.tally)));
        Ok(())
    }

    fn rest(&mut self) -> Result<Footprint> {
        for peer in self.endpoint.peers() {
            self.forget(peer)?;
        }
        // The receives that waited beyond each last message.
        while let Some(done) = self.endpoint.poll() {
            ensure!(done.error().is_some(), "something came after the last message: {done:?}");
        }
        let (pending, usage) = (self.endpoint.pending(), self.endpoint.usage()?);
        ensure!(pending.is_empty() && usage.bytes + usage.envelopes == 0, "{pending:?} {usage:?}");
        Ok(Footprint { descriptors: open_descriptors(), resident: resident_bytes() })
    }
}
