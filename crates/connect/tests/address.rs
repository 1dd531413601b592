//! Addresses and settings, as text and as bytes.

use std::net::{IpAddr, SocketAddr};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tagwire_connect::{Address, AddressError, Config, Key, Listeners, TransportKind, TransportSet};

const RUN_TEXT: &str =
    "tw-241040o0b0dge1o70s3ge1o70s3ge1o70s3ge2g0000vq000000000000000000000005d4fov50";

fn run_bytes(secret: [u8; 16], port: u16, contexts: u16, ips: &[IpAddr]) -> Vec<u8> {
    let families = ips.iter().rev().fold(0, |bits, ip| bits << 1 | u8::from(ip.is_ipv6()));
    let mut bytes = vec![0x11, ips.len() as u8, families];
    bytes.extend([&contexts.to_le_bytes()[..], &port.to_le_bytes(), &secret].concat());
    for ip in ips {
        match ip {
            IpAddr::V4(ip) => bytes.extend(ip.octets()),
            IpAddr::V6(ip) => bytes.extend(ip.octets()),
        }
    }
    bytes
}

fn parse(text: &str) -> Result<Address, AddressError> {
    text.parse()
}

#[test]
fn formats_are_stable() {
    let _watchdog = tagwire_testkit::watchdog();
    let ips = ["10.0.0.1".parse().unwrap(), "fd00::2".parse().unwrap()];
    let run = parse(RUN_TEXT).unwrap();
    assert_eq!(run.to_bytes(), run_bytes([7; 16], 7000, 3, &ips));
    assert_eq!(run.to_string(), RUN_TEXT);
    let derived = 0xc128db650597ed655e158c30ae18238d_u128.to_be_bytes();
    assert_eq!(run.context(2).unwrap().to_bytes(), run_bytes(derived, 7002, 1, &ips));
    assert_eq!((run.contexts(), run.context(3)), (3, None));

    assert_eq!(parse("10.0.0.1:258").unwrap().to_bytes(), [0x12, 2, 1, 10, 0, 0, 1]);
    let v6 = [&[0x13, 2, 1][..], &1u128.to_be_bytes(), &[0; 4]].concat();
    assert_eq!(parse("[::1]:258").unwrap().to_bytes(), v6);
    assert_eq!(parse(" Node-1:258\n").unwrap().to_bytes(), b"\x14\x02\x01\x06node-1");
    assert_eq!(parse(":80"), parse("[::]:80"));
}

#[test]
fn every_name_that_dns_allows_is_taken_and_only_a_long_one_is_of_version_2() {
    let _watchdog = tagwire_testkit::watchdog();
    for len in 1..=253 {
        let name = String::from_iter("worker-0.svc.".chars().cycle().take(len));
        let address = parse(&format!("{name}:258")).unwrap();
        let first = if len <= 60 { 0x14 } else { 0x24 };
        let mut bytes = [&[first, 2, 1, len as u8], name.as_bytes()].concat();
        assert_eq!((&address.to_bytes(), address.to_string()), (&bytes, format!("{name}:258")));
        assert_eq!(Address::from_bytes(&bytes), Ok(address));
        bytes[0] ^= 0x30;
        assert!(matches!(Address::from_bytes(&bytes), Err(AddressError::Damaged(_))));
    }
}

#[test]
fn a_scope_is_an_interface_or_its_number() {
    let _watchdog = tagwire_testkit::watchdog();
    for text in ["[fe80::1%lo]:7000", " [FE80::1%LO]:7000", "[fe80::1%1]:7000"] {
        assert_eq!(parse(text).unwrap().to_string(), "[fe80::1%1]:7000");
    }
}

#[test]
fn errors_name_the_fault() {
    let _watchdog = tagwire_testkit::watchdog();
    assert_eq!(parse("  "), Err(AddressError::Empty));
    assert_eq!(parse("node1"), Err(AddressError::Unrecognised));
    assert_eq!(parse("node1:70000"), Err(AddressError::Port("70000".into())));
    assert_eq!(parse("::1:80"), Err(AddressError::Host("::1".into())));
    assert_eq!(parse("10.0.1:80"), Err(AddressError::Host("10.0.1".into())));
    assert!(matches!(parse(&format!("{}:1", "n".repeat(255))), Err(AddressError::NameTooLong(_))));
    for alone in ["[::1]", "[fe80::1%lo]", "10.0.0.1"] {
        assert_eq!(parse(alone), Err(AddressError::NoPort(alone.into())));
    }
    assert_eq!(parse("[fe80::1%nic9]:80"), Err(AddressError::Scope("nic9".into())));
    assert_eq!(Address::from_bytes(&[0x21, 0]), Err(AddressError::Version(2)));
    assert_eq!(Address::from_bytes(&[0x12, 1]), Err(AddressError::Truncated));
    assert_eq!(Address::from_bytes(&[0; 64]), Err(AddressError::Empty));
    for index in 3..RUN_TEXT.len() {
        let mut typo = RUN_TEXT.to_owned();
        typo.replace_range(index..=index, if typo.as_bytes()[index] == b'a' { "b" } else { "a" });
        assert_eq!(parse(&typo), Err(AddressError::Checksum));
        assert_eq!(parse(&RUN_TEXT[..index]), Err(AddressError::Checksum));
    }
}

