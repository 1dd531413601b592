//! Reliable queue pairs.

use std::io;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use ibverbs_sys::{
    self as ffi, ibv_access_flags as rights, ibv_qp_attr_mask as mask, ibv_qp_state as state,
    ibv_send_flags as flags, ibv_wr_opcode as opcode,
};
use tagwire_transport::{Span, SpanMut};

use super::buffers::SharedQueue;
use super::{Buffer, Completions, Inbox, Owned, Region, check, provided};
use crate::config::RETRIES;
use crate::port::{Address, Fabric};
use crate::wire::{MAX_24_BITS, PairId, Remote};

/// The most work requests in one post.
pub(crate) const CHAIN: usize = 8;
/// A receiver without buffers is only slow, so ask again for ever,
const RNR_RETRY_FOR_EVER: u8 = 7;
/// every 0.64 ms.
const RNR_TIMER: u8 = 12;

/// How packets get to a peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Path {
    pub(crate) port: u8,
    pub(crate) gid_index: u8,
    pub(crate) partition_index: u16,
    pub(crate) service_level: u8,
    pub(crate) traffic_class: u8,
    /// With the MTU and the need for a global header as they hold for both ends.
    pub(crate) to: Address,
    pub(crate) ack_timeout: u8,
    pub(crate) reads_issued: u8,
    pub(crate) reads_served: u8,
}

/// A work request.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    id: u64,
    opcode: opcode::Type,
    flags: flags,
    element: ffi::ibv_sge,
    immediate: u32,
    remote: Remote,
}

impl Request {
    /// Sends `buffer`, or an empty message. Unless it goes `inline`, the buffer must stay as it is
    /// until the request completes.
    #[inline]
    pub(crate) fn send(buffer: Option<&Buffer>, immediate: u32, inline: bool) -> Self {
        Self {
            opcode: opcode::IBV_WR_SEND_WITH_IMM,
            flags: if inline { flags::IBV_SEND_INLINE } else { flags(0) },
            element: buffer.map(Buffer::element).unwrap_or_default(),
            immediate,
            ..Self::probe()
        }
    }

    /// A write of no bytes. The peer's adapter acknowledges it, and its process sees nothing.
    #[inline]
    pub(crate) fn probe() -> Self {
        Self {
            id: 0,
            opcode: opcode::IBV_WR_RDMA_WRITE,
            flags: flags(0),
            element: ffi::ibv_sge { addr: 0, length: 0, lkey: 0 },
            immediate: 0,
            remote: Remote { address: 0, key: 0 },
        }
    }

    /// Fills `into`, which lies in `region`, until the request completes or its pair is dropped.
    pub(crate) fn read(remote: Remote, into: SpanMut, region: &Region) -> Self {
        let (addr, length) = (into.as_mut_ptr() as u64, into.len() as u32);
        let element = ffi::ibv_sge { addr, length, lkey: region.local_key };
        Self { opcode: opcode::IBV_WR_RDMA_READ, element, remote, ..Self::probe() }
    }

    /// Copies `from`, which lies in `region`, until the request completes or its pair is dropped.
    pub(crate) fn write(remote: Remote, from: Span, region: &Region) -> Self {
        let (addr, length) = (from.as_ptr() as u64, from.len() as u32);
        let element = ffi::ibv_sge { addr, length, lkey: region.local_key };
        Self { element, remote, ..Self::probe() }
    }

    /// Sets the id of its completion. One that is not `signalled` completes only if it fails.
    #[inline]
    pub(crate) fn named(self, id: u64, signalled: bool) -> Self {
        let signal = if signalled { flags::IBV_SEND_SIGNALED } else { flags(0) };
        Self { id, flags: self.flags | signal, ..self }
    }
}

