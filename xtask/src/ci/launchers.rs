//! `tagwire check` and the job examples under real launchers, each on a network of its own.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Session;
use crate::artifacts;
use crate::clients::{MPICH, OPEN_MPI, PYTORCH};
use crate::needs::Need;
use crate::shell::{self, cargo};

pub(super) const NEEDS: &[Need] = &[
    Need::Root,
    Need::Program { name: "ip", debian: "iproute2" },
    Need::Program { name: "unshare", debian: "util-linux" },
];

const SLURM: &[Need] = &[
    Need::Debian("slurmctld"),
    Need::Debian("slurmd"),
    Need::Debian("slurm-client"),
    // Slurm's plug-in opens the library by its name for developers.
    Need::Debian("libpmix-dev"),
];

const TIME_LIMIT: &str = "300s";

/// Turns a rank of `tagwire run` into one of the environment convention, which takes precedence.
const BY_ENVIRONMENT: &str =
    "export RANK=$PMI_RANK WORLD_SIZE=$PMI_SIZE MASTER_PORT=29500 TAGWIRE_KEY=lane; unset PMI_FD";

/// Puts the first half of the ranks on `left` and the rest on `right`.
const ON_TWO_HOSTS: &str = r#"host=left; [ $((2 * PMI_RANK)) -lt $PMI_SIZE ] || host=right
    exec nsenter --net=/run/netns/$host unshare --uts sh -c 'hostname $0 && exec "$@"' $host "$@""#;

/// So many that the ranks pass their addresses along a tree.
const MANY: usize = 18;

/// Rank 1 fails after the first attempt's job has run, and before the second's has formed.
const FAILING_TWICE: &str = r#"case $TORCHELASTIC_RESTART_COUNT.$RANK in
    0.1) "$@" && exit 1 ;;
    0.*) "$@" && sleep 60 ;;
    1.1) sleep 0.5; exit 1 ;;
    *) "$@" && echo "attempt $TORCHELASTIC_RESTART_COUNT ends on rank $RANK" ;;
    esac"#;

/// Jobs at once, whose stores are on neighbouring ports.
const NEIGHBOURS: &str =
    r#""$0" --master-port 29501 "$@" & "$0" --master-port 29500 "$@" && wait $!"#;

/// One `torchrun` on each of the rig's hosts.
const ONE_ON_EACH_HOST: &str = r#"on() { nsenter --net=/run/netns/$1 "${@:2}"; }
    on right "$0" --node-rank 1 "$@" & on left "$0" --node-rank 0 "$@" && wait $!"#;

const MPI_PROGRAM: &str = "from mpi4py import MPI
world = MPI.COMM_WORLD
total, near = world.allreduce(world.rank), world.Split_type(MPI.COMM_TYPE_SHARED).size
if world.rank == 0: print(f'{world.size} ranks, {near} on this host, sum {total}')";

struct Lab<'a> {
    session: &'a mut Session,
    tagwire: PathBuf,
}

pub(super) fn run(session: &mut Session) -> Result<()> {
    let build = || cargo("build --workspace --bins --examples");
    let programs = [artifacts::programs(&mut build())?, artifacts::examples(&mut build())?];
    let programs = programs.concat();
    let find = |folder, target| {
        let program = programs.iter().find(|it| it.is(folder, target));
        program.map(|it| it.path.clone()).with_context(|| format!("cargo built no `{target}`"))
    };
    let mut lab = Lab { session, tagwire: find("cli", "tagwire")? };
    lab.own_launcher()?;
    lab.environment()?;
    lab.two_hosts()?;
    lab.examples(&find("job", "heat")?, &find("job", "store")?)?;
    if lab.session.provide("MPICH's mpiexec", &[MPICH.need()])? {
        lab.mpich()?;
    }
    if lab.session.provide("Open MPI's mpirun", &[OPEN_MPI.need()])? {
        lab.open_mpi()?;
    }
    if lab.session.provide("torchrun", &[PYTORCH.need()])? {
        lab.torchrun()?;
    }
    if lab.session.provide("Slurm", SLURM)? {
        lab.slurm()?;
    }
    Ok(())
}

fn rig(name: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = shell::command("timeout");
    command.args(["--verbose", "--kill-after=5s", TIME_LIMIT]);
    // Within that limit, so that a job that cannot meet says why.
    command.env("TAGWIRE_JOB_TIMEOUT", "100s");
    command.arg(shell::root().join("testing/rigs").join(name)).arg(program);
    command
}

fn expect(output: &str, part: &str) -> Result<()> {
    ensure!(output.contains(part), "the output above lacks {part:?}");
    Ok(())
}

