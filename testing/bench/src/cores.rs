//! The two cores that a figure runs on.

use anyhow::{Result, bail};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::partner::Partner;

/// The first two that this process may use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cores([usize; 2]);

impl Cores {
    /// Keeps this process, and those that it starts, on them.
    pub(crate) fn take() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let (Some(first), Some(second)) = (cores.next(), cores.next()) else {
            bail!("this figure needs two cores, and this process may use only one");
        };
        sched_setaffinity(None, &set(&[first, second]))?;
        Ok(Self([first, second]))
    }

    pub(crate) fn numbers(self) -> [String; 2] {
        self.0.map(|core| core.to_string())
    }

    pub(crate) fn stay_on_first(self) -> Result<()> {
        Ok(sched_setaffinity(None, &set(&self.0[..1]))?)
    }

    pub(crate) fn partner_on_second(self) -> Result<Partner> {
        let partner = Partner::start()?;
        sched_setaffinity(Some(partner.pid()), &set(&self.0[1..]))?;
        Ok(partner)
    }
}

fn set(cores: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    set
}
