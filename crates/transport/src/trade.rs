//! Trading greetings, and the descriptors in them, over a control socket.
//!
//! The connector frames its messages itself and never blocks. Two [`Standalone`](crate::Standalone)
//! ends block, and each of their messages is a version byte, a byte that is 1 for a refusal, a little-endian 16-bit length, and
//! that many bytes: the greeting, or the reason for the refusal.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use crate::{Descriptor, Greeting, SetupError};

const VERSION: u8 = 1;
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(64);
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(Greeting::MAX_DESCRIPTORS));

/// Sends our result and returns the peer's. A failure of our own comes first.
pub(crate) fn trade(
    socket: &Descriptor,
    ours: Result<Greeting, SetupError>,
) -> Result<Greeting, SetupError> {
    let ours = ours.and_then(|greeting| within_limits(greeting, true));
    let (mut early, mut pause) = (None, FIRST_PAUSE);
    let sent = loop {
        let sent = match (&ours, &early) {
            (Ok(greeting), None | Some(Ok(_))) => {
                send(socket, &encode(false, &greeting.bytes), &greeting.descriptors)
            }
            (Err(reason), _) | (_, Some(Err(reason))) => {
                send(socket, &encode(true, reason.to_string().as_bytes()), &[])
            }
        };
        if !sent.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ETOOMANYREFS)) {
            break sent;
        }
        // This user has too many descriptors in flight, and nothing signals the end of that. The
        // peer's are among them, so take those meanwhile.
        if early.is_none() && is_readable(socket) {
            early = Some(receive(socket));
        } else {
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    };
    let theirs = match early {
        Some(theirs) => theirs.and_then(|theirs| sent.map(|()| theirs).map_err(failed)),
        None => sent.map_err(failed).and_then(|()| receive(socket)),
    };
    ours.and(theirs)
}

fn is_readable(socket: &Descriptor) -> bool {
    poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

/// Refuses a greeting that a socket cannot carry. Only a Unix socket passes descriptors.
pub fn within_limits(greeting: Greeting, is_unix: bool) -> Result<Greeting, SetupError> {
    let max_descriptors = if is_unix { Greeting::MAX_DESCRIPTORS } else { 0 };
    if greeting.bytes.len() > Greeting::MAX_BYTES || greeting.descriptors.len() > max_descriptors {
        return Err(SetupError::new("its greeting holds more than the socket can carry"));
    }
    Ok(greeting)
}

/// Refuses `bytes` if they begin with `magic` and a version of the format `name` that is not `ours`.
pub fn check_version(name: &str, bytes: &[u8], magic: &[u8], ours: u8) -> Result<(), SetupError> {
    match bytes.strip_prefix(magic) {
        Some([theirs, ..]) if *theirs != ours => Err(SetupError::new(format_args!(
            "the peer speaks {name} in version {theirs} and this end in version {ours}; \
             run the same release at both ends"
        ))),
        _ => Ok(()),
    }
}

/// Sends as many of `bytes` as there is room for, and `descriptors` with the first.
pub fn send_enclosed(
    socket: &Descriptor,
    bytes: &[u8],
    descriptors: &[Descriptor],
) -> Result<usize, Errno> {
    let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&descriptors)) {
        return Err(Errno::TOOBIG);
    }
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)
}

/// The descriptors that came with a message.
#[derive(Debug, Default)]
pub struct Enclosed {
    descriptors: Vec<Descriptor>,
    /// The kernel dropped some, for want of free numbers.
    truncated: bool,
}

impl Enclosed {
    /// Reads what is there, and keeps its descriptors.
    pub fn receive(&mut self, socket: &Descriptor, room: &mut [u8]) -> Result<usize, Errno> {
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let room = &mut [IoSliceMut::new(room)];
        let got = net::recvmsg(socket, room, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = message {
                self.descriptors.extend(passed.map(Descriptor::new));
            }
        }
        self.truncated |= got.flags.contains(ReturnFlags::CTRUNC);
        Ok(got.bytes)
    }

    /// Whether there are more than a greeting may hold.
    pub fn is_overfull(&self) -> bool {
        self.descriptors.len() > Greeting::MAX_DESCRIPTORS
    }

    /// The greeting that these descriptors make with `bytes`.
    pub fn into_greeting(self, bytes: Vec<u8>) -> Result<Greeting, SetupError> {
        if self.truncated {
            return Err(SetupError::system("receive the peer's descriptors", Errno::MFILE));
        }
        within_limits(Greeting { bytes, descriptors: self.descriptors }, true)
    }
}

fn encode(refused: bool, bytes: &[u8]) -> Vec<u8> {
    let len = bytes.len().min(Greeting::MAX_BYTES);
    [&[VERSION, refused.into()], &(len as u16).to_le_bytes(), &bytes[..len]].concat()
}

fn failed(error: io::Error) -> SetupError {
    SetupError::system("trade greetings with the peer", error)
}

