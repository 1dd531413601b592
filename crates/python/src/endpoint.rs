//! An endpoint, its peers and its messages.
//!
//! A call with `wait` returns its result; without, it returns an [`Operation`].

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tagwire::{Level, RecvOptions, SendOptions, SharedEndpoint, Tag};
use tagwire_collective::Ranks;
use tagwire_job::Job;

use crate::arguments::{self, Timeout, Unsigned, builder};
use crate::dispatcher::Dispatcher;
use crate::group::Group;
use crate::loan::{self, release_returned};
use crate::outcome::{Outcome, Value, deliver, raise};
use crate::peers::{Names, Peer};
use crate::request::Operation;
use crate::waiting::{block_on, blocking, on_thread};

/// A call's result, or its [`Operation`].
pub(crate) type Ran = PyResult<Py<PyAny>>;

#[pyclass(frozen, module = "tagwire._native")]
pub(crate) struct Endpoint {
    pub(crate) shared: Arc<SharedEndpoint>,
    pub(crate) names: Arc<Names>,
    pub(crate) dispatcher: Arc<Dispatcher>,
}

impl Endpoint {
    fn share(endpoint: tagwire::Endpoint, ranks: Option<Ranks>) -> PyResult<Self> {
        let shared = Arc::new(SharedEndpoint::new(endpoint).map_err(raise)?);
        Ok(Self { shared, names: Arc::new(Names::new(ranks)), dispatcher: Dispatcher::new() })
    }

    /// Makes a blocking call.
    #[inline]
    pub(crate) fn block(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&SharedEndpoint) -> Outcome + Send,
    ) -> Ran {
        deliver(py, &self.names, blocking(py, || call(&self.shared))?)
    }

    /// Starts the future that `begin` makes, as an [`Operation`].
    pub(crate) fn start<F: Future<Output = Outcome> + Send + 'static>(
        &self,
        py: Python<'_>,
        begin: impl FnOnce(Arc<SharedEndpoint>) -> F,
    ) -> Ran {
        Operation::start(py, &self.dispatcher, &self.names, begin(Arc::clone(&self.shared)))
    }

    pub(crate) fn check<T>(&self, result: tagwire::Result<T>) -> PyResult<T> {
        result.map_err(|error| self.names.raise(error))
    }

    fn wanted(
        &self,
        source: Option<&Bound<'_, PyAny>>,
        tag: Option<Unsigned>,
    ) -> PyResult<RecvOptions> {
        let wanted = tag.map_or_else(RecvOptions::any_tag, |tag| RecvOptions::tagged(Tag(tag.0)));
        Ok(wanted.source(source.map(|source| self.names.resolve(source)).transpose()?))
    }
}

fn sending(tag: Unsigned, synchronous: bool, timeout: Timeout) -> SendOptions {
    let level = if synchronous { Level::Matched } else { Level::Reusable };
    SendOptions::tagged(Tag(tag.0)).level(level).timeout(timeout.0)
}

#[pymethods]
impl Endpoint {
    #[new]
    fn open(py: Python<'_>, settings: &Bound<'_, PyDict>) -> PyResult<Self> {
        let builder = builder(settings)?;
        Self::share(py.detach(|| builder.open()).map_err(raise)?, None)
    }

    /// Joins the launcher's job, and returns its group too.
    #[staticmethod]
    fn join(py: Python<'_>, settings: &Bound<'_, PyDict>) -> PyResult<(Self, Group)> {
        let builder = builder(settings)?;
        let job = on_thread(py, move || Job::join_with(&builder))?.map_err(raise)?;
        let group = job.group().map_err(raise)?;
        let endpoint = Self::share(job.into_endpoint(), Some(Ranks::clone(&group)))?;
        let group =
            Group::wrap(group.share(&endpoint.shared), &endpoint.names, &endpoint.dispatcher);
        Ok((endpoint, group))
    }

    /// Unless it is `orderly` and not interrupted, peers see a failure.
    fn close(&self, py: Python<'_>, orderly: bool) -> PyResult<()> {
        if self.dispatcher.origin.is_inherited() {
            return Ok(());
        }
        let delivered = if orderly { block_on(py, self.shared.close_async()) } else { Ok(Ok(())) };
        py.detach(|| {
            self.shared.peers().into_iter().for_each(|peer| drop(self.shared.abort(peer)));
            drop(self.shared.close());
        });
        self.dispatcher.close(py);
        release_returned(py);
        self.check(delivered?)
    }

    fn address(&self) -> PyResult<String> {
        self.check(self.shared.address()).map(|address| address.to_string())
    }

    fn service_address(&self) -> PyResult<Option<String>> {
        Ok(self.check(self.shared.service_address())?.map(|address| address.to_string()))
    }

    fn report(&self) -> PyResult<String> {
        self.check(self.shared.report())
    }

