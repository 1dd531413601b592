//! An open device with its protection domain.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use ibverbs_sys as ffi;
use tagwire_transport::ForkGuard;

use super::{Window, check, made};
use crate::nearness::parse_processors;
use crate::partition::Partition;
use crate::port::{Fabric, Gid, Port};

/// `IBV_QPF_GRH_REQUIRED`, a port flag without a binding.
const GRH_REQUIRED: u8 = 1;

#[derive(Debug)]
pub(crate) struct Device {
    pub(super) context: NonNull<ffi::ibv_context>,
    pub(super) domain: *mut ffi::ibv_pd,
    pub(crate) limits: ffi::ibv_device_attr,
    pub(crate) fork: ForkGuard,
    pub(super) relaxed_ordering: bool,
    has_windows: OnceLock<bool>,
    name: String,
    /// Its folder in sysfs.
    folder: String,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Device {}
// SAFETY: as for `Send`.
unsafe impl Sync for Device {}

/// An asynchronous event that calls for action.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Happening {
    /// The port went down or changed its address.
    PortChanged(u8),
    /// The queue pair with this number entered the error state.
    PairFailed(u32),
    /// The queue pair with this number will take no more buffers from the shared queue.
    PairDrained(u32),
    /// The named part, which every link needs, failed.
    Fatal(&'static str),
    Harmless,
}

impl Device {
    pub(crate) fn open(name: &CStr, relaxed_ordering: bool) -> io::Result<Arc<Self>> {
        let context = open_context(name)?;
        let mut device = Self {
            context,
            domain: ptr::null_mut(),
            limits: ffi::ibv_device_attr::default(),
            fork: ForkGuard::new(),
            relaxed_ordering,
            has_windows: OnceLock::new(),
            name: name.to_string_lossy().into_owned(),
            folder: String::new(),
        };
        // SAFETY: the context is open, and its device, whose path ends with a null, lasts as long.
        let transport = unsafe {
            check(ffi::ibv_query_device(context.as_ptr(), &mut device.limits))?;
            device.domain = made(ffi::ibv_alloc_pd(context.as_ptr()))?.as_ptr();
            let listed = &*(*context.as_ptr()).device;
            device.folder = CStr::from_ptr(listed.ibdev_path.as_ptr()).to_string_lossy().into();
            listed.transport_type
        };
        if transport != ffi::IBV_TRANSPORT_IB {
            return Err(io::Error::other("it is not an InfiniBand or RoCE device"));
        }
        if device.limits.max_srq == 0 {
            return Err(io::Error::other(
                "it has no shared receive queue, which tagwire needs (Intel's E810 has none); use \
                 another adapter, or TCP on this one",
            ));
        }
        rustix::io::ioctl_fionbio(&device, true)?;
        Ok(Arc::new(device))
    }

    #[inline]
    pub(super) fn ops(&self) -> &ffi::ibv_context_ops {
        // SAFETY: the context is open, and nothing changes its table after opening.
        unsafe { &(*self.context.as_ptr()).ops }
    }

    /// Whether the device has memory windows of type 1. Broadcom's has the flag and none of them.
    pub(crate) fn has_windows(self: &Arc<Self>) -> bool {
        *self.has_windows.get_or_init(|| Window::new(self).is_ok())
    }

    pub(crate) fn ports(&self) -> io::Result<Vec<Port>> {
        (1..=self.limits.phys_port_cnt).map(|number| self.port(number)).collect()
    }

    pub(crate) fn port(&self, number: u8) -> io::Result<Port> {
        let mut port = ffi::ibv_port_attr::default();
        // SAFETY: the structure that this entry point fills is a prefix of `ibv_port_attr`.
        check(unsafe {
            ffi::ibv_query_port(self.context.as_ptr(), number, (&raw mut port).cast())
        })?;
        Ok(Port {
            device: self.name.clone(),
            number,
            active: port.state == ffi::ibv_port_state::IBV_PORT_ACTIVE,
            gigabits: gigabits(port.active_width, port.active_speed),
            mtu: 128 << port.active_mtu.clamp(1, 5),
            max_message: port.max_msg_sz,
            lid: port.lid,
            manager_lid: port.sm_lid,
            needs_gid: port.flags & GRH_REQUIRED != 0,
            gids: (0..=u8::MAX)
                .take(port.gid_tbl_len as usize)
                .filter_map(|index| self.gid(number, index))
                .collect(),
            partitions: port.pkey_tbl_len,
            traffic_class: self.traffic_class(number).unwrap_or(0),
            near: parse_processors(&self.attribute("device/local_cpulist")),
        })
    }

