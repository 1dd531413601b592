//! Greetings and lifelines that must be refused.

mod support;

use std::net::{TcpListener, TcpStream};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use support::{LINK, Node, lifelines};
use tagwire_testkit::{open_descriptors, ranks, skip, watchdog};
use tagwire_transport::{Descriptor, Greeting, Transport};

/// Why a greeting is refused after `spoil`.
fn refusal(spoil: impl FnOnce(&mut Greeting)) -> String {
    let (mut a, mut b, [line_a, line_b]) = (Node::new(), Node::new(), lifelines());
    a.shm().greet(LINK, &line_a).unwrap();
    let mut greeting = b.shm().greet(LINK, &line_b).unwrap();
    spoil(&mut greeting);
    let error = a.shm().join(LINK, greeting).unwrap_err();
    assert!(a.shm().start(LINK, line_a).is_err());
    error.to_string()
}

fn memfd(len: u64, seals: SealFlags) -> Descriptor {
    let file = memfd_create("test", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap();
    ftruncate(&file, len).unwrap();
    fcntl_add_seals(&file, seals).unwrap();
    Descriptor::new(file)
}

#[test]
fn bad_bytes_are_refused() {
    let _watchdog = watchdog();
    assert!(refusal(|g| g.bytes[4] = 9).contains("version 9.1 and this process 1.1"));
    assert!(refusal(|g| g.bytes[6] = 9).contains("version 1.9 and this process 1.1"));
    assert!(refusal(|g| g.bytes[0] ^= 1).contains("malformed"));
    assert!(refusal(|g| g.bytes.push(0)).contains("malformed"));
    for len in 0..40 {
        assert!(refusal(|g| g.bytes.truncate(len)).contains("malformed"));
    }
}

#[test]
fn bad_descriptors_are_refused() {
    let _watchdog = watchdog();
    assert!(refusal(|g| g.descriptors.truncate(1)).contains("1 descriptors"));
    assert!(refusal(|g| g.descriptors.extend(lifelines())).contains("instead of 2 or 3"));
    for index in 0..2 {
        let with = |make: fn(u64) -> Descriptor| {
            refusal(|g| {
                g.descriptors[index] = make(fstat(&g.descriptors[index]).unwrap().st_size as u64);
            })
        };
        assert!(with(|len| memfd(len, SealFlags::GROW)).contains("not a sealed memfd"));
        assert!(with(|len| memfd(len - 1, SealFlags::SHRINK)).contains("bytes instead of"));
        assert!(
            with(|len| memfd(len, SealFlags::SHRINK | SealFlags::WRITE)).contains("cannot map")
        );
        assert!(with(|_| lifelines().into_iter().next().unwrap()).contains("not a sealed memfd"));
    }
}

#[test]
fn a_tcp_lifeline_is_refused() {
    let _watchdog = watchdog();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = Descriptor::new(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let error = Node::new().shm().greet(LINK, &socket).unwrap_err();
    assert!(error.to_string().contains("Unix socket"));
}

#[test]
fn another_user_is_refused() {
    let _watchdog = watchdog();
    if !rustix::process::geteuid().is_root() {
        return skip("changing the user needs root");
    }
    ranks(1, |_| {
        let [made_by_root, _other_end] = lifelines();
        rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
        let error = Node::new().shm().greet(LINK, &made_by_root).unwrap_err().to_string();
        assert!(error.contains("user 0") && error.contains("user 65534"), "{error}");
    });
}

#[test]
fn the_descriptor_limit_is_named_and_nothing_leaks() {
    let _watchdog = watchdog();
    ranks(1, |_| {
        use rustix::process::{Resource, Rlimit, setrlimit};
        let (mut node, [line, _other_end]) = (Node::new(), lifelines());
        let before = open_descriptors();
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) }).unwrap();
        let filler: Vec<_> = std::iter::from_fn(|| rustix::io::dup(&line).ok()).collect();
        let error = node.shm().greet(LINK, &line).unwrap_err().to_string();
        assert!(error.contains("RLIMIT_NOFILE") && error.contains("64"), "{error}");
        drop(filler);
        node.shm().greet(LINK, &line).unwrap();
        node.shm().close(LINK);
        assert_eq!(open_descriptors(), before);
    });
}

/// Trimming an idle ring asks for the page size, which rustix's default way crashes on.
#[test]
fn the_page_size_is_found_under_valgrind() {
    const INSIDE: &str = "TAGWIRE_TEST_UNDER_VALGRIND";
    let _watchdog = tagwire_testkit::watchdog();
    if std::env::var_os(INSIDE).is_some() {
        return assert!(rustix::param::page_size().is_power_of_two());
    }
    let mut valgrind = std::process::Command::new("valgrind");
    valgrind.arg("--tool=none").arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
    match valgrind.arg("under_valgrind").output() {
        Ok(output) => {
            assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        }
        Err(error) => tagwire_testkit::skip(format!("cannot start valgrind: {error}")),
    }
}
