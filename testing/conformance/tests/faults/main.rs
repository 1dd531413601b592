//! What goes wrong in other fabrics, done to tagwire between real processes: each fault must end in
//! the right data or in an error, never in a hang, a loss or a leak.
//!
//! Each test names the lanes that it fits, and runs on those of them that `TAGWIRE_TEST_LANES`
//! chooses.

mod closing;
mod connections;
mod containers;
mod costs;
mod crowds;
mod death;
mod distance;
#[allow(unsafe_code)]
mod embedding;
mod flow;
mod giving_up;
mod in_flight;
mod interrupted;
mod overlap;
mod servers;
mod sharing;
mod support;
mod waiting;
#[allow(unsafe_code)]
mod windows;
