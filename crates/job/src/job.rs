//! Joining a job, and finding its ranks.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};

use tagwire::{Builder, Endpoint, Error, ErrorKind, Peer, Result};

use crate::launcher::{self, Launcher, Roster};

/// With this many, the endpoint's reserve has eight for each rank, so a few early messages cannot
/// keep those of a collective out.
const ENVELOPES_PER_RANK: usize = 64;

/// This process's part in a job. It has all the methods of its [`Endpoint`].
///
/// Every rank must call the same collectives in the same order. Once one has failed, all later ones
/// fail too; messages between the remaining ranks still work.
#[derive(Debug)]
pub struct Job {
    pub(crate) endpoint: Endpoint,
    pub(crate) rank: usize,
    pub(crate) peers: Vec<Peer>,
    ranks: HashMap<Peer, usize>,
    /// How many collectives have begun.
    pub(crate) collectives: u64,
    /// Why no more collectives can run.
    pub(crate) broken: Option<Error>,
}

impl Job {
    /// Opens an endpoint, and waits until every rank has done so. Under a launcher, a process joins
    /// once.
    ///
    /// Fails with `TimedOut` after `TAGWIRE_JOB_TIMEOUT`, by default five minutes, naming the absent
    /// ranks if the launcher tells.
    #[doc(alias = "bootstrap")]
    pub fn join() -> Result<Self> {
        Self::join_with(&Builder::new())
    }

    /// Like [`Job::join`], with the endpoint's settings. An envelope limit below the default is
    /// raised to 64 for each rank, which the collectives need.
    pub fn join_with(builder: &Builder) -> Result<Self> {
        let (launcher, timeout) = (Launcher::detect()?, launcher::timeout()?);
        let mut endpoint = builder.open()?;
        let Roster { rank, addresses, leave } =
            launcher.exchange(builder, &endpoint.address()?, timeout)?;
        let (id, least) = (endpoint.id(), ENVELOPES_PER_RANK * addresses.len());
        tagwire::internal::raise_envelopes(&mut endpoint, id, least)?;
        // In order and before any call is answered, so that "peer 3" in a message means rank 3.
        let peers = addresses.iter().map(|address| endpoint.insert(address));
        let peers = peers.collect::<Result<Vec<_>>>()?;
        let ranks = peers.iter().copied().zip(0..).collect();
        let mut job = Self { endpoint, rank, peers, ranks, collectives: 0, broken: None };
        // This connects every pair that collectives use, and shows that all have the addresses.
        job.barrier_within(Some(timeout))?;
        leave()?;
        tracing::debug!(%launcher, rank, size = job.size(), "joined");
        Ok(job)
    }

    /// This process's number, from 0 to one less than [`Job::size`].
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.peers.len()
    }

    /// The handle for sending to `rank`, which may be this one. Errors and diagnostics print it as
    /// "peer" and the rank.
    pub fn peer(&self, rank: usize) -> Result<Peer> {
        self.peers.get(rank).copied().ok_or_else(|| {
            let text = format!("there is no rank {rank}; the last is {}", self.size() - 1);
            Error::new(ErrorKind::InvalidInput, text)
        })
    }

    /// The rank of a peer, such as a message's source; `None` for one outside the job.
    pub fn rank_of(&self, peer: Peer) -> Option<usize> {
        self.ranks.get(&peer).copied()
    }

    /// Serves the other ranks until all have called this, then closes the endpoint. Dropping a job
    /// closes it without waiting for them.
    pub fn finish(mut self) -> Result<()> {
        self.barrier()?;
        self.endpoint.close()
    }

    /// Gives up the collectives and keeps the endpoint. The handles from [`Job::peer`] stay good.
    pub fn into_endpoint(self) -> Endpoint {
        self.endpoint
    }
}

impl Deref for Job {
    type Target = Endpoint;

    #[inline]
    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl DerefMut for Job {
    #[inline]
    fn deref_mut(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }
}
