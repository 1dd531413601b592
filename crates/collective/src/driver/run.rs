//! The executor: carries out one schedule on real memory.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{NonNull, null_mut, slice_from_raw_parts_mut};
use std::sync::atomic::{Ordering::SeqCst, fence};

use tagwire::internal::{SpanMut, View};
use tagwire::{Error, ErrorKind, Ignore, Result, Tag};

use super::Handle;
use super::cells::{Cells, Piece};
use super::port::{Pattern, Port, Purpose};
use super::wire::data_tags;
use crate::call::Plan;
use crate::reduction::{How, Operands};
use crate::schedule::{Area, Span, Step};
use crate::{Collective, Reduction};

/// In place of a slot, the empty messages that end a sleep for a piece: the one that this rank
/// waits for, and those that it sends.
const WOKEN: usize = u32::MAX as usize;
const WAKING: usize = WOKEN - 1;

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
    bases: [*mut u8; Area::COUNT],
    signature: u64,
    tags: Pattern,
    slots: Vec<Slot>,
    scratch: Vec<CacheLine>,
    pub(super) cells: Cells,
    /// What it waits to be woken for. The receive for that also tells of the rank's death.
    sleeps_for: Option<Piece>,
    /// A bit for each rank that may have fallen asleep just as a piece was put for it.
    unchecked: u8,
    /// How many of its messages to sleepers have not left.
    waking: usize,
    /// It can go on without waiting for anything.
    pub(super) is_paused: bool,
}

impl Run {
    pub(super) fn new() -> Self {
        Self {
            next: 0,
            laps: 0,
            bases: [null_mut(); Area::COUNT],
            signature: 0,
            tags: (Tag(0), Ignore::NONE),
            slots: Vec::new(),
            scratch: Vec::new(),
            cells: Cells::default(),
            sleeps_for: None,
            unchecked: 0,
            waking: 0,
            is_paused: false,
        }
    }

