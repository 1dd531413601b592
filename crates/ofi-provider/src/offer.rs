//! What the provider offers, and how that meets an application's hints.

use crate::abi::*;

pub(crate) const NAME: &std::ffi::CStr = c"tagwire";
/// MPI libraries wait for a completion of anything longer, MPICH for a whole round trip. A new
/// link's credit covers two of these.
pub(crate) const INJECT_SIZE: usize = 4096;
pub(crate) const IOV_LIMIT: usize = 16;
pub(crate) const MAX_CONTEXTS: usize = 256;
pub(crate) const MAX_MESSAGE: usize = isize::MAX as usize;
/// The default length of a peer's send queue. Receives have no limit.
pub(crate) const QUEUE_LEN: usize = 1 << 16;
/// For objects that only memory limits.
const MANY: usize = i32::MAX as usize;
/// The top bit marks a protocol as a provider's own.
const PROTOCOL: u32 = 1 << 31 | u16::from_be_bytes(*b"tw") as u32;
/// 64 fields of one bit: any ignore mask works.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const MESSAGE_DIRECTIONS: u64 = FI_SEND | FI_RECV;
const ACCESSES: u64 = FI_RMA | FI_ATOMIC;
const ACCESS_DIRECTIONS: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const DOMAIN_CAPS: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const BOTH_SIDES: u64 = MESSAGES | ACCESSES | FI_TRIGGER;
const TX_CAPS: u64 = BOTH_SIDES | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_NAMED_RX_CTX;
const RX_CAPS: u64 = BOTH_SIDES
    | FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_DIRECTED_RECV
    | FI_MULTI_RECV
    | FI_SOURCE
    | FI_RMA_EVENT;
const CAPS: u64 = TX_CAPS | RX_CAPS | DOMAIN_CAPS;

/// Large writes and reads take other paths than small ones, so only a fence orders those.
const ORDER: u64 = FI_ORDER_SAS
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;

pub(crate) const LEVELS: u64 =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
/// The flags that may be an endpoint's defaults.
pub(crate) const TX_DEFAULTS: u64 = FI_COMPLETION | FI_INJECT | LEVELS;
pub(crate) const RX_DEFAULTS: u64 = FI_COMPLETION | FI_MULTI_RECV;

/// The numbers in an `fi_info`. As hints, zero means anything.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Attributes {
    pub(crate) caps: u64,
    pub(crate) tx: fi_tx_attr,
    pub(crate) rx: fi_rx_attr,
    pub(crate) ep: fi_ep_attr,
    pub(crate) domain: fi_domain_attr,
}

/// What the provider gives for these hints, if it can meet them. Every pointer in it is null.
pub(crate) fn answer(api_version: u32, hints: &Attributes) -> Option<Attributes> {
    let caps = capabilities(hints)?;
    Some(Attributes {
        caps,
        tx: transmit_side(caps, &hints.tx)?,
        rx: receive_side(caps, &hints.rx)?,
        ep: endpoint(&hints.ep)?,
        domain: domain(api_version, &hints.domain)?,
    })
}

fn capabilities(hints: &Attributes) -> Option<u64> {
    let mut caps = within(hints.caps | hints.tx.caps | hints.rx.caps | hints.domain.caps, CAPS)?;
    if hints.caps == 0 {
        return Some(CAPS);
    }
    if caps & (MESSAGES | ACCESSES) == 0 {
        caps |= MESSAGES | ACCESSES;
    }
    for (kinds, directions) in [(MESSAGES, MESSAGE_DIRECTIONS), (ACCESSES, ACCESS_DIRECTIONS)] {
        if caps & kinds != 0 && caps & directions == 0 {
            caps |= directions;
        }
    }
    Some(caps | DOMAIN_CAPS)
}

