//! Bounces frames between two threads over the verbs transport alone.
//!
//! Usage: `verbs_ping_pong [DEVICE [DEVICE]]`

use std::error::Error;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use tagwire_transport::{Frame, Header, Inbox, LinkId, Pace, Sent, Standalone, Transport};
use tagwire_transport_verbs::{Config, Verbs};

const LINK: LinkId = LinkId(0);
const ROUNDS: u32 = 1000;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

fn play(device: Option<String>, socket: UnixStream, serves: bool) -> Outcome<String> {
    let config = device.map_or_else(Config::new, |name| Config::new().device(name));
    let mut node = Standalone::new(|watcher| Verbs::new(watcher, config))?;
    node.connect(LINK, socket)?;

    let (mut inbox, began) = (Inbox::default(), Instant::now());
    for turn in 0..2 * ROUNDS {
        let sends = (turn % 2 == 0) == serves;
        loop {
            let done = if sends {
                let frame = Frame::new(Header::default(), b"the ball");
                node.transport().send(LINK, frame, Pace::Now) != Sent::Full
            } else {
                inbox.frames.pop_front().is_some()
            };
            if done {
                break;
            }
            if let Some((_, error)) = inbox.ended.pop() {
                return Err(error.into());
            }
            if !node.progress(&mut inbox)? {
                node.wait(None)?;
            }
        }
    }
    let round_trip = began.elapsed() / ROUNDS;
    let link = node.transport().describe(LINK).unwrap_or_default();
    node.finish(LINK, &mut inbox, Duration::from_secs(5))?;
    Ok(format!("{round_trip:.1?} a round trip on {link}"))
}

fn run() -> Outcome<String> {
    let first = std::env::args().nth(1);
    let second = std::env::args().nth(2).or(first.clone());
    let (ours, theirs) = UnixStream::pair()?;
    let peer = std::thread::spawn(|| play(second, theirs, false));
    let summary = play(first, ours, true)?;
    peer.join().map_err(|_| "the other thread panicked")??;
    Ok(summary)
}

fn main() -> ExitCode {
    match run() {
        Ok(summary) => println!("{summary}"),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