/// A queue pair. Once it is dropped, none of its work requests touches memory.
#[derive(Debug)]
pub(crate) struct Pair {
    pub(super) raw: Owned<ffi::ibv_qp>,
    pub(crate) id: PairId,
    pub(crate) max_inline: usize,
    access: rights,
    _sends: Arc<Completions>,
    _receives: Option<(Arc<SharedQueue>, Arc<Completions>)>,
}

impl Pair {
    /// A pair that sends and receives messages.
    pub(crate) fn for_frames(
        sends: &Arc<Completions>,
        depth: u32,
        inbox: &Inbox,
        receives: &Arc<Completions>,
    ) -> io::Result<Self> {
        // Probes need this.
        let access = rights::IBV_ACCESS_REMOTE_WRITE;
        let with_inline = |bytes| {
            let receives = (Arc::clone(&inbox.queue), Arc::clone(receives));
            Self::new(sends, depth, bytes, access, Some(receives))
        };
        // Devices do not tell their limit. 220 and 92 bytes make requests of 256 and 128.
        with_inline(220).or_else(|_| with_inline(92)).or_else(|_| with_inline(0))
    }

    /// A pair that issues and serves reads, and writes to windows.
    pub(crate) fn for_reads(completions: &Arc<Completions>, depth: u32) -> io::Result<Self> {
        let access = rights::IBV_ACCESS_REMOTE_READ | rights::IBV_ACCESS_REMOTE_WRITE;
        Self::new(completions, depth, 0, access, None)
    }

    pub(super) fn new(
        sends: &Arc<Completions>,
        depth: u32,
        inline: u32,
        access: rights,
        receives: Option<(Arc<SharedQueue>, Arc<Completions>)>,
    ) -> io::Result<Self> {
        let first_packet = getrandom::u32().map_err(|error| io::Error::other(error.to_string()))?;
        let own_receives = u32::from(receives.is_none());
        let mut wanted = ffi::ibv_qp_init_attr {
            send_cq: sends.raw.as_ptr(),
            recv_cq: receives.as_ref().map_or(sends, |(_, queue)| queue).raw.as_ptr(),
            srq: receives.as_ref().map_or(ptr::null_mut(), |(shared, _)| shared.raw.as_ptr()),
            cap: ffi::ibv_qp_cap {
                max_send_wr: depth,
                max_recv_wr: own_receives,
                max_send_sge: 1,
                max_recv_sge: own_receives,
                max_inline_data: inline,
            },
            qp_type: ffi::ibv_qp_type::IBV_QPT_RC,
            ..Default::default()
        };
        // SAFETY: the domain and the queues are alive, and the pair keeps them so.
        let (raw, number) = unsafe {
            let raw = ffi::ibv_create_qp(sends.raw.device.domain, &mut wanted);
            (Owned::new(&sends.raw.device, raw, ffi::ibv_destroy_qp)?, (*raw).qp_num)
        };
        Ok(Self {
            raw,
            id: PairId { number, first_packet: first_packet & MAX_24_BITS },
            // A driver may grant less than was asked. rdmavt grants nothing, and yet accepts a send
            // that is marked inline, whose buffer it reads later.
            max_inline: wanted.cap.max_inline_data.min(inline) as usize,
            access,
            _sends: Arc::clone(sends),
            _receives: receives,
        })
    }

