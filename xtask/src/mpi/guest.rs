//! An MPI job over verbs, between the two devices of the Soft-RoCE guest.

use std::path::Path;

use anyhow::Result;

use super::job::{Job, Mpi};
use super::{Program, command_line, judge};
use crate::ci::Session;
use crate::needs::Need;
use crate::shell;

pub(crate) const NEEDS: &[Need] = &[
    Need::Program { name: "hostname", debian: "hostname" },
    Need::Debian("openmpi-bin"),
    Need::Debian("libopenmpi-dev"),
];

const JOB: Job = Job { mpi: Mpi::OpenMpi4, ranks: 2, transport: "verbs" };
const NEXT_RANK: &str = "--- a rank printed:";

/// The launcher would mix the ranks' lines, and the guest's files end with it.
const RANK: &str =
    r#"rank=$OMPI_COMM_WORLD_RANK; TAGWIRE_VERBS_DEVICE=rxe$rank exec "$@" >/run/rank-$rank 2>&1"#;

/// Runs the shell command `first` and then the job, so that the guest boots once for both.
pub(crate) fn run_after(session: &mut Session, provider: &Path, first: &str) -> Result<()> {
    let script = format!(
        r#"{first} || exit
        hostname localhost && TMPDIR=/dev/shm "$@"; status=$?
        for log in /run/rank-*; do echo '{NEXT_RANK}'; cat $log; done
        exit $status"#
    );
    let mut guest = shell::command(shell::root().join("testing/rigs/softroce-vm"));
    guest.env("IPATH_NO_BACKTRACE", "1").args(["sh", "-c", &script, "sh"]);
    JOB.choose_provider(&mut guest, provider);
    guest.args(["sh", "-c", RANK, "sh"]).args(command_line(JOB.mpi, Program::C)?);

    let mut text = String::new();
    session.run_watching(&mut guest, |line| text.extend([line, "\n"]))?;
    let outputs = Vec::from_iter(text.split(NEXT_RANK).skip(1).map(str::to_owned));
    println!("Open MPI on verbs: {}", judge(JOB, Program::C, &outputs)?);
    session.check_skips()
}
