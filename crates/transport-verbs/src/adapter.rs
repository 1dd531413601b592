//! Finding a device, and the queues that all links share on it.

use std::io;
use std::sync::Arc;

use tagwire_transport::SetupError;

use crate::Config;
use crate::explain::locking;
use crate::outbox::Sends;
use crate::port::{Address, Choice, Port, choose};
use crate::reader::Reads;
use crate::sys::{Channel, Completions, Device, Inbox, Path};
use crate::wire::MAX_WINDOW;

const RECEIVE_BUFFERS: u32 = 512;
const MAX_READS_AT_ONCE: i32 = 16;

/// Describes the port that [`Verbs::new`](crate::Verbs::new) would use and names the others, or
/// says why there is none. It registers no memory.
pub fn probe(config: &Config) -> Result<String, SetupError> {
    let survey = Survey::take()?;
    let (device, choice) = survey.choose(config)?;
    let mut text = choice.to_string();
    if !device.has_windows() {
        text += ", no memory windows";
    }
    for port in survey.ports.iter().filter(|port| port.to_string() != choice.port.to_string()) {
        text += &format!("; also {port} ({})", if port.active { "active" } else { "not active" });
    }
    Ok(text + &survey.failures)
}

/// Every device of this host.
#[derive(Default)]
struct Survey {
    ports: Vec<Port>,
    /// The device of each port.
    devices: Vec<Arc<Device>>,
    /// A clause for each device that cannot be used.
    failures: String,
}

impl Survey {
    fn take() -> Result<Self, SetupError> {
        let list = ibverbs::devices().map_err(|error| match error.raw_os_error() {
            Some(libc::ENOSYS) => SetupError::new(
                "no RDMA device: the kernel has no verbs support; load the adapter's driver and \
                 ib_uverbs",
            ),
            _ => SetupError::system("list the RDMA devices", error),
        })?;
        if list.is_empty() {
            return Err(SetupError::new(
                "no RDMA device: check that the adapter's driver and its provider library \
                 (ibverbs-providers) are installed, and that /dev/infiniband is visible",
            ));
        }
        let mut survey = Self::default();
        for name in list.iter().filter_map(|device| device.name()) {
            match Device::open(name).and_then(|device| Ok((device.ports()?, device))) {
                Ok((ports, device)) => {
                    survey.ports.extend(ports);
                    survey.devices.resize(survey.ports.len(), device);
                }
                Err(error) => {
                    let action = format!("use {}", name.to_string_lossy());
                    survey.failures += &format!("; {}", locking(&action, error));
                }
            }
        }
        Ok(survey)
    }

    fn choose(&self, config: &Config) -> Result<(Arc<Device>, Choice), SetupError> {
        if self.ports.is_empty() {
            return Err(SetupError::new(format!("no usable RDMA device{}", self.failures)));
        }
        let (index, choice) = choose(&self.ports, config)
            .map_err(|error| SetupError::new(format!("{error}{}", self.failures)))?;
        Ok((Arc::clone(&self.devices[index]), choice))
    }
}

#[derive(Debug)]
pub(crate) struct Adapter {
    pub(crate) device: Arc<Device>,
    pub(crate) choice: Choice,
    pub(crate) channel: Arc<Channel>,
    pub(crate) receives: Arc<Completions>,
    pub(crate) inbox: Inbox,
    pub(crate) sends: Sends,
    pub(crate) reads: Reads,
    ack_timeout: u8,
}

impl Adapter {
    pub(crate) fn open(config: &Config) -> Result<Self, SetupError> {
        let (device, choice) = Survey::take()?.choose(config)?;
        let action = format!("set up buffers and queues on {}", choice.port);
        Self::equip(device, choice, config).map_err(|error| locking(&action, error))
    }

    fn equip(device: Arc<Device>, choice: Choice, config: &Config) -> io::Result<Self> {
        let channel = Channel::new(&device)?;
        let sends = Sends::new(&device, &channel)?;
        let reads = Reads::new(&device, &channel, choice.port.max_message)?;
        let receives = Completions::new(&device, RECEIVE_BUFFERS, Some(&channel))?;
        // Make do with fewer buffers if the device or the locked-memory limit says so.
        let mut depth = RECEIVE_BUFFERS;
        let inbox = loop {
            match Inbox::new(&device, depth) {
                Err(_) if depth > Inbox::MIN_DEPTH => depth /= 2,
                made => break made?,
            }
        };
        let ack_timeout = config.ack_timeout();
        Ok(Self { device, choice, channel, receives, inbox, sends, reads, ack_timeout })
    }

    /// How many messages one peer may have under way: at most a quarter of the shared queue.
    pub(crate) fn window(&self) -> u8 {
        (self.inbox.depth / 4).min(MAX_WINDOW.into()) as u8
    }

    pub(crate) fn reads_served(&self) -> u8 {
        self.device.limits.max_qp_rd_atom.clamp(0, MAX_READS_AT_ONCE) as u8
    }

    pub(crate) fn path(&self, peer: Address, peer_reads_served: u8) -> Path {
        let Choice { port, gid_index, address } = &self.choice;
        let (mtu, needs_gid) = (peer.mtu.min(address.mtu), peer.needs_gid || address.needs_gid);
        let reads_issued = self.device.limits.max_qp_init_rd_atom.clamp(0, MAX_READS_AT_ONCE);
        Path {
            port: port.number,
            gid_index: *gid_index,
            to: Address { mtu, needs_gid, ..peer },
            ack_timeout: self.ack_timeout,
            reads_issued: peer_reads_served.min(reads_issued as u8),
            reads_served: self.reads_served(),
        }
    }
}
