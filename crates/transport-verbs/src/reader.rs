//! Pulls and accesses to windows, as RDMA reads and writes on a second queue pair.
//!
//! Reaching for a revoked offer or a freed window breaks that pair at both ends, and destroying it is the only way to
//! stop a read. So it is expendable: the ends make a new one and trade [`Control`] frames over the
//! link, and the pulls that were not to blame begin again.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use tagwire_transport::internal::OneSided;
use tagwire_transport::{LinkId, PullId, SpanMut};

use crate::sys::{
    Access, Buffer, CHAIN, Channel, Completions, Device, Pair, Path, Pool, Region, Request, Words,
};
use crate::wire::{Control, MESSAGE_BYTES, PairId, Remote, TICKETS, Terms};

/// Long enough to hide the cost of a request, short enough for `abandon` to wait for.
const CHUNK: u32 = 1 << 20;
const QUEUE_DEPTH: u32 = 32;
/// The most pulls, and the most reads, of all links together.
const CAPACITY: u16 = 1024;
/// A proof reads this much of the peer's tickets, which fills a packet of the largest MTU.
const PROOF_WORDS: u16 = 1024;
const _: () = assert!(PROOF_WORDS <= TICKETS);
const ATTEMPTS: u8 = 3;
/// More control frames than a correct peer can make us owe.
const MAX_CONTROLS: usize = 4;

/// What the readers of all links share.
#[derive(Debug)]
pub(crate) struct Reads {
    pub(crate) completions: Arc<Completions>,
    /// Where each pull's copy of its ticket lands. Reads whose data is of no use land behind them.
    stubs: Words,
    free_stubs: Vec<u16>,
    /// For short accesses to windows. Made by the first.
    bounce: Option<Pool>,
    chunk: usize,
    pairs_made: u32,
    pub(crate) outstanding: u32,
    /// Those of `outstanding` whose pair is gone. The completion queue may still hold them.
    pub(crate) orphaned: u32,
    /// Pulls to report, and whether each is complete.
    pub(crate) finished: Vec<(LinkId, PullId, bool)>,
}

impl Reads {
    pub(crate) fn new(
        device: &Arc<Device>,
        channel: &Arc<Channel>,
        max_message: u32,
    ) -> io::Result<Self> {
        Ok(Self {
            completions: Completions::new(device, CAPACITY.into(), Some(channel))?,
            stubs: Words::new(device, CAPACITY + PROOF_WORDS, Access::LocalWrite)?,
            free_stubs: (0..CAPACITY).collect(),
            bounce: None,
            chunk: max_message.clamp(1, CHUNK) as usize,
            pairs_made: 0,
            outstanding: 0,
            orphaned: 0,
            finished: Vec::new(),
        })
    }

    /// A registered buffer that stands in for `local`, which costs less than registering that.
    pub(crate) fn bounce(&mut self, device: &Arc<Device>, local: OneSided) -> Option<Landing> {
        if local.span().len() > MESSAGE_BYTES {
            return None;
        }
        if self.bounce.is_none() {
            self.bounce = Pool::new(device).ok();
        }
        let mut buffer = self.bounce.as_mut()?.take()?;
        if let OneSided::Write(source) = local {
            buffer.append(source);
        }
        Some(Landing::Bounce(buffer))
    }
}

/// The registration that a pull's local memory lies in.
#[derive(Debug)]
pub(crate) enum Landing {
    Pinned(Arc<Region>),
    /// Made for this pull, and held in place so that a pull does not allocate.
    Own(Region),
    /// The data passes through this.
    Bounce(Buffer),
}

impl Landing {
    fn region(&self) -> &Region {
        match self {
            Self::Pinned(region) => region,
            Self::Own(region) => region,
            Self::Bounce(buffer) => buffer.region(),
        }
    }
}

