//! The checked traffic with one peer: numbered messages, and a cycle of write, read and add.

use std::time::Instant;

use anyhow::{Result, ensure};
use fastrand::Rng;
use tagwire::{
    Access, AtomicOp, Completion, Endpoint, Error, ErrorKind, Level, OpId, OpKind, Peer, PeerState,
    RecvOptions, RegionId, Rejected, RemoteKey, SendOptions, Tag,
};
use tagwire_testkit::{check, pattern};

use crate::talk::{HANG, Life, Tally};

/// Messages under way in each direction.
const WINDOW: u64 = 8;
const LONGEST: usize = 3 << 20;
/// A region holds a count, and then the bytes that were last written.
const COUNT: usize = size_of::<u64>();
/// Marks the tag of the last message. Below it are the sender's life and a 32-bit number.
const LAST: u64 = 1 << 63;

/// Mostly short, so that there are many, with every path taken now and then.
fn length(seed: u64) -> usize {
    let mut random = Rng::with_seed(seed);
    let bound = match random.u8(..) {
        0..2 => LONGEST,
        2..8 => 512 << 10,
        8..64 => 20_000,
        _ => 128,
    };
    random.usize(..bound)
}

#[derive(Debug)]
pub(crate) struct Link {
    peer: Peer,
    own: Life,
    /// Both come with the peer's messages.
    pub(crate) theirs: Option<(Life, RemoteKey)>,
    region: RegionId,
    random: Rng,
    sends: Stream,
    receives: Stream,
    accesses: Stream,
    /// The seed of the bytes in the peer's region.
    written: u64,
    /// The number of the peer's last message, once that has come.
    last: Option<u64>,
    has_sent_last: bool,
}

#[derive(Debug)]
struct Stream {
    posted: u64,
    ended: u64,
    moved_at: Instant,
}

impl Stream {
    fn new() -> Self {
        Self { posted: 0, ended: 0, moved_at: Instant::now() }
    }

    fn pending(&self) -> u64 {
        self.posted - self.ended
    }

    /// Returns whether the operation was accepted.
    fn count(&mut self, posted: Result<OpId, impl Into<Error>>) -> Result<bool> {
        match posted.map_err(Into::into) {
            Ok(_) => self.posted += 1,
            Err(error) if is_loss(&error) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }
}

fn is_loss(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::PeerClosed)
}

impl Link {
    pub(crate) fn new(endpoint: &mut Endpoint, peer: Peer, own: Life, random: Rng) -> Result<Self> {
        Ok(Self {
            peer,
            own,
            theirs: None,
            region: endpoint.register(vec![0u64; 1 + LONGEST / COUNT], Access::READ_WRITE)?,
            random,
            sends: Stream::new(),
            receives: Stream::new(),
            accesses: Stream::new(),
            written: 0,
            last: None,
            has_sent_last: false,
        })
    }

    /// Posts what there is room for. While `is_draining`, that ends with the last message.
    pub(crate) fn post(&mut self, endpoint: &mut Endpoint, is_draining: bool) -> Result<()> {
        while self.receives.pending() < WINDOW {
            let wanted = RecvOptions::any_tag().source(self.peer).context(self.receives.posted);
            if !self.receives.count(endpoint.post_recv_vec(wanted, LONGEST))? {
                break;
            }
        }
        while !self.has_sent_last && self.sends.pending() < WINDOW {
            let number = u64::from(self.own.0) << 32 | u64::from(self.sends.posted as u32);
            let tag = if is_draining { number | LAST } else { number };
            let level = [Level::Reusable, Level::Delivered, Level::Matched][self.random.usize(..3)];
            let key = endpoint.key(self.region)?.to_bits();
            let options = SendOptions::tagged(Tag(tag)).level(level).data(key);
            if !self.sends.count(endpoint.post_send(
                self.peer,
                options,
                pattern(length(tag), tag),
            ))? {
                break;
            }
            self.has_sent_last = is_draining;
        }
        if let Some((_, key)) = self.theirs.filter(|_| !is_draining && self.accesses.pending() == 0)
        {
            let posted = self.post_access(endpoint, key);
            self.accesses.count(posted)?;
        }
        Ok(())
    }

