//! Pulls and accesses to windows, as RDMA reads and writes on a second queue pair.
//!
//! Reaching for a revoked offer or a freed window breaks that pair at both ends, and destroying it
//! is the only way to stop a read. So it is expendable: the ends make a new one and trade
//! [`Control`] frames over the link, and the pulls that were not to blame begin again.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use tagwire_transport::internal::OneSided;
use tagwire_transport::{LinkId, PullId};

use crate::explain::locking;
use crate::landing::{Hold, Landing, Landings, part};
use crate::sys::{Access, CHAIN, Channel, Completions, Device, Pair, Path, Region, Request, Words};
use crate::wire::{Control, PairId, Remote, TICKETS, Terms};

/// The most pieces that one link has registered at a time.
const MAX_PIECES: usize = 4;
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
    landings: Landings,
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
        landings: Landings,
    ) -> io::Result<Self> {
        Ok(Self {
            completions: Completions::new(device, CAPACITY.into(), Some(channel))?,
            stubs: Words::new(device, CAPACITY + PROOF_WORDS, Access::LocalWrite)?,
            free_stubs: (0..CAPACITY).collect(),
            landings,
            pairs_made: 0,
            outstanding: 0,
            orphaned: 0,
            finished: Vec::new(),
        })
    }
}

#[derive(Debug)]
struct Pull {
    id: PullId,
    remote: Remote,
    local: OneSided,
    landing: Landing,
    /// For an offer: its terms, and where the copy of its ticket lands.
    check: Option<(Terms, u16)>,
    /// The bytes for which requests were posted.
    posted: usize,
    /// Whether a read of the ticket is still to be posted behind them. For a write that only ensures
    /// that the data has reached the peer's memory. A read from a window has none.
    owes_last_read: bool,
    outstanding: u32,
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
    /// Neither end has a pair, until one of them needs it.
    Resting,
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
    // Declared first, so that reads stop before their memory is let go of.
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
    /// One for each of the pulls' outstanding requests.
    holds: VecDeque<Hold>,
    pieces: usize,
    outstanding: u32,
    /// Frames that the link is to send for us.
    pub(crate) controls: VecDeque<Control>,
    pub(crate) requests: u64,
    pub(crate) doorbells: u64,
    pub(crate) registrations: u64,
    /// Why memory could not be registered, the last time that happened.
    pub(crate) complaint: Option<String>,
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

    /// Destroys the pair that set-up has proved. The peer must do the same.
    pub(crate) fn rest(&mut self, reads: &mut Reads) {
        if self.stage == Stage::Ready {
            self.drop_pair(reads);
            self.stage = Stage::Resting;
        }
    }

