//! Messages of every size arrive whole.

use tagwire::Tag;
use tagwire_conformance::on_lanes;
use tagwire_testkit::{check, pattern};

#[test]
fn every_size_goes_round_a_ring() {
    on_lanes(3, |node| {
        let (next, previous) =
            (node.peers[(node.index() + 1) % 3], node.peers[(node.index() + 2) % 3]);
        for len in (0..24).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]) {
            let (sent, mut got) = (pattern(len, len as u64), vec![0; len]);
            let status = node.scope(|scope| {
                let received = scope.recv(Tag(1), &mut got)?;
                scope.send(next, Tag(1), &sent)?;
                scope.wait(received).map(|(status, _)| status)
            });
            assert_eq!(status.map(|status| (status.source, status.len)), Ok((previous, len)));
            check(&got, len as u64);
        }
    });
}
