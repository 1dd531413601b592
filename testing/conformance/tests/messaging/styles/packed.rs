//! Typed values in packed buffers.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::sync::mpsc::channel;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tagwire::{ErrorKind, Packed, Tag};
use tagwire_testkit::{pattern, watchdog};

use super::on_shared;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Command {
    Stop,
    Signal(i32),
    Move(u8, Option<Ipv4Addr>),
    Launch { program: String, environment: BTreeMap<String, Weight>, then: Vec<Command> },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Weight(f32);

fn launch() -> Command {
    Command::Launch {
        program: "a".into(),
        environment: [("k".into(), Weight(1.0))].into(),
        then: vec![Command::Signal(-2), Command::Move(7, Some(Ipv4Addr::LOCALHOST)), Command::Stop],
    }
}

const GOLDEN: &[u8] = &[
    b'P', 1, // Mark and version.
    2, 0xac, 0x02, // 300
    0,    // ()
    21, 3, 1, b'a', 1, 1, b'k', 0, 0, 0x80, 0x3f, 3, 1, 3, 2, 7, 1, 127, 0, 0, 1, 0,
];

fn unpack_all(bytes: &[u8]) -> tagwire::Result<(u64, (), Command)> {
    let mut packed = Packed::from_bytes(bytes.to_vec())?;
    Ok((packed.unpack()?, packed.unpack()?, packed.unpack()?))
}

/// The error from unpacking a `T` from a value with this encoding.
#[track_caller]
fn refusal<T: DeserializeOwned + Debug>(encoding: &[u8]) -> String {
    // A vector of bytes has the layout of a value, so this drops the outer of two lengths.
    let mut twice = Packed::new();
    let twice = twice.pack(encoding).unwrap().as_bytes();
    let outer = twice[2..].iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
    let mut packed = Packed::from_bytes([&twice[..2], &twice[2 + outer..]].concat()).unwrap();
    let error = packed.unpack::<T>().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    error.to_string()
}

#[test]
fn the_format_is_fixed() {
    let _watchdog = watchdog();
    let mut packed = Packed::new();
    packed.pack(&300u64).unwrap().pack(&()).unwrap().pack(&launch()).unwrap();
    assert_eq!(packed.as_bytes(), GOLDEN);
    assert_eq!(unpack_all(GOLDEN), Ok((300, (), launch())));
    assert!(unpack_all(b"P\x02").unwrap_err().to_string().contains("format 2"));
    assert!(unpack_all(b"hello").unwrap_err().to_string().contains("not a packed buffer"));
}

#[test]
fn short_data_is_an_error_and_damaged_data_never_panics() {
    let _watchdog = watchdog();
    for len in 0..GOLDEN.len() {
        assert_eq!(unpack_all(&GOLDEN[..len]).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let intact = unpack_all(GOLDEN);
    for change in pattern(20_000, 1).chunks(2) {
        let mut bytes = GOLDEN.to_vec();
        bytes[usize::from(change[0]) % GOLDEN.len()] ^= change[1].max(1);
        assert_ne!(unpack_all(&bytes), intact);
    }
}

#[test]
fn a_failure_leaves_the_buffer_as_it_was() {
    struct OfUnknownLength;
    impl Serialize for OfUnknownLength {
        fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            to.collect_seq((0..9).filter(|n| n % 2 == 0))
        }
    }
    let _watchdog = watchdog();
    let mut packed = Packed::new();
    assert!(packed.pack(&(1u8, OfUnknownLength)).is_err());
    packed.pack("text").unwrap();
    assert!(packed.unpack::<u8>().unwrap_err().to_string().contains("`u8`"));
    assert!(packed.unpack::<(String, u8)>().is_err());
    assert_eq!(packed.unpack::<String>().unwrap(), "text");
    assert!(packed.is_exhausted());
}

#[test]
fn claimed_lengths_and_depths_are_not_believed() {
    #[derive(Debug, Deserialize)]
    struct Weightless {
        #[serde(skip)]
        _cache: u64,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Chain(Option<Box<Chain>>);
    #[derive(Debug, Serialize, Deserialize)]
    enum Tree {
        Leaf,
        Wrapped(Box<Tree>),
        Pair(Box<Tree>, ()),
        Named { inner: Box<Tree> },
        Listed(Vec<Tree>),
        Mapped(BTreeMap<(), Tree>),
    }
    let _watchdog = watchdog();
    let huge = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    refusal::<String>(&huge);
    refusal::<Vec<u64>>(&huge);
    refusal::<HashMap<u64, u64>>(&huge);
    assert!(refusal::<Vec<Weightless>>(&huge).contains("more elements than bytes"));
    assert!(refusal::<HashMap<(), ()>>(&huge).contains("more elements than bytes"));
    let each_modest = [&[100][..], &[0xff, 0x7f].repeat(100)].concat();
    assert!(refusal::<Vec<Vec<()>>>(&each_modest).contains("more elements than bytes"));

    assert!(refusal::<Chain>(&[1; 100_000]).contains("nests too deeply"));
    for level in [&[1][..], &[2], &[3], &[4, 1], &[5, 1]] {
        assert!(refusal::<Tree>(&level.repeat(100_000)).contains("nests too deeply"));
    }

    let honest = (vec![vec![(1u8, ())]; 70_000], vec![(); 1000]);
    assert_eq!(Packed::new().pack(&honest).unwrap().unpack(), Ok(honest));
}

#[test]
fn a_packed_buffer_travels_and_comes_back_to_its_sender() {
    on_shared(3, |member| {
        let (next, previous) = member.next_and_previous();
        let ((tell_sent, sent), (tell_got, got)) = (channel(), channel());
        member.recv_then(Tag(1), 1000, move |_, got| tell_got.send(got).unwrap()).unwrap();
        let mut packed = Packed::new();
        packed.pack(&300u64).unwrap().pack(&()).unwrap().pack(&launch()).unwrap();
        member.send_then(next, Tag(1), packed, move |_, it| tell_sent.send(it).unwrap()).unwrap();

        assert_eq!(sent.recv().unwrap().ok().unwrap().buffers()[0].as_bytes(), GOLDEN);
        let (status, bytes) = got.recv().unwrap().unwrap();
        assert_eq!((status.source, status.tag), (previous, Tag(1)));
        assert_eq!(unpack_all(&bytes), Ok((300, (), launch())));
    });
}
