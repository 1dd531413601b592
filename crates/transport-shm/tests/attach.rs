//! Cross-memory attach: who copies, and what happens when the kernel or the peer gets in the way.

mod support;

use std::process::Command;

use support::{LINK, MIB, Node, can_attach, link, link_hiding, pair, patterned, zeroes};
use tagwire_testkit::{Ranks, check, ranks, skip, watchdog};
use tagwire_transport::{LinkError, Offer, PullId, SpanMut, Transport};
use tagwire_transport_shm::{Config, check_cross_memory_attach};
use zerocopy::FromBytes;

/// Makes `call` fail with `EPERM` in this thread.
#[allow(unsafe_code)]
fn forbid(call: libc::c_long) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
    let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, call as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: `program` and its steps outlive the call.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(status, 0);
}

#[track_caller]
fn assert_copies_because(node: &mut Node, reason: &str) {
    let remark = node.remark();
    assert!(remark.contains("are copied") && remark.contains(reason), "{remark}");
    assert_eq!(node.shm().offer(LINK, zeroes(MIB).view()), None);
    node.send(LINK, b"frames still work");
    assert_eq!(node.receive(), b"frames still work");
}

fn written(memory: SpanMut) -> Vec<bool> {
    memory.view().to_vec().chunks(MIB / 2).map(|chunk| chunk[..4096] != [0; 4096]).collect()
}

#[test]
fn each_end_copies_one_chunk_a_call_from_its_own_side() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    let ((mut a, mut b, _), into) = (pair(), zeroes(2 * MIB));
    a.send_offer(patterned(2 * MIB, 1));
    b.start_pull(into);
    a.until(|_| written(into)[3]);
    assert_eq!(written(into), [false, false, false, true]);
    b.progress();
    assert_eq!(written(into), [true, false, false, true]);
    // The sender makes no further call.
    assert!(b.finish_pull());
    check(&into.view().to_vec(), 1);
}

#[test]
fn a_late_invitation_writes_nothing() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    let ((mut a, mut b, _), first, second) = (pair(), zeroes(MIB), zeroes(MIB));
    let offer = a.send_offer(patterned(MIB, 1));
    b.start_pull(first);
    b.shm().abandon(LINK, PullId(1));
    assert!(b.shm().pull(LINK, PullId(2), offer, second.take(100)));
    while a.progress() {}
    assert!(b.finish_pull());
    assert_eq!(written(first), [false, false]);
}

#[test]
fn a_peer_without_a_guard_page_is_neither_written_to_nor_invited() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    let (mut a, mut b, into) = (Node::new(), Node::new(), zeroes(MIB));
    let [inbox, _] = link_hiding(&mut a, LINK, &mut b, LINK, true);
    assert!(a.remark().contains("no guard page"));
    let offer = a.send_offer(patterned(MIB, 1));
    b.start_pull(into);
    assert!(!a.progress(), "the sender was invited");
    // Such a peer does invite: this is its frame, in the first slot, with the first ticket.
    let invitation: [u64; 5] =
        [16 << 32 | 256, 0x0001_00f0, offer.0[0], into.as_mut_ptr() as u64, MIB as u64];
    support::span(&inbox).skip(4096).fill_from(zerocopy::IntoBytes::as_bytes(&invitation).into());
    a.shm().tick();
    assert!(a.progress());
    while a.progress() {}
    assert_eq!((written(into), &a.inbox.ended[..]), (vec![false, false], &[][..]));
    assert!(b.finish_pull());
    check(&into.view().to_vec(), 1);
}

#[test]
fn offers_run_out_and_come_back() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    let ((mut a, mut b, _), source) = (pair(), patterned(65_536, 1).view());
    for _ in 0..2 {
        let offers: Vec<_> = std::iter::from_fn(|| a.shm().offer(LINK, source)).collect();
        assert_eq!(offers.len(), 64);
        let buffers: Vec<_> = offers.iter().map(|_| zeroes(source.len())).collect();
        for (id, (&offer, &into)) in (0..).zip(offers.iter().zip(&buffers)) {
            assert!(b.shm().pull(LINK, PullId(id), offer, into));
        }
        while b.inbox.pulled.len() < offers.len() {
            a.progress();
            b.progress();
        }
        assert!(b.inbox.pulled.drain(..).all(|(_, _, complete)| complete));
        buffers.iter().for_each(|buffer| check(&buffer.view().to_vec(), 1));
        offers.into_iter().for_each(|offer| a.shm().revoke(LINK, offer));
    }
}

#[test]
fn either_end_can_turn_it_off() {
    let _watchdog = watchdog();
    let (mut a, mut b) = (Node::new(), Node::with(Config::default().cross_memory_attach(false)));
    link(&mut a, LINK, &mut b, LINK);
    assert!(a.remark().ends_with("turned off at the peer") && b.remark().ends_with("turned off"));
    assert!([a, b].iter_mut().all(|node| node.shm().offer(LINK, zeroes(MIB).view()).is_none()));
}

