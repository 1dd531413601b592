//! The collectives as release 0.1.0 has them, for jobs with a rank of that release. Every job begins
//! with this barrier, which finds out. In each algorithm, a rank talks only to those a power of two
//! away.

mod step;

use std::time::Duration;

use tagwire::{Error, Plain, RecvOptions, Result};
use zerocopy::IntoBytes;

use self::step::{Call, Kind, VOUCHER};
use crate::Job;

#[derive(Debug, Default)]
pub(crate) struct State {
    /// How many collectives have begun.
    collectives: u64,
    /// Why no more can run.
    broken: Option<Error>,
}

/// The powers of two below `size`.
fn distances(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}

impl Job {
    /// Returns whether every rank is of a later release.
    pub(crate) fn old_barrier(
        &mut self,
        timeout: Option<Duration>,
        is_first: bool,
    ) -> Result<bool> {
        let mut call = Call { timeout, vouches: is_first, ..self.begin(Kind::Barrier, 0, 0)? };
        for distance in distances(self.size()) {
            let (to, from) = (self.ahead(distance), self.behind(distance));
            self.step(&call, Some((to, &[])), Some((from, &mut [])))?;
            let voucher = RecvOptions::private(VOUCHER).source(self.ranks.peers()[from]);
            call.vouches &= is_first && matches!(self.endpoint.discard(voucher), Ok(Some(_)));
        }
        Ok(call.vouches)
    }

    pub(crate) fn old_broadcast<T: Plain>(&mut self, root: usize, data: &mut [T]) -> Result<()> {
        self.peer(root)?;
        let call = self.begin(Kind::Broadcast, root, size_of_val(data))?;
        self.spread(&call, root, data.as_mut_bytes())
    }

    pub(crate) fn old_all_gather<T: Plain + Copy>(&mut self, data: &[T]) -> Result<Vec<T>> {
        let (size, block) = (self.size(), data.len());
        let call = self.begin(Kind::AllGather, 0, size_of_val(data))?;
        // Bruck's algorithm: the blocks start with this rank's, and each step doubles those known.
        let mut all = data.repeat(size);
        for distance in distances(size) {
            let (known, rest) = all.split_at_mut(distance * block);
            let len = known.len().min(rest.len());
            let give = (self.behind(distance), known[..len].as_bytes());
            let take = (self.ahead(distance), rest[..len].as_mut_bytes());
            self.step(&call, Some(give), Some(take))?;
        }
        all.rotate_right(self.rank() * block);
        Ok(all)
    }

    pub(crate) fn old_all_reduce<T: Plain + Copy>(
        &mut self,
        data: &mut [T],
        mut combine: impl FnMut(T, T) -> T,
    ) -> Result<()> {
        let call = self.begin(Kind::AllReduce, 0, size_of_val(data))?;
        let (rank, mut theirs) = (self.rank(), data.to_vec());
        for distance in distances(self.size()) {
            if rank & distance != 0 {
                self.step(&call, Some((rank - distance, data.as_bytes())), None)?;
                break;
            }
            if rank + distance < self.size() {
                self.step(&call, None, Some((rank + distance, theirs.as_mut_bytes())))?;
                data.iter_mut().zip(&theirs).for_each(|(ours, &it)| *ours = combine(*ours, it));
            }
        }
        self.spread(&call, 0, data.as_mut_bytes())
    }

    /// Passes `data` down a binomial tree.
    fn spread(&mut self, call: &Call, root: usize, data: &mut [u8]) -> Result<()> {
        let (size, place) = (self.size(), self.behind(root));
        for distance in distances(size).rev() {
            match place % (2 * distance) {
                0 if place + distance < size => {
                    self.step(call, Some((self.ahead(distance), data)), None)?;
                }
                offset if offset == distance => {
                    self.step(call, None, Some((self.behind(distance), data)))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn ahead(&self, distance: usize) -> usize {
        (self.rank() + distance) % self.size()
    }

    fn behind(&self, distance: usize) -> usize {
        (self.rank() + self.size() - distance) % self.size()
    }
}
