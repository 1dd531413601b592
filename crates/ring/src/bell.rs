//! Lets a receiver stop polling quiet rings, and sleep, without losing a wake-up.
//!
//! Each receiver has one [`Doorbell`], and each direction of each link one [`Parking`]. Both may lie
//! in shared memory. Zeroed memory is a silent doorbell and a link that is parked and acknowledged,
//! so a new link costs no polling.
//!
//! **A sender** publishes, then calls [`Parking::notify`]. If that returns true it wakes the
//! receiver, by a means that is remembered if the receiver is not yet asleep, such as a byte on a
//! socket. An idle sender calls [`Parking::acknowledge`] now and then.
//!
//! **A receiver** treats each link by its state:
//!
//! | State | The receiver checks the ring | It may sleep |
//! |---|---|---|
//! | polled | always | no |
//! | parked | always, and once more after it sees the acknowledgement | with a timeout |
//! | parked and acknowledged | until empty, when [`Doorbell::take`] yields the link's bit | freely |
//!
//! It sleeps only after [`Doorbell::arm`] returns true, and calls [`Doorbell::disarm`] on waking.
//!
//! The acknowledgement stands in for the store-load fence that a sender would otherwise pay on every
//! message: a sender may miss a fresh `park`, but whatever it published meanwhile is visible to a
//! receiver that has seen its acknowledgement.
//!
//! A faulty party can delay or invent wake-ups for the receivers whose words it can write, as can a
//! sender that is stopped between `notify` and the wake. It can do no other harm.

use crate::sync::{AtomicU64, Ordering, compiler_fence};

const ASLEEP: u64 = 1 << Bit::COUNT;

/// Set in the `parked` word while the receiver polls. The even values are epochs.
const POLLED: u64 = 1;

/// A sender's bit in a [`Doorbell`]. Several senders may share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bit(u8);

impl Bit {
    /// The number of distinct bits.
    pub const COUNT: usize = 63;

    /// The bit for sender number `sender`, modulo [`COUNT`](Self::COUNT).
    #[inline]
    pub const fn new(sender: usize) -> Self {
        Self((sender % Self::COUNT) as u8)
    }

    /// The bit's number, below [`COUNT`](Self::COUNT).
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// The bits taken from a [`Doorbell`], lowest first.
#[derive(Clone, Debug)]
#[must_use = "a bit that is taken and ignored is a lost wake-up"]
pub struct Rung(u64);

impl Rung {
    /// Whether no bit is left.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }
}

impl Iterator for Rung {
    type Item = Bit;

    #[inline]
    fn next(&mut self) -> Option<Bit> {
        if self.is_empty() {
            return None;
        }
        let lowest = Bit(self.0.trailing_zeros() as u8);
        self.0 &= self.0 - 1;
        Some(lowest)
    }
}

/// One receiver's word: 63 sender bits, and a top bit that says it is asleep.
///
/// It is 8 bytes, valid with any contents, so a pointer into a shared mapping may be cast to it.
/// Give it a cache line of its own.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Doorbell(AtomicU64);

impl Doorbell {
    /// Receiver: takes the bits rung since the last call. One plain load if there are none;
    /// otherwise it also disarms.
    #[inline]
    pub fn take(&self) -> Rung {
        if self.0.load(Ordering::Relaxed) & !ASLEEP == 0 {
            return Rung(0);
        }
        Rung(self.0.swap(0, Ordering::Acquire) & !ASLEEP)
    }

    /// Receiver: asks to be woken by the next ring. Returns false if bits are pending:
    /// [`take`](Self::take) them instead of sleeping. Call it before every sleep.
    #[inline]
    #[must_use = "sleeping after a refusal loses a wake-up"]
    pub fn arm(&self) -> bool {
        // Both sides modify this one word, so its modification order alone settles the race.
        let before = self.0.compare_exchange(0, ASLEEP, Ordering::Relaxed, Ordering::Relaxed);
        matches!(before, Ok(_) | Err(ASLEEP))
    }

