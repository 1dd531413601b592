//! Finding a device, and the queues that all links share on it.

use std::io;
use std::sync::Arc;

use tagwire_transport::SetupError;

use crate::explain::locking;
use crate::landing::Landings;
use crate::outbox::Sends;
use crate::partition::Partition;
use crate::port::{Address, Choice, Port, choose};
use crate::reader::Reads;
use crate::sys::{Channel, Completions, Device, Inbox, Path};
use crate::wire::{MAX_WINDOW, MESSAGE_BYTES};
use crate::{Config, memlock};

const RECEIVE_BUFFERS: u32 = 512;
const MAX_RECEIVE_BUFFERS: usize = 4096;
const MAX_READS_AT_ONCE: i32 = 16;

/// Describes the port that [`Verbs::new`](crate::Verbs::new) would use and names the others, or
/// says why there is none. It registers no memory.
pub fn probe(config: &Config) -> Result<String, SetupError> {
    let survey = Survey::take(config)?;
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
    fn take(config: &Config) -> Result<Self, SetupError> {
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
            let device = Device::open(name, config.relaxed_ordering);
            match device.and_then(|device| Ok((device.ports()?, device))) {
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
        let (index, mut choice) = choose(&self.ports, config, rustix::thread::sched_getcpu())
            .map_err(|error| SetupError::new(format!("{error}{}", self.failures)))?;
        let (device, port) = (&self.devices[index], &self.ports[index]);
        choice.partition = Partition::choose(device.partitions(port), config.partition)
            .map_err(|reason| SetupError::new(format!("{port} {reason}")))?;
        Ok((Arc::clone(device), choice))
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
    /// How many messages one peer may have under way: at most a quarter of the shared queue.
    pub(crate) window: u8,
    ack_timeout: u8,
}

impl Adapter {
    pub(crate) fn open(config: &Config) -> Result<Self, SetupError> {
        let (device, choice) = Survey::take(config)?.choose(config)?;
        let action = format!("set up buffers and queues on {}", choice.port);
        Self::equip(device, choice, config).map_err(|error| locking(&action, error))
    }

    fn equip(device: Arc<Device>, choice: Choice, config: &Config) -> io::Result<Self> {
        let channel = Channel::new(&device)?;
        let sends = Sends::new(&device, &channel)?;
        let landings = Landings::new(&device, choice.port.max_message, config.register_from);
        let reads = Reads::new(&device, &channel, landings)?;
        // Make do with fewer buffers if the device or the locked-memory limit says so.
        let affordable = (memlock::limit() / 4 / MESSAGE_BYTES).min(MAX_RECEIVE_BUFFERS) as u32;
        let possible = device.limits.max_srq_wr.min(device.limits.max_cqe).max(0) as u32;
        let most = affordable.max(RECEIVE_BUFFERS).min(possible).max(Inbox::MIN_DEPTH);
        let receives = Completions::new(&device, most, Some(&channel))?;
        let mut depth = RECEIVE_BUFFERS.min(1 << most.ilog2());
        let inbox = loop {
            match Inbox::new(&device, depth, most) {
                Err(_) if depth > Inbox::MIN_DEPTH => depth /= 2,
                made => break made?,
            }
        };
        let (window, ack_timeout) =
            ((depth / 4).min(MAX_WINDOW.into()) as u8, config.ack_timeout());
        Ok(Self { device, choice, channel, receives, inbox, sends, reads, window, ack_timeout })
    }

    pub(crate) fn reads_served(&self) -> u8 {
        self.device.limits.max_qp_rd_atom.clamp(0, MAX_READS_AT_ONCE) as u8
    }

    pub(crate) fn path(&self, peer: Address, peer_reads_served: u8) -> Path {
        let Choice { port, gid_index, address, partition, service_level, traffic_class } =
            &self.choice;
        // Only the GID tells virtual ports that share a LID apart.
        let shares_lid = peer.lid == address.lid && peer.gid != address.gid;
        let needs_gid = peer.needs_gid || address.needs_gid || shares_lid;
        let mtu = peer.mtu.min(address.mtu);
        let reads_issued = self.device.limits.max_qp_init_rd_atom.clamp(0, MAX_READS_AT_ONCE);
        Path {
            port: port.number,
            gid_index: *gid_index,
            partition_index: partition.index,
            service_level: *service_level,
            traffic_class: *traffic_class,
            to: Address { mtu, needs_gid, ..peer },
            ack_timeout: self.ack_timeout,
            reads_issued: peer_reads_served.min(reads_issued as u8),
            reads_served: self.reads_served(),
        }
    }
}
