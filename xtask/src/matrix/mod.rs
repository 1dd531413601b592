//! `cargo xtask matrix`: the conformance suites on every transport.

mod batch;
mod options;
pub(crate) mod place;
mod suites;
mod ucx;

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::batch::Outcome;
pub use self::options::Options;
use self::options::Selection;
use self::place::{Adapters, Place};
pub(crate) use self::suites::covers;
use self::suites::{SUITES, Suite, Transport};
use crate::artifacts::{self, Artifact};
use crate::ci::{Session, features};
use crate::shell::cargo;

struct Row {
    transport: &'static str,
    place: String,
    suite: &'static str,
    outcome: Outcome,
    time: Duration,
}

/// Runs what `options` select, and prints the table.
pub fn run(options: Options) -> Result<()> {
    let (install, selection) = (options.install, options.selection()?);
    let mut session = Session::new(install);
    let mut rows = run_suites(&mut session, &selection, |_| true)?;
    if selection == Selection::default() {
        rows.push(build_alone(Session::new(install)));
    }
    println!("\n{}", table(&rows));
    judge(&rows)?;
    session.check_skips()
}

/// The lane of `cargo xtask ci`, which builds the crates alone in a lane of its own.
pub(crate) fn lane(session: &mut Session) -> Result<()> {
    let rows = run_suites(session, &Selection::default(), Suite::is_for_ci)?;
    session.tables.push(table(&rows));
    judge(&rows)?;
    session.check_skips()
}

fn run_suites(
    session: &mut Session,
    selection: &Selection,
    is_wanted: fn(&Suite) -> bool,
) -> Result<Vec<Row>> {
    let pair = selection.pair.as_ref();
    let adapters = pair.map_or_else(Adapters::here, Adapters::of)?;
    let is_narrow = pair.is_some() || selection.filter.is_some();
    let is_chosen = |suite: &&Suite| {
        (selection.transports.is_empty() || selection.transports.contains(&suite.transport))
            && is_wanted(suite)
            && (!is_narrow || suite.name == "messaging")
    };
    let librma = selection.librma.as_deref();
    let place = |suite| Place::choose(suite, &adapters, pair).map(|it| it.with_librma(librma));
    let planned = SUITES.iter().filter(is_chosen).map(|it| (it, place(it)));
    let mut planned = Vec::from_iter(planned);
    planned.sort_by_key(|(it, place)| (it.transport as u8, matches!(place, Ok(Place::Adapter(_)))));

    let mut rows = Vec::new();
    for group in planned.chunk_by(|a, b| (a.0.transport, &a.1) == (b.0.transport, &b.1)) {
        let (suites, place) = (Vec::from_iter(group.iter().map(|it| it.0)), &group[0].1);
        let all = |outcome| vec![(outcome, Duration::ZERO); suites.len()];
        let outcomes = match place {
            Ok(place) => run_group(session, place, &suites, selection.filter.as_deref())
                .unwrap_or_else(|error| all(Outcome::Failed(format!("{error:#}")))),
            Err(reason) => all(Outcome::Skipped(reason.to_string())),
        };
        rows.extend(suites.iter().zip(outcomes).map(|(suite, (outcome, time))| Row {
            transport: suite.transport.name(),
            place: place.as_ref().map_or("-".into(), Place::describe),
            suite: suite.name,
            outcome,
            time,
        }));
    }
    Ok(rows)
}

/// Runs suites of one transport.
fn run_group(
    session: &mut Session,
    place: &Place,
    suites: &[&Suite],
    filter: Option<&str>,
) -> Result<Vec<(Outcome, Duration)>> {
    let transport = suites[0].transport;
    let build_needs = if transport == Transport::Verbs { features::VERBS } else { &[] };
    let needs = [&place.needs(), build_needs].concat();
    if !session.provide(&format!("matrix on {}", transport.name()), &needs)? {
        let skipped = Outcome::Skipped(crate::needs::remedies(&needs));
        return Ok(vec![(skipped, Duration::ZERO); suites.len()]);
    }
    let binaries = build(suites)?;
    let find = |&suite: &&'_ Suite| {
        let Suite { binary: (folder, target), .. } = suite;
        let binary = binaries.iter().find(|it| it.is(folder, target));
        binary.with_context(|| format!("the crate in `{folder}` has no test `{target}`"))
    };
    let found = suites.iter().map(find).collect::<Result<Vec<_>>>()?;
    let jobs = Vec::from_iter(suites.iter().copied().zip(found));
    Ok(batch::run(session, place, &jobs, filter))
}

fn build(suites: &[&Suite]) -> Result<Vec<Artifact>> {
    if suites[0].transport == Transport::Extoll {
        // A part of the build below, for those who come only to try their librma.
        let targets = suites.iter().map(|suite| format!("--test={}", suite.binary.1));
        return artifacts::tests(cargo("test --workspace").args(targets));
    } else if suites[0].transport != Transport::Verbs {
        // The very build of the `tests` lane.
        return artifacts::tests(&mut cargo("test --workspace --tests"));
    }
    let mut build = cargo("test -p tagwire-transport-verbs -p tagwire-conformance");
    build.args(["--features=verbs", "--profile=verbs"]);
    for suite in suites {
        build.args(["--test", suite.binary.1]);
    }
    artifacts::tests(&mut build)
}

fn build_alone(mut session: Session) -> Row {
    let began = std::time::Instant::now();
    let outcome = match features::count_builds(&mut session) {
        Ok(tests) => Outcome::Passed { tests, skipped: session.skipped_parts.len() },
        Err(error) => Outcome::Failed(format!("{error:#}")),
    };
    session.skipped_parts.iter().for_each(|part| println!("skipped {part}"));
    let place = Place::ThisHost.describe();
    Row { transport: "-", place, suite: "crates, features", outcome, time: began.elapsed() }
}

fn judge(rows: &[Row]) -> Result<()> {
    let failed = rows.iter().filter(|row| matches!(row.outcome, Outcome::Failed(_)));
    let failed = Vec::from_iter(failed.map(|row| format!("{} {}", row.transport, row.suite)));
    ensure!(failed.is_empty(), "the matrix failed on: {}", failed.join("; "));
    Ok(())
}

fn table(rows: &[Row]) -> String {
    let width = rows.iter().map(|row| row.place.len()).fold("environment".len(), usize::max) + 2;
    let line = |transport: &str, place: &str, suite: &str, time: &str, outcome: &str| {
        format!("{transport:<11}{place:<width$}{suite:<20}{time:>7}  {outcome}")
    };
    let lines = rows.iter().map(|row| {
        let outcome = match &row.outcome {
            Outcome::Passed { tests, skipped: 0 } => format!("passed {tests}"),
            Outcome::Passed { tests, skipped } => format!("passed {tests}, skipped {skipped}"),
            Outcome::Failed(why) => format!("FAILED: {why}"),
            Outcome::Skipped(why) => format!("skipped: {why}"),
        };
        let time = format!("{:.1} s", row.time.as_secs_f64());
        line(row.transport, &row.place, row.suite, &time, &outcome)
    });
    let head = line("transport", "environment", "suite", "time", "outcome");
    let lacks_librma = rows.iter().any(|row| row.place == Place::ExtollEmulator(None).describe());
    let note = lacks_librma.then(|| {
        "The real librma was not run: extoll used a stand-in for it. Supply one with --librma PATH.".into()
    });
    Vec::from_iter([head].into_iter().chain(lines).chain(note)).join("\n")
}
