//! What an operation ends with, and how that becomes a Python value or exception.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tagwire::Error;

use crate::peers::{Name, Names, Peer};
use crate::span::Span;

pub(crate) type Outcome = Result<Value, Error>;

/// Made without the GIL.
#[derive(Clone)]
pub(crate) enum Value {
    None,
    Integer(i64),
    Status(tagwire::Status),
    Message(tagwire::Status, Span),
    Notice(tagwire::Peer, u64),
    /// An error that is returned, not raised.
    Event(Error),
}

impl From<()> for Value {
    fn from((): ()) -> Self {
        Self::None
    }
}

impl Value {
    pub(crate) fn message((status, bytes): (tagwire::Status, Vec<u8>)) -> Self {
        Self::Message(status, Span::of_vec(bytes))
    }
}

pub(crate) fn deliver(py: Python<'_>, names: &Names, outcome: Outcome) -> PyResult<Py<PyAny>> {
    match outcome.map_err(|error| names.raise(error))? {
        Value::None => Ok(py.None()),
        Value::Integer(value) => value.into_py_any(py),
        Value::Status(status) => Status::new(names, status).into_py_any(py),
        Value::Message(status, span) => (Status::new(names, status), span).into_py_any(py),
        Value::Notice(source, notice) => (names.name(source), notice).into_py_any(py),
        Value::Event(error) => Ok(names.raise(error).into_value(py).into_any()),
    }
}

/// Describes a message.
#[pyclass(frozen, get_all, module = "tagwire")]
pub(crate) struct Status {
    /// Its sender: a rank in a job, else a `Peer`.
    source: Name,
    /// Its tag.
    tag: u64,
    /// Its length in bytes.
    nbytes: usize,
}

impl Status {
    fn new(names: &Names, status: tagwire::Status) -> Self {
        Self { source: names.name(status.source), tag: status.tag.0, nbytes: status.len }
    }
}

#[pymethods]
impl Status {
    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (source, tag, nbytes) = (self.source.into_bound_py_any(py)?, self.tag, self.nbytes);
        Ok(format!("Status(source={source}, tag={tag}, nbytes={nbytes})"))
    }
}

impl Names {
    pub(crate) fn raise(&self, error: Error) -> PyErr {
        let peer = error.peer();
        exception(&error, peer.map(|it| self.peer(it)), peer.and_then(|it| self.rank(it)))
    }
}

/// For an error that concerns no peer.
pub(crate) fn raise(error: Error) -> PyErr {
    exception(&error, None, None)
}

#[cold]
fn exception(error: &Error, peer: Option<Peer>, rank: Option<usize>) -> PyErr {
    let facts = (format!("{:?}", error.kind()), error.to_string(), peer, rank, error.message_len());
    Python::attach(|py| {
        let made = py.import("tagwire._errors").and_then(|it| it.call_method1("make", facts));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}
