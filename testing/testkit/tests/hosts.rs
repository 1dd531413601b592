//! Traffic between network namespaces.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use tagwire_testkit::{TestHosts, watchdog};

#[test]
fn hosts_reach_each_other_unless_cut() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    // Would fail if each rank added the address again.
    hosts.run(1, &["ip", "address", "add", "10.77.1.1/24", "dev", TestHosts::INTERFACE]);
    hosts.ranks().run(|rank| {
        let interfaces = std::path::Path::new("/sys/class/net");
        assert!(interfaces.join(TestHosts::INTERFACE).exists());
        let listener = TcpListener::bind((hosts.address(rank.index()), 7000)).unwrap();
        rank.barrier();
        if rank.index() == 0 {
            let server = SocketAddr::from((hosts.address(1), 7000));
            TcpStream::connect(server).unwrap();
            hosts.cut(1);
            let lost = TcpStream::connect_timeout(&server, Duration::from_millis(200));
            assert_eq!(lost.unwrap_err().kind(), ErrorKind::TimedOut);
            hosts.mend(1);
            TcpStream::connect(server).unwrap();
        } else {
            for _ in 0..2 {
                assert_eq!(listener.accept().unwrap().1.ip(), hosts.address(0));
            }
        }
        rank.barrier();
    });
}
