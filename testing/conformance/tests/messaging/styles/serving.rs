//! What a server needs of a shared endpoint: timeouts, probes, injects, counters and closing.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future::{block_on, poll_once, zip};
use tagwire::{
    Access, Address, AtomicOp, Builder, Counted, ErrorKind, Key, Level, RecvOptions, Rejected,
    RemoteKey, RmaOptions, SendOptions, SharedEndpoint, Tag, TransportKind, Untagged,
};
use tagwire_testkit::{check, pattern, ranks};

use super::{SIZES, on_shared, on_shared_with, until, with_members};

const BRIEF: Duration = Duration::from_millis(20);

#[track_caller]
fn assert_timed_out<T>(future: impl Future<Output = Result<T, Rejected>>, len: usize) {
    let started = Instant::now();
    let Err(mut late) = block_on(future) else { panic!("it did not time out") };
    assert!(started.elapsed() >= BRIEF);
    assert_eq!(late.error().kind(), ErrorKind::TimedOut);
    assert_eq!(late.take_buffer().unwrap().len(), len);
}

#[test]
fn futures_time_out_and_give_their_buffers_back_while_the_peer_is_stopped() {
    on_shared(2, |member| {
        let ((other, _), keys) = (member.next_and_previous(), member.expose(1 << 19).1);
        member.connect(other, None).unwrap();
        member.rank.barrier();
        if member.index() == 1 {
            return member.send(other, Tag(2), &member.recv_vec(Tag(2), 8).unwrap().1).unwrap();
        }
        member.rank.stop(1);
        let send = SendOptions::tagged(Tag(1)).level(Level::Matched).timeout(BRIEF);
        let (recv, at) = (RecvOptions::tagged(Tag(1)).timeout(BRIEF), RmaOptions::new(keys[1], 0));
        for len in [8, 3 << 20] {
            assert_timed_out(member.send_async(other, send, vec![1u8; len]), len);
            assert_timed_out(
                member.send_vectored_async(other, send, [vec![1u8; len], vec![2]]),
                len,
            );
            assert_timed_out(member.recv_async(recv, vec![0u8; len]), len);
            assert_timed_out(member.write_async(other, at.timeout(BRIEF), vec![1u8; len]), len);
            assert_timed_out(member.read_async(other, at.timeout(BRIEF), vec![0u8; len]), len);
        }
        let errors = [
            block_on(member.recv_vec_async(recv, 8)).unwrap_err(),
            block_on(member.fetch_add_async(other, at.timeout(BRIEF), 1u64)).unwrap_err(),
        ];
        assert_eq!(errors.map(|error| error.kind()), [ErrorKind::TimedOut; 2]);
        member.rank.resume(1);

        member.send(other, Tag(2), b"works").unwrap();
        assert_eq!(block_on(member.recv_vec_async(Tag(2), 8)).unwrap().1, b"works");
    });
}

#[test]
fn receives_that_time_out_at_any_moment_lose_no_message() {
    on_shared(2, |member| {
        let (other, _) = member.next_and_previous();
        let mut patience = pattern(101, 1).into_iter().cycle();
        for (len, seed) in SIZES.into_iter().cycle().zip(0..15) {
            if member.index() == 1 {
                member.send(other, Tag(1), &pattern(len, seed)).unwrap();
                continue;
            }
            let mut buffer = tagwire::Buffer::from(vec![0u8; len]);
            let (status, buffer) = loop {
                let timeout = Duration::from_micros(patience.next().unwrap().into());
                match block_on(
                    member.recv_async(RecvOptions::tagged(Tag(1)).timeout(timeout), buffer),
                ) {
                    Ok(received) => break received,
                    Err(mut late) => {
                        assert_eq!(late.error().kind(), ErrorKind::TimedOut);
                        buffer = late.take_buffer().unwrap();
                    }
                }
            };
            assert_eq!(status.len, len);
            check(buffer.as_bytes(), seed);
        }
    });
}

#[test]
fn a_short_timeout_is_not_held_up_by_longer_ones() {
    on_shared(1, |member| {
        let within = |timeout| RecvOptions::tagged(Tag(1)).timeout(timeout);
        let patient = [Duration::from_secs(3600), Duration::MAX];
        let mut patient = patient.map(|it| Box::pin(member.recv_vec_async(within(it), 8)));
        for _ in 0..3 {
            patient.iter_mut().for_each(|it| assert!(block_on(poll_once(it)).is_none()));
            std::thread::sleep(BRIEF);
        }
        assert_timed_out(member.recv_async(within(BRIEF), vec![0u8]), 1);
        assert_eq!(member.pending().len(), 2);
    });
}