#[derive(Debug)]
struct Pull {
    id: PullId,
    remote: Remote,
    local: OneSided,
    region: Landing,
    /// For an offer: its terms, and where the copy of its ticket lands.
    check: Option<(Terms, u16)>,
    /// A request for each chunk. Then a read of the ticket, which for a write only ensures that the
    /// data has reached the peer's memory. A read from a window has none.
    reads: usize,
    posted: usize,
    completed: usize,
    attempts: u8,
    abandoned: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    /// Our pair awaits the number of the peer's.
    #[default]
    Made,
    /// The peer's pair may not be connected yet.
    Connected,
    Ready,
    /// One end could not make a pair, so data goes in frames for good.
    Stopped,
}

/// Whether a read has come back from the peer's adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Proof {
    #[default]
    Untried,
    Awaited,
    Passed,
    Failed,
}

#[derive(Debug, Default)]
pub(crate) struct Reader {
    // Declared first, so that reads stop before the pulls give up their regions.
    pair: Option<Pair>,
    link: LinkId,
    /// Tells this pair's completions from those of earlier ones.
    generation: u32,
    stage: Stage,
    pub(crate) proof: Proof,
    /// The way to the peer, and its table of tickets.
    peer: Option<(Path, Remote)>,
    /// In the order of their reads.
    pulls: VecDeque<Pull>,
    outstanding: u32,
    /// Frames that the link is to send for us.
    pub(crate) controls: VecDeque<Control>,
    pub(crate) requests: u64,
    pub(crate) doorbells: u64,
}

impl Reader {
    pub(crate) fn new(link: LinkId, reads: &mut Reads) -> io::Result<(Self, PairId)> {
        let mut reader = Self { link, ..Self::default() };
        let id = reader.make_pair(reads)?;
        Ok((reader, id))
    }

    fn make_pair(&mut self, reads: &mut Reads) -> io::Result<PairId> {
        reads.pairs_made = reads.pairs_made.wrapping_add(1);
        (self.generation, self.stage) = (reads.pairs_made, Stage::Made);
        Ok(self.pair.insert(Pair::for_reads(&reads.completions, QUEUE_DEPTH)?).id)
    }

    /// Connects the first pair. No link starts before both ends have done this.
    pub(crate) fn join(&mut self, path: Path, pair: PairId, tickets: Remote) -> io::Result<()> {
        self.peer = Some((path, tickets));
        self.connect(pair)?;
        let can_read = path.reads_issued > 0 && path.reads_served > 0;
        self.stage = if can_read { Stage::Ready } else { Stage::Stopped };
        Ok(())
    }

    /// Posts the read that proves the path, once there is room for its completion.
    pub(crate) fn begin_proof(&mut self, reads: &mut Reads) -> io::Result<()> {
        let (Stage::Ready, Some(pair), Some((_, tickets))) = (self.stage, &self.pair, self.peer)
        else {
            // One of the adapters cannot read at all.
            self.proof = Proof::Passed;
            return Ok(());
        };
        if reads.outstanding < CAPACITY.into() {
            let into = reads.stubs.span(CAPACITY, PROOF_WORDS);
            let read = Request::read(tickets, into, reads.stubs.region());
            pair.post(1, |_| read.named(self.name(), true))?;
            (self.proof, self.outstanding) = (Proof::Awaited, 1);
            reads.outstanding += 1;
        }
        Ok(())
    }

    /// The id of this pair's reads.
    fn name(&self) -> u64 {
        u64::from(self.link.0) << 32 | u64::from(self.generation)
    }

    fn connect(&mut self, peer: PairId) -> io::Result<()> {
        let (pair, (path, _)) =
            self.pair.as_ref().zip(self.peer.as_ref()).ok_or(io::ErrorKind::NotConnected)?;
        pair.connect(path, peer)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stage == Stage::Stopped
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.stage == Stage::Ready && self.pulls.back().is_some_and(|pull| pull.posted < pull.reads)
    }

