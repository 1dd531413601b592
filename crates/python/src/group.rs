//! Groups, and their collectives.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use tagwire::internal::raise_descriptor_limit;
use tagwire::{Address, Buffer};
use tagwire_collective::{
    self as collective, Collective, Element, Op, SharedGroup, Source, Target,
};

use crate::arguments::{Timeout, Unsigned, address, invalid, refusal};
use crate::dispatcher::Dispatcher;
use crate::element::Item;
use crate::endpoint::{Endpoint, Ran};
use crate::loan::{self, Loan, release_returned};
use crate::outcome::{Value, raise};
use crate::peers::{Names, Peer};
use crate::request::Operation;
use crate::waiting::blocking;

/// In a buffer's elements, by rank: of `data`, and for an all-to-all of `out`.
type Counts = (Option<Vec<Unsigned>>, Option<Vec<Unsigned>>);

#[pyclass(frozen, module = "tagwire._native")]
pub(crate) struct Group {
    group: SharedGroup,
    names: Arc<Names>,
    dispatcher: Arc<Dispatcher>,
}

impl Group {
    pub(crate) fn wrap(group: SharedGroup, names: &Names, dispatcher: &Arc<Dispatcher>) -> Self {
        Self { names: Arc::new(names.in_group(&group)), dispatcher: Arc::clone(dispatcher), group }
    }

    #[inline]
    fn block<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&SharedGroup) -> tagwire::Result<T> + Send,
    ) -> PyResult<T> {
        blocking(py, || call(&self.group))?.map_err(|error| self.names.raise(error))
    }

    fn derive(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&SharedGroup) -> tagwire::Result<SharedGroup> + Send,
    ) -> PyResult<Self> {
        Ok(Self::wrap(self.block(py, call)?, &self.names, &self.dispatcher))
    }
}

#[pymethods]
impl Group {
    /// Without `members`, it waits to be admitted.
    #[new]
    fn new(
        py: Python<'_>,
        endpoint: &Endpoint,
        members: Option<Vec<String>>,
        timeout: Timeout,
    ) -> PyResult<Self> {
        let members = members.map(|members| addresses(py, &members)).transpose()?;
        // If it stays too low, the link that fails names the limit.
        let _shortage = raise_descriptor_limit(members.as_ref().map_or(0, Vec::len));
        let group = blocking(py, || match members {
            Some(members) => SharedGroup::new(&endpoint.shared, &members, timeout.0),
            None => SharedGroup::enter(&endpoint.shared, timeout.0),
        })?;
        Ok(Self::wrap(endpoint.check(group)?, &endpoint.names, &endpoint.dispatcher))
    }

    fn rank(&self) -> usize {
        self.group.rank()
    }

    fn peers(&self) -> Vec<Peer> {
        self.group.peers().iter().map(|&peer| self.names.peer(peer)).collect()
    }

    #[expect(clippy::too_many_arguments, reason = "one call serves every collective")]
    fn run(
        &self,
        py: Python<'_>,
        kind: &str,
        data: Option<&Bound<'_, PyAny>>,
        out: Option<&Bound<'_, PyAny>>,
        op: Option<&str>,
        root: Unsigned,
        counts: Option<Counts>,
        timeout: Timeout,
        wait: bool,
    ) -> Ran {
        let root = root.0 as usize;
        let call = Call { kind, op, root, is_root: root == self.group.rank() };
        let (input, mut output, item) =
            call.borrow(data, out).inspect_err(|_| release_returned(py))?;
        let counts = counts.unwrap_or_default();
        if wait {
            let target = output.as_mut().map(AsMut::as_mut).unwrap_or_default();
            let source = input.as_ref().map(AsRef::as_ref);
            let ended = self.block(py, |group| {
                let operation = call.make(source.map(Into::into), target.into(), item, counts)?;
                group.run(operation.timeout(timeout.0))
            });
            input.into_iter().for_each(|it| it.end(py));
            output.into_iter().for_each(|it| it.end(py));
            return ended.map(|()| py.None());
        }
        let target = output.map_or_else(|| Vec::<u8>::new().into(), Buffer::from).into();
        let operation = call.make(input.map(|it| Buffer::from(it).into()), target, item, counts);
        let operation = operation.map_err(|error| {
            release_returned(py);
            raise(error)
        })?;
        let ending = self.group.start(operation.timeout(timeout.0)).into_future();
        let ending = async { Ok(ending.await.map(|_| Value::None)?) };
        Operation::start(py, &self.dispatcher, &self.names, ending)
    }

    fn split(&self, py: Python<'_>, color: Unsigned, key: i64, timeout: Timeout) -> PyResult<Self> {
        self.derive(py, |group| group.split(color.0, key, timeout.0))
    }

    fn shrink(&self, py: Python<'_>, timeout: Timeout) -> PyResult<Self> {
        self.derive(py, |group| group.shrink(timeout.0))
    }

    fn admit(&self, py: Python<'_>, newcomers: Vec<String>, timeout: Timeout) -> PyResult<Self> {
        let newcomers = addresses(py, &newcomers)?;
        self.derive(py, |group| group.admit(&newcomers, timeout.0))
    }

