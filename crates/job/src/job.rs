//! Joining a job, and finding its ranks.

use std::ops::{Deref, DerefMut};

use tagwire::{Builder, Endpoint, Peer, Result, Scope};
use tagwire_collective::{Group, Ranks, internal};

use crate::first_release;
use crate::launcher::{self, Launcher, Roster};

/// With this many, the endpoint's reserve has eight for each rank, so a few early messages cannot
/// keep those of a collective out.
const ENVELOPES_PER_RANK: usize = 64;

/// This process's part in a job. It has all the methods of its [`Endpoint`].
///
/// Every rank must call the same collectives in the same order. Once one has failed, all later ones
/// fail too; messages between the remaining ranks still work, and [`Job::group`] can be shrunk.
#[derive(Debug)]
pub struct Job {
    pub(crate) endpoint: Endpoint,
    pub(crate) ranks: Ranks,
    /// `None` if a rank is of the first release.
    pub(crate) group: Option<Group>,
    pub(crate) old: first_release::State,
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
        let ranks = internal::ranks(rank, peers.collect::<Result<_>>()?);
        let mut job = Self { endpoint, ranks, group: None, old: Default::default() };
        // This connects every pair that alarms use, and shows that all have the addresses.
        if job.old_barrier(Some(timeout), true)? {
            job.group = Some(Group::new(&mut job.endpoint, &addresses, timeout)?);
        }
        leave()?;
        tracing::debug!(%launcher, rank, size = job.size(), "joined");
        Ok(job)
    }

    /// This process's number, from 0 to one less than [`Job::size`].
    pub fn rank(&self) -> usize {
        self.ranks.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.ranks.size()
    }

    /// The handle for sending to `rank`, which may be this one. Errors and diagnostics print it as
    /// "peer" and the rank.
    pub fn peer(&self, rank: usize) -> Result<Peer> {
        self.ranks.peer(rank)
    }

    /// The rank of a peer, such as a message's source; `None` for one outside the job.
    pub fn rank_of(&self, peer: Peer) -> Option<usize> {
        self.ranks.rank_of(peer)
    }

    /// Like [`Endpoint::scope`], which borrows the whole job. This hands `body` the ranks too.
    ///
    /// ```
    /// # use tagwire::{Error, Tag};
    /// let mut job = tagwire_job::Job::join()?;
    /// let (edge, mut halo) = ([1.0f64; 8], [0.0f64; 8]);
    /// job.scope_with_ranks(|scope, job| {
    ///     scope.recv((job.peer((job.rank() + 1) % job.size())?, Tag(1)), &mut halo)?;
    ///     scope.send(job.peer((job.rank() + job.size() - 1) % job.size())?, Tag(1), &edge)?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(halo, edge);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn scope_with_ranks<'env, R>(
        &mut self,
        body: impl for<'scope> FnOnce(&mut Scope<'scope, 'env>, &Ranks) -> Result<R>,
    ) -> Result<R> {
        self.endpoint.scope(|scope| body(scope, &self.ranks))
    }

    /// Serves the other ranks until all have called this, then closes the endpoint. Dropping a job
    /// closes it without waiting for them.
    ///
    /// Once a collective has reported a lost rank, this waits for the survivors and succeeds.
    pub fn finish(mut self) -> Result<()> {
        let expects_failure = internal::has_reported_loss(&mut self.endpoint);
        match (self.barrier(), &self.group) {
            (Err(_), Some(group)) if expects_failure => {
                drop(group.agree(&mut self.endpoint, true, None)?)
            }
            (outcome, _) => outcome?,
        }
        self.endpoint.close()
    }

    /// Keeps only the endpoint. The handles from [`Job::peer`] and [`Job::group`] stay good.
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
