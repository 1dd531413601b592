//! The face of an array, by a strided layout and by packing it by hand.

use anyhow::{Result, ensure};
use tagwire::{Strided, TransportKind};

use crate::link::{DATA, Link, time_each};
use crate::partner::Partner;
use crate::row::Row;
use crate::sampler::Sampler;

/// Blocks lie this many blocks apart, and one element more, so that they use all of a cache.
const SPACING: usize = 4;

/// Sends or receives a face in the way that the flag names.
type Move = fn(&mut Face, &mut Link, bool) -> Result<()>;

/// The elements of a block, and the code for it. A loop by hand knows that number as a constant.
const BLOCKS: [(usize, Move, Move); 5] =
    [code::<1>(), code::<3>(), code::<16>(), code::<256>(), code::<4096>()];

/// The bytes of a face, at most.
const SIZES: [usize; 4] = [512, 8 << 10, 128 << 10, 2 << 20];

/// Up to here both ways make the same copies, one after another, so a layout can at best draw level.
const ONE_FRAME: usize = 16 << 10;

const fn code<const BLOCK: usize>() -> (usize, Move, Move) {
    (BLOCK, Face::send::<BLOCK>, Face::recv::<BLOCK>)
}

/// What both ends have for one row.
#[derive(Debug)]
pub(crate) struct Face {
    array: Vec<u64>,
    packed: Vec<u64>,
    layout: Strided<u64>,
    code: (Move, Move),
    trips: usize,
}

fn cases() -> impl Iterator<Item = (usize, (usize, Move, Move))> {
    let all = SIZES.into_iter().flat_map(|size| BLOCKS.map(|block| (size / 8 / block.0, block)));
    all.filter(|&(count, _)| count > 1)
}

impl Face {
    pub(crate) fn new(case: usize) -> Self {
        let (count, (block, send, recv)) = cases().nth(case).expect("both ends have one table");
        let stride = SPACING * block + 1;
        Self {
            array: Vec::from_iter(0..(count * stride) as u64),
            packed: vec![0; count * block],
            layout: Strided::new(count, block, stride),
            code: (send, recv),
            trips: ((1 << 18) / (count * block)).clamp(4, 500),
        }
    }

    fn send<const BLOCK: usize>(&mut self, link: &mut Link, is_strided: bool) -> Result<()> {
        if is_strided {
            return Ok(link.endpoint.send_strided(link.peer, DATA, &self.array, self.layout)?);
        }
        let rows = self.array.chunks_exact(SPACING * BLOCK + 1);
        for (packed, row) in self.packed.chunks_exact_mut(BLOCK).zip(rows) {
            packed.copy_from_slice(&row[..BLOCK]);
        }
        Ok(link.endpoint.send(link.peer, DATA, &self.packed)?)
    }

    /// Into the blocks that are sent next, so that every message has fresh bytes.
    fn recv<const BLOCK: usize>(&mut self, link: &mut Link, is_strided: bool) -> Result<()> {
        if is_strided {
            return Ok(link.endpoint.recv_strided(DATA, &mut self.array, self.layout).map(drop)?);
        }
        link.endpoint.recv(DATA, &mut self.packed)?;
        let rows = self.array.chunks_exact_mut(SPACING * BLOCK + 1);
        for (packed, row) in self.packed.chunks_exact(BLOCK).zip(rows) {
            row[..BLOCK].copy_from_slice(packed);
        }
        Ok(())
    }

    /// The partner's half, which counts each trip in the first element.
    pub(crate) fn echo(&mut self, link: &mut Link, is_strided: bool) -> Result<()> {
        (0..=self.trips).try_for_each(|_| {
            (self.code.1)(self, link, is_strided)?;
            self.array[0] += 1;
            (self.code.0)(self, link, is_strided)
        })
    }

    fn trip(&mut self, link: &mut Link, is_strided: bool) -> Result<()> {
        let before = self.array[0];
        (self.code.0)(self, link, is_strided)?;
        (self.code.1)(self, link, is_strided)?;
        ensure!(self.array[0] == before + 1, "the face came back wrong");
        Ok(())
    }
}

pub(super) fn measure(transport: TransportKind) -> Result<Vec<Row>> {
    let (mut sampler, mut partner) = Sampler::with_partner()?;
    let mut link = Link::to(&mut partner, transport)?;
    let rows = cases().enumerate().map(|(case, (count, (block, ..)))| {
        let mut face = Face::new(case);
        link.order(&mut partner, "face", case)?;
        let times = sampler.compare(|side| sample(&mut face, &mut link, &mut partner, side))?;
        let limit = if 8 * count * block > ONE_FRAME { 1.0 } else { 1.1 };
        Ok(times
            .ratio(&format!("{count} blocks of {} B, against by hand", 8 * block))
            .at_most(limit))
    });
    rows.collect()
}

/// Half a round trip, in nanoseconds. Side 1 is the strided one.
fn sample(face: &mut Face, link: &mut Link, partner: &mut Partner, side: usize) -> Result<f64> {
    link.order(partner, "echo-face", side)?;
    face.trip(link, side == 1)?;
    Ok(time_each(face.trips, |_| face.trip(link, side == 1))? / 2.0)
}
