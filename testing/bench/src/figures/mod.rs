//! The table of figures.

mod addresses;
pub(crate) mod bulk;
pub(crate) mod cost;
pub(crate) mod crowd;
pub(crate) mod far;
pub(crate) mod faults;
pub(crate) mod matching;
mod python;
pub(crate) mod quiet;
pub(crate) mod ring;
pub(crate) mod rma;
pub(crate) mod strided;
pub(crate) mod waiting;

use std::time::Duration;

use anyhow::Result;
use tagwire::TransportKind::{Shm, Tcp};
use tagwire::{Endpoint, ErrorKind};

use crate::row::Row;

#[derive(Debug)]
pub(crate) struct Figure {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) measure: fn() -> Result<Vec<Row>>,
}

impl Figure {
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        self.name.split(':').chain([self.name]).any(|it| it.eq_ignore_ascii_case(name.trim()))
    }
}

macro_rules! figures {
    ($($name:literal, $measure:expr, $about:literal;)* on each transport:
     $($each:literal, $measure_on:path, $about_each:literal;)*) => {
        &[
            $(Figure { name: $name, about: $about, measure: $measure },)*
            $(Figure { name: concat!($each, ":shm"), about: $about_each, measure: || $measure_on(Shm) },
              Figure { name: concat!($each, ":tcp"), about: $about_each, measure: || $measure_on(Tcp) },)*
        ]
    };
}

pub(crate) const FIGURES: &[Figure] = figures! {
    "addresses", addresses::measure, "memory and time to insert addresses";
    "match", matching::at_depth, "a match at depth 100,000 against 1,000";
    "nixl", bulk::beside_nixl, "bulk reads of a region, beside NIXL";
    "mpi4py", python::beside_mpi4py, "NumPy arrays in Python, beside mpi4py";
    "gloo", python::beside_gloo, "PyTorch on tagwire, beside Gloo";
    "allreduce", crowd::measure, "25 MiB on 4 and 8 ranks and 2 cores, beside both MPIs";
    "far:1ms", || far::measure(Duration::from_millis(1)), "streams between hosts, beside plain TCP";
    "far:10ms", || far::measure(Duration::from_millis(10)), "streams between hosts, beside plain TCP";
    on each transport:
    "quiet", quiet::latency, "latency beside many quiet peers";
    "memory", quiet::memory, "memory for a quiet peer";
    "cost", cost::measure, "allocations, system calls and instructions for 8 bytes";
    "wait", waiting::measure, "latency by each way of waiting";
    "rma", rma::measure, "latency and bandwidth of remote memory access";
    "ranges", bulk::long_lists, "time and memory for a list of 100,000 ranges";
    "strided", strided::measure, "a strided layout against packing by hand";
    "death", faults::death, "time from SIGKILL to the errors";
    "flood", faults::flood, "memory under a flood of unwanted messages";
    "reverse", matching::in_reverse, "unexpected messages received in reverse";
    "idle", faults::idle, "processor time of an idle endpoint";
    "ring", ring::measure, "a token ring of 8 ranks on 2 cores";
};

/// Waits in the library, as a program with nothing to do would.
fn rest(endpoint: &mut Endpoint, time: Duration) -> Result<()> {
    match endpoint.wait_until(time, |_| false) {
        Err(error) if error.kind() != ErrorKind::TimedOut => Err(error.into()),
        _ => Ok(()),
    }
}

/// How far the resident set has grown since it was `baseline`.
fn growth(baseline: usize) -> f64 {
    tagwire_testkit::resident_bytes().saturating_sub(baseline) as f64
}
