//! This rank's part in one group: its operations, which run one after another, and its failure.

use std::any::Any;
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tagwire::internal::Ended;
use tagwire::{Error, ErrorKind, Result};

use super::Handle;
use super::cells::Cells;
use super::mail::{Mail, NOBODY};
use super::port::{Port, Purpose};
use super::run::{Halt, Run};
use super::voting::Voting;
use super::wire::{Fault, Notice, data_tags};
use crate::call::{Call, Plan};
use crate::operation::Counts;
use crate::request::Held;
use crate::schedule::{Layout, Placement};
use crate::{Collective, mix};

const CACHED_PLANS: usize = 16;
/// How many calls a rank can be ahead of one whose probe it checks.
const HISTORY: usize = 256;
/// Ranks that disagree may all wait without a message passing. So after this long, and then twice
/// as long each time, a rank tells those that it waits for which call it is in.
const FIRST_PROBE: Duration = Duration::from_secs(1);
/// How long the alarm may take that explains a withdrawn message.
const ALARM_TIME: Duration = Duration::from_secs(5);
/// In a group of up to this many, an alarm is worth a new connection to any rank.
const ALARMS_ALL: usize = 64;

#[derive(Debug)]
struct Entry {
    operation: NonNull<Collective<'static>>,
    plan: Rc<Plan>,
    number: u64,
    signature: u64,
    deadline: Option<Instant>,
    _keeps_alive: Option<Arc<Held>>,
}

#[derive(Clone, Copy, Debug)]
struct Stall {
    position: (u64, (usize, usize)),
    probe_at: Instant,
    pause: Duration,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub(super) group: Arc<Handle>,
    pub(crate) placement: Placement,
    /// How many calls have been made, and the number of the last that has succeeded.
    calls: u64,
    succeeded: u64,
    /// By the call's number. Each covers all calls so far, so no disagreement is ever forgotten.
    signatures: [u64; HISTORY],
    plans: Vec<Rc<Plan>>,
    /// The first is running.
    queue: VecDeque<Entry>,
    run: Run,
    /// An operation is running in the call that submits it, or a panic has ended that call.
    is_unqueued: bool,
    /// No entry has an earlier deadline.
    deadline: Option<Instant>,
    stall: Option<Stall>,
    /// What has stopped the run. The group fails with it, unless an alarm names an earlier cause.
    halt: Option<Halt>,
    gives_up_at: Option<Instant>,
    pub(super) broken: Option<Error>,
    pub(crate) panic: Option<Box<dyn Any + Send>>,
    pub(super) voting: Voting,
    pub(super) is_listed_busy: bool,
}

impl Member {
    pub(super) fn new(group: Arc<Handle>, placement: Placement) -> Self {
        Self {
            signatures: [group.id; HISTORY],
            group,
            placement,
            calls: 0,
            succeeded: 0,
            plans: Vec::new(),
            queue: VecDeque::new(),
            run: Run::new(),
            is_unqueued: false,
            deadline: None,
            stall: None,
            halt: None,
            gives_up_at: None,
            broken: None,
            panic: None,
            voting: Voting::default(),
            is_listed_busy: false,
        }
    }

    pub(crate) fn place(&mut self, placement: Placement) {
        self.placement = placement;
        self.plans.clear();
    }

    /// No operation may be under way. A failed group has no use for them.
    pub(crate) fn use_cells(&mut self, cells: Cells) {
        if self.broken.is_none() {
            self.run.cells = cells;
            self.placement.has_cells = true;
            self.plans.clear();
        }
    }

    /// Stands for all calls so far.
    pub(crate) fn signature(&self) -> u64 {
        self.signatures[self.calls as usize % HISTORY]
    }

    #[inline(always)]
    pub(super) fn count_call(&mut self, digest: u64) -> u64 {
        let signature = mix(self.signature(), digest);
        self.calls += 1;
        self.signatures[self.calls as usize % HISTORY] = signature;
        signature
    }

