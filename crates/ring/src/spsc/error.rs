//! What can go wrong with a message ring.

use super::Layout;

/// The shared memory holds a value that no correct peer writes. Give up the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Corrupt {
    /// A slot belongs to neither this lap nor the last.
    #[error("a slot of the ring holds an impossible lap number; close the link")]
    Lap,
    /// A body is longer than [`Layout::max_body`].
    #[error("a slot of the ring holds an impossible body length; close the link")]
    Length,
    /// The consumer's position moved backwards or passed the producer's.
    #[error("the ring's consumer published an impossible position; close the link")]
    Position,
}

/// Why a message was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReserveError {
    /// There is no room until the consumer releases messages.
    #[error("the ring is full; try again once the consumer has released messages")]
    Full,
    /// The body is longer than [`Layout::max_body`].
    #[error("the body is too long for the ring; split it or enlarge the data area")]
    TooLong,
    /// The consumer is faulty.
    #[error(transparent)]
    Corrupt(#[from] Corrupt),
}

/// Why [`Layout::new`] refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LayoutError {
    /// The slot count is unusable.
    #[error("a ring cannot have {0} slots; use a power of two from 2 to {max}", max = Layout::MAX_SLOTS)]
    Slots(usize),
    /// The size of the data area is unusable.
    #[error(
        "a ring cannot have {0} data bytes; use 0 or a power of two from {min} to {max}",
        min = Layout::MIN_DATA,
        max = Layout::MAX_DATA
    )]
    DataBytes(usize),
}