fn send(socket: &Descriptor, mut bytes: &[u8], mut descriptors: &[Descriptor]) -> io::Result<()> {
    while !bytes.is_empty() {
        let count = blocking(socket, PollFlags::OUT, || send_enclosed(socket, bytes, descriptors))?;
        (bytes, descriptors) = (&bytes[count..], &[]);
    }
    Ok(())
}

fn receive(socket: &Descriptor) -> Result<Greeting, SetupError> {
    let (mut prefix, mut enclosed) = ([0; 4], Enclosed::default());
    read_exact(socket, &mut prefix, &mut enclosed).map_err(failed)?;
    let [_version, refused, len @ ..] = prefix;
    let len = usize::from(u16::from_le_bytes(len));
    check_version("the setup of links", &prefix, &[], VERSION)?;
    if len > Greeting::MAX_BYTES {
        return Err(SetupError::new(format_args!(
            "the peer's greeting of {len} bytes is too long"
        )));
    }
    let mut bytes = vec![0; len];
    read_exact(socket, &mut bytes, &mut enclosed).map_err(failed)?;
    if refused != 0 {
        let reason = String::from_utf8_lossy(&bytes);
        return Err(SetupError::new(format_args!("the peer refused the link: {reason}")));
    }
    enclosed.into_greeting(bytes)
}

/// Reads no further than `into`, because what follows the last message belongs to the transport.
fn read_exact(socket: &Descriptor, mut into: &mut [u8], enclosed: &mut Enclosed) -> io::Result<()> {
    while !into.is_empty() {
        let count = blocking(socket, PollFlags::IN, || enclosed.receive(socket, into))?;
        if count == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection"));
        }
        into = &mut into[count..];
    }
    Ok(())
}

fn blocking<R>(
    socket: &Descriptor,
    needs: PollFlags,
    mut call: impl FnMut() -> Result<R, Errno>,
) -> io::Result<R> {
    loop {
        match call() {
            Err(Errno::AGAIN | Errno::INTR) => {}
            done => return Ok(done?),
        }
        match poll(&mut [PollFd::new(socket, needs)], None) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    /// Trades an empty greeting with a peer that has sent `note` and nothing more.
    fn trade_with(note: &[u8]) -> Result<Greeting, SetupError> {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(note).unwrap();
        theirs.shutdown(std::net::Shutdown::Write).unwrap();
        trade(&Descriptor::new(ours), Ok(Greeting::default()))
    }

    #[test]
    fn golden_bytes() {
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!(encode(false, b"hi"), b"\x01\x00\x02\x00hi");
        assert_eq!(trade_with(b"\x01\x00\x02\x00hi there").unwrap().bytes, b"hi");
    }

    #[test]
    fn a_bad_note_names_its_fault() {
        let _watchdog = tagwire_testkit::watchdog();
        for (note, fault) in [
            (&b"\x01\x01\x02\x00no"[..], "refused the link: no"),
            (b"\x09\x00\x00\x00", "version 9 and this end in version 1"),
            (b"\x01\x00\xff\xff", "65535 bytes is too long"),
            (b"\x01\x00\x02\x00h", "closed the connection"),
        ] {
            let error = trade_with(note).unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }

    #[test]
    fn ends_wait_their_turn_while_too_many_descriptors_are_in_flight() {
        let _watchdog = tagwire_testkit::watchdog();
        tagwire_testkit::ranks(1, |rank| {
            tagwire_testkit::InFlight::limit(rank);
            let Some(mut held) = tagwire_testkit::InFlight::fill() else { return };
            let ends = <[_; 2]>::from(UnixStream::pair().unwrap()).map(|socket| {
                let descriptors = vec![Descriptor::new(std::fs::File::open("/").unwrap())];
                let ours = Greeting { bytes: Vec::new(), descriptors };
                std::thread::spawn(|| trade(&Descriptor::new(socket), Ok(ours)))
            });
            std::thread::sleep(Duration::from_millis(100));
            assert!(!ends.iter().any(|end| end.is_finished()));
            // The second greeting can leave only once its sender has taken the first.
            held.release_one();
            for end in ends {
                assert_eq!(end.join().unwrap().unwrap().descriptors.len(), 1);
            }
        });
    }

    #[test]
    fn descriptors_travel_with_the_greeting() {
        let _watchdog = tagwire_testkit::watchdog();
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (passed, mut kept) = UnixStream::pair().unwrap();
        send(&Descriptor::new(theirs), &encode(false, b""), &[Descriptor::new(passed)]).unwrap();
        let greeting = receive(&Descriptor::new(ours)).unwrap();
        rustix::io::write(&greeting.descriptors[0], b"x").unwrap();
        drop(greeting);
        assert_eq!(kept.read_to_end(&mut Vec::new()).unwrap(), 1);
    }
}
