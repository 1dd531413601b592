//! Loading the library, and taking back what that does to the process.

use std::ffi::CStr;
use std::mem::{self, ManuallyDrop};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{fmt, ptr};

use tagwire_transport::{ForkGuard, SetupError};

use super::sys::{self, Calls, ucs_status_t};

/// The process's one libucp.
#[derive(Debug)]
pub(crate) struct Library {
    pub(super) calls: Calls,
    file: PathBuf,
    version: [u32; 3],
    fork: ForkGuard,
}

/// A failure, in the library's words.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Error {
    status: ucs_status_t,
    library: &'static Library,
}

impl Library {
    /// Loads `file`, unless it is loaded already.
    pub(crate) fn get(file: &Path) -> Result<&'static Self, SetupError> {
        static LOADED: Mutex<Option<&Library>> = Mutex::new(None);
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let library = match *loaded {
            Some(library) => library,
            None => *loaded.insert(Box::leak(Box::new(Self::load(file)?))),
        };
        let [major, minor, _] = library.version;
        let (wanted_major, least_minor) = sys::VERSION;
        Err(SetupError::new(if library.file != file {
            format!("this process uses {library}; give all its endpoints one TAGWIRE_UCX_LIBRARY")
        } else if major != wanted_major || minor < least_minor {
            format!(
                "{library} is not supported; install UCX {wanted_major}.{least_minor} or later, \
                 or set TAGWIRE_UCX_LIBRARY to its libucp.so.0"
            )
        } else if library.fork.is_inherited() {
            "UCX does not survive `fork`; fork before opening an endpoint, or use `exec`".into()
        } else {
            return Ok(library);
        }))
    }

    fn load(file: &Path) -> Result<Self, SetupError> {
        let failed = |error| {
            SetupError::new(format!(
                "cannot load UCX: {error}; install a current one (the package libucx0 or ucx), or \
                 set TAGWIRE_UCX_LIBRARY to its libucp.so.0"
            ))
        };
        let signals = Signals::save();
        // SAFETY: the user has named this as libucp. It is never unloaded.
        let library = unsafe { load_without_hooks(file) }.map(ManuallyDrop::new);
        signals.restore();
        let mut version = [0; 3];
        let [major, minor, release] = &mut version;
        // SAFETY: as above.
        let calls = unsafe {
            let calls = Calls::resolve(&*library.map_err(failed)?).map_err(failed)?;
            (calls.ucp_get_version)(major, minor, release);
            calls
        };
        Ok(Self { calls, file: file.into(), version, fork: ForkGuard::new() })
    }

    #[inline]
    pub(super) fn check(&'static self, status: ucs_status_t) -> Result<(), Error> {
        if status.0 == sys::UCS_OK { Ok(()) } else { Err(Error { status, library: self }) }
    }
}

/// Loading libucp rewrites libc's `mmap` and its kin under the other threads' feet, and only a variable
/// stops that. The hooks still come if something in the process asks for them later.
///
/// # Safety
/// `file` must be libucp.
unsafe fn load_without_hooks(file: &Path) -> Result<libloading::Library, libloading::Error> {
    if std::env::var_os("UCX_MEM_EVENTS").is_some() {
        // SAFETY: the caller vouches for the file.
        return unsafe { libloading::Library::new(file) };
    }
    // SAFETY: as above. The variable is a whole struct of options, in a library that this one needs.
    unsafe {
        let library = with_variable(c"UCX_MEM_EVENTS=n", || libloading::Library::new(file))?;
        if let Ok(options) = library.get::<*mut sys::ucm_global_config_t>(b"ucm_global_opts") {
            (**options).enable_events = 1;
        }
        Ok(library)
    }
}

/// Runs `act` while the process sees a copy of its environment with one more `entry`. Unlike `setenv`,
/// this frees and changes nothing that another thread may be reading.
fn with_variable<R>(entry: &'static CStr, act: impl FnOnce() -> R) -> R {
    unsafe extern "C" {
        static mut environ: *mut *const libc::c_char;
    }
    let entries = |list: *mut *const libc::c_char| {
        // SAFETY: the list is null, or ends with a null.
        let entry = |at| (!list.is_null()).then(|| unsafe { *list.add(at) });
        Vec::from_iter((0..).map_while(|at| entry(at).filter(|it| !it.is_null())))
    };
    // SAFETY: it is an aligned pointer that lasts as long as the process.
    let current = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let original = current.load(Ordering::Acquire);
    let longer = [entries(original), vec![entry.as_ptr()]].concat();
    // A reader may stay in it for any time.
    let copy = [&longer[..], &[ptr::null()]].concat().leak().as_mut_ptr();
    current.store(copy, Ordering::Release);
    let result = act();
    // If a variable was set meanwhile, the original is out of date, and may have been freed.
    if entries(copy) == longer {
        let _ = current.compare_exchange(copy, original, Ordering::AcqRel, Ordering::Acquire);
    }
    result
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, release] = self.version;
        write!(f, "UCX {major}.{minor}.{release} ({})", self.file.display())
    }
}

impl Error {
    /// Whether the peer's end is gone.
    pub(crate) fn is_reset(self) -> bool {
        self.status.0 == sys::UCS_ERR_CONNECTION_RESET
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: it returns a static string for any status.
        let text = unsafe { CStr::from_ptr((self.library.calls.ucs_status_string)(self.status)) };
        f.write_str(&text.to_string_lossy())
    }
}

/// The signal handlers, and this thread's stack for them. The library's constructor replaces both.
struct Signals {
    actions: Vec<(libc::c_int, libc::sigaction)>,
    stack: libc::stack_t,
}

impl Signals {
    fn save() -> Self {
        // SAFETY: zeros are a `stack_t`, and with a null argument the call only reads.
        let stack = unsafe {
            let mut stack = mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut stack);
            stack
        };
        let actions = (1..=libc::SIGRTMAX()).map(|signal| (signal, Self::action(signal)));
        Self { actions: actions.collect(), stack }
    }

    fn action(signal: libc::c_int) -> libc::sigaction {
        // SAFETY: zeros are a `sigaction`, and with a null argument the call only reads.
        unsafe {
            let mut action = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action
        }
    }

    fn restore(self) {
        for (signal, action) in self.actions {
            if Self::action(signal).sa_sigaction != action.sa_sigaction {
                // SAFETY: this handler was in force a moment ago.
                unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
            }
        }
        // SAFETY: likewise this stack, on this thread.
        unsafe { libc::sigaltstack(&self.stack, ptr::null_mut()) };
    }
}
