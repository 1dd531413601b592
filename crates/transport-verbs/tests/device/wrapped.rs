//! Stands in front of the real library, to report other adapters' limits and to count calls.
//!
//! This binary's definitions come before the library's. They change nothing until a thread calls
//! [`pretend`], and then only for that thread.

use std::cell::RefCell;
use std::ffi::{CStr, c_int, c_void};
use std::path::PathBuf;
use std::ptr;

use ibverbs_sys::{self as ffi, ibv_qp_attr_mask as mask};

/// How devices differ from the real ones.
#[derive(Clone, Default)]
pub(crate) struct Pretence {
    /// As rdmavt (hfi1, qib): it grants this much, and would not refuse a send beyond it.
    pub(crate) inline: Option<u32>,
    pub(crate) lacks_shared_queues: bool,
    pub(crate) max_shared_receives: Option<i32>,
    /// As bnxt_re: the flag is set, and making a window of type 1 fails.
    pub(crate) refuses_windows: bool,
    /// Every port's P_Key table. Packets still use the real default.
    pub(crate) partitions: Vec<u16>,
    /// InfiniBand ports that share a LID, each of which knows another subnet manager.
    pub(crate) is_virtual_infiniband: bool,
    /// Takes the place of `/sys/class/infiniband`.
    pub(crate) sysfs: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Register { len: usize, access: u32 },
    Deregister { len: usize },
    Read { len: u32 },
    Inline { len: u32 },
    MakePair,
    DestroyPair,
    Partition { index: u16 },
    Route { service_level: u8, traffic_class: u8 },
}

struct State {
    pretence: Pretence,
    calls: Vec<Call>,
    real_ops: ffi::ibv_context_ops,
    ports_queried: u16,
}

thread_local!(static STATE: RefCell<Option<State>> = const { RefCell::new(None) });

/// Holds for the devices that this thread opens from now on.
pub(crate) fn pretend(pretence: Pretence) {
    let real_ops = with(|state| state.real_ops).unwrap_or_default();
    STATE.set(Some(State { pretence, calls: Vec::new(), real_ops, ports_queried: 0 }));
}

/// Those since the last time.
pub(crate) fn calls() -> Vec<Call> {
    with(|state| std::mem::take(&mut state.calls)).expect("`pretend` comes first")
}

fn with<T>(action: impl FnOnce(&mut State) -> T) -> Option<T> {
    STATE.try_with(|state| state.borrow_mut().as_mut().map(action)).ok().flatten()
}

fn pretence() -> Pretence {
    with(|state| state.pretence.clone()).unwrap_or_default()
}

fn note(call: Call) {
    with(|state| state.calls.push(call));
}

/// Defines each function, whose body has the library's as `$real`.
macro_rules! wrap {
    ($($version:literal fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = |$real:ident| $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the next definition is the library's, which has this signature. The pointers
            // are the caller's, and only this thread uses a context that it has opened.
            unsafe {
                let name = concat!(stringify!($name), "\0").as_ptr().cast();
                let found = libc::dlvsym(libc::RTLD_NEXT, name, $version.as_ptr());
                assert!(!found.is_null(), "libibverbs lacks {}", stringify!($name));
                let $real = std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(found);
                $body
            }
        }
    )*};
}

