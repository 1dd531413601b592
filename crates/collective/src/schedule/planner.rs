//! Writing a schedule, with the waits that keep its steps from racing with its transfers.

use std::collections::HashSet;

use super::{Area, CELLS, FEW, FRAME, Layout, Schedule, Span, Step, cell_len};

/// Longer data repeats one schedule, whose size is then bounded.
const LAP: usize = 32 << 20;
/// After putting this many bytes, which takes about a millisecond, an operation pauses.
const STINT: usize = 4 << 20;

/// A transfer that has not been awaited.
#[derive(Clone, Copy)]
struct Flight {
    slot: usize,
    span: Span,
    writes: bool,
}

pub(crate) struct Planner<'a> {
    /// This rank's place among those that the algorithm runs on, and their number.
    pub(crate) me: usize,
    pub(crate) size: usize,
    /// Those ranks, unless they are the whole group.
    team: Option<Vec<usize>>,
    pub(super) layout: Layout<'a>,
    /// Its size in bytes.
    pub(super) element: usize,
    /// Whether the reduction is commutative.
    pub(crate) may_reorder: bool,
    /// Whether it is an average.
    pub(crate) divides: bool,
    /// Oldest first.
    flights: Vec<Flight>,
    free_slots: Vec<usize>,
    scratch_used: usize,
    /// By rank, how many more pieces have been put than taken.
    cells_lent: [usize; FEW],
    /// The bytes that have been put since the last pause.
    stint: usize,
    schedule: Schedule,
}

/// The ranks of this host, and one rank of each host.
pub(super) struct Hierarchy {
    /// Its leader is first.
    pub(super) host: Vec<usize>,
    pub(super) leaders: Vec<usize>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(layout: Layout<'a>, element: usize) -> Self {
        Self {
            me: layout.rank,
            size: layout.size,
            team: None,
            layout,
            element,
            may_reorder: false,
            divides: false,
            flights: Vec::new(),
            free_slots: Vec::new(),
            scratch_used: 0,
            cells_lent: [0; FEW],
            stint: 0,
            schedule: Schedule::default(),
        }
    }

    pub(crate) fn finish(mut self) -> Schedule {
        self.limit(0);
        assert_eq!(self.cells_lent, [0; FEW], "a pair trades as many cells each way");
        self.schedule
    }

    /// Plans an operation that treats each element by itself. It must be the only one.
    pub(crate) fn in_laps(&mut self, from: Span, into: Span, plan: impl Fn(&mut Self, Span, Span)) {
        let stride = self.whole_elements(LAP);
        let laps = from.len.saturating_sub(1) / stride;
        if laps > 0 {
            self.nested(|this| plan(this, from.first(stride), into.first(stride)));
            self.limit(0);
            self.schedule.steps.push(Step::Repeat { laps, stride });
        }
        let rest = from.len - laps * stride;
        plan(self, from.first(rest), into.first(rest));
    }

    /// Scratch that `plan` takes is free again afterwards.
    pub(super) fn nested(&mut self, plan: impl FnOnce(&mut Self)) {
        let used = self.scratch_used;
        plan(self);
        self.scratch_used = used;
    }

    /// Plans as if the group had only `ranks`. It does nothing unless this is one of them.
    pub(super) fn among(&mut self, ranks: &[usize], plan: impl FnOnce(&mut Self)) {
        if let Some(me) = ranks.iter().position(|&rank| rank == self.layout.rank) {
            (self.me, self.size, self.team) = (me, ranks.len(), Some(ranks.into()));
            self.nested(plan);
            (self.me, self.size, self.team) = (self.layout.rank, self.layout.size, None);
        }
    }

    /// `None` unless there are several hosts, and one has several ranks. `first` leads its host,
    /// and is the first leader.
    pub(super) fn hierarchy(&self, first: usize) -> Option<Hierarchy> {
        let (Layout { rank, size, .. }, hosts) = (self.layout, &self.layout.placement.hosts);
        let own = *hosts.get(rank).filter(|_| self.team.is_none())?;
        let (ranks, mut seen) = ((first..size).chain(0..first), HashSet::new());
        let leaders = Vec::from_iter(ranks.clone().filter(|&rank| seen.insert(hosts[rank])));
        let host = ranks.filter(|&rank| hosts[rank] == own).collect();
        (2..size).contains(&leaders.len()).then_some(Hierarchy { host, leaders })
    }

    pub(super) fn ahead(&self, distance: usize) -> usize {
        (self.me + distance) % self.size
    }

    pub(super) fn behind(&self, distance: usize) -> usize {
        (self.me + self.size - distance) % self.size
    }

