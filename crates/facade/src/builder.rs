//! Settings, and opening endpoints with them.

use std::time::Duration;

use tagwire_engine::Queues;
use tagwire_runtime::{Bound, Config};
use tagwire_worker::internal::{self, Closing};

use crate::{Address, Endpoint, EndpointId, Key, QueueId, Result, TransportSet, WaitMode, Worker};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Opens endpoints. A setting that is not chosen here comes from its `TAGWIRE_*` variable, or else
/// is the default.
///
/// A worker's endpoints share its transports, so the peer timeout, cross-memory attach and the verbs
/// settings are those of the first endpoint that may use each transport.
///
/// ```
/// use tagwire::{Builder, Key};
///
/// let key: Key = "a long random secret".parse()?;
/// let server = Builder::new().listen("127.0.0.1:0".parse()?).key(key).budget(8 << 20).open()?;
/// assert!(server.service_address()?.is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    pub(crate) transports: Option<TransportSet>,
    pub(crate) interfaces: Option<String>,
    pub(crate) key: Option<Key>,
    pub(crate) wait_mode: Option<WaitMode>,
    pub(crate) budget: Option<usize>,
    pub(crate) envelopes: Option<usize>,
    pub(crate) send_queue_len: Option<usize>,
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) peer_timeout: Option<Duration>,
    pub(crate) close_timeout: Option<Duration>,
    pub(crate) cross_memory_attach: Option<bool>,
    pub(crate) verbs_device: Option<String>,
    pub(crate) verbs_port: Option<u8>,
    pub(crate) verbs_gid_index: Option<u8>,
    pub(crate) verbs_mtu: Option<u32>,
    pub(crate) stats: Option<bool>,
    pub(crate) stall_report: Option<Duration>,
    always_attach: Option<bool>,
    listen: Option<Address>,
    allow_unauthenticated: Option<bool>,
    max_unauthenticated: Option<usize>,
    unauthenticated_timeout: Option<Duration>,
    send_queue: Option<QueueId>,
    recv_queue: Option<QueueId>,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = Some($name.into());
            self
        }
    )*};
}

