//! Runs one MPI job on the provider, in a network namespace that has only loopback.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::clients::{MPICH, OPEN_MPI};
use crate::shell;

/// Ranks poll, so a job that takes seconds on idle cores takes minutes on busy ones.
const TIME_LIMIT: &str = "15m";

/// An MPI library with its launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mpi {
    Mpich,
    OpenMpi5,
    /// Debian's, on libfabric 1.17.
    OpenMpi4,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) mpi: Mpi,
    pub(super) ranks: usize,
    /// The only transport that tagwire may use.
    pub(super) transport: &'static str,
}

impl Job {
    /// Runs `program` and returns what each rank printed, beside how the launcher ended.
    pub(super) fn run(
        self,
        provider: &Path,
        program: &[OsString],
    ) -> Result<(Vec<String>, Result<()>)> {
        let logs = shell::root().join(format!("target/provider/logs-{}", std::process::id()));
        if logs.exists() {
            fs::remove_dir_all(&logs)?;
        }
        fs::create_dir_all(&logs)?;
        let mut job = shell::command("timeout");
        // With a process namespace too, no rank outlives the job.
        job.args([
            TIME_LIMIT,
            "unshare",
            "--net",
            "--uts",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]);
        // The libraries name shared files by process id, which jobs in such namespaces have in common.
        // `MPI_Comm_join` is tested on a socket that is bound to the host's name.
        let prepare = r#"ip link set lo up && hostname localhost &&
            mount -t tmpfs tmpfs /dev/shm && exec "$@""#;
        job.env("TMPDIR", "/dev/shm").args(["sh", "-c", prepare, "sh"]);
        self.choose_provider(&mut job, provider);
        // The launchers would mix the ranks' lines.
        job.args(["sh", "-c", r#"exec "$@" >"$0/$$" 2>&1"#]).arg(&logs).args(program);
        let ended = shell::run(job.env("OPENBLAS_NUM_THREADS", "1"));
        let outputs = fs::read_dir(&logs)?
            .map(|log| Ok(String::from_utf8_lossy(&fs::read(log?.path())?).into_owned()));
        let outputs = outputs.collect::<Result<_>>().context("read the ranks' output")?;
        fs::remove_dir_all(logs)?;
        Ok((outputs, ended))
    }

    /// Adds the launcher, with the settings that leave the library no other path.
    pub(super) fn choose_provider(self, job: &mut Command, folder: &Path) {
        job.env("FI_PROVIDER_PATH", folder).env("FI_PROVIDER", "tagwire");
        job.env("TAGWIRE_TRANSPORTS", self.transport).env("TAGWIRE_STATS", "1");
        if self.mpi == Mpi::Mpich {
            job.env("MPIR_CVAR_CH4_NETMOD", "ofi").env("MPIR_CVAR_NOLOCAL", "1");
            job.arg(MPICH.program("mpiexec")).args(["-launcher", "fork", "-hosts", "127.0.0.1"]);
        } else {
            let is_debians = self.mpi == Mpi::OpenMpi4;
            job.arg(if is_debians { "mpirun.openmpi".into() } else { OPEN_MPI.program("mpirun") });
            job.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
            let one_sided = if is_debians {
                [("btl", "self"), ("osc", "pt2pt")]
            } else {
                [("btl", "self,ofi"), ("osc", "rdma")]
            };
            let two_sided =
                [("pml", "cm"), ("mtl", "ofi"), ("mtl_ofi_provider_include", "tagwire")];
            for (name, value) in two_sided.into_iter().chain(one_sided) {
                job.args(["--mca", name, value]);
            }
        }
        job.arg("-n").arg(self.ranks.to_string());
    }
}
