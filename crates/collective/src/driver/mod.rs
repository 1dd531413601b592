//! The driver: all groups of one worker. It lives in the worker, and goes on in any progress call.

mod cells;
mod mail;
mod member;
mod port;
mod run;
mod voting;
mod wire;

use std::collections::HashMap;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tagwire::internal::{Demand, Ended, Task, TaskPort};
use tagwire::{EndpointId, Error, ErrorKind, Result};

pub(crate) use self::cells::Cells;
use self::mail::Mail;
use self::member::Member;
#[cfg(test)]
pub(crate) use self::port::Pattern;
use self::port::Purpose;
pub(crate) use self::port::{Contact, Port};
pub(crate) use self::wire::INVITATION;
use self::wire::{Fault, Notice};
use crate::request::Held;
use crate::schedule::Placement;
use crate::{Agreement, Collective, Ranks, invalid};

/// A rank that never has to wait reads its notices once in this many calls.
const CALLS_PER_READING: u64 = 128;
/// For this long after an agreement, any progress call answers ranks that have missed its decision.
/// Later only collectives do.
const LINGER: Duration = Duration::from_secs(5);
/// How many groups are remembered after their last handles, for that and to drop late messages.
const RETIRED: usize = 32;
/// How many groups may have cells at once. Further ones use messages alone.
const WITH_CELLS: usize = 16;

/// What a group's handles share with its member.
#[derive(Debug)]
pub(crate) struct Handle {
    pub(crate) ranks: Ranks,
    pub(crate) endpoint: EndpointId,
    /// The same on every rank, and different for every group and epoch.
    pub(crate) id: u64,
    /// Its member's place in the driver.
    index: usize,
}

impl Handle {
    #[inline(always)]
    pub(crate) fn contact(&self, rank: usize) -> Contact {
        (self.endpoint, self.ranks.peers()[rank])
    }
}

#[derive(Debug, Default)]
pub(crate) struct Driver {
    members: Vec<Option<Box<Member>>>,
    /// Their indexes, oldest first.
    ages: Vec<usize>,
    /// Those that may have work. It is pruned when it is walked.
    busy: Vec<usize>,
    /// Those that may have halted.
    halted: Vec<usize>,
    endpoints: Vec<EndpointId>,
    mail: Mail,
    lingers_until: Option<Instant>,
    /// How many groups each endpoint has made from each list of addresses.
    pub(crate) formed: HashMap<(EndpointId, u64), u64>,
    /// A call has told the program of a rank that is lost, or has agreed on a failure.
    pub(crate) has_reported_loss: bool,
}

// SAFETY: its `Rc`s never leave it, and the operations and windows that it points to are `Send`.
unsafe impl Send for Driver {}
// SAFETY: whatever uses those takes `&mut self`.
unsafe impl Sync for Driver {}
impl UnwindSafe for Driver {}
impl RefUnwindSafe for Driver {}

impl Task for Driver {
    fn advance(&mut self, port: &mut TaskPort<'_>) {
        self.attend(port);
    }
}

impl Driver {
    pub(crate) fn open(
        &mut self,
        port: &mut impl Port,
        (endpoint, id): (EndpointId, u64),
        ranks: Ranks,
        placement: Placement,
    ) -> Arc<Handle> {
        self.retire(port);
        let index = self.members.iter().position(Option::is_none).unwrap_or(self.members.len());
        self.members.resize_with(self.members.len().max(index + 1), || None);
        let group = Arc::new(Handle { ranks, endpoint, id, index });
        self.members[index] = Some(Box::new(Member::new(Arc::clone(&group), placement)));
        self.ages.push(index);
        if !self.endpoints.contains(&endpoint) {
            self.endpoints.push(endpoint);
        }
        self.read_postponed(port);
        group
    }

    fn retire(&mut self, port: &mut impl Port) {
        // No entry may be left that names an index which is given out again.
        self.settle(port);
        let mut retired = 0;
        for index in self.ages.clone().into_iter().rev() {
            let Some(member) = &mut self.members[index] else { continue };
            if Arc::strong_count(&member.group) == 1 && !member.is_busy() {
                member.shed(port);
                retired += 1;
                if retired > RETIRED {
                    self.members[index] = None;
                }
            }
        }
        for list in [&mut self.ages, &mut self.busy] {
            list.retain(|&index| self.members[index].is_some());
        }
    }

