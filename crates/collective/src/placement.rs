//! Finding out where a new group's ranks run, and sharing cells between those of one host.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity};
use tagwire::internal::into_memory;
use tagwire::{Access, Result, TransportKind, Window, WindowKey, WindowMemory, Worker};

use crate::driver::{Cells, Handle};
use crate::host::Host;
use crate::membership::hash;
use crate::schedule::{FEW, Placement};
use crate::{Op, all_gather, all_reduce, all_to_all, mix};

/// Equal for processes that can share memory. If it is wrong, only speed suffers.
fn this_host() -> u64 {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    mix(hash(&boot), std::fs::metadata("/proc/self/ns/net").map_or(0, |it| it.ino()))
}

/// A bit for each core that this thread may use, modulo 64.
fn own_cores() -> u64 {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU)
        .filter(|&core| allowed.is_set(core))
        .fold(0, |bits, core| bits | 1 << (core % 64))
}

pub(crate) fn survey(
    host: &mut impl Host,
    group: &Handle,
    timeout: Option<Duration>,
) -> Result<()> {
    let mut all = vec![[this_host(), own_cores()]; group.ranks.size()];
    host.run(group, &mut all_gather(&mut all).timeout(timeout))?;
    let hosts = all.iter().map(|&[host, _]| host).collect();
    all.sort_unstable();
    let has_cores = all.chunk_by(|a, b| a[0] == b[0]).all(|ranks| {
        let cores = ranks.iter().fold(0, |all, &[_, cores]| all | cores).count_ones();
        cores as usize >= ranks.len() || cores == u64::BITS
    });
    let placement = Placement { hosts, has_cores, has_cells: false };
    host.visit(|driver, _| driver.member(group).map(|it| it.place(placement)))?
}

/// Gives cells to a group of a few ranks on one host, if each can map the windows of all.
pub(crate) fn share_cells(
    host: &mut impl Host,
    group: &Handle,
    timeout: Option<Duration>,
) -> Result<()> {
    let Placement { hosts, has_cores, .. } =
        host.visit(|driver, _| driver.member(group).map(|it| it.placement.clone()))??;
    if !(2..=FEW).contains(&hosts.len()) || hosts.iter().any(|&it| it != hosts[0]) {
        return Ok(());
    }
    let own = host.visit(|driver, port| {
        driver.has_room_for_cells().then(|| allocate(port.worker(), group)).flatten()
    })?;
    let key = own.as_ref().map_or([0; WindowKey::LEN], |window| window.key().to_bytes());
    // It connects every pair, so that mapping waits for nothing.
    let mut keys = vec![key; hosts.len()];
    host.run(group, &mut all_to_all(&mut keys).timeout(timeout))?;
    let others = host.visit(|_, port| map_others(port.worker(), group, &keys))?;
    let mut have_all = [u8::from(own.is_some() && others.is_some())];
    host.run(group, &mut all_reduce(&mut have_all, Op::Min).timeout(timeout))?;
    let (Some(own), Some(mut windows), [1]) = (own, others, have_all) else {
        tracing::debug!("a group on one host has no shared cells, and uses messages");
        return Ok(());
    };
    windows.insert(group.ranks.rank(), into_memory(own));
    let starts = Vec::from_iter(windows.iter().map(WindowMemory::as_ptr));
    // SAFETY: the windows are new and of that length, and these mappings are the cells' alone.
    let cells = unsafe { Cells::new(group.ranks.rank(), &starts, Box::new(windows), has_cores) };
    host.visit(|driver, _| driver.member(group).map(|it| it.use_cells(cells)))?
}

/// `None` if it would be of no use, or the system refuses it.
fn allocate(worker: &mut Worker, group: &Handle) -> Option<Window> {
    let endpoint = worker.endpoint(group.endpoint).ok()?;
    let transport = |&peer| endpoint.peer_info(peer).ok()?.transport;
    let mut transports = group.ranks.peers().iter().filter_map(transport);
    if !transports.all(|it| matches!(it, TransportKind::Shm | TransportKind::Loopback)) {
        return None;
    }
    worker.allocate_window(Cells::window_len(group.ranks.size()), Access::READ_WRITE).ok()
}

fn map_others(
    worker: &mut Worker,
    group: &Handle,
    keys: &[[u8; WindowKey::LEN]],
) -> Option<Vec<WindowMemory>> {
    let mut endpoint = worker.endpoint(group.endpoint).ok()?;
    let map = |rank: usize| {
        let (peer, key) = (group.contact(rank).1, WindowKey::from_bytes(&keys[rank]).ok()?);
        let window = endpoint.map_window(peer, key, Duration::ZERO).ok()?;
        (window.len() == Cells::window_len(keys.len())).then_some(window)
    };
    (0..keys.len()).filter(|&rank| rank != group.ranks.rank()).map(map).collect()
}
