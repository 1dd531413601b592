//! The sending half of a link: packing frames into messages, credits, and selective signalling.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use tagwire_transport::{Frame, LinkId};

use crate::sys::{Buffer, CHAIN, Channel, Completions, Device, Inbox, Pair, Pool, Request};
use crate::wire::{self, MAX_WINDOW, PREFIX_BYTES};

const QUEUE_DEPTH: u32 = 128;
const SIGNAL_EVERY: u32 = 32;
const COMPLETIONS: i32 = 8192;

/// What the outboxes of all links share.
#[derive(Debug)]
pub(crate) struct Sends {
    pub(crate) completions: Arc<Completions>,
    pool: Pool,
    /// Requests not known to be complete. If its pair fails, each takes an entry of the completion
    /// queue, signalled or not.
    pub(crate) outstanding: u32,
    capacity: u32,
}

impl Sends {
    pub(crate) fn new(device: &Arc<Device>, channel: &Arc<Channel>) -> io::Result<Self> {
        let capacity = COMPLETIONS.min(device.limits.max_cqe) as u32;
        let completions = Completions::new(device, capacity, Some(channel))?;
        Ok(Self { completions, pool: Pool::new(device)?, outstanding: 0, capacity })
    }
}

/// A message that has not been posted.
#[derive(Debug)]
struct Staged {
    buffer: Buffer,
    /// How many of its frames the caller waits to see depart.
    queued: u32,
}

#[derive(Debug)]
pub(crate) struct Outbox {
    pub(crate) pair: Pair,
    link: LinkId,
    /// The peer's name for the link.
    peer_link: LinkId,
    window: u8,
    credits: u8,
    /// The peer's messages that we have consumed and not yet returned credit for.
    owed: u8,
    own_window: u8,
    staged: VecDeque<Staged>,
    /// Buffers that the adapter reads, each with the number of its request.
    in_flight: VecDeque<(u32, Buffer)>,
    /// The numbers of the last request that was posted, signalled and completed. They wrap.
    posted: u32,
    signalled: u32,
    completed: u32,
    wants_probe: bool,
    /// Queued frames that have departed and that the caller has not been told of.
    pub(crate) departed: usize,
    pub(crate) requests: u64,
    pub(crate) doorbells: u64,
}

impl Outbox {
    pub(crate) fn new(
        link: LinkId,
        own_window: u8,
        sends: &Sends,
        inbox: &Inbox,
        receives: &Arc<Completions>,
    ) -> io::Result<Self> {
        Ok(Self {
            pair: Pair::for_frames(&sends.completions, QUEUE_DEPTH, inbox, receives)?,
            link,
            peer_link: link,
            window: 0,
            credits: 0,
            owed: 0,
            own_window,
            staged: VecDeque::with_capacity(CHAIN),
            in_flight: VecDeque::with_capacity(MAX_WINDOW.into()),
            posted: 0,
            signalled: 0,
            completed: 0,
            wants_probe: false,
            departed: 0,
            requests: 0,
            doorbells: 0,
        })
    }

    pub(crate) fn open(&mut self, peer_link: LinkId, window: u8) {
        (self.peer_link, self.window, self.credits) = (peer_link, window, window);
    }

    /// Accounts for a message from the peer. Returns whether it kept to the rules.
    #[inline]
    pub(crate) fn note_arrival(&mut self, returned: u8, costs_credit: bool) -> bool {
        self.credits = self.credits.saturating_add(returned);
        self.owed = self.owed.saturating_add(costs_credit.into());
        self.credits <= self.window && self.owed <= self.own_window
    }

    /// Whether [`Outbox::stage`] would take a frame with a body of `len` bytes.
    pub(crate) fn has_room(&self, len: usize, sends: &Sends) -> bool {
        self.last_has_room(len) || self.may_take_buffer(sends)
    }

    #[inline]
    fn last_has_room(&self, len: usize) -> bool {
        self.staged.back().is_some_and(|last| last.buffer.room() >= PREFIX_BYTES + len)
    }

    /// Without credit a link fills one buffer, so that a backlog leaves in large messages. Peers
    /// that do not poll must not empty the pool, so its last buffers go one to a link with credit.
    #[inline]
    fn may_take_buffer(&self, sends: &Sends) -> bool {
        if self.credits == 0 {
            return self.staged.is_empty() && sends.pool.has_plenty();
        }
        if sends.pool.is_short() {
            return self.staged.is_empty() && self.in_flight.is_empty() && sends.pool.has_any();
        }
        self.staged.len() < CHAIN.min(self.credits.into())
    }

    /// Copies a frame, whose body is at most [`wire::MAX_BODY`], behind the others if there is room.
    #[inline]
    pub(crate) fn stage(&mut self, frame: &Frame<'_>, sends: &mut Sends) -> bool {
        if !self.last_has_room(frame.body_len()) {
            let buffer = if self.may_take_buffer(sends) { sends.pool.take() } else { None };
            let Some(buffer) = buffer else { return false };
            self.staged.push_back(Staged { buffer, queued: 0 });
        }
        let Some(Staged { buffer, .. }) = self.staged.back_mut() else { return false };
        buffer.append(wire::prefix(frame.header, frame.body_len())[..].into());
        buffer.append(frame.bytes.into());
        buffer.append(frame.lent);
        true
    }

