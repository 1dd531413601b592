//! What a transport can do for windows: memory that peers reach while its owner is in no call.

use crate::{Span, SpanMut};

/// How the windows of a link's peer can be reached without its help.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// They cannot.
    #[default]
    None,
    /// By mapping files of the process with this id, which is 0 if it cannot be seen from here.
    Process(i32),
    /// By [`Transport::access`](crate::Transport::access).
    Adapter,
}

/// What peers may do to a window.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Rights {
    pub read: bool,
    pub write: bool,
}

/// An access to a window, with its local memory, which is not empty.
#[derive(Clone, Copy, Debug)]
pub enum OneSided {
    /// Fills this from the window.
    Read(SpanMut),
    /// Copies this to the window.
    Write(Span),
}

impl OneSided {
    /// The local memory.
    pub fn span(self) -> Span {
        match self {
            Self::Read(into) => into.view(),
            Self::Write(from) => from,
        }
    }
}
