//! The collectives' algorithms. In each, a rank talks only to those a power of two away.

use std::time::Duration;

use tagwire::{Plain, Result};
use zerocopy::IntoBytes;

use crate::Job;
use crate::step::{Call, Kind};

/// The powers of two below `size`.
pub(crate) fn distances(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}

impl Job {
    /// Returns when every rank has called it.
    pub fn barrier(&mut self) -> Result<()> {
        self.barrier_within(None)
    }

    pub(crate) fn barrier_within(&mut self, timeout: Option<Duration>) -> Result<()> {
        let call = Call { timeout, ..self.begin(Kind::Barrier, 0, 0)? };
        distances(self.size()).try_for_each(|distance| {
            let (to, from) = (self.ahead(distance), self.behind(distance));
            self.step(&call, Some((to, &[])), Some((from, &mut [])))
        })
    }

    /// Copies `root`'s `data` into that of every other rank. All must have the same length.
    ///
    /// ```
    /// let mut job = tagwire_job::Job::join()?;
    /// let mut seed = [if job.rank() == 0 { 42u64 } else { 0 }];
    /// job.broadcast(0, &mut seed)?;
    /// assert_eq!(seed, [42]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn broadcast<T: Plain>(&mut self, root: usize, data: &mut [T]) -> Result<()> {
        self.peer(root)?;
        let call = self.begin(Kind::Broadcast, root, size_of_val(data))?;
        self.spread(&call, root, data.as_mut_bytes())
    }

    /// Returns every rank's `data`, joined in the order of the ranks. All must have the same length.
    ///
    /// ```
    /// let mut job = tagwire_job::Job::join()?;
    /// let processes = job.all_gather(&[std::process::id()])?;
    /// assert_eq!(processes[job.rank()], std::process::id());
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn all_gather<T: Plain + Copy>(&mut self, data: &[T]) -> Result<Vec<T>> {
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
        all.rotate_right(self.rank * block);
        Ok(all)
    }

    /// Replaces each element of `data` by the combination of that element on all ranks.
    ///
    /// `combine` must be associative; its first argument stands for lower ranks than its second.
    /// Every rank gets the same bits, as does every run of one size, for floating-point sums too.
    ///
    /// ```
    /// let mut job = tagwire_job::Job::join()?;
    /// let mut error = [job.rank() as f64];
    /// job.all_reduce(&mut error, f64::max)?;
    /// assert_eq!(error, [(job.size() - 1) as f64]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn all_reduce<T: Plain + Copy>(
        &mut self,
        data: &mut [T],
        mut combine: impl FnMut(T, T) -> T,
    ) -> Result<()> {
        let call = self.begin(Kind::AllReduce, 0, size_of_val(data))?;
        let (rank, mut theirs) = (self.rank, data.to_vec());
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

    pub(crate) fn ahead(&self, distance: usize) -> usize {
        (self.rank + distance) % self.size()
    }

    pub(crate) fn behind(&self, distance: usize) -> usize {
        (self.rank + self.size() - distance) % self.size()
    }
}
