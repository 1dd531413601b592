//! The cost of a match in a deep queue.

use std::time::Instant;

use anyhow::{Result, ensure};
use tagwire::{Buffer, Ignore, RecvOptions, Tag, TransportKind};

use crate::link::{CONTROL, Link, time_each};
use crate::partner::Partner;
use crate::row::Row;
use crate::sampler::Sampler;

const DEPTHS: [usize; 2] = [1000, 100_000];
/// Matches in a sample. The queue is filled up again after each.
const BATCH: usize = 250;
const FIRST_TAG: u64 = 16;
/// Where an MPI library keeps the sender's rank.
const SOURCE_BITS: Ignore = Ignore(0x0000_ffff_0000_0000);

pub(super) fn at_depth() -> Result<Vec<Row>> {
    let (mut sampler, mut partner) = Sampler::with_partner()?;
    let mut rows = Vec::new();
    for (is_posted, kind) in [(true, "posted"), (false, "unexpected")] {
        for (ignore, mask) in [(Ignore(0), "exact"), (SOURCE_BITS, "masked")] {
            let mut fill = |depth| Queue::fill(&mut partner, depth, is_posted, ignore);
            let mut queues = [fill(DEPTHS[0])?, fill(DEPTHS[1])?];
            let times = sampler.compare(|side| queues[side].sample(&mut partner))?;
            rows.push(times.ratio(&format!("{kind}, {mask}: 100,000 against 1,000")).at_most(3.0));
            partner = sampler.cores.partner_on_second()?;
        }
    }
    Ok(rows)
}

pub(super) fn in_reverse(transport: TransportKind) -> Result<Vec<Row>> {
    let (mut sampler, mut partner) = Sampler::with_partner()?;
    let mut links = [Link::to(&mut partner, transport)?, Link::to(&mut partner, transport)?];
    let times = sampler.compare(|side| {
        let mut tags = tags(DEPTHS[side]);
        have_sent(&mut links[side], &mut partner, &tags)?;
        tags.reverse();
        time_receives(&mut links[side], &tags, Ignore(0))
    })?;
    Ok(vec![times.ratio("a match among 100,000 against 1,000").at_most(3.0)])
}

/// Receives or messages with distinct tags, which wait for their match.
struct Queue {
    link: Link,
    tags: Vec<u64>,
    is_posted: bool,
    ignore: Ignore,
    seed: u64,
}

impl Queue {
    fn fill(partner: &mut Partner, depth: usize, is_posted: bool, ignore: Ignore) -> Result<Self> {
        let mut link = Link::to(partner, TransportKind::Shm)?;
        let tags = tags(depth);
        if is_posted {
            tags.iter().try_for_each(|&tag| post(&mut link, tag, ignore, vec![0u64].into()))?;
        } else {
            have_sent(&mut link, partner, &tags)?;
        }
        Ok(Self { link, tags, is_posted, ignore, seed: 1 })
    }

    /// Nanoseconds for a match with an entry at a random place.
    fn sample(&mut self, partner: &mut Partner) -> Result<f64> {
        for at in 0..BATCH {
            self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let other = at + (self.seed >> 33) as usize % (self.tags.len() - at);
            self.tags.swap(at, other);
        }
        let (link, tags) = (&mut self.link, &self.tags[..BATCH]);
        if !self.is_posted {
            let time = time_receives(link, tags, self.ignore)?;
            have_sent(link, partner, tags)?;
            return Ok(time);
        }
        ask_for(link, partner, tags)?;
        // The clock starts at the first arrival, to leave the request's trip out.
        let mut done = Vec::with_capacity(BATCH);
        let mut start = Instant::now();
        while done.len() < BATCH {
            done.extend(link.endpoint.poll());
            if done.is_empty() {
                start = Instant::now();
            }
        }
        let time = start.elapsed().as_secs_f64() * 1e9 / BATCH as f64;
        link.endpoint.recv::<u8>(CONTROL, &mut [])?;
        for (mut done, &tag) in done.into_iter().zip(tags) {
            ensure!(done.values::<u64>()? == [tag] && done.context() == tag, "a wrong match");
            done.take_buffer().into_iter().try_for_each(|it| post(link, tag, self.ignore, it))?;
        }
        Ok(time)
    }
}

fn tags(count: usize) -> Vec<u64> {
    (FIRST_TAG..).take(count).collect()
}

fn post(link: &mut Link, tag: u64, ignore: Ignore, buffer: Buffer) -> Result<()> {
    let wanted = RecvOptions::tagged(Tag(tag)).ignore(ignore).context(tag);
    link.endpoint.post_recv(wanted, buffer).map_err(tagwire::Error::from)?;
    Ok(())
}

fn time_receives(link: &mut Link, tags: &[u64], ignore: Ignore) -> Result<f64> {
    time_each(tags.len(), |at| {
        let (tag, mut word) = (tags[at as usize], [0u64]);
        link.endpoint.recv(RecvOptions::tagged(Tag(tag)).ignore(ignore), &mut word)?;
        ensure!(word == [tag], "a wrong match");
        Ok(())
    })
}

fn ask_for(link: &mut Link, partner: &mut Partner, tags: &[u64]) -> Result<()> {
    link.order(partner, "tags", tags.len())?;
    Ok(link.endpoint.send(link.peer, CONTROL, tags)?)
}

/// Returns when a message with each of `tags` has arrived.
fn have_sent(link: &mut Link, partner: &mut Partner, tags: &[u64]) -> Result<()> {
    ask_for(link, partner, tags)?;
    Ok(link.endpoint.recv::<u8>(CONTROL, &mut []).map(drop)?)
}

/// Sends a message for each tag that is asked for, then an empty one.
pub(crate) fn send_tags(link: &mut Link, count: usize) -> Result<()> {
    let (mut tags, peer) = (vec![0u64; count], link.peer);
    link.endpoint.recv(CONTROL, &mut tags)?;
    for window in tags.chunks(1024) {
        link.endpoint.scope(|scope| {
            window.chunks(1).try_for_each(|word| scope.send(peer, Tag(word[0]), word).map(drop))
        })?;
    }
    Ok(link.endpoint.send::<u8>(peer, CONTROL, &[])?)
}
