//! The transport against a plain socket, which may misbehave.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tagwire_testkit::{CountingAllocator, count_allocations, pattern, watchdog};
use tagwire_transport::{
    Descriptor, Frame, Greeting, Header, Inbox, LinkError, LinkId, Pace, Sent, Sink, Standalone,
    Transport, View,
};
use tagwire_transport_tcp::{Config, Tcp};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const LINK: LinkId = LinkId(0);
const HEADER: Header = Header { kind: 1, flags: 2, short: 3, id: 4, word: 5 };
const GOLDEN: &[u8] = b"\x02\0\0\0\x01\x02\x03\0\x04\0\0\0\x05\0\0\0\0\0\0\0hi\0\0\0\0\0\0\0\0\0\0";

fn node() -> Standalone<Tcp> {
    Standalone::new(|watcher| Ok(Tcp::new(watcher, Config::default()))).unwrap()
}

fn greeting(bytes: &[u8]) -> Greeting {
    Greeting { bytes: bytes.to_vec(), descriptors: Vec::new() }
}

/// Starts `link`, and returns its other end.
fn attach(node: &mut Standalone<Tcp>, link: LinkId) -> TcpStream {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    peer.set_nodelay(true).unwrap();
    let (tcp, socket) = (node.transport(), Descriptor::new(listener.accept().unwrap().0));
    assert_eq!(tcp.greet(link, &socket).unwrap().bytes, b"tcp\x01");
    tcp.join(link, greeting(b"tcp\x01")).unwrap();
    tcp.start(link, socket).unwrap();
    peer
}

fn until<S: Sink>(node: &mut Standalone<Tcp>, sink: &mut S, done: impl Fn(&S) -> bool) {
    while !done(sink) {
        node.wait(None).unwrap();
        node.progress(sink).unwrap();
    }
}

/// A frame whose gap varies with its length.
fn encoded(body: &[u8]) -> Vec<u8> {
    let gap = (body.len() + 7) % 16;
    let word = ((body.len() | gap << 28) as u32).to_le_bytes();
    let mut bytes = [&word, &GOLDEN[4..20], &[0; 16][..gap], body].concat();
    bytes.resize(bytes.len().next_multiple_of(16), 0);
    bytes
}

#[test]
fn a_flood_gets_the_turn_that_all_transports_agree_on() {
    let _watchdog = watchdog();
    use tagwire_transport::internal::TURN_FRAMES;
    for len in [0, 8, 100] {
        let (mut node, mut inbox) = (node(), Inbox::default());
        let (mut peer, flood) =
            (attach(&mut node, LINK), encoded(&vec![0; len]).repeat(2 * TURN_FRAMES));
        // The first turn of a flood shows how small its frames are.
        for is_first in [true, false, false] {
            peer.write_all(&flood).unwrap();
            let mut longest = 0;
            while inbox.frames.len() < 2 * TURN_FRAMES {
                let before = inbox.frames.len();
                node.wait(None).unwrap();
                node.progress(&mut inbox).unwrap();
                longest = longest.max(inbox.frames.len() - before);
            }
            assert!(is_first || longest <= TURN_FRAMES + 1, "{longest} frames of {len} bytes");
            inbox.frames.clear();
        }
    }
}

#[test]
fn a_long_body_travels_in_step_with_its_memory() {
    let _watchdog = watchdog();
    let (mut node, memory): (_, &[u8]) = (node(), pattern(20_000, 1).leak());
    let mut peer = attach(&mut node, LINK);
    for (offset, len) in (0..16).flat_map(|offset| [(offset, 2001), (offset, 10_000)]) {
        let lent = &memory[offset..][..len];
        let frame = Frame { header: HEADER, bytes: b"abc", lent: lent.into() };
        assert_eq!(node.transport().send(LINK, frame, Pace::Now), Sent::Gone);
        let gap = (0..16).find(|gap| (20 + gap + 3) % 16 == lent.as_ptr().addr() % 16).unwrap();
        let word = (((3 + len) | gap << 28) as u32).to_le_bytes();
        let mut wanted = [&word, &GOLDEN[4..20], &[0; 16][..gap], b"abc", lent].concat();
        wanted.resize(wanted.len().next_multiple_of(16), 0);
        let mut found = vec![1; wanted.len()];
        peer.read_exact(&mut found).unwrap();
        assert!(found == wanted, "{len} bytes from offset {offset}");
    }
}

