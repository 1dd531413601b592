//! Data-parallel training that outlives a rank.
//!
//! A supervisor starts four ranks, which fit a linear model to samples of their own and average their
//! gradients. It kills one, lets three go on, starts a replacement, and compares the final weights.

use std::error::Error;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use tagwire::{Address, Builder, Endpoint, ErrorKind};
use tagwire_collective::{Group, Op, all_reduce, broadcast};

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

const FEATURES: usize = 16;
const BATCH: usize = 8;
const RATE: f32 = 0.02;
const STEPS_A_PHASE: u32 = 100;

/// What rank 0 has been told, as it tells the others.
const GO_ON: u8 = 0;
const ADMIT: u8 = 1;
const STOP: u8 = 2;

fn main() -> Result<()> {
    if std::env::var_os("TRAIN_AS_RANK").is_some() { train() } else { supervise() }
}

struct Trainer {
    endpoint: Endpoint,
    group: Group,
    weights: [f32; FEATURES],
    random: u64,
}

fn train() -> Result<()> {
    let mut endpoint = Builder::new().interfaces("127.0.0.1").open()?;
    println!("{}", endpoint.address()?);
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).for_each(|line| drop(sender.send(line)));
        // The supervisor has gone.
        std::process::exit(1);
    });
    // The first ranks are told each other's addresses. A replacement waits to be taken in.
    let addresses =
        orders.recv()?.split_whitespace().map(str::parse).collect::<Result<Vec<Address>, _>>()?;
    let group = match addresses[..] {
        [] => Group::enter(&mut endpoint, None)?,
        _ => Group::new(&mut endpoint, &addresses, None)?,
    };
    let mut trainer =
        Trainer { endpoint, group, weights: [0.0; FEATURES], random: std::process::id().into() };
    loop {
        match trainer.run(&orders) {
            Ok(true) => break,
            Ok(false) => {}
            Err(error) if error.kind() == ErrorKind::PeerFailed => {
                eprintln!(
                    "rank {} has lost {:?}",
                    trainer.group.rank(),
                    trainer.group.culprit(&error)
                );
                trainer.group = trainer.group.shrink(&mut trainer.endpoint, None)?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    println!("weights {:?}", trainer.weights);
    Ok(trainer.endpoint.close()?)
}

impl Trainer {
    /// Trains until the group changes, or until the end. Returns whether that has come.
    fn run(&mut self, orders: &Receiver<String>) -> tagwire::Result<bool> {
        // A failed step may have ended on some ranks and not on others, and a newcomer knows nothing.
        self.group.run(&mut self.endpoint, broadcast(0, &mut self.weights))?;
        for step in 1.. {
            let mut gradient = self.gradient();
            self.group.run(&mut self.endpoint, all_reduce(&mut gradient, Op::Average))?;
            self.weights
                .iter_mut()
                .zip(gradient)
                .for_each(|(weight, slope)| *weight -= RATE * slope);
            if step == STEPS_A_PHASE && self.group.rank() == 0 {
                println!("{} ranks", self.group.size());
            }

            let order = orders.try_recv().ok();
            let newcomer = order.as_deref().and_then(|it| it.parse::<Address>().ok());
            let mut next = [if newcomer.is_some() { ADMIT } else { order.map_or(GO_ON, |_| STOP) }];
            self.group.run(&mut self.endpoint, broadcast(0, &mut next))?;
            match next {
                [ADMIT] => {
                    self.group = self.group.admit(&mut self.endpoint, newcomer.as_slice(), None)?;
                    return Ok(false);
                }
                [STOP] => break,
                _ => {}
            }
        }
        Ok(true)
    }

    /// Of the squared error on a fresh batch. Feature `i` has the true weight `i`.
    fn gradient(&mut self) -> [f32; FEATURES] {
        let mut gradient = [0.0; FEATURES];
        for _ in 0..BATCH {
            let sample = [(); FEATURES].map(|()| {
                self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (self.random >> 40) as f32 / (1 << 22) as f32 - 2.0
            });
            let miss: f32 = (0..FEATURES).map(|i| (self.weights[i] - i as f32) * sample[i]).sum();
            (0..FEATURES).for_each(|i| gradient[i] += miss * sample[i] / BATCH as f32);
        }
        gradient
    }
}

struct Rank(Child, Lines<BufReader<ChildStdout>>);

impl Rank {
    fn start() -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command
            .env("TRAIN_AS_RANK", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().ok_or("no output")?).lines();
        Ok(Self(child, output))
    }

    fn tell(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.0.stdin.as_ref().ok_or("no input")?, "{line}")?)
    }

    fn hear(&mut self) -> Result<String> {
        Ok(self.1.next().ok_or("a rank has ended early")??)
    }

    fn expect(&mut self, phase: &str) -> Result<()> {
        assert_eq!(self.hear()?, phase);
        println!("{STEPS_A_PHASE} steps on {phase}");
        Ok(())
    }
}

fn supervise() -> Result<()> {
    let mut ranks = (0..4).map(|_| Rank::start()).collect::<Result<Vec<_>>>()?;
    let addresses = ranks.iter_mut().map(Rank::hear).collect::<Result<Vec<_>>>()?.join(" ");
    ranks.iter_mut().try_for_each(|rank| rank.tell(&addresses))?;
    ranks[0].expect("4 ranks")?;

    let Rank(mut victim, _output) = ranks.remove(2);
    victim.kill()?;
    println!("rank 2 has ended with {}", victim.wait()?);
    ranks[0].expect("3 ranks")?;

    let mut replacement = Rank::start()?;
    replacement.tell("")?;
    ranks[0].tell(&replacement.hear()?)?;
    ranks.push(replacement);
    ranks[0].expect("4 ranks")?;

    ranks[0].tell("stop")?;
    let weights = ranks.iter_mut().map(Rank::hear).collect::<Result<Vec<_>>>()?;
    assert!(weights.iter().all(|it| *it == weights[0]), "{weights:#?}");
    let learnt = weights[0].split(['[', ',', ']']).filter_map(|it| it.trim().parse::<f32>().ok());
    assert!(learnt.map(|it| it.round() as usize).eq(0..FEATURES), "{}", weights[0]);
    println!("all four have the {}", weights[0]);
    for Rank(mut child, _) in ranks {
        let _open_until_it_ends = child.stdin.take();
        assert!(child.wait()?.success());
    }
    Ok(())
}
