//! One completed access to a window at a time. Its owner makes no call meanwhile, unless the
//! transport needs it to.

use anyhow::{Result, ensure};
use tagwire::{Access, RemoteWindow, Tag, Window, WindowKey, WindowPath};

use super::contents::{Contents, Fresh, Memory};
use super::pair::Pair;
use super::workload::{Kind, Rounds, Style, Workload};

const SET_UP: Tag = Tag(2);
const OVER: Tag = Tag(3);
/// The least length of a window. Its last word is the one that is added to.
const WINDOW: usize = 8 << 20;
/// What a window holds where nobody has written.
const BLANK: u8 = 0x5a;

const PUT: Kind = Kind {
    name: "put",
    summary: "a write of N fresh bytes to a window",
    styles: &[Style::Blocking],
    shape: |size| (size, 1),
    is_ping_pong: false,
    prepare: |it, pair| prepare(Operation::Put, it, pair),
};

pub(super) const KINDS: &[Kind] = &[
    PUT,
    Kind {
        name: "get",
        summary: "a read of N bytes from a window",
        prepare: |it, pair| prepare(Operation::Get, it, pair),
        ..PUT
    },
    Kind {
        name: "fadd",
        summary: "an atomic fetch-and-add on a window; N is 8",
        prepare: |it, pair| prepare(Operation::FetchAdd, it, pair),
        ..PUT
    },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Put,
    Get,
    FetchAdd,
}

fn prepare(operation: Operation, workload: &Workload, pair: &mut Pair) -> Result<Box<dyn Rounds>> {
    let (size, peer) = (workload.size, pair.peer);
    ensure!(operation != Operation::FetchAdd || size == 8, "{workload}: only fadd:8 is measured");
    let mut buffer = Memory::new(size)?;
    if pair.leads {
        let key = WindowKey::from_bytes(&pair.endpoint.recv_vec((peer, SET_UP), 1024)?.1)?;
        let window = pair.endpoint.attach_window(peer, key, None)?;
        let is_served = match window.path() {
            WindowPath::Mapped => false,
            WindowPath::Adapter => operation == Operation::FetchAdd,
            _ => true,
        };
        pair.endpoint.send(peer, SET_UP, &[u8::from(is_served)])?;
        return Ok(Box::new(Initiator { operation, window, buffer, is_served, serial: 0 }));
    }
    let len = WINDOW.max(size.next_multiple_of(8) + 8);
    let window = pair.endpoint.allocate_window(len, Access::READ_WRITE)?;
    buffer.fill(BLANK);
    window.write(0, &buffer)?;
    pair.endpoint.send(peer, SET_UP, &window.key().to_bytes())?;
    let mut is_served = [0u8];
    pair.endpoint.recv((peer, SET_UP), &mut is_served)?;
    Ok(Box::new(Owner { operation, window, buffer, is_served: is_served != [0], serial: 0 }))
}

struct Initiator {
    operation: Operation,
    window: RemoteWindow,
    buffer: Memory,
    is_served: bool,
    serial: u64,
}

impl Rounds for Initiator {
    fn run(&mut self, pair: &mut Pair, rounds: u64) -> Result<()> {
        let (endpoint, peer, buffer) = (&mut pair.endpoint, pair.peer, &mut self.buffer[..]);
        let (window, serials) = (&self.window, self.serial..self.serial + rounds);
        match self.operation {
            Operation::Put => {
                for serial in serials {
                    Fresh::write(serial + 1, buffer);
                    endpoint.write(peer, window.at(0), buffer)?;
                }
            }
            Operation::Get => {
                for _ in serials {
                    buffer[0] = !BLANK;
                    endpoint.read(peer, window.at(0), buffer)?;
                    let start = &buffer[..buffer.len().min(8)];
                    ensure!(start.iter().all(|&byte| byte == BLANK), "a read is wrong");
                }
            }
            Operation::FetchAdd => {
                for serial in serials {
                    let old = endpoint.fetch_add(peer, window.at(window.len() - 8), 1u64)?;
                    ensure!(old == serial, "addition {serial} fetched {old}");
                }
            }
        }
        self.serial += rounds;
        if self.is_served {
            endpoint.send::<u8>(peer, OVER, &[])?;
        }
        Ok(())
    }
}

struct Owner {
    operation: Operation,
    window: Window,
    buffer: Memory,
    is_served: bool,
    serial: u64,
}

impl Rounds for Owner {
    fn run(&mut self, pair: &mut Pair, rounds: u64) -> Result<()> {
        self.serial += rounds;
        if self.is_served {
            pair.complete(|scope| scope.recv::<u8>(OVER, &mut []).map(drop))?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, _: &mut Pair) -> Result<()> {
        self.window.read(0, &mut self.buffer)?;
        Fresh::check(
            if self.operation == Operation::Put { self.serial } else { BLANK.into() },
            &self.buffer,
        )
    }
}