#[test]
fn the_first_frame_leaves_at_once_and_the_rest_together() {
    let _watchdog = watchdog();
    let (mut node, mut inbox, frame) = (node(), Inbox::default(), Frame::new(HEADER, b"hi"));
    let mut peer = attach(&mut node, LINK);
    for round in 1..=2 {
        let sent = [(); 3].map(|()| node.transport().send(LINK, frame, Pace::Gather));
        assert_eq!(sent, [Sent::Gone, Sent::Queued, Sent::Queued]);
        let mut bytes = [0; 100];
        let count = peer.read(&mut bytes).unwrap();
        assert_eq!(&bytes[..count], GOLDEN);
        assert!(!node.transport().is_settled(LINK));

        node.progress(&mut inbox).unwrap();
        assert_eq!(inbox.departed, 2 * round);
        let count = peer.read(&mut bytes).unwrap();
        assert_eq!(bytes[..count], GOLDEN.repeat(2));
    }
}

#[test]
fn frames_survive_any_cut() {
    let _watchdog = watchdog();
    let bodies = [0, 1, 1023, 1024, 1025, 0, 30_000, 7, 3000].map(|len| pattern(len, len as u64));
    let stream = bodies.each_ref().map(|body| encoded(body)).concat();
    for piece in [1, 19, 21, 1043, 1045, 2048, 5000] {
        let (mut node, mut inbox) = (node(), Inbox::default());
        let mut peer = attach(&mut node, LINK);
        for bytes in stream.chunks(piece) {
            peer.write_all(bytes).unwrap();
            node.progress(&mut inbox).unwrap();
        }
        until(&mut node, &mut inbox, |inbox| inbox.frames.len() == bodies.len());
        assert!(inbox.frames.iter().all(|frame| frame.header == HEADER));
        assert!(inbox.frames.iter().map(|frame| &frame.body).eq(&bodies));
    }
}

#[test]
fn a_faulty_peer_ends_only_its_own_link() {
    let _watchdog = watchdog();
    let with_length = |len: u32| [&len.to_le_bytes(), &GOLDEN[4..]].concat();
    let reserved = [&GOLDEN[..4], &[Header::FIRST_PRIVATE_KIND], &GOLDEN[5..]].concat();
    let mut node = node();
    let mut good = attach(&mut node, LinkId(1));
    for (bytes, fault) in [
        (with_length((1 << 20) + 1), Some("1048577 bytes")),
        (with_length(u32::MAX), Some("268435455 bytes")),
        (reserved, Some("reserved kind 0xf0")),
        (GOLDEN[..9].to_vec(), None),
        (encoded(&[0; 5000])[..2000].to_vec(), None),
    ] {
        let mut inbox = Inbox::default();
        attach(&mut node, LINK).write_all(&[GOLDEN, &bytes].concat()).unwrap();
        until(&mut node, &mut inbox, |inbox| !inbox.ended.is_empty());
        match (&inbox.ended[..], fault) {
            ([(LINK, LinkError::Protocol(text))], Some(fault)) if text.contains(fault) => {}
            ([(LINK, LinkError::Ended)], None) => {}
            other => panic!("{other:?}"),
        }
        assert_eq!(inbox.frames.len(), 1);
        assert_eq!(node.transport().send(LINK, Frame::new(HEADER, b""), Pace::Now), Sent::Full);
        good.write_all(GOLDEN).unwrap();
        until(&mut node, &mut inbox, |inbox| inbox.frames.len() == 2);
        node.transport().close(LINK);
    }
}

