//! Moving frames.

use std::collections::{BTreeMap, VecDeque};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use tagwire_transport::{
    Descriptor, Event, ForkGuard, Frame, Greeting, Header, Interest, LinkError, LinkId, Pace, Sent,
    SetupError, Sink, Sleep, Transport, View, Watcher,
};

use crate::MAX_BODY;

/// Names the format and its version.
const GREETING: &[u8] = b"unix 1";
const MAX_PACKET: usize = size_of::<Header>() + MAX_BODY;
/// A progress call takes at most this many frames from a link, so that the others get their turn.
const TURN: usize = 64;

/// Frames as packets on Unix sockets.
#[derive(Debug)]
pub struct Unix {
    watcher: Watcher,
    max_body: usize,
    links: BTreeMap<LinkId, Link>,
    /// The links that may have something to read.
    readable: VecDeque<LinkId>,
    packet: Vec<u8>,
    owner: ForkGuard,
}

#[derive(Debug)]
struct Link {
    incoming: Descriptor,
    /// From the peer's greeting.
    outgoing: Option<Descriptor>,
    /// `outgoing` was full, and is watched for room.
    awaits_room: bool,
}

pub(crate) fn socket_pair() -> Result<[Descriptor; 2], SetupError> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let pair = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None);
    let (one, other) = pair.map_err(|error| SetupError::system("make a socket pair", error))?;
    Ok([one, other].map(Descriptor::new))
}

/// An event's key is the link, and a bit that is set for its outgoing socket.
fn key(id: LinkId, is_outgoing: bool) -> u64 {
    u64::from(id.0) << 1 | u64::from(is_outgoing)
}

impl Unix {
    pub(crate) fn new(watcher: Watcher, max_body: usize) -> Self {
        let (links, readable, packet) = Default::default();
        Self { watcher, max_body, links, readable, packet, owner: ForkGuard::new() }
    }

    fn link(&mut self, id: LinkId) -> Result<&mut Link, SetupError> {
        self.links.get_mut(&id).ok_or_else(|| SetupError::new("the link was not greeted"))
    }

    /// Takes a link's turn. Returns whether it reported anything.
    fn read(&mut self, id: LinkId, sink: &mut impl Sink) -> bool {
        let Some(link) = self.links.get(&id) else { return false };
        self.packet.resize(MAX_PACKET, 0);
        for count in 0..TURN {
            let flags = RecvFlags::DONTWAIT | RecvFlags::TRUNC;
            let error = match net::recv(&link.incoming, &mut self.packet[..], flags) {
                Ok((_, 0)) => LinkError::Ended,
                Ok((kept, len)) => {
                    let mut body = View::from(&self.packet[..kept]);
                    if let Some(header) = body.read().filter(|_| kept == len) {
                        sink.frame(id, header, body, 0);
                        continue;
                    }
                    LinkError::Protocol(format!("it sent a packet of {len} bytes"))
                }
                // The poller is level-triggered, so it tells of whatever comes later.
                Err(Errno::AGAIN | Errno::INTR) => return count > 0,
                Err(error) => LinkError::from_socket(error),
            };
            self.close(id);
            sink.ended(id, error);
            return true;
        }
        self.readable.push_back(id);
        true
    }
}

impl Transport for Unix {
    fn greet(&mut self, id: LinkId, _control: &Descriptor) -> Result<Greeting, SetupError> {
        let [incoming, theirs] = socket_pair()?;
        self.links.insert(id, Link { incoming, outgoing: None, awaits_room: false });
        Ok(Greeting { bytes: GREETING.into(), descriptors: vec![theirs] })
    }

    fn join(&mut self, id: LinkId, theirs: Greeting) -> Result<(), SetupError> {
        let is_fit = |socket: &_| sockopt::socket_type(socket) == Ok(SocketType::SEQPACKET);
        match <[Descriptor; 1]>::try_from(theirs.descriptors) {
            Ok([socket]) if theirs.bytes == GREETING && is_fit(&socket) => {
                self.link(id).map(|link| link.outgoing = Some(socket))
            }
            _ => Err(SetupError::new("the peer's greeting is not of this version of unix")),
        }
    }

    /// The link's own sockets tell of the peer's end, so the control socket is let go.
    fn start(&mut self, id: LinkId, _control: Descriptor) -> Result<(), SetupError> {
        let watcher = self.watcher.clone();
        let watched = watcher.watch(&self.link(id)?.incoming, key(id, false), Interest::Read);
        watched.map_err(|error| SetupError::system("watch a socket", error))
    }

    fn max_body(&self, _id: LinkId) -> usize {
        self.max_body
    }

    fn send(&mut self, id: LinkId, frame: Frame<'_>, _pace: Pace) -> Sent {
        let Some(Link { outgoing: Some(socket), awaits_room, .. }) = self.links.get_mut(&id) else {
            return Sent::Full;
        };
        self.packet.clear();
        self.packet.extend(frame.header.to_words().map(u64::to_le_bytes).as_flattened());
        self.packet.extend(frame.bytes);
        frame.lent.append_to(&mut self.packet);
        match net::send(&*socket, &self.packet, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(_) => return Sent::Gone,
            // The peer has gone, which `incoming` reports after its last frames.
            Err(Errno::PIPE | Errno::CONNRESET) => {}
            Err(_) if *awaits_room => {}
            Err(_) => {
                *awaits_room =
                    self.watcher.watch(&*socket, key(id, true), Interest::ReadWrite).is_ok();
            }
        }
        Sent::Full
    }

    fn progress<S: Sink>(&mut self, sink: &mut S) -> bool {
        let mut moved = false;
        for _ in 0..self.readable.len() {
            moved |= self.readable.pop_front().is_some_and(|id| self.read(id, sink));
        }
        moved
    }

    fn ready(&mut self, event: Event) {
        let id = LinkId((event.key >> 1) as u32);
        let Some(Link { outgoing: Some(socket), awaits_room, .. }) = self.links.get_mut(&id) else {
            return;
        };
        if event.key == key(id, true) {
            self.watcher.forget(&*socket);
            *awaits_room = false;
        }
        // Also after room has come, so that the caller makes progress before it sleeps again.
        if !self.readable.contains(&id) {
            self.readable.push_back(id);
        }
    }

    /// Only the poller tells of arrivals, so every progress call has to look.
    fn patience(&self) -> Option<u32> {
        (!self.links.is_empty()).then_some(1)
    }

    fn arm(&mut self) -> Sleep {
        if self.readable.is_empty() { Sleep::UntilWoken } else { Sleep::Never }
    }

    /// What was sent is in the peer's socket already.
    fn is_settled(&mut self, _id: LinkId) -> bool {
        true
    }

    fn close(&mut self, id: LinkId) {
        self.readable.retain(|other| *other != id);
        // A forked child leaves its parent's poller alone.
        if let Some(link) = self.links.remove(&id).filter(|_| !self.owner.is_inherited()) {
            [&link.incoming]
                .into_iter()
                .chain(&link.outgoing)
                .for_each(|it| self.watcher.forget(it));
        }
    }

    fn describe(&self, _id: LinkId) -> Option<String> {
        Some(format!("frames of up to {} bytes", self.max_body))
    }
}
