use std::net::{IpAddr, TcpListener, TcpStream};

use tagwire_testkit::Rank;
use tagwire_transport::Standalone;
use tagwire_transport_tcp::{Config, Tcp};

pub(crate) fn node(config: Config) -> Standalone<Tcp> {
    Standalone::new(|watcher| Ok(Tcp::new(watcher, config))).unwrap()
}

/// Connects ranks 0 and 1. Rank 0 listens on `address`.
pub(crate) fn socket(rank: &mut Rank, address: IpAddr) -> TcpStream {
    if rank.index() == 0 {
        let listener = TcpListener::bind((address, 0)).unwrap();
        rank.tell(1, &listener.local_addr().unwrap().port().to_le_bytes());
        listener.accept().unwrap().0
    } else {
        let port = u16::from_le_bytes(rank.hear(0).try_into().unwrap());
        TcpStream::connect((address, port)).unwrap()
    }
}
