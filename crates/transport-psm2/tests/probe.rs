//! What `probe` and a first greeting say on machines that lack something.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use tagwire_testkit::{Ranks, replaying, watchdog};
use tagwire_transport::{Descriptor, LinkId, Standalone, Transport};
use tagwire_transport_psm2::{Api, Config, Psm, probe};

/// A process that sees one adapter with a port in `state`, and an empty file for the library.
fn machine(name: &str, state: Option<&str>) -> (Ranks, PathBuf) {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("psm2-probe-{name}"));
    if !replaying() {
        fs::create_dir_all(&root).unwrap();
        fs::write(root.join("libpsm2.so.2"), "").unwrap();
        if let Some(state) = state {
            fs::create_dir_all(root.join("hfi1_0/ports/1")).unwrap();
            fs::write(root.join("hfi1_0/ports/1/state"), state).unwrap();
        }
    }
    let ranks = Ranks::new(1)
        .wrap(0, &["env", "-u", "PSM2_DEVICES"])
        .env_all("HFI_SYSFS_PATH", root.join("hfi1_0"))
        .env_all("LD_LIBRARY_PATH", &root);
    (ranks, root)
}

fn assert_refused(words: &[&str]) {
    let error = probe(Api::Psm2).unwrap_err().to_string();
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

#[test]
fn a_missing_adapter_is_named() {
    let _watchdog = watchdog();
    machine("absent", None).0.run(|_| assert_refused(&["no Omni-Path adapter", "modprobe hfi1"]));
}

#[test]
fn a_port_that_is_down_is_named() {
    let _watchdog = watchdog();
    machine("down", Some("1: DOWN\n")).0.run(|_| assert_refused(&["hfi1_0", "fabric manager"]));
}

#[test]
fn a_library_that_would_pin_the_process_is_refused() {
    let _watchdog = watchdog();
    let ranks =
        machine("pins", Some("4: ACTIVE\n")).0.wrap(0, &["env", "-u", "HFI_NO_CPUAFFINITY"]);
    ranks.run(|_| assert_refused(&["HFI_NO_CPUAFFINITY=1"]));
}

#[test]
fn a_broken_library_fails_the_greeting_and_not_the_probe() {
    let _watchdog = watchdog();
    let (ranks, root) = machine("broken", Some("4: ACTIVE\n"));
    ranks.env_all("HFI_NO_CPUAFFINITY", "1").run(|_| {
        let file = root.join("libpsm2.so.2").display().to_string();
        assert_eq!(probe(Api::Psm2), Ok(format!("hfi1_0 through {file}")));
        let mut node =
            Standalone::new(|watcher| Psm::new(watcher, Api::Psm2, Config::default())).unwrap();
        let lifeline = Descriptor::new(UnixStream::pair().unwrap().0);
        for _ in 0..2 {
            let error = node.transport().greet(LinkId(0), &lifeline).unwrap_err().to_string();
            assert!(error.starts_with(&format!("cannot load {file}")), "{error}");
        }
        assert_eq!(node.transport().patience(), None);
    });
}

#[test]
fn truescale_needs_both_of_its_variables() {
    let _watchdog = watchdog();
    let (ranks, root) = machine("truescale", None);
    if !replaying() {
        fs::create_dir_all(root.join("qib0/ports/1")).unwrap();
        fs::write(root.join("qib0/ports/1/state"), "4: ACTIVE\n").unwrap();
        fs::write(root.join("libpsm_infinipath.so.1"), "").unwrap();
    }
    let unset = ["PSM_DEVICES", "IPATH_NO_CPUAFFINITY", "IPATH_NO_BACKTRACE"];
    let ranks = unset.iter().fold(ranks, |ranks, name| ranks.wrap(0, &["env", "-u", name]));
    ranks.env_all("IPATH_SYSFS_PATH", root.join("qib0")).run(|_| {
        let error = probe(Api::Psm).unwrap_err().to_string();
        assert!(unset[1..].iter().all(|name| error.contains(name)), "{error}");
    });
}
