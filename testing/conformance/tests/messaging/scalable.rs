//! One address for several contexts.

use tagwire::{Address, RecvOptions, Worker};
use tagwire_conformance::on_pairs;
use tagwire_testkit::pattern;

use crate::{LONG, TAG};

const CONTEXTS: usize = 3;

#[test]
fn each_context_is_reached_by_its_index_and_driven_by_its_own_thread() {
    on_pairs(
        |a, _| {
            let address = Address::from_bytes(&a.hear()).unwrap();
            assert_eq!((address.contexts(), address.context(CONTEXTS)), (CONTEXTS, None));
            for index in 0..CONTEXTS {
                let peer = a.insert(&address.context(index).unwrap()).unwrap();
                for len in [8, LONG] {
                    a.send(peer, TAG, &pattern(len, index as u64)).unwrap();
                }
                let mut answer = [9usize];
                a.recv((peer, TAG), &mut answer).unwrap();
                assert_eq!(answer, [index]);
            }
        },
        |b, _| {
            let contexts = b.builder().open_contexts(CONTEXTS).unwrap();
            b.tell(&contexts[0].address().unwrap().to_bytes());
            // The later contexts sleep in their receives while the earlier ones work.
            std::thread::scope(|threads| {
                for (index, mut context) in contexts.into_iter().enumerate() {
                    threads.spawn(move || {
                        let [_, source] = [8, LONG].map(|len| {
                            let (status, bytes) = context.recv_vec(TAG, len).unwrap();
                            assert!(bytes == pattern(len, index as u64));
                            status.source
                        });
                        context.send(source, TAG, &[index]).unwrap();
                        context.close().unwrap();
                    });
                }
            });
        },
    );
}

#[test]
fn a_context_that_nobody_drives_holds_up_no_other() {
    on_pairs(
        |a, _| {
            let address = Address::from_bytes(&a.hear()).unwrap();
            let [idle, driven] = [0, 1].map(|it| a.insert(&address.context(it).unwrap()).unwrap());
            a.post_send(idle, TAG, vec![0u8]).unwrap();
            a.send(driven, TAG, &[1u8]).unwrap();
            a.assert_quiet();
            a.meet();
            let _sent = a.success();
        },
        |b, _| {
            let mut contexts = b.builder().open_contexts(2).unwrap();
            b.tell(&contexts[0].address().unwrap().to_bytes());
            assert_eq!(contexts[1].recv_vec(TAG, 1).unwrap().1, [1]);
            contexts.pop().unwrap().close().unwrap();
            b.meet();
            assert_eq!(contexts[0].recv_vec(TAG, 1).unwrap().1, [0]);
        },
    );
}

#[test]
fn contexts_in_one_worker_have_their_own_queues() {
    on_pairs(
        |a, _| {
            let address = Address::from_bytes(&a.hear()).unwrap();
            for index in (0..CONTEXTS).rev() {
                let peer = a.insert(&address.context(index).unwrap()).unwrap();
                a.send(peer, TAG, &[index]).unwrap();
            }
        },
        |b, _| {
            let mut worker = Worker::new().unwrap();
            let queues = [(); CONTEXTS].map(|()| (worker.open_queue(), worker.open_queue()));
            let ids = b.builder().open_contexts_in(&mut worker, &queues).unwrap();
            for &id in &ids {
                worker
                    .endpoint(id)
                    .unwrap()
                    .post_recv(RecvOptions::any_tag(), vec![9usize])
                    .unwrap();
            }
            b.tell(&worker.endpoint(ids[0]).unwrap().address().unwrap().to_bytes());
            for (index, (_, receives)) in queues.into_iter().enumerate() {
                assert_eq!(worker.wait_queue(receives, None).unwrap().values(), Ok(&[index][..]));
            }
        },
    );
}
