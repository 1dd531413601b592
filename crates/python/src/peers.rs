//! How Python names peers: by a `Peer`, or in a job by rank.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use tagwire_collective::Ranks;

use crate::arguments::invalid;

/// Another endpoint, as one endpoint knows it. It can be compared and hashed.
#[pyclass(frozen, eq, hash, module = "tagwire")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Peer {
    handle: tagwire::Peer,
    /// Handles of different endpoints look alike.
    endpoint: u64,
}

#[pymethods]
impl Peer {
    fn __repr__(&self) -> String {
        format!("<tagwire {}>", self.handle)
    }
}

#[derive(Clone, Copy, IntoPyObject)]
pub(crate) enum Name {
    Rank(usize),
    Peer(Peer),
}

/// An endpoint's names for its peers, or a group's.
pub(crate) struct Names {
    endpoint: u64,
    ranks: Option<Ranks>,
}

impl Names {
    pub(crate) fn new(ranks: Option<Ranks>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { endpoint: NEXT.fetch_add(1, Relaxed), ranks }
    }

    pub(crate) fn in_group(&self, ranks: &Ranks) -> Self {
        Self { endpoint: self.endpoint, ranks: Some(ranks.clone()) }
    }

    pub(crate) fn peer(&self, handle: tagwire::Peer) -> Peer {
        Peer { handle, endpoint: self.endpoint }
    }

    pub(crate) fn rank(&self, peer: tagwire::Peer) -> Option<usize> {
        let ranks = self.ranks.as_ref()?;
        // A job inserts its ranks first and in order, which spares it the hashing.
        let is_in_place = ranks.peers().get(peer.index()) == Some(&peer);
        if is_in_place { Some(peer.index()) } else { ranks.rank_of(peer) }
    }

    pub(crate) fn name(&self, peer: tagwire::Peer) -> Name {
        self.rank(peer).map_or_else(|| Name::Peer(self.peer(peer)), Name::Rank)
    }

    pub(crate) fn resolve(&self, name: &Bound<'_, PyAny>) -> PyResult<tagwire::Peer> {
        if let Ok(peer) = name.cast_exact::<Peer>() {
            let Peer { handle, endpoint } = *peer.get();
            let foreign = || invalid("this peer is another endpoint's; insert its address here");
            return (endpoint == self.endpoint).then_some(handle).ok_or_else(foreign);
        }
        match (name.extract::<isize>(), &self.ranks) {
            (Ok(rank), Some(ranks)) => ranks.peers().get(rank as usize).copied().ok_or_else(|| {
                invalid(format!("there is no rank {rank}; the ranks are 0 to {}", ranks.size() - 1))
            }),
            _ => Err(PyTypeError::new_err(format!(
                "expected a Peer from `insert` or `connect`, or in a job a rank; not {}",
                name.get_type().name()?
            ))),
        }
    }
}
