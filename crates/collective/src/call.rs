//! Checking a call's arguments, and turning it into a plan.

use std::fmt;

use tagwire::Result;

use crate::element::Type;
use crate::operation::Counts;
use crate::reduction::{self, Divider, Kernel};
use crate::schedule::{Area, Blocks, Layout, Planner, Schedule, Span};
use crate::{Op, invalid, mix};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Barrier = 1,
    Broadcast,
    Reduce,
    AllReduce,
    Gather,
    Scatter,
    AllGather,
    AllToAll,
    ReduceScatter,
    Scan,
    ExclusiveScan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Combining {
    None,
    BuiltIn(Op),
    Custom,
}

/// Lengths are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub(crate) kind: Kind,
    pub(crate) root: usize,
    pub(crate) element: Type,
    pub(crate) combining: Combining,
    pub(crate) output: usize,
    /// `None` in place.
    pub(crate) input: Option<usize>,
    pub(crate) has_one_type: bool,
    pub(crate) is_writable: bool,
}

/// How one rank carries out a call.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) call: Call,
    /// Of what the ranks must agree on.
    pub(crate) digest: u64,
    pub(crate) schedule: Schedule,
    pub(crate) kernel: Option<Kernel>,
    pub(crate) divider: Option<Divider>,
}

impl Call {
    #[cold]
    pub(crate) fn plan(self, counts: Option<&Counts>, layout: Layout<'_>) -> Result<Plan> {
        self.try_plan(counts, layout).map_err(|fault| invalid(format!("{self}: {fault}")))
    }

    fn try_plan(self, counts: Option<&Counts>, layout: Layout<'_>) -> Result<Plan, String> {
        self.check(counts, layout.size)?;
        let (mut kernel, mut divider, mut code) = (None, None, 0);
        if let Combining::BuiltIn(op) = self.combining {
            let number = self.element.number;
            kernel = Some(number.and_then(|it| reduction::kernel(it, op)).ok_or_else(|| {
                format!("{op:?} is not defined for that type; use `Reduction::new`")
            })?);
            divider = number.filter(|_| op == Op::Average).map(reduction::divider);
            code = op as u64;
        }
        let mut planner = Planner::new(layout, self.element.size);
        planner.may_reorder = kernel.is_some();
        planner.divides = divider.is_some();
        let shape = self.schedule(&mut planner, counts)?;
        let words = [self.kind as u64, self.root as u64, self.element.code(), code, shape];
        let digest = words.into_iter().fold(0, mix);
        Ok(Plan { call: self, digest, schedule: planner.finish(), kernel, divider })
    }

    fn check(self, counts: Option<&Counts>, size: usize) -> Result<(), String> {
        use Kind::*;
        let is_whole = |len: usize| len.is_multiple_of(self.element.size);
        let has_blocks =
            matches!(self.kind, Gather | Scatter | AllGather | AllToAll | ReduceScatter);
        let has_input_counts = counts.is_some_and(|it| it.input.is_some());
        Err(if self.root >= size {
            return Err(format!("there is no rank {}; the last is {}", self.root, size - 1));
        } else if !self.is_writable {
            "its data is a read-only buffer; give that as the input, and writable data"
        } else if !self.has_one_type {
            "its data, its input and its function must have one element type"
        } else if !is_whole(self.output) || !self.input.is_none_or(is_whole) {
            "its memory is not a whole number of elements"
        } else if self.input.is_some() && matches!(self.kind, Barrier | Broadcast) {
            "it takes no input"
        } else if counts.is_some() && !has_blocks {
            "it takes no counts"
        } else if has_input_counts && (self.kind != AllToAll || self.input.is_none()) {
            "only an all-to-all with an input takes input counts"
        } else {
            return Ok(());
        }
        .into())
    }

    /// Returns a digest of the lengths that all ranks know.
    fn schedule(self, planner: &mut Planner<'_>, counts: Option<&Counts>) -> Result<u64, String> {
        let (me, size, root) = (planner.me, planner.size, self.root);
        let output = Span::whole(Area::Output, self.output);
        let apart = self.input.map(|len| Span::whole(Area::Input, len));
        let input = apart.unwrap_or(output);
        let (is_even, listed) = (counts.is_none(), counts.and_then(|it| it.blocks.as_deref()));
        let split = |span, counts| Blocks::new(span, size, self.element.size, counts);
        let matching = |given: Span, needed: Span, what: &str| match given.len == needed.len {
            true => Ok(given),
            false => {
                let [given, needed] = [given, needed].map(|it| it.len / self.element.size);
                Err(format!("its {what} has {given} elements, where {needed} are needed"))
            }
        };
        let unless_uneven = |block: Span| if is_even { block.len as u64 } else { u64::MAX };
        match self.kind {
            Kind::Barrier => planner.barrier(),
            Kind::Broadcast => {
                planner.in_laps(input, output, |it, _, data| it.broadcast(root, data))
            }
            Kind::Reduce => {
                let output = if me == root { matching(output, input, "data")? } else { input };
                planner.in_laps(input, output, |it, from, into| it.reduce(root, from, into));
            }
            Kind::AllReduce => {
                planner.in_laps(input, matching(output, input, "data")?, Planner::all_reduce);
            }
            Kind::Scan | Kind::ExclusiveScan => {
                let (output, includes) =
                    (matching(output, input, "data")?, self.kind == Kind::Scan);
                planner.in_laps(input, output, |it, from, into| it.scan(from, into, includes));
            }
            Kind::Gather | Kind::Scatter => {
                let gathers = self.kind == Kind::Gather;
                let (all, mut own) = if gathers { (output, input) } else { (input, output) };
                let blocks = (me == root).then(|| split(all, listed)).transpose()?;
                if let Some(blocks) = &blocks {
                    let what = if gathers { "input" } else { "data" };
                    own = matching(apart.map_or(blocks.of(me), |_| own), blocks.of(me), what)?;
                }
                planner.gather_or_scatter(gathers, root, own, blocks.as_ref(), is_even);
                return Ok(unless_uneven(own));
            }
            Kind::AllGather => {
                let blocks = split(output, listed)?;
                let own = matching(apart.unwrap_or(blocks.of(me)), blocks.of(me), "input")?;
                planner.all_gather(own, &blocks);
                return Ok(blocks.digest());
            }
            Kind::ReduceScatter => {
                let blocks = split(input, listed)?;
                let own = matching(apart.map_or(blocks.of(me), |_| output), blocks.of(me), "data")?;
                planner.reduce_scatter(&blocks, own);
                return Ok(blocks.digest());
            }
            Kind::AllToAll => {
                let into = split(output, listed)?;
                if apart.is_none() {
                    planner.all_to_all_in_place(&into, is_even);
                } else {
                    let from = split(input, counts.and_then(|it| it.input.as_deref()))?;
                    matching(from.of(me), into.of(me), "input's block for this rank")?;
                    planner.all_to_all(&from, &into, is_even);
                }
                return Ok(mix(unless_uneven(into.of(me)), u64::from(apart.is_some()) << 32));
            }
        }
        Ok(input.len as u64)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.kind)?;
        if self.kind != Kind::Barrier {
            let count = self.input.unwrap_or(self.output) / self.element.size;
            write!(f, " of {count} x {}", self.element)?;
        }
        if let Combining::BuiltIn(op) = self.combining {
            write!(f, " by {op:?}")?;
        }
        if matches!(self.kind, Kind::Broadcast | Kind::Reduce | Kind::Gather | Kind::Scatter) {
            write!(f, " with root {}", self.root)?;
        }
        Ok(())
    }
}