    /// Has the frame that was staged last counted in `departed` once it is posted.
    #[inline]
    pub(crate) fn count_last(&mut self) {
        match self.staged.back_mut() {
            Some(last) => last.queued += 1,
            None => self.departed += 1,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.staged.is_empty()
    }

    #[inline]
    pub(crate) fn has_credit(&self) -> bool {
        self.credits > 0
    }

    /// Whether there is something to post that does not wait for the peer.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.has_credit() && !self.is_empty() || self.owes_much() || self.wants_probe
    }

    #[inline]
    fn owes_much(&self) -> bool {
        self.owed >= self.own_window / 2
    }

    /// Asks the peer's adapter for a sign of life, with the next post.
    pub(crate) fn probe(&mut self) {
        self.wants_probe = true;
    }

    /// Whether the peer's adapter has acknowledged everything. If not, sees that we will learn it.
    pub(crate) fn settle(&mut self) -> bool {
        self.wants_probe |= self.is_empty() && self.signalled != self.posted;
        self.is_empty() && self.completed == self.posted
    }

    /// Posts what it can. After an error the outbox is of no use.
    #[inline]
    pub(crate) fn post(&mut self, sends: &mut Sends) -> io::Result<()> {
        let count = self.staged.len().min(self.credits.into()).min(self.room(sends));
        if count > 0 {
            self.post_staged(count, sends)?;
        }
        if self.owes_much() || self.wants_probe { self.post_empty(sends) } else { Ok(()) }
    }

    #[inline]
    fn room(&self, sends: &Sends) -> usize {
        let own = QUEUE_DEPTH - self.posted.wrapping_sub(self.completed);
        own.min(sends.capacity - sends.outstanding) as usize
    }

    #[inline]
    fn post_staged(&mut self, count: usize, sends: &mut Sends) -> io::Result<()> {
        let max_inline = self.pair.max_inline;
        let is_inline = |staged: &Staged| staged.buffer.len() <= max_inline;
        // A buffer that the adapter reads returns to the pool only with a completion.
        let lends = !self.staged.iter().take(count).all(is_inline);
        let (first, owed) = (self.posted.wrapping_add(1), std::mem::take(&mut self.owed));
        let signals = self.advance(count as u32, lends, sends);
        self.pair.post(count, |at| {
            let staged = &self.staged[at];
            let immediate = wire::immediate(self.peer_link, if at == 0 { owed } else { 0 });
            Request::send(Some(&staged.buffer), immediate, is_inline(staged))
                .named(self.name(first.wrapping_add(at as u32)), signals && at + 1 == count)
        })?;
        self.credits -= count as u8;
        for staged in self.staged.drain(..count) {
            self.departed += staged.queued as usize;
            if is_inline(&staged) {
                sends.pool.give(staged.buffer);
            } else {
                self.in_flight.push_back((self.posted, staged.buffer));
            }
        }
        Ok(())
    }

    /// Returns credits that found no traffic to ride on, or probes.
    #[cold]
    fn post_empty(&mut self, sends: &mut Sends) -> io::Result<()> {
        if self.room(sends) == 0 {
            return Ok(());
        }
        let request = if self.owes_much() {
            let owed = std::mem::take(&mut self.owed);
            Request::send(None, wire::immediate(self.peer_link, owed), false)
        } else {
            Request::probe()
        };
        let probes = std::mem::take(&mut self.wants_probe);
        let signals = self.advance(1, probes, sends);
        self.pair.post(1, |_| request.named(self.name(self.posted), signals))
    }

    /// Accounts for a chain of requests, and says whether its last is to be signalled.
    #[inline]
    fn advance(&mut self, count: u32, must_signal: bool, sends: &mut Sends) -> bool {
        self.posted = self.posted.wrapping_add(count);
        sends.outstanding += count;
        self.requests += u64::from(count);
        self.doorbells += 1;
        // The unsignalled requests of idle links must not come to fill the completion queue.
        let signals = must_signal
            || self.posted.wrapping_sub(self.signalled) >= SIGNAL_EVERY
            || sends.outstanding > sends.capacity / 2;
        if signals {
            self.signalled = self.posted;
        }
        signals
    }

    #[inline]
    fn name(&self, number: u32) -> u64 {
        u64::from(self.link.0) << 32 | u64::from(number)
    }

    /// Request `number` has completed, and so have all before it.
    #[inline]
    pub(crate) fn complete(&mut self, number: u32, sends: &mut Sends) {
        sends.outstanding -= number.wrapping_sub(self.completed);
        self.completed = number;
        while self.in_flight.front().is_some_and(|(last, _)| number.wrapping_sub(*last) as i32 >= 0)
            && let Some((_, buffer)) = self.in_flight.pop_front()
        {
            sends.pool.give(buffer);
        }
    }

    /// Stops the pair and gives the buffers back.
    pub(crate) fn halt(&mut self, sends: &mut Sends) {
        self.pair.halt();
        self.in_flight.drain(..).for_each(|(_, buffer)| sends.pool.give(buffer));
        self.staged.drain(..).for_each(|staged| sends.pool.give(staged.buffer));
    }

    /// Destroys the halted pair, once the completion queues hold nothing of it.
    pub(crate) fn destroy(self, sends: &mut Sends) {
        sends.outstanding -= self.posted.wrapping_sub(self.completed);
    }
}
