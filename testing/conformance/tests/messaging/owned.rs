//! Non-blocking calls on owned buffers.

use std::sync::Arc;

use tagwire::{Buffer, ErrorKind, OpKind, RecvOptions, SendOptions};
use tagwire_conformance::{on_lanes, on_pairs};
use tagwire_testkit::{check, pattern};

use crate::{BRIEFLY, LENGTHS, LONG, TAG, fails};

#[test]
fn each_operation_completes_once_with_its_context_and_its_own_buffer() {
    let collect = |side: &mut tagwire_conformance::Side<'_, '_>, other, kind, starts: &[_]| {
        let mut seen = Vec::new();
        for _ in LENGTHS {
            let mut done = side.success();
            let index = done.context() as usize;
            assert_eq!((done.kind(), done.peer(), done.tag()), (kind, Some(other), Some(TAG)));
            assert_eq!(done.len(), LENGTHS[index]);
            let buffer = done.take_buffer().unwrap().into_vec::<u8>().unwrap();
            assert_eq!(buffer.as_ptr(), starts[index]);
            check(&buffer, index as u64);
            seen.push(index);
        }
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..LENGTHS.len()));
    };
    on_pairs(
        |a, b| {
            let mut starts = Vec::new();
            for (len, index) in LENGTHS.into_iter().zip(0..) {
                let buffer = pattern(len, index);
                starts.push(buffer.as_ptr());
                a.post_send(b, SendOptions::tagged(TAG).context(index), buffer).unwrap();
            }
            collect(a, b, OpKind::Send, &starts);
        },
        |b, a| {
            let mut starts = Vec::new();
            for (len, index) in LENGTHS.into_iter().zip(0..) {
                let buffer = vec![0u8; len];
                starts.push(buffer.as_ptr());
                b.post_recv(RecvOptions::tagged(TAG).context(index), buffer).unwrap();
            }
            collect(b, a, OpKind::Recv, &starts);
        },
    );
}

#[test]
fn a_window_limits_what_is_sent_and_what_is_filled() {
    on_pairs(
        |a, b| {
            let mut buffer = Buffer::from(vec![1u32, 2, 3, 4]);
            buffer.set_window(4..12).unwrap();
            a.post_send(b, TAG, buffer).unwrap();
            assert_eq!(a.success().len(), 8);
        },
        |b, _| {
            let mut buffer = Buffer::from(vec![9u32; 5]);
            buffer.set_window(8..16).unwrap();
            b.post_recv(TAG, buffer).unwrap();
            let whole = b.success().take_buffer().unwrap().into_vec::<u32>().unwrap();
            assert_eq!(whole, [9, 9, 2, 3, 9]);
        },
    );
}

#[test]
fn a_pinned_buffer_serves_many_transfers() {
    on_pairs(
        |a, b| {
            let mut buffer = Buffer::from(vec![0u8; LONG]);
            buffer.pin(a).unwrap();
            for seed in 0..3 {
                tagwire_testkit::fill(buffer.as_mut_slice().unwrap(), seed);
                a.post_send(b, TAG, buffer).unwrap();
                buffer = a.success().take_buffer().unwrap();
            }
        },
        |b, _| (0..3).for_each(|seed| _ = b.expect(TAG, LONG, seed)),
    );
}

#[test]
fn one_shared_payload_goes_to_every_peer_at_once() {
    on_lanes(3, |node| {
        let payload: Arc<[u8]> = pattern(LONG, 3).into();
        if node.index() == 0 {
            for peer in node.peers.clone() {
                node.post_send(peer, TAG, payload.clone()).unwrap();
            }
        }
        assert!(node.recv_vec(TAG, LONG).unwrap().1 == *payload);
        while Arc::strong_count(&payload) > 1 {
            assert_eq!(node.wait(None).unwrap().ok().unwrap().kind(), OpKind::Send);
        }
    });
}

#[test]
fn a_rejected_operation_gives_its_buffer_back_and_has_no_completion() {
    on_pairs(
        |a, b| {
            let timed = SendOptions::tagged(TAG).timeout(BRIEFLY);
            let mut rejected = a.post_send(b, timed, vec![5u16; 3]).unwrap_err();
            assert_eq!(rejected.error().kind(), ErrorKind::InvalidInput);
            assert_eq!(rejected.take_buffer().unwrap().into_vec::<u16>().unwrap(), [5; 3]);

            let read_only: Arc<[u8]> = Arc::new([1, 2]);
            fails(a.post_recv(TAG, read_only.clone()), ErrorKind::InvalidInput);
            assert_eq!(Arc::strong_count(&read_only), 1);
        },
        |_, _| {},
    );
}

#[test]
fn a_completion_shows_its_message_or_says_where_that_is() {
    on_pairs(
        |a, b| (0..6).for_each(|_| a.send(b, TAG, &[1u8, 2, 3, 4]).unwrap()),
        |b, _| {
            let buffer = vec![0u8; 100];
            let start = buffer.as_ptr();
            b.post_recv(TAG, buffer).unwrap();
            let same = b.success().into_vec::<u8>().unwrap();
            assert_eq!((same.as_ptr(), &same[..]), (start, &[1, 2, 3, 4][..]));

            let mut windowed = Buffer::from(vec![0u8; 10]);
            windowed.set_window(3..10).unwrap();
            for buffer in [windowed, vec![0u16; 10].into()] {
                b.post_recv(TAG, buffer).unwrap();
                assert_eq!(b.success().into_vec::<u8>().unwrap(), [1, 2, 3, 4]);
            }

            b.post_recv(TAG, vec![0u8; 4]).unwrap();
            let mut emptied = b.success();
            emptied.take_buffer();
            b.post_recv_vectored(TAG, [vec![0u8; 2], vec![0u8; 10]]).unwrap();
            let vectored = b.success();
            b.post_multi_recv(TAG, vec![0u8; 4], 1).unwrap();
            for elsewhere in [emptied, vectored, b.success()] {
                fails(elsewhere.values::<u8>(), ErrorKind::InvalidInput);
            }
            assert_eq!(b.success().kind(), OpKind::Release);
        },
    );
}
