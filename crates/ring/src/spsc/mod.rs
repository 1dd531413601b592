//! A single-producer single-consumer message ring for memory shared between processes.
//!
//! A message is a head of two words and a body of bytes. The other side may be faulty: nothing that
//! it writes causes a panic or an access outside the ring. An impossible control word or position is
//! reported as [`Corrupt`]. Heads and bodies carry no checksum, so validate your copy of them.
//!
//! # Format
//!
//! This is version [`FORMAT_VERSION`]. Words are 64 bits in the host's byte order, and zeroed memory
//! is an empty ring.
//!
//! | Part | Bytes | Writer | Contents |
//! |---|---|---|---|
//! | position | 128 | consumer | one word: halves released (low 32 bits), data bytes released (high) |
//! | slots | 64 each | producer | two halves, each a control word, a head and 8 bytes of body |
//! | data area | `data_bytes` | producer | bodies over [`INLINE_BODY`] bytes, each contiguous and aligned to 64 |
//!
//! A control word holds the lap, counted from 1 and multiplied by the number of halves (low 32
//! bits), and the body's length (high). One release store of it publishes the message. Both sides
//! derive where a long body lies: after the previous one, or at the start of the area if it would
//! cross the end.
//!
//! A message takes one half, so that two share a cache line, unless its body has 9 to
//! [`INLINE_BODY`] bytes. Such a body runs on through the second half of a slot. If it comes when a
//! second half is next, it goes to the following slot, and that half gets only a control word. A
//! message that takes a first half alone resets the second's control word to the previous lap.
//!
//! The top bit of a length is an extension, which a producer sets only by agreement with its
//! consumer: the body lies at the start of the area, and the rest of the area is skipped. A ring with
//! little in flight can thus stay in its first pages.
//!
//! The consumer publishes its position after each quarter of the slots or of the data area, and the
//! producer reads it only when the ring seems full.

#[allow(unsafe_code)]
mod consumer;
mod error;
#[allow(unsafe_code)]
mod fuzz;
mod layout;
#[allow(unsafe_code)]
mod producer;
#[allow(unsafe_code)]
mod region;

pub use consumer::{Consumer, Message};
pub use error::{Corrupt, LayoutError, ReserveError};
#[doc(hidden)]
pub use fuzz::fuzz;
pub use layout::{Layout, fills_slot};
pub use producer::{Producer, Reservation};

/// The version of the shared format. The ring does not store it: agree on it before attaching.
pub const FORMAT_VERSION: u32 = 1;

/// The longest body that travels in its slot's cache line.
pub const INLINE_BODY: usize = 40;
/// The longest that fits half a slot.
const HALF_BODY: usize = 8;

/// Makes a ring on the heap, for two threads of one process.
pub fn channel(layout: Layout) -> (Producer, Consumer) {
    let region = region::Region::allocate(layout);
    (Producer::new(region.clone()), Consumer::new(region))
}

#[cfg(test)]
mod tests {
    use super::layout::Position;
    use super::*;

    #[test]
    fn counts_wrap_at_32_bits() {
        let _watchdog = tagwire_testkit::watchdog();
        let (mut producer, mut consumer) = channel(Layout::new(8, 1024).unwrap());
        let start = Position { halves: 0u32.wrapping_sub(22), data: 0u32.wrapping_sub(64 * 50) };
        producer.start_at(start);
        consumer.start_at(start);
        let body = |n: u64| vec![n as u8; (n as usize * 37) % [385, 9, 41][n as usize % 3]];
        let (mut sent, mut received) = (0, 0);
        while received < 200 {
            while producer.push([sent, 0], &body(sent)).is_ok() {
                sent += 1;
            }
            assert!(sent > received);
            while let Some(message) = consumer.peek().unwrap() {
                let mut copy = vec![0; message.len()];
                message.copy_to(0, &mut copy);
                assert_eq!((message.head()[0], copy), (received, body(received)));
                message.release();
                received += 1;
            }
            assert_eq!(sent, received);
        }
    }
}
