//! Completion queues, counters and triggers.

mod counter;
mod queue;

pub(crate) use self::counter::{Armed, Bindings, Counters};
pub use self::counter::{Counted, Trigger};
pub use self::queue::{Completion, Detail, Entry, OpKind, Queues, Report, When};
pub(crate) use self::queue::{NOWHERE, Queue, QueueTable};
