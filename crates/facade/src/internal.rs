//! Plumbing for the libfabric provider and for jobs. It may change in any release.

use std::net::IpAddr;

pub use tagwire_connect::internal::{is_full, raise_descriptor_limit};
pub use tagwire_worker::internal::foreign::*;
use tagwire_worker::internal::{Composition, Defaults};

pub use crate::settings::{duration, value_of};
use crate::{Address, Builder, Endpoint, Result};

/// Names the one [`Composition`], which [`Endpoint::open`] uses. A second would break its callers.
#[derive(Debug)]
pub struct Standard;

impl Composition<Standard> for Defaults {
    fn open() -> Result<Endpoint> {
        Builder::new().open()
    }
}

/// The settings for a short-lived endpoint beside one of `builder`'s. Unless it `takes_calls`, it
/// leaves the allowed ports to others.
pub fn auxiliary(builder: &Builder, takes_calls: bool) -> Result<Builder> {
    let mut builder = builder.with_environment()?.stats(false).strict(false);
    // Those that a program has chosen for its own messages may be too few.
    let envelopes = tagwire_engine::Limits::default().envelopes;
    (builder.listen, builder.envelopes) = (None, Some(envelopes));
    if !takes_calls {
        builder.public_address.iter_mut().for_each(|address| address.set_port(0));
        builder = builder.ports([]);
    }
    Ok(builder)
}

/// The address of an endpoint of `builder`'s, with room made for IPs that are known to work.
pub fn with_proven(builder: &Builder, address: &Address, proven: &[IpAddr]) -> Result<Address> {
    let config = builder.with_environment()?.config().connect;
    Ok(tagwire_connect::internal::with_proven(address, proven, &config))
}
