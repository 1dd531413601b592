//! Shares the process's one endpoint among all transports and threads.
//!
//! Whoever polls takes every completion: packets go to their transport's mailbox, and other
//! outcomes wait in their slot. The hub owns each of its buffers for as long as the library has it.

use std::collections::HashMap;
use std::mem;
use std::sync::OnceLock;

use slab::Slab;
use tagwire_transport::{ForkGuard, LinkId, SetupError, Span, SpanMut, View};

use crate::Api;
use crate::budget::Budget;
use crate::greeting::{Process, Route};
use crate::legacy;
use crate::library::{Address, Completion, Library, Request};
use crate::lock::{Guard, Lock};
use crate::probe::{Site, host_id};
use crate::wire::{BULK, CHANNEL_MASK, PACKET};

/// A longer burst waits in the library's own buffers, at the cost of a copy.
const POSTED_BUFFERS: usize = 32;
const MOST_SPARE_BUFFERS: usize = 128;
const COMPLETIONS_PER_POLL: usize = 128;
/// A poll of the library costs a fraction of a progress call, so an idle one makes several.
const IDLE_POLLS: usize = 8;
/// A channel is an index below a serial number, which stops late packets reaching a later link.
const INDEX_BITS: u32 = 22;

/// The endpoint, and what never changes about it.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) site: Site,
    pub(crate) process: Process,
    fork: ForkGuard,
    hub: Lock<Hub>,
}

#[derive(Debug)]
pub(crate) struct Hub {
    pub(crate) budget: Budget,
    library: Library,
    slots: Slab<Slot>,
    posted: usize,
    /// Whether the last glance found nothing.
    was_quiet: bool,
    spare: Vec<Vec<u8>>,
    mailboxes: Slab<Vec<Packet>>,
    channels: Slab<Channel>,
    /// The run and the address behind each connected endpoint id.
    peers: HashMap<u64, (u64, Address)>,
    serial: u64,
}

#[derive(Debug)]
pub(crate) struct Packet {
    pub(crate) link: LinkId,
    pub(crate) tag: u64,
    pub(crate) bytes: Vec<u8>,
}

/// What [`Hub::glance`] saw.
pub(crate) enum Glance {
    Nothing,
    /// One completion, which may have been a packet for the caller.
    Packet,
    /// Something that takes [`Hub::progress`].
    More,
}

/// A send or receive. Give it back through [`Hub::release`].
#[derive(Debug)]
#[must_use]
pub(crate) struct Operation(usize);

#[derive(Debug)]
pub(crate) struct Mailbox(usize);

#[derive(Clone, Copy, Debug)]
struct Channel {
    name: u64,
    mailbox: usize,
    link: LinkId,
}

#[derive(Debug)]
enum Slot {
    Pooled(Vec<u8>),
    Running { receive: Option<Request>, buffer: Option<Vec<u8>>, released: bool },
    Done(Option<usize>),
}

impl Shared {
    /// Opens the endpoint on the first call that gets as far as the library, and keeps the outcome.
    pub(crate) fn get(api: Api) -> Result<&'static Self, SetupError> {
        static SHARED: OnceLock<Result<Shared, SetupError>> = OnceLock::new();
        let shared = match SHARED.get() {
            Some(shared) => shared,
            None => {
                let (site, host) = (Site::survey(api)?, host_id()?);
                SHARED.get_or_init(|| Self::open(site, host))
            }
        };
        match shared {
            Err(error) => Err(error.clone()),
            Ok(shared) if shared.site.api != api => Err(SetupError::new(format!(
                "this process uses {} already, and cannot use {api} as well",
                shared.site.api
            ))),
            Ok(shared) if shared.is_inherited() => Err(SetupError::new(format!(
                "{api} was started before this process was forked; fork first, or exec"
            ))),
            Ok(shared) => Ok(shared),
        }
    }

    fn open(site: Site, host: [u8; 16]) -> Result<Self, SetupError> {
        let random = || {
            getrandom::u64().map_err(|error| SetupError::new(format!("no random bytes: {error}")))
        };
        let (run, serial, library) = (random()?, random()?, Library::open(&site)?);
        let process = Process { endpoint: library.id, run, host };
        let hub = Hub {
            budget: Budget::new(),
            library,
            slots: Slab::new(),
            posted: 0,
            was_quiet: false,
            spare: Vec::new(),
            mailboxes: Slab::new(),
            channels: Slab::new(),
            peers: HashMap::new(),
            serial,
        };
        Ok(Self { site, process, fork: ForkGuard::new(), hub: Lock::new(hub) })
    }

    /// A forked child must not touch the hub: its queue is the parent's, and its lock may be held.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.fork.is_inherited()
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, Hub> {
        self.hub.lock()
    }
}

