//! The adapter's part: puts, gets and their notifications.

use std::thread;
use std::time::Duration;

use crate::fabric::{Fabric, PortId, fabric};

const GET: u64 = 0;
const PUT: u64 = 2;
const NOTIFICATION_PUT: u64 = 5;
const GET_RESPONSE: u64 = 10;

/// The units that a command passes. Each has a bit among the notifications and among the errors.
const REQUESTER: u64 = 1;
const RESPONDER: u64 = 2;
const COMPLETER: u64 = 4;

/// A longer transfer goes in fragments, and its notification describes only the last.
const MTU: u64 = 512;

#[derive(Clone, Copy, Debug)]
struct Command {
    from: PortId,
    to: PortId,
    /// The units that are to notify.
    units: u64,
    len: u64,
    read_at: u64,
    write_at: u64,
}

/// A get that has been accepted, and cannot be called back.
#[derive(Debug)]
pub(crate) struct Get {
    command: Command,
    delay: Duration,
    reports_errors: bool,
}

/// Carries out a put, or returns a get.
pub(crate) fn accept(from: PortId, [head, read_at, write_at]: [u64; 3]) -> Option<Get> {
    let field = |at: u32, bits: u32| head >> at & ((1 << bits) - 1);
    let to = PortId { node: field(16, 16) as u16, vpid: field(8, 8) as u8, ..from };
    let (units, len) = (field(32, 3), field(40, 23) + 1);
    let command = Command { from, to, units, len, read_at, write_at };
    let mut fabric = fabric();
    let port = fabric.port(from)?;
    port.commands_left = port.commands_left.checked_sub(1)?;
    let (delay, reports_errors) = (port.delay, port.reports_errors);
    match (field(0, 2), field(2, 4), field(35, 4)) {
        (3, GET, 0) => {
            command.notify(&mut fabric, REQUESTER, GET, write_at);
            // Short ones overtake, so that no test passes by the order of gets.
            let delay = if len > MTU { delay } else { Duration::ZERO };
            return Some(Get { command, delay, reports_errors });
        }
        (3, PUT, 0) => command.put(&mut fabric),
        (3, NOTIFICATION_PUT, 0) => {
            for unit in [REQUESTER, COMPLETER].into_iter().filter(|unit| units & unit != 0) {
                let (here, there) = if unit == REQUESTER { (from, to) } else { (to, from) };
                let class = field(40, 8);
                fabric.notify(here, [read_at, describe(there, unit, NOTIFICATION_PUT) | class]);
            }
        }
        _ => fabric.misused(format!("the command {head:#x} is not emulated")),
    }
    None
}

impl Command {
    fn put(self, fabric: &mut Fabric) {
        // Its process may have died meanwhile.
        let Some(bytes) = fabric.read(self.from, self.read_at, self.len) else { return };
        self.notify(fabric, REQUESTER, PUT, self.read_at);
        if fabric.write(self.to, self.write_at, &bytes).is_some() {
            self.notify(fabric, COMPLETER, PUT, self.write_at);
        }
    }

    fn notify(self, fabric: &mut Fabric, unit: u64, kind: u64, start: u64) {
        if self.units & unit != 0 {
            let is_ours = unit == REQUESTER || kind == GET_RESPONSE;
            let (here, there) = if is_ours { (self.from, self.to) } else { (self.to, self.from) };
            let last = (self.len - 1) / MTU * MTU;
            fabric
                .notify(here, [start + last, describe(there, unit, kind) | (self.len - last - 1)]);
        }
    }
}

impl Get {
    pub(crate) fn run(self) {
        if self.delay.is_zero() { self.travel() } else { drop(thread::spawn(|| self.travel())) }
    }

    /// Each address is translated only when the request or the response gets there.
    fn travel(self) {
        let Command { from, to, len, read_at, write_at, .. } = self.command;
        thread::sleep(self.delay);
        let Some(bytes) = fabric().read(to, read_at, len) else {
            if self.reports_errors {
                let failure = RESPONDER << 61 | describe(to, COMPLETER, GET_RESPONSE) | (len - 1);
                fabric().notify(from, [write_at, failure]);
            }
            return;
        };
        self.command.notify(&mut fabric(), RESPONDER, GET, read_at);
        thread::sleep(self.delay);
        let mut fabric = fabric();
        if fabric.write(from, write_at, &bytes).is_some() {
            self.command.notify(&mut fabric, COMPLETER, GET_RESPONSE, write_at);
        }
    }
}

/// A notification's second word, but for its length.
fn describe(other: PortId, unit: u64, kind: u64) -> u64 {
    const TRANSLATED: u64 = 4;
    let other = u64::from(other.node) << 32 | u64::from(other.vpid) << 23;
    TRANSLATED << 55 | kind << 51 | unit << 48 | other
}