    /// Takes a new pair to the state in which it sends and receives. On RoCE the kernel resolves
    /// the peer's address here, and fails if there is no route or no answer.
    pub(crate) fn connect(&self, path: &Path, peer: PairId) -> io::Result<()> {
        let to = &path.to;
        let mut wanted = ffi::ibv_qp_attr {
            port_num: path.port,
            pkey_index: path.partition_index,
            qp_access_flags: self.access.0,
            path_mtu: (to.mtu / 128).ilog2(),
            dest_qp_num: peer.number,
            rq_psn: peer.first_packet,
            max_dest_rd_atomic: path.reads_served,
            min_rnr_timer: RNR_TIMER,
            sq_psn: self.id.first_packet,
            timeout: path.ack_timeout,
            retry_cnt: RETRIES,
            rnr_retry: RNR_RETRY_FOR_EVER,
            max_rd_atomic: path.reads_issued,
            ..Default::default()
        };
        let route = &mut wanted.ah_attr;
        (route.port_num, route.dlid, route.sl) = (path.port, to.lid, path.service_level);
        if to.fabric != Fabric::InfiniBand || to.needs_gid {
            (route.is_global, route.grh.traffic_class) = (1, path.traffic_class);
            route.grh.dgid.raw = to.gid.octets();
            (route.grh.sgid_index, route.grh.hop_limit) = (path.gid_index, 64);
        }
        let initial = mask::IBV_QP_PKEY_INDEX | mask::IBV_QP_PORT | mask::IBV_QP_ACCESS_FLAGS;
        let receiving = mask::IBV_QP_AV
            | mask::IBV_QP_PATH_MTU
            | mask::IBV_QP_DEST_QPN
            | mask::IBV_QP_RQ_PSN
            | mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | mask::IBV_QP_MIN_RNR_TIMER;
        let sending = mask::IBV_QP_SQ_PSN
            | mask::IBV_QP_TIMEOUT
            | mask::IBV_QP_RETRY_CNT
            | mask::IBV_QP_RNR_RETRY
            | mask::IBV_QP_MAX_QP_RD_ATOMIC;
        self.enter(state::IBV_QPS_INIT, wanted, initial)?;
        self.enter(state::IBV_QPS_RTR, wanted, receiving)?;
        self.enter(state::IBV_QPS_RTS, wanted, sending)
    }

    /// Stops all traffic. What is outstanding completes with an error.
    pub(crate) fn halt(&self) {
        // Only a device that has stopped already refuses this.
        let _ = self.enter(state::IBV_QPS_ERR, ffi::ibv_qp_attr::default(), mask(0));
    }

    fn enter(&self, state: state::Type, mut wanted: ffi::ibv_qp_attr, set: mask) -> io::Result<()> {
        wanted.qp_state = state;
        let set = set | mask::IBV_QP_STATE;
        // SAFETY: the pair is alive.
        check(unsafe { ffi::ibv_modify_qp(self.raw.as_ptr(), &mut wanted, set.0 as i32) })
    }

    /// Posts the first `count` requests of `request`, at most [`CHAIN`], with one doorbell.
    #[inline]
    pub(crate) fn post(
        &self,
        count: usize,
        mut request: impl FnMut(usize) -> Request,
    ) -> io::Result<()> {
        assert!((1..=CHAIN).contains(&count));
        let post = provided(self.raw.device.ops().post_send)?;
        let mut chain = MaybeUninit::<[(ffi::ibv_send_wr, ffi::ibv_sge); CHAIN]>::uninit();
        let chain = chain.as_mut_ptr().cast::<(ffi::ibv_send_wr, ffi::ibv_sge)>();
        // SAFETY: the loop writes the first `count` entries and links no others. An inline buffer
        // is read during the call; the adapter checks all other memory against its registration.
        unsafe {
            for at in 0..count {
                let (request, entry) = (request(at), chain.add(at));
                let mut raw = ffi::ibv_send_wr {
                    wr_id: request.id,
                    sg_list: &raw mut (*entry).1,
                    // Some adapters take an element of no bytes to mean 2 GiB.
                    num_sge: (request.element.length > 0).into(),
                    opcode: request.opcode,
                    send_flags: request.flags.0,
                    ..Default::default()
                };
                if at + 1 < count {
                    raw.next = &raw mut (*entry.add(1)).0;
                }
                raw.__bindgen_anon_1.imm_data = request.immediate.to_be();
                raw.wr.rdma.remote_addr = request.remote.address;
                raw.wr.rdma.rkey = request.remote.key;
                entry.write((raw, request.element));
            }
            check(post(self.raw.as_ptr(), &raw mut (*chain).0, &mut ptr::null_mut()))
        }
    }
}
