//! The executor: carries out one schedule on real memory.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{NonNull, null_mut, slice_from_raw_parts_mut};

use tagwire::{Error, ErrorKind, Ignore, Result, Tag};

use super::Handle;
use super::port::{Pattern, Port, Purpose};
use crate::call::Plan;
use crate::reduction::{How, Operands};
use crate::schedule::{Span, Step};
use crate::{Collective, Reduction};

#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "only reached by pointer")] [u8; 64]);

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    rank: usize,
    /// The length of a receive.
    expected: Option<usize>,
    is_pending: bool,
}

/// Why a schedule cannot go on.
#[derive(Debug)]
pub(super) enum Halt {
    /// A transfer with this rank has failed.
    Transfer(usize, Error),
    /// This rank's message was for another call.
    Mismatch(usize),
    Panic(Box<dyn Any + Send>),
}

/// A group's state for its current operation. Its memory is reused by the next.
#[derive(Debug)]
pub(super) struct Run {
    next: usize,
    laps: usize,
    /// By `Area`.
    bases: [*mut u8; 3],
    tags: Pattern,
    slots: Vec<Slot>,
    scratch: Vec<CacheLine>,
}

impl Run {
    pub(super) fn new() -> Self {
        let (bases, tags) = ([null_mut(); 3], (Tag(0), Ignore::NONE));
        Self { next: 0, laps: 0, bases, tags, slots: Vec::new(), scratch: Vec::new() }
    }

    /// No transfer of an earlier operation may be left.
    #[inline(always)]
    pub(super) fn begin(&mut self, plan: &Plan, operation: &Collective<'_>, tags: Pattern) {
        let (slots, lines) = (plan.schedule.slots, plan.schedule.scratch / size_of::<CacheLine>());
        if self.slots.len() < slots || self.scratch.len() < lines {
            self.grow(slots, lines);
        }
        let input = operation.source.as_ref().map_or(null_mut(), |source| source.0.start);
        self.bases = [input, operation.target.memory.start, self.scratch.as_mut_ptr().cast()];
        (self.next, self.laps, self.tags) = (0, 0, tags);
    }

    #[cold]
    fn grow(&mut self, slots: usize, lines: usize) {
        self.slots.resize(slots.max(self.slots.len()), Slot::default());
        if self.scratch.len() < lines {
            self.scratch = vec![CacheLine([0; 64]); lines];
        }
    }

    /// Changes whenever the operation gets further.
    pub(super) fn position(&self) -> (usize, usize) {
        (self.laps, self.next)
    }

    /// The ranks that transfers wait for. The first is the one that holds the schedule up.
    pub(super) fn awaited(&self, plan: &Plan) -> impl Iterator<Item = usize> {
        let first = match plan.schedule.steps.get(self.next) {
            Some(&Step::Await { slot }) => Some(&self.slots[slot]),
            _ => None,
        };
        first.into_iter().chain(&self.slots).filter(|slot| slot.is_pending).map(|slot| slot.rank)
    }

    /// Takes the end of a transfer.
    #[inline(always)]
    pub(super) fn end(&mut self, slot: usize, outcome: Result<(Tag, usize)>) -> Result<(), Halt> {
        let Slot { rank, expected, ref mut is_pending } = self.slots[slot];
        match outcome {
            Ok(got) if expected.is_none_or(|len| got == (self.tags.0, len)) => {
                *is_pending = false;
                Ok(())
            }
            Err(error) if error.kind() != ErrorKind::Truncated => Err(Halt::Transfer(rank, error)),
            _ => Err(Halt::Mismatch(rank)),
        }
    }

    #[inline(always)]
    fn locate(&self, span: Span) -> *mut [u8] {
        slice_from_raw_parts_mut(self.bases[span.area as usize].wrapping_add(span.start), span.len)
    }

    /// Goes on until it has to wait, and returns whether the operation has ended.
    ///
    /// # Safety
    /// It must have begun with this operation and its plan. The operation must be this run's alone
    /// until it has ended, or its transfers are recalled.
    #[inline(always)]
    pub(super) unsafe fn advance(
        &mut self,
        port: &mut impl Port,
        group: &Handle,
        plan: &Plan,
        operation: NonNull<Collective<'_>>,
    ) -> Result<bool, Halt> {
        let context = |slot| Purpose::Transfer { group: group.index, slot }.context();
        while let Some(step) = plan.schedule.steps.get(self.next) {
            match *step {
                Step::Send { to, slot, from } => {
                    // SAFETY: the span is within the operation's memory or the scratch, and the
                    // planner awaits a transfer before anything else conflicts with it.
                    let sent = unsafe {
                        port.send(group.contact(to), self.tags.0, self.locate(from), context(slot))
                    };
                    let is_pending = sent.map_err(|error| Halt::Transfer(to, error))?;
                    self.slots[slot] = Slot { rank: to, expected: None, is_pending };
                }
                Step::Recv { from, slot, into } => {
                    // SAFETY: as for a send, and the planner never writes to the input.
                    let posted = unsafe {
                        port.recv(group.contact(from), self.tags, self.locate(into), context(slot))
                    };
                    posted.map_err(|error| Halt::Transfer(from, error))?;
                    self.slots[slot] =
                        Slot { rank: from, expected: Some(into.len), is_pending: true };
                }
                Step::Await { slot } if self.slots[slot].is_pending => return Ok(false),
                Step::Await { .. } => {}
                Step::Repeat { laps, stride } => {
                    self.bases[..2].iter_mut().for_each(|base| *base = base.wrapping_add(stride));
                    self.laps += 1;
                    if self.laps < laps {
                        self.next = 0;
                        continue;
                    }
                }
                // SAFETY: the caller vouches for the operation.
                _ => unsafe { self.compute(step, plan, operation) }?,
            }
            self.next += 1;
        }
        Ok(true)
    }

    /// # Safety
    /// As for [`Run::advance`], whose next step this is.
    #[inline]
    unsafe fn compute(
        &self,
        step: &Step,
        plan: &Plan,
        mut operation: NonNull<Collective<'_>>,
    ) -> Result<(), Halt> {
        let operands = |lower, upper, into: Span| {
            let [lower, upper, start] = [lower, upper, into].map(|span| self.locate(span).cast());
            Operands { lower, upper, into: start, len: into.len }
        };
        // SAFETY: the planner has checked that the spans have one length, coincide or lie apart,
        // and are in no transfer that conflicts.
        unsafe {
            match (*step, plan.kernel, plan.divider) {
                (Step::Copy { from, into }, ..) => {
                    let Operands { lower, into, len, .. } = operands(from, from, into);
                    into.copy_from_nonoverlapping(lower, len);
                }
                (Step::Combine { lower, upper, into }, Some(kernel), _) => {
                    kernel(operands(lower, upper, into));
                }
                (Step::Combine { lower, upper, into }, None, _) => {
                    if let Some(Reduction(How::Custom(custom))) = &mut operation.as_mut().reduction
                    {
                        let apply = || custom.apply(operands(lower, upper, into));
                        catch_unwind(AssertUnwindSafe(apply)).map_err(Halt::Panic)?;
                    }
                }
                (Step::Divide { span, by }, _, Some(divide)) => {
                    divide(operands(span, span, span), by)
                }
                _ => unreachable!("{step:?} computes nothing"),
            }
        }
        Ok(())
    }
}