    /// Queues a pull into memory that lies in `region`, unless there are too many.
    pub(crate) fn add(
        &mut self,
        id: PullId,
        terms: Terms,
        into: SpanMut,
        region: Landing,
        shared: &mut Reads,
    ) -> bool {
        let Some(stub) = shared.free_stubs.pop() else { return false };
        shared.stubs.get(stub).store(0, Relaxed);
        let reads = into.len().div_ceil(shared.chunk) + 1;
        let pull = Pull::new(id, terms.source, OneSided::Read(into), region, reads);
        self.pulls.push_back(Pull { check: Some((terms, stub)), ..pull });
        true
    }

    /// Queues an access to a window.
    pub(crate) fn add_access(
        &mut self,
        id: PullId,
        (remote, local): (Remote, OneSided),
        region: Landing,
        shared: &Reads,
    ) {
        let is_write = matches!(local, OneSided::Write(_));
        let reads = local.span().len().div_ceil(shared.chunk) + usize::from(is_write);
        self.pulls.push_back(Pull::new(id, remote, local, region, reads));
    }

    /// Posts as many reads as there is room for.
    pub(crate) fn post(&mut self, reads: &mut Reads) {
        if self.has_work() && self.try_post(reads).is_err() {
            self.renew(true, reads);
        }
    }

    fn try_post(&mut self, reads: &mut Reads) -> io::Result<()> {
        let (Some(pair), Some((_, tickets))) = (&self.pair, self.peer) else { return Ok(()) };
        let name = self.name();
        // Each pull that was passed over has a request outstanding, so there are few.
        for pull in &mut self.pulls {
            while pull.posted < pull.reads {
                let shared_room = u32::from(CAPACITY) - reads.outstanding;
                let room = shared_room.min(QUEUE_DEPTH - self.outstanding) as usize;
                let (first, count) = (pull.posted, room.min(CHAIN).min(pull.reads - pull.posted));
                if count == 0 {
                    return Ok(());
                }
                pull.posted += count;
                self.outstanding += count as u32;
                reads.outstanding += count as u32;
                self.requests += count as u64;
                self.doorbells += 1;
                pair.post(count, |at| pull.request(first + at, tickets, reads).named(name, true))?;
            }
        }
        Ok(())
    }

    /// Takes a completion of the pair that had `generation`.
    pub(crate) fn complete(&mut self, generation: u32, outcome: Outcome, reads: &mut Reads) {
        if generation != self.generation || self.outstanding == 0 {
            return;
        }
        if self.proof == Proof::Awaited {
            self.proof = if outcome == Outcome::Done { Proof::Passed } else { Proof::Failed };
            reads.outstanding -= std::mem::take(&mut self.outstanding);
            return;
        }
        if outcome != Outcome::Done {
            return self.renew(outcome == Outcome::Failed, reads);
        }
        self.outstanding -= 1;
        reads.outstanding -= 1;
        let done = self.pulls.pop_front_if(|pull| {
            pull.completed += 1;
            pull.completed == pull.reads
        });
        if let Some(pull) = done {
            let stands =
                |(terms, stub): (Terms, u16)| reads.stubs.get(stub).load(Acquire) == terms.serial;
            let stood = pull.check.is_none_or(stands);
            pull.finish(self.link, stood, reads);
        }
    }

    /// Posts nothing more for a pull, and never reports it.
    pub(crate) fn abandon(&mut self, id: PullId, reads: &mut Reads) {
        let Some(at) = self.pulls.iter().position(|pull| pull.id == id) else { return };
        let pull = &mut self.pulls[at];
        (pull.abandoned, pull.reads) = (true, pull.posted);
        if pull.completed == pull.posted
            && let Some(pull) = self.pulls.remove(at)
        {
            pull.finish(self.link, false, reads);
        }
    }

    pub(crate) fn is_pulling(&self, id: PullId) -> bool {
        self.pulls.iter().any(|pull| pull.id == id)
    }

