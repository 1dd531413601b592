//! A close and a failure are told apart.

use tagwire::{ErrorKind, SendOptions};
use tagwire_testkit::pattern;

use crate::support::{LENGTHS, Node, TAG, assert_carried_by, fails, on_casts};

#[test]
#[ignore = "needs a release's build"]
fn a_close_delivers_what_was_accepted() {
    on_casts(2, |rank, transport, builder| {
        let patient = builder.close_timeout(std::time::Duration::from_secs(100));
        let mut node = Node::join(rank, transport, &patient);
        let other = node.link_up();
        if node.rank.index() == 0 {
            for len in LENGTHS {
                node.post_send(other, SendOptions::tagged(TAG).silent(), pattern(len, 1)).unwrap();
            }
            return node.endpoint.close().unwrap();
        }
        for len in LENGTHS {
            node.expect((other, TAG), len, 1);
        }
        fails(node.recv_vec((other, TAG), 8), ErrorKind::PeerClosed);
        assert_eq!(node.next_event().unwrap().cause.kind(), ErrorKind::PeerClosed);
        assert_carried_by(&node, transport);
    });
}

#[test]
#[ignore = "needs a release's build"]
fn an_abort_fails_the_peer() {
    on_casts(2, |rank, transport, builder| {
        let mut node = Node::join(rank, transport, &builder);
        let other = node.link_up();
        if node.rank.index() == 0 {
            node.abort(other).unwrap();
        } else {
            fails(node.recv_vec((other, TAG), 8), ErrorKind::PeerFailed);
        }
        node.meet();
    });
}
