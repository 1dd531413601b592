//! The messaging contract, between real processes on every lane.

mod sizes;