#[test]
fn another_version_or_kind_of_socket_is_refused() {
    let _watchdog = watchdog();
    let error = node().transport().join(LINK, greeting(b"tcp\x07")).unwrap_err().to_string();
    assert!(error.contains("version 7") && error.contains("version 1"), "{error}");

    let (ours, theirs) = UnixStream::pair().unwrap();
    let other = std::thread::spawn(move || node().connect(LINK, theirs));
    let error = node().connect(LINK, ours).unwrap_err().to_string();
    assert!(error.contains("needs a TCP connection"), "{error}");
    assert!(other.join().unwrap().is_err());
}

#[test]
fn closing_with_unread_input_does_not_reset() {
    let _watchdog = watchdog();
    let mut node = node();
    let mut peer = attach(&mut node, LINK);
    node.progress(&mut Inbox::default()).unwrap();
    peer.write_all(&GOLDEN.repeat(100)).unwrap();
    node.wait(None).unwrap();
    node.transport().close(LINK);
    assert_eq!(peer.read(&mut [0]).unwrap(), 0);
}

#[test]
fn patience_follows_the_number_of_busy_links() {
    let _watchdog = watchdog();
    let (mut node, mut inbox) = (node(), Inbox::default());
    let mut peers = Vec::from_iter((0..6).map(|link| attach(&mut node, LinkId(link))));
    for (busy, patience) in [(1, 32), (6, 1), (2, 32)] {
        assert_eq!(node.transport().patience(), Some(1024));
        peers[..busy].iter_mut().for_each(|peer| peer.write_all(GOLDEN).unwrap());
        until(&mut node, &mut inbox, |inbox| inbox.frames.len() == busy);
        assert_eq!(node.transport().patience(), Some(patience));
        inbox.frames.clear();
        (0..10).for_each(|_| node.transport().tick());
    }
}

#[test]
fn a_link_that_was_only_polled_still_wakes_a_sleeper() {
    let _watchdog = watchdog();
    let (mut node, mut inbox) = (node(), Inbox::default());
    let mut peer = attach(&mut node, LINK);
    for count in 1..=20 {
        peer.write_all(GOLDEN).unwrap();
        while inbox.frames.len() < count {
            node.progress(&mut inbox).unwrap();
        }
        node.transport().tick();
    }
    peer.write_all(GOLDEN).unwrap();
    until(&mut node, &mut inbox, |inbox| inbox.frames.len() == 21);
    assert!(node.finish(LINK, &mut inbox, Duration::MAX).unwrap());
}

struct Count(usize);

impl Sink for Count {
    fn frame(&mut self, _: LinkId, _: Header, _: View<'_>, _: usize) {
        self.0 += 1;
    }
    fn more(&mut self, _: LinkId, _: View<'_>) {}
    fn departed(&mut self, _: LinkId, _: usize) {}
    fn ended(&mut self, _: LinkId, _: LinkError) {}
}

#[test]
fn steady_traffic_allocates_nothing() {
    let _watchdog = watchdog();
    let (mut node, mut count) = (node(), Count(0));
    let mut peer = attach(&mut node, LINK);
    let mut echo = [0; 4 * (32 + 2048)];
    let mut round = || {
        let large = Frame { header: HEADER, bytes: &[], lent: (&[0; 2013][..]).into() };
        for frame in [Frame::new(HEADER, b"hi"), large].into_iter().cycle().take(8) {
            assert_ne!(node.transport().send(LINK, frame, Pace::Gather), Sent::Full);
        }
        node.transport().flush();
        peer.read_exact(&mut echo).unwrap();
        peer.write_all(&echo).unwrap();
        count.0 = 0;
        until(&mut node, &mut count, |count| count.0 == 8);
    };
    (0..3).for_each(|_| round());
    assert_eq!(count_allocations(|| (0..200).for_each(|_| round())), 0);
}
