//! Tests under the rig that need to reach inside a link.

use std::cell::Cell;
use std::os::unix::net::UnixStream;

use tagwire_testkit::{Ranks, watchdog};
use tagwire_transport::conformance::{Case, End};
use tagwire_transport::{
    Descriptor, Header, Inbox, Lifeline, LinkError, LinkId, Poller, Standalone,
};
use zerocopy::IntoBytes;

use super::Link;
use crate::greeting::Route;
use crate::hub::{Hub, Mailbox, Packet, Shared};
use crate::wire::{Ask, Kind, MAX_NOTE, Tag};
use crate::{Api, Config, Psm};

thread_local! {
    pub(super) static FORCED_ROUTE: Cell<Option<Route>> = const { Cell::new(None) };
}

/// The rules for an adapter (sends that finish later, large pieces, settling by credit) run here
/// over the library's own rendezvous in shared memory.
fn run_as_if_on_an_adapter(case: Case<Psm>) {
    let _watchdog = watchdog();
    Ranks::new(2).may_die(1).env_all("PSM2_KASSIST_MODE", "none").run(|rank| {
        FORCED_ROUTE.set(Some(Route::Adapter));
        let (side, other) = (rank.index(), 1 - rank.index());
        let node = Standalone::new(|watcher| Psm::new(watcher, Api::Psm2, Config::default()));
        let control = rank.stream_to(other);
        case(End::new(side, node.unwrap(), control, || rank.stream_to(other).into()).offering());
    });
}

mod adapter_rules {
    tagwire_transport::conformance_tests!(
        #[ignore = "needs rigs/psm2-nohw"]
        super::run_as_if_on_an_adapter
    );
}

fn packet(kind: Kind, credits: u8, sequence: u8, bytes: &[u8]) -> Packet {
    let tag = Tag { kind, credits, sequence, channel: 0 }.encode();
    Packet { link: LinkId(0), tag, bytes: bytes.to_vec() }
}

fn frame(sequence: u8) -> Packet {
    let header = Header { word: sequence.into(), ..Header::default() };
    packet(Kind::Single, 0, sequence, header.as_bytes())
}

/// What a link to this process reports when it gets `packets`.
fn outcome(packets: impl IntoIterator<Item = Packet>) -> Inbox {
    outcome_of(|_, _, _| packets.into_iter().collect())
}

/// The same for notes with these sequence numbers and lengths, which go through the library.
fn outcome_of_notes(notes: impl IntoIterator<Item = (u8, usize)>) -> Inbox {
    outcome_of(|hub, mailbox, link| {
        for (sequence, len) in notes {
            let tag = Tag { kind: Kind::Single, credits: 0, sequence, channel: link.hello.channel };
            let header = Header { word: sequence.into(), ..Header::default() };
            let (to, body) = (link.address.unwrap(), vec![sequence; len]);
            hub.send_note(to, tag.encode(), header, body[..].into()).unwrap();
        }
        let mut packets = Vec::new();
        hub.pump_into(Some((mailbox, &mut packets)));
        packets
    })
}

fn outcome_of(packets: impl FnOnce(&mut Hub, &Mailbox, &Link) -> Vec<Packet>) -> Inbox {
    let shared = Shared::get(Api::Psm2).unwrap();
    let mailbox = shared.lock().open_mailbox();
    let mut link = Link::new(shared, &mailbox, LinkId(0)).unwrap();
    link.join(shared, link.hello).unwrap();
    let ((socket, _far_end), poller) = (UnixStream::pair().unwrap(), Poller::new().unwrap());
    let timeout = Config::default().peer_timeout;
    let lifeline = Lifeline::new(Descriptor::new(socket), &poller.watcher(0), 0, timeout);
    link.start(shared, lifeline.unwrap()).unwrap();
    let (mut inbox, packets) = (Inbox::default(), packets(&mut shared.lock(), &mailbox, &link));
    packets.into_iter().for_each(|packet| link.receive(packet, &mut inbox, &mut Vec::new()));
    link.report(&mut inbox, true);
    link.close(shared);
    inbox
}

#[test]
#[ignore = "needs rigs/psm2-nohw"]
fn packets_that_complete_out_of_order_are_delivered_in_order() {
    let _watchdog = watchdog();
    let inbox = outcome([2, 4, 1, 0, 3].map(frame));
    assert!(inbox.frames.iter().map(|frame| frame.header.word).eq(0..5));
    assert_eq!(inbox.ended, []);
}

#[test]
#[ignore = "needs rigs/psm2-nohw"]
fn notes_arrive_whole_and_one_that_is_too_long_ends_the_link() {
    let _watchdog = watchdog();
    let inbox = outcome_of_notes((0..32).map(|sequence| (sequence, usize::from(sequence) + 1)));
    let found = inbox.frames.iter().map(|frame| (frame.header.word, frame.body.clone()));
    assert!(found.eq((0..32).map(|it| (it.into(), vec![it; usize::from(it) + 1]))));
    assert_eq!(inbox.ended, []);

    let inbox = outcome_of_notes([(0, 0), (1, MAX_NOTE + 1)]);
    assert!(matches!(inbox.ended[..], [(_, LinkError::Protocol(_))]), "{:?}", inbox.ended);
    assert_eq!(inbox.frames.len(), 1);
}

#[test]
#[ignore = "needs rigs/psm2-nohw"]
fn malformed_packets_end_the_link() {
    let _watchdog = watchdog();
    let ask = |len| packet(Kind::Ask, 0, 0, Ask { offer: 1, len, offset: 0, tag: 0 }.as_bytes());
    for packets in [
        vec![Packet { tag: 0, ..frame(0) }],
        vec![packet(Kind::Single, 0, 0, &[0; 15])],
        vec![packet(Kind::Batch, 0, 0, &[0xff; 40])],
        vec![packet(Kind::Credit, 1, 0, &[])],
        vec![packet(Kind::Ask, 0, 0, &[0; 23])],
        vec![ask(0)],
        vec![ask(u32::MAX)],
        (1..=7).map(ask).collect(),
        (0..33).map(frame).collect(),
        (1..34).map(frame).collect(),
    ] {
        let ended = outcome(packets).ended;
        assert!(matches!(ended[..], [(_, LinkError::Protocol(_))]), "{ended:?}");
    }
}