#[test]
fn tasks_connect_probe_inject_discard_and_count() {
    on_shared(2, |member| {
        let ((other, _), (region, keys)) = (member.next_and_previous(), member.expose(2));
        let (key, writes) = (keys[1 - member.index()], member.open_counter().unwrap());
        let received = member.open_counter().unwrap();
        member.bind_region_counter(region, writes).unwrap();
        member.bind_counter(Counted::Recv, received).unwrap();
        let waiting = |tag| RecvOptions::tagged(Tag(tag)).timeout(Duration::MAX);
        assert!(block_on(member.claim_async(waiting(1).timeout(BRIEF))).unwrap().is_none());
        member.rank.barrier();
        block_on(async {
            member.connect_async(other, None).await.unwrap();
            let parts = [b"head".to_vec(), vec![], b"body".to_vec()];
            let sent = member.send_vectored_async(other, Tag(1), parts.clone());
            let (claim, sent) = zip(member.claim_async(waiting(1)), sent).await;
            assert!(sent.unwrap().iter().map(|it| it.as_bytes()).eq(&parts));
            assert_eq!(member.peek_async(Tag(1)).await, Ok(None));
            assert_eq!(
                member.recv_vec_async(claim.unwrap().unwrap(), 8).await.unwrap().1,
                b"headbody"
            );
            assert_eq!(member.wait_counter_async(received, 1, None).await.unwrap().value, 1);

            member.inject(other, Tag(2), b"unwanted").unwrap();
            let status = member.peek_async(waiting(2)).await.unwrap();
            assert_eq!((member.discard(Tag(2)), member.discard(Tag(2))), (Ok(status), Ok(None)));

            member.inject_write(other, key, &[5u64]).unwrap();
            member.inject_atomic(other, (key, 8), AtomicOp::Sum, &[6u64]).unwrap();
            member.wait_counter_async(writes, 2, None).await.unwrap();
            let late = member.wait_counter_async(writes, 3, BRIEF).await.unwrap_err();
            assert_eq!(late.kind(), ErrorKind::TimedOut);
        });
        let mut words = [0u64; 2];
        member.read_region(region, 0, &mut words).unwrap();
        assert_eq!(words, [5, 6]);

        let chosen = RemoteKey::from_bits(42);
        member.register_with_key(vec![1u8], Access::READ, chosen).unwrap();
        let mut taken = member.register_with_key(vec![2u8], Access::READ, chosen).unwrap_err();
        assert_eq!(taken.take_buffer().unwrap().as_bytes(), [2]);
    });
}

#[test]
fn a_multi_receive_shows_each_message_in_place_and_gives_its_buffer_back() {
    const COUNT: u64 = 200;
    let len_of = |n: u64| if n % 50 == 7 { 1_200_000 } else { n as usize * 13 };
    on_shared(2, |member| {
        let (other, _) = member.next_and_previous();
        if member.index() == 1 {
            return (0..COUNT)
                .for_each(|n| member.send(other, Untagged, &pattern(len_of(n), n)).unwrap());
        }
        let (mut buffer, mut next) = (tagwire::Buffer::from(vec![0u8; 2 << 20]), 0);
        let memory = buffer.as_bytes().as_ptr_range();
        while next < COUNT {
            let mut messages = member.multi_recv(Untagged, buffer, 100).unwrap();
            while let Some((status, bytes)) = block_on(messages.recv_async()).unwrap() {
                assert_eq!((status.source, bytes.len()), (other, len_of(next)));
                assert!(memory.contains(&bytes.as_ptr()));
                check(bytes, next);
                next += 1;
                if next == COUNT {
                    assert_eq!(messages.recv(BRIEF).unwrap_err().kind(), ErrorKind::TimedOut);
                    assert!(messages.take_buffer().is_none());
                    messages.cancel().unwrap();
                }
            }
            buffer = messages.take_buffer().unwrap();
        }

        drop(member.multi_recv(Untagged, buffer, 100).unwrap());
        assert_eq!(member.pending().len(), 0);
        let mut refused = member.multi_recv(Untagged, Arc::<[u8]>::from([1, 2]), 1).unwrap_err();
        assert_eq!(refused.take_buffer().unwrap().len(), 2);
    });
}

#[test]
fn closing_in_a_task_delivers_while_other_tasks_run() {
    let patient = |builder: Builder| builder.close_timeout(Duration::from_secs(90));
    with_members(3, patient, |member| {
        let (endpoint, root) = (&member.endpoint, member.peers[0]);
        if member.index() > 0 {
            member.rank.hear(0);
            check(&endpoint.recv_vec(Tag(1), 3 << 20).unwrap().1, 1);
            let event = endpoint.wait_event(None).unwrap();
            return assert_eq!((event.peer, event.cause.kind()), (root, ErrorKind::PeerClosed));
        }
        for &peer in &member.peers[1..] {
            endpoint.send_then(peer, Tag(1), pattern(3 << 20, 1), |_, _| {}).unwrap();
        }
        let mut removal = pin!(endpoint.remove_async(member.peers[1]));
        assert!(block_on(poll_once(&mut removal)).is_none());
        member.rank.tell(1, b"receive");
        assert_eq!(block_on(removal), Ok(()));
        assert!(!endpoint.peers().contains(&member.peers[1]));

        let mut close = pin!(endpoint.close_async());
        assert!(block_on(poll_once(&mut close)).is_none());
        member.rank.tell(2, b"receive");
        let (closed, left) = block_on(zip(close, endpoint.recv_vec_async(Tag(2), 8)));
        assert_eq!((closed, left.unwrap_err().kind()), (Ok(()), ErrorKind::Aborted));
        assert_eq!(block_on(endpoint.close_async()), Ok(()));
    });
}

