//! An adapter that grants less inline data than it is asked for.
//!
//! This binary's `ibv_create_qp` stands in front of the library's. On request it behaves as rdmavt
//! (hfi1, qib) does: it reports a smaller size, and would not refuse a send beyond that.

use std::cell::Cell;
use std::ffi::c_int;

use ibverbs_sys::{ibv_pd, ibv_qp, ibv_qp_init_attr, ibv_send_flags, ibv_send_wr};
use tagwire_testkit::watchdog;
use tagwire_transport::Pace;

use crate::support::{Both, config};

type Create = unsafe extern "C" fn(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
type Post = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;

thread_local! {
    static GRANTED: Cell<Option<u32>> = const { Cell::new(None) };
    static REAL_POST: Cell<Option<Post>> = const { Cell::new(None) };
    /// The length of the longest send that was marked inline.
    static LONGEST: Cell<u32> = const { Cell::new(0) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_qp(
    domain: *mut ibv_pd,
    wanted: *mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    // SAFETY: the next definition is the library's, which has this signature. The pointers are the
    // caller's, and only this thread uses the context of a pair that it has made.
    unsafe {
        let real = libc::dlsym(libc::RTLD_NEXT, c"ibv_create_qp".as_ptr());
        assert!(!real.is_null(), "libibverbs is not loaded");
        let pair = std::mem::transmute::<*mut libc::c_void, Create>(real)(domain, wanted);
        if let Some(granted) = GRANTED.get().filter(|_| !pair.is_null()) {
            (*wanted).cap.max_inline_data = (*wanted).cap.max_inline_data.min(granted);
            let real = (*(*pair).context).ops.post_send.replace(post_send);
            REAL_POST.set(REAL_POST.get().or(real));
        }
        pair
    }
}

unsafe extern "C" fn post_send(
    pair: *mut ibv_qp,
    chain: *mut ibv_send_wr,
    failed: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller's chain is valid for the call, as are the elements that it counts.
    unsafe {
        let mut next = chain;
        while let Some(request) = next.as_ref() {
            if request.send_flags & ibv_send_flags::IBV_SEND_INLINE.0 != 0 && request.num_sge > 0 {
                LONGEST.set(LONGEST.get().max((*request.sg_list).length));
            }
            next = request.next;
        }
        REAL_POST.get().expect("it was saved with the pair")(pair, chain, failed)
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn no_send_goes_inline_beyond_the_size_granted() {
    let _watchdog = watchdog();
    for granted in [0, 64] {
        GRANTED.set(Some(granted));
        let mut both = Both::linked(config);
        for len in [0, 8, 40, 64, 150] {
            both.stream(70, len, Pace::Now);
        }
        let longest = LONGEST.take();
        assert!(longest <= granted, "{longest} bytes went inline, of {granted} granted");
        assert_eq!(longest > 0, granted > 0, "what is granted is used");
    }
}
