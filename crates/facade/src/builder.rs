//! Settings, and opening endpoints with them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use tagwire_engine::Queues;
use tagwire_runtime::{AnyDriver, Bound, Config};
use tagwire_transport::Driver;
use tagwire_transport_psm2::Api;
use tagwire_worker::internal::{self, Closing};

use crate::{
    Address, Endpoint, EndpointId, Key, QueueId, Result, SettingError, TransportSet, WaitMode,
    Worker,
};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Opens endpoints. A setting that is not chosen here comes from its `TAGWIRE_*` variable, or else
/// is the default.
///
/// A worker's endpoints share its transports, so the peer timeout and the transports' own settings
/// are those of the first endpoint that may use each transport.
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
    pub(crate) ports: Option<Vec<u16>>,
    pub(crate) public_address: Option<SocketAddr>,
    pub(crate) strict: Option<bool>,
    pub(crate) key: Option<Key>,
    pub(crate) wait_mode: Option<WaitMode>,
    pub(crate) budget: Option<usize>,
    pub(crate) envelopes: Option<usize>,
    pub(crate) send_queue_len: Option<usize>,
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) peer_timeout: Option<Duration>,
    pub(crate) close_timeout: Option<Duration>,
    pub(crate) stats: Option<bool>,
    pub(crate) stall_report: Option<Duration>,
    /// The transports' own settings, by the names of their variables.
    pub(crate) values: BTreeMap<String, String>,
    added: Vec<Result<AnyDriver, SettingError>>,
    pub(crate) listen: Option<Address>,
    allow_unauthenticated: Option<bool>,
    max_unauthenticated: Option<usize>,
    unauthenticated_timeout: Option<Duration>,
    send_queue: Option<QueueId>,
    recv_queue: Option<QueueId>,
}