    /// Replaces the pair, which is ready. The oldest pull fails if it is `to_blame`.
    #[cold]
    pub(crate) fn renew(&mut self, to_blame: bool, reads: &mut Reads) {
        self.drop_pair(reads);
        for (at, mut pull) in std::mem::take(&mut self.pulls).into_iter().enumerate() {
            pull.attempts += u8::from(pull.posted > 0);
            if at == 0 && to_blame || pull.abandoned || pull.attempts > ATTEMPTS {
                pull.finish(self.link, false, reads);
            } else {
                pull.check.iter().for_each(|&(_, stub)| reads.stubs.get(stub).store(0, Relaxed));
                self.pulls.push_back(Pull { posted: 0, completed: 0, ..pull });
            }
        }
        match self.make_pair(reads) {
            Ok(id) => self.controls.push_back(Control::Renew(id)),
            Err(_) => self.give_up(reads),
        }
    }

    /// Acts on the peer's frame. Returns whether a correct peer could have sent it.
    #[cold]
    pub(crate) fn obey(&mut self, control: Control, reads: &mut Reads) -> bool {
        if matches!((control, self.stage), (Control::Renew(_), Stage::Ready)) {
            self.renew(false, reads);
        }
        match (control, self.stage) {
            (_, Stage::Stopped) => {}
            (Control::Stop, _) => self.stop(reads),
            (Control::Renew(peer), Stage::Made) => match self.connect(peer) {
                Ok(()) => {
                    self.stage = Stage::Connected;
                    self.controls.push_back(Control::Ready);
                }
                Err(_) => self.give_up(reads),
            },
            (Control::Ready, Stage::Connected) => self.stage = Stage::Ready,
            _ => return false,
        }
        self.controls.len() <= MAX_CONTROLS
    }

    fn give_up(&mut self, reads: &mut Reads) {
        self.stop(reads);
        self.controls.push_back(Control::Stop);
    }

    /// Ends every pull as incomplete, and takes no more.
    pub(crate) fn stop(&mut self, reads: &mut Reads) {
        self.drop_pair(reads);
        self.stage = Stage::Stopped;
        self.pulls.drain(..).for_each(|pull| pull.finish(self.link, false, reads));
    }

    fn drop_pair(&mut self, reads: &mut Reads) {
        self.pair = None;
        reads.orphaned += std::mem::take(&mut self.outstanding);
    }
}

/// How a read ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done,
    Failed,
    /// Its pair broke over something else.
    Flushed,
}

impl Pull {
    fn new(id: PullId, remote: Remote, local: OneSided, region: Landing, reads: usize) -> Self {
        let (check, posted, completed, attempts, abandoned) = (None, 0, 0, 1, false);
        Self { id, remote, local, region, check, reads, posted, completed, attempts, abandoned }
    }

    fn request(&self, index: usize, tickets: Remote, shared: &Reads) -> Request {
        let (offset, len) = (index * shared.chunk, self.local.span().len());
        if offset >= len {
            let (ticket, stub) = self.check.map_or((0, CAPACITY), |(it, stub)| (it.ticket, stub));
            let ticket = tickets.past(usize::from(ticket) * size_of::<u32>());
            return Request::read(ticket, shared.stubs.span(stub, 1), shared.stubs.region());
        }
        let (remote, region) = (self.remote.past(offset), self.region.region());
        let local = match (&self.region, self.local) {
            (Landing::Bounce(it), OneSided::Read(_)) => OneSided::Read(it.span().take(len)),
            (Landing::Bounce(it), OneSided::Write(_)) => {
                OneSided::Write(it.span().view().take(len))
            }
            (_, local) => local,
        };
        match local {
            OneSided::Read(it) => Request::read(remote, it.skip(offset).take(shared.chunk), region),
            OneSided::Write(it) => {
                Request::write(remote, it.skip(offset).take(shared.chunk), region)
            }
        }
    }

    fn finish(self, link: LinkId, complete: bool, shared: &mut Reads) {
        shared.free_stubs.extend(self.check.map(|(_, stub)| stub));
        if let (Landing::Bounce(buffer), Some(pool)) = (self.region, &mut shared.bounce) {
            if let (OneSided::Read(into), true) = (self.local, complete && !self.abandoned) {
                into.fill_from(buffer.span().view());
            }
            pool.give(buffer);
        }
        if !self.abandoned {
            shared.finished.push((link, self.id, complete));
        }
    }
}
