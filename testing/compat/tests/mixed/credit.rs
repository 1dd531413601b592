//! Flow control under small limits, and between distant hosts.

use std::time::Duration;

use tagwire::{Builder, Level, SendOptions, TransportKind};
use tagwire_testkit::{TestHosts, pattern};

use crate::support::{LENGTHS, Node, TAG, nap, on_casts, on_pairs_with, recast};

const ENVELOPES: usize = 64;
const BUDGET: usize = 64 << 10;

#[test]
#[ignore = "needs a release's build"]
fn a_flood_exhausts_its_credit_and_loses_nothing() {
    const COUNT: u64 = 600;
    let len = |number| [8, 100, 5000, 40_000][number as usize % 4];
    on_pairs_with(
        |builder| builder.envelopes(ENVELOPES).budget(BUDGET),
        |a, b| {
            for number in 0..COUNT {
                a.post_send(b, TAG, pattern(len(number), number)).unwrap();
            }
            (0..COUNT).for_each(|_| drop(a.success()));
        },
        |b, _| {
            while b.usage().unwrap().envelopes < ENVELOPES * 3 / 4 {
                nap(b);
            }
            for number in 0..COUNT {
                let usage = b.usage().unwrap();
                assert!(usage.envelopes <= ENVELOPES && usage.bytes <= BUDGET, "{usage:?}");
                b.expect(TAG, len(number), number);
            }
        },
    );
}

#[test]
#[ignore = "needs a release's build"]
fn a_quiet_peer_returns_its_credit_for_a_busy_one() {
    // The quiet peer's first window is half of these, so the busy one needs some of that.
    const FEW: usize = 16;
    const COUNT: u64 = 12;
    const SERVER: usize = 0;
    const QUIET: usize = 1;
    const BUSY: usize = 2;
    on_casts(3, |rank, transport, builder| {
        let mut node = Node::join(rank, transport, &builder.envelopes(FEW).budget(BUDGET));
        let (index, peers) = (node.rank.index(), node.peers.clone());
        // In the second round, the peer that returned its credit has to ask for some again.
        for (sender, count) in [(QUIET, 1), (BUSY, COUNT), (QUIET, COUNT)] {
            for seed in (0..count).filter(|_| index == sender) {
                let delivered = SendOptions::tagged(TAG).level(Level::Delivered);
                node.send(peers[SERVER], delivered, &pattern(8, seed)).unwrap();
            }
            node.meet();
            for seed in (0..count).filter(|_| index == SERVER) {
                node.expect((peers[sender], TAG), 8, seed);
            }
            node.meet();
        }
        node.finish();
    });
}

#[test]
#[ignore = "needs a release's build"]
fn messages_of_every_length_pass_both_ways_between_distant_hosts() {
    let _watchdog = tagwire_testkit::watchdog();
    let hosts = TestHosts::new(2).and_then(|it| it.delayed(1, Duration::from_millis(2)));
    let Some(hosts) = hosts else { return };
    recast(hosts.ranks(), 2, 1).run(|rank| {
        let mut node = Node::join(rank, TransportKind::Tcp, &Builder::new());
        let other = node.link_up();
        // By the second round, today's end has granted more than the release ever does.
        for sender in [0, 1, 0, 1] {
            for len in LENGTHS {
                if node.rank.index() == sender {
                    node.send(other, TAG, &pattern(len, len as u64)).unwrap();
                } else {
                    node.expect(TAG, len, len as u64);
                }
            }
        }
        node.finish();
    });
}
