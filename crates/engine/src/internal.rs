//! Plumbing for tagwire's other crates. It may change in any release.

pub use crate::inject::*;
pub use crate::origin::set_origin;
