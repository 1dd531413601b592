//! Shared memory beside TCP.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tagwire::{Builder, SendOptions, Tag, TransportKind, Worker};
use tagwire_conformance::Node;

use crate::support::*;

fn either() -> Builder {
    Builder::new().transports([TransportKind::Shm, TransportKind::Tcp]).interfaces("127.0.0.1")
}

#[test]
fn a_file_size_limit_makes_a_link_fall_back_and_is_named() {
    // Too little for the doorbell, and for a link; at the end that dials, and at the other.
    for (limit, limited) in [(1024, 0), (1024, 1), (MIB as u64, 0), (MIB as u64, 1)] {
        on_bare(&[SHM], 2, |rank, _| {
            let before = getrlimit(Resource::Fsize);
            if rank.index() == limited {
                setrlimit(Resource::Fsize, Rlimit { current: Some(limit), ..before }).unwrap();
            }
            let mut node = Node::join(rank, TCP, &Builder::new().interfaces("127.0.0.1"));
            let peer = if node.index() == 0 {
                let other = node.other();
                send_pattern(&mut node, other, 1, 5000);
                other
            } else {
                recv_checked(&mut node, 1, 5000)
            };
            // A rank's output is a file too.
            setrlimit(Resource::Fsize, before).unwrap();
            let info = node.peer_info(peer).unwrap();
            assert!(info.transport.is_some_and(|kind| kind != TransportKind::Shm));
            if node.index() == limited {
                assert_says(format!("{:?}", info.passed_over), &["ulimit -f", &limit.to_string()]);
            }
            node.meet();
        });
    }
}

#[test]
fn senders_that_flood_get_comparable_shares_on_shm_and_tcp() {
    // More TCP senders than are read without the poller.
    const SENDERS: usize = 10;
    on_bare(&[SHM], 1, |_, _| {
        let (mut receiver, mut senders) = (either().open().unwrap(), Worker::new().unwrap());
        let mut links = Vec::new();
        for index in 0..SENDERS {
            let kind = [TransportKind::Shm, TransportKind::Tcp][index % 2];
            let id = either().transports(kind).open_in(&mut senders).unwrap();
            let peer = senders.endpoint(id).unwrap().insert(&receiver.address().unwrap()).unwrap();
            links.push((id, peer));
        }
        for (index, &(id, peer)) in (0..).zip(&links) {
            let options = SendOptions::tagged(Tag(1)).data(index);
            for _ in 0..10_000 {
                senders
                    .endpoint(id)
                    .unwrap()
                    .post_send(peer, options.silent(), vec![0u8; 64])
                    .unwrap();
            }
        }
        (0..SENDERS * 10_000).for_each(|_| _ = receiver.post_recv(Tag(1), vec![0u8; 64]).unwrap());
        // The receiver is the bottleneck: the senders refill their links before each of its turns,
        // and it takes one only when it has no completion left.
        let mut shares = [0; SENDERS];
        while shares.iter().all(|&share| share < 10_000) {
            senders.progress();
            if let Some(done) = receiver.poll() {
                shares[done.data().unwrap() as usize] += 1;
            }
        }
        assert!(shares.iter().all(|&share| share > 10_000 / 3), "{shares:?}");
        for (id, peer) in links {
            senders.endpoint(id).unwrap().abort(peer).unwrap();
        }
    });
}
