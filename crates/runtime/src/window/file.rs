//! A window's sealed memfd, and its mappings.
//!
//! A peer opens the file through `/proc/PID/fd`, which needs no call of the owner's. That takes only
//! the right to look at a process, which Yama leaves to every process of the same user.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::retry_on_intr;
use rustix::process::{Resource, getrlimit};
use tagwire_engine::internal::{Pages, Terms};
use tagwire_engine::{Access, Error, ErrorKind};
use tagwire_transport::{Descriptor, SpanMut};

use super::Directions;
use crate::system_error;

const NAME: &str = "tagwire-window";
const FIXED_SIZE: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);
const GONE: &str = "the peer has no such window, or its process is not in this one's /proc";

/// Makes the file with all its memory, and maps it twice for its owner.
pub(super) fn create(terms: Terms) -> Result<(Descriptor, [Pages; 2]), Error> {
    let (len, machine) = (terms.len, rustix::system::sysinfo());
    // A file in memory is granted any size, and its first use would then end in the OOM killer.
    let memory = (machine.totalram + machine.totalswap).saturating_mul(machine.mem_unit.into());
    if len as u64 > memory {
        let text = format!("a window of {len} bytes exceeds this machine's memory of {memory}");
        return Err(Error::new(ErrorKind::System, text));
    }
    // The limit covers memfds too, and the kernel enforces it with SIGXFSZ.
    let size = terms.mapped_len() as u64;
    if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&limit| limit < size) {
        let text = format!(
            "a window of {len} bytes exceeds the file size limit (RLIMIT_FSIZE) of {limit}; raise \
             it with `ulimit -f`"
        );
        return Err(Error::new(ErrorKind::System, text));
    }
    let make = || {
        let file = fs::memfd_create(NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        let file = Descriptor::new(file);
        // In pieces, since a signal undoes the whole call.
        for start in (0..size).step_by(1 << 20) {
            let piece = (size - start).min(1 << 20);
            retry_on_intr(|| fs::fallocate(&file, FallocateFlags::empty(), start, piece))?;
        }
        let mut mappings = [map(&file, terms, true)?, map(&file, terms, true)?];
        mappings.iter_mut().for_each(Pages::own);
        // This seal spares the mappings that there are, and binds root too.
        let mut seals = FIXED_SIZE;
        seals.set(SealFlags::FUTURE_WRITE, !terms.access.allows(Access::WRITE));
        fs::fcntl_add_seals(&file, seals)?;
        Ok::<_, io::Error>((file, mappings))
    };
    make().map_err(|error| system_error("allocate a window", error))
}

/// Maps a window of `process`, or says why not.
pub(super) fn open(process: i32, to: &Directions) -> Result<Pages, String> {
    let explain = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => GONE.into(),
        io::ErrorKind::PermissionDenied => format!(
            "the peer's files in /proc are closed to this process ({error}), as they are if it has \
             more capabilities, has changed its user or has cleared PR_SET_DUMPABLE"
        ),
        _ => system_error("map the window", error).to_string(),
    };
    let pages = open_and_map(process, to).map_err(explain)?;
    pages.filter(Pages::is_as_described).ok_or_else(|| GONE.into())
}

fn open_and_map(process: i32, to: &Directions) -> io::Result<Option<Pages>> {
    // By now the number may name any file, and merely opening a device or a FIFO has effects.
    let path = format!("/proc/{process}/fd/{}", to.file);
    let handle = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    if std::fs::read_link(&path)?.as_os_str() != format!("/memfd:{NAME} (deleted)").as_str() {
        return Ok(None);
    }
    let is_writable = to.terms.access.allows(Access::WRITE);
    let mode = if is_writable { OFlags::RDWR } else { OFlags::RDONLY };
    let file = fs::open(path, mode | OFlags::CLOEXEC, Mode::empty())?;
    // Then no access can raise SIGBUS. Huge-page files take seals too, but fault when their pool is empty.
    let is_sound = fs::fcntl_get_seals(&file).is_ok_and(|seals| seals.contains(FIXED_SIZE))
        && fs::fstatfs(&file)?.f_type as u32 == libc::TMPFS_MAGIC as u32
        && fs::fstat(&file)?.st_size as usize == to.terms.mapped_len();
    is_sound.then(|| map(&file, to.terms, is_writable)).transpose()
}

fn map(file: impl AsFd, terms: Terms, is_writable: bool) -> io::Result<Pages> {
    let (mut options, file) = (MmapOptions::new(), file.as_fd().as_raw_fd());
    options.len(terms.mapped_len());
    let mapping: MmapRaw =
        if is_writable { options.map_raw(file) } else { options.map_raw_read_only(file) }?;
    // SAFETY: the mapping is new and has that length, and its file cannot shrink. One that is not
    // writable has terms that say so, and is only attached.
    Ok(unsafe { Pages::new(mapping.as_mut_ptr(), terms, Box::new(mapping)) })
}

/// The owner's window, to be registered with an adapter.
pub(super) fn for_adapter(pages: &Pages) -> SpanMut {
    // SAFETY: only the adapter uses the span, until a registration that is dropped before the pages.
    unsafe { SpanMut::from_raw(pages.words().as_ptr().cast_mut().cast(), pages.terms().len) }
}
