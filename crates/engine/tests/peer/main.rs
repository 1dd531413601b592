//! One engine, with the test as its peer. Frames are spelled out as numbers, to pin the format.

mod atomics;
mod credit;
mod distance;
mod faulty;
mod golden;
mod loss;
mod ping;
mod ranges;
mod rig;
mod waiting;
