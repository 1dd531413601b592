//! What a queue holds.

/// An operation that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Completion<T, S> {
    /// Who sent the message, if the operation received one.
    pub source: Option<S>,
    /// Whatever else the reader needs, such as a context, a length or a buffer.
    pub detail: T,
}

/// An operation that has ended with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Failure<T, S, E> {
    /// The operation.
    pub completion: Completion<T, S>,
    /// Why it failed.
    pub error: E,
}

pub(crate) type Entry<T, S, E> = Result<Completion<T, S>, Failure<T, S, E>>;
