//! Strided messages on a shared endpoint.

use futures_lite::future::{block_on, poll_once, zip};
use tagwire::{ErrorKind, RecvOptions, Strided};

use super::on_shared;
use crate::{BRIEFLY, TAG, fails};

#[test]
fn strided_messages_pass_between_threads_and_futures() {
    on_shared(3, |member| {
        let (next, previous) = member.next_and_previous();
        for count in [5, 20_000, 150_000] {
            let (even, sent) = (Strided::new(count, 1, 2), Vec::from_iter(0..2 * count as u64));
            let (odd, blank) = (even.at(1), vec![0u64; 2 * count]);
            let expected = Vec::from_iter(sent.iter().map(|it| it % 2 * (it & !1)));

            let (endpoint, mut got) = (&member.endpoint, blank.clone());
            std::thread::scope(|threads| {
                threads.spawn(|| endpoint.send_strided(next, TAG, &sent, even).unwrap());
                endpoint.recv_strided((previous, TAG), &mut got, odd).unwrap();
            });
            assert!(got == expected);

            let (gone, came) = block_on(zip(
                member.send_strided_async(next, TAG, sent, even),
                member.recv_strided_async((previous, TAG), blank, odd),
            ));
            let (status, buffer) = came.unwrap();
            assert_eq!((gone.unwrap().len(), status.len), (16 * count, 8 * count));
            assert!(buffer.into_vec::<u64>().unwrap() == expected);
        }
    });
}

#[test]
fn a_strided_future_that_fails_or_is_dropped_loses_nothing() {
    on_shared(2, |member| {
        let (peer, even) = (member.next_and_previous().0, Strided::<u8>::new(2, 1, 2));
        let hasty = RecvOptions::tagged(TAG).timeout(BRIEFLY);
        let mut late = block_on(member.recv_strided_async(hasty, vec![9u8; 3], even)).unwrap_err();
        assert_eq!(late.error().kind(), ErrorKind::TimedOut);
        assert_eq!(late.take_buffer().unwrap().as_bytes(), [9; 3]);
        fails(block_on(member.send_strided_async(peer, TAG, b"12", even)), ErrorKind::InvalidInput);

        let mut dropped = Box::pin(member.endpoint.recv_strided_async(TAG, vec![0u8; 3], even));
        assert!(block_on(poll_once(&mut dropped)).is_none());
        member.rank.barrier();
        let matched = tagwire::SendOptions::tagged(TAG).level(tagwire::Level::Delivered);
        block_on(member.send_strided_async(peer, matched, b"123", even)).unwrap();
        member.rank.barrier();
        drop(dropped);
        assert_eq!(member.recv_vec(TAG, 10).unwrap().1, b"13");
    });
}