pub(crate) fn transmit_side(caps: u64, hints: &fi_tx_attr) -> Option<fi_tx_attr> {
    within(hints.caps, CAPS)?;
    within(hints.msg_order, ORDER)?;
    Some(fi_tx_attr {
        caps: caps & TX_CAPS,
        mode: 0,
        op_flags: within(hints.op_flags, TX_DEFAULTS)?,
        msg_order: ORDER,
        comp_order: within(hints.comp_order, 0)?,
        inject_size: up_to(hints.inject_size, INJECT_SIZE)?,
        size: up_to(hints.size, QUEUE_LEN)?,
        iov_limit: up_to(hints.iov_limit, IOV_LIMIT)?,
        rma_iov_limit: up_to(hints.rma_iov_limit, 1)?,
        tclass: 0,
    })
}

pub(crate) fn receive_side(caps: u64, hints: &fi_rx_attr) -> Option<fi_rx_attr> {
    within(hints.caps, CAPS)?;
    within(hints.msg_order, ORDER)?;
    Some(fi_rx_attr {
        caps: caps & RX_CAPS,
        mode: 0,
        op_flags: within(hints.op_flags, RX_DEFAULTS)?,
        msg_order: ORDER,
        comp_order: within(hints.comp_order, 0)?,
        total_buffered_recv: 0,
        size: hints.size.max(QUEUE_LEN),
        iov_limit: up_to(hints.iov_limit, IOV_LIMIT)?,
    })
}

fn endpoint(hints: &fi_ep_attr) -> Option<fi_ep_attr> {
    let contexts = |count: usize| up_to(count, MAX_CONTEXTS).map(|_| count.max(1));
    Some(fi_ep_attr {
        r#type: exactly(hints.r#type, FI_EP_RDM)?,
        protocol: exactly(hints.protocol, PROTOCOL)?,
        protocol_version: exactly(hints.protocol_version, 1)?,
        max_msg_size: up_to(hints.max_msg_size, MAX_MESSAGE)?,
        max_order_raw_size: MAX_MESSAGE,
        max_order_war_size: MAX_MESSAGE,
        max_order_waw_size: MAX_MESSAGE,
        mem_tag_format: chosen(hints.mem_tag_format, ANY_TAG_FORMAT),
        tx_ctx_cnt: contexts(hints.tx_ctx_cnt)?,
        rx_ctx_cnt: contexts(hints.rx_ctx_cnt)?,
        auth_key_size: up_to(hints.auth_key_size, 0)?,
        ..fi_ep_attr::default()
    })
}

fn domain(api_version: u32, hints: &fi_domain_attr) -> Option<fi_domain_attr> {
    Some(fi_domain_attr {
        // MPICH gives up unless this is the very model that it asked for.
        threading: chosen(hints.threading, FI_THREAD_SAFE),
        control_progress: chosen(hints.control_progress, FI_PROGRESS_AUTO),
        data_progress: chosen(hints.data_progress, FI_PROGRESS_MANUAL),
        resource_mgmt: chosen(hints.resource_mgmt, FI_RM_ENABLED),
        av_type: hints.av_type,
        mr_mode: match hints.mr_mode {
            FI_MR_BASIC => FI_MR_BASIC,
            mode if mode == FI_MR_SCALABLE || api_version < version(1, 5) => FI_MR_SCALABLE,
            // It lets verbs pin regions.
            mode => mode & FI_MR_ALLOCATED,
        },
        mr_key_size: size_of::<u64>(),
        cq_data_size: up_to(hints.cq_data_size, size_of::<u64>())?,
        cq_cnt: up_to(hints.cq_cnt, MANY)?,
        ep_cnt: up_to(hints.ep_cnt, MANY)?,
        tx_ctx_cnt: hints.tx_ctx_cnt.max(MAX_CONTEXTS),
        rx_ctx_cnt: hints.rx_ctx_cnt.max(MAX_CONTEXTS),
        max_ep_tx_ctx: up_to(hints.max_ep_tx_ctx, MAX_CONTEXTS)?,
        max_ep_rx_ctx: up_to(hints.max_ep_rx_ctx, MAX_CONTEXTS)?,
        max_ep_stx_ctx: up_to(hints.max_ep_stx_ctx, 0)?,
        max_ep_srx_ctx: up_to(hints.max_ep_srx_ctx, 0)?,
        cntr_cnt: up_to(hints.cntr_cnt, MANY)?,
        mr_iov_limit: up_to(hints.mr_iov_limit, 1)?,
        caps: DOMAIN_CAPS,
        auth_key_size: up_to(hints.auth_key_size, 0)?,
        mr_cnt: up_to(hints.mr_cnt, MANY)?,
        ..fi_domain_attr::default()
    })
}

