//! Tiny frames as PSM2's active messages, which spare the library a request and a match.
//!
//! They are for the shared-memory path alone. On an adapter they take send buffers from a small
//! pool, and once dead peers hold those a send blocks.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tagwire_psm2_sys::{self as sys, ActiveCalls, AmArg};
use tagwire_transport::{Header, View};

use crate::lock::Lock;
use crate::wire::{CHANNEL_MASK, MAX_NOTE, NOTE_HANDLER};

/// A packet of one tiny frame.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Note {
    pub(crate) tag: u64,
    pub(crate) header: [u64; 2],
    len: usize,
    body: [u8; MAX_NOTE],
}

impl Note {
    #[inline(always)]
    fn fill(&mut self, tag: u64, header: [u64; 2], body: View<'_>) {
        (self.tag, self.header, self.len) = (tag, header, body.copy_to(&mut self.body));
    }

    #[inline(always)]
    pub(crate) fn body(&self) -> View<'_> {
        View::from(&self.body[..]).take(self.len)
    }
}

/// Where the handler leaves notes. The library may call it from a thread of its own.
#[derive(Debug)]
struct Intake {
    /// The handler's while `has_first` is false, and else the reader's. It spares a note that comes
    /// alone the lock.
    first: UnsafeCell<Note>,
    has_first: AtomicBool,
    rest: Lock<Vec<Note>>,
    has_rest: AtomicBool,
}

// SAFETY: `has_first` hands `first` over, there is one reader, and the library runs one handler at
// a time.
unsafe impl Sync for Intake {}

#[derive(Debug)]
pub(crate) struct Notes {
    calls: ActiveCalls,
    intake: &'static Intake,
}

impl Notes {
    /// # Safety
    /// `endpoint` must be open in the library of `calls`, and have no handler yet.
    pub(crate) unsafe fn open(
        calls: ActiveCalls,
        endpoint: *mut sys::Ep,
    ) -> Result<Self, sys::Error> {
        let intake = &*Box::leak(Box::new(Intake {
            first: UnsafeCell::default(),
            has_first: false.into(),
            rest: Lock::new(Vec::new()),
            has_rest: false.into(),
        }));
        let (handler, mut context, mut number) =
            (arrive as sys::AmHandler, std::ptr::from_ref(intake).cast_mut().cast(), -1);
        // SAFETY: each array has the one element that is announced, and the context is never freed.
        let error = unsafe {
            (calls.am_register_handlers_2)(endpoint, &handler, 1, &mut context, &mut number)
        };
        match error {
            sys::OK if number == NOTE_HANDLER as c_int => Ok(Self { calls, intake }),
            sys::OK => Err(sys::INTERNAL_ERR),
            error => Err(error),
        }
    }

    /// # Safety
    /// `to` must be a connected peer, and no other thread of ours may be in the library.
    #[inline(always)]
    pub(crate) unsafe fn send(
        &self,
        to: *mut sys::EpAddr,
        tag: u64,
        header: Header,
        body: View<'_>,
    ) -> sys::Error {
        let [first, second] = header.to_words();
        let mut words = [tag, first, second].map(|u64| AmArg { u64 });
        let (words, start) = (words.as_mut_ptr(), body.as_ptr().cast_mut().cast());
        // SAFETY: the caller vouches for the peer. The library only reads the words and the body,
        // and without `AM_FLAG_ASYNC` only during the call.
        unsafe {
            let (send, flags, no_context) =
                (self.calls.am_request_short, sys::AM_FLAG_NOREPLY, std::ptr::null_mut());
            send(to, NOTE_HANDLER, words, 3, start, body.len(), flags, None, no_context)
        }
    }

    /// Whether a note waits behind the first.
    #[inline(always)]
    pub(crate) fn has_rest(&self) -> bool {
        self.intake.has_rest.load(Relaxed)
    }

    /// Copies the oldest note out, unless it is among the rest. Returns whether there was one.
    #[inline(always)]
    pub(crate) fn take_first(&mut self, note: &mut Note) -> bool {
        let has_first = self.intake.has_first.load(Acquire);
        if has_first {
            // SAFETY: the handler has finished with it, and leaves it alone until the store.
            *note = unsafe { *self.intake.first.get() };
            self.intake.has_first.store(false, Release);
        }
        has_first
    }

    /// Moves every note to the end of `notes`.
    pub(crate) fn take_all(&mut self, notes: &mut Vec<Note>) {
        let mut first = Note::default();
        if self.take_first(&mut first) {
            notes.push(first);
        }
        if self.has_rest() {
            let mut rest = self.intake.rest.lock();
            notes.append(&mut rest);
            self.intake.has_rest.store(false, Relaxed);
        }
    }
}

/// # Safety
/// Only the library may call it, with the context that [`Notes::open`] registered.
unsafe extern "C" fn arrive(
    _token: *mut c_void,
    words: *mut AmArg,
    count: c_int,
    body: *mut c_void,
    len: u32,
    intake: *mut c_void,
) -> c_int {
    if count != 3 {
        return 0;
    }
    // SAFETY: the context is an intake that is never freed. The library passes `count` words and
    // `len` bytes.
    let (intake, [tag, header @ ..], body) = unsafe {
        let words = [0, 1, 2].map(|at| words.add(at).read_unaligned().u64);
        (&*intake.cast::<Intake>(), words, View::from_raw(body.cast(), len as usize))
    };
    // A tag that is only a channel makes its link fail.
    let tag = if body.len() <= MAX_NOTE { tag } else { tag & CHANNEL_MASK };
    if intake.has_first.load(Acquire) | intake.has_rest.load(Relaxed) {
        intake.queue(tag, header[0], header[1], body);
    } else {
        // SAFETY: the reader has finished with it, and the library runs one handler at a time.
        unsafe { &mut *intake.first.get() }.fill(tag, header, body);
        intake.has_first.store(true, Release);
    }
    0
}

impl Intake {
    #[inline(never)]
    fn queue(&self, tag: u64, first: u64, second: u64, body: View<'_>) {
        let mut rest = self.rest.lock();
        rest.push_mut(Note::default()).fill(tag, [first, second], body);
        self.has_rest.store(true, Relaxed);
    }
}
