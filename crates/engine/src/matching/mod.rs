//! Posted receives and the unexpected queue.

mod directed;
mod give_up;
mod late;
mod leftovers;
mod pending;
mod plain;
mod probe;
mod queues;
mod receive;
mod receiver;
mod unexpected;
mod upgrade;
mod waiting;
mod whole;

pub(crate) use self::plain::TakePlain;
pub use self::probe::Probed;
pub(crate) use self::queues::{Matching, Receives};
pub(crate) use self::receiver::Receiver;
pub(crate) use self::unexpected::Slot;
