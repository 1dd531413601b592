//! Drives the tagged calls through their tables, as C does, and counts allocations.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use tagwire_testkit::{CountingAllocator, count_allocations};

use crate::abi::*;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Calls a slot with arguments of the given types, and gives its result.
macro_rules! call {
    ($slot:expr, $($argument:expr),*) => {{
        let function: extern "C" fn($(call!(@ $argument)),*) -> c_int = std::mem::transmute($slot.0);
        function($($argument),*)
    }};
    (@ $argument:expr) => { _ };
}

/// Calls a slot that opens an object, and gives the object.
macro_rules! open {
    ($type:ty, $slot:expr, $($argument:expr),*) => {{
        let mut object = null_mut::<$type>();
        assert_eq!(call!($slot, $($argument),*, &raw mut object, 0usize), 0);
        object
    }};
}

/// The allocations in a thousand rounds between two endpoints, after as many to warm up.
///
/// # Safety
/// The slots must have the signatures in libfabric's headers.
#[allow(unsafe_op_in_unsafe_fn)]
unsafe fn allocations(threading: c_int) -> u64 {
    let mut attr = fi_domain_attr { threading, ..Default::default() };
    let info = &fi_info { domain_attr: &raw mut attr, ..Default::default() };
    let fabric_attr = &fi_fabric_attr { api_version: version(1, 17), ..Default::default() };
    let fabric = open!(fid_fabric, Slot(super::fabric::open as *const ()), fabric_attr);
    let domain = open!(fid_domain, (*(*fabric).ops).domain, fabric, info);
    let opens = *(*domain).ops;
    let av = open!(fid_av, opens.av_open, domain, &mut fi_av_attr::default());
    let cq = open!(fid_cq, opens.cq_open, domain, &mut fi_cq_attr::default());
    let [from, to] = [(); 2].map(|()| {
        let ep = open!(fid_ep, opens.endpoint, domain, info);
        let (ops, mut name) = (*(*ep).fid.ops, [0u8; 64]);
        assert_eq!(call!(ops.bind, ep, av, 0u64) | call!(ops.bind, ep, cq, FI_SEND | FI_RECV), 0);
        assert_eq!(call!(ops.control, ep, FI_ENABLE, 0usize), 0);
        assert_eq!(call!((*(*ep).cm).getname, ep, name.as_mut_ptr(), &mut 64usize), 0);
        let insert = (*(*av).ops).insert;
        assert_eq!(call!(insert, av, name.as_ptr(), 1usize, null::<u64>(), 0u64, 0usize), 1);
        ep
    });
    let (tagged, read) = (*(*from).tagged, (*(*cq).ops).read);
    let rounds = || {
        for round in 0..1000u64 {
            let (mut received, mut entries, mut left) = ([0u64; 2], [0u64; 3], 3);
            for into in [&raw mut received[0], &raw mut received[1]] {
                assert_eq!(call!(tagged.recv, to, into, 8usize, 0usize, 0u64, 7u64, 0u64, 1u64), 0);
            }
            let mut injects =
                std::iter::repeat_with(|| call!(tagged.inject, from, &round, 8usize, 1u64, 7u64));
            assert_eq!(injects.find(|&result| result != -FI_EAGAIN), Some(0));
            assert_eq!(call!(tagged.send, from, &round, 8usize, 0usize, 1u64, 7u64, 2u64), 0);
            while left > 0 {
                let count = call!(read, cq, entries.as_mut_ptr(), 3usize);
                assert!(count > 0 || count == -FI_EAGAIN, "{count}");
                left -= count.max(0);
            }
            assert_eq!(received, [round; 2]);
        }
    };
    rounds();
    let count = count_allocations(rounds);
    for fid in [from.cast::<fid>(), to.cast(), cq.cast(), av.cast(), domain.cast(), fabric.cast()] {
        assert_eq!(call!((*(*fid).ops).close, fid), 0);
    }
    count
}

#[test]
fn small_tagged_messages_allocate_nothing() {
    let _watchdog = tagwire_testkit::watchdog();
    for threading in [FI_THREAD_DOMAIN, FI_THREAD_SAFE] {
        // SAFETY: the capability tests call the same slots through the headers.
        assert_eq!(unsafe { allocations(threading) }, 0);
    }
}