    #[cold]
    pub(crate) fn complain(&mut self, error: io::Error) {
        self.complaint = Some(locking("register its memory", error).to_string());
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stage == Stage::Stopped
    }

    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.stage == Stage::Ready && self.pulls.back().is_some_and(Pull::has_more)
    }

    /// Queues a pull, which has `terms`, or an access to a window, unless there is no room for it.
    /// Its `local` memory lies in `pinned` if that is given.
    pub(crate) fn add(
        &mut self,
        id: PullId,
        (remote, terms): (Remote, Option<Terms>),
        local: OneSided,
        pinned: Option<Arc<Region>>,
        reads: &mut Reads,
    ) -> bool {
        let landing = reads.landings.choose(local.span().len(), pinned);
        let Ok(landing) = landing.map_err(|error| self.complain(error)) else { return false };
        let check = terms.and_then(|terms| Some((terms, reads.free_stubs.pop()?)));
        if terms.is_some() && check.is_none() {
            return false;
        }
        let pull = Pull {
            id,
            remote,
            local,
            landing,
            check,
            posted: 0,
            owes_last_read: false,
            outstanding: 0,
            attempts: 1,
            abandoned: false,
        };
        self.pulls.push_back(pull.begin(reads));
        if self.stage == Stage::Resting {
            self.renew(false, reads);
        }
        true
    }

    /// Posts as many reads as there is room for.
    pub(crate) fn post(&mut self, reads: &mut Reads) {
        if self.has_work() && self.try_post(reads).is_err() {
            self.renew(true, reads);
        }
    }

    fn try_post(&mut self, reads: &mut Reads) -> io::Result<()> {
        // Each pull that is passed over has a request outstanding, so there are few.
        while let Some(at) = self.pulls.iter().position(Pull::has_more) {
            let (mut chain, mut count, pieces) = ([Request::probe(); CHAIN], 0, self.pieces);
            // A piece leaves before the next is registered.
            while count < CHAIN
                && self.pieces == pieces
                && let Some(request) = self.next_request(at, reads)
            {
                chain[count] = request.named(self.name(), true);
                count += 1;
            }
            let Some(pair) = self.pair.as_ref().filter(|_| count > 0) else { break };
            self.requests += count as u64;
            self.doorbells += 1;
            pair.post(count, |at| chain[at])?;
        }
        Ok(())
    }

    /// The next request of a pull, if it has one and there is room. It counts as outstanding.
    fn next_request(&mut self, at: usize, reads: &mut Reads) -> Option<Request> {
        let (pull, (_, tickets)) = (&mut self.pulls[at], self.peer?);
        let has_room = self.outstanding < QUEUE_DEPTH && reads.outstanding < CAPACITY.into();
        if !has_room || !pull.has_more() {
            return None;
        }
        let rest = part(pull.local, pull.posted, usize::MAX);
        let (request, hold) = if rest.span().is_empty() {
            pull.owes_last_read = false;
            let (ticket, stub) = pull.check.map_or((0, CAPACITY), |(it, stub)| (it.ticket, stub));
            let ticket = tickets.past(usize::from(ticket) * size_of::<u32>());
            (Request::read(ticket, reads.stubs.span(stub, 1), reads.stubs.region()), Hold::Nothing)
        } else if matches!(pull.landing, Landing::Pieces) && self.pieces == MAX_PIECES {
            return None;
        } else {
            match reads.landings.request(&pull.landing, rest, pull.remote.past(pull.posted)) {
                Ok(made) => {
                    let (request, hold, len) = made?;
                    pull.posted += len;
                    (request, hold)
                }
                Err(error) => {
                    pull.landing = Landing::Bounce;
                    self.complain(error);
                    return self.next_request(at, reads);
                }
            }
        };
        if matches!(hold, Hold::Piece { .. }) {
            self.pieces += 1;
            self.registrations += 1;
        }
        self.holds.push_back(hold);
        pull.outstanding += 1;
        self.outstanding += 1;
        reads.outstanding += 1;
        Some(request)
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
        let Some((pull, hold)) = self.pulls.front_mut().zip(self.holds.pop_front()) else { return };
        pull.outstanding -= 1;
        self.pieces -= usize::from(matches!(hold, Hold::Piece { .. }));
        reads.landings.release(hold, !pull.abandoned);
        if pull.outstanding == 0
            && !pull.has_more()
            && let Some(pull) = self.pulls.pop_front()
        {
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
        pull.abandoned = true;
        if pull.outstanding == 0
            && let Some(pull) = self.pulls.remove(at)
        {
            pull.finish(self.link, false, reads);
        }
    }

    pub(crate) fn is_pulling(&self, id: PullId) -> bool {
        self.pulls.iter().any(|pull| pull.id == id)
    }

    /// Replaces the pair, which is ready or resting. The oldest pull fails if it is `to_blame`.
    #[cold]
    pub(crate) fn renew(&mut self, to_blame: bool, reads: &mut Reads) {
        self.drop_pair(reads);
        for (at, mut pull) in std::mem::take(&mut self.pulls).into_iter().enumerate() {
            pull.attempts += u8::from(pull.posted > 0);
            if at == 0 && to_blame || pull.abandoned || pull.attempts > ATTEMPTS {
                pull.finish(self.link, false, reads);
            } else {
                self.pulls.push_back(pull.begin(reads));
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
        if matches!((control, self.stage), (Control::Renew(_), Stage::Ready | Stage::Resting)) {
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
        (self.pair, self.pieces) = (None, 0);
        self.holds.drain(..).for_each(|hold| reads.landings.release(hold, false));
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
    /// Goes back to the first byte.
    fn begin(self, shared: &Reads) -> Self {
        self.check.iter().for_each(|&(_, stub)| shared.stubs.get(stub).store(0, Relaxed));
        let owes_last_read = self.check.is_some() || matches!(self.local, OneSided::Write(_));
        Self { posted: 0, owes_last_read, outstanding: 0, ..self }
    }

    #[inline]
    fn has_more(&self) -> bool {
        !self.abandoned && (self.owes_last_read || self.posted < self.local.span().len())
    }

    fn finish(self, link: LinkId, complete: bool, shared: &mut Reads) {
        shared.free_stubs.extend(self.check.map(|(_, stub)| stub));
        if !self.abandoned {
            shared.finished.push((link, self.id, complete));
        }
    }
}
