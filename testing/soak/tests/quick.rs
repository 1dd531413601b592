//! A short soak, so that the long one is known to work.

use std::process::Command;

#[test]
fn a_few_seconds_of_faults_end_at_the_baseline() {
    let _watchdog = tagwire_testkit::watchdog();
    let output =
        Command::new(env!("CARGO_BIN_EXE_tagwire-soak")).args(["3", "1"]).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && !text.contains("checked 0 messages"), "{text}");
}
