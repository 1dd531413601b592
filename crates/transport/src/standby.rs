//! Standby offers: a transfer goes in frames while its sender makes progress, and the receiver reads
//! it while the sender does not. Either way its bytes land in order.

/// The answer to a sender that wants to send the next bytes of a standby offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// They are the sender's, and their frame finds room if it comes next.
    Granted,
    /// As [`Sent::Full`](crate::Sent::Full).
    Full,
    /// The receiver has everything before this position, which lies further on.
    TakenUpTo(usize),
}

/// The answer to a receiver that wants to read the next bytes of a standby offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takeover {
    /// So many have landed, and the sender will skip them.
    Took(usize),
    /// The sender may be about to send them. Ask again without sleeping; this soon ends.
    NotYet,
    /// They are on their way. Ask again once they have come.
    FrameComes,
    /// All the rest comes in frames, or not at all.
    Never,
}
