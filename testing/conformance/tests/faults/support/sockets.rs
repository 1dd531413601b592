//! The tests' own sockets, all on loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket, sockopt};
use tagwire::{Address, Builder, Endpoint, Key};
use tagwire_testkit::Rank;

use super::nap;

pub(crate) const KEY_TEXT: &str = "0f6c1d52-only-for-these-tests";

pub(crate) fn key() -> Key {
    KEY_TEXT.parse().unwrap()
}

/// Opens a service with [`key`] on a free loopback port.
pub(crate) fn serve(builder: Builder) -> (Endpoint, SocketAddr) {
    let server = builder.key(key()).listen("127.0.0.1:0".parse().unwrap()).open().unwrap();
    let socket = server.service_address().unwrap().unwrap().to_string().parse().unwrap();
    (server, socket)
}

/// A well-known port. It refuses calls while no rank listens there, and no other program is given it.
pub(crate) struct Port {
    pub(crate) address: Address,
    _bound: OwnedFd,
}

impl Port {
    /// All ranks call it, and get rank 0's.
    pub(crate) fn agree(rank: &mut Rank) -> Self {
        let bound = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        sockopt::set_socket_reuseaddr(&bound, true).unwrap();
        bind(&bound, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let own = Address::service(getsockname(&bound).unwrap().try_into().unwrap());
        let address = Address::from_bytes(&rank.all_gather(&own.to_bytes())[0]).unwrap();
        Self { address, _bound: bound }
    }
}

pub(crate) fn call(server: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(server).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_nonblocking(true).unwrap();
    stream
}

/// Adds what has arrived to `heard`, and returns whether the other end has hung up.
pub(crate) fn has_hung_up(mut stream: &TcpStream, heard: &mut Vec<u8>) -> bool {
    !stream.read_to_end(heard).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Lets `server` run until it hangs up, and returns what it said.
pub(crate) fn hear_out(stream: &TcpStream, server: &mut Endpoint) -> Vec<u8> {
    let mut heard = Vec::new();
    while !has_hung_up(stream, &mut heard) {
        nap(server);
    }
    heard
}

/// Passes one client's bytes to a server and back, and records them.
pub(crate) struct Relay {
    listener: TcpListener,
    client: Option<TcpStream>,
    pub(crate) server: TcpStream,
    pub(crate) from_client: Vec<u8>,
    pub(crate) from_server: Vec<u8>,
}

impl Relay {
    pub(crate) fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (from_client, from_server) = Default::default();
        Self { listener, client: None, server: call(server), from_client, from_server }
    }

    pub(crate) fn address(&self) -> Address {
        Address::service(self.listener.local_addr().unwrap())
    }

    pub(crate) fn pass(&mut self) {
        if let Ok((client, _)) = self.listener.accept() {
            client.set_nodelay(true).unwrap();
            client.set_nonblocking(true).unwrap();
            self.client = Some(client);
        }
        let Some(client) = &self.client else { return };
        for (from, mut to, record) in [
            (client, &self.server, &mut self.from_client),
            (&self.server, client, &mut self.from_server),
        ] {
            let passed = record.len();
            has_hung_up(from, record);
            to.write_all(&record[passed..]).unwrap();
        }
    }
}
