//! Arguments that several calls take, with errors that say what is expected.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tagwire::{Address, Builder, Error, ErrorKind, TransportSet};

use crate::outcome::raise;

/// An `InvalidInputError`.
pub(crate) fn invalid(text: impl Display) -> PyErr {
    raise(refusal(text))
}

/// The same, without the GIL.
pub(crate) fn refusal(text: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, text)
}

/// A tag, an offset or the like.
#[derive(Clone, Copy)]
pub(crate) struct Unsigned(pub(crate) u64);

impl FromPyObject<'_, '_> for Unsigned {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        value.extract().map(Self).map_err(|error: PyErr| {
            if error.is_instance_of::<PyOverflowError>(value.py()) {
                return invalid(format!("{} is not between 0 and 2**64 - 1", *value));
            }
            error
        })
    }
}

/// Seconds; `None` is no limit.
#[derive(Clone, Copy)]
pub(crate) struct Timeout(pub(crate) Option<Duration>);

impl FromPyObject<'_, '_> for Timeout {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match value.extract::<Option<f64>>()? {
            None => Ok(Self(None)),
            Some(seconds) if seconds >= 0.0 => Ok(Self(Duration::try_from_secs_f64(seconds).ok())),
            Some(seconds) => {
                Err(invalid(format!("a timeout is 0 or more seconds, or None; not {seconds}")))
            }
        }
    }
}

/// Reads `tagwire.Settings`.
pub(crate) fn builder(settings: &Bound<'_, PyDict>) -> PyResult<Builder> {
    let mut builder = Builder::new();
    for (name, value) in settings {
        let seconds = || value.extract().map(|Timeout(it)| it.unwrap_or(Duration::MAX));
        let name: &str = name.extract()?;
        builder = match name {
            "listen" => builder.listen(parse(name, value.extract()?)?),
            "key" => builder.key(parse(name, value.extract()?)?),
            "allow_unauthenticated" => builder.allow_unauthenticated(value.is_truthy()?),
            "transports" => builder.transports(parse::<TransportSet>(name, value.extract()?)?),
            "interfaces" => builder.interfaces(value.extract()?),
            "budget" => builder.budget(value.extract::<Unsigned>()?.0 as usize),
            "connect_timeout" => builder.connect_timeout(seconds()?),
            "peer_timeout" => builder.peer_timeout(seconds()?),
            "close_timeout" => builder.close_timeout(seconds()?),
            _ => return Err(invalid(format!("there is no setting {name}; see tagwire.Settings"))),
        };
    }
    Ok(builder)
}

/// Without the GIL, since it may ask a name server.
pub(crate) fn address(py: Python<'_>, text: &str) -> PyResult<Address> {
    py.detach(|| text.parse().map_err(Error::from)).map_err(raise)
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> PyResult<T> {
    text.parse().map_err(|error| invalid(format!("{name}: {error}")))
}