    /// No transfer of an earlier operation may be left.
    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        plan: &Plan,
        operation: &Collective<'_>,
        group: &Handle,
        signature: u64,
    ) {
        let (slots, lines) = (plan.schedule.slots, plan.schedule.scratch / size_of::<CacheLine>());
        if self.slots.len() < slots || self.scratch.len() < lines {
            self.grow(slots, lines);
        }
        let input = operation.source.as_ref().map_or(null_mut(), |source| source.0.start);
        self.bases[Area::Input.index()] = input;
        self.bases[Area::Output.index()] = operation.target.memory.start;
        self.bases[Area::Scratch.index()] = self.scratch.as_mut_ptr().cast();
        (self.next, self.laps) = (0, 0);
        (self.signature, self.tags) = (signature, data_tags(group.id, signature));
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
        let pending = first.into_iter().chain(&self.slots).filter(|slot| slot.is_pending);
        self.sleeps_for.map(|piece| piece.from).into_iter().chain(pending.map(|slot| slot.rank))
    }

    /// Takes the end of a transfer.
    #[inline(always)]
    pub(super) fn end(&mut self, slot: usize, outcome: Result<(Tag, usize)>) -> Result<(), Halt> {
        let Some(&mut Slot { rank, expected, ref mut is_pending }) = self.slots.get_mut(slot)
        else {
            return self.end_waking(slot, outcome);
        };
        match outcome {
            Ok(got) if expected.is_none_or(|len| got == (self.tags.0, len)) => {
                *is_pending = false;
                Ok(())
            }
            Err(error) if error.kind() != ErrorKind::Truncated => Err(Halt::Transfer(rank, error)),
            _ => Err(Halt::Mismatch(rank)),
        }
    }

    fn end_waking(&mut self, slot: usize, outcome: Result<(Tag, usize)>) -> Result<(), Halt> {
        let Some(piece) = self.sleeps_for.filter(|_| slot == WOKEN) else {
            // A sleeper that is lost is found out when its next piece is needed.
            self.waking -= 1;
            return Ok(());
        };
        match outcome {
            // Of any signature: a rank that is behind gives cells back.
            Ok(_) if self.cells.has_arrived(piece) => {
                self.sleeps_for = None;
                Ok(())
            }
            Err(error) if error.kind() != ErrorKind::Truncated => {
                Err(Halt::Transfer(piece.from, error))
            }
            _ => Err(Halt::Mismatch(piece.from)),
        }
    }

    /// Returns whether the piece has arrived. If not, the run sleeps until it has.
    #[inline(always)]
    fn expect(&mut self, port: &mut impl Port, group: &Handle, piece: Piece) -> Result<bool, Halt> {
        if self.cells.arrives_soon(piece) { Ok(true) } else { self.sleep(port, group, piece) }
    }

    #[inline(never)]
    fn sleep(&mut self, port: &mut impl Port, group: &Handle, piece: Piece) -> Result<bool, Halt> {
        self.wake_all_sleepers(port, group);
        if !self.cells.ask_to_be_woken(piece) {
            return Ok(true);
        }
        self.sleeps_for = Some(piece);
        let context = Purpose::Transfer { group: group.index, slot: WOKEN }.context();
        // SAFETY: it has no memory.
        let posted = unsafe { port.recv(group.contact(piece.from), self.tags, &mut [], context) };
        posted.map(|()| false).map_err(|error| Halt::Transfer(piece.from, error))
    }

    /// Comes before the run stops, for whatever reason. Its fence would stall each put.
    #[inline(always)]
    fn wake_all_sleepers(&mut self, port: &mut impl Port, group: &Handle) {
        if self.unchecked != 0 {
            fence(SeqCst);
        }
        while self.unchecked != 0 {
            let rank = self.unchecked.trailing_zeros() as usize;
            self.unchecked &= self.unchecked - 1;
            if self.cells.claim_sleeper(rank) {
                self.wake(port, group, rank);
            }
        }
    }

    #[inline(never)]
    fn wake(&mut self, port: &mut impl Port, group: &Handle, rank: usize) {
        let context = Purpose::Transfer { group: group.index, slot: WAKING }.context();
        // SAFETY: it has no memory.
        let sent = unsafe { port.send(group.contact(rank), self.tags.0, &[], context) };
        self.waking += usize::from(sent == Ok(true));
    }

    #[inline(always)]
    fn locate(&self, span: Span) -> *mut [u8] {
        slice_from_raw_parts_mut(self.bases[span.area.index()].wrapping_add(span.start), span.len)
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
        if self.sleeps_for.is_some() {
            return Ok(false);
        }
        self.is_paused = false;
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
                Step::Put { to, from } => {
                    if let Some(piece) = self.cells.missing_cell(to)
                        && !self.expect(port, group, piece)?
                    {
                        return Ok(false);
                    }
                    // SAFETY: the cell is this rank's, and the planner has checked that the span
                    // fits it, and is in no transfer that conflicts.
                    unsafe { copy(self.locate(from), self.cells.room(to, from.len)) };
                    self.cells.put(to, self.signature);
                    self.unchecked |= 1 << to;
                    if self.cells.claim_sleeper(to) {
                        self.wake(port, group, to);
                    }
                }
                Step::Take { from, len } => {
                    if !self.expect(port, group, self.cells.next_from(from))? {
                        return Ok(false);
                    }
                    let Some(data) = self.cells.take(from, len, self.signature) else {
                        return Err(Halt::Mismatch(from));
                    };
                    self.bases[Area::Cell(from as u8).index()] = data;
                }
                Step::Pass { from } => self.cells.pass(from),
                Step::Pause => {
                    self.wake_all_sleepers(port, group);
                    (self.next, self.is_paused) = (self.next + 1, true);
                    return Ok(false);
                }
                // SAFETY: the planner has checked that the spans have one length, lie apart, and
                // are in no transfer that conflicts.
                Step::Copy { from, into } => unsafe {
                    copy(self.locate(from), self.locate(into).cast());
                },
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
        self.wake_all_sleepers(port, group);
        Ok(self.waking == 0)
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

/// The transports' copy, which is quick at any length and alignment.
///
/// # Safety
/// `from` must be readable, and `to` writable for as many bytes.
#[inline(always)]
unsafe fn copy(from: *const [u8], to: *mut u8) {
    let len = from.len();
    // SAFETY: the caller vouches for both.
    unsafe { SpanMut::from_raw(to, len).fill_from(View::from_raw(from.cast(), len)) };
}
