//! The most common collectives, on the job's own group.

use tagwire::{Error, ErrorKind, Plain, Result};
use tagwire_collective::internal::all_reduce_here;
use tagwire_collective::{Group, all_gather, barrier, broadcast};

use crate::Job;

impl Job {
    /// The group of all ranks, which has every collective and style, and can be split or shrunk.
    /// The job's own collectives are calls on it. It fails if a rank is of release 0.1.0.
    ///
    /// ```
    /// use tagwire_job::collective::{Op, scan};
    ///
    /// let mut job = tagwire_job::Job::join()?;
    /// let (world, mut ranks_so_far) = (job.group()?, [1usize]);
    /// world.run(&mut job, scan(&mut ranks_so_far, Op::Sum))?;
    /// assert_eq!(ranks_so_far, [job.rank() + 1]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[doc(alias("world", "MPI_COMM_WORLD"))]
    pub fn group(&self) -> Result<Group> {
        let text = "a rank of this job runs tagwire 0.1.0, which has no groups; upgrade it, or use \
                    only the job's own collectives";
        self.group.clone().ok_or_else(|| Error::fixed(ErrorKind::Unavailable, text))
    }

    /// Returns when every rank has called it.
    pub fn barrier(&mut self) -> Result<()> {
        match &self.group {
            Some(group) => group.run(&mut self.endpoint, barrier()),
            None => self.old_barrier(None, false).map(drop),
        }
    }

    /// Copies `root`'s `data` into that of every other rank. All must have the same length
    /// and element type.
    ///
    /// ```
    /// let mut job = tagwire_job::Job::join()?;
    /// let mut seed = [if job.rank() == 0 { 42u64 } else { 0 }];
    /// job.broadcast(0, &mut seed)?;
    /// assert_eq!(seed, [42]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn broadcast<T: Plain>(&mut self, root: usize, data: &mut [T]) -> Result<()> {
        match &self.group {
            Some(group) => group.run(&mut self.endpoint, broadcast(root, data)),
            None => self.old_broadcast(root, data),
        }
    }

    /// Returns every rank's `data`, joined in the order of the ranks. All must have the same length
    /// and element type.
    ///
    /// ```
    /// let mut job = tagwire_job::Job::join()?;
    /// let processes = job.all_gather(&[std::process::id()])?;
    /// assert_eq!(processes[job.rank()], std::process::id());
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    pub fn all_gather<T: Plain + Copy>(&mut self, data: &[T]) -> Result<Vec<T>> {
        let Some(group) = &self.group else { return self.old_all_gather(data) };
        let mut all = data.repeat(group.size());
        group.run(&mut self.endpoint, all_gather(&mut all)).map(|()| all)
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
        combine: impl FnMut(T, T) -> T,
    ) -> Result<()> {
        match &self.group {
            Some(group) => all_reduce_here(group, &mut self.endpoint, data, combine),
            None => self.old_all_reduce(data, combine),
        }
    }
}
