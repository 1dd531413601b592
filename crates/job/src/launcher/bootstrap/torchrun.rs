//! The key-value store that `torchrun` serves at `MASTER_PORT`. Rank 0 leaves word there of the port
//! that the kernel gave it.
//!
//! This is the wire protocol of PyTorch's `TCPStore`, as of version 2.2: a request is a byte for its
//! kind and then its arguments, and a string comes after its length. Anybody can read the store, so
//! no secret goes into it.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

const VALIDATE: u8 = 0;
const SET: u8 = 1;
const GET: u8 = 3;
const WAIT: u8 = 6;
const DELETE_KEY: u8 = 8;
const MAGIC: u32 = 0x3c85_f7ce;

/// It is the same after a restart, since the hosts of a job may count restarts differently.
const KEY: &str = "/tagwire-job-1/rank-0";
const LONGEST_VALUE: u64 = 1024;

pub(super) struct Store(TcpStream);

impl Store {
    /// Each step may take `timeout`.
    pub(super) fn connect(host: &str, port: u16, timeout: Duration) -> io::Result<Self> {
        let mut connected = Err(io::ErrorKind::AddrNotAvailable.into());
        for socket in (host, port).to_socket_addrs()? {
            connected = connected.or_else(|_| TcpStream::connect_timeout(&socket, timeout));
        }
        let mut store = Self(connected?);
        store.0.set_nodelay(true)?;
        store.0.set_read_timeout(Some(timeout))?;
        store.request(VALIDATE, &[&MAGIC.to_ne_bytes()])?;
        Ok(store)
    }

    /// This host's IP address, unless the store is on this host.
    pub(super) fn remote_client(&self) -> io::Result<Option<IpAddr>> {
        let (ours, theirs) = (self.0.local_addr()?.ip(), self.0.peer_addr()?.ip());
        Ok((ours != theirs && !ours.is_loopback()).then_some(ours))
    }

    pub(super) fn leave_word(&mut self, word: &str) -> io::Result<()> {
        self.request(SET, &[&string(KEY), &string(word)])?;
        // Setting has no answer.
        self.await_word().map(drop)
    }

    pub(super) fn await_word(&mut self) -> io::Result<String> {
        self.request(WAIT, &[&1u64.to_ne_bytes(), &string(KEY)])?;
        self.answer::<1>()?;
        self.request(GET, &[&string(KEY)])?;
        let len = u64::from_ne_bytes(self.answer()?);
        if len > LONGEST_VALUE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        io::read_to_string((&self.0).take(len))
    }

    /// So that the ranks of a restart do not call a port that is no longer this job's.
    pub(super) fn withdraw_word(&mut self) -> io::Result<()> {
        self.request(DELETE_KEY, &[&string(KEY)])?;
        self.answer::<8>().map(drop)
    }

    fn request(&mut self, kind: u8, arguments: &[&[u8]]) -> io::Result<()> {
        self.0.write_all(&[&[kind], &arguments.concat()[..]].concat())
    }

    fn answer<const LEN: usize>(&mut self) -> io::Result<[u8; LEN]> {
        let mut bytes = [0; LEN];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_ne_bytes(), text.as_bytes()].concat()
}