    /// The port's P_Key table. Each entry costs a file read.
    pub(crate) fn partitions(&self, port: &Port) -> impl Iterator<Item = Partition> {
        (0..port.partitions).filter_map(|index| {
            let (context, mut key) = (self.context.as_ptr(), 0);
            // SAFETY: the context is open.
            let code = unsafe { ffi::ibv_query_pkey(context, port.number, index.into(), &mut key) };
            (code == 0).then_some(Partition { index, key: u16::from_be(key) })
        })
    }

    /// Where NVIDIA's driver keeps the class of a lossless RoCE network.
    fn traffic_class(&self, port: u8) -> Option<u8> {
        let text = self.attribute(&format!("tc/{port}/traffic_class"));
        text.lines().next()?.strip_prefix("Global tclass=")?.trim().parse().ok()
    }

    /// Empty if the driver has no such file.
    fn attribute(&self, name: &str) -> String {
        fs::read_to_string(format!("{}/{name}", self.folder)).unwrap_or_default()
    }

    fn gid(&self, port: u8, index: u8) -> Option<Gid> {
        let mut entry = ffi::ibv_gid_entry::default();
        let (context, size) = (self.context.as_ptr(), size_of_val(&entry));
        // SAFETY: `entry` has the size that we state, and any bytes are a raw GID.
        let raw = unsafe {
            let code =
                ffi::_ibv_query_gid_ex(context, port.into(), index.into(), &mut entry, 0, size);
            (code == 0).then_some(entry.gid.raw)?
        };
        let fabric = match entry.gid_type {
            ffi::IBV_GID_TYPE_IB => Fabric::InfiniBand,
            ffi::IBV_GID_TYPE_ROCE_V1 => Fabric::RoceV1,
            ffi::IBV_GID_TYPE_ROCE_V2 => Fabric::RoceV2,
            _ => return None,
        };
        Some(Gid { index, fabric, value: raw.into() })
    }

    /// Takes the next asynchronous event, if there is one.
    pub(crate) fn next_event(&self) -> Option<Happening> {
        let mut event = ffi::ibv_async_event::default();
        // SAFETY: the type of an event says which element it has, and a queue pair cannot be
        // destroyed until its event is acknowledged.
        unsafe {
            if ffi::ibv_get_async_event(self.context.as_ptr(), &mut event) != 0 {
                return None;
            }
            let happening = match event.event_type {
                ffi::IBV_EVENT_PORT_ERR | ffi::IBV_EVENT_LID_CHANGE | ffi::IBV_EVENT_GID_CHANGE => {
                    Happening::PortChanged(event.element.port_num as u8)
                }
                ffi::IBV_EVENT_QP_FATAL
                | ffi::IBV_EVENT_QP_REQ_ERR
                | ffi::IBV_EVENT_QP_ACCESS_ERR => Happening::PairFailed((*event.element.qp).qp_num),
                ffi::IBV_EVENT_QP_LAST_WQE_REACHED => {
                    Happening::PairDrained((*event.element.qp).qp_num)
                }
                ffi::IBV_EVENT_CQ_ERR => Happening::Fatal("a completion queue"),
                ffi::IBV_EVENT_SRQ_ERR => Happening::Fatal("the shared receive queue"),
                ffi::IBV_EVENT_DEVICE_FATAL => Happening::Fatal("the adapter"),
                _ => Happening::Harmless,
            };
            ffi::ibv_ack_async_event(&mut event);
            Some(happening)
        }
    }
}

/// Readable while there is an asynchronous event.
impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context.
        unsafe { BorrowedFd::borrow_raw((*self.context.as_ptr()).async_fd) }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.fork.is_inherited() {
            return;
        }
        // SAFETY: everything made from the device held it, and so is gone.
        unsafe {
            if !self.domain.is_null() {
                ffi::ibv_dealloc_pd(self.domain);
            }
            ffi::ibv_close_device(self.context.as_ptr());
        }
    }
}

fn open_context(name: &CStr) -> io::Result<NonNull<ffi::ibv_context>> {
    let mut count = 0;
    // SAFETY: the list has `count` devices until it is freed, and a context outlives it.
    unsafe {
        let list = made(ffi::ibv_get_device_list(&mut count))?.as_ptr();
        let context = (0..count as usize)
            .map(|index| *list.add(index))
            .find(|&device| CStr::from_ptr(ffi::ibv_get_device_name(device)) == name)
            .ok_or_else(|| io::ErrorKind::NotFound.into())
            .and_then(|device| made(ffi::ibv_open_device(device)));
        ffi::ibv_free_device_list(list);
        context
    }
}

/// Each argument has one bit set, whose position indexes a table.
fn gigabits(width: u8, speed: u8) -> u32 {
    let lanes = [1, 4, 8, 12, 2].get(width.trailing_zeros() as usize);
    let tenths = [25, 50, 100, 100, 140, 250, 500, 1000].get(speed.trailing_zeros() as usize);
    lanes.zip(tenths).map_or(0, |(lanes, tenths)| lanes * tenths / 10)
}