    /// Whether it may need [`Driver::attend`].
    #[inline(always)]
    pub(crate) fn has_work(&self) -> bool {
        !self.busy.is_empty()
    }

    pub(crate) fn has_room_for_cells(&self) -> bool {
        self.members.iter().flatten().filter(|it| it.placement.has_cells).count() < WITH_CELLS
    }

    #[inline(always)]
    pub(crate) fn member(&mut self, group: &Handle) -> Result<&mut Member> {
        find(&mut self.members, group)
    }

    /// Starts an operation, or queues it behind the group's others. Returns its number. `wait`
    /// may wait briefly for an end, which lets a short operation finish without being queued.
    ///
    /// # Safety
    /// The operation must stay where it is, and be left alone, until it has an outcome or
    /// [`Driver::take_back`] has returned. What keeps it alive is dropped by then.
    #[inline(always)]
    pub(crate) unsafe fn submit<P: Port>(
        &mut self,
        port: &mut P,
        group: &Handle,
        lent: (NonNull<Collective<'static>>, Option<Arc<Held>>),
        wait: impl FnMut(&mut P) -> Option<Ended>,
    ) -> Result<u64> {
        let (member, mut stray) = (find(&mut self.members, group)?, None);
        // SAFETY: the same contract.
        let number = match unsafe { member.submit(port, lent, wait, &mut stray) } {
            Ok(number) => number,
            Err(error) => return Err(self.report(error)),
        };
        if !member.has_succeeded(number) || number.is_multiple_of(CALLS_PER_READING) {
            if !std::mem::replace(&mut member.is_listed_busy, true) {
                self.busy.push(group.index);
            }
            self.halted.push(group.index);
            self.take_ends(port, stray);
            self.settle(port);
        }
        Ok(number)
    }

    /// `None` while the operation is under way.
    #[inline(always)]
    pub(crate) fn outcome(&mut self, group: &Handle, number: u64) -> Option<Result<()>> {
        let error = match self.member(group) {
            Ok(member) if member.has_succeeded(number) => return Some(Ok(())),
            Ok(member) => member.broken.as_ref()?.clone(),
            Err(error) => error,
        };
        Some(Err(self.report(error)))
    }

    #[cold]
    fn report(&mut self, error: Error) -> Error {
        self.has_reported_loss |=
            matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::PeerClosed);
        error
    }

    /// Fails the group on every rank.
    pub(crate) fn abort(&mut self, port: &mut impl Port, group: &Handle) -> Result<()> {
        let me = group.ranks.rank();
        let fault = Fault::new(ErrorKind::Aborted, me, me);
        find(&mut self.members, group)?.raise(port, &mut self.mail, fault, None);
        Ok(())
    }

    /// Ends the loan of an operation whose call cannot wait for it.
    pub(crate) fn take_back(
        &mut self,
        port: &mut impl Port,
        group: &Handle,
        operation: NonNull<Collective<'static>>,
    ) {
        if self.member(group).is_ok_and(|member| member.holds(operation)) {
            let _it_is_a_member = self.abort(port, group);
        }
    }

    pub(crate) fn begin_agreement(
        &mut self,
        port: &mut impl Port,
        group: &Handle,
        yes: bool,
    ) -> Result<()> {
        let member = find(&mut self.members, group)?;
        member.begin_agreement(port, &mut self.mail, yes);
        if !std::mem::replace(&mut member.is_listed_busy, true) {
            self.busy.push(group.index);
        }
        self.read_postponed(port);
        self.attend(port);
        Ok(())
    }

    /// The agreement and its number.
    pub(crate) fn claim_decision(
        &mut self,
        port: &mut impl Port,
        group: &Handle,
    ) -> Option<(u64, Agreement)> {
        let decision = find(&mut self.members, group).ok()?.claim_decision(&self.mail)?;
        self.has_reported_loss |= !decision.1.failed.is_empty() || !decision.1.was_intact;
        self.lingers_until = Some(port.now() + LINGER);
        self.attend(port);
        Some(decision)
    }

