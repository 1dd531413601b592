//! Windows: memory that peers reach with no help from its owner.

use pyo3::prelude::*;
use tagwire::WindowKey;

use crate::arguments::{Timeout, Unsigned};
use crate::endpoint::Endpoint;
use crate::regions::access;
use crate::span::Span;
use crate::waiting::blocking;

/// Returns its memory, which keeps it, and its key.
#[pyfunction]
pub(crate) fn allocate_window(
    py: Python<'_>,
    endpoint: &Endpoint,
    len: Unsigned,
    readable: bool,
    writable: bool,
) -> PyResult<(Span, [u8; WindowKey::LEN])> {
    let access = access(readable, writable);
    let window =
        endpoint.check(py.detach(|| endpoint.shared.allocate_window(len.0 as usize, access)))?;
    let key = window.key().to_bytes();
    Ok((Span::of_window(window), key))
}

#[pyclass(frozen, module = "tagwire._native")]
pub(crate) struct RemoteWindow(tagwire::RemoteWindow);

#[pymethods]
impl RemoteWindow {
    #[new]
    fn attach(
        endpoint: &Endpoint,
        peer: &Bound<'_, PyAny>,
        key: &[u8],
        timeout: Timeout,
    ) -> PyResult<Self> {
        let (py, peer) = (peer.py(), endpoint.names.resolve(peer)?);
        let attach = || endpoint.shared.attach_window(peer, WindowKey::from_bytes(key)?, timeout.0);
        endpoint.check(blocking(py, attach)?).map(Self)
    }

    /// Its key, its length and its path.
    fn describe(&self) -> (u64, usize, String) {
        (self.0.key().to_bits(), self.0.len(), format!("{:?}", self.0.path()).to_lowercase())
    }
}
