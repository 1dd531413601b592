//! Regions, and one-sided access to those of peers.

use std::sync::Arc;

use pyo3::prelude::*;
use tagwire::{Access, Buffer, OpKind, RangePair, RegionId, RemoteKey, RmaOptions, SharedEndpoint};

use crate::arguments::{Timeout, Unsigned};
use crate::endpoint::{Endpoint, Ran};
use crate::loan::{self, release_returned};
use crate::outcome::{Value, raise};

pub(crate) fn access(readable: bool, writable: bool) -> Access {
    match (readable, writable) {
        (true, true) => Access::READ_WRITE,
        (true, false) => Access::READ,
        (false, true) => Access::WRITE,
        (false, false) => Access::NONE,
    }
}

#[pyclass(frozen, module = "tagwire._native")]
pub(crate) struct Region {
    shared: Arc<SharedEndpoint>,
    id: RegionId,
    #[pyo3(get)]
    key: u64,
}

#[pymethods]
impl Region {
    #[new]
    fn register(
        endpoint: &Endpoint,
        memory: &Bound<'_, PyAny>,
        readable: bool,
        writable: bool,
    ) -> PyResult<Self> {
        let buffer: Buffer =
            if writable { loan::target(memory)?.into() } else { loan::source(memory)?.into() };
        let shared = Arc::clone(&endpoint.shared);
        let id = shared.register(buffer, access(readable, writable)).map_err(Into::into);
        release_returned(memory.py());
        let id = endpoint.check(id)?;
        Ok(Self { key: endpoint.check(shared.key(id))?.to_bits(), shared, id })
    }

    /// It fails only where there is nothing to do: a second time, or in a forked child.
    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.shared.deregister(self.id)));
        release_returned(py);
    }
}

#[pyclass(frozen, module = "tagwire._native")]
pub(crate) struct Ranges(tagwire::Ranges);

#[pymethods]
impl Ranges {
    #[new]
    fn new(triples: Vec<[Unsigned; 3]>) -> PyResult<Self> {
        let triples = triples.into_iter().map(|triple| triple.map(|it| it.0 as usize));
        let pairs = triples.map(|[local, remote, len]| RangePair { local, remote, len });
        tagwire::Ranges::new(pairs).map(Self).map_err(raise)
    }

    fn nbytes(&self) -> usize {
        self.0.bytes()
    }
}

/// A peer, a key, an offset and a timeout.
type Place<'py> = (Bound<'py, PyAny>, u64, Unsigned, Timeout);

fn locate(endpoint: &Endpoint, place: Place<'_>) -> PyResult<(tagwire::Peer, RmaOptions)> {
    let (peer, key, offset, timeout) = place;
    let at = RmaOptions::new(RemoteKey::from_bits(key), offset.0 as usize).timeout(timeout.0);
    Ok((endpoint.names.resolve(&peer)?, at))
}

#[pyfunction]
pub(crate) fn read(
    endpoint: &Endpoint,
    into: &Bound<'_, PyAny>,
    place: Place<'_>,
    ranges: Option<&Ranges>,
    wait: bool,
) -> Ran {
    let ((peer, at), ranges) = (locate(endpoint, place)?, ranges.map(|it| it.0.clone()));
    let mut buffer = loan::target(into)?;
    if wait {
        return endpoint.block(into.py(), move |it| match &ranges {
            Some(ranges) => it.read_ranges(peer, at, ranges, buffer.as_mut()).map(Value::from),
            None => it.read(peer, at, buffer.as_mut()).map(Value::from),
        });
    }
    endpoint.start(into.py(), |it| async move {
        match ranges {
            Some(ranges) => it.read_ranges_async(peer, at, &ranges, buffer).await?,
            None => it.read_async(peer, at, buffer).await?,
        };
        Ok(Value::None)
    })
}

#[pyfunction]
pub(crate) fn write(
    endpoint: &Endpoint,
    data: &Bound<'_, PyAny>,
    place: Place<'_>,
    ranges: Option<&Ranges>,
    notice: Option<Unsigned>,
    wait: bool,
) -> Ran {
    let ((peer, at), ranges) = (locate(endpoint, place)?, ranges.map(|it| it.0.clone()));
    let (at, buffer) = (notice.map_or(at, |notice| at.data(notice.0)), loan::source(data)?);
    if wait {
        return endpoint.block(data.py(), move |it| match &ranges {
            Some(ranges) => it.write_ranges(peer, at, ranges, buffer.as_ref()).map(Value::from),
            None => it.write(peer, at, buffer.as_ref()).map(Value::from),
        });
    }
    endpoint.start(data.py(), |it| async move {
        match ranges {
            Some(ranges) => it.write_ranges_async(peer, at, &ranges, buffer).await?,
            None => it.write_async(peer, at, buffer).await?,
        };
        Ok(Value::None)
    })
}

/// Adds `operand`, or with `expected` swaps it in if that is there.
#[pyfunction]
pub(crate) fn atomic(
    py: Python<'_>,
    endpoint: &Endpoint,
    place: Place<'_>,
    operand: i64,
    expected: Option<i64>,
    wait: bool,
) -> Ran {
    let (peer, at) = locate(endpoint, place)?;
    if wait {
        return endpoint.block(py, |it| match expected {
            Some(expected) => it.compare_swap(peer, at, expected, operand).map(Value::Integer),
            None => it.fetch_add(peer, at, operand).map(Value::Integer),
        });
    }
    endpoint.start(py, |it| async move {
        Ok(Value::Integer(match expected {
            Some(expected) => it.compare_swap_async(peer, at, expected, operand).await?,
            None => it.fetch_add_async(peer, at, operand).await?,
        }))
    })
}

#[pyfunction]
pub(crate) fn wait_notice(py: Python<'_>, endpoint: &Endpoint) -> Ran {
    endpoint.start(py, |it| async move {
        loop {
            let done = it.wait_async().await?;
            if let (OpKind::RemoteWrite, Some(peer), Some(notice)) =
                (done.kind(), done.peer(), done.data())
            {
                return Ok(Value::Notice(peer, notice));
            }
        }
    })
}
