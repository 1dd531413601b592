//! Times a bare cache-line hand-off between the two processes.
//!
//! A virtual machine's cores may share a cache one second and not the next, which changes every
//! figure severalfold. Results can be compared only at like hand-off times.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};

const PAGE: usize = 4096;
const WARM_UP_TRIPS: u32 = 100;
const TRIPS: u32 = 1000;

#[derive(Debug)]
pub(super) struct Probe {
    file: File,
    page: MmapRaw,
    turn: u64,
}

impl Probe {
    pub(super) fn create() -> Result<Self> {
        let file = File::from(memfd_create("probe", MemfdFlags::CLOEXEC)?);
        file.set_len(PAGE as u64)?;
        Self::map(file)
    }

    /// Where another process of this user on this host can open it.
    pub(super) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    pub(super) fn open(path: &str) -> Result<Self> {
        Self::map(File::options().read(true).write(true).open(path)?)
    }

    fn map(file: File) -> Result<Self> {
        let page = MmapRaw::map_raw(&file)?;
        ensure!(page.len() == PAGE, "the hand-off probe has the wrong size");
        Ok(Self { file, page, turn: 0 })
    }

    /// Nanoseconds for one hand-off. Both processes call this together.
    pub(super) fn measure(&mut self, leads: bool) -> Result<f64> {
        // SAFETY: the mapping is one aligned page that outlives the borrow, and both processes
        // touch it only through these atomics.
        let words = unsafe { &*self.page.as_ptr().cast::<[AtomicU64; PAGE / 8]>() };
        let (mine, theirs) = if leads { (&words[0], &words[32]) } else { (&words[32], &words[0]) };
        let mut start = Instant::now();
        for trip in 0..WARM_UP_TRIPS + TRIPS {
            if trip == WARM_UP_TRIPS {
                start = Instant::now();
            }
            self.turn += 1;
            if leads {
                mine.store(self.turn, Release);
            }
            while !(0..1 << 24).any(|_| theirs.load(Acquire) == self.turn) {
                ensure!(start.elapsed() < Duration::from_secs(60), "the other process has stopped");
            }
            if !leads {
                mine.store(self.turn, Release);
            }
        }
        Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(2 * TRIPS))
    }
}
