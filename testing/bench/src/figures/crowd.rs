//! A long all-reduce on more ranks than there are cores, beside both MPIs.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::time::{ClockId, clock_gettime};
use tagwire::{Address, TransportKind};
use tagwire_collective::{Group, Op, all_reduce, barrier};

use crate::cores::Cores;
use crate::link::builder;
use crate::row::{Row, number};

/// 25 MiB of `f32`, which is the size of a bucket of PyTorch's gradients.
const COUNT: usize = (25 << 20) / 4;
const WARM_UP: usize = 2;
const ROUNDS: usize = 5;
const SAMPLES: usize = 3;
/// In seconds, for one run of an MPI, which should take about two. MPICH may spin for far longer.
const PATIENCE: &str = "8";

/// Each one's environment, and its launcher's arguments. Open MPI then yields as it waits.
const MPIS: [(&str, &str); 2] = [
    (
        "openmpi",
        "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl sm,self",
    ),
    ("mpich", "-launcher fork -hosts 127.0.0.1 -genv UCX_TLS sm,self"),
];

/// The seconds of a round: on the clock, and on the processors of all ranks.
type Times = [f64; 2];

const NEVER: Times = [f64::INFINITY; 2];

pub(super) fn measure() -> Result<Vec<Row>> {
    if let Some((name, _)) = MPIS.iter().find(|(name, _)| !prefix(name).exists()) {
        let why = format!("{name} is missing; `cargo xtask bench --peers --install` fetches it");
        return Ok(vec![Row::skipped("25 MiB against both MPIs", why)]);
    }
    Cores::take()?;
    let programs = MPIS.iter().map(|(name, _)| compile(name)).collect::<Result<Vec<_>>>()?;
    let mut rows = Vec::new();
    for size in [4, 8] {
        let mut samples = [const { Vec::new() }; 3];
        for _ in 0..SAMPLES {
            samples[0].push(on_tagwire(size)?);
            for ((mpi, program), samples) in MPIS.iter().zip(&programs).zip(&mut samples[1..]) {
                let has_timed_out = samples.last() == Some(&NEVER);
                samples.push(if has_timed_out { NEVER } else { on_mpi(*mpi, program, size)? });
            }
        }
        for (which, what) in ["wall", "CPU"].into_iter().enumerate() {
            let [ours, open_mpi, mpich] = samples.each_mut().map(|samples| {
                samples.sort_by(|a, b| a[which].total_cmp(&b[which]));
                samples[SAMPLES / 2][which] * 1e3
            });
            let [a, b, c] = [ours, open_mpi, mpich].map(|it| match it.is_finite() {
                true => format!("{} ms", number(it)),
                false => format!("unfinished after {PATIENCE} s"),
            });
            ensure!(open_mpi.min(mpich).is_finite(), "neither MPI finished in {PATIENCE} s");
            let what = format!("25 MiB, {size} ranks: {what} against the best MPI");
            let row = Row::new(what, ours / open_mpi.min(mpich), "x").at_most(1.0);
            rows.push(row.note(format!("{a}; Open MPI {b}, MPICH {c}")));
        }
    }
    Ok(rows)
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn prefix(environment: &str) -> PathBuf {
    root().join("target/conda").join(environment)
}

fn compile(mpi: &str) -> Result<PathBuf> {
    let (program, lib) =
        (std::env::current_exe()?.with_file_name(format!("crowd-{mpi}")), prefix(mpi).join("lib"));
    let mut cc = Command::new("cc");
    cc.arg("-O2").arg(root().join("testing/peers/crowd.c")).arg("-o").arg(&program);
    cc.arg("-I").arg(prefix(mpi).join("include")).arg("-L").arg(&lib).arg("-lmpi");
    let status = cc.arg(format!("-Wl,-rpath,{}", lib.display())).status().context("starting cc")?;
    ensure!(status.success(), "crowd.c does not compile against {mpi}");
    Ok(program)
}

fn parse(line: &str) -> Result<Times> {
    let (wall, cpu) = line.trim().split_once(' ').with_context(|| format!("no times: {line}"))?;
    Ok([wall.parse()?, cpu.parse()?])
}

/// In a network namespace that has only loopback, so that the launcher listens nowhere else.
fn on_mpi((mpi, arguments): (&str, &str), program: &Path, size: usize) -> Result<Times> {
    let mut command = Command::new("timeout");
    command.args([PATIENCE, "unshare"]);
    command.args([
        "--net",
        "--map-root-user",
        "sh",
        "-c",
        r#"ip link set lo up && exec "$@""#,
        "sh",
    ]);
    command.arg(prefix(mpi).join("bin/mpiexec")).args(arguments.split(' '));
    command.arg("-n").arg(size.to_string()).arg(program);
    let output = command.args([COUNT, WARM_UP, ROUNDS].map(|it| it.to_string())).output()?;
    match output.status.code() {
        Some(0) => parse(&String::from_utf8_lossy(&output.stdout)),
        Some(124) => Ok(NEVER),
        _ => bail!("{mpi}: {}", String::from_utf8_lossy(&output.stderr)),
    }
}

fn on_tagwire(size: usize) -> Result<Times> {
    let (mut ranks, mut addresses, mut times) = (Vec::new(), String::new(), String::new());
    for _ in 0..size {
        let mut command = crate::own_program()?;
        let mut rank =
            command.arg("--crowd").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut output = BufReader::new(rank.stdout.take().context("no output")?);
        output.read_line(&mut addresses)?;
        ranks.push((rank, output));
    }
    for (rank, _) in &mut ranks {
        rank.stdin.take().context("no input")?.write_all(addresses.as_bytes())?;
    }
    ranks[0].1.read_line(&mut times)?;
    for (rank, _) in &mut ranks {
        ensure!(rank.wait()?.success(), "a rank has failed");
    }
    parse(&times)
}

/// One rank, which does what `crowd.c` does.
pub(crate) fn follow() -> Result<()> {
    let mut endpoint = builder(TransportKind::Shm).open()?;
    println!("{}", endpoint.address()?);
    let addresses = std::io::stdin().lines().map(|line| Ok(line?.parse()?));
    let group = Group::new(&mut endpoint, &addresses.collect::<Result<Vec<Address>>>()?, None)?;
    let mut data = vec![1.0f32; COUNT];
    let mut run = |rounds| {
        (0..rounds).try_for_each(|_| group.run(&mut endpoint, all_reduce(&mut data, Op::Sum)))?;
        group.run(&mut endpoint, barrier())?;
        anyhow::Ok((Instant::now(), Duration::try_from(clock_gettime(ClockId::ProcessCPUTime))?))
    };
    let (start, end) = (run(WARM_UP)?, run(ROUNDS)?);
    let [wall, cpu] = [end.0 - start.0, end.1 - start.1].map(|it| it.as_secs_f64() / ROUNDS as f64);
    let mut cpu = [cpu];
    group.run(&mut endpoint, all_reduce(&mut cpu, Op::Sum))?;
    let expected = (group.size() as f32).powi((WARM_UP + ROUNDS) as i32);
    ensure!(data.iter().all(|&it| it == expected), "the sum is wrong");
    if group.rank() == 0 {
        println!("{wall} {}", cpu[0]);
    }
    Ok(endpoint.close()?)
}
