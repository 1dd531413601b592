//! Making room for a link to every rank.

use std::io::Write;

use tagwire::internal::raise_descriptor_limit;
use tagwire::{Error, ErrorKind, Result};

/// Raises the descriptor limit for a job of `size`. If the hard limit is too low for the `callers`
/// that this rank must take at once, that is an error. If it is too low for a link to every rank,
/// which few programs need, it is a warning.
pub(super) fn make_room(rank: usize, size: usize, callers: usize) -> Result<()> {
    let Err(shortage) = raise_descriptor_limit(size - 1) else { return Ok(()) };
    let text = format!("rank {rank} of {size}: {shortage}");
    if shortage.spare < callers as u64 {
        return Err(Error::new(ErrorKind::System, text));
    }
    tracing::warn!("{text}");
    // Once for the job, and not for each of thousands.
    if rank == 0 {
        let _ = std::io::stderr().write_all(format!("tagwire warning: {text}\n").as_bytes());
    }
    Ok(())
}
