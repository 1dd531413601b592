//! What one release writes down and the other reads: addresses, keys, packed values and settings.

use std::collections::BTreeMap;

use tagwire::{Address, Endpoint, ErrorKind, Key, Packed, Tag};

use crate::support::{TAG, assert_carried_by, casts, fails, nap, on_casts, on_pairs};

fn ask(client: &mut Endpoint, server: &Address) -> tagwire::Result<Vec<u8>> {
    let server = client.insert(server)?;
    client.send(server, TAG, b"question")?;
    Ok(client.recv_vec((server, TAG), 8)?.1)
}

fn answer(server: &mut Endpoint, answer: &[u8]) {
    let (status, question) = server.recv_vec(TAG, 8).unwrap();
    assert_eq!(question, b"question");
    server.send(status.source, TAG, answer).unwrap();
}

#[test]
#[ignore = "needs a release's build"]
fn an_address_reads_the_same_as_text_and_as_bytes_and_leads_to_each_context() {
    on_casts(2, |rank, transport, builder| {
        let is_server = rank.index() == 0;
        let mut contexts = builder.open_contexts(if is_server { 3 } else { 1 }).unwrap();
        let own = contexts[0].address().unwrap();
        let text =
            String::from_utf8(rank.all_gather(own.to_string().as_bytes()).remove(0)).unwrap();
        let bytes = rank.all_gather(&own.to_bytes()).remove(0);
        let address: Address = text.parse().unwrap();
        assert_eq!(address, Address::from_bytes(&bytes).unwrap());
        assert_eq!((address.to_string(), address.to_bytes(), address.contexts()), (text, bytes, 3));
        for index in 0..3 {
            let endpoint = &mut contexts[if is_server { index } else { 0 }];
            if is_server {
                answer(endpoint, &[index as u8]);
            } else {
                assert_eq!(ask(endpoint, &address.context(index).unwrap()).unwrap(), [index as u8]);
            }
            assert_carried_by(endpoint, transport);
            rank.barrier_with(|| nap(endpoint));
        }
    });
}

#[test]
#[ignore = "needs a release's build"]
fn a_service_admits_only_its_key() {
    let key = |text: &str| text.parse::<Key>().unwrap();
    for has_key in [true, false] {
        on_casts(2, |rank, transport, plain| {
            let builder =
                if has_key { plain.clone().key(key("the right key")) } else { plain.clone() };
            let mut endpoint;
            if rank.index() == 0 {
                endpoint = builder.listen("127.0.0.1:0".parse().unwrap()).open().unwrap();
                rank.tell(1, &endpoint.service_address().unwrap().unwrap().to_bytes());
                answer(&mut endpoint, b"welcome");
            } else {
                let service = Address::from_bytes(&rank.hear(0)).unwrap();
                if has_key {
                    let mut stranger = plain.key(key("another key")).open().unwrap();
                    fails(ask(&mut stranger, &service), ErrorKind::Unreachable);
                }
                endpoint = builder.open().unwrap();
                assert_eq!(ask(&mut endpoint, &service).unwrap(), b"welcome");
            }
            assert_carried_by(&endpoint, transport);
            rank.barrier_with(|| nap(&mut endpoint));
        });
    }
}

#[test]
#[ignore = "needs a release's build"]
fn packed_values_unpack() {
    type Mixture = (i64, f32, Option<char>, Result<u128, String>);
    let mixture = || -> Mixture { (-300, 0.5, Some('é'), Ok(u128::MAX)) };
    let map =
        || BTreeMap::from([("long".to_owned(), vec![70_000u32; 200]), (String::new(), vec![])]);
    on_pairs(
        |a, b| {
            let mut packed = Packed::new();
            packed.pack("text").unwrap().pack(&mixture()).unwrap().pack(&map()).unwrap();
            a.post_send(b, Tag(1), packed).unwrap();
            let _sent = a.success();
        },
        |b, _| {
            let mut packed = Packed::from_bytes(b.recv_vec(Tag(1), 1000).unwrap().1).unwrap();
            assert_eq!(packed.unpack(), Ok("text".to_owned()));
            assert_eq!(packed.unpack(), Ok(mixture()));
            assert_eq!(packed.unpack(), Ok(map()));
            assert!(packed.is_exhausted());
        },
    );
}

#[test]
#[ignore = "needs a release's build"]
fn every_released_variable_is_still_a_setting() {
    // In the first cast, the release plays rank 0.
    casts(2).next().unwrap().run(|rank| {
        let names = Vec::from_iter(tagwire::diagnostics::settings().iter().map(|it| it.name));
        let released = String::from_utf8(rank.all_gather(names.join(" ").as_bytes()).remove(0));
        for name in released.unwrap().split(' ') {
            assert!(names.contains(&name), "{name} is gone");
        }
    });
}
