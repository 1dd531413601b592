//! The rule by which two peers that dial each other end with one link.

use super::Identity;

/// How far an acceptor has come with the peer that is calling it, on other connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It has no dial, or one that has sent no proof and so cannot have been admitted.
    Unproved,
    /// Its dial has sent a proof and awaits the answer.
    Proved,
    /// A connection in either direction was admitted, and has not ended.
    Admitted,
}

/// An acceptor's answer to an authenticated caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// This connection becomes the link. The acceptor drops its own dial.
    Admitted = 0,
    /// The acceptor's dial wins. The caller waits for it, and dials again if it does not come.
    Crossed = 1,
    /// The acceptor has a link with the caller. If that is news, the caller dials again later.
    Duplicate = 2,
}

impl Admission {
    /// Decides on a caller. If both have sent proofs, the dial of the lower identity wins.
    pub fn decide(acceptor: Identity, caller: Identity, stage: Stage) -> Self {
        match stage {
            Stage::Admitted => Self::Duplicate,
            Stage::Proved if acceptor < caller => Self::Crossed,
            Stage::Proved | Stage::Unproved => Self::Admitted,
        }
    }
}
