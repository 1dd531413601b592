//! Sends and receives with callbacks.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::mpsc::{Receiver, channel};

use tagwire::{CallbackId, ErrorKind, Level, Peer, RecvOptions, SendOptions, SharedEndpoint, Tag};
use tagwire_testkit::pattern;

use super::{SIZES, of_threads, on_shared, until, with_members};

type Heard = Result<Vec<u8>, ErrorKind>;

/// Passes on what a persistent receive is called with. The channel ends with the receive.
fn listen(
    endpoint: &SharedEndpoint,
    wanted: impl Into<RecvOptions>,
    limit: usize,
) -> (CallbackId, Receiver<Heard>) {
    let (tell, heard) = channel();
    let id = endpoint.recv_each(wanted, limit, move |_, got| {
        tell.send(got.map(|(_, bytes)| bytes).map_err(|error| error.kind())).unwrap();
        Continue(())
    });
    (id.unwrap(), heard)
}

fn deliver(endpoint: &SharedEndpoint, peer: Peer, tag: Tag, bytes: &[u8]) {
    endpoint.send(peer, SendOptions::tagged(tag).level(Level::Delivered), bytes).unwrap();
}

#[test]
fn a_send_calls_back_with_its_buffer_and_a_persistent_receive_keeps_order() {
    on_shared(3, |member| {
        let (next, previous) = member.next_and_previous();
        let (id, heard) = listen(member, (previous, Tag(1)), 3 << 20);
        let (tell, sent) = channel();
        for (len, seed) in SIZES.into_iter().zip(0..) {
            let (tell, options) = (tell.clone(), SendOptions::tagged(Tag(1)).context(seed));
            let on_sent = move |_: &SharedEndpoint, done| tell.send(done).unwrap();
            member.send_then(next, options, pattern(len, seed), on_sent).unwrap();
        }
        let parts = ["in", "", " parts"].map(String::from);
        let options = SendOptions::tagged(Tag(1)).context(99);
        member
            .send_vectored_then(next, options, parts, move |_, it| tell.send(it).unwrap())
            .unwrap();

        let mut sent: Vec<_> = sent.into_iter().collect();
        sent.sort_by_key(|done| done.context());
        assert_eq!(sent.pop().unwrap().buffers().len(), 3);
        assert_eq!(sent.len(), SIZES.len());
        for (mut done, (len, seed)) in sent.into_iter().zip(SIZES.into_iter().zip(0..)) {
            assert_eq!((done.error(), done.peer(), done.tag()), (None, Some(next), Some(Tag(1))));
            let expected = pattern(len, seed);
            assert!(done.take_buffer().unwrap().into_vec::<u8>().unwrap() == expected);
            assert!(heard.recv().unwrap() == Ok(expected));
        }
        assert_eq!(heard.recv().unwrap(), Ok(b"in parts".to_vec()));
        member.cancel(id).unwrap();
        assert_eq!(Vec::from_iter(heard), [Err(ErrorKind::Cancelled)]);
    });
}

#[test]
fn a_callback_may_post_and_block() {
    on_shared(3, |member| {
        let (_, keys) = member.expose(1);
        let ((next, _), key) = (member.next_and_previous(), keys[(member.index() + 1) % 3]);
        let (tell, finished) = channel();
        let relay = move |endpoint: &SharedEndpoint, got: tagwire::Result<(_, Vec<u8>)>| {
            let hops = got.unwrap().1[0];
            let visits = endpoint.fetch_add(next, key, 1u64).unwrap() + 1;
            let tell = tell.clone();
            let on_sent = move |_: &SharedEndpoint, _| tell.send((visits, hops)).unwrap();
            endpoint.send_then(next, Tag(1), vec![hops + 1], on_sent).unwrap();
            if visits < 10 { Continue(()) } else { Break(()) }
        };
        member.recv_each(Tag(1), 1, relay).unwrap();
        if member.index() == 2 {
            member.send(next, Tag(1), &[0u8]).unwrap();
        }
        let expected = (0..10).map(|lap| (u64::from(lap) + 1, 3 * lap + member.index() as u8));
        assert_eq!(Vec::from_iter(finished), Vec::from_iter(expected));
        if member.index() == 0 {
            assert_eq!(member.recv_vec(Tag(1), 1).unwrap().1, [30], "a break takes no more");
        }
    });
}