#[test]
fn debug_output_holds_no_secret() {
    let _watchdog = tagwire_testkit::watchdog();
    let shown = format!("{:?}", parse(RUN_TEXT).unwrap());
    assert!(
        shown.contains("7000") && !shown.contains("7, 7") && !shown.contains("0707"),
        "{shown}"
    );
    assert_eq!(format!("{:?}", "sesame".parse::<Key>().unwrap()), "Key(..)");
    assert!(" ".parse::<Key>().is_err());
}

#[test]
fn transport_lists_parse() {
    let _watchdog = tagwire_testkit::watchdog();
    let set: TransportSet = " TCP, shm,self,".parse().unwrap();
    assert_eq!(set, [TransportKind::Shm, TransportKind::Tcp].into());
    assert_eq!(set.to_string(), "shm,tcp");
    assert_eq!(TransportKind::Loopback.to_string(), "self");
    let error = "shm,udp".parse::<TransportSet>().unwrap_err().to_string();
    assert!(error.contains("`udp`") && error.contains("shm, psm2, psm, verbs, tcp"), "{error}");
    assert!("".parse::<TransportSet>().is_err());
}

#[test]
fn advertised_addresses_are_cut_to_fit() {
    let _watchdog = tagwire_testkit::watchdog();
    let config = Config::new().advertise(["fd00::1, fd00::2,fd00::3", "10.0.0.1"]);
    let address = Listeners::bind(&config, 1).unwrap()[0].address();
    assert!(format!("{address:?}").contains("[fd00::1, fd00::2, 10.0.0.1]"), "{address:?}");
    let address = Listeners::bind(&Config::new().advertise(["lo"]), 1).unwrap()[0].address();
    assert!(format!("{address:?}").contains("127.0.0.1"), "{address:?}");
    let error = Listeners::bind(&Config::new().advertise(["nic9"]), 1).unwrap_err().to_string();
    assert!(error.contains("`nic9`") && error.contains("lo"), "{error}");
}

fn assert_round_trips(address: &Address) {
    let mut bytes = address.to_bytes();
    assert!(bytes.len() <= Address::MAX_LEN);
    assert_eq!(Address::from_bytes(&bytes).as_ref(), Ok(address));
    bytes.resize(Address::MAX_LEN, 0);
    assert_eq!(Address::from_bytes(&bytes).as_ref(), Ok(address));
    assert_eq!(parse(&format!(" {address}\n").to_uppercase()).as_ref(), Ok(address));
    assert!(address.context(address.contexts() - 1).is_some());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn addresses_round_trip(
        secret: [u8; 16],
        port in 0..60_000u16,
        contexts in 1..5_000u16,
        ips in prop::collection::vec(any::<IpAddr>(), 0..3),
        socket: SocketAddr,
        name in "[a-z][a-z0-9.-]{0,59}",
    ) {
        let _watchdog = tagwire_testkit::watchdog();
        let run = Address::from_bytes(&run_bytes(secret, port, contexts, &ips)).unwrap();
        assert!(run.to_string().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
        for address in [run, Address::service(socket), parse(&format!("{name}:{port}")).unwrap()] {
            assert_round_trips(&address);
        }
    }

    #[test]
    fn junk_is_refused_or_sound(
        first in 0x10..0x16u8,
        rest in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..70),
        text in "(tw-)?\\PC{0,20}(:[0-9]{0,6})?",
    ) {
        let _watchdog = tagwire_testkit::watchdog();
        let bytes = [&[first], &rest[..]].concat();
        let decoded = (0..=bytes.len()).map(|len| Address::from_bytes(&bytes[..len]));
        decoded.chain([parse(&text)]).flatten().for_each(|address| assert_round_trips(&address));
    }
}
