//! When the transport is used, and how the library is set up.

use std::ffi::CStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tagwire_transport::{
    Driver, DriverInfo, Format, Locality, Settings, SetupError, Variable, Watcher,
};

use crate::Ucx;
use crate::ucp::Library;

const LIBRARY: Variable = Variable {
    name: "TAGWIRE_UCX_LIBRARY",
    format: Format::Text,
    default: "libucp.so.0",
    meaning: "the path of UCX's library",
};

/// The transport relies on these.
const FIXED_OPTIONS: [(&CStr, &CStr); 6] = [
    // Without this, an endpoint that reports failure cannot use shared memory.
    (c"MM_ERROR_HANDLING", c"y"),
    // The engine has its own rendezvous. With the library's, such an endpoint reads directly only
    // on devices that can invalidate a key.
    (c"RNDV_THRESH", c"inf"),
    // An emulated read would have the peer copy from memory that it may have freed.
    (c"PROTO_ENABLE", c"y"),
    (c"PROTOS", c"^get/am/*"),
    // Or the first long packet would wait for the peer to poll, long after the proof.
    (c"RESOLVE_REMOTE_EP_ID", c"on"),
    // A send counts as done even if the socket took only part of it, so a window has to fit.
    (c"TCP_SNDBUF", c"256K"),
];

/// These yield to the library's variables.
const DEFAULT_OPTIONS: [(&CStr, &CStr); 3] = [
    // The registration cache hooks `mmap` and the allocator.
    (c"RCACHE_ENABLE", c"n"),
    // The control socket reports death, and does not mistake a stopped peer for it.
    (c"KEEPALIVE_INTERVAL", c"inf"),
    (c"ADDRESS_VERSION", c"v2"),
];

/// Unasked, the library is there only for the adapters: tagwire has its own shm and tcp.
const UNASKED_OPTION: (&CStr, &CStr) = (c"TLS", c"ib");

/// The transport's settings, and its [`Driver`].
///
/// ```
/// use std::time::Duration;
/// use tagwire_transport_ucx::Config;
///
/// let config = Config::default().library("/opt/ucx/lib/libucp.so.0").automatic(false);
/// assert!(!config.peer_timeout(Duration::from_secs(60)).is_used_unasked());
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) library: PathBuf,
    pub(crate) peer_timeout: Duration,
    pub(crate) is_requested: bool,
    is_automatic: bool,
}

impl Default for Config {
    fn default() -> Self {
        let (library, peer_timeout) = (LIBRARY.default.into(), Settings::default().peer_timeout);
        Self { library, peer_timeout, is_requested: true, is_automatic: true }
    }
}

impl Config {
    /// The file to load. Default: `libucp.so.0`, wherever the dynamic loader finds it.
    pub fn library(self, library: impl Into<PathBuf>) -> Self {
        Self { library: library.into(), ..self }
    }

    /// How long a peer's host may be silent before its link fails. Default 30 s.
    pub fn peer_timeout(self, peer_timeout: Duration) -> Self {
        Self { peer_timeout, ..self }
    }

    /// Whether the driver serves an RDMA device without being asked for by name. Default yes.
    pub fn automatic(self, is_automatic: bool) -> Self {
        Self { is_automatic, ..self }
    }

    /// Whether it is [automatic](Config::automatic), and an RDMA device here has an active port.
    pub fn is_used_unasked(&self) -> bool {
        self.is_automatic && has_active_port()
    }

    pub(crate) fn options(&self) -> Vec<(&'static CStr, &'static CStr)> {
        let is_unset = |(name, _): &(&CStr, &CStr)| {
            std::env::var_os(format!("UCX_{}", name.to_string_lossy())).is_none()
        };
        let unasked = (!self.is_requested).then_some(UNASKED_OPTION);
        DEFAULT_OPTIONS.into_iter().chain(unasked).filter(is_unset).chain(FIXED_OPTIONS).collect()
    }

    fn with(&self, settings: &Settings) -> Result<Self, SetupError> {
        if !settings.is_requested && !self.is_used_unasked() {
            let why = match self.is_automatic {
                true => "there is no RDMA device with an active port",
                false => "RDMA devices are left to verbs",
            };
            return Err(SetupError::new(format!(
                "{why}, so UCX is not loaded; to use it anyway, name ucx in TAGWIRE_TRANSPORTS"
            )));
        }
        let library = settings.get(&LIBRARY).unwrap_or_else(|| self.library.clone());
        let Settings { peer_timeout, is_requested, .. } = *settings;
        Ok(Self { library, peer_timeout, is_requested, ..*self })
    }
}

impl Driver for Config {
    type Transport = Ucx;
    const VARIABLES: &'static [Variable] = &[LIBRARY];

    fn info(&self) -> DriverInfo {
        DriverInfo { name: "ucx", wire_id: 6, rank: 450, locality: Locality::Fabric }
    }

    fn probe(&self, settings: &Settings) -> Result<String, SetupError> {
        let config = self.with(settings)?;
        let library = Library::get(&config.library)?;
        crate::network::start(library, &config).map(|_| library.to_string())
    }

    fn open(&self, watcher: Watcher, settings: &Settings) -> Result<Ucx, SetupError> {
        Ucx::new(watcher, self.with(settings)?)
    }
}

fn has_active_port() -> bool {
    let children = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let devices = children(Path::new("/sys/class/infiniband"));
    let ports = devices.flat_map(|device| children(&device.path().join("ports")));
    ports
        .flat_map(|port| fs::read_to_string(port.path().join("state")))
        .any(|it| it.contains("ACTIVE"))
}