#[test]
fn a_cancel_loses_no_message_even_while_its_callback_is_due() {
    on_shared(2, |member| {
        let (other, _) = member.next_and_previous();
        let (release, gate) = channel::<()>();
        member.recv_then(Tag(1), 8, move |_, _| gate.recv().unwrap()).unwrap();
        let (id, heard) = listen(member, Tag(2), 8);
        let (tell, once) = channel();
        let one_shot = member.recv_then(Tag(3), 8, move |_, it| tell.send(it).unwrap()).unwrap();
        for (tag, text) in [(1, "stall"), (2, "first"), (2, "second"), (3, "third")] {
            deliver(member, other, Tag(tag), text.as_bytes());
        }
        member.rank.barrier();

        for id in [id, one_shot, id] {
            member.cancel(id).unwrap();
        }
        for text in ["first", "second", "third"] {
            assert_eq!(member.recv_vec(RecvOptions::any_tag(), 8).unwrap().1, text.as_bytes());
        }
        release.send(()).unwrap();
        assert_eq!(Vec::from_iter(heard), [Err(ErrorKind::Cancelled)]);
        assert_eq!(once.recv().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);

        let (tell, sent) = channel();
        let unwanted = member.send_then(other, Tag(4), vec![0u8; 3 << 20], move |_, done| {
            tell.send(done).unwrap();
        });
        member.cancel(unwanted.unwrap()).unwrap();
        let done = sent.recv().unwrap();
        assert_eq!((done.error().unwrap().kind(), done.buffers().len()), (ErrorKind::Cancelled, 1));
    });
}

#[test]
fn a_panic_ends_only_its_own_callback() {
    on_shared(2, |member| {
        let (other, _) = member.next_and_previous();
        member.recv_each(Tag(1), 8, |_, _| panic!("on purpose")).unwrap();
        member.send_then(other, Tag(1), vec![1u8], |_, _| panic!("on purpose")).unwrap();
        let (id, heard) = listen(member, Tag(2), 8);
        member.send(other, Tag(1), &[2u8]).unwrap();
        member.send(other, Tag(2), &[3u8]).unwrap();
        assert_eq!(heard.recv().unwrap(), Ok(vec![3]));
        assert_eq!(member.recv_vec(Tag(1), 8).unwrap().1, [2]);
        member.cancel(id).unwrap();
        assert_eq!(heard.iter().count(), 1);
        assert_eq!(member.pending().len(), 0);
    });
}

#[test]
fn a_persistent_receive_outlives_a_bad_message_but_not_its_source_or_endpoint() {
    on_shared(3, |member| {
        let root = member.peers[0];
        if member.index() == 1 {
            deliver(member, root, Tag(1), b"far too long");
            deliver(member, root, Tag(1), b"fits");
            member.rank.die();
        } else if member.index() == 2 {
            member.rank.hear(0);
            return member.send(root, Tag(2), b"on").unwrap();
        }
        let (victim, (_, from_any)) = (member.peers[1], listen(member, Tag(2), 4));
        let heard = Vec::from_iter(listen(member, (victim, Tag(1)), 4).1);
        let fits = Ok(b"fits".to_vec());
        assert_eq!(heard, [Err(ErrorKind::Truncated), fits, Err(ErrorKind::PeerFailed)]);
        let mut rejected = member.send_then(victim, Tag(1), vec![1u8], |_, _| {}).unwrap_err();
        assert_eq!(rejected.error().kind(), ErrorKind::PeerFailed);
        assert_eq!(rejected.take_buffer().unwrap().as_bytes(), [1]);

        member.rank.tell(2, b"");
        assert_eq!(from_any.recv().unwrap(), Ok(b"on".to_vec()));
        member.close().unwrap();
        assert_eq!(Vec::from_iter(from_any.try_iter()), [Err(ErrorKind::Aborted)]);
    });
}

#[test]
fn a_callback_may_drop_the_last_handle() {
    with_members(
        2,
        |builder| builder,
        |member| {
            let (other, _) = member.next_and_previous();
            if member.index() == 0 {
                member.rank.hear(1);
                member.send(other, Tag(1), b"end").unwrap();
                assert_eq!(member.wait_event(None).unwrap().cause.kind(), ErrorKind::PeerClosed);
            } else {
                let last = member.endpoint.clone();
                member.recv_then(Tag(1), 8, move |_, _| drop(last)).unwrap();
                until(|| of_threads("tagwire", "comm").len() == 2);
                drop(member.endpoint);
                member.rank.tell(0, b"");
                until(|| of_threads("tagwire", "comm").is_empty());
            }
        },
    );
}
