//! Connectors on real sockets, with a host that only records.

mod failures;
mod hosts;
mod links;
mod node;
mod services;
