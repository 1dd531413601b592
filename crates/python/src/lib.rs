//! `tagwire._native`, on which the classes in `python/tagwire` are built.
//!
//! Each operation is a shared endpoint's blocking call, made through `waiting`, or its future, which
//! a `request` keeps. Nothing that runs under the endpoint's lock ever needs the GIL.

mod arguments;
mod dispatcher;
mod element;
mod endpoint;
mod fork;
mod group;
#[allow(unsafe_code)]
mod loan;
#[allow(unsafe_code)]
mod ndarray;
mod outcome;
mod peers;
mod regions;
mod request;
#[allow(unsafe_code)]
mod span;
mod waiting;
mod windows;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        endpoint::Endpoint,
        fork::after_fork,
        group::Group,
        outcome::Status,
        peers::Peer,
        regions::{Ranges, Region, atomic, read, wait_notice, write},
        request::{Operation, wait_any},
        span::Span,
        windows::{RemoteWindow, allocate_window},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
