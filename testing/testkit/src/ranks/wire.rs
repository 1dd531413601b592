//! Messages between a rank and its supervisor. Both ends run the same binary.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::Pid;

const HEADER: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// Reached the closure; answered with every rank's process id.
    Hello,
    Gather,
    Tell,
    Stream,
    Kill,
    Stop,
    Resume,
    Finished,
    Panicked,
    /// From the supervisor only: the named rank will send nothing more.
    Gone,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        [Hello, Gather, Tell, Stream, Kill, Stop, Resume, Finished, Panicked, Gone]
            .into_iter()
            .find(|kind| *kind as u8 == byte)
    }
}

#[derive(Debug)]
pub(super) struct Message {
    pub(super) kind: Kind,
    /// The other rank concerned.
    pub(super) peer: usize,
    pub(super) bytes: Vec<u8>,
    pub(super) descriptor: Option<OwnedFd>,
    /// The sender as the receiver's PID namespace knows it, under `SO_PASSCRED`.
    pub(super) sender: Option<Pid>,
}

impl Message {
    pub(super) fn new(kind: Kind, peer: usize, bytes: Vec<u8>) -> Self {
        Self { kind, peer, bytes, descriptor: None, sender: None }
    }

    pub(super) fn send(&self, socket: &UnixStream) -> io::Result<()> {
        let mut frame = vec![self.kind as u8];
        frame.extend(word(self.peer));
        frame.extend(word(self.bytes.len()));
        frame.extend_from_slice(&self.bytes);

        let descriptors: Vec<_> = self.descriptor.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
        }
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let parts = [IoSlice::new(rest)];
            let sent =
                retry_on_intr(|| sendmsg(socket, &parts, &mut control, SendFlags::NOSIGNAL))?;
            control.clear();
            rest = &rest[sent..];
        }
        Ok(())
    }

    pub(super) fn receive(mut socket: &UnixStream) -> io::Result<Self> {
        let mut header = [0; HEADER];
        let mut space =
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1), ScmCredentials(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let parts = &mut [IoSliceMut::new(&mut header)];
            recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        socket.read_exact(&mut header[received.bytes..])?;

        let kind = Kind::from_byte(header[0]).ok_or(io::ErrorKind::InvalidData)?;
        let mut message =
            Self::new(kind, read_word(&header[1..]), vec![0; read_word(&header[5..])]);
        socket.read_exact(&mut message.bytes)?;
        for extra in control.drain() {
            match extra {
                RecvAncillaryMessage::ScmRights(mut all) => message.descriptor = all.next(),
                RecvAncillaryMessage::ScmCredentials(sender) => message.sender = Some(sender.pid),
                _ => {}
            }
        }
        Ok(message)
    }
}

pub(super) fn word(value: usize) -> [u8; 4] {
    u32::try_from(value).expect("out-of-band messages stay below 4 GiB").to_le_bytes()
}

pub(super) fn read_word(bytes: &[u8]) -> usize {
    u32::from_le_bytes(*bytes.first_chunk().expect("a whole word")) as usize
}

/// Joins one byte string for each rank into one payload.
pub(super) fn pack(parts: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut packed = Vec::new();
    for part in parts {
        packed.extend(word(part.len()));
        packed.extend_from_slice(&part);
    }
    packed
}

pub(super) fn unpack(mut packed: &[u8]) -> Vec<Vec<u8>> {
    let mut parts = Vec::new();
    while !packed.is_empty() {
        let (part, rest) = packed[4..].split_at(read_word(packed));
        parts.push(part.to_vec());
        packed = rest;
    }
    parts
}
