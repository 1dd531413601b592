//! Remote memory access by blocking calls, one at a time.

use anyhow::{Result, ensure};
use tagwire::{Access, RemoteKey, TransportKind};

use crate::link::{CONTROL, Link, time_each};
use crate::partner::Partner;
use crate::row::Row;
use crate::sampler::Sampler;

const LARGE: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Verb {
    Write,
    Read,
    Add,
}

/// With its bytes, and the calls in a sample.
const ACCESSES: [(Verb, usize, usize, &str); 5] = [
    (Verb::Write, 8, 500, "write of 8 bytes, there and back"),
    (Verb::Read, 8, 500, "read of 8 bytes"),
    (Verb::Add, 8, 500, "fetch-and-add"),
    (Verb::Write, LARGE, 30, "write of 1 MiB"),
    (Verb::Read, LARGE, 30, "read of 1 MiB"),
];

pub(super) fn measure(transport: TransportKind) -> Result<Vec<Row>> {
    let (mut sampler, mut partner) = Sampler::with_partner()?;
    let mut link = Link::to(&mut partner, transport)?;
    let key = remote_region(&mut link, &mut partner, LARGE + 8)?;
    let (data, mut back) = (tagwire_testkit::pattern(LARGE, 1), vec![0u8; LARGE]);
    let times = sampler.compare::<5>(|side| {
        let (verb, len, calls, _) = ACCESSES[side];
        link.order(&mut partner, "target", 0)?;
        let Link { endpoint, peer, .. } = &mut link;
        let time = time_each(calls, |_| {
            Ok(match verb {
                Verb::Write => endpoint.write(*peer, key, &data[..len]),
                Verb::Read => endpoint.read(*peer, key, &mut back[..len]),
                Verb::Add => endpoint.fetch_add(*peer, (key, LARGE), 1u64).map(drop),
            }?)
        })?;
        endpoint.send::<u8>(*peer, CONTROL, &[])?;
        Ok(time)
    })?;
    ensure!(back == data, "the region does not hold what was written");
    let rows = ACCESSES.iter().enumerate().map(|(side, &(_, len, _, what))| match len {
        LARGE => times.row(what, len as f64 / times.median(side), "GB/s"),
        _ => times.row(what, times.median(side) / 1e3, "us"),
    });
    Ok(rows.collect())
}

/// Has `partner` register `len` bytes.
pub(super) fn remote_region(
    link: &mut Link,
    partner: &mut Partner,
    len: usize,
) -> Result<RemoteKey> {
    link.order(partner, "expose", len)?;
    let mut key = [0u64];
    link.endpoint.recv(CONTROL, &mut key)?;
    Ok(RemoteKey::from_bits(key[0]))
}

pub(crate) fn expose(link: &mut Link, len: usize) -> Result<()> {
    let region = link.endpoint.register(vec![1u64; len / 8], Access::READ_WRITE);
    let key = link.endpoint.key(region.map_err(tagwire::Error::from)?)?;
    Ok(link.endpoint.send(link.peer, CONTROL, &[key.to_bits()])?)
}

/// Makes progress until told to stop.
pub(crate) fn be_target(link: &mut Link) -> Result<()> {
    Ok(link.endpoint.recv::<u8>(CONTROL, &mut []).map(drop)?)
}
