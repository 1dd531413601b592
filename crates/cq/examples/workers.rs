//! Worker threads report to one reader, which takes successes in batches and errors one by one.

use std::num::ParseIntError;
use std::thread;

use tagwire_cq::{Completion, Failure, channel};

fn main() {
    let (feeder, mut reader) = channel::<&str, usize, ParseIntError>(4);
    thread::scope(|scope| {
        for (worker, jobs) in [["1", "two", "3"], ["4", "5", "6"]].into_iter().enumerate() {
            let feeder = feeder.clone();
            scope.spawn(move || {
                for job in jobs {
                    let completion = Completion { source: Some(worker), detail: job };
                    match job.parse::<u32>() {
                        Ok(_) => feeder.push(completion),
                        Err(error) => feeder.push_error(Failure { completion, error }),
                    }
                }
            });
        }
    });

    while !reader.is_empty() {
        for done in reader.read(4) {
            println!("{done:?}");
        }
        if let Some(Failure { completion, error }) = reader.pop_error() {
            println!("{completion:?} failed: {error}");
        }
    }
}
