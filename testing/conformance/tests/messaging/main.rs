//! The messaging contract, between real processes on every lane.

mod addresses;
mod allocation;
mod atomics;
mod blocking;
mod budget;
mod bursts;
mod cancels;
mod counters;
mod elements;
mod inject;
mod levels;
mod matching;
mod multi_receive;
mod owned;
mod owners;
mod peers;
mod probes;
mod queues;
mod ranges;
#[allow(unsafe_code)]
mod raw;
mod rma;
mod scalable;
mod scoped;
mod settings;
mod sizes;
mod strided;
mod styles;
mod triggers;
mod vectors;
mod waiting;
mod windows;

use std::fmt::Debug;
use std::time::Duration;

use tagwire::{Error, ErrorKind, Tag};

/// Too long to leave its sender before it is matched, on any transport.
const LONG: usize = (1 << 20) + 4097;

/// One length for each way that a message can travel.
const LENGTHS: [usize; 8] = [0, 1, 64, 65, 1000, 9001, 150_000, LONG];

/// For a wait that must run out.
const BRIEFLY: Duration = Duration::from_millis(10);

const TAG: Tag = Tag(7);

/// The error of a call that must fail in this way.
#[track_caller]
fn fails<T: Debug>(outcome: Result<T, impl Into<Error>>, kind: ErrorKind) -> Error {
    let error = outcome.map_err(Into::into).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error
}
