//! The Python package beside mpi4py on Open MPI, and its backend for PyTorch beside Gloo.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Result, bail, ensure};

use crate::row::{Row, number};

pub(super) fn beside_mpi4py() -> Result<Vec<Row>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let python = folder.join("../../target/venv/openmpi/bin/python");
    if !python.exists() {
        let remedy = "run `cargo xtask bench --install mpi4py`";
        return Ok(vec![Row::skipped("arrays beside mpi4py", remedy.into())]);
    }
    let mut job = std::process::Command::new(folder.join("../../target/conda/openmpi/bin/mpiexec"));
    job.args("--allow-run-as-root -n 2 --mca pml ob1 --mca btl sm,self".split(' '));
    job.arg(python).arg(folder.join("beside_mpi4py.py"));
    // NumPy's idle threads would spin on the ranks' cores.
    rows(job.env("OPENBLAS_NUM_THREADS", "1"))
}

pub(super) fn beside_gloo() -> Result<Vec<Row>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let python = folder.join("../../target/venv/gloo/bin/python");
    if !python.exists() {
        let remedy = "run `cargo xtask bench --install gloo`";
        return Ok(vec![Row::skipped("PyTorch beside Gloo", remedy.into())]);
    }
    rows(
        std::process::Command::new(python)
            .arg(folder.join("beside_gloo.py"))
            .env("OMP_NUM_THREADS", "1"),
    )
}

fn rows(job: &mut std::process::Command) -> Result<Vec<Row>> {
    let output = job.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the job failed ({})", output.status);
    String::from_utf8(output.stdout)?.lines().map(row).collect()
}

fn row(line: &str) -> Result<Row> {
    let [what, speed_up, ours, theirs, ref least @ ..] = Vec::from_iter(line.split('\t'))[..]
    else {
        bail!("the job printed `{line}`");
    };
    let note = format!("{} ns against {}", number(ours.parse()?), number(theirs.parse()?));
    Ok(Row::new(what, speed_up.parse()?, "x")
        .at_least(least.first().map_or(Ok(1.0), |it| it.parse())?)
        .note(note))
}
