//! What the shipped modules import, made of loom's types.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use tagwire_transport::{Span, SpanMut};

use crate::claim::Chunks;

/// What each chunk of the source holds while it is offered.
pub(crate) const ORIGINAL: u64 = 7;
const CHUNK: usize = 512 << 10;
const BUFFER: usize = 4 * CHUNK;

/// Two destinations, then the source. Only their addresses are used.
static ADDRESSES: LazyLock<usize> =
    LazyLock::new(|| vec![0u8; 3 * BUFFER].leak().as_mut_ptr().expose_provenance());

thread_local! {
    // Loom runs all the threads of a model on one real thread.
    static MEMORY: RefCell<Option<Rc<Memory>>> = const { RefCell::new(None) };
}

/// One value stands for each chunk.
pub(crate) struct Memory {
    /// Atomic, because a read may race with a change after the revocation, and is then thrown away.
    pub(crate) source: Vec<AtomicU64>,
    /// Everything that was copied to each chunk. Loom fails a model that races on one.
    destinations: [Vec<UnsafeCell<Vec<u64>>>; 2],
}

impl Memory {
    pub(crate) fn reset(chunks: usize) -> Rc<Self> {
        assert_eq!(Chunks::of(chunks * CHUNK).size, CHUNK);
        MEMORY.set(Some(Rc::new(Self {
            source: (0..chunks).map(|_| AtomicU64::new(ORIGINAL)).collect(),
            destinations: [(); 2].map(|()| (0..chunks).map(|_| UnsafeCell::default()).collect()),
        })));
        Self::get()
    }

    pub(crate) fn get() -> Rc<Self> {
        MEMORY.with_borrow(|memory| memory.clone().expect("a model is running"))
    }

    pub(crate) fn source(&self) -> Span {
        self.destination(2).view()
    }

    pub(crate) fn destination(&self, index: usize) -> SpanMut {
        let start = std::ptr::with_exposed_provenance_mut(*ADDRESSES + index * BUFFER);
        // SAFETY: it lies in a leaked allocation, whose bytes nothing reads or writes.
        unsafe { SpanMut::from_raw(start, self.source.len() * CHUNK) }
    }

    /// Takes what a destination holds, and writes to all of it as its owner may.
    pub(crate) fn reuse(&self, destination: usize) -> Vec<Vec<u64>> {
        // SAFETY: loom has checked that nothing else accesses the cell.
        let take = |copies: *mut Vec<u64>| std::mem::take(unsafe { &mut *copies });
        self.destinations[destination].iter().map(|chunk| chunk.with_mut(take)).collect()
    }

    fn copy(&self, from: usize, to: usize) {
        let [from, to] = [from, to].map(|address| address - *ADDRESSES);
        assert_eq!((from / BUFFER, from % BUFFER), (2, to % BUFFER));
        let value = self.source[from % BUFFER / CHUNK].load(Relaxed);
        let chunk = &self.destinations[to / BUFFER][to % BUFFER / CHUNK];
        // SAFETY: loom has checked that nothing else accesses the cell.
        chunk.with_mut(|copies| unsafe { (*copies).push(value) });
    }
}

pub(crate) mod process {
    use super::{Memory, Span, SpanMut};

    #[derive(Debug)]
    pub(crate) enum Failure {
        Refused,
        Missing,
    }

    #[derive(Clone, Copy)]
    pub(crate) struct Process {
        pub(crate) may_write: bool,
    }

    impl Process {
        pub(crate) fn read(self, address: u64, into: SpanMut) -> Result<(), Failure> {
            Memory::get().copy(address as usize, into.as_mut_ptr().addr());
            Ok(())
        }

        pub(crate) fn write(self, address: u64, from: Span) -> Result<(), Failure> {
            let copy = || Memory::get().copy(from.as_ptr().addr(), address as usize);
            self.may_write.then(copy).ok_or(Failure::Refused)
        }
    }
}

pub(crate) mod layout {
    use super::AtomicU64;

    pub(crate) const TRANSFERS: usize = 1;

    #[derive(Default)]
    pub(crate) struct Control {
        pub(crate) transfers: [Transfer; TRANSFERS],
    }

    #[derive(Default)]
    pub(crate) struct Transfer {
        pub(crate) offer: [AtomicU64; 3],
        pub(crate) claim: AtomicU64,
    }
}

pub(crate) mod link {
    use std::rc::Rc;
    use std::time::Duration;

    use tagwire_transport::Frame;

    use super::layout::Control;
    use crate::Invitation;

    /// The sender's outbox is the receiver's inbox, and the other direction is unused.
    #[derive(Clone)]
    pub(crate) struct Wire {
        pub(crate) inbox: Segment,
        pub(crate) outbox: Segment,
        pub(crate) peer: Peer,
        pub(crate) invitation: Option<Invitation>,
    }

    impl Default for Wire {
        fn default() -> Self {
            let segment = Segment(Rc::default());
            Self { inbox: segment.clone(), outbox: segment, peer: Peer, invitation: None }
        }
    }

    impl Wire {
        pub(crate) fn send(&mut self, frame: Frame<'_>) -> bool {
            self.invitation = Some(Invitation::decode(frame.header, frame.bytes.into()).unwrap());
            true
        }

        pub(crate) fn notify(&self) {}
    }

    #[derive(Clone)]
    pub(crate) struct Segment(Rc<Control>);

    impl Segment {
        pub(crate) fn control(&self) -> &Control {
            &self.0
        }
    }

    #[derive(Clone)]
    pub(crate) struct Peer;

    impl Peer {
        pub(crate) fn is_gone(&self) -> bool {
            false
        }

        pub(crate) fn goes_within(&self, _limit: Duration) -> bool {
            loom::thread::yield_now();
            false
        }
    }
}
