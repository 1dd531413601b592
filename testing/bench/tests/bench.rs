//! The program runs and prints its table. No test judges a figure.

use std::process::{Command, Output};

fn bench(name: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_tagwire-bench")).arg(name).output().unwrap()
}

#[test]
fn a_figure_has_a_row_for_each_transport_and_the_status_follows_the_verdicts() {
    let _watchdog = tagwire_testkit::watchdog();
    let output = bench(" Death");
    let table = String::from_utf8_lossy(&output.stdout);
    for name in ["| death:shm ", "| death:tcp "] {
        let row = table.lines().find(|line| line.starts_with(name));
        assert!(row.is_some_and(|row| row.contains("100 ms")), "{output:?}");
    }
    assert_eq!(output.status.success(), !table.contains("MISSED"), "{output:?}");
}

#[test]
fn an_unknown_name_gets_the_list() {
    let _watchdog = tagwire_testkit::watchdog();
    let output = bench("deth");
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && complaint.contains("death:shm"), "{output:?}");
}

#[test]
fn messages_pass_under_valgrind() {
    let _watchdog = tagwire_testkit::watchdog();
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--tool=none", env!("CARGO_BIN_EXE_tagwire-bench")]);
    match valgrind.args(["--messages", "shm", "4"]).output() {
        Ok(output) => assert!(output.status.success(), "{output:?}"),
        Err(error) => tagwire_testkit::skip(format!("cannot start valgrind: {error}")),
    }
}