    /// Returns the operation's number. The group's only operation runs here for as long as `wait`
    /// gives it ends, and is queued if that does not finish it. An end of another's goes to `stray`.
    ///
    /// # Safety
    /// See [`Driver::submit`](super::Driver::submit).
    #[inline(always)]
    pub(super) unsafe fn submit<P: Port>(
        &mut self,
        port: &mut P,
        (operation, keeps_alive): (NonNull<Collective<'static>>, Option<Arc<Held>>),
        mut wait: impl FnMut(&mut P) -> Option<Ended>,
        stray: &mut Option<Ended>,
    ) -> Result<u64> {
        // SAFETY: the caller vouches for it.
        let it = unsafe { operation.as_ref() };
        let call = it.call();
        let plan = match self.plans.iter().position(|plan| plan.call == call) {
            Some(index) if it.counts.is_none() => Rc::clone(&self.plans[index]),
            _ => self.plan(call, it.counts.as_deref())?,
        };
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        if self.placement.has_cells {
            port.check_open(self.group.endpoint)?;
        }
        let signature = self.count_call(plan.digest);
        let deadline = it.timeout.and_then(|timeout| port.now().checked_add(timeout));
        let number = self.calls;
        if self.queue.is_empty() {
            self.run.begin(&plan, it, &self.group, signature);
            self.is_unqueued = true;
            self.halt = loop {
                // SAFETY: the run has begun with it, and the caller lends it.
                match unsafe { self.run.advance(port, &self.group, &plan, operation) } {
                    Ok(false) if self.run.is_paused => break None,
                    Ok(false) => {}
                    Ok(true) => {
                        (self.succeeded, self.is_unqueued) = (number, false);
                        return Ok(number);
                    }
                    Err(halt) => break Some(halt),
                }
                let Some(ended) = wait(port) else { break None };
                match Purpose::of(ended.context) {
                    Purpose::Transfer { group, slot } if group == self.group.index => {
                        if let Err(halt) = self.run.end(slot, ended.outcome) {
                            break Some(halt);
                        }
                    }
                    _ => {
                        *stray = Some(ended);
                        break None;
                    }
                }
            };
        }
        self.deadline = self.deadline.into_iter().chain(deadline).min();
        let entry =
            Entry { operation, plan, number, signature, deadline, _keeps_alive: keeps_alive };
        self.queue.push_back(entry);
        self.is_unqueued = false;
        Ok(number)
    }

    /// Plans with counts are not kept.
    #[cold]
    fn plan(&mut self, call: Call, counts: Option<&Counts>) -> Result<Rc<Plan>> {
        let (rank, size) = (self.group.ranks.rank(), self.group.ranks.size());
        let plan = Rc::new(call.plan(counts, Layout { rank, size, placement: &self.placement })?);
        if counts.is_none() {
            self.plans.truncate(CACHED_PLANS - 1);
            self.plans.insert(0, Rc::clone(&plan));
        }
        Ok(plan)
    }

    /// Runs operations until one has to wait.
    pub(super) fn advance(&mut self, port: &mut impl Port) {
        while let Some(entry) = self.queue.front().filter(|_| self.halt.is_none()) {
            // A forked child shares the cells, and would spoil its parent's pieces.
            if self.placement.has_cells
                && let Err(error) = port.check_open(self.group.endpoint)
            {
                self.halt = Some(Halt::Transfer(self.group.ranks.rank(), error));
                break;
            }
            // SAFETY: the run has begun with the first entry, whose operation is lent until the
            // entry is dropped. That is when it has ended, or after a recall.
            match unsafe { self.run.advance(port, &self.group, &entry.plan, entry.operation) } {
                Ok(false) => break,
                Ok(true) => self.succeeded = entry.number,
                Err(halt) => {
                    self.halt = Some(halt);
                    break;
                }
            }
            port.announce();
            let ended = self.queue.pop_front();
            if let Some(next) = self.queue.front() {
                // SAFETY: it is lent while it is queued.
                let operation = unsafe { next.operation.as_ref() };
                self.run.begin(&next.plan, operation, &self.group, next.signature);
            }
            // Last, since the destructors of its buffers may panic.
            drop(ended);
        }
    }

    /// Takes the end of a transfer. Those of a failed group were recalled.
    #[inline(always)]
    pub(super) fn end(&mut self, slot: usize, outcome: Result<(tagwire::Tag, usize)>) {
        if self.broken.is_none()
            && let Err(halt) = self.run.end(slot, outcome)
            && self.halt.as_ref().is_none_or(is_withdrawal)
        {
            self.halt = Some(halt);
        }
    }

    #[inline(always)]
    pub(crate) fn has_succeeded(&self, number: u64) -> bool {
        number <= self.succeeded
    }

    #[inline(always)]
    pub(super) fn has_halted(&self) -> bool {
        self.halt.is_some()
    }

    pub(super) fn is_paused(&self) -> bool {
        self.run.is_paused
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.queue.is_empty() || self.voting.is_open()
    }

    pub(super) fn holds(&self, operation: NonNull<Collective<'static>>) -> bool {
        self.is_unqueued || self.queue.iter().any(|entry| entry.operation == operation)
    }

    /// Fails the group if its run has halted. A rank that withdraws a message has failed itself, so
    /// its alarm is given time.
    pub(super) fn settle(&mut self, port: &mut impl Port, mail: &mut Mail) {
        let (me, now) = (self.group.ranks.rank(), port.now());
        let gives_up_at = &mut self.gives_up_at;
        let is_due = |it: &mut Halt| {
            !is_withdrawal(it) || *gives_up_at.get_or_insert(now + ALARM_TIME) <= now
        };
        let (kind, culprit, detail) = match self.halt.take_if(is_due) {
            None => return,
            Some(Halt::Mismatch(rank)) => (ErrorKind::InvalidInput, rank, None),
            // The peer's handle was removed here.
            Some(Halt::Transfer(rank, error)) if error.kind() == ErrorKind::InvalidInput => {
                (ErrorKind::Aborted, rank, Some(error.to_string()))
            }
            Some(Halt::Transfer(rank, error)) => (error.kind(), rank, Some(error.to_string())),
            Some(Halt::Panic(panic)) => {
                self.panic = Some(panic);
                (ErrorKind::Aborted, me, Some("its reduction panicked".into()))
            }
        };
        self.raise(port, mail, Fault::new(kind, me, culprit), detail);
    }

    /// Does what is due, and returns when to come again.
    pub(super) fn keep_time(
        &mut self,
        port: &mut impl Port,
        mail: &mut Mail,
        now: Instant,
    ) -> Option<Instant> {
        if self.gives_up_at.is_some() {
            self.settle(port, mail);
        }
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            self.deadline = self.queue.iter().filter_map(|entry| entry.deadline).min();
        }
        let (entry, me) = (self.queue.front()?, self.group.ranks.rank());
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            let culprit = self.run.awaited(&entry.plan).next().unwrap_or(me);
            self.raise(port, mail, Fault::new(ErrorKind::TimedOut, me, culprit), None);
            return None;
        }
        let position = (entry.number, self.run.position());
        let fresh = Stall { position, probe_at: now + FIRST_PROBE, pause: FIRST_PROBE };
        let stall =
            self.stall.insert(self.stall.filter(|it| it.position == position).unwrap_or(fresh));
        if stall.probe_at <= now {
            stall.pause *= 2;
            stall.probe_at = now + stall.pause;
            let probe = Notice::Probe { call: entry.number, signature: entry.signature };
            for rank in std::collections::BTreeSet::from_iter(self.run.awaited(&entry.plan)) {
                mail.send(port, &self.group, rank, &probe);
            }
        }
        let resumes_at = self.run.is_paused.then_some(now);
        [Some(stall.probe_at), self.deadline, self.gives_up_at, resumes_at]
            .into_iter()
            .flatten()
            .min()
    }

    pub(super) fn check_probe(
        &mut self,
        port: &mut impl Port,
        mail: &mut Mail,
        from: usize,
        probe: (u64, u64),
    ) {
        let (call, signature) = probe;
        let is_known = self.calls.checked_sub(call).is_some_and(|ahead| ahead < HISTORY as u64);
        if is_known && self.signatures[call as usize % HISTORY] != signature {
            let fault = Fault::new(ErrorKind::InvalidInput, self.group.ranks.rank(), from);
            self.raise(port, mail, fault, None);
        }
    }

    /// Fails the group here, and tells the others. Ranks a power of two apart pass the alarm on,
    /// so it reaches all by many paths; those that may be waiting for this rank get it at once.
    #[cold]
    pub(super) fn raise(
        &mut self,
        port: &mut impl Port,
        mail: &mut Mail,
        fault: Fault,
        detail: Option<String>,
    ) {
        if self.broken.is_some() {
            return;
        }
        let (group, alarm) = (&self.group, Notice::Alarm(fault));
        let (me, size) = (group.ranks.rank(), group.ranks.size());
        for distance in 1..size {
            let rank = (me + distance) % size;
            let is_neighbour = distance.is_power_of_two() || (size - distance).is_power_of_two();
            if size <= ALARMS_ALL || is_neighbour || port.is_linked(group.contact(rank).1) {
                mail.send(port, group, rank, &alarm);
            }
        }
        self.fail(port, fault, detail);
    }

    /// Ends every operation, and refuses all later ones.
    #[cold]
    pub(super) fn fail(&mut self, port: &mut impl Port, fault: Fault, detail: Option<String>) {
        if self.broken.is_some() {
            return;
        }
        let is_ours =
            |it| matches!(it, Purpose::Transfer { group, .. } if group == self.group.index);
        port.recall(self.group.endpoint, |context| is_ours(Purpose::of(context)));
        let (Fault { origin, culprit, .. }, (kind, reason)) = (fault, fault.reason());
        let peer = self.group.contact(culprit).1;
        let cause =
            detail.as_deref().map_or(reason, |it| it.trim_start_matches(&format!("{peer}: ")));
        let call =
            self.queue.front().map(|it| format!(" (call {} here: {})", it.number, it.plan.call));
        let (call, because) = (call.unwrap_or_default(), format!("because of rank {culprit}"));
        let text = format!("a collective failed on rank {origin} {because}: {cause}{call}");
        let error = Error::new(kind, text).about(peer);
        self.broken = Some(error.clone());
        (self.halt, self.gives_up_at) = (None, None);
        self.queue.clear();
        self.shed(port);
        port.announce();
        tracing::warn!(%error, "a group has failed");
    }

    /// Frees what only operations need, and drops their late messages. None may be under way.
    pub(super) fn shed(&mut self, port: &mut impl Port) {
        (self.run, self.plans) = (Run::new(), Vec::new());
        self.placement.has_cells = false;
        port.discard(self.group.endpoint, data_tags(self.group.id, 0), NOBODY.context());
    }
}

fn is_withdrawal(halt: &Halt) -> bool {
    matches!(halt, Halt::Transfer(_, error) if error.kind() == ErrorKind::Withdrawn)
}
