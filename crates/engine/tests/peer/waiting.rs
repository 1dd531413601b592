//! Messages that wait, and the rarer ways to take them.

use tagwire_engine::internal::{Habits, Sought};
use tagwire_engine::{Target, Wanted};

use crate::rig::{ANY, Rig, frame, memory};

#[test]
fn a_receive_of_whole_messages_with_no_room_takes_one_that_waits_at_its_sender() {
    let _watchdog = tagwire_testkit::watchdog();
    let targets = [|| Target::Discard, || Target::Memory(memory(&[]).into())];
    for (target, is_directed) in targets.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut rig = Rig::new();
        let peer = rig.peer();
        rig.arrive(peer, frame(2, 2, 1, 0, &[1, 2 << 20, 0, 0]));
        let wanted = Wanted { source: is_directed.then_some(peer), ..ANY };
        let (sought, report) = (Sought::Matching(wanted, None), rig.conduct().report);
        let whole = (target(), Habits { only_whole: true, drops_message: false });
        rig.engine.recv_with(&mut rig.wire, rig.endpoint, sought, whole, report).unwrap();
        rig.sent(peer);
        assert_eq!(rig.entries().len(), 1);
        assert_eq!(rig.engine.usage(rig.endpoint).unwrap().envelopes, 0);
    }
}

#[test]
fn a_message_that_is_put_back_after_its_senders_removal_can_be_dropped() {
    let _watchdog = tagwire_testkit::watchdog();
    for channel in [tagwire_engine::Channel::Tagged, tagwire_engine::Channel::Private] {
        let mut rig = Rig::new();
        let (peer, report) = (rig.peer(), rig.conduct().report);
        let (wanted, target) =
            (Wanted { channel, ..ANY }, Target::Retractable(memory(&[0; 8]).into()));
        let receive =
            rig.engine.recv_into(&mut rig.wire, rig.endpoint, wanted, target, report, None);
        rig.arrive(peer, frame(1, 0, channel as u16, 0, &[7]));
        rig.engine.remove_peer(&mut rig.wire, peer);
        rig.engine.retract(&mut rig.wire, receive.unwrap());
        assert_eq!(rig.engine.discard_from(&mut rig.wire, rig.endpoint, peer), Ok(1));
        assert_eq!(rig.engine.peek(rig.endpoint, wanted), Ok(None));
    }
}
