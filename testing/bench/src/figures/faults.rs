//! Time and memory when a peer dies, floods or leaves.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use tagwire::{Error, TransportKind};

use super::{rest, rma};
use crate::link::{DATA, Link, builder, invite};
use crate::partner::Partner;
use crate::row::Row;

/// Too long to be sent before it is matched.
const LARGE: usize = 4 << 20;

pub(super) fn death(transport: TransportKind) -> Result<Vec<Row>> {
    const KILLS: usize = 10;
    let mut slowest = Duration::ZERO;
    for _ in 0..KILLS {
        let mut victim = Partner::start()?;
        let mut link = Link::to(&mut victim, transport)?;
        let key = rma::remote_region(&mut link, &mut victim, LARGE)?;
        let (endpoint, peer) = (&mut link.endpoint, link.peer);
        let posted = [
            endpoint.post_send(peer, DATA, vec![0u8; LARGE]),
            endpoint.post_read(peer, key, vec![0u8; LARGE]),
            endpoint.post_recv((peer, DATA), vec![0u8; 8]),
        ];
        let pending = posted.into_iter().collect::<Result<Vec<_>, _>>().map_err(Error::from)?;
        rest(endpoint, Duration::from_millis(10))?;

        let start = Instant::now();
        victim.kill()?;
        for _ in pending {
            let done = endpoint.wait(None)?;
            ensure!(done.error().is_some() && done.peer() == Some(peer), "not a failure: {done:?}");
        }
        slowest = slowest.max(start.elapsed());
    }
    let row = Row::new("from SIGKILL to the last error", slowest.as_secs_f64() * 1e3, "ms");
    Ok(vec![row.at_most(100.0).note(format!("the slowest of {KILLS}"))])
}

pub(super) fn flood(transport: TransportKind) -> Result<Vec<Row>> {
    const SENDERS: usize = 4;
    const EACH: usize = 100_000;
    let mut endpoint = builder(transport).open()?;
    let (mut senders, mut next) = (Vec::new(), HashMap::new());
    for _ in 0..SENDERS {
        let mut sender = Partner::start()?;
        next.insert(invite(&mut endpoint, &mut sender, transport)?.0, 0);
        senders.push(sender);
    }
    let baseline = tagwire_testkit::resident_bytes();
    senders.iter_mut().try_for_each(|it| it.order(format_args!("flood 0 {EACH}")))?;
    let mut waiting = 0;
    loop {
        rest(&mut endpoint, Duration::from_millis(200))?;
        let before = std::mem::replace(&mut waiting, endpoint.usage()?.envelopes);
        if waiting == before && waiting > 0 {
            break;
        }
    }
    let mebibytes = super::growth(baseline) / f64::from(1 << 20);
    ensure!(waiting < SENDERS * EACH, "nothing held the senders back");

    for _ in 0..SENDERS * EACH {
        let mut word = [0u64];
        let expected = next.entry(endpoint.recv(DATA, &mut word)?.source).or_default();
        ensure!(word == [*expected], "message {expected} of a sender is out of order");
        *expected += 1;
    }
    drop(senders);
    let row = Row::new("growth under four flooding senders", mebibytes, "MiB");
    Ok(vec![row.at_most(64.0).note(format!("{waiting} messages wait; all arrive later, in order"))])
}

pub(crate) fn send_flood(link: &mut Link, count: usize) -> Result<()> {
    Ok((0..count as u64).try_for_each(|serial| link.endpoint.send(link.peer, DATA, &[serial]))?)
}

pub(super) fn idle(transport: TransportKind) -> Result<Vec<Row>> {
    const IDLE: Duration = Duration::from_secs(5);
    let (mut leaver, mut stayer) = (Partner::start()?, Partner::start()?);
    let mut link = Link::to(&mut leaver, transport)?;
    invite(&mut link.endpoint, &mut stayer, transport)?;
    link.latency(&mut leaver, 100)?;
    let key = rma::remote_region(&mut link, &mut leaver, LARGE)?;
    link.order(&mut leaver, "target", 0)?;
    link.endpoint.write(link.peer, key, &vec![1u8; LARGE])?;
    link.endpoint.send::<u8>(link.peer, crate::link::CONTROL, &[])?;
    leaver.order("close")?;

    let processor_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let before = processor_time()?;
    rest(&mut link.endpoint, IDLE)?;
    let share = (processor_time()? - before).div_duration_f64(IDLE);
    ensure!(link.endpoint.next_event().is_some_and(|it| it.peer == link.peer), "no peer closed");
    drop(stayer);
    Ok(vec![Row::new("share of a core over 5 s", share * 100.0, "%").at_most(1.0)])
}