/// The caller's mailbox, and where its packets go instead.
pub(crate) type Own<'a> = Option<(&'a Mailbox, &'a mut Vec<Packet>)>;

impl Hub {
    pub(crate) fn open_mailbox(&mut self) -> Mailbox {
        Mailbox(self.mailboxes.insert(Vec::new()))
    }

    pub(crate) fn close_mailbox(&mut self, mailbox: Mailbox) {
        self.mailboxes.remove(mailbox.0);
    }

    pub(crate) fn open_channel(&mut self, mailbox: &Mailbox, link: LinkId) -> Option<u64> {
        let index = self.channels.vacant_key();
        if index >> INDEX_BITS != 0 {
            return None;
        }
        let name = (self.serial() << INDEX_BITS | index as u64) & CHANNEL_MASK;
        self.channels.insert(Channel { name, mailbox: mailbox.0, link });
        Some(name)
    }

    pub(crate) fn close_channel(&mut self, name: u64) {
        self.channels.remove(channel_index(name));
    }

    /// A number that was not given out before.
    pub(crate) fn serial(&mut self) -> u64 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    /// The address of `peer`, if any link has connected to it.
    pub(crate) fn address(&self, peer: &Process) -> Result<Option<Address>, String> {
        match self.peers.get(&peer.endpoint) {
            Some((run, _)) if *run != peer.run => Err("the peer has the endpoint id of an \
                earlier peer, which the library cannot forget; use another transport for it"
                .into()),
            known => Ok(known.map(|(_, address)| *address)),
        }
    }

    /// Blocks until `peer` has polled, or for two seconds and then returns `None`.
    pub(crate) fn connect(&mut self, peer: &Process) -> Result<Option<Address>, String> {
        if let Some(address) = self.address(peer)? {
            return Ok(Some(address));
        }
        let address = self.library.connect(peer.endpoint)?;
        self.peers.extend(address.map(|address| (peer.endpoint, (peer.run, address))));
        Ok(address)
    }