#[test]
fn closing_in_a_task_gives_up_on_a_peer_that_takes_nothing() {
    on_shared_with(
        2,
        |builder| builder.close_timeout(BRIEF),
        |member| {
            let (other, _) = member.next_and_previous();
            member.connect(other, None).unwrap();
            if member.index() == 0 {
                member.send_then(other, Tag(1), vec![0u8; 3 << 20], |_, _| {}).unwrap();
                let error = block_on(member.close_async()).unwrap_err();
                assert_eq!((error.kind(), error.peer()), (ErrorKind::TimedOut, Some(other)));
            }
        },
    );
}

#[test]
fn ended_peers_pile_up_neither_at_a_server_nor_at_a_client_of_one_that_restarts() {
    const LIVES: usize = 300;
    ranks(1, |_| {
        let builder = Builder::new().transports(TransportKind::Tcp).interfaces("127.0.0.1");
        let builder = builder.key(Key::from_bytes(&pattern(32, 1)).unwrap());
        let open = |builder: Builder| SharedEndpoint::new(builder.open().unwrap()).unwrap();
        let serve = |at: &Address| open(builder.clone().listen(at.clone()));
        let any_port = "127.0.0.1:0".parse().unwrap();
        let (server, client) = (serve(&any_port), open(builder.clone()));
        let (steady, mut restarting) = (server.service_address().unwrap().unwrap(), any_port);
        for _ in 0..LIVES {
            let brief = serve(&restarting);
            restarting = brief.service_address().unwrap().unwrap();
            let peer = client.insert(&restarting).unwrap();
            client.connect(peer, None).unwrap();
            brief.connect(brief.insert(&steady).unwrap(), None).unwrap();
            drop(brief);
            assert_eq!(client.wait_event(None).unwrap().peer, peer);
        }
        assert!(client.peers().len() <= 257, "{}", client.peers().len());
        until(|| server.peers().len() <= 256);
    });
}

#[test]
fn the_owner_of_a_dropped_futures_buffer_may_use_the_endpoint_as_it_goes() {
    struct Arena(Vec<u8>, SharedEndpoint, tagwire::Peer);
    impl AsRef<[u8]> for Arena {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Arena {
        fn drop(&mut self) {
            self.1.inject(self.2, Tag(2), b"freed").unwrap();
        }
    }
    on_shared(1, |member| {
        let own = member.peers[0];
        let arena = || tagwire::Buffer::from_owner(Arena(vec![1], member.endpoint.clone(), own));
        let region = member.register(arena(), Access::READ).unwrap();
        let key = member.key(region).unwrap();
        let mut byte = [0u8];
        member.read(own, key, &mut byte).unwrap();
        assert_eq!(byte, [1]);

        let gate = member.open_counter().unwrap();
        let held = SendOptions::tagged(Tag(1)).after(gate, 1);
        assert!(block_on(poll_once(member.send_async(own, held, arena()))).is_none());
        assert!(block_on(poll_once(member.send_vectored_async(own, held, [arena()]))).is_none());
        let held = RmaOptions::new(key, 0).after(gate, 1);
        assert!(block_on(poll_once(member.write_async(own, held, arena()))).is_none());
        drop(member.deregister(region).unwrap());
        (0..4).for_each(|_| assert_eq!(member.recv_vec(Tag(2), 8).unwrap().1, b"freed"));
    });
}

/// The first poll leaves each receive on the short path, and the next one's makes it retractable.
#[test]
fn receive_futures_match_in_the_order_of_their_first_polls_and_dropped_ones_lose_nothing() {
    on_shared(2, |member| {
        let (other, _) = member.next_and_previous();
        let receive = |_| Box::pin(member.endpoint.recv_async(Tag(1), vec![0u64]));
        let mut receives = Vec::from_iter((0..6).map(receive));
        receives.iter_mut().for_each(|it| assert!(block_on(poll_once(it)).is_none()));
        member.rank.barrier();
        let matched = SendOptions::tagged(Tag(1)).level(Level::Matched);
        (0..6u64).for_each(|n| member.endpoint.send(other, matched, &[n]).unwrap());
        member.rank.barrier();

        let value = |got: Result<(_, tagwire::Buffer), Rejected>| {
            got.unwrap().1.as_slice::<u64>().unwrap()[0]
        };
        for (n, receive) in receives.into_iter().enumerate().rev().filter(|(n, _)| n % 2 == 0) {
            assert_eq!(value(block_on(receive)), n as u64);
        }
        assert_eq!([(); 3].map(|()| value(block_on(receive(0)))), [1, 3, 5]);
    });
}
