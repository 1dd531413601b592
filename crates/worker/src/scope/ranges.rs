//! Lists of ranges in a scope.

use std::ptr::NonNull;

use tagwire_engine::internal::Local;
use tagwire_transport::Pace;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Scope, Ticket, no_slice};
use crate::ranges::Listed;
use crate::raw::{span, span_mut};
use crate::{Peer, Ranges, Result, RmaOptions};

impl<'scope, 'env> Scope<'scope, 'env> {
    /// Starts an [`Endpoint::read_ranges`](crate::Endpoint::read_ranges).
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// # let region = endpoint.register(vec![0u8; 8], Access::READ_WRITE)?;
    /// # let key = endpoint.key(region)?;
    /// let (ranges, mut back) = (Ranges::packed([6..8, 0..2])?, [0u8; 4]);
    /// endpoint.scope(|scope| {
    ///     scope.write_ranges(peer, key, &ranges, b"ping")?;
    ///     scope.read_ranges(peer, RmaOptions::new(key, 0).fence(), &ranges, &mut back).map(drop)
    /// })?;
    /// assert_eq!(&back, b"ping");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// The whole buffer is lent, so nothing else can use it meanwhile:
    ///
    /// ```compile_fail,E0499
    /// # use tagwire::*;
    /// # fn read(endpoint: &mut Endpoint, peer: Peer, key: RemoteKey, ranges: &Ranges) {
    /// let mut buffer = [0u8; 8];
    /// endpoint.scope(|scope| {
    ///     scope.read_ranges(peer, key, ranges, &mut buffer)?;
    ///     scope.read_ranges(peer, key, ranges, &mut buffer).map(drop)
    /// });
    /// # }
    /// ```
    pub fn read_ranges<T: FromBytes + IntoBytes>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        buffer: &'env mut [T],
    ) -> Result<Ticket<'scope, T>> {
        let mut buffer = NonNull::from(buffer);
        // SAFETY: the scope ends its operations before `'env` does, and `wait` gives the slice
        // back only after this one has.
        let local = Local::Target(unsafe { span_mut(buffer.as_mut().as_mut_bytes()) });
        self.post_listed(Listed { peer, at: at.into(), ranges }, local, buffer)
    }

    /// Starts an [`Endpoint::write_ranges`](crate::Endpoint::write_ranges). The data must outlive
    /// the scope, though the list need not:
    ///
    /// ```compile_fail,E0597
    /// # use tagwire::*;
    /// # fn write(endpoint: &mut Endpoint, peer: Peer, key: RemoteKey, ranges: &Ranges) {
    /// endpoint.scope(|scope| {
    ///     let data = [0u8; 8];
    ///     scope.write_ranges(peer, key, ranges, &data).map(drop)
    /// });
    /// # }
    /// ```
    pub fn write_ranges<T: IntoBytes + Immutable>(
        &mut self,
        peer: Peer,
        at: impl Into<RmaOptions>,
        ranges: &Ranges,
        data: &'env [T],
    ) -> Result<Ticket<'scope>> {
        // SAFETY: the scope ends its operations before `'env` does.
        let local = Local::Source(unsafe { span(data.as_bytes()) });
        self.post_listed(Listed { peer, at: at.into(), ranges }, local, no_slice())
    }

    fn post_listed<T>(
        &mut self,
        list: Listed<'_>,
        local: Local,
        buffer: NonNull<[T]>,
    ) -> Result<Ticket<'scope, T>> {
        list.at.common.check_non_blocking()?;
        let id = self.operations.endpoint;
        self.post(buffer, |worker, report| {
            list.submit((worker, id), local, report, Pace::Gather, false)
        })
    }
}