    /// Takes `first` and the ends that wait, and goes on with their operations.
    fn take_ends(&mut self, port: &mut impl Port, mut first: Option<Ended>) {
        while let Some(Ended { context, outcome }) = first.take().or_else(|| port.pop()) {
            match Purpose::of(context) {
                Purpose::Transfer { group, slot } => {
                    if let Some(member) = &mut self.members[group] {
                        member.end(slot, outcome);
                        member.advance(port);
                        if member.has_halted() {
                            self.halted.push(group);
                        }
                    }
                }
                other => self.take_other(port, other, outcome.err()),
            }
        }
    }

    #[cold]
    fn take_other(&mut self, port: &mut impl Port, purpose: Purpose, error: Option<Error>) {
        match (purpose, error) {
            (Purpose::Watch { group, rank }, Some(error))
                if error.kind() != ErrorKind::Cancelled =>
            {
                self.members[group].iter_mut().for_each(|it| it.lose(port, &mut self.mail, rank));
            }
            (Purpose::Parcel(number), error) => match self.mail.finish(number) {
                Some((from, bytes)) if error.is_none() => self.read(port, from, bytes),
                // It may be the decision that a call waits to see gone.
                _ => port.announce(),
            },
            _ => {}
        }
    }

    /// Reads the notices first: where this rank has only seen a neighbour give up, an alarm names
    /// the cause.
    fn settle(&mut self, port: &mut impl Port) {
        self.endpoints.iter().for_each(|&endpoint| self.mail.fetch(port, endpoint));
        self.take_ends(port, None);
        while let Some(index) = self.halted.pop() {
            self.members[index].iter_mut().for_each(|it| it.settle(port, &mut self.mail));
        }
    }

    fn read_postponed(&mut self, port: &mut impl Port) {
        for (from, bytes) in self.mail.take_postponed() {
            self.read(port, from, bytes);
        }
    }

    fn read(&mut self, port: &mut impl Port, from: Contact, bytes: Vec<u8>) {
        let (Some(id), mail) = (Notice::group_of(&bytes), &mut self.mail) else { return };
        let is_it = |it: &&mut Box<Member>| (it.group.endpoint, it.group.id) == (from.0, id);
        let Some(member) = self.members.iter_mut().flatten().find(is_it) else {
            return mail.postpone(from, bytes);
        };
        let ranks = &member.group.ranks;
        match (ranks.rank_of(from.1), Notice::decode(&bytes, ranks.size())) {
            (Some(_), Some(Notice::Alarm(fault))) => member.raise(port, mail, fault, None),
            (Some(rank), Some(Notice::Probe { call, signature })) => {
                member.check_probe(port, mail, rank, (call, signature));
            }
            (Some(rank), Some(Notice::Vote(number, vote))) => {
                if !member.take_vote(port, mail, rank, (number, vote)) {
                    mail.postpone(from, bytes);
                }
            }
            _ => tracing::warn!(peer = %from.1, "dropped a malformed notice about a group"),
        }
    }

    /// Does all that is due: transfers, notices and timers. Then it tells the worker what it needs.
    pub(crate) fn attend(&mut self, port: &mut impl Port) {
        for &index in &self.busy {
            if let Some(member) = self.members[index].as_mut().filter(|it| it.is_paused()) {
                member.advance(port);
                self.halted.push(index);
            }
        }
        self.settle(port);
        let (now, mut next) = (port.now(), None::<Instant>);
        self.busy.retain(|&index| {
            let Some(member) = &mut self.members[index] else { return false };
            next = next.into_iter().chain(member.keep_time(port, &mut self.mail, now)).min();
            member.is_listed_busy = member.is_busy() || self.mail.is_deciding(&member.group);
            member.is_listed_busy
        });
        if let Some(next) = next {
            port.wake_within(next - now);
        }
        self.lingers_until.take_if(|until| *until <= now);
        port.demand(match (self.busy.is_empty(), self.lingers_until) {
            (false, _) => Demand::Busy,
            (true, Some(_)) => Demand::Listening,
            (true, None) => Demand::Idle,
        });
    }
}

#[inline(always)]
fn find<'a>(members: &'a mut [Option<Box<Member>>], group: &Handle) -> Result<&'a mut Member> {
    match members.get_mut(group.index) {
        Some(Some(member)) if std::ptr::eq(&*member.group, group) => Ok(member),
        _ => Err(foreign()),
    }
}

#[cold]
fn foreign() -> Error {
    invalid("this group belongs to another endpoint; pass the one that it was made with")
}
