//! What memory that is not pinned costs in registrations, as the wrapped library counts them.

use tagwire_testkit::{pattern, watchdog};
use tagwire_transport::internal::{OneSided, Rights};
use tagwire_transport::{PullId, Transport};

use crate::raw::lend;
use crate::support::{Both, LINK, MIB, by_default};
use crate::wrapped::{Call, Pretence, calls, pretend};

#[test]
#[ignore = "needs an RDMA device"]
fn below_the_threshold_nothing_is_registered_for_a_transfer() {
    let _watchdog = watchdog();
    pretend(Pretence::default());
    let mut both = Both::linked(by_default);
    let (source, window) = (lend(&pattern(4 * MIB, 1)), lend(&vec![0; MIB]));
    assert_eq!(both.a.verbs().offer(LINK, source.view().skip(1)), None);

    let _pin = both.a.verbs().pin(source).unwrap();
    let (_exposed, key) =
        both.a.verbs().expose(window, Rights { read: true, write: true }).unwrap();
    // The first makes the buffers that the data passes through.
    both.transfer(source.take(MIB / 2), lend(&vec![0; MIB / 2]));
    calls();
    for len in [32 << 10, 300_001, MIB] {
        both.transfer(source.skip(3).take(len), lend(&vec![0; len]));
        let (from, back) = (lend(&pattern(len, 2)), lend(&vec![0; len]));
        for local in [OneSided::Write(from.view()), OneSided::Read(back)] {
            assert!(both.b.verbs().access(LINK, PullId(7), (key, MIB - len), local));
            assert_eq!(both.next_pull(), (PullId(7), true));
        }
        assert!(back.view().to_vec() == pattern(len, 2));
    }
    assert!(!calls().iter().any(|call| matches!(call, Call::Register { .. })));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_long_pull_registers_each_piece_while_those_before_it_move() {
    const LEN: usize = 10 * MIB + 5;
    let _watchdog = watchdog();
    pretend(Pretence::default());
    let mut both = Both::linked(by_default);
    let (source, into) = (lend(&pattern(LEN, 1)), lend(&vec![0; LEN]));
    calls();
    both.transfer(source, into);

    let step = |call| match call {
        Call::Register { len: LEN, .. } => Some('O'),
        Call::Deregister { len: LEN } => Some('o'),
        Call::Register { len, .. } if len == 2 * MIB || len == 5 => Some('P'),
        Call::Deregister { .. } => Some('p'),
        Call::Read { len } if len != 4 => Some('>'),
        _ => None,
    };
    // The offer; four pieces, each posted before the next is registered; the rest as those end.
    let steps = String::from_iter(calls().into_iter().filter_map(step));
    assert!(steps.starts_with("OP>P>P>P>p") && steps.ends_with("po"), "{steps}");
    assert_eq!([steps.matches("P>").count(), steps.matches('p').count()], [6, 6], "{steps}");
}
