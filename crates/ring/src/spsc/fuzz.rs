//! An entry point for fuzzers.

use std::collections::VecDeque;

use super::region::Region;
use super::{Consumer, INLINE_BODY, Layout, Producer, ReserveError};

/// Runs `input` as a script of sends, receives and scribbles on one ring, and panics on any fault.
///
/// Until the first scribble the ring must match a plain queue. After it, every access must still lie
/// inside the ring. A fuzz target is `fuzz_target!(|input: &[u8]| tagwire_ring::spsc::fuzz(input))`.
pub fn fuzz(input: &[u8]) {
    let Some((&shape, script)) = input.split_first() else { return };
    let data_bytes = [0, 256, 512, 4096][usize::from(shape >> 2 & 3)];
    let layout = Layout::new(2 << (shape & 3), data_bytes).expect("these dimensions are valid");
    let region = Region::allocate(layout);
    let mut producer = Producer::new(region.clone());
    let mut consumer = Consumer::new(region.clone());
    let inside = |body: *const u8, len: usize| {
        body >= region.at(0) && body.wrapping_add(len) <= region.at(layout.size())
    };
    let mut model = VecDeque::new();
    let mut intact = true;

    for (step, &[operation, low, high, value]) in script.as_chunks().0.iter().enumerate() {
        let number = usize::from(u16::from_le_bytes([low, high]));
        match operation % 16 {
            0 => {
                let (head, len) = ([step as u64, value.into()], number % (INLINE_BODY + 2));
                producer.prefetch_slots(u32::from(high));
                producer.prefetch_slots_again(u32::from(value));
                producer.prefetch_body(number);
                let fill = |body: *mut u8| {
                    assert!(inside(body, len));
                    // SAFETY: the body is inside the region, which only this thread uses.
                    unsafe { body.write_bytes(value, len) };
                };
                if producer.push_inline(head, len, fill) {
                    model.push_back((head, vec![value; len]));
                }
            }
            1..=6 => {
                let longest = if operation % 2 == 0 { layout.max_body() } else { 16 };
                let len = number % (longest + 2);
                let (head, body) = ([step as u64, value.into()], vec![value; len]);
                let rewinds = operation % 16 == 6;
                match if rewinds { producer.reserve_at_start(len) } else { producer.reserve(len) } {
                    Ok(mut reservation) => {
                        assert!(inside(reservation.as_mut_ptr(), len));
                        reservation.write(0, &body);
                        reservation.commit(head);
                        model.push_back((head, body));
                    }
                    Err(ReserveError::Full) => assert!(!intact || !model.is_empty() || rewinds),
                    Err(ReserveError::TooLong) => assert!(len > layout.max_body()),
                    Err(ReserveError::Corrupt(_)) => assert!(!intact),
                }
            }
            7 => {
                let is_next = |(seen, (head, _)): ([u64; 2], &([u64; 2], _))| seen == *head;
                assert!(!intact || consumer.preview().zip(&model).all(is_next));
                let mut shown = 0;
                let (taken, _) = consumer.take_inline(|head, body, len| {
                    assert!(inside(body, len));
                    // SAFETY: as above.
                    let body = unsafe { std::slice::from_raw_parts(body, len) }.to_vec();
                    shown += 1;
                    shown <= low && (model.pop_front() == Some((head, body)) || !intact)
                });
                assert!(!intact || taken == usize::from(shown.min(low)));
            }
            8..=12 => {
                let ready = consumer.is_ready();
                let received = consumer.peek().map(|message| {
                    let message = message?;
                    assert!(inside(message.as_ptr(), message.len()));
                    let (head, mut body) = (message.head(), vec![0; message.len()]);
                    message.copy_to(0, &mut body);
                    message.release();
                    Some((head, body))
                });
                assert_eq!(ready, received != Ok(None));
                assert!(!intact || received == Ok(model.pop_front()));
            }
            13 => {
                consumer.publish();
                let drained = producer.is_drained();
                assert!(!intact || drained == Ok(model.is_empty()));
            }
            scribble => {
                // Half of the scribbles go to a control word, where the protocol lives.
                let offset = if scribble == 14 { number } else { number / 8 * 32 + number % 8 };
                // SAFETY: the offset is inside the region, which only this thread uses.
                unsafe { region.at(offset % layout.size()).write(value) };
                intact = false;
            }
        }
    }
}