    /// Receiver: withdraws [`arm`](Self::arm). A wake that is already under way still arrives.
    #[inline]
    pub fn disarm(&self) {
        if self.0.load(Ordering::Relaxed) & ASLEEP != 0 {
            self.0.fetch_and(!ASLEEP, Ordering::Relaxed);
        }
    }

    /// Sender: sets `bit`, whatever the link's state. Returns whether the caller must wake the
    /// receiver. [`Parking::notify`] calls this when it is needed.
    #[inline]
    #[must_use = "true means that the caller must wake the receiver"]
    pub fn ring(&self, bit: Bit) -> bool {
        // Of several senders that find the receiver asleep, the one that clears the flag wakes it.
        self.0.fetch_or(1 << bit.0, Ordering::Release) & ASLEEP != 0
            && self.0.fetch_and(!ASLEEP, Ordering::Relaxed) & ASLEEP != 0
    }
}

/// A word alone in the pair of cache lines that processors fetch together.
#[derive(Debug, Default)]
#[repr(C, align(128))]
struct Padded(AtomicU64);

/// Whether the receiver polls one direction of a link, and whether the sender knows.
///
/// It is 256 bytes, aligned to 128 and valid with any contents, so a pointer into a shared mapping
/// may be cast to it.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Parking {
    /// Written by the receiver.
    parked: Padded,
    /// Written by the sender: the last epoch that it saw.
    acknowledged: Padded,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Parking>() == 256 && size_of::<Doorbell>() == 8);

impl Parking {
    /// Receiver: asks the sender to ring from now on. Does nothing if the link is parked already.
    #[inline]
    pub fn park(&self) {
        let state = self.parked.0.load(Ordering::Relaxed);
        if state & POLLED != 0 {
            self.parked.0.store(state.wrapping_add(1), Ordering::Relaxed);
        }
    }

    /// Receiver: promises to poll the ring, so that the sender need not ring.
    #[inline]
    pub fn unpark(&self) {
        let state = self.parked.0.load(Ordering::Relaxed);
        if state & POLLED == 0 {
            self.parked.0.store(state | POLLED, Ordering::Relaxed);
        }
    }

    /// Whether the link is parked, acknowledged or not.
    #[inline]
    pub fn is_parked(&self) -> bool {
        self.parked.0.load(Ordering::Relaxed) & POLLED == 0
    }

    /// Receiver: whether the sender has seen the latest [`park`](Self::park); false while polled.
    /// After it turns true, check the ring once more. Later messages ring the doorbell.
    #[inline]
    pub fn is_acknowledged(&self) -> bool {
        let state = self.parked.0.load(Ordering::Relaxed);
        state & POLLED == 0 && self.acknowledged.0.load(Ordering::Acquire) == state
    }

    /// Sender: call after publishing. Rings if the link is parked, and returns whether the caller
    /// must wake the receiver. While the receiver polls, this is one plain load.
    #[inline]
    #[must_use = "true means that the caller must wake the receiver"]
    pub fn notify(&self, doorbell: &Doorbell, bit: Bit) -> bool {
        // Correctness rests on the acknowledgement. Keeping the load after the publishing store
        // only makes it rarer that a receiver finds a message by its timeout.
        compiler_fence(Ordering::SeqCst);
        let state = self.parked.0.load(Ordering::Relaxed);
        state & POLLED == 0 && self.notify_parked(state, doorbell, bit)
    }

    /// Sender: acknowledges a [`park`](Self::park), if there is one, without ringing.
    #[inline]
    pub fn acknowledge(&self) {
        let state = self.parked.0.load(Ordering::Relaxed);
        if state & POLLED == 0 {
            self.acknowledge_epoch(state);
        }
    }

    #[cold]
    fn notify_parked(&self, epoch: u64, doorbell: &Doorbell, bit: Bit) -> bool {
        self.acknowledge_epoch(epoch);
        doorbell.ring(bit)
    }

    #[inline]
    fn acknowledge_epoch(&self, epoch: u64) {
        if self.acknowledged.0.load(Ordering::Relaxed) != epoch {
            self.acknowledged.0.store(epoch, Ordering::Release);
        }
    }
}
