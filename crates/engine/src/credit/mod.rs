//! Flow control: what each peer may send, within its endpoint's limits.

mod allowance;
mod budget;
mod distance;
mod recall;
mod window;

pub(crate) use self::allowance::Allowance;
pub use self::budget::Limits;
pub(crate) use self::budget::{Budget, Credit};
pub(crate) use self::window::Window;
