//! Bulk reads of a region: beside NIXL, and by lists of many ranges.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use memmap2::{Advice, MmapMut};
use tagwire::{Access, Buffer, Ranges, RemoteKey, TransportKind};

use crate::link::{CONTROL, Link, time_each};
use crate::partner::Partner;
use crate::row::{Row, number};
use crate::sampler::Sampler;

const REGION: usize = 64 << 20;

/// How many ranges, their length, the calls in a sample, the least speed-up, and a name.
const READS: [(usize, usize, usize, f64, &str); 2] =
    [(1, REGION, 2, 1.2, "64 MiB"), (512, 16 << 10, 8, 2.0, "512 ranges of 16 KiB")];

const PAGES: [&str; 2] = ["plain", "huge"];

pub(super) fn beside_nixl() -> Result<Vec<Row>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let python = folder.join("../../target/conda/nixl/bin/python");
    if !python.exists() {
        let remedy = "run `cargo xtask bench --install nixl`";
        return Ok(vec![Row::skipped("reads beside NIXL", remedy.into())]);
    }
    let (mut sampler, mut partner) = Sampler::with_partner()?;
    let mut link = Link::to(&mut partner, TransportKind::Shm)?;
    let mut rows = Vec::new();
    for (kind, pages) in PAGES.into_iter().enumerate() {
        let mut script = Command::new(&python);
        script.arg(folder.join("nixl_reads.py")).args(sampler.cores.numbers()).arg(pages);
        let mut nixl = Partner::run(script)?;
        let version = nixl.channel.hear()?;
        link.order(&mut partner, "pages", kind)?;
        let (mut key, mut buffer) = ([0u64], memory(kind)?);
        link.endpoint.recv(CONTROL, &mut key)?;

        for (count, len, calls, least, what) in READS {
            let offsets = scattered(count, len);
            let order =
                offsets.iter().fold(format!("{calls} {len}"), |it, at| format!("{it} {at}"));
            let read = Read { key: RemoteKey::from_bits(key[0]), offsets: &offsets, len };
            let times = sampler.compare::<2>(|side| {
                if side == 0 {
                    link.order(&mut partner, "target", 0)?;
                    return read.time(&mut link, &mut buffer, calls);
                }
                nixl.channel.say(&order)?;
                Ok(nixl.channel.hear()?.parse()?)
            })?;
            let [ours, theirs] = [0, 1].map(|it| number((count * len) as f64 / times.median(it)));
            let speeds = format!("{ours} GB/s against {theirs} of NIXL {version}");
            let row = times.ratio(&format!("read of {what}, {pages} pages"));
            rows.push(row.at_least(least).after_note(&speeds));
        }
    }
    Ok(rows)
}

/// Preparing and reading a list of 100,000 small ranges, against one of 10,000.
pub(super) fn long_lists(transport: TransportKind) -> Result<Vec<Row>> {
    const COUNTS: [usize; 2] = [10_000, 100_000];
    const LEN: usize = 64;
    let (mut sampler, mut partner) = Sampler::with_partner()?;
    let mut link = Link::to(&mut partner, transport)?;
    link.order(&mut partner, "pages", 0)?;
    let (mut key, mut buffer) = ([0u64], memory(0)?);
    link.endpoint.recv(CONTROL, &mut key)?;
    let (offsets, baseline) = (scattered(COUNTS[1], LEN), tagwire_testkit::resident_bytes());
    let mut peak = 0f64;
    let times = sampler.compare::<2>(|side| {
        link.order(&mut partner, "target", 0)?;
        let Link { endpoint, peer, .. } = &mut link;
        // Both sides read the same bytes, so that the caches serve them alike.
        let mut lists = Vec::new();
        let time = time_each(COUNTS[1] / COUNTS[side], |nth| {
            let offsets = &offsets[nth as usize * COUNTS[side]..][..COUNTS[side]];
            let ranges = Ranges::packed(offsets.iter().map(|&at| at..at + LEN))?;
            let into = &mut buffer[nth as usize * ranges.bytes()..];
            endpoint.read_ranges(*peer, RemoteKey::from_bits(key[0]), &ranges, into)?;
            lists.push(ranges);
            Ok(())
        })?;
        peak = peak.max(super::growth(baseline));
        endpoint.send::<u8>(*peer, CONTROL, &[])?;
        Ok(time / COUNTS[side] as f64)
    })?;
    Ok(vec![
        times.ratio("a range among 100,000, against 10,000").at_most(1.5),
        Row::new("memory for each of 100,000 ranges", peak / COUNTS[1] as f64, "B").at_most(128.0),
    ])
}

/// The offsets of ranges all over the region. An odd factor visits no place twice.
fn scattered(count: usize, len: usize) -> Vec<usize> {
    (0..count).map(|nth| nth * 2_654_435_761 * len % REGION).collect()
}

#[derive(Clone, Copy)]
struct Read<'a> {
    key: RemoteKey,
    offsets: &'a [usize],
    len: usize,
}

impl Read<'_> {
    /// Nanoseconds for each of `calls`, after one that is not timed.
    fn time(self, link: &mut Link, buffer: &mut [u8], calls: usize) -> Result<f64> {
        let (Self { key, offsets, len }, Link { endpoint, peer, .. }) = (self, link);
        let ranges = Ranges::packed(offsets.iter().map(|&at| at..at + len))?;
        buffer.chunks_mut(len).take(offsets.len()).for_each(|range| range[len - 8..].fill(0));
        let mut read = |_| match offsets {
            [at] => Ok(endpoint.read(*peer, (key, *at), &mut buffer[..len])?),
            _ => Ok(endpoint.read_ranges(*peer, key, &ranges, buffer)?),
        };
        time_each(1, &mut read)?;
        let time = time_each(calls, read)?;
        for (range, at) in buffer.chunks(len).zip(offsets) {
            ensure!(
                range.ends_with(&((at + len) / 8 - 1).to_le_bytes()),
                "it read the wrong bytes"
            );
        }
        endpoint.send::<u8>(*peer, CONTROL, &[])?;
        Ok(time)
    }
}

/// Each word holds its index. `kind` is a place in [`PAGES`].
fn memory(kind: usize) -> Result<MmapMut> {
    let mut memory = MmapMut::map_anon(REGION)?;
    if PAGES[kind] == "huge" {
        memory.advise(Advice::HugePage)?;
    }
    for (index, word) in memory.chunks_exact_mut(8).enumerate() {
        word.copy_from_slice(&index.to_le_bytes());
    }
    Ok(memory)
}

pub(crate) fn expose(link: &mut Link, kind: usize) -> Result<()> {
    let region = link.endpoint.register(Buffer::from_owner_mut(memory(kind)?), Access::READ);
    let key = link.endpoint.key(region.map_err(tagwire::Error::from)?)?;
    Ok(link.endpoint.send(link.peer, CONTROL, &[key.to_bits()])?)
}
