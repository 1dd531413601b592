//! The TCP transport's framing, under any bytes from the other end of a loopback connection.

#![no_main]

use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;

use tagwire_transport::{Descriptor, Header, LinkError, LinkId, Sink, Standalone, Transport, View};
use tagwire_transport_tcp::{Config, Tcp};

const LINK: LinkId = LinkId(0);

static LISTENER: LazyLock<TcpListener> =
    LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&chunk, bytes)) = input.split_first() else { return };
    let mut peer = TcpStream::connect(LISTENER.local_addr().unwrap()).unwrap();
    let (socket, _) = LISTENER.accept().unwrap();
    socket.set_nonblocking(true).unwrap();
    peer.set_nodelay(true).unwrap();

    let mut end = Standalone::new(|watcher| Ok(Tcp::new(watcher, Config::default()))).unwrap();
    let lifeline = Descriptor::new(socket);
    let greeting = end.transport().greet(LINK, &lifeline).unwrap();
    end.transport().join(LINK, greeting).unwrap();
    end.transport().start(LINK, lifeline).unwrap();

    let mut seen = Seen::default();
    for part in bytes.chunks(usize::from(chunk) * 16 + 7) {
        if seen.ended || peer.write_all(part).is_err() {
            break;
        }
        end.progress(&mut seen).unwrap();
    }
    drop(peer.shutdown(Shutdown::Write));
    while !seen.ended {
        if !end.progress(&mut seen).unwrap() {
            end.wait(Some(Duration::from_millis(10))).unwrap();
        }
    }
    assert!(seen.bytes <= bytes.len(), "it delivered more than was sent");
    end.transport().close(LINK);
});

#[derive(Default)]
struct Seen {
    bytes: usize,
    missing: usize,
    ended: bool,
}

impl Sink for Seen {
    fn frame(&mut self, _link: LinkId, header: Header, body: View<'_>, missing: usize) {
        assert!(!self.ended && self.missing == 0 && header.kind < Header::FIRST_PRIVATE_KIND);
        assert!(missing == 0 || body.len() >= Header::WHOLE_BODY);
        self.bytes += size_of::<Header>() + body.to_vec().len();
        self.missing = missing;
    }

    fn more(&mut self, _link: LinkId, bytes: View<'_>) {
        assert!(!self.ended && bytes.len() <= self.missing);
        self.bytes += bytes.to_vec().len();
        self.missing -= bytes.len();
    }

    fn departed(&mut self, _link: LinkId, _count: usize) {
        panic!("nothing was sent");
    }

    fn ended(&mut self, _link: LinkId, _error: LinkError) {
        assert!(!std::mem::replace(&mut self.ended, true));
    }
}
