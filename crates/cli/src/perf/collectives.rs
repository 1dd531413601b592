//! The workloads of collectives, on a group of the two processes. All data is fresh.

use anyhow::{Result, ensure};
use tagwire::{Address, Endpoint};
use tagwire_job::collective::{self, Element, Group, Op};

use super::contents::{Contents, Fresh, Memory};
use super::pair::{CONTROL, Pair};
use super::workload::{Kind, Rounds, Style, Workload};

const BARRIER: Kind = Kind {
    name: "barrier",
    summary: "a barrier; N is ignored",
    styles: &[Style::Blocking],
    shape: |size| (size, 1),
    is_ping_pong: false,
    prepare: |it, pair| prepare(it, pair, barrier),
};

pub(super) const KINDS: &[Kind] = &[
    Kind {
        name: "allreduce",
        summary: "a sum of N bytes, rounded up to whole f32, in place",
        shape: |size| (size.next_multiple_of(size_of::<f32>()), 1),
        prepare: |it, pair| prepare(it, pair, all_reduce),
        ..BARRIER
    },
    Kind {
        name: "bcast",
        summary: "a broadcast of N bytes, from each side in turn",
        prepare: |it, pair| prepare(it, pair, broadcast),
        ..BARRIER
    },
    Kind {
        name: "allgather",
        summary: "an all-gather of blocks of N bytes",
        prepare: |it, pair| prepare(it, pair, all_gather),
        ..BARRIER
    },
    Kind {
        name: "alltoall",
        summary: "an all-to-all of blocks of N bytes",
        prepare: |it, pair| prepare(it, pair, all_to_all),
        ..BARRIER
    },
    BARRIER,
];

/// What one round works with.
struct Round<'a> {
    group: &'a Group,
    endpoint: &'a mut Endpoint,
    /// Four times `size`.
    memory: &'a mut [u8],
    size: usize,
    serial: u64,
}

struct Collectives<F> {
    group: Group,
    memory: Memory,
    size: usize,
    serial: u64,
    round: F,
}

fn prepare(
    workload: &Workload,
    pair: &mut Pair,
    round: impl Fn(Round<'_>) -> Result<()> + 'static,
) -> Result<Box<dyn Rounds>> {
    let (endpoint, size) = (&mut pair.endpoint, workload.size);
    let own = endpoint.address()?;
    endpoint.send(pair.peer, CONTROL, &own.to_bytes())?;
    let other = Address::from_bytes(&endpoint.recv_vec((pair.peer, CONTROL), 1024)?.1)?;
    let group = Group::new(endpoint, &if pair.leads { [own, other] } else { [other, own] }, None)?;
    Ok(Box::new(Collectives { group, memory: Memory::new(4 * size)?, size, serial: 0, round }))
}

impl<F: Fn(Round<'_>) -> Result<()>> Rounds for Collectives<F> {
    fn run(&mut self, pair: &mut Pair, rounds: u64) -> Result<()> {
        let (group, memory, size) = (&self.group, &mut *self.memory, self.size);
        for _ in 0..rounds {
            self.serial += 1;
            (self.round)(Round {
                group,
                endpoint: &mut pair.endpoint,
                memory,
                size,
                serial: self.serial,
            })?;
        }
        Ok(())
    }
}

fn barrier(Round { group, endpoint, .. }: Round<'_>) -> Result<()> {
    Ok(group.run(endpoint, collective::barrier())?)
}

fn all_reduce(Round { group, endpoint, memory, size, serial }: Round<'_>) -> Result<()> {
    let (data, byte) = (&mut memory[..size], 0x30 + (serial % 8) as u8);
    data.fill(byte);
    group.run(endpoint, collective::all_reduce(&mut *data, Op::Sum).element(Element::F32))?;
    let sum = 2.0 * f32::from_ne_bytes([byte; 4]);
    ensure!(
        data[..4] == sum.to_ne_bytes() && data[4..] == data[..size - 4],
        "sum {serial} is wrong"
    );
    Ok(())
}

fn broadcast(Round { group, endpoint, memory, size, serial }: Round<'_>) -> Result<()> {
    let (data, root) = (&mut memory[..size], serial as usize % 2);
    if group.rank() == root {
        Fresh::write(serial, data);
    }
    group.run(endpoint, collective::broadcast(root, &mut *data))?;
    if group.rank() == root { Ok(()) } else { Fresh::check(serial, data) }
}

fn all_gather(Round { group, endpoint, memory, size, serial }: Round<'_>) -> Result<()> {
    let (own, all) = memory[..3 * size].split_at_mut(size);
    Fresh::write(serial, own);
    group.run(endpoint, collective::all_gather(&mut *all).input(&*own))?;
    Fresh::check(serial, &all[(1 - group.rank()) * size..][..size])
}

fn all_to_all(Round { group, endpoint, memory, size, serial }: Round<'_>) -> Result<()> {
    let (out, back) = memory.split_at_mut(2 * size);
    Fresh::write(serial, out);
    group.run(endpoint, collective::all_to_all(&mut *back).input(&*out))?;
    Fresh::check(serial, &back[(1 - group.rank()) * size..][..size])
}
