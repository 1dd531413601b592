//! Windows: memory that peers reach without its owner, by loads and stores or through an adapter.
//!
//! At its owner a window is a region, which serves every access that has no direct way.

mod atomic;
mod attached;
#[allow(unsafe_code)]
mod pages;

pub(crate) use self::atomic::is_lock_free;
pub(crate) use self::attached::{Attachments, Direct};
pub use self::attached::{Place, Route};
pub use self::pages::{Pages, Terms};
