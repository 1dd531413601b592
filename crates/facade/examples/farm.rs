//! An `async` task farm that counts primes, and finishes although one of its workers is killed.
//!
//! It needs no launcher: the farmer starts the workers and gives them its address.

use std::cell::RefCell;
use std::error::Error;
use std::io::Write;
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
use tagwire::{Endpoint, ErrorKind, Peer, RecvOptions, SharedEndpoint, Tag};

const LIMIT: u64 = 1_000_000;
const PRIMES_BELOW_LIMIT: u64 = 78_498;
const TASKS: u64 = 100;
const WORKERS: usize = 3;

const READY: Tag = Tag(0);
const TASK: Tag = Tag(1);
const COUNT: Tag = Tag(2);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Hand {
    process: Child,
    peer: Peer,
    is_doomed: bool,
    is_lost: bool,
}

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("--work") => work(),
        // Any executor will do.
        _ => futures_lite::future::block_on(farm()),
    }
}

async fn farm() -> Result<()> {
    let farmer = SharedEndpoint::open()?;
    let mut hands = (0..WORKERS).map(|_| hire(&farmer)).collect::<Result<Vec<_>>>()?;
    hands[0].is_doomed = true;

    let step = LIMIT / TASKS;
    let tasks = RefCell::new(Vec::from_iter((0..TASKS).map(|it| it * step..(it + 1) * step)));
    let mut primes = 0;
    // A task may come back after the other workers have found the queue empty.
    while !tasks.borrow().is_empty() {
        let alive = hands.iter_mut().filter(|hand| !hand.is_lost);
        let counts = join_all(alive.map(|hand| keep_busy(&farmer, hand, &tasks))).await;
        if counts.is_empty() {
            return Err("every worker has died".into());
        }
        primes += counts.into_iter().sum::<Result<u64>>()?;
    }

    farmer.close()?;
    for hand in &mut hands {
        assert_eq!(hand.process.wait()?.success(), !hand.is_doomed);
    }
    let lost = hands.iter().filter(|hand| hand.is_lost).count();
    assert_eq!((primes, lost), (PRIMES_BELOW_LIMIT, 1));
    println!("{primes} primes below {LIMIT}, with {lost} of {WORKERS} workers killed");
    Ok(())
}

fn hire(farmer: &SharedEndpoint) -> Result<Hand> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut process = command.arg("--work").stdin(Stdio::piped()).spawn()?;
    // An address is a secret, so it does not go on the command line.
    writeln!(process.stdin.take().ok_or("no pipe")?, "{}", farmer.address()?)?;
    let ready = RecvOptions::tagged(READY).timeout(Duration::from_secs(60));
    let peer = farmer.recv::<u8>(ready, &mut [])?.source;
    Ok(Hand { process, peer, is_doomed: false, is_lost: false })
}

/// Gives one worker tasks until none is left or it dies, and returns the primes that it counted.
async fn keep_busy(
    farmer: &SharedEndpoint,
    hand: &mut Hand,
    tasks: &RefCell<Vec<Range<u64>>>,
) -> Result<u64> {
    let (mut primes, next_task) = (0, || tasks.borrow_mut().pop());
    while let Some(task) = next_task() {
        let sent = farmer.send_async(hand.peer, TASK, vec![task.start, task.end]).await;
        if hand.is_doomed {
            hand.process.kill()?;
        }
        // A receive that names its source fails when that peer dies.
        let answer = match sent {
            Ok(_) => farmer.recv_async((hand.peer, COUNT), vec![0u64]).await,
            Err(failure) => Err(failure),
        };
        match answer {
            Ok((_, count)) => primes += count.as_slice::<u64>()?[0],
            Err(failure) if failure.error().kind() == ErrorKind::PeerFailed => {
                println!("{failure}; another worker takes {task:?}");
                tasks.borrow_mut().push(task);
                hand.is_lost = true;
                break;
            }
            Err(failure) => return Err(failure.into()),
        }
    }
    Ok(primes)
}

fn work() -> Result<()> {
    let address = std::io::read_to_string(std::io::stdin())?;
    let mut endpoint = Endpoint::open()?;
    let farmer = endpoint.insert(&address.trim().parse()?)?;
    endpoint.send::<u8>(farmer, READY, &[])?;
    loop {
        let mut task = [0u64; 2];
        match endpoint.recv((farmer, TASK), &mut task) {
            Err(error) if error.kind() == ErrorKind::PeerClosed => return Ok(()),
            received => received?,
        };
        let count = (task[0]..task[1]).filter(|&number| is_prime(number)).count();
        endpoint.send(farmer, COUNT, &[count as u64])?;
    }
}

fn is_prime(number: u64) -> bool {
    number >= 2 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}
