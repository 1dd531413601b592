//! Tests whose ranks are of different releases.
//!
//! The `compatibility` lane builds this file twice, on a release's crates and on today's, so it may
//! use only what the oldest release has. Today's build supervises, and `TAGWIRE_TEST_RELEASED` names
//! the other. Each test runs on shm and on tcp, with each release in each part.

mod credit;
mod ending;
mod jobs;
mod messages;
mod names;
mod rma;
mod support;
