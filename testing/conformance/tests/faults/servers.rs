//! Who may connect, and what is kept secret.

use rustix::process::{Uid, geteuid};
use tagwire::{Address, Builder, ErrorKind, Tag, TransportKind, diagnostics};
use tagwire_conformance::Node;
use tagwire_testkit::{Ranks, skip};

use crate::connections::run_secret;
use crate::support::sockets::{KEY_TEXT, key, serve};
use crate::support::*;

#[test]
fn a_server_answers_clients_that_know_only_its_port_and_key() {
    for lane in lanes(ALL) {
        Ranks::new(4).env_all("TAGWIRE_KEY", KEY_TEXT).run(|rank| {
            if rank.index() == 0 {
                let (mut server, socket) = serve(lane.builder(0));
                rank.all_gather(socket.to_string().as_bytes());
                for _ in 1..rank.size() {
                    let client = recv_checked(&mut server, 1, 100);
                    assert_eq!(
                        server.peer_info(client).unwrap().transport,
                        Some(lane.between(0, 1))
                    );
                    send_pattern(&mut server, client, 2, HELD);
                }
                return meet(rank, &mut server);
            }
            let text = String::from_utf8(rank.all_gather(&[]).remove(0)).unwrap();
            let mut client = lane.builder(1).open().unwrap();
            let server = client.insert(&text.parse().unwrap()).unwrap();
            send_pattern(&mut client, server, 1, 100);
            assert_eq!(recv_checked(&mut client, 2, HELD), server);
            meet(rank, &mut client);
        });
    }
}

#[test]
fn listening_beyond_loopback_needs_a_key_or_an_explicit_choice() {
    with_hosts(&[TCP], 2, |hosts, lane| {
        hosts.ranks().run(|rank| {
            let (plain, own) = (lane.builder(0), hosts.address(rank.index()));
            for place in [":7000".to_owned(), "0.0.0.0:7000".to_owned(), format!("{own}:7000")] {
                let refused = plain.clone().listen(place.parse().unwrap()).open();
                assert_says(assert_fails(refused, ErrorKind::InvalidInput), &["key", "loopback"]);
            }
            let allowed = [plain.clone().key(key()), plain.allow_unauthenticated(true)];
            for (port, builder) in (7000..).zip(allowed) {
                let address = Address::service((hosts.address(0), port).into());
                let place = format!(":{port}").parse().unwrap();
                let builder = if rank.index() == 0 { builder.listen(place) } else { builder };
                let mut endpoint = builder.open().unwrap();
                rank.barrier();
                if rank.index() == 0 {
                    recv_checked(&mut endpoint, 1, 100);
                } else {
                    let server = endpoint.insert(&address).unwrap();
                    send_pattern(&mut endpoint, server, 1, 100);
                }
                meet(rank, &mut endpoint);
            }
        });
    });
}

#[test]
fn no_secret_shows_in_debug_output_errors_or_logs() {
    for lane in lanes(ALL) {
        Ranks::new(2).env_all("TAGWIRE_KEY", KEY_TEXT).run(|rank| {
            log::start();
            let builder = lane.builder(0).key(key()).listen("127.0.0.1:0".parse().unwrap());
            let mut node = Node::join(rank, lane, &builder);
            node.link_up();
            let (other, other_rank) = (node.other(), 1 - node.index());
            let region = node.expose(vec![0; 8], other_rank);
            let remote_key = node.key(region).unwrap();
            let service = node.service_address().unwrap().unwrap();
            let id = lane.builder(0).key("another".parse().unwrap()).open_in(&mut node).unwrap();
            let mut impostor = node.endpoint.endpoint(id).unwrap();
            let peer = impostor.insert(&service).unwrap();
            let refusal = impostor.send(peer, Tag(1), b"in").unwrap_err();
            let address = node.address().unwrap().to_string();
            let typo = address[..address.len() - 1].parse::<Address>().unwrap_err();

            let objects = (&builder, &node.endpoint, &node.addresses, node.peer_info(other));
            let reports = (refusal, &typo, remote_key, diagnostics::settings());
            let shown = format!("{objects:?} {reports:?} {typo} {}", log::text());
            assert_says(&shown, &["connected", "refused a caller", "TAGWIRE_KEY"]);
            let secret = run_secret(&node);
            let as_hex = secret.iter().map(|byte| format!("{byte:02x}")).collect();
            let as_list = format!("{:?}", &secret[..6]).trim_matches(['[', ']']).to_owned();
            let bits = remote_key.to_bits();
            let numbers = [format!("{bits}"), format!("{bits:x}")];
            for secret in
                [KEY_TEXT.into(), address[16..36].into(), as_hex, as_list].iter().chain(&numbers)
            {
                assert!(!shown.contains(secret), "{secret} is in: {shown}");
            }
            node.meet();
        });
    }
}

#[test]
fn two_users_share_no_memory() {
    if !geteuid().is_root() {
        return skip("changing the user needs root");
    }
    for allows_tcp in [false, true] {
        on_bare(&[SHM], 2, |rank, lane| {
            if rank.index() == 1 {
                rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
            }
            let both = Builder::new().transports([TransportKind::Shm, TransportKind::Tcp]);
            let mut node = Node::join(rank, lane, &if allows_tcp { both } else { lane.builder(0) });
            let other = node.other();
            if allows_tcp {
                trade(&mut node, &[other], HELD);
                let info = node.peer_info(other).unwrap();
                assert_eq!(info.transport, Some(TransportKind::Tcp));
                assert_says(&info.passed_over[0].1, &["user 0", "user 65534"]);
            } else {
                let error = assert_fails(node.send(other, Tag(1), b"in"), ErrorKind::Unreachable);
                assert_says(error, &["user 0", "user 65534"]);
            }
            node.meet();
        });
    }
}
