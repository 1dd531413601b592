//! Tests under the rig that need to reach inside a link.

use std::cell::Cell;
use std::os::unix::net::UnixStream;

use tagwire_testkit::{Ranks, watchdog};
use tagwire_transport::conformance::{Case, End};
use tagwire_transport::{
    Descriptor, Header, Inbox, Lifeline, LinkError, LinkId, Offer, Poller, PullId, SpanMut,
    Standalone, Transport,
};
use zerocopy::IntoBytes;

use super::Link;
use super::offers::OFFER_MARK;
use crate::greeting::{Hello, Process, Route};
use crate::hub::{Hub, Mailbox, Packet, Shared};
use crate::probe::Devices;
use crate::wire::{Ask, Kind, Tag};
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
        let config = Config::default().direct(true);
        let node = Standalone::new(|watcher| Psm::new(watcher, Api::Psm2, config));
        let control = rank.stream_to(other);
        case(End::new(side, node.unwrap(), control, || rank.stream_to(other).into()).offering());
    });
}

mod adapter_rules {
    tagwire_transport::conformance_tests!(
        #[ignore = "needs testing/rigs/psm2-nohw"]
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

/// The same for active messages with these sequence numbers and lengths, which go through the library.
fn outcome_of_active(messages: impl IntoIterator<Item = (u8, usize)>) -> Inbox {
    let site = &Shared::get(Api::Psm2).unwrap().site;
    outcome_of(|hub, mailbox, link| {
        for (sequence, len) in messages {
            let tag = Tag { kind: Kind::Single, credits: 0, sequence, channel: link.hello.channel };
            let words = [tag.encode(), 0, sequence.into()];
            link.address.unwrap().send_active(site, words, &vec![sequence; len]);
        }
        let mut packets = Vec::new();
        hub.progress_into(Some((mailbox, &mut packets)));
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
#[ignore = "needs testing/rigs/psm2-nohw"]
fn packets_that_complete_out_of_order_are_delivered_in_order() {
    let _watchdog = watchdog();
    let inbox = outcome([2, 4, 1, 0, 3].map(frame));
    assert!(inbox.frames.iter().map(|frame| frame.header.word).eq(0..5));
    assert_eq!(inbox.ended, []);
}

#[test]
#[ignore = "needs testing/rigs/psm2-nohw"]
fn a_first_release_peers_active_messages_arrive_whole_and_one_that_is_too_long_ends_the_link() {
    let _watchdog = watchdog();
    let inbox = outcome_of_active((0..32).map(|sequence| (sequence, usize::from(sequence) + 1)));
    let found = inbox.frames.iter().map(|frame| (frame.header.word, frame.body.clone()));
    assert!(found.eq((0..32).map(|it| (it.into(), vec![it; usize::from(it) + 1]))));
    assert_eq!(inbox.ended, []);

    let inbox = outcome_of_active([(0, 0), (1, 33)]);
    assert!(matches!(inbox.ended[..], [(_, LinkError::Protocol(_))]), "{:?}", inbox.ended);
    assert_eq!(inbox.frames.len(), 1);
}

#[test]
#[ignore = "needs testing/rigs/psm2-nohw"]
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

#[test]
#[ignore = "needs testing/rigs/psm2-nohw"]
fn adapters_on_two_subnets_do_not_join() {
    let _watchdog = watchdog();
    let shared = Shared::get(Api::Psm2).unwrap();
    let mailbox = shared.lock().open_mailbox();
    // The ids that the library makes on an adapter, in each of its formats.
    let second = |subnet: u64, lid: u64| subnet << 48 | lid << 16 | 3 << 8 | 2;
    let first = |lid: u64| 0x3ff_ffff << 32 | lid << 16 | 3 << 8 | 1;
    let hello = |endpoint, host, truescale| {
        Hello::new(Process { endpoint, run: 1, host: [host; 16] }, truescale, Devices(7), 0, 2)
    };
    for (ids, truescale, fault) in [
        ([second(0, 1), second(1, 2)], false, Some("on subnet 0x1")),
        ([second(7, 1), second(7, 2)], false, None),
        ([first(1), first(2)], false, None),
        ([first(1), second(0x3ff, 2)], false, Some("PSM2_ADDR_FMT")),
        ([first(1), second(1, 2)], true, None),
    ] {
        for (ours, theirs) in [(0, 1), (1, 0)] {
            let mut link = Link::new(shared, &mailbox, LinkId(0)).unwrap();
            let own = std::mem::replace(&mut link.hello, hello(ids[ours], 0, truescale));
            (link.hello.channel, link.hello.window) = (own.channel, own.window);
            match (link.join(shared, hello(ids[theirs], 1, truescale)), fault) {
                (Ok(()), None) => assert_eq!(link.route, Route::Adapter),
                (Err(error), Some(fault)) => assert!(error.to_string().contains(fault), "{error}"),
                (outcome, _) => panic!("{ids:x?}: {outcome:?}"),
            }
            link.close(shared);
        }
    }
}

#[test]
#[ignore = "needs testing/rigs/psm2-nohw"]
fn on_an_adapter_the_library_sees_user_memory_only_on_request() {
    let _watchdog = watchdog();
    Ranks::new(2).env_all("PSM2_KASSIST_MODE", "none").run(|rank| {
        let default = Config::default;
        for (route, config, is_direct) in [
            (Route::Adapter, default(), false),
            (Route::Adapter, default().direct(true), true),
            (Route::Adapter, default().direct(true).direct(false), false),
            (Route::SharedMemory, default(), true),
            (Route::SharedMemory, default().direct(false), false),
        ] {
            FORCED_ROUTE.set(Some(route));
            let mut node = Standalone::new(|watcher| Psm::new(watcher, Api::Psm2, config)).unwrap();
            node.connect(LinkId(0), rank.stream_to(1 - rank.index())).unwrap();
            let (psm, memory) = (node.transport(), room(1 << 20));
            assert_eq!(psm.offer(LinkId(0), memory.view()).is_some(), is_direct, "{route:?}");
            // The peer may offer, whatever this end does.
            let offer = Offer([1, 1 << 20, OFFER_MARK]);
            assert_eq!(psm.pull(LinkId(0), PullId(0), offer, memory), is_direct);
            drop(node);
            rank.barrier();
        }
    });
}

#[allow(unsafe_code)]
fn room(len: usize) -> SpanMut {
    // SAFETY: the memory is never freed, and only the span reaches it.
    unsafe { SpanMut::from_raw(vec![0; len].leak().as_mut_ptr(), len) }
}
