//! Plumbing for the libfabric provider and for jobs. It may change in any release.

pub use tagwire_worker::internal::foreign::*;
use tagwire_worker::internal::{Composition, Defaults};

pub use crate::settings::{duration, value_of};
use crate::{Builder, Endpoint, Result};

/// Names the one [`Composition`], which [`Endpoint::open`] uses. A second would break its callers.
#[derive(Debug)]
pub struct Standard;

impl Composition<Standard> for Defaults {
    fn open() -> Result<Endpoint> {
        Builder::new().open()
    }
}
