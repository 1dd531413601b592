//! PMIx, through a libpmix that is loaded at run time. The declarations hold for versions 3 and up.
//!
//! Only the non-blocking calls are used, since a server is free to ignore a blocking call's timeout.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{fs, ptr};

use libloading::Library;
use tagwire::{Address, Builder, Error, ErrorKind, Result};

use super::directory::{self, Directory, Item};
use super::{ANSWER_TIME, MAX_SIZE, Roster, lineage, name_ranks, timed_out, variable};

const ADDRESS_KEY: &CStr = c"tagwire.address";
const RELAY_KEY: &CStr = c"tagwire.relay";
const JOB_SIZE_KEY: &CStr = c"pmix.job.size";
const COLLECT_DATA_KEY: &CStr = c"pmix.collect";

const SUCCESS: c_int = 0;
/// A non-blocking call has finished, and its callback will not run.
const OPERATION_SUCCEEDED: c_int = -157;
const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_STRING: u16 = 3;
const TYPE_UINT32: u16 = 14;

/// How long the ranks that did join get to show it, after a timeout.
const ROLL_CALL_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
#[repr(C)]
struct Proc {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    string: *const c_char,
    uint32: u32,
    largest: [usize; 3],
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

const _: () = assert!(size_of::<Proc>() == 260 && size_of::<Info>() == 552);

type OnDone = unsafe extern "C" fn(c_int, *mut c_void);
type OnValue = unsafe extern "C" fn(c_int, *const Value, *mut c_void);
type Opaque = *mut c_void;

#[derive(Clone, Copy)]
struct Calls {
    init: unsafe extern "C" fn(*mut Proc, *const Info, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize, OnDone, Opaque) -> c_int,
    get: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        OnValue,
        Opaque,
    ) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// The arguments of a non-blocking call, which must last until its callback frees them.
struct Request {
    proc: Proc,
    info: Info,
    answers: Sender<Answer>,
}

struct Answer {
    rank: u32,
    status: c_int,
    /// A string, or a number as one.
    text: Option<String>,
}

pub(super) fn exchange(builder: &Builder, own: &Address, timeout: Duration) -> Result<Roster> {
    let calls = Calls::load()?;
    let mut me = Proc { namespace: [0; 256], rank: 0 };
    // SAFETY: `me` is a `pmix_proc_t` to fill, and there are no directives.
    calls.check("PMIx_Init", unsafe { (calls.init)(&mut me, ptr::null(), 0) })?;

    let fetch_timeout = timeout.max(ANSWER_TIME);
    let size = calls.fetch(me, &[RANK_WILDCARD], JOB_SIZE_KEY, fetch_timeout)?.pop_first();
    let size = size.and_then(|(_, size)| size.parse::<u32>().ok());
    let size = size.filter(|&size| me.rank < size && size as usize <= MAX_SIZE);
    let size = size.ok_or_else(|| failed("the launcher gives no job size"))?;

    let (rank, client) = (me.rank as usize, &mut Client { calls, me, size, timeout });
    let addresses = directory::trade(client, (rank, size as usize), builder, own, timeout)?;
    // SAFETY: the library is initialised, and every request has been answered.
    let leave = move || calls.check("PMIx_Finalize", unsafe { (calls.finalize)(ptr::null(), 0) });
    Ok(Roster { rank, addresses, leave: Box::new(leave) })
}

/// An initialised library.
struct Client {
    calls: Calls,
    me: Proc,
    size: u32,
    timeout: Duration,
}

fn key(item: Item) -> &'static CStr {
    match item {
        Item::Address => ADDRESS_KEY,
        Item::Relay => RELAY_KEY,
    }
}

impl Directory for Client {
    fn publish(&mut self, items: &[(Item, String)]) -> Result<()> {
        let Self { calls, me, size, timeout } = *self;
        for (item, text) in items {
            let text = CString::new(text.as_str()).map_err(failed)?;
            let mut value = Value { kind: TYPE_STRING, data: Data { largest: [0; 3] } };
            value.data.string = text.as_ptr();
            // SAFETY: the value is a string that outlives the call, which copies it.
            calls.check("PMIx_Put", unsafe {
                (calls.put)(SCOPE_GLOBAL, key(*item).as_ptr(), &mut value)
            })?;
        }
        // SAFETY: the library is initialised.
        calls.check("PMIx_Commit", unsafe { (calls.commit)() })?;

        let fenced = calls.fence(me, timeout)?;
        if fenced == Some(SUCCESS) {
            return Ok(());
        }
        let everybody = Vec::from_iter(0..size);
        let absent = absent(&everybody, &calls.fetch(me, &everybody, ADDRESS_KEY, ROLL_CALL_TIME)?);
        match fenced {
            None => Err(timed_out(&absent, timeout)),
            Some(_) if !absent.is_empty() => Err(not_joined(&absent)),
            Some(status) => calls.check("PMIx_Fence", status),
        }
    }

    fn look_up(&mut self, item: Item, ranks: &[usize]) -> Result<Vec<String>> {
        let ranks = Vec::from_iter(ranks.iter().map(|&rank| rank as u32));
        let found = self.calls.fetch(self.me, &ranks, key(item), self.timeout.max(ANSWER_TIME))?;
        let texts = ranks.iter().map(|rank| found.get(rank).cloned()).collect::<Option<_>>();
        texts.ok_or_else(|| not_joined(&absent(&ranks, &found)))
    }
}