/// What an `mr_mode` that the provider has answered means for a domain's regions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Registration {
    /// The provider chooses keys, and remote addresses are virtual addresses.
    pub(crate) is_basic: bool,
    /// The application has promised that a region keeps its pages.
    pub(crate) may_pin: bool,
}

impl Registration {
    pub(crate) fn of(mr_mode: std::ffi::c_int) -> Self {
        let is_basic = mr_mode == FI_MR_BASIC;
        Self { is_basic, may_pin: is_basic || mr_mode & FI_MR_ALLOCATED != 0 }
    }
}

fn within(flags: u64, offered: u64) -> Option<u64> {
    (flags & !offered == 0).then_some(flags)
}

fn up_to(wanted: usize, limit: usize) -> Option<usize> {
    (wanted <= limit).then_some(limit)
}

fn chosen<T: Default + PartialEq>(wanted: T, default: T) -> T {
    if wanted == T::default() { default } else { wanted }
}

fn exactly<T: Copy + Default + PartialEq>(wanted: T, offered: T) -> Option<T> {
    (chosen(wanted, offered) == offered).then_some(offered)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer_to(change: impl FnOnce(&mut Attributes)) -> Option<Attributes> {
        let mut hints = Attributes::default();
        change(&mut hints);
        answer(version(1, 17), &hints)
    }

    #[test]
    fn primary_capabilities_come_only_when_asked_for() {
        let _watchdog = tagwire_testkit::watchdog();
        let caps = |wanted| answer_to(|it| it.caps = wanted).unwrap().caps & !DOMAIN_CAPS;
        assert_eq!(caps(FI_TAGGED), FI_TAGGED | FI_SEND | FI_RECV);
        assert_eq!(caps(FI_MSG | FI_SEND), FI_MSG | FI_SEND);
        assert_eq!(caps(FI_RMA | FI_RMA_EVENT), FI_RMA | FI_RMA_EVENT | ACCESS_DIRECTIONS);
        assert_eq!(caps(0), CAPS & !DOMAIN_CAPS);
    }

    #[test]
    fn an_answer_is_good_as_hints() {
        let _watchdog = tagwire_testkit::watchdog();
        let first = answer_to(|it| it.caps = FI_TAGGED | FI_ATOMIC).unwrap();
        assert_eq!(format!("{:?}", answer_to(|it| *it = first).unwrap()), format!("{first:?}"));
    }

    #[test]
    fn only_regions_that_keep_their_pages_may_be_pinned() {
        let _watchdog = tagwire_testkit::watchdog();
        let may_pin = |hint| {
            let answer = answer_to(|it| it.domain.mr_mode = hint).unwrap();
            Registration::of(answer.domain.mr_mode).may_pin
        };
        let others = !(FI_MR_BASIC | FI_MR_SCALABLE | FI_MR_ALLOCATED);
        assert_eq!([0, FI_MR_SCALABLE, others].map(may_pin), [false; 3]);
        assert_eq!(
            [FI_MR_BASIC, FI_MR_ALLOCATED, others | FI_MR_ALLOCATED].map(may_pin),
            [true; 3]
        );
    }

    #[test]
    fn what_is_not_offered_is_refused() {
        let _watchdog = tagwire_testkit::watchdog();
        let changes: [fn(&mut Attributes); 9] = [
            |it| it.caps = 1 << 47,
            |it| it.ep.r#type = 1,
            |it| it.ep.rx_ctx_cnt = usize::MAX,
            |it| it.ep.auth_key_size = 8,
            |it| it.tx.inject_size = INJECT_SIZE + 1,
            |it| it.tx.msg_order = 1 << 4,
            |it| it.rx.comp_order = 1,
            |it| it.rx.iov_limit = IOV_LIMIT + 1,
            |it| it.domain.cq_data_size = 9,
        ];
        for (index, change) in changes.into_iter().enumerate() {
            assert!(answer_to(change).is_none(), "change {index}");
        }
    }
}
