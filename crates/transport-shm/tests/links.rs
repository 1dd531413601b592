//! Many links, quiet links, and links in a process that forks.

mod support;

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::{Pid, Resource, WaitOptions, getrlimit, setrlimit, waitpid};
use support::{LINK, MIB, Node, can_attach, link, pair, patterned, zeroes};
use tagwire_testkit::{check, open_descriptors, pattern, ranks, watchdog};
use tagwire_transport::{LinkError, LinkId, Sent, Sleep, Transport};

/// The resident bytes of all of this process's mappings of link segments, and their number.
fn segments() -> (usize, usize) {
    let smaps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let kib = smaps.split("memfd:tagwire-link").skip(1).map(|entry| {
        let resident = entry.split("Rss:").nth(1).unwrap().split_whitespace().next().unwrap();
        resident.parse::<usize>().unwrap()
    });
    kib.fold((0, 0), |(bytes, count), kib| (bytes + kib * 1024, count + 1))
}

#[test]
fn three_hundred_links_keep_their_order_and_leave_nothing() {
    let _watchdog = watchdog();
    ranks(1, |_| {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, rustix::process::Rlimit { current: limit.maximum, ..limit })
            .unwrap();
        let (mut a, mut b, before) = (Node::new(), Node::new(), open_descriptors());
        (0..300).for_each(|n| drop(link(&mut a, LinkId(n), &mut b, LinkId(299 - n))));
        let (mut sent, mut received) = ([0u32; 300], [0u32; 300]);
        // Bursts on a few links make them busy, and ticks and sleeps park them again.
        for &[low, high, burst, pause] in pattern(8000, 1).as_chunks().0 {
            let n =
                usize::from(u16::from_le_bytes([low, high])) % [300, 24][usize::from(pause & 1)];
            for _ in 0..=burst % 12 {
                assert_eq!(a.try_send(LinkId(n as u32), &sent[n].to_le_bytes()), Sent::Gone);
                sent[n] += 1;
            }
            while b.progress() {}
            for frame in b.inbox.frames.drain(..) {
                assert_eq!(frame.body, received[299 - frame.link.index()].to_le_bytes());
                received[299 - frame.link.index()] += 1;
            }
            assert_eq!(sent, received);
            match pause % 64 {
                0..4 => b.shm().tick(),
                4 => assert_ne!(b.shm().arm(), Sleep::Never),
                _ => {}
            }
        }
        (0..300).for_each(|n| a.shm().close(LinkId(n)));
        b.until(|b| b.inbox.ended.len() == 300);
        (0..300).for_each(|n| b.shm().close(LinkId(n)));
        assert_eq!((open_descriptors(), segments()), (before, (0, 0)));
        assert_eq!(b.shm().patience(), None);
    });
}

#[test]
fn a_quiet_link_gives_its_memory_back_but_no_unread_frame() {
    let _watchdog = watchdog();
    ranks(1, |_| {
        let ((mut a, mut b, inboxes), body) = (pair(), pattern(16 << 10, 1));
        drop(inboxes);
        for _ in 0..200 {
            a.send(LINK, &body);
            b.send(LINK, &body);
            assert!(a.receive() == body && b.receive() == body);
        }
        a.send(LINK, &body);
        assert!(segments().0 > 4 * MIB);
        for _ in 0..2 {
            a.shm().tick();
            std::thread::sleep(Duration::from_millis(1100));
        }
        a.shm().tick();
        assert_eq!(b.receive(), body);
        // Sleeping alone must get there.
        while let Sleep::AtMost(nap) = a.shm().arm().min(b.shm().arm()) {
            std::thread::sleep(nap);
        }
        let (resident, mappings) = segments();
        assert_eq!(mappings, 4);
        assert!(resident <= 4 * rustix::param::page_size().max(12 << 10), "{resident}");
        a.send(LINK, &body);
        assert_eq!(b.receive(), body);
    });
}

#[test]
fn a_turn_ends_at_the_frames_or_the_bytes_that_all_transports_agree_on() {
    let _watchdog = watchdog();
    use tagwire_transport::internal::{TURN_BYTES, TURN_FRAMES};
    for (len, turn) in [(256, TURN_FRAMES), (16 << 10, TURN_BYTES / (16 << 10))] {
        let (mut a, mut b, _) = pair();
        while a.try_send(LINK, &vec![0; len]) == Sent::Gone {}
        b.progress();
        assert_eq!(b.inbox.frames.len(), turn);
    }
}

#[test]
fn naps_lengthen_until_the_peer_acknowledges_the_parking() {
    let _watchdog = watchdog();
    let (mut a, mut b, _) = pair();
    assert_eq!(b.shm().arm(), Sleep::UntilWoken);
    (0..8).for_each(|_| a.send(LINK, b"busy"));
    while b.progress() {}
    let mut naps = 0;
    loop {
        let Sleep::AtMost(nap) = b.shm().arm() else { panic!("a busy link needs a timed sleep") };
        if nap >= Duration::from_millis(100) {
            break;
        }
        std::thread::sleep(nap);
        naps += 1;
    }
    assert!(naps <= 8, "{naps}");
    a.shm().tick();
    assert_eq!(b.shm().arm(), Sleep::UntilWoken);
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_that_drops_the_transport_harms_nothing() {
    let _watchdog = watchdog();
    if !can_attach() {
        return;
    }
    ranks(1, |_| {
        let ((mut a, mut b, _), into) = (pair(), zeroes(MIB));
        a.send_offer(patterned(MIB, 1));
        b.start_pull(into);
        // SAFETY: the child only drops the nodes and exits.
        let Some(child) = Pid::from_raw(unsafe { libc::fork() }) else {
            drop((a, b));
            // SAFETY: `_exit` runs none of the parent's handlers.
            unsafe { libc::_exit(0) }
        };
        let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
        assert!(b.finish_pull());
        check(&into.view().to_vec(), 1);
        a.shm().close(LINK);
        b.until(|b| !b.inbox.ended.is_empty());
    });
}

fn pass(through: impl AsFd, descriptor: impl AsFd) {
    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
    let passed = [descriptor.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&passed)));
    sendmsg(through, &[IoSlice::new(&[0])], &mut control, SendFlags::empty()).unwrap();
}

#[test]
fn death_is_noticed_while_the_lifeline_stays_open() {
    let _watchdog = watchdog();
    ranks(2, |rank| {
        let mut node = Node::new();
        let socket = rank.stream_to(1 - rank.index());
        let keeper = rank.stream_to(1 - rank.index());
        if rank.index() == 1 {
            // A descriptor in flight stays open, like one that a child has inherited.
            pass(&keeper, &socket);
        }
        node.node.connect(LINK, socket).unwrap();
        if rank.index() == 1 {
            node.send(LINK, b"last words");
            rank.die();
        }
        node.until(|node| !node.inbox.ended.is_empty());
        assert_eq!(node.inbox.ended, [(LINK, LinkError::Ended)]);
        assert_eq!(node.receive(), b"last words");
    });
}
