//! Eager messages, which leave before their receiver asks, and their short paths. It has no state.

mod receive;
mod run;
mod send;
