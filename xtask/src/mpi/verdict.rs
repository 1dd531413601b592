//! Reads what a rank printed.

use anyhow::{Context, Result, bail, ensure};

/// The tests that one rank ran, and how many of them it skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tally {
    pub(super) ran: u64,
    pub(super) skipped: u64,
}

/// The summary of Python's `unittest`, if it passed.
pub(super) fn tally(output: &str) -> Result<Tally> {
    let (_, summary) = output.rsplit_once("\nRan ").context("the tests did not finish")?;
    let ran = number_after(summary, "").context("the summary has no count")?;
    let verdict = summary.lines().nth(2).unwrap_or_default();
    ensure!(verdict.starts_with("OK"), "the tests ended with `{verdict}`");
    Ok(Tally { ran, skipped: number_after(verdict, "skipped=").unwrap_or(0) })
}

/// The messages that tagwire says it sent over `transport`, which must be the only one that it used
/// towards other processes, and in both directions.
pub(super) fn messages_sent(output: &str, transport: &str) -> Result<u64> {
    let lines = output.lines().filter_map(|line| line.strip_prefix("tagwire: "));
    let (mut sent, mut received) = (0, 0);
    for part in lines.flat_map(|line| line.split("; ")).filter(|&part| part != "no traffic") {
        match part.split(' ').next() {
            Some("self") => {}
            Some(name) if name == transport => {
                sent += number_after(part, "sent ").unwrap_or(0);
                received += number_after(part, "received ").unwrap_or(0);
            }
            _ => bail!("only {transport} should have carried traffic, but `{part}`"),
        }
    }
    ensure!(sent > 0 && received > 0, "tagwire carried no traffic over {transport}");
    Ok(sent)
}

fn number_after(text: &str, prefix: &str) -> Option<u64> {
    text.split_once(prefix)?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finished_run_without_failures_has_a_tally() {
        let _watchdog = tagwire_testkit::watchdog();
        let run = |verdict| tally(&format!("..\n---\nRan 177 tests in 2.1s\n\n{verdict}\n")).ok();
        assert_eq!(run("OK"), Some(Tally { ran: 177, skipped: 0 }));
        assert_eq!(run("OK (skipped=24)"), Some(Tally { ran: 177, skipped: 24 }));
        assert_eq!((run("FAILED (errors=1)"), tally("....").ok()), (None, None));
    }

    #[test]
    fn traffic_counts_only_on_the_expected_transport() {
        let _watchdog = tagwire_testkit::watchdog();
        let part = |name| format!("{name} sent 5 messages 9 bytes, received 7 messages 8 bytes");
        let output =
            format!("OK\ntagwire: no traffic\ntagwire: {}; {}\n", part("self"), part("shm"));
        assert_eq!(messages_sent(&output, "shm").unwrap(), 5);
        assert!(messages_sent(&output, "tcp").is_err());
        assert!(messages_sent(&format!("tagwire: {}", part("self")), "shm").is_err());
        assert!(messages_sent("OK\n", "shm").is_err());
    }
}
