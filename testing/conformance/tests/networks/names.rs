//! Host names, against a name server that the test plays on a host of its own.

use std::net::UdpSocket;

use tagwire::{Endpoint, ErrorKind, SharedEndpoint, Tag};
use tagwire_testkit::{TestHosts, watchdog};

const ASK_LOOPBACK: &str = "mount -t tmpfs etc /etc && echo 'hosts: dns' > /etc/nsswitch.conf \
    && printf 'nameserver 127.0.0.1\\noptions timeout:30 attempts:5\\n' > /etc/resolv.conf";

#[test]
fn a_look_up_holds_up_nobody_else_and_its_failure_is_unreachable() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(1) else { return };
    hosts.run(0, &["sh", "-c", ASK_LOOPBACK]);
    hosts.ranks().run(|_| {
        let server = UdpSocket::bind("127.0.0.1:53").unwrap();
        let endpoint = SharedEndpoint::new(Endpoint::open().unwrap()).unwrap();
        let name = "trainer-worker-0.trainer-workers.machine-learning-research.svc.cluster.test";
        let address = format!("{name}:7000").parse().unwrap();
        std::thread::scope(|scope| {
            let inserting = scope.spawn(|| endpoint.insert(&address));
            server.peek_from(&mut [0]).unwrap();

            let own = endpoint.insert(&endpoint.address().unwrap()).unwrap();
            endpoint.send(own, Tag(1), b"meanwhile").unwrap();
            assert_eq!(endpoint.recv(Tag(1), &mut [0u8; 9]).unwrap().len, 9);
            assert!(!inserting.is_finished());

            std::thread::spawn(move || {
                let mut query = [0; 512];
                while let Ok((len, client)) = server.recv_from(&mut query) {
                    // The flags of an answer that there is no such name.
                    query[2..4].copy_from_slice(&[0x81, 0x83]);
                    server.send_to(&query[..len], client).unwrap();
                }
            });
            let error = inserting.join().unwrap().unwrap_err();
            assert!(error.kind() == ErrorKind::Unreachable && error.to_string().contains(name));
        });
    });
}
