//! Completion queues, and selective completion.

use std::sync::Arc;

use tagwire::{
    Access, Address, Counted, ErrorKind, OpKind, RecvOptions, RmaOptions, SendOptions, Tag, Worker,
};
use tagwire_conformance::on_pairs;
use tagwire_testkit::pattern;

use crate::{BRIEFLY, LENGTHS, TAG, fails};

#[test]
fn sends_and_receives_can_have_separate_queues() {
    on_pairs(
        |a, _| {
            let mut worker = Worker::new().unwrap();
            let (sends, receives) = (worker.open_queue(), worker.open_queue());
            let id = a.builder().send_queue(sends).recv_queue(receives).open_in(&mut worker);
            let mut endpoint = worker.endpoint(id.unwrap()).unwrap();
            let b = endpoint.insert(&Address::from_bytes(&a.hear()).unwrap()).unwrap();
            endpoint.post_recv(RecvOptions::tagged(TAG).context(u64::MAX), vec![0u8]).unwrap();
            endpoint.post_send(b, SendOptions::tagged(TAG).context(1), vec![5u8]).unwrap();

            let echo = worker.wait_queue(receives, None).unwrap();
            assert_eq!((echo.context(), echo.values()), (u64::MAX, Ok(&[5u8][..])));
            let sent = worker.wait_queue(sends, None).unwrap();
            assert_eq!((sent.kind(), sent.context()), (OpKind::Send, 1));
            fails(worker.wait_queue(sends, BRIEFLY), ErrorKind::TimedOut);
            assert_eq!(worker.queue_len(receives), Ok(0));
        },
        |b, _| {
            let own = b.address().unwrap();
            b.tell(&own.to_bytes());
            let (status, bytes) = b.recv_vec(TAG, 1).unwrap();
            b.send(status.source, TAG, &bytes).unwrap();
        },
    );
}

#[test]
fn several_endpoints_share_one_queue_and_keep_their_own_messages() {
    on_pairs(
        |a, _| {
            let peers = [(); 3].map(|()| {
                let address = Address::from_bytes(&a.hear()).unwrap();
                a.insert(&address).unwrap()
            });
            (0..3).rev().for_each(|index| a.send(peers[index], TAG, &[index as u64]).unwrap());
        },
        |b, _| {
            let mut worker = Worker::new().unwrap();
            let queue = worker.open_queue();
            let ids = [0, 1, 2].map(|index| {
                let id = b.builder().send_queue(queue).open_in(&mut worker).unwrap();
                let mut endpoint = worker.endpoint(id).unwrap();
                endpoint.post_recv(RecvOptions::tagged(TAG).context(index), vec![9u64]).unwrap();
                endpoint.post_recv(Tag(1), vec![0u8]).unwrap();
                b.tell(&endpoint.address().unwrap().to_bytes());
                id
            });
            for _ in ids {
                let done = worker.wait_queue(queue, None).unwrap();
                assert_eq!(done.values(), Ok(&[done.context()][..]));
            }
            for id in ids {
                fails(worker.close_queue(queue), ErrorKind::Busy);
                worker.close_endpoint(id).unwrap();
                fails(worker.pop(queue).unwrap().ok(), ErrorKind::Aborted);
            }
            worker.close_queue(queue).unwrap();
            fails(worker.queue_len(queue), ErrorKind::InvalidInput);
        },
    );
}

#[test]
fn an_unread_queue_loses_nothing_and_keeps_errors_in_their_place() {
    const COUNT: u64 = 3000;
    let is_cut = |number| number % 7 == 3;
    on_pairs(
        |a, b| {
            for number in 0..COUNT {
                a.inject(b, TAG, &[0u8; 2][..1 + usize::from(is_cut(number))]).unwrap();
            }
            a.meet();
        },
        |b, a| {
            for number in 0..COUNT {
                b.post_recv(RecvOptions::tagged(TAG).context(number), vec![0u8]).unwrap();
            }
            b.meet();
            let (queue, mut number) = (b.recv_queue(), 0);
            while number < COUNT {
                assert_eq!(b.queue_len(queue), Ok((COUNT - number) as usize));
                for done in b.read_queue(queue).unwrap().take(64) {
                    assert_eq!((done.context(), done.peer()), (number, Some(a)));
                    assert_eq!(done.error().is_some(), is_cut(number));
                    number += 1;
                }
            }
        },
    );
}

#[test]
fn a_silent_success_has_no_completion_and_drops_its_buffer() {
    const COUNT: u64 = LENGTHS.len() as u64;
    on_pairs(
        |a, b| {
            let (key, done) = (a.hear_key(), a.open_counter());
            for counted in [Counted::Send, Counted::Write, Counted::Read] {
                a.bind_counter(counted, done).unwrap();
            }
            let payloads = LENGTHS.map(|len| Arc::<[u8]>::from(pattern(len, 1)));
            for payload in &payloads {
                a.post_send(b, SendOptions::tagged(TAG).silent(), payload.clone()).unwrap();
            }
            a.post_write(b, RmaOptions::from(key).silent(), payloads[1].clone()).unwrap();
            a.post_read(b, RmaOptions::from(key).silent(), vec![0u8]).unwrap();
            a.wait_counter(done, COUNT + 2, None).unwrap();
            a.assert_quiet();
            assert!(payloads.iter().all(|payload| Arc::strong_count(payload) == 1));
        },
        |b, _| {
            let received = b.open_counter();
            b.bind_counter(Counted::Recv, received).unwrap();
            b.expose(vec![0u8], Access::READ_WRITE);
            for len in LENGTHS {
                b.post_recv(RecvOptions::tagged(TAG).silent(), vec![0u8; len]).unwrap();
            }
            b.wait_counter(received, COUNT, None).unwrap();
        },
    );
}

#[test]
fn an_error_is_never_silent() {
    on_pairs(
        |a, b| {
            a.send(b, TAG, &[1u8, 2]).unwrap();
            let nowhere = RmaOptions::from(tagwire::RemoteKey::from_bits(1)).silent().context(1);
            a.post_write(b, nowhere, vec![3u8]).unwrap();
            let done = a.failure(ErrorKind::UnknownKey);
            assert_eq!((done.context(), done.buffers()[0].as_bytes()), (1, &[3][..]));

            let options = SendOptions::tagged(Tag(1)).silent().context(2);
            let op = a.post_send(b, options, vec![0u8; crate::LONG]).unwrap();
            a.cancel(op).unwrap();
            assert_eq!(a.failure(ErrorKind::Cancelled).context(), 2);
        },
        |b, _| {
            b.post_recv(RecvOptions::tagged(TAG).silent().context(3), vec![0u8]).unwrap();
            let done = b.failure(ErrorKind::Truncated);
            assert_eq!((done.context(), done.buffers()[0].as_bytes()), (3, &[1][..]));
        },
    );
}