fn ucx() -> tagwire_transport_ucx::Config {
    tagwire_transport_ucx::Config::default().automatic(!cfg!(feature = "verbs"))
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = Some($name.into());
            self
        }
    )*};
    ($($(#[$doc:meta])* $name:ident: $type:ty => $variable:literal;)*) => {$(
        $(#[$doc])*
        pub fn $name(self, $name: $type) -> Self {
            self.setting($variable, $name)
        }
    )*};
}

impl Builder {
    /// A builder with nothing chosen. From here on `ucx` parses as a
    /// [`TransportKind`](crate::TransportKind).
    ///
    /// ```
    /// # use tagwire::*;
    /// use std::time::Duration;
    ///
    /// let seconds = Duration::from_secs;
    /// let limits = Builder::new().budget(8 << 20).envelopes(10_000).send_queue_len(1024);
    /// let patient = limits.connect_timeout(seconds(60)).peer_timeout(seconds(300));
    /// let local = patient.transports([TransportKind::Shm, TransportKind::Tcp]).interfaces("lo");
    /// let busy = local.wait_mode(WaitMode::Poll).cross_memory_attach(false).allow_ptrace(false);
    /// busy.close_timeout(seconds(1)).stats(false).open()?.close()?;
    ///
    /// let verbs = Builder::new().verbs_device("mlx5_0").verbs_port(1).verbs_gid_index(3).verbs_mtu(1024);
    /// let service = Builder::new().max_unauthenticated(16).unauthenticated_timeout(seconds(2));
    /// let open_to_all = service.allow_unauthenticated(true);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new() -> Self {
        // So that its name parses. Opening passes over a driver that cannot be registered.
        let _ = crate::TransportKind::register(&ucx());
        Self::default()
    }

    setters! {
        /// The only transports to use, each of which must work here. `TAGWIRE_TRANSPORTS` can
        /// narrow them further. By default each pair takes the best that works at both ends.
        transports: impl Into<TransportSet>;
        /// What to put in the address, best first, as a comma list of interfaces (`ib0`, `eth*`), IP
        /// addresses and networks (`10.1.0.0/16`). Everything from a `^` on is left out instead.
        interfaces: &str;
        /// Where peers reach this host through a NAT. Port 0 says that ports are not translated. Any
        /// other leads to the service's port, or else to the first of [`Builder::ports`], and the
        /// next ones to the next.
        #[doc(alias("NAT", "advertise"))]
        public_address: SocketAddr;
        /// Makes it an error to [fall back](Endpoint::fallbacks) on a worse address or transport.
        strict: bool;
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

    setters! {
        /// Whether shm may copy straight between two processes (CMA): the longest messages,
        /// and those whose sender computes. Default yes.
        #[doc(alias("CMA", "zero-copy", "process_vm_readv"))]
        cross_memory_attach: bool => "TAGWIRE_CROSS_MEMORY_ATTACH";
        /// When shm copies straight between two processes. Default [`CmaMode::Auto`](crate::CmaMode).
        cma_mode: crate::CmaMode => "TAGWIRE_CROSS_MEMORY_ATTACH";
        /// Lets any process of this user attach to this one, debuggers too, until it exits. Under
        /// Yama's `ptrace_scope` 1, as on Ubuntu, shm copies directly only if both ends do. Default no.
        #[doc(alias("PR_SET_PTRACER", "Yama"))]
        allow_ptrace: bool => "TAGWIRE_ALLOW_PTRACE";
        /// The verbs device, or a comma list to choose from. Default: the nearest of the fastest.
        verbs_device: &str => "TAGWIRE_VERBS_DEVICE";
        /// The port of the verbs device.
        verbs_port: u8 => "TAGWIRE_VERBS_PORT";
        /// The GID of the verbs port. Default: RoCE v2 first.
        verbs_gid_index: u8 => "TAGWIRE_VERBS_GID_INDEX";
        /// The verbs MTU in bytes. Default: the port's.
        verbs_mtu: u32 => "TAGWIRE_VERBS_MTU";
    }

    /// Makes [`CmaMode::Always`](crate::CmaMode) the default.
    #[doc(hidden)]
    pub fn always_attach(self, always_attach: bool) -> Self {
        let shm = tagwire_transport_shm::Config::default();
        self.add_transport(if always_attach { shm.always_offer() } else { shm })
    }

    /// The TCP ports to listen on, unless [`Builder::listen`] names one. Each endpoint and each
    /// context takes one. Default: any.
    ///
    /// ```
    /// let builder = tagwire::Builder::new().ports(20_000..=20_099).interfaces("^docker*");
    /// let behind_nat = builder.public_address("203.0.113.7:40000".parse()?).strict(true);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "firewall")]
    pub fn ports(mut self, ports: impl IntoIterator<Item = u16>) -> Self {
        self.ports = Some(Vec::from_iter(ports));
        self
    }

    /// Adds a transport, or replaces the one of the same name. It is ranked, chosen and reported
    /// like the others, and from here on its name parses as a [`TransportKind`](crate::TransportKind).
    /// If another transport has its name or wire id, opening fails.
    ///
    /// `docs/transports.md` in the repository shows how to write one.
    ///
    /// ```
    /// let tcp = tagwire_transport_tcp::Config::default();
    /// tagwire::Builder::new().add_transport(tcp).open()?;
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[doc(alias("plugin", "register", "provider"))]
    pub fn add_transport(mut self, driver: impl Driver) -> Self {
        self.added.push(AnyDriver::new(driver));
        self
    }

    /// Chooses one of a transport's own settings, by the name of its variable. Opening fails if no
    /// transport has it or the value does not suit it.
    ///
    /// ```
    /// tagwire::Builder::new().setting("TAGWIRE_VERBS_MTU", "2K").open()?;
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn setting(mut self, variable: &str, value: impl ToString) -> Self {
        self.values.insert(variable.into(), value.to_string());
        self
    }

    /// The default transports and those that were added, best first.
    pub(crate) fn drivers(&self) -> Vec<AnyDriver> {
        self.drivers_with(Some(ucx()))
    }

    /// Without UCX where nothing calls for it, so that no report lists it as passed over.
    fn candidates(&self) -> Vec<AnyDriver> {
        let is_named = self.transports.is_some_and(|set| set.iter().any(|it| it.name() == "ucx"));
        self.drivers_with(Some(ucx()).filter(|ucx| is_named || ucx.is_used_unasked()))
    }

    fn drivers_with(&self, ucx: Option<tagwire_transport_ucx::Config>) -> Vec<AnyDriver> {
        let ucx = ucx.map(AnyDriver::new);
        let default = [
            AnyDriver::new(tagwire_transport_shm::Config::default()),
            AnyDriver::new(Api::Psm2),
            AnyDriver::new(Api::Psm),
            #[cfg(feature = "extoll")]
            AnyDriver::new(tagwire_transport_extoll::ExtollDriver::default()),
            AnyDriver::new(tagwire_transport_verbs::Config::default()),
            AnyDriver::new(tagwire_transport_tcp::Config::default()),
        ];
        let all =
            default.iter().chain(&ucx).chain(&self.added).flatten().map(|it| (it.kind, it.clone()));
        all.collect::<BTreeMap<_, _>>().into_values().collect()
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
        self.added.iter().try_for_each(|it| it.clone().map(drop))?;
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
            ($($field:ident),*) => {$(
                if let Some(value) = self.$field.clone() {
                    config.connect = config.connect.$field(value);
                }
            )*};
        }
        pass!(listen, key, connect_timeout, ports, public_address, strict);
        pass!(allow_unauthenticated, max_unauthenticated, unauthenticated_timeout);
        config.connect = config.connect.advertise(&self.interfaces);
        config.transports = self.transports;
        config.stall_report = self.stall_report;
        config.peer_timeout = self.peer_timeout.unwrap_or(config.peer_timeout);
        (config.drivers, config.values) = (Some(self.candidates()), self.values.clone());
        let limits = &mut config.limits;
        limits.budget = self.budget.unwrap_or(limits.budget);
        limits.envelopes = self.envelopes.unwrap_or(limits.envelopes);
        limits.send_queue = self.send_queue_len.unwrap_or(limits.send_queue);
        config
    }
}