    /// An empty buffer with room for a packet.
    #[inline]
    pub(crate) fn buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_else(|| Vec::with_capacity(PACKET))
    }

    #[inline]
    pub(crate) fn recycle(&mut self, mut buffer: Vec<u8>) {
        if self.spare.len() < MOST_SPARE_BUFFERS && buffer.capacity() >= PACKET {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    #[inline]
    pub(crate) fn recycle_all(&mut self, buffers: &mut Vec<Vec<u8>>) {
        while let Some(buffer) = buffers.pop() {
            self.recycle(buffer);
        }
    }

    /// Sends `buffer[skip..]` and leaves `buffer` empty. Without an operation, it has gone.
    #[inline]
    pub(crate) fn send_packet(
        &mut self,
        (route, to): (Route, Address),
        tag: u64,
        buffer: &mut Vec<u8>,
        skip: usize,
    ) -> Result<Option<Operation>, String> {
        if route == Route::SharedMemory {
            self.library.send(to, tag, buffer[skip..].into())?;
            buffer.clear();
            return Ok(None);
        }
        let (buffer, index) = (mem::replace(buffer, self.buffer()), self.slots.vacant_key());
        // SAFETY: the slot keeps the buffer until the request completes.
        let started = unsafe { self.library.start_send(to, tag, buffer[skip..].into(), index) };
        self.occupy(started.map(|_| None), Some(buffer)).map(Some)
    }

    /// Sends lent memory. Without an operation, it has gone.
    pub(crate) fn send_piece(
        &mut self,
        (route, to): (Route, Address),
        tag: u64,
        bytes: Span,
    ) -> Result<Option<Operation>, String> {
        if route == Route::SharedMemory {
            return self.library.send(to, tag, bytes).map(|()| None);
        }
        let index = self.slots.vacant_key();
        // SAFETY: the span is lent until its offer ends, and that waits for the operation, or
        // until the peer has been gone for `LAST_PACKET`.
        let started = unsafe { self.library.start_send(to, tag, bytes, index) };
        self.occupy(started.map(|_| None), None).map(Some)
    }

    /// Sends a few bytes whose departure nobody waits for.
    pub(crate) fn send_signal(
        &mut self,
        to: (Route, Address),
        tag: u64,
        bytes: &[u8],
    ) -> Result<(), String> {
        let mut buffer = self.buffer();
        View::from(bytes).append_to(&mut buffer);
        if let Some(operation) = self.send_packet(to, tag, &mut buffer, 0)? {
            self.release(operation);
        }
        self.recycle(buffer);
        Ok(())
    }

    /// Receives into lent memory.
    pub(crate) fn receive_piece(&mut self, tag: u64, into: SpanMut) -> Result<Operation, String> {
        let index = self.slots.vacant_key();
        // SAFETY: the span is lent until its pull ends, and that cancels the operation, or waits
        // for it or until the peer has been gone for `LAST_PACKET`.
        let started = unsafe { self.library.start_receive(tag, u64::MAX, into, index) };
        self.occupy(started.map(Some), None)
    }

    /// Whether `operation` was an unmatched receive, whose memory is now free.
    pub(crate) fn cancel(&mut self, operation: &Operation) -> bool {
        match self.slots[operation.0] {
            // SAFETY: a slot stops running as soon as its completion is taken.
            Slot::Running { receive: Some(request), .. } => unsafe { self.library.cancel(request) },
            _ => false,
        }
    }

    #[inline]
    pub(crate) fn is_done(&self, operation: &Operation) -> bool {
        matches!(self.slots[operation.0], Slot::Done(_))
    }

    /// Forgets an operation, finished or not. Returns the bytes that it moved, if it succeeded.
    pub(crate) fn release(&mut self, operation: Operation) -> Option<usize> {
        match &mut self.slots[operation.0] {
            Slot::Running { released, .. } => *released = true,
            &mut Slot::Done(len) => {
                self.slots.remove(operation.0);
                return len;
            }
            Slot::Pooled(_) => {}
        }
        None
    }

    /// Polls, and takes a bounded number of completions. Returns whether that was all of them.
    ///
    /// Ending on an empty poll also sends the replies that the library keeps for its next poll.
    pub(crate) fn progress(&mut self) -> bool {
        self.progress_into(None)
    }

    /// Like [`Self::progress`], and moves one mailbox's packets, old and new, to the caller.
    #[inline]
    pub(crate) fn progress_into(&mut self, mut own: Own<'_>) -> bool {
        own.iter_mut()
            .for_each(|(mailbox, packets)| packets.append(&mut self.mailboxes[mailbox.0]));
        self.restock();
        for _ in 0..COMPLETIONS_PER_POLL {
            let completion = self.library.next_completion();
            if legacy::has_arrivals() {
                let arrivals = legacy::take_arrivals().into_iter();
                arrivals.for_each(|(tag, bytes)| self.forward(tag, bytes, &mut own));
            }
            let Some(completion) = completion else { return true };
            self.complete(completion, &mut own);
            if self.posted == 0 {
                self.post_buffer();
            }
        }
        false
    }

    /// Polls a few times, for a caller that only waits. What comes after a lull is likely alone and
    /// awaited, so it is handed over without another poll.
    #[inline(always)]
    pub(crate) fn glance(&mut self, mailbox: &Mailbox, packets: &mut Vec<Packet>) -> Glance {
        if !self.mailboxes[mailbox.0].is_empty() {
            return Glance::More;
        }
        if self.posted < POSTED_BUFFERS {
            self.restock();
        }
        for poll in 0..IDLE_POLLS {
            if let Some(completion) = self.library.next_completion() {
                let is_awaited = mem::take(&mut self.was_quiet) | (poll > 0);
                self.complete(completion, &mut Some((mailbox, packets)));
                return if is_awaited { Glance::Packet } else { Glance::More };
            }
        }
        self.was_quiet = true;
        if legacy::has_arrivals() { Glance::More } else { Glance::Nothing }
    }

    /// Discards pieces whose receive was cancelled, so that their senders finish. A piece is sent
    /// only after its receive was posted, so every unmatched one is of that kind.
    pub(crate) fn discard_strays(&mut self) {
        for _ in 0..COMPLETIONS_PER_POLL {
            let Some(tag) = self.library.unexpected(BULK, BULK) else { return };
            if let Ok(operation) = self.receive_piece(tag, SpanMut::EMPTY) {
                self.release(operation);
            }
        }
    }

    /// Posting before a poll, and not when a buffer is used, keeps it off the path of a reply.
    #[inline(never)]
    fn restock(&mut self) {
        while self.posted < POSTED_BUFFERS && self.post_buffer() {}
    }

    fn post_buffer(&mut self) -> bool {
        let (mut buffer, index) = (self.buffer(), self.slots.vacant_key());
        // SAFETY: the buffer has that capacity, and the slot keeps it until the request completes.
        let started = unsafe {
            let into = SpanMut::from_raw(buffer.as_mut_ptr(), PACKET);
            self.library.start_receive(0, BULK, into, index)
        };
        if started.is_ok() {
            self.slots.insert(Slot::Pooled(buffer));
            self.posted += 1;
        }
        started.is_ok()
    }

    #[inline(always)]
    fn complete(&mut self, Completion { context: index, tag, len }: Completion, own: &mut Own<'_>) {
        match mem::replace(&mut self.slots[index], Slot::Done(len)) {
            Slot::Pooled(mut bytes) => {
                self.posted -= 1;
                // SAFETY: the library has written that many bytes, within the capacity.
                unsafe { bytes.set_len(len.unwrap_or(0).min(PACKET)) };
                // A packet that failed keeps only its channel, which makes its link fail.
                self.forward(if len.is_some() { tag } else { tag & CHANNEL_MASK }, bytes, own);
            }
            Slot::Running { buffer, released, .. } => {
                buffer.into_iter().for_each(|buffer| self.recycle(buffer));
                if !released {
                    return;
                }
            }
            Slot::Done(_) => unreachable!("a request completed twice"),
        }
        self.slots.remove(index);
    }

    #[inline(always)]
    fn forward(&mut self, tag: u64, bytes: Vec<u8>, own: &mut Own<'_>) {
        if let Some(channel) = self.channels.get(channel_index(tag))
            && channel.name == tag & CHANNEL_MASK
            && let Some(mail) = self.mailboxes.get_mut(channel.mailbox)
        {
            let mail = match own {
                Some((mailbox, packets)) if mailbox.0 == channel.mailbox => packets,
                _ => mail,
            };
            mail.push(Packet { link: channel.link, tag, bytes });
        } else {
            self.recycle(bytes);
        }
    }

    /// Takes the slot that was named to the library.
    fn occupy(
        &mut self,
        started: Result<Option<Request>, String>,
        buffer: Option<Vec<u8>>,
    ) -> Result<Operation, String> {
        // The library may have kept a request that it reported as failed, so the slot stays taken.
        let receive = started.as_ref().ok().copied().flatten();
        let index =
            self.slots.insert(Slot::Running { receive, buffer, released: started.is_err() });
        started.map(|_| Operation(index))
    }
}

#[inline]
fn channel_index(name: u64) -> usize {
    name as usize & ((1 << INDEX_BITS) - 1)
}