    fn post_access(&mut self, endpoint: &mut Endpoint, key: RemoteKey) -> Result<OpId, Rejected> {
        match self.accesses.posted % 3 {
            0 => {
                self.written = self.random.u64(..);
                let bytes = pattern(length(self.written), self.written);
                endpoint.post_write(self.peer, (key, COUNT), bytes)
            }
            1 => endpoint.post_read(self.peer, (key, COUNT), vec![0u8; length(self.written)]),
            _ => endpoint.post_fetch_atomic(self.peer, key, AtomicOp::Sum, vec![1u64], vec![0]),
        }
    }

    pub(crate) fn check(&mut self, done: &Completion, tally: &mut Tally) -> Result<()> {
        let stream = match done.kind() {
            OpKind::Send => &mut self.sends,
            OpKind::Recv => &mut self.receives,
            _ => &mut self.accesses,
        };
        ensure!(stream.pending() > 0, "one completion too many: {done:?}");
        (stream.ended, stream.moved_at) = (stream.ended + 1, Instant::now());
        match (done.error(), done.kind()) {
            (Some(error), _) => ensure!(is_loss(error), "{done:?}"),
            (None, OpKind::Recv) => {
                self.check_message(done)?;
                tally.messages += 1;
                tally.bytes += done.len() as u64;
            }
            (None, OpKind::Read) => {
                ensure!(done.len() == length(self.written), "a short read: {done:?}");
                check(done.values()?, self.written);
                tally.accesses += 2;
                tally.bytes += 2 * done.len() as u64;
            }
            (None, OpKind::Atomic) => {
                let adds = (self.accesses.posted - 1) / 3;
                ensure!(done.values::<u64>()? == [adds], "an add was lost or repeated");
                tally.accesses += 1;
            }
            _ => {}
        }
        Ok(())
    }

    fn check_message(&mut self, done: &Completion) -> Result<()> {
        let Tag(tag) = done.tag().unwrap_or(Tag(0));
        ensure!(tag as u32 == done.context() as u32, "lost, repeated or out of order: {done:?}");
        ensure!(done.len() == length(tag), "a wrong length: {done:?}");
        check(done.values()?, tag);
        let sender =
            (Life(((tag & !LAST) >> 32) as u32), RemoteKey::from_bits(done.data().unwrap_or(0)));
        ensure!(*self.theirs.get_or_insert(sender) == sender, "from another process: {done:?}");
        self.last = self.last.or((tag & LAST != 0).then_some(done.context()));
        Ok(())
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.has_sent_last
            && self.sends.pending() + self.accesses.pending() == 0
            && self.last.is_some_and(|last| self.receives.ended == last + 1)
    }

    pub(crate) fn check_for_hang(&self, endpoint: &Endpoint) -> Result<()> {
        for stream in [&self.sends, &self.receives, &self.accesses] {
            let has_hung = stream.pending() > 0 && stream.moved_at.elapsed() > HANG;
            ensure!(!has_hung, "a hang: {self:#?} {:#?}", endpoint.pending());
        }
        Ok(())
    }

    /// Why the link was lost, once all its operations have ended.
    pub(crate) fn end(&self, endpoint: &Endpoint) -> Option<Error> {
        let pending = self.sends.pending() + self.receives.pending() + self.accesses.pending();
        match endpoint.peer_state(self.peer) {
            Ok(PeerState::Lost(cause)) if pending == 0 => Some(cause),
            _ => None,
        }
    }

    pub(crate) fn release(self, endpoint: &mut Endpoint) -> Result<()> {
        Ok(endpoint.deregister(self.region).map(drop)?)
    }
}