impl Builder {
    /// A builder with nothing chosen.
    ///
    /// ```
    /// # use tagwire::*;
    /// use std::time::Duration;
    ///
    /// let seconds = Duration::from_secs;
    /// let limits = Builder::new().budget(8 << 20).envelopes(10_000).send_queue_len(1024);
    /// let patient = limits.connect_timeout(seconds(60)).peer_timeout(seconds(300));
    /// let local = patient.transports([TransportKind::Shm, TransportKind::Tcp]).interfaces("lo");
    /// let busy = local.wait_mode(WaitMode::Poll).cross_memory_attach(false);
    /// busy.close_timeout(seconds(1)).stats(false).open()?.close()?;
    ///
    /// let verbs = Builder::new().verbs_device("mlx5_0").verbs_port(1).verbs_gid_index(3).verbs_mtu(1024);
    /// let service = Builder::new().max_unauthenticated(16).unauthenticated_timeout(seconds(2));
    /// let open_to_all = service.allow_unauthenticated(true);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The only transports to use, each of which must work here. `TAGWIRE_TRANSPORTS` can
        /// narrow them further. By default each pair takes the best that works at both ends.
        transports: impl Into<TransportSet>;
        /// The IP addresses or interface names to put in the address, best first, as a comma list.
        interfaces: &str;
        /// Makes the endpoint a service at `host:port`; port 0 takes any free one. Beyond loopback
        /// it needs a key.
        listen: Address;
        /// The shared key for connecting to services, and for this endpoint's clients if it is one.
        key: Key;
        /// Lets a service without a key listen beyond loopback, where anybody can use it.
        allow_unauthenticated: bool;
        /// How many callers may be unauthenticated at once; the oldest makes way. Default 256.
        max_unauthenticated: usize;
        /// How long a caller may stay silent before it is authenticated. Default 10 s.
        unauthenticated_timeout: Duration;
        /// How the worker's blocking calls wait. Default [`WaitMode::Sleep`].
        wait_mode: WaitMode;
        /// Bytes of payload that may wait for a receive; beyond that, data waits at its sender,
        /// as a rendezvous. Default 64 MiB.
        #[doc(alias("eager", "unexpected queue"))]
        budget: usize;
        /// Messages that may wait for a receive; beyond that, senders wait. Default 200,000.
        envelopes: usize;
        /// Operations that may wait to leave for one peer; beyond that, posting gives `TryAgain`.
        /// Default 65,536.
        send_queue_len: usize;
        /// How long the kernel may take to connect. The peer may then take any time to answer.
        /// Default 10 s.
        connect_timeout: Duration;
        /// How long another host may be silent before its peers fail; at least 4 s. A peer that
        /// only computes is not silent. Default 30 s.
        peer_timeout: Duration;
        /// How long closing the endpoint or removing a peer may take to deliver. Default 5 s.
        close_timeout: Duration;
        /// Whether shm may copy straight between two processes (CMA) where that is faster. Default
        /// yes.
        #[doc(alias("CMA", "zero-copy", "process_vm_readv"))]
        cross_memory_attach: bool;
        /// For tests: shm copies every long message that way, whatever it has measured.
        #[doc(hidden)]
        always_attach: bool;
        /// The verbs device. Default: the first with an active port.
        verbs_device: &str;
        /// The port of the verbs device.
        verbs_port: u8;
        /// The GID of the verbs port. Default: RoCE v2 first.
        verbs_gid_index: u8;
        /// The verbs MTU in bytes. Default: the port's.
        verbs_mtu: u32;
        /// Whether closing prints what each transport carried to standard error. Default no.
        stats: bool;
        /// A blocking call that has waited this long prints [`Endpoint::report`] to standard error,
        /// once, and waits on. It needs [`WaitMode::Sleep`]. Default: never.
        stall_report: Duration;
        /// For [`Builder::open_in`]: the queue for sends and remote accesses. Default: a new one.
        send_queue: QueueId;
        /// For [`Builder::open_in`]: the queue for receives and peers' writes with data. Default:
        /// the send queue.
        recv_queue: QueueId;
    }

    /// Opens an endpoint in a worker of its own.
    pub fn open(&self) -> Result<Endpoint> {
        let mut worker = Worker::new()?;
        let id = self.open_in(&mut worker)?;
        internal::into_endpoint(worker, id)
    }

    /// Opens an endpoint in `worker`.
    ///
    /// ```
    /// # use tagwire::*;
    /// let mut worker = Worker::new()?;
    /// let (sends, receives) = (worker.open_queue(), worker.open_queue());
    /// let id = Builder::new().send_queue(sends).recv_queue(receives).open_in(&mut worker)?;
    /// let endpoint = worker.endpoint(id)?;
    /// assert_eq!((endpoint.send_queue(), endpoint.recv_queue()), (sends, receives));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn open_in(&self, worker: &mut Worker) -> Result<EndpointId> {
        let settings = self.with_environment()?;
        let bound = internal::bind(worker, &settings.config(), 1)?.remove(0);
        settings.open_bound(worker, bound)
    }

    /// Opens a scalable endpoint: `count` contexts with one address, that of the first. Each has a
    /// worker of its own, so each can go to its own thread, and they share no lock. Peers reach
    /// context `i` at [`Address::context`].
    ///
    /// ```
    /// let contexts = tagwire::Builder::new().open_contexts(4)?;
    /// let address = contexts[0].address()?;
    /// assert_eq!(address.contexts(), 4);
    /// assert_eq!(address.context(3), Some(contexts[3].address()?));
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn open_contexts(&self, count: usize) -> Result<Vec<Endpoint>> {
        let settings = self.with_environment()?;
        let contexts = internal::bind(&mut Worker::new()?, &settings.config(), count)?;
        let open = |bound| {
            let mut worker = Worker::new()?;
            let id = settings.open_bound(&mut worker, bound)?;
            internal::into_endpoint(worker, id)
        };
        contexts.into_iter().map(open).collect()
    }

    /// Like [`Builder::open_contexts`], with all contexts in `worker`: one for each pair of a send
    /// and a receive queue.
    ///
    /// ```
    /// # use tagwire::*;
    /// let mut worker = Worker::new()?;
    /// let queues = [(); 2].map(|()| (worker.open_queue(), worker.open_queue()));
    /// let ids = Builder::new().open_contexts_in(&mut worker, &queues)?;
    /// assert_eq!(worker.endpoint(ids[0])?.address()?.contexts(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn open_contexts_in(
        &self,
        worker: &mut Worker,
        queues: &[(QueueId, QueueId)],
    ) -> Result<Vec<EndpointId>> {
        let settings = self.with_environment()?;
        queues.iter().try_for_each(|&(send, recv)| {
            worker.queue_len(send).and(worker.queue_len(recv)).map(drop)
        })?;
        let contexts = internal::bind(worker, &settings.config(), queues.len())?;
        let open = |(bound, &(send, recv))| {
            settings.clone().send_queue(send).recv_queue(recv).open_bound(worker, bound)
        };
        contexts.into_iter().zip(queues).map(open).collect()
    }

    pub(crate) fn with_environment(&self) -> Result<Self> {
        let mut settings = self.clone();
        crate::settings::apply_environment(&mut settings)?;
        Ok(settings)
    }

    fn open_bound(&self, worker: &mut Worker, bound: Bound) -> Result<EndpointId> {
        let send = self.send_queue.unwrap_or_else(|| worker.open_queue());
        let queues = Queues { send, recv: self.recv_queue.unwrap_or(send) };
        let timeout = self.close_timeout.unwrap_or(CLOSE_TIMEOUT);
        let closing = Closing { timeout, prints_stats: self.stats.unwrap_or(false) };
        let opened = internal::open(worker, bound, queues, closing);
        if opened.is_err() && self.send_queue.is_none() {
            worker.close_queue(send)?;
        }
        let id = opened?;
        worker.set_wait_mode(self.wait_mode.unwrap_or(worker.wait_mode()));
        Ok(id)
    }

    pub(crate) fn config(&self) -> Config {
        let mut config = Config::default();
        macro_rules! pass {
            ($part:ident: $($field:ident => $setter:ident),*) => {$(
                if let Some(value) = self.$field.clone() {
                    config.$part = config.$part.$setter(value);
                }
            )*};
        }
        pass!(connect: listen => listen, key => key, connect_timeout => connect_timeout);
        pass!(connect: allow_unauthenticated => allow_unauthenticated);
        pass!(connect: max_unauthenticated => max_unauthenticated);
        pass!(connect: unauthenticated_timeout => unauthenticated_timeout);
        pass!(verbs: verbs_device => device, verbs_port => port);
        pass!(verbs: verbs_gid_index => gid_index, verbs_mtu => mtu);
        config.connect = config.connect.advertise(&self.interfaces);
        config.transports = self.transports;
        config.stall_report = self.stall_report;
        config.peer_timeout = self.peer_timeout.unwrap_or(config.peer_timeout);
        config.cross_memory_attach = self.cross_memory_attach.unwrap_or(config.cross_memory_attach);
        config.always_attach = self.always_attach.unwrap_or(false);
        let limits = &mut config.limits;
        limits.budget = self.budget.unwrap_or(limits.budget);
        limits.envelopes = self.envelopes.unwrap_or(limits.envelopes);
        limits.send_queue = self.send_queue_len.unwrap_or(limits.send_queue);
        config
    }
}
