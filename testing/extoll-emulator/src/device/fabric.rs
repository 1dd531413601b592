//! The driver's part: ports, registered memory and notification queues.
//!
//! Like the driver, it hands out the lowest free port number and the first free network addresses,
//! so a late command finds whatever has taken its target's place.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::interface::{PAGE, Pages, QUEUE_AT, QUEUE_BYTES, Quirks};
use crate::process::Process;

/// The driver keeps the higher ones for itself.
const VPIDS: u8 = 251;
/// How long the driver holds back the number of a port that was closed with memory registered.
const HOLD: Duration = Duration::from_millis(100);
/// Nodes below this are for processes that ask for one.
const FIRST_FREE_NODE: u16 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PortId {
    pub(crate) fabric: u64,
    pub(crate) node: u16,
    pub(crate) vpid: u8,
}

#[derive(Debug)]
pub(crate) struct Port {
    process: Process,
    pages: Pages,
    /// The address in the process and the length of each region, by its network address.
    regions: BTreeMap<u64, (u64, u64)>,
    page_limit: u64,
    notified: usize,
    pub(crate) delay: Duration,
    pub(crate) reports_errors: bool,
    pub(crate) commands_left: u64,
}

#[derive(Debug)]
pub(crate) struct Fabric {
    ports: BTreeMap<PortId, Port>,
    held: Vec<(PortId, Instant)>,
    opened: u16,
    /// The first thing that a program did which an adapter would not survive.
    misuse: Option<String>,
}

pub(crate) fn fabric() -> MutexGuard<'static, Fabric> {
    static FABRIC: Mutex<Fabric> =
        Mutex::new(Fabric { ports: BTreeMap::new(), held: Vec::new(), opened: 0, misuse: None });
    FABRIC.lock().expect("the device has failed")
}

impl Fabric {
    pub(crate) fn open(
        &mut self,
        process: Process,
        file: u64,
        quirks: Quirks,
    ) -> io::Result<PortId> {
        let [node, fabric, delay, errors, cut, pages] = quirks;
        self.opened = (self.opened + 1) % 60_000;
        let node = if node == 0 { FIRST_FREE_NODE + self.opened } else { node as u16 };
        self.held.retain(|(_, since)| since.elapsed() < HOLD);
        let is_free =
            |id: &_| !self.ports.contains_key(id) && self.held.iter().all(|it| it.0 != *id);
        let id = (0..VPIDS).map(|vpid| PortId { fabric, node, vpid }).find(is_free);
        let id = id.ok_or(io::ErrorKind::ResourceBusy)?;
        let limit = |value| if value == 0 { u64::MAX } else { value };
        let port = Port {
            process,
            pages: Pages::map(&process.file(file)?)?,
            regions: BTreeMap::new(),
            page_limit: limit(pages),
            notified: 0,
            delay: Duration::from_millis(delay),
            reports_errors: errors != 0,
            commands_left: limit(cut),
        };
        self.ports.insert(id, port);
        Ok(id)
    }

    pub(crate) fn close(&mut self, id: PortId) {
        if self.ports.remove(&id).is_some_and(|port| !port.regions.is_empty()) {
            self.held.push((id, Instant::now()));
        }
    }

    pub(crate) fn port(&mut self, id: PortId) -> Option<&mut Port> {
        self.ports.get_mut(&id)
    }

    pub(crate) fn register(&mut self, id: PortId, address: u64, len: u64) -> Option<u64> {
        let port = self.port(id)?;
        let locked = port.regions.values().map(|region| region.1).sum::<u64>() + len;
        if len == 0 || locked / PAGE as u64 > port.page_limit {
            return None;
        }
        let mut start = 0;
        for (&taken, &(_, taken_len)) in &port.regions {
            if taken - start >= len {
                break;
            }
            start = taken + taken_len;
        }
        port.regions.insert(start, (address, len));
        Some(start)
    }

    pub(crate) fn unregister(&mut self, id: PortId, start: u64) -> Option<()> {
        self.port(id)?.regions.remove(&start).map(drop)
    }

    pub(crate) fn read(&self, id: PortId, at: u64, len: u64) -> Option<Vec<u8>> {
        let (process, address) = self.translate(id, at, len)?;
        process.read(address, len)
    }

    pub(crate) fn write(&self, id: PortId, at: u64, bytes: &[u8]) -> Option<()> {
        let (process, address) = self.translate(id, at, bytes.len() as u64)?;
        process.write(address, bytes)
    }

    fn translate(&self, id: PortId, at: u64, len: u64) -> Option<(Process, u64)> {
        let port = self.ports.get(&id)?;
        let (start, (address, size)) = port.regions.range(..=at).next_back()?;
        ((at - start).checked_add(len)? <= *size).then(|| (port.process, address + (at - start)))
    }

    /// The second word is never 0, and makes the entry valid until the process clears it.
    pub(crate) fn notify(&mut self, id: PortId, [first, second]: [u64; 2]) {
        let Some(port) = self.port(id) else { return };
        let at = QUEUE_AT + port.notified * 16 % QUEUE_BYTES;
        if port.pages.word(at + 8).load(Acquire) != 0 {
            return self.misused(format!("the notification queue of {id:?} overflowed"));
        }
        port.pages.word(at).store(first, Relaxed);
        port.pages.word(at + 8).store(second, Release);
        port.notified += 1;
    }

    pub(crate) fn misused(&mut self, how: String) {
        self.misuse.get_or_insert(how);
    }

    pub(crate) fn verdict(&mut self) -> io::Result<()> {
        self.misuse.take().map_or(Ok(()), |how| Err(io::Error::other(how)))
    }
}
