//! Connectors on real sockets, with a host that only records.

mod failures;
mod hosts;
mod in_flight;
mod links;
mod networks;
mod node;
mod services;
mod translated;
