//! Plumbing for the tests of tagwire's own crates. It may change in any release.

pub use crate::headers::{assert_claims, has_type};
