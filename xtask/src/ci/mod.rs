//! `cargo xtask ci`: runs lanes of checks and sums them up.

mod compatibility;
mod examples;
pub(crate) mod features;
mod lanes;
mod launchers;
mod libfabric;
mod packaging;
mod portability;
mod sanitizer;
mod schedule;
mod session;
mod unprivileged;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use lanes::{LANES, Lane};
use schedule::Report;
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

/// Runs the chore. A failed lane does not stop the later ones.
pub fn run(options: &Options) -> Result<()> {
    let start = Instant::now();
    let reports = schedule::run(&options.lanes(), options.install);
    println!("\n{}", summary(&reports, start.elapsed()));
    let failed = Vec::from_iter(reports.iter().filter(|it| it.ran.is_err()).map(|it| it.lane.name));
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

fn summary(reports: &[Report], total: Duration) -> String {
    let tables = reports.iter().flat_map(|report| &report.session.tables);
    let mut text = String::from_iter(tables.map(|table| format!("{table}\n\n")));
    text += &format!("{:<14}{:<20}{:>8}{:>10}", "lane", "outcome", "run", "build");
    let (mut parts, mut tests, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for Report { lane: Lane { name: lane, .. }, ran, run_time, build_time, session } in reports {
        let whole = session.skipped_parts.is_empty() && session.skipped_tests.is_empty();
        let outcome = match ran {
            Ok(true) if whole => "passed",
            Ok(true) => "passed, with skips",
            Ok(false) => "skipped",
            Err(_) => "FAILED",
        };
        let [run, build] = [run_time, build_time].map(Duration::as_secs_f64);
        text += &format!("\n{lane:<14}{outcome:<20}{run:>6.1} s{build:>8.1} s");
        parts.extend_from_slice(&session.skipped_parts);
        tests.extend_from_slice(&session.skipped_tests);
        failures.extend(ran.as_ref().err().map(|error| format!("{lane}: {error:#}")));
    }
    text += &format!("\n{:<34}{:>6.1} s", "in all, with installing", total.as_secs_f64());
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

    use super::lanes::nothing;
    use super::*;
    use crate::needs::Need;
    use crate::shell;

    const IDLE: Lane = Lane { name: "x", about: "", needs: &[], build: nothing, run: nothing };

    fn summary_of(lane: &Lane, install: bool) -> String {
        summary(&schedule::run(&[lane], install), Duration::ZERO)
    }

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
        let lane = Lane { needs, build: |_| bail!("built"), run: |_| bail!("ran"), ..IDLE };
        let text = summary_of(&lane, false);
        assert!(
            text.contains(" skipped ") && text.ends_with("apt-get install its-package"),
            "{text}"
        );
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
        let lane = Lane { run, ..IDLE };
        let text = summary_of(&lane, false);
        assert!(
            text.contains("passed, with skips") && text.ends_with("a::b: no adapter"),
            "{text}"
        );
        assert!(summary_of(&lane, true).contains("FAILED"));
    }

    #[test]
    fn install_tells_tests_not_to_skip() {
        let _watchdog = tagwire_testkit::watchdog();
        script(&mut Session::new(true), r#"test "$TAGWIRE_TEST_NO_SKIP" = 1"#).unwrap();
    }
}
