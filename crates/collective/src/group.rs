//! A group on an endpoint with one owner.

use std::borrow::BorrowMut;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tagwire::{Address, Endpoint, Result, Worker};

use crate::driver::Handle;
use crate::host::Host;
use crate::{Agreement, Collective, Ranks, Request, membership};

/// Ranks that run collectives together. It is a handle into its endpoint, which each call takes; a
/// clone is the same group. It has the methods of [`Ranks`] too.
///
/// Every rank must make the same calls on it in the same order, and they run in that order. Once
/// one has failed, all later ones fail too, except [`Group::agree`] and [`Group::shrink`].
#[derive(Clone, Debug)]
#[doc(alias("communicator", "team", "process group"))]
pub struct Group(pub(crate) Arc<Handle>);

impl Group {
    /// Makes a group of the endpoints at `addresses`, whose ranks are their positions, and waits
    /// for them all to do so. Each must give the same list, with its own address in it. Groups with
    /// equal lists are told apart by the order in which they are made.
    ///
    /// An envelope limit below the default is raised to 64 for each rank.
    ///
    /// ```
    /// use tagwire_collective::{Group, barrier};
    ///
    /// let mut endpoint = tagwire::Endpoint::open()?;
    /// let addresses = [endpoint.address()?];
    /// let group = Group::new(&mut endpoint, &addresses, std::time::Duration::from_secs(60))?;
    /// group.run(&mut endpoint, barrier())?;
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn new(
        endpoint: &mut Endpoint<impl BorrowMut<Worker>>,
        addresses: &[Address],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Self> {
        let id = endpoint.id();
        membership::form(&mut **endpoint, id, addresses, timeout.into()).map(Self)
    }

    /// Waits until a group takes this endpoint in by [`Group::admit`], and returns the grown group.
    pub fn enter(
        endpoint: &mut Endpoint<impl BorrowMut<Worker>>,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Self> {
        let id = endpoint.id();
        membership::enter(&mut **endpoint, id, timeout.into()).map(Self)
    }

    /// Carries out an operation, after those that were started before it.
    ///
    /// If it fails, its input is whole and its data holds anything. If its arguments are refused,
    /// it has not begun, and the group is as it was.
    #[inline(always)]
    pub fn run<'a>(
        &self,
        endpoint: &mut Worker,
        mut operation: impl BorrowMut<Collective<'a>>,
    ) -> Result<()> {
        endpoint.run(&self.0, operation.borrow_mut())
    }

    /// Starts an operation that owns its memory. It goes on in every call of the endpoint's that
    /// waits or makes progress. Its errors all come from the request.
    ///
    /// ```
    /// # use tagwire_collective::*;
    /// # let mut endpoint = tagwire::Endpoint::open()?;
    /// # let own = endpoint.address()?;
    /// # let group = Group::new(&mut endpoint, &[own], None)?;
    /// let request = group.start(&mut endpoint, all_reduce(vec![1.5f32; 100], Op::Max));
    /// while !request.test(&mut endpoint) {
    ///     // Compute.
    /// }
    /// assert_eq!(request.wait(&mut endpoint)?.into_vec::<f32>()?, [1.5; 100]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[doc(alias("non-blocking", "iallreduce"))]
    pub fn start(&self, endpoint: &mut Worker, operation: Collective<'static>) -> Request {
        Request::start(endpoint, &self.0, operation)
    }

    /// Makes a group of the ranks that give the same `color`, ordered by `key` and then by their
    /// ranks here. Every rank must call it.
    ///
    /// ```
    /// # use tagwire_collective::*;
    /// # let mut endpoint = tagwire::Endpoint::open()?;
    /// # let own = endpoint.address()?;
    /// # let grid = Group::new(&mut endpoint, &[own], None)?;
    /// let row = grid.split(&mut endpoint, grid.rank() as u64 / 4, 0, None)?;
    /// let for_a_library = row.duplicate(&mut endpoint, None)?;
    /// assert_eq!(for_a_library.rank(), grid.rank() % 4);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn split(
        &self,
        endpoint: &mut Worker,
        color: u64,
        key: i64,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Self> {
        membership::split(endpoint, &self.0, (color, key), timeout.into()).map(Self)
    }

    /// Makes another group of the same ranks, whose operations and failure are its own.
    pub fn duplicate(
        &self,
        endpoint: &mut Worker,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Self> {
        self.split(endpoint, 0, 0, timeout)
    }

    /// Fails the group on every rank, with `Aborted`. Its operations here have ended on return.
    #[doc(alias = "revoke")]
    pub fn abort(&self, endpoint: &mut Worker) -> Result<()> {
        endpoint.visit(|driver, port| driver.abort(port, &self.0))?
    }

    /// Waits for every living rank to call it, and gives all the same answer, even if the group
    /// has failed or ranks die meanwhile. If it had failed on any rank, it then has on all.
    ///
    /// After a timeout the agreement goes on, and the next call waits for the same one.
    ///
    /// ```
    /// # use tagwire_collective::*;
    /// # let mut endpoint = tagwire::Endpoint::open()?;
    /// # let own = endpoint.address()?;
    /// # let mut group = Group::new(&mut endpoint, &[own], None)?;
    /// let step = group.run(&mut endpoint, barrier());
    /// let agreement = group.agree(&mut endpoint, step.is_ok(), None)?;
    /// if !agreement.is_unanimous || !agreement.failed.is_empty() {
    ///     group = group.shrink(&mut endpoint, None)?;
    /// }
    /// # assert_eq!(group.size(), 1);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[doc(alias = "ULFM")]
    pub fn agree(
        &self,
        endpoint: &mut Worker,
        yes: bool,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Agreement> {
        Ok(membership::agree(endpoint, &self.0, yes, timeout.into())?.1)
    }

    /// Agrees on who has survived, and makes a new group of them in the same order.
    #[doc(alias = "ULFM")]
    pub fn shrink(
        &self,
        endpoint: &mut Worker,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Self> {
        membership::shrink(endpoint, &self.0, timeout.into()).map(Self)
    }

    /// Makes a new group of these ranks and, after them, of `newcomers`, which call
    /// [`Group::enter`]. Every rank must call it, and only rank 0's list is read. If a newcomer
    /// fails, this group is unharmed. The timeout is for each of its few steps.
    #[doc(alias("grow", "spawn"))]
    pub fn admit(
        &self,
        endpoint: &mut Worker,
        newcomers: &[Address],
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Self> {
        membership::admit(endpoint, &self.0, newcomers, timeout.into()).map(Self)
    }
}

impl Deref for Group {
    type Target = Ranks;

    #[inline]
    fn deref(&self) -> &Ranks {
        &self.0.ranks
    }
}