fn absent(ranks: &[u32], found: &BTreeMap<u32, String>) -> Vec<usize> {
    ranks.iter().filter(|rank| !found.contains_key(rank)).map(|&rank| rank as usize).collect()
}

fn not_joined(absent: &[usize]) -> Error {
    Error::new(ErrorKind::PeerFailed, format!("{} did not join the job", name_ranks(absent)))
}

impl Calls {
    fn load() -> Result<Self> {
        let chosen = variable("TAGWIRE_JOB_PMIX_LIBRARY");
        let usual = || launchers_library().into_iter().chain(["libpmix.so.2".into()]).collect();
        let mut faults = Vec::new();
        for path in chosen.map_or_else(usual, |path| vec![path]) {
            match Self::load_from(&path) {
                Ok(calls) => return Ok(calls),
                Err(fault) => faults.push(fault.to_string()),
            }
        }
        let text = format!(
            "the launcher speaks PMIx, but its library cannot be loaded ({}); install it (Debian: \
             libpmix2), or set TAGWIRE_JOB_PMIX_LIBRARY to the path of libpmix.so.2",
            faults.join("; ")
        );
        Err(Error::new(ErrorKind::Unavailable, text))
    }

    fn load_from(path: &str) -> Result<Self, libloading::Error> {
        use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};
        // SAFETY: libpmix is safe to load, and these are its functions' types. It is never unloaded,
        // as its thread outlives a failed join. Its plug-ins look for its symbols globally.
        unsafe {
            let library = unix::Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)?;
            let library = std::mem::ManuallyDrop::new(Library::from(library));
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence_nb")?,
                get: *library.get(b"PMIx_Get_nb")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(failed(format_args!("{call} gave {}", name.to_string_lossy())))
    }

    /// The fence's status, or `None` if the time runs out.
    fn fence(&self, me: Proc, timeout: Duration) -> Result<Option<c_int>> {
        let (sender, answers) = mpsc::channel();
        let request = Request::leak(Proc { rank: RANK_WILDCARD, ..me }, sender);
        // SAFETY: the request lasts until `on_done` frees it.
        let status = unsafe {
            let (proc, info) = (&raw const (*request).proc, &raw const (*request).info);
            (self.fence)(proc, 1, info, 1, on_done, request.cast())
        };
        if status == OPERATION_SUCCEEDED {
            return Ok(Some(SUCCESS));
        }
        self.check("PMIx_Fence", status)?;
        Ok(answers.recv_timeout(timeout).ok().map(|answer| answer.status))
    }

    /// The values of `key` that can be had in time, in the order of their ranks.
    fn fetch(
        &self,
        me: Proc,
        ranks: &[u32],
        key: &'static CStr,
        timeout: Duration,
    ) -> Result<BTreeMap<u32, String>> {
        let (sender, answers) = mpsc::channel();
        for &rank in ranks {
            let request = Request::leak(Proc { rank, ..me }, sender.clone());
            // SAFETY: the key is static, and the request lasts until `on_value` frees it.
            self.check("PMIx_Get", unsafe {
                let proc = &raw const (*request).proc;
                (self.get)(proc, key.as_ptr(), ptr::null(), 0, on_value, request.cast())
            })?;
        }
        let deadline = Instant::now() + timeout;
        let next = || answers.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
        let answers = std::iter::from_fn(next).take(ranks.len());
        Ok(answers.filter_map(|it| Some((it.rank, it.text?))).collect())
    }
}

impl Request {
    fn leak(proc: Proc, answers: Sender<Answer>) -> *mut Self {
        let value = Value { kind: TYPE_BOOL, data: Data { largest: [0; 3] } };
        let mut info = Info { key: [0; 512], flags: 0, value };
        info.value.data.flag = true;
        info.key[..COLLECT_DATA_KEY.count_bytes()].copy_from_slice(COLLECT_DATA_KEY.to_bytes());
        Box::into_raw(Box::new(Self { proc, info, answers }))
    }
}

unsafe extern "C" fn on_done(status: c_int, request: Opaque) {
    // SAFETY: the same contract, without a value.
    unsafe { on_value(status, ptr::null(), request) }
}

unsafe extern "C" fn on_value(status: c_int, value: *const Value, request: Opaque) {
    // SAFETY: the library calls back once for each leaked request, and lends a value whose kind
    // says which member it has.
    let (request, text) = unsafe {
        let value = if status == SUCCESS { value.as_ref() } else { None };
        let text = value.and_then(|value| match value.kind {
            TYPE_UINT32 => Some(value.data.uint32.to_string()),
            TYPE_STRING if !value.data.string.is_null() => {
                Some(CStr::from_ptr(value.data.string).to_string_lossy().into_owned())
            }
            _ => None,
        });
        (Box::from_raw(request.cast::<Request>()), text)
    };
    let _too_late = request.answers.send(Answer { rank: request.proc.rank, status, text });
}

/// The libpmix that the nearest ancestor has loaded. An MPI installation often brings its own,
/// outside the loader's path, and that one is sure to suit its server.
fn launchers_library() -> Option<String> {
    let is_libpmix = |path: &&str| path.contains("/libpmix.so");
    lineage::ancestry().find_map(|process| {
        let maps = fs::read_to_string(format!("/proc/{process}/maps")).ok()?;
        let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        paths.find(is_libpmix).map(str::to_owned)
    })
}

fn failed(cause: impl std::fmt::Display) -> Error {
    let text = format!("cannot talk to the launcher by PMIx: {cause}; see its own output");
    Error::new(ErrorKind::System, text)
}