wrap! {
    c"IBVERBS_1.1" fn ibv_open_device(device: *mut ffi::ibv_device) -> *mut ffi::ibv_context = |real| {
        let context = real(device);
        let name = CStr::from_ptr((*device).name.as_ptr()).to_str().unwrap();
        let folder = pretence().sysfs.unwrap_or("/sys/class/infiniband".into()).join(name);
        let path = format!("{}\0", folder.display());
        (*device).ibdev_path.iter_mut().zip(path.bytes()).for_each(|(to, byte)| *to = byte as _);
        if let Some(ops) = context.as_mut().map(|context| &mut context.ops) {
            with(|state| {
                state.real_ops = *ops;
                ops.post_send = Some(post_send);
                if state.pretence.refuses_windows {
                    ops.alloc_mw = Some(refuse_window);
                }
            });
        }
        context
    }

    c"IBVERBS_1.1" fn ibv_query_device(context: *mut ffi::ibv_context, limits: *mut ffi::ibv_device_attr) -> c_int = |real| {
        let (code, limits, pretence) = (real(context, limits), &mut *limits, pretence());
        limits.max_srq *= i32::from(!pretence.lacks_shared_queues);
        limits.max_srq_wr = pretence.max_shared_receives.unwrap_or(limits.max_srq_wr);
        code
    }

    c"IBVERBS_1.1" fn ibv_create_srq(domain: *mut ffi::ibv_pd, wanted: *mut ffi::ibv_srq_init_attr) -> *mut ffi::ibv_srq = |real| {
        let fits = pretence().max_shared_receives.is_none_or(|most| (*wanted).attr.max_wr <= most as u32);
        if fits { real(domain, wanted) } else { ptr::null_mut() }
    }

    c"IBVERBS_1.1" fn ibv_query_port(context: *mut ffi::ibv_context, number: u8, port: *mut ffi::ibv_port_attr) -> c_int = |real| {
        let code = real(context, number, port);
        with(|state| {
            state.ports_queried += 1;
            if state.pretence.is_virtual_infiniband {
                ((*port).lid, (*port).sm_lid) = (7, state.ports_queried);
            }
            (*port).pkey_tbl_len = (*port).pkey_tbl_len.max(state.pretence.partitions.len() as u16);
        });
        code
    }

    c"IBVERBS_1.11" fn _ibv_query_gid_ex(context: *mut ffi::ibv_context, port: u32, index: u32, entry: *mut ffi::ibv_gid_entry, flags: u32, size: usize) -> c_int = |real| {
        let code = real(context, port, index, entry, flags, size);
        if pretence().is_virtual_infiniband {
            (*entry).gid_type = ffi::IBV_GID_TYPE_IB;
        }
        code
    }

    c"IBVERBS_1.1" fn ibv_query_pkey(context: *mut ffi::ibv_context, port: u8, index: c_int, key: *mut u16) -> c_int = |real| {
        match pretence().partitions.get(index as usize) {
            Some(found) => {
                *key = found.to_be();
                0
            }
            None => real(context, port, index, key),
        }
    }

    c"IBVERBS_1.1" fn ibv_create_qp(domain: *mut ffi::ibv_pd, wanted: *mut ffi::ibv_qp_init_attr) -> *mut ffi::ibv_qp = |real| {
        let (pair, granted) = (real(domain, wanted), &mut (*wanted).cap.max_inline_data);
        *granted = pretence().inline.unwrap_or(u32::MAX).min(*granted);
        if !pair.is_null() {
            note(Call::MakePair);
        }
        pair
    }

    c"IBVERBS_1.1" fn ibv_destroy_qp(pair: *mut ffi::ibv_qp) -> c_int = |real| {
        note(Call::DestroyPair);
        real(pair)
    }

    c"IBVERBS_1.1" fn ibv_modify_qp(pair: *mut ffi::ibv_qp, wanted: *mut ffi::ibv_qp_attr, set: c_int) -> c_int = |real| {
        let mut wanted = *wanted;
        if set as u32 & mask::IBV_QP_PKEY_INDEX.0 != 0 {
            note(Call::Partition { index: wanted.pkey_index });
            wanted.pkey_index *= u16::from(pretence().partitions.is_empty());
        }
        if set as u32 & mask::IBV_QP_AV.0 != 0 {
            let route = wanted.ah_attr;
            note(Call::Route { service_level: route.sl, traffic_class: route.grh.traffic_class });
        }
        real(pair, &mut wanted, set)
    }

    c"IBVERBS_1.1" fn ibv_reg_mr(domain: *mut ffi::ibv_pd, start: *mut c_void, len: usize, access: u32) -> *mut ffi::ibv_mr = |real| {
        note(Call::Register { len, access });
        real(domain, start, len, access)
    }

    c"IBVERBS_1.7" fn ibv_reg_mr_iova(domain: *mut ffi::ibv_pd, start: *mut c_void, len: usize, address: u64, access: u32) -> *mut ffi::ibv_mr = |real| {
        note(Call::Register { len, access });
        real(domain, start, len, address, access)
    }

    c"IBVERBS_1.1" fn ibv_dereg_mr(region: *mut ffi::ibv_mr) -> c_int = |real| {
        note(Call::Deregister { len: (*region).length });
        real(region)
    }
}

unsafe extern "C" fn refuse_window(_: *mut ffi::ibv_pd, _: ffi::ibv_mw_type) -> *mut ffi::ibv_mw {
    ptr::null_mut()
}

unsafe extern "C" fn post_send(
    pair: *mut ffi::ibv_qp,
    chain: *mut ffi::ibv_send_wr,
    failed: *mut *mut ffi::ibv_send_wr,
) -> c_int {
    // SAFETY: the caller's chain is valid for the call, as are the elements that it counts.
    unsafe {
        let mut next = chain;
        while let Some(request) = next.as_ref() {
            let len = if request.num_sge > 0 { (*request.sg_list).length } else { 0 };
            if request.send_flags & ffi::ibv_send_flags::IBV_SEND_INLINE.0 != 0 {
                note(Call::Inline { len });
            } else if request.opcode == ffi::ibv_wr_opcode::IBV_WR_RDMA_READ {
                note(Call::Read { len });
            }
            next = request.next;
        }
        let real = with(|state| state.real_ops.post_send).flatten();
        real.expect("it was saved when the device was opened")(pair, chain, failed)
    }
}
