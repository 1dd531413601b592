//! The cost of peers that are connected and say nothing.

use std::time::Duration;

use anyhow::{Result, ensure};
use tagwire::{Address, Endpoint, PeerState, TransportKind, Worker};

use crate::link::{CONTROL, Link, builder};
use crate::partner::{Channel, Partner};
use crate::row::Row;
use crate::sampler::Sampler;

/// Longer than a link keeps its buffers after its last message.
const LINGER: Duration = Duration::from_secs(2);
const LARGE: usize = 256 << 10;

fn crowd_size(transport: TransportKind) -> usize {
    if transport == TransportKind::Tcp { 1000 } else { 64 }
}

pub(super) fn latency(transport: TransportKind) -> Result<Vec<Row>> {
    let (mut sampler, mut partner) = Sampler::with_partner()?;
    let mut links = [Link::to(&mut partner, transport)?, Link::to(&mut partner, transport)?];
    let (hub, count) = (&mut links[1].endpoint, crowd_size(transport));
    let _crowd = gather(hub, transport, count, &mut [0; 8])?;
    super::rest(hub, Duration::from_millis(200))?;

    // Batches span several ticks of the library's timers, so that periodic work counts.
    let trips = if transport == TransportKind::Tcp { 1000 } else { 20_000 };
    let times = sampler.compare(|side| links[side].latency(&mut partner, trips))?;
    check_connected(&links[1].endpoint, count + 1)?;
    Ok(vec![times.ratio(&format!("latency with {count} quiet peers against none")).at_most(1.2)])
}

pub(super) fn memory(transport: TransportKind) -> Result<Vec<Row>> {
    let count = crowd_size(transport);
    let limit = if transport == TransportKind::Tcp { 4.0 } else { 32.0 };
    let (mut buffer, mut rows, mut kept) = (vec![1; LARGE], Vec::new(), Vec::new());
    for (len, size) in [(8, "8 bytes"), (LARGE, "256 KiB")] {
        let mut hub = builder(transport).open()?;
        // The first peer pays for what is made once.
        let first = gather(&mut hub, transport, 1, &mut buffer[..len])?;
        let linger = if len == LARGE { LINGER } else { LINGER / 10 };
        super::rest(&mut hub, linger)?;
        let baseline = tagwire_testkit::resident_bytes();
        let crowd = gather(&mut hub, transport, count, &mut buffer[..len])?;
        super::rest(&mut hub, linger)?;
        let each = super::growth(baseline) / count as f64 / 1024.0;
        check_connected(&hub, count + 1)?;
        let what = format!("a quiet peer, after {size} each way");
        rows.push(Row::new(what, each, "KiB").at_most(limit));
        // Freed memory would be reused by the next hub, and hide its growth.
        kept.push((first, crowd, hub));
    }
    Ok(rows)
}

/// Starts a process with `count` endpoints, each of which trades `buffer` with `hub`.
fn gather(
    hub: &mut Endpoint,
    transport: TransportKind,
    count: usize,
    buffer: &mut [u8],
) -> Result<Partner> {
    let mut crowd = Partner::start()?;
    crowd.order(format_args!("crowd {transport} {}", hub.address()?))?;
    crowd.channel.say(count)?;
    crowd.channel.say(buffer.len())?;
    for _ in 0..count {
        let caller = hub.recv(CONTROL, buffer)?.source;
        hub.send(caller, CONTROL, buffer)?;
    }
    Ok(crowd)
}

pub(crate) fn crowd(channel: &mut Channel, transport: TransportKind, hub: &Address) -> Result<()> {
    let count: usize = channel.hear()?.parse()?;
    let (mut buffer, mut worker) = (vec![1u8; channel.hear()?.parse()?], Worker::new()?);
    for _ in 0..count {
        let id = builder(transport).open_in(&mut worker)?;
        let mut endpoint = worker.endpoint(id)?;
        let hub = endpoint.insert(hub)?;
        endpoint.send(hub, CONTROL, &buffer)?;
        endpoint.recv(CONTROL, &mut buffer)?;
    }
    Ok(worker.wait_until(None, |_| false)?)
}

fn check_connected(hub: &Endpoint, count: usize) -> Result<()> {
    let states = hub.peers().into_iter().map(|peer| hub.peer_state(peer));
    let connected = states.filter(|state| *state == Ok(PeerState::Connected)).count();
    ensure!(connected == count, "{connected} peers are connected instead of {count}");
    Ok(())
}