    fn insert(&self, py: Python<'_>, address: &str) -> PyResult<Peer> {
        let address = arguments::address(py, address)?;
        self.check(self.shared.insert(&address)).map(|peer| self.names.peer(peer))
    }

    fn transport(&self, peer: &Bound<'_, PyAny>) -> PyResult<Option<String>> {
        let info = self.check(self.shared.peer_info(self.names.resolve(peer)?))?;
        Ok(info.transport.map(|transport| transport.to_string()))
    }

    fn abort(&self, py: Python<'_>, peer: &Bound<'_, PyAny>) -> PyResult<()> {
        let peer = self.names.resolve(peer)?;
        self.check(py.detach(|| self.shared.abort(peer)))
    }

    fn remove(&self, peer: &Bound<'_, PyAny>) -> Ran {
        let (py, peer) = (peer.py(), self.names.resolve(peer)?);
        self.start(py, |it| async move { it.remove_async(peer).await.map(Value::from) })
    }

    fn connect(&self, peer: &Bound<'_, PyAny>, timeout: Timeout) -> Ran {
        let (py, peer) = (peer.py(), self.names.resolve(peer)?);
        self.start(py, |it| async move { it.connect_async(peer, timeout.0).await.map(Value::from) })
    }

    fn event(&self, py: Python<'_>) -> Ran {
        self.start(py, |it| async move {
            it.wait_event_async().await.map(|event| Value::Event(event.cause.about(event.peer)))
        })
    }

    fn send(
        &self,
        data: &Bound<'_, PyAny>,
        dest: &Bound<'_, PyAny>,
        tag: Unsigned,
        synchronous: bool,
        timeout: Timeout,
        wait: bool,
    ) -> Ran {
        let (peer, options) = (self.names.resolve(dest)?, sending(tag, synchronous, timeout));
        let buffer = loan::source(data)?;
        if wait {
            let bytes = buffer.as_ref();
            let sent = self.block(data.py(), |it| it.send(peer, options, bytes).map(Value::from));
            buffer.end(data.py());
            return sent;
        }
        self.start(data.py(), |it| async move {
            it.send_async(peer, options, buffer).await?;
            Ok(Value::None)
        })
    }

    fn send_parts(
        &self,
        py: Python<'_>,
        parts: Vec<Bound<'_, PyAny>>,
        dest: &Bound<'_, PyAny>,
        tag: Unsigned,
        timeout: Timeout,
        wait: bool,
    ) -> Ran {
        let (peer, options) = (self.names.resolve(dest)?, sending(tag, false, timeout));
        let parts = parts.iter().map(loan::source).collect::<PyResult<Vec<_>>>()?;
        let sending = |it: Arc<SharedEndpoint>| async move {
            it.send_vectored_async(peer, options, parts).await?;
            Ok(Value::None)
        };
        if wait {
            return deliver(py, &self.names, block_on(py, sending(Arc::clone(&self.shared)))?);
        }
        self.start(py, sending)
    }

    fn recv(
        &self,
        into: &Bound<'_, PyAny>,
        source: Option<&Bound<'_, PyAny>>,
        tag: Option<Unsigned>,
        timeout: Timeout,
        wait: bool,
    ) -> Ran {
        let wanted = self.wanted(source, tag)?.timeout(timeout.0);
        let mut buffer = loan::target(into)?;
        if wait {
            let bytes = buffer.as_mut();
            let received = self.block(into.py(), |it| it.recv(wanted, bytes).map(Value::Status));
            buffer.end(into.py());
            return received;
        }
        self.start(into.py(), |it| async move {
            Ok(Value::Status(it.recv_async(wanted, buffer).await?.0))
        })
    }

    fn recv_block(
        &self,
        py: Python<'_>,
        source: Option<&Bound<'_, PyAny>>,
        tag: Option<Unsigned>,
        limit: Option<Unsigned>,
        timeout: Timeout,
        wait: bool,
    ) -> Ran {
        let wanted = self.wanted(source, tag)?.timeout(timeout.0);
        let limit = limit.map_or(usize::MAX, |limit| limit.0 as usize);
        if wait {
            return self.block(py, |it| it.recv_vec(wanted, limit).map(Value::message));
        }
        self.start(
            py,
            |it| async move { it.recv_vec_async(wanted, limit).await.map(Value::message) },
        )
    }

    fn probe(
        &self,
        py: Python<'_>,
        source: Option<&Bound<'_, PyAny>>,
        tag: Option<Unsigned>,
        timeout: Timeout,
    ) -> Ran {
        let wanted = self.wanted(source, tag)?.timeout(timeout.0.unwrap_or(Duration::MAX));
        self.block(py, |it| Ok(it.peek(wanted)?.map_or(Value::None, Value::Status)))
    }
}

/// `tagwire.Endpoint` has closed it, unless the interpreter is past its exit handlers.
impl Drop for Endpoint {
    fn drop(&mut self) {
        let _nobody_to_tell = self.shared.close();
    }
}
