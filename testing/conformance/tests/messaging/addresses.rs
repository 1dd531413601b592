//! Addresses as text and bytes, and services.

use tagwire::{Address, AddressError, Builder, ErrorKind, Key, TransportKind};
use tagwire_conformance::{on_lanes, on_pairs};
use tagwire_testkit::{ranks, skip};

use crate::{TAG, fails};

#[test]
fn an_address_survives_printing_and_its_binary_form() {
    on_pairs(
        |a, _| {
            let own = a.address().unwrap();
            assert!(own.to_bytes().len() <= 64);
            a.tell(format!("  {own}\n").as_bytes());
            a.tell(&own.to_bytes());
        },
        |b, a| {
            let parsed: Address = String::from_utf8(b.hear()).unwrap().parse().unwrap();
            assert_eq!(Address::from_bytes(&b.hear()), Ok(parsed.clone()));
            assert_eq!(b.insert(&parsed), Ok(a));
        },
    );
}

#[test]
fn a_malformed_address_gets_an_error_that_names_the_fault() {
    on_lanes(1, |node| {
        let (text, bytes) = (node.addresses[0].to_string(), node.addresses[0].to_bytes());
        let cut = &text[..text.len() - 8];
        let faults = [
            (" ", "empty"),
            ("nonsense", "host:port"),
            (cut, "cut short"),
            ("127.0.0.1:65536", "`65536` is not a port"),
            ("127.0.0.1:", "not a port"),
            ("::1:80", "square brackets"),
        ];
        for (text, fault) in faults {
            let error = fails(text.parse::<Address>(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(fault), "{text}: {error}");
        }
        for at in 3..text.len() - 1 {
            let mut mistyped = text.clone();
            mistyped.replace_range(at..=at, if &text[at..=at] == "a" { "b" } else { "a" });
            assert!(mistyped.parse::<Address>().is_err(), "a change at {at} went unnoticed");
        }
        assert_eq!(Address::from_bytes(&[]), Err(AddressError::Empty));
        assert_eq!(Address::from_bytes(&bytes[..5]), Err(AddressError::Truncated));

        let error = fails(node.insert(&"127.0.0.1:0".parse().unwrap()), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("port 0"), "{error}");
    });
}

#[test]
fn a_service_admits_only_clients_with_its_key() {
    let key = |text: &str| text.parse::<Key>().unwrap();
    on_pairs(
        |a, _| {
            let address = String::from_utf8(a.hear()).unwrap().parse().unwrap();
            let mut wrong = a.builder().key(key("not the key of this service")).open().unwrap();
            let service = wrong.insert(&address).unwrap();
            let error = fails(wrong.send(service, TAG, b"wrong"), ErrorKind::Unreachable);
            assert!(error.to_string().to_lowercase().contains("key"), "{error}");

            let mut right = a.builder().key(key("the key of this service")).open().unwrap();
            let service = right.insert(&address).unwrap();
            right.send(service, TAG, b"right").unwrap();
            assert_eq!(right.recv_vec((service, TAG), 10).unwrap().1, b"right");
        },
        |b, _| {
            let builder = b.builder().listen("127.0.0.1:0".parse().unwrap());
            let mut service = builder.key(key("the key of this service")).open().unwrap();
            b.tell(service.service_address().unwrap().unwrap().to_string().as_bytes());
            let (status, bytes) = service.recv_vec(TAG, 10).unwrap();
            service.send(status.source, TAG, &bytes).unwrap();
        },
    );
}

#[test]
fn tcp_runs_over_ipv4_and_ipv6() {
    for (host, ip) in [("127.0.0.1", "127.0.0.1"), ("[::1]", "::1")] {
        if std::net::TcpListener::bind((ip, 0)).is_err() {
            return skip(format!("this machine has no {ip}"));
        }
        ranks(2, |rank| {
            let builder = Builder::new().transports(TransportKind::Tcp).interfaces(ip);
            let mut endpoint = builder.listen(format!("{host}:0").parse().unwrap()).open().unwrap();
            let own = endpoint.service_address().unwrap().unwrap().to_string();
            assert!(own.starts_with(host), "{own}");
            let server = String::from_utf8(rank.all_gather(own.as_bytes()).remove(0)).unwrap();
            if rank.index() == 0 {
                assert_eq!(endpoint.recv_vec(TAG, 100).unwrap().1, ip.as_bytes());
            } else {
                let server = endpoint.insert(&server.parse().unwrap()).unwrap();
                endpoint.send(server, TAG, ip.as_bytes()).unwrap();
                assert_eq!(endpoint.peer_info(server).unwrap().transport, Some(TransportKind::Tcp));
            }
            rank.barrier_with(|| endpoint.progress());
        });
    }
}
