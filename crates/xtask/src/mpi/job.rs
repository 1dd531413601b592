//! Runs one MPI job on a libfabric provider, in a network namespace that has only loopback.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::clients::{MPICH, OPEN_MPI};
use crate::shell;

const TIME_LIMIT: &str = "600";

/// An MPI library with its launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mpi {
    Mpich,
    OpenMpi5,
    /// Debian's, on libfabric 1.17.
    OpenMpi4,
}

/// What carries a job's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Carrier {
    /// tagwire, over the transport with this name.
    Tagwire(&'static str),
    /// libfabric's own tcp provider.
    Stock,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) mpi: Mpi,
    pub(super) ranks: usize,
    pub(super) carrier: Carrier,
}

impl Job {
    /// Runs `program` and returns what each rank printed, beside how the launcher ended.
    pub(super) fn run(
        self,
        provider: &Path,
        program: &[OsString],
    ) -> Result<(Vec<String>, Result<()>)> {
        let logs = shell::root().join("target/mpi/logs");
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
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]);
        job.args(["sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
        self.choose_provider(&mut job, provider);
        // The launchers would mix the ranks' lines.
        job.args(["sh", "-c", r#"exec "$@" >"$0/$$" 2>&1"#]).arg(&logs).args(program);
        let ended = shell::run(job.env("OPENBLAS_NUM_THREADS", "1"));
        let outputs = fs::read_dir(&logs)?
            .map(|log| Ok(String::from_utf8_lossy(&fs::read(log?.path())?).into_owned()));
        Ok((outputs.collect::<Result<_>>().context("read the ranks' output")?, ended))
    }

    /// Adds the launcher, with the settings that leave the library no other path.
    fn choose_provider(self, job: &mut Command, folder: &Path) {
        let provider = match self.carrier {
            Carrier::Tagwire(transport) => {
                job.env("FI_PROVIDER_PATH", folder).env("TAGWIRE_TRANSPORTS", transport);
                job.env("TAGWIRE_STATS", "1");
                "tagwire"
            }
            Carrier::Stock if self.mpi == Mpi::Mpich => "tcp",
            Carrier::Stock => "tcp;ofi_rxm",
        };
        job.env("FI_PROVIDER", provider);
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
            let two_sided = [("pml", "cm"), ("mtl", "ofi"), ("mtl_ofi_provider_include", provider)];
            for (name, value) in two_sided.into_iter().chain(one_sided) {
                job.args(["--mca", name, value]);
            }
        }
        job.arg("-n").arg(self.ranks.to_string());
    }
}
