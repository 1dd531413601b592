//! `cargo xtask ci`: runs lanes of checks and sums them up.

mod compatibility;
mod examples;
pub(crate) mod features;
mod lanes;
mod launchers;
mod libfabric;
mod packaging;
mod sanitizer;
mod session;
mod unprivileged;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use lanes::{LANES, Lane};
pub(crate) use session::Session;

/// Runs the checks that CI runs.
#[derive(Debug, Parser)]
#[command(after_help = list_lanes())]
pub struct Options {
    /// Install what the lanes need, and allow no skip.
    #[arg(long)]
    install: bool,
    /// Only these lanes.
    #[arg(value_name = "LANE", value_parser = lane)]
    lanes: Vec<&'static Lane>,
}

impl Options {
    fn lanes(&self) -> Vec<&'static Lane> {
        if self.lanes.is_empty() { Vec::from_iter(LANES) } else { self.lanes.clone() }
    }
}

struct Report {
    lane: &'static str,
    /// Whether the lane ran, or why it failed.
    ran: Result<bool>,
    time: Duration,
    session: Session,
}

/// Runs the chore. A failed lane does not stop the later ones.
pub fn run(options: &Options) -> Result<()> {
    let reports = Vec::from_iter(options.lanes().iter().map(|it| run_lane(it, options.install)));
    println!("\n{}", summary(&reports));
    let failed = Vec::from_iter(reports.iter().filter(|it| it.ran.is_err()).map(|it| it.lane));
    ensure!(
        failed.is_empty(),
        "lanes failed; rerun them with `cargo xtask ci {}`",
        failed.join(" ")
    );
    Ok(())
}

fn lane(name: &str) -> Result<&'static Lane> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let lane = LANES.iter().find(|lane| plain(lane.name) == plain(name));
    lane.with_context(|| format!("there is no such lane\n\n{}", list_lanes()))
}

fn list_lanes() -> String {
    let rows = LANES.iter().map(|lane| format!("\n  {:<15}{}", lane.name, lane.about));
    format!("Lanes:{}", String::from_iter(rows))
}

fn run_lane(lane: &Lane, install: bool) -> Report {
    println!("\n==> {}: {}", lane.name, lane.about);
    let (start, mut session) = (Instant::now(), Session::new(install));
    let ran = match session.provide(lane.name, lane.needs) {
        Ok(true) => (lane.run)(&mut session).map(|()| true),
        not_run => not_run,
    };
    Report { lane: lane.name, ran, time: start.elapsed(), session }
}

fn summary(reports: &[Report]) -> String {
    let tables = reports.iter().flat_map(|report| &report.session.tables);
    let mut text = String::from_iter(tables.map(|table| format!("{table}\n\n")));
    text += &format!("{:<14}{:<20}{:>8}", "lane", "outcome", "time");
    let (mut parts, mut tests, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for Report { lane, ran, time, session } in reports {
        let whole = session.skipped_parts.is_empty() && session.skipped_tests.is_empty();
        let outcome = match ran {
            Ok(true) if whole => "passed",
            Ok(true) => "passed, with skips",
            Ok(false) => "skipped",
            Err(_) => "FAILED",
        };
        text += &format!("\n{lane:<14}{outcome:<20}{:>6.1} s", time.as_secs_f64());
        parts.extend_from_slice(&session.skipped_parts);
        tests.extend_from_slice(&session.skipped_tests);
        failures.extend(ran.as_ref().err().map(|error| format!("{lane}: {error:#}")));
    }
    let total: Duration = reports.iter().map(|report| report.time).sum();
    text += &format!("\n{:<34}{:>6.1} s", "in all", total.as_secs_f64());
    for (title, lines) in
        [("Skipped, and how to run it", parts), ("Skipped tests", tests), ("Failures", failures)]
    {
        if !lines.is_empty() {
            text += &format!("\n\n{title}:\n  {}", lines.join("\n  "));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;
    use crate::needs::Need;
    use crate::shell;

    fn script(session: &mut Session, text: &str) -> Result<()> {
        session.run(shell::command("sh").args(["-c", text]))
    }

    #[test]
    fn lanes_are_chosen_by_name() {
        let _watchdog = tagwire_testkit::watchdog();
        let one = Options::try_parse_from(["ci", "Doc_Tests", "--install"]).unwrap();
        assert!(one.install && matches!(one.lanes()[..], [Lane { name: "doc-tests", .. }]));
        let all = Options::try_parse_from(["ci"]).unwrap();
        assert!(!all.install && all.lanes().len() == LANES.len());
        for word in ["tiddy", "--help"] {
            let text = Options::try_parse_from(["ci", word]).unwrap_err().to_string();
            assert!(LANES.iter().all(|lane| text.contains(lane.about)), "{text}");
        }
    }

    #[test]
    fn a_lane_that_lacks_something_is_skipped_with_its_remedy() {
        let _watchdog = tagwire_testkit::watchdog();
        let needs = &[Need::Program { name: "tagwire-absent", debian: "its-package" }];
        let report = run_lane(&Lane { name: "x", about: "", needs, run: |_| bail!("ran") }, false);
        assert!(matches!(report.ran, Ok(false)));
        assert!(summary(&[report]).ends_with("apt-get install its-package"));
    }

    #[test]
    fn skipped_tests_are_listed_and_fail_under_install() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut session = Session::new(false);
        let run = |session: &mut Session| {
            // Stands in for a test; printing the real line would count in the enclosing CI run.
            session.note("SKIPPED a::b: no adapter");
            script(session, "true")
        };
        session.note("test a::b ... ok");
        assert!(session.skipped_tests.is_empty());
        let lane = Lane { name: "x", about: "", needs: &[], run };
        let text = summary(&[run_lane(&lane, false)]);
        assert!(
            text.contains("passed, with skips") && text.ends_with("a::b: no adapter"),
            "{text}"
        );
        assert!(summary(&[run_lane(&lane, true)]).contains("FAILED"));
    }

    #[test]
    fn install_tells_tests_not_to_skip() {
        let _watchdog = tagwire_testkit::watchdog();
        script(&mut Session::new(true), r#"test "$TAGWIRE_TEST_NO_SKIP" = 1"#).unwrap();
    }
}