impl Lab<'_> {
    /// The command's outcome, and all that it printed.
    fn attempt(&mut self, command: &mut Command) -> (Result<()>, String) {
        let mut output = String::new();
        let outcome = self.session.run_watching(command, |line| output += &format!("{line}\n"));
        (outcome, output)
    }

    fn output(&mut self, command: &mut Command) -> Result<String> {
        let (outcome, output) = self.attempt(command);
        outcome.map(|()| output)
    }

    fn tagwire_run(&self, rig_name: &str, ranks: usize) -> Command {
        let mut command = rig(rig_name, &self.tagwire);
        command.args(["run", "--no-label", "-n", &ranks.to_string()]);
        command
    }

    /// Runs `tagwire check` under `launcher`, which must speak `protocol`.
    fn check(&mut self, launcher: &mut Command, protocol: &str, ranks: usize) -> Result<String> {
        let output = self.output(launcher.arg(&self.tagwire).arg("check"))?;
        expect(&output, &format!("(launcher: {protocol})"))?;
        expect(&output, &format!("\nok: {ranks} ranks\n"))?;
        Ok(output)
    }

    fn own_launcher(&mut self) -> Result<()> {
        for ranks in [4, 64] {
            let output = self.check(&mut self.tagwire_run("one-host", ranks), "PMI", ranks)?;
            expect(&output, &format!("shm joins {} pairs", ranks * (ranks - 1) / 2))?;
        }
        Ok(())
    }

    fn environment(&mut self) -> Result<()> {
        let script = format!(r#"{BY_ENVIRONMENT}; MASTER_ADDR=localhost exec "$@""#);
        [4, MANY].into_iter().try_for_each(|ranks| {
            let mut launcher = self.tagwire_run("one-host", ranks);
            self.check(launcher.args(["sh", "-c", &script, "sh"]), "environment", ranks).map(drop)
        })
    }

    fn two_hosts(&mut self) -> Result<()> {
        // The rig's address for `left`.
        let script = format!("{BY_ENVIRONMENT}; export MASTER_ADDR=192.0.2.1; {ON_TWO_HOSTS}");
        let mut launcher = self.tagwire_run("two-hosts", 4);
        let output = self.check(launcher.args(["sh", "-c", &script, "sh"]), "environment", 4)?;
        expect(&output, "  left: ranks 0-1\n  right: ranks 2-3\n")?;
        expect(&output, "shm joins 2 pairs\n  among ranks 0-1\n  among ranks 2-3\n")?;
        expect(&output, "tcp joins 4 pairs\n  ranks 0-1 with ranks 2-3\n")?;

        let mut perf = self.tagwire_run("two-hosts", 2);
        perf.args(["sh", "-c", ON_TWO_HOSTS, "sh"]).arg(&self.tagwire);
        let output = self.output(perf.args(["perf", "--format=json", "stream:64K"]))?;
        expect(&output, r#""transport": "tcp""#)
    }

    fn examples(&mut self, heat: &Path, store: &Path) -> Result<()> {
        let alone = self.output(self.tagwire_run("one-host", 1).arg(heat))?;
        expect(&alone, "digest")?;
        for ranks in [2, 4, 7] {
            let output = self.output(self.tagwire_run("one-host", ranks).arg(heat))?;
            ensure!(output == alone, "the heat solver's answer on {ranks} ranks is another");
        }
        let mut spread = self.tagwire_run("two-hosts", 4);
        let output = self.output(spread.args(["sh", "-c", ON_TWO_HOSTS, "sh"]).arg(store))?;
        expect(&output, "found all 2000 keys")
    }

    fn mpich(&mut self) -> Result<()> {
        for ranks in [4, MANY] {
            let mut mpiexec = rig("one-host", MPICH.program("mpiexec"));
            self.check(mpiexec.args(["-n", &ranks.to_string()]), "PMI", ranks)?;
        }
        let mut program = self.tagwire_run("one-host", 3);
        let output = self.output(program.arg(MPICH.program("python")).args(["-c", MPI_PROGRAM]))?;
        expect(&output, "3 ranks, 3 on this host, sum 3")
    }

    fn torchrun(&mut self) -> Result<()> {
        let torchrun = PYTORCH.program("torchrun");
        let per_host = ["--nproc-per-node", "2", "--no-python"];
        let mut restarting = rig("one-host", &torchrun);
        restarting.args(["--standalone", "--max-restarts", "2"]).args(per_host);
        let output =
            self.check(restarting.args(["sh", "-c", FAILING_TWICE, "sh"]), "environment", 2)?;
        expect(&output, "attempt 2 ends on rank 1")?;

        let mut both = rig("one-host", "sh");
        both.args(["-c", NEIGHBOURS]).arg(&torchrun).args(per_host);
        let output = self.check(&mut both, "environment", 2)?;
        ensure!(output.matches("ok: 2 ranks").count() == 2, "one of two jobs did not run");

        let mut spread = rig("two-hosts", "bash");
        spread.args(["-c", ONE_ON_EACH_HOST]).arg(&torchrun).env("TAGWIRE_KEY", "lane");
        spread.args(["--nnodes", "2", "--master-addr", "192.0.2.1"]).args(per_host);
        expect(&self.check(&mut spread, "environment", 4)?, "tcp joins 4 pairs")
    }

    fn open_mpi(&mut self) -> Result<()> {
        let mpirun = |ranks: &str| {
            let mut command = rig("one-host", OPEN_MPI.program("mpirun"));
            command.args(["--allow-run-as-root", "--oversubscribe", "-n", ranks]);
            command
        };
        self.check(&mut mpirun("4"), "PMIx", 4)?;
        self.check(&mut mpirun(&MANY.to_string()), "PMIx", MANY)?;

        let mut one_absent = mpirun("1");
        one_absent.arg(&self.tagwire).args(["check", ":", "-n", "1", "sleep", "60"]);
        let (outcome, output) = self.attempt(one_absent.env("TAGWIRE_JOB_TIMEOUT", "0.5"));
        ensure!(outcome.is_err(), "a job with an absent rank succeeded");
        expect(&output, "rank 1 did not join")
    }

    fn slurm(&mut self) -> Result<()> {
        for (option, protocol) in [("--mpi=pmi2", "PMI"), ("--mpi=pmix", "PMIx")] {
            self.check(rig("slurm", "srun").args([option, "-n", "2"]), protocol, 2)?;
        }
        let mut plain = rig("slurm", "srun");
        let (outcome, output) =
            self.attempt(plain.args(["-n", "2"]).arg(&self.tagwire).arg("check"));
        ensure!(outcome.is_err(), "ranks without a way to meet ran as jobs of one");
        expect(&output, "srun --mpi=pmi2")
    }
}