#[test]
fn a_refusal_at_set_up_stops_both_ends_offering() {
    let _watchdog = watchdog();
    ranks(2, |rank| {
        if rank.index() == 1 {
            forbid(libc::SYS_process_vm_readv);
            assert!(check_cross_memory_attach().unwrap_err().to_string().contains("seccomp"));
        }
        assert_copies_because(&mut Node::linked(rank), "refused");
    });
}

#[test]
fn a_refused_read_fails_the_pull_and_stops_the_offers() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    ranks(2, |rank| {
        let mut node = Node::linked(rank);
        if rank.index() == 0 {
            node.send_offer(patterned(MIB, 1));
        } else {
            forbid(libc::SYS_process_vm_readv);
            node.start_pull(zeroes(MIB));
            assert!(!node.finish_pull());
        }
        rank.barrier();
        assert_copies_because(&mut node, "refused");
    });
}

#[test]
fn the_receiver_takes_over_a_refused_write() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    ranks(2, |rank| {
        let (mut node, into) = (Node::linked(rank), zeroes(MIB));
        if rank.index() == 0 {
            forbid(libc::SYS_process_vm_writev);
            node.send_offer(patterned(MIB, 1));
            node.until(|node| node.remark().contains("refused"));
            rank.barrier();
        } else {
            node.start_pull(into);
            rank.barrier();
            assert!(node.finish_pull());
            check(&into.view().to_vec(), 1);
        }
        rank.barrier();
        assert_copies_because(&mut node, "refused");
    });
}

#[test]
fn a_pull_from_a_killed_sender_is_incomplete() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    for chunks_written in [0, 1, 20] {
        ranks(2, |rank| {
            let mut node = Node::linked(rank);
            if rank.index() == 0 {
                node.send_offer(zeroes(64 * MIB));
                rank.barrier();
                (0..=chunks_written).for_each(|_| assert!(node.progress()));
                rank.die();
            }
            node.start_pull(zeroes(64 * MIB));
            node.progress();
            rank.barrier();
            rank.barrier();
            assert!(!node.finish_pull());
            node.until(|node| !node.inbox.ended.is_empty());
            assert_eq!(node.inbox.ended, [(LINK, LinkError::Ended)]);
        });
    }
}

#[test]
fn ranks_in_their_own_pid_namespaces_use_frames() {
    let _watchdog = watchdog();
    let unshare = ["unshare", "--pid", "--fork", "--kill-child"];
    let tried = Command::new(unshare[0]).args(&unshare[1..]).arg("true").output();
    if !tried.is_ok_and(|output| output.status.success()) {
        return skip("`unshare --pid` needs util-linux and root");
    }
    Ranks::new(2).wrap(0, &unshare).wrap(1, &unshare).run(|rank| {
        assert_eq!(std::process::id(), 1);
        assert_copies_because(&mut Node::linked(rank), "PID namespace");
    });
}

#[test]
fn a_wrong_cookie_keeps_copies_away_from_a_process() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    let (mut a, mut b, [line_a, line_b]) = (Node::new(), Node::new(), support::lifelines());
    a.shm().greet(LINK, &line_a).unwrap();
    let mut greeting = b.shm().greet(LINK, &line_b).unwrap();
    *greeting.bytes.last_mut().unwrap() ^= 1;
    a.shm().join(LINK, greeting).unwrap();
    a.shm().start(LINK, line_a).unwrap();
    assert!(a.remark().contains("cannot find the peer's process"));
}

/// `len` bytes in which the same 64 MiB repeat, but for a last page of its own.
#[allow(unsafe_code)]
fn repeating(len: usize) -> SpanMut {
    use rustix::mm::{MapFlags, ProtFlags, mmap};
    let file = rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
    rustix::fs::ftruncate(&file, 64 * MIB as u64).unwrap();
    let memory = zeroes(len);
    for offset in (0..len - 64 * MIB).step_by(64 * MIB) {
        let (at, access) = (memory.skip(offset).as_mut_ptr(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: this replaces a part of a mapping that only this function knows.
        unsafe { mmap(at.cast(), 64 * MIB, access, MapFlags::SHARED | MapFlags::FIXED, &file, 0) }
            .unwrap();
    }
    memory
}

#[test]
fn a_pull_may_exceed_four_gibibytes() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    ranks(2, |rank| {
        let (mut node, memory) = (Node::linked(rank), repeating((4 << 30) + 4096));
        let parts = [memory.take(64 * MIB), memory.skip(4 << 30)];
        if rank.index() == 0 {
            for (seed, part) in (1..).zip(parts) {
                part.fill_from(tagwire_testkit::pattern(part.len(), seed)[..].into());
            }
            node.send_offer(memory);
            assert_eq!(node.receive(), b"done");
        } else {
            let offer = Offer::read_from_bytes(&node.receive()).unwrap();
            assert!(node.shm().pull(LINK, PullId(1), offer, memory) && node.finish_pull());
            (1..).zip(parts).for_each(|(seed, part)| check(&part.view().to_vec(), seed));
            node.send(LINK, b"done");
        }
    });
}