    fn agree(&self, py: Python<'_>, yes: bool, timeout: Timeout) -> PyResult<(bool, Vec<usize>)> {
        let agreement = self.block(py, |group| group.agree(yes, timeout.0))?;
        Ok((agreement.is_unanimous, agreement.failed))
    }

    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        self.block(py, SharedGroup::abort)
    }
}

fn addresses(py: Python<'_>, texts: &[String]) -> PyResult<Vec<Address>> {
    texts.iter().map(|text| address(py, text)).collect()
}

/// Python's calls read `data` and write `out`, where Rust's write their data and may have an input.
struct Call<'a> {
    kind: &'a str,
    op: Option<&'a str>,
    root: usize,
    is_root: bool,
}

impl Call<'_> {
    /// The memory that is only read, that which is written, and the type of their elements.
    #[inline]
    fn borrow(
        &self,
        data: Option<&Bound<'_, PyAny>>,
        out: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<(Option<Loan>, Option<loan::Target>, Item)> {
        let (input, output) = match (self.kind, self.is_root, out) {
            ("reduce" | "gather", false, _) => (data, None),
            ("scatter", false, Some(_)) => (None, out),
            (_, _, None) => (None, data),
            _ => (data, out),
        };
        let (input, output) = (input.map(loan::source), output.map(loan::source));
        let (input, output) = (input.transpose()?, output.transpose()?);
        let item = match output.as_ref().or(input.as_ref()) {
            Some(memory) => memory.item(),
            None if self.kind == "barrier" => Item::BYTE,
            None => return Err(invalid(format!("{} needs a buffer, not None", self.kind))),
        };
        if let Some((input, output)) = input.as_ref().zip(output.as_ref()) {
            if input.item() != item {
                return Err(invalid("`data` and `out` have different types of elements"));
            } else if input.overlaps(output) {
                return Err(invalid("`data` and `out` overlap; leave `out` out to work in place"));
            }
        }
        let output = match (output, data) {
            // Rust takes no read-only memory for it, though the root's is only read.
            (Some(it), Some(data))
                if it.is_read_only() && self.is_root && self.kind == "broadcast" =>
            {
                Some(loan::source(&PyByteArray::new(data.py(), it.as_ref()))?)
            }
            (output, _) => output,
        };
        Ok((input, output.map(Loan::into_target).transpose()?, item))
    }

    #[inline(always)]
    fn make<'m>(
        &self,
        input: Option<Source<'m>>,
        target: Target<'m>,
        item: Item,
        counts: Counts,
    ) -> tagwire::Result<Collective<'m>> {
        let mut operation = self.on(target, item)?;
        let scale = |counts: Vec<Unsigned>| {
            Vec::from_iter(counts.iter().map(|it| (it.0 as usize).saturating_mul(item.parts)))
        };
        let (input_counts, counts) = match counts {
            counts if self.kind == "alltoall" && input.is_some() => counts,
            (counts, out_counts) => (None, counts.or(out_counts)),
        };
        if let Some(counts) = counts {
            operation = operation.counts(scale(counts));
        }
        if let Some(counts) = input_counts {
            operation = operation.input_counts(scale(counts));
        }
        if let Some(input) = input {
            operation = operation.input(input);
        }
        Ok(operation.element(item.number.unwrap_or(Element::U8)))
    }

    #[inline(always)]
    fn on<'m>(&self, target: Target<'m>, item: Item) -> tagwire::Result<Collective<'m>> {
        let op = || reduction(self.op.unwrap_or("sum"), item);
        Ok(match self.kind {
            "allreduce" => collective::all_reduce(target, op()?),
            "barrier" => collective::barrier(),
            "broadcast" => collective::broadcast(self.root, target),
            "reduce" => collective::reduce(self.root, target, op()?),
            "gather" => collective::gather(self.root, target),
            "scatter" => collective::scatter(self.root, target),
            "allgather" => collective::all_gather(target),
            "alltoall" => collective::all_to_all(target),
            "reduce_scatter" => collective::reduce_scatter(target, op()?),
            "scan" => collective::scan(target, op()?),
            "exscan" => collective::exclusive_scan(target, op()?),
            other => return Err(refusal(format!("there is no collective {other}"))),
        })
    }
}

fn reduction(name: &str, item: Item) -> tagwire::Result<Op> {
    const NAMES: [(&str, Op); 13] = [
        ("sum", Op::Sum),
        ("prod", Op::Product),
        ("min", Op::Min),
        ("max", Op::Max),
        ("avg", Op::Average),
        ("and", Op::BitAnd),
        ("or", Op::BitOr),
        ("xor", Op::BitXor),
        ("product", Op::Product),
        ("mean", Op::Average),
        ("band", Op::BitAnd),
        ("bor", Op::BitOr),
        ("bxor", Op::BitXor),
    ];
    let Some(&(_, op)) = NAMES.iter().find(|it| it.0.eq_ignore_ascii_case(name)) else {
        let known = Vec::from_iter(NAMES[..8].iter().map(|it| it.0)).join(", ");
        return Err(refusal(format!("there is no op {name:?}; use one of {known}")));
    };
    match (item.number, item.parts, op) {
        (None, ..) => Err(refusal(
            "only integers, floats, complex numbers and bools in this host's byte order are reduced",
        )),
        (_, 1, _) | (_, _, Op::Sum | Op::Average) => Ok(op),
        _ => Err(refusal("complex numbers are reduced only by sum and avg")),
    }
}
