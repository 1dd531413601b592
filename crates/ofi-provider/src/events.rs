//! Event queues. They belong to a fabric rather than a domain, so each has a lock of its own.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::state::Bell;

#[derive(Debug)]
enum Event {
    Plain { kind: u32, bytes: Vec<u8> },
    Failed { entry: fi_eq_entry, code: Errno },
}

#[derive(Debug)]
pub(crate) struct Events {
    queue: Mutex<VecDeque<Event>>,
    /// Readable while the queue has an entry.
    pub(crate) bell: Bell,
}

impl Events {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { queue: Mutex::default(), bell: Bell::new()? })
    }

    pub(crate) fn write(&self, kind: u32, bytes: Vec<u8>) {
        self.push(Event::Plain { kind, bytes });
    }

    pub(crate) fn report(&self, kind: u32, fi_eq_entry { fid, context, data }: fi_eq_entry) {
        self.write(kind, [fid.to_ne_bytes(), context.to_ne_bytes(), data.to_ne_bytes()].concat());
    }

    pub(crate) fn report_failure(&self, entry: fi_eq_entry, code: Errno) {
        self.push(Event::Failed { entry, code });
    }

    /// The oldest event's kind and bytes, if it is no error and has at most `room` bytes.
    pub(crate) fn read(&self, room: usize, peek: bool) -> Result<(u32, Vec<u8>)> {
        self.take(peek, |event| match event {
            Event::Plain { kind, bytes } => {
                require(bytes.len() <= room, FI_ETOOSMALL).map(|()| (*kind, bytes.clone()))
            }
            Event::Failed { .. } => Err(Errno(FI_EAVAIL)),
        })
    }

    pub(crate) fn read_failure(&self, peek: bool) -> Result<(fi_eq_entry, Errno)> {
        self.take(peek, |event| match *event {
            Event::Plain { .. } => Err(Errno(FI_EAGAIN)),
            Event::Failed { entry, code } => Ok((entry, code)),
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    fn push(&self, event: Event) {
        let mut queue = self.lock();
        queue.push_back(event);
        self.bell.ring();
    }

    fn take<T>(&self, peek: bool, accept: impl FnOnce(&Event) -> Result<T>) -> Result<T> {
        let mut queue = self.lock();
        let taken = accept(queue.front().ok_or(Errno(FI_EAGAIN))?)?;
        if !peek {
            queue.pop_front();
        }
        if queue.is_empty() {
            self.bell.silence();
        }
        Ok(taken)
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Event>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
