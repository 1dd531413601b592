//! What large messages over verbs cost in registrations, counted in front of the real library.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use memmap2::MmapMut;
use tagwire::{Buffer, Tag};
use tagwire_testkit::{Ranks, check, fill, pattern};

use crate::MIB;
use crate::verbs::linked;

/// Calls of `ibv_reg_mr` for a slab of the transport's own buffers, and for anything else.
static SLABS: AtomicUsize = AtomicUsize::new(0);
static OTHERS: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    domain: *mut c_void,
    start: *mut c_void,
    len: usize,
    access: u32,
) -> *mut c_void {
    type Real = unsafe extern "C" fn(*mut c_void, *mut c_void, usize, u32) -> *mut c_void;
    if len == 32 * 8320 { &SLABS } else { &OTHERS }.fetch_add(1, Relaxed);
    // SAFETY: the next definition is the library's, which has this signature.
    unsafe {
        let real = libc::dlvsym(libc::RTLD_NEXT, c"ibv_reg_mr".as_ptr(), c"IBVERBS_1.1".as_ptr());
        assert!(!real.is_null(), "libibverbs is not loaded");
        std::mem::transmute::<*mut c_void, Real>(real)(domain, start, len, access)
    }
}

/// Those since the last time: of slabs, and of other memory.
fn registrations() -> (usize, usize) {
    (SLABS.swap(0, Relaxed), OTHERS.swap(0, Relaxed))
}

/// Marks every page, which costs the guest far less than a new pattern would.
fn stamp(bytes: &mut [u8], round: u64) {
    bytes.chunks_mut(4096).for_each(|page| page[..8].copy_from_slice(&round.to_le_bytes()));
}

fn send_one_borrowed_buffer(rounds: u64) {
    Ranks::new(2).timeout(Duration::from_secs(100 + rounds)).run(|rank| {
        let mut node = linked(rank);
        let (peer, mut data, mut got) =
            (node.peers[1 - node.index()], pattern(MIB, 1), vec![0; MIB]);
        assert!(registrations().1 > 0, "the set-up's are counted");
        for round in 0..rounds {
            stamp(&mut data, round);
            if node.index() == 0 {
                node.send(peer, Tag(1), &data).unwrap();
            } else {
                got.fill(0);
                node.recv((peer, Tag(1)), &mut got).unwrap();
                assert!(got == data, "message {round} is corrupt");
            }
        }
        node.barrier();
        let (slabs, others) = registrations();
        println!("{rounds} messages: {others} registrations, and {slabs} new slabs of buffers");
        // Two slabs hold a link's window, and a third what is staged behind it.
        assert!(others == 0 && slabs <= 2, "{others} registrations, {slabs} slabs");
    });
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn a_borrowed_buffer_is_never_registered() {
    send_one_borrowed_buffer(20);
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn a_thousand_times() {
    send_one_borrowed_buffer(1000);
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn memory_that_is_mapped_anew_sends_and_takes_its_new_bytes() {
    Ranks::new(2).run(|rank| {
        let mut node = linked(rank);
        let peer = node.peers[1 - node.index()];
        let mut memory = MmapMut::map_anon(4 * MIB).unwrap();
        // The first is copied. The second is registered whole to send, and in pieces to receive.
        for (len, cost) in [(MIB, [0, 0]), (4 * MIB, [1, 2])] {
            for seed in 0..3 {
                let (start, rights) =
                    (memory.as_mut_ptr().cast(), libc::PROT_READ | libc::PROT_WRITE);
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
                // SAFETY: this unmaps and maps the same range in one step, and nothing borrows it.
                assert_eq!(unsafe { libc::mmap(start, memory.len(), rights, flags, -1, 0) }, start);
                registrations();
                if node.index() == 0 {
                    fill(&mut memory[..len], seed);
                    node.send(peer, Tag(1), &memory[..len]).unwrap();
                } else {
                    node.recv((peer, Tag(1)), &mut memory[..len]).unwrap();
                    check(&memory[..len], seed);
                }
                assert_eq!(registrations().1, cost[node.index()]);
            }
        }
        node.barrier();
    });
}

#[test]
#[ignore = "needs testing/rigs/softroce-vm"]
fn a_vector_that_is_posted_again_is_registered_once_and_a_mapping_never() {
    const LEN: usize = MIB / 4;
    Ranks::new(2).run(|rank| {
        let mut node = linked(rank);
        let peer = node.peers[1 - node.index()];
        let mapping = Buffer::from_owner_mut(MmapMut::map_anon(LEN).unwrap());
        for (mut buffer, cost) in [(vec![0u8; LEN].into(), [0, 1, 0, 0, 0]), (mapping, [0; 5])] {
            for (seed, cost) in (0..).zip(cost) {
                node.barrier();
                registrations();
                if node.index() == 0 {
                    fill(buffer.as_mut_slice().unwrap(), seed);
                    node.post_send(peer, Tag(1), buffer).unwrap();
                } else {
                    node.post_recv((peer, Tag(1)), buffer).unwrap();
                }
                buffer = node.wait(None).unwrap().ok().unwrap().take_buffer().unwrap();
                check(buffer.as_bytes(), seed);
                assert_eq!(registrations().1, cost, "in round {seed}");
            }
            assert!(buffer.into_vec::<u8>().is_ok_and(|it| it.len() == LEN) == (cost[1] == 1));
        }
        let remark = node.peer_info(peer).unwrap().remark.unwrap();
        assert!(
            remark.contains(["4 offers, 0 pulls", "0 offers, 4 pulls"][node.index()]),
            "{remark}"
        );
        node.barrier();
    });
}