    /// About `bytes`, and at least one element.
    pub(super) fn whole_elements(&self, bytes: usize) -> usize {
        (bytes / self.element).max(1) * self.element
    }

    pub(super) fn scratch(&mut self, len: usize) -> Span {
        let start = self.scratch_used;
        self.scratch_used += len.next_multiple_of(64);
        self.schedule.scratch = self.schedule.scratch.max(self.scratch_used);
        Span { area: Area::Scratch, start, len }
    }

    pub(super) fn send(&mut self, to: usize, from: Span) {
        let (to, slot) = (self.rank_at(to), self.take_off(from, false));
        self.schedule.steps.push(Step::Send { to, slot, from });
    }

    pub(super) fn recv(&mut self, from: usize, into: Span) {
        let (from, slot) = (self.rank_at(from), self.take_off(into, true));
        self.schedule.steps.push(Step::Recv { from, slot, into });
    }

    /// One cell stays here, so the last piece that was taken is never overwritten.
    pub(super) fn put(&mut self, to: usize, from: Span) {
        self.cells_lent[to] += 1;
        assert!(self.cells_lent[to] < CELLS && from.len <= cell_len(self.size), "{from:?}");
        if self.stint >= STINT {
            self.stint = 0;
            self.schedule.steps.push(Step::Pause);
        }
        self.stint += from.len;
        self.claim(from, false);
        self.schedule.steps.push(Step::Put { to, from });
    }

    /// The span is good until the next piece is taken from that rank. A piece is put for it first.
    pub(super) fn take(&mut self, from: usize, len: usize) -> Span {
        assert!(len <= cell_len(self.size), "a piece of {len}");
        self.cells_lent[from] -= 1;
        self.schedule.steps.push(Step::Take { from, len });
        Span::whole(Area::Cell(from as u8), len)
    }

    pub(super) fn pass(&mut self, from: usize) {
        self.cells_lent[from] -= 1;
        self.schedule.steps.push(Step::Pass { from });
    }

    pub(super) fn copy(&mut self, from: Span, into: Span) {
        if from != into && from.len > 0 {
            self.compute(&[from], into, Step::Copy { from, into });
        }
    }

    /// Plans transfers and a copy that they do not depend on. Short ones travel during the copy;
    /// long ones would stand still, so they follow it.
    pub(super) fn copy_beside(
        &mut self,
        from: Span,
        into: Span,
        transfers: impl FnOnce(&mut Self),
    ) {
        if from.len > FRAME {
            self.copy(from, into);
            transfers(self);
        } else {
            transfers(self);
            self.copy(from, into);
        }
    }

    pub(super) fn combine(&mut self, lower: Span, upper: Span, into: Span) {
        self.compute(&[lower, upper], into, Step::Combine { lower, upper, into });
    }

    /// `span` has the combination of all the group's ranks.
    pub(super) fn conclude(&mut self, span: Span) {
        self.divide(span, self.layout.size);
    }

    pub(super) fn divide(&mut self, span: Span, by: usize) {
        if self.divides && by > 1 {
            self.compute(&[], span, Step::Divide { span, by });
        }
    }

    /// Awaits the oldest transfers, until at most `most` are left.
    pub(super) fn limit(&mut self, most: usize) {
        let mut excess = self.flights.len().saturating_sub(most);
        self.await_those(|_| excess.checked_sub(1).map(|left| excess = left).is_some());
    }

    fn rank_at(&self, place: usize) -> usize {
        self.team.as_ref().map_or(place, |team| team[place])
    }

    fn compute(&mut self, reads: &[Span], into: Span, step: Step) {
        for &span in reads {
            assert!(span.len == into.len && (span == into || !span.overlaps(into)), "{step:?}");
            self.claim(span, false);
        }
        self.claim(into, true);
        self.schedule.steps.push(step);
    }

    fn take_off(&mut self, span: Span, writes: bool) -> usize {
        self.claim(span, writes);
        let slot = self.free_slots.pop().unwrap_or(self.schedule.slots);
        self.schedule.slots = self.schedule.slots.max(slot + 1);
        self.flights.push(Flight { slot, span, writes });
        slot
    }

    fn claim(&mut self, span: Span, writes: bool) {
        assert!(!writes || span.area != Area::Input, "the input is never written");
        self.await_those(|flight| (writes || flight.writes) && flight.span.overlaps(span));
    }

    fn await_those(&mut self, mut pick: impl FnMut(&Flight) -> bool) {
        for Flight { slot, .. } in self.flights.extract_if(.., |flight| pick(flight)) {
            self.schedule.steps.push(Step::Await { slot });
            self.free_slots.push(slot);
        }
    }
}
