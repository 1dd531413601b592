//! Overlaps the lanes: later ones compile in the time that earlier ones' tests leave idle.
//!
//! This thread meets the lanes' needs and then runs them, one at a time. Another goes ahead with
//! their builds, under `SCHED_IDLE`, which gives way to any test at once.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Session;
use super::lanes::Lane;
use crate::shell;

pub(super) struct Report<'a> {
    pub(super) lane: &'a Lane,
    /// Whether the lane ran, or why it failed.
    pub(super) ran: Result<bool>,
    /// With the time for which the build gave way.
    pub(super) build_time: Duration,
    pub(super) run_time: Duration,
    pub(super) session: Session,
}

impl<'a> Report<'a> {
    fn provide(lane: &'a Lane, install: bool) -> Self {
        let mut session = Session::new(install);
        let ran = session.provide(lane.name, lane.needs);
        Self { lane, ran, build_time: Duration::ZERO, run_time: Duration::ZERO, session }
    }

    /// Does one half of the lane, unless that was skipped or has failed, and returns its time.
    fn take_on(&mut self, half: fn(&mut Session) -> Result<()>) -> Duration {
        let start = Instant::now();
        if matches!(self.ran, Ok(true)) {
            self.ran = half(&mut self.session).map(|()| true);
        }
        start.elapsed()
    }
}

pub(super) fn run<'a>(lanes: &[&'a Lane], install: bool) -> Vec<Report<'a>> {
    let (to_build, provided) = mpsc::channel::<Report>();
    let (to_run, built) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            // A lone lane has no test to give way to, and would starve on a busy machine.
            if lanes.len() > 1
                && let Err(error) = give_way()
            {
                eprintln!("warning: builds will compete with tests: {error:#}");
            }
            for mut report in provided {
                shell::label_output(report.lane.name);
                report.build_time = report.take_on(report.lane.build);
                let _only_after_a_panic = to_run.send(report);
            }
        });
        for lane in lanes {
            let _only_after_a_panic = to_build.send(Report::provide(lane, install));
        }
        drop(to_build);
        let finish = |mut report: Report<'a>| {
            println!("\n==> {}: {}", report.lane.name, report.lane.about);
            report.run_time = report.take_on(report.lane.run);
            report
        };
        built.into_iter().map(finish).collect()
    })
}

/// Leaves this thread, and whatever it starts, only the processor time that nobody else wants.
fn give_way() -> Result<()> {
    let task = std::fs::read_link("/proc/thread-self")?;
    let id = task.file_name().context("/proc names no thread")?;
    shell::read(shell::command("chrt").args(["--idle", "--pid", "0"]).arg(id)).map(drop)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use anyhow::{bail, ensure};

    use super::super::lanes::nothing;
    use super::*;

    const LANE: Lane = Lane { name: "x", about: "", needs: &[], build: nothing, run: nothing };

    fn outcomes(lanes: &[&Lane]) -> Vec<Result<bool, String>> {
        run(lanes, false).into_iter().map(|it| it.ran.map_err(|it| it.to_string())).collect()
    }

    #[test]
    fn a_build_gives_way_to_the_run_beside_it() {
        static BOTH: Barrier = Barrier::new(2);
        fn meet(is_idle: bool) -> Result<()> {
            BOTH.wait();
            let policy = shell::read(shell::command("sh").args(["-c", "chrt --pid $$"]))?;
            ensure!(policy.contains("SCHED_IDLE") == is_idle, "{policy}");
            Ok(())
        }
        let _watchdog = tagwire_testkit::watchdog();
        let lanes =
            [&Lane { run: |_| meet(false), ..LANE }, &Lane { build: |_| meet(true), ..LANE }];
        assert_eq!(outcomes(&lanes), [Ok(true), Ok(true)]);
    }

    #[test]
    fn a_failed_half_fails_its_lane_alone() {
        let _watchdog = tagwire_testkit::watchdog();
        let unbuilt = Lane { build: |_| bail!("build"), run: |_| bail!("ran anyway"), ..LANE };
        let lanes = [&unbuilt, &Lane { run: |_| bail!("run"), ..LANE }, &LANE];
        assert_eq!(outcomes(&lanes), [Err("build".into()), Err("run".into()), Ok(true)]);
    }
}
