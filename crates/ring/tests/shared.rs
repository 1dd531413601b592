//! The shared formats byte for byte, faulty peers, and real threads.
#![cfg(not(loom))]
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::thread;

use memmap2::{MmapMut, MmapRaw};
use tagwire_ring::bell::{Bit, Doorbell, Parking};
use tagwire_ring::spsc::{self, Consumer, Corrupt, Layout, LayoutError, Producer, ReserveError};

/// Zeroed memory, as a peer sees it.
struct Memory(MmapRaw);

impl Memory {
    fn new() -> Self {
        Self(MmapMut::map_anon(4096).unwrap().into())
    }

    fn word(&self, offset: usize) -> *mut u64 {
        assert!(offset < 4096 && offset.is_multiple_of(8));
        self.0.as_mut_ptr().wrapping_add(offset).cast()
    }

    fn get(&self, offset: usize) -> u64 {
        // SAFETY: the word is in the mapping, which only this thread uses.
        unsafe { self.word(offset).read() }
    }

    fn set(&self, offset: usize, value: u64) {
        // SAFETY: the word is in the mapping, which only this thread uses.
        unsafe { self.word(offset).write(value) }
    }
}

/// Runs `test` on a ring of 4 slots, at offset 128, and 512 data bytes, at offset 384.
fn with_ring(test: impl FnOnce(&Memory, &mut Producer, &mut Consumer)) {
    let (memory, layout) = (Memory::new(), Layout::new(4, 512).unwrap());
    let base = NonNull::new(memory.0.as_mut_ptr()).unwrap();
    // SAFETY: the mapping is large enough and outlives both; `set` stands in for another process.
    let mut ends = unsafe { (Producer::attach(base, layout), Consumer::attach(base, layout)) };
    test(&memory, &mut ends.0, &mut ends.1);
}

#[test]
fn ring_format_is_golden() {
    let _watchdog = tagwire_testkit::watchdog();
    assert_eq!(spsc::FORMAT_VERSION, 1);
    with_ring(|memory, producer, consumer| {
        assert_eq!((producer.layout().size(), producer.layout().max_body()), (896, 192));
        let mut pass = |byte: u8, len: usize| {
            producer.push([byte.into(), 9], &vec![byte; len]).unwrap();
            consumer.peek().unwrap().unwrap().release();
            consumer.publish();
        };
        let slot =
            |number: usize| [0, 8, 16, 24, 32, 56].map(|at| memory.get(128 + 64 * number + at));
        let (ones, twos) = (0x1111_1111_1111_1111, 0x2222_2222_2222_2222);
        pass(0x11, 8);
        pass(0x22, 40);
        assert_eq!(slot(0), [0x08_0000_0008, 0x11, 9, ones, 0x28_0000_0008, 0]);
        assert_eq!(slot(1), [0x28_0000_0008, 0x22, 9, twos, twos, twos]);
        for (byte, len) in [(0x22, 41), (0x33, 192), (0x44, 129), (0x55, 65), (0x11, 9), (0x11, 8)]
        {
            pass(byte, len);
        }
        assert_eq!(slot(2), [0x29_0000_0008, 0x22, 9, 0, 0xc0_0000_0008, 0]);
        assert_eq!(slot(1), [0x08_0000_0010, 0x11, 9, ones, 8, twos], "the second half is reset");
        // The last long body did not fit in the 64 bytes left, and skipped to the start.
        assert_eq!(
            [384, 512, 640, 832].map(|offset| memory.get(offset) as u8),
            [0x55, 0x33, 0x44, 0]
        );
        assert_eq!(memory.get(0), 640 << 32 | 11);
    });
}

#[test]
fn a_rewind_is_golden_and_waits_for_the_start_to_be_read() {
    let _watchdog = tagwire_testkit::watchdog();
    with_ring(|memory, producer, consumer| {
        producer.push([0; 2], &[0x11; 128]).unwrap();
        assert_eq!(producer.reserve_at_start(64).unwrap_err(), ReserveError::Full);
        consumer.peek().unwrap().unwrap().release();
        let mut room = producer.reserve_at_start(64).unwrap();
        room.write(0, &[0x22; 64]);
        room.commit([0; 2]);
        assert_eq!((memory.get(160), memory.get(384) as u8), (0x8000_0040_0000_0008, 0x22));
        assert_eq!((producer.data_offset(), producer.unread_data()), (64, Ok(448)));
        let (message, mut body) = (consumer.peek().unwrap().unwrap(), [0; 65]);
        assert_eq!((message.copy_to(0, &mut body), &body[..64]), (64, &[0x22; 64][..]));
        message.release();
        assert_eq!(memory.get(0), 576 << 32 | 2);
    });
    for len in [0, 40, 193] {
        with_ring(|memory, _, consumer| {
            memory.set(128, 1 << 63 | len << 32 | 8);
            assert_eq!(consumer.peek().unwrap_err(), Corrupt::Length);
        });
    }
}

#[test]
fn parking_format_is_golden() {
    let _watchdog = tagwire_testkit::watchdog();
    let memory = Memory::new();
    // SAFETY: both are aligned, inside the mapping, and valid with any contents.
    let (parking, doorbell) =
        unsafe { (&*memory.word(0).cast::<Parking>(), &*memory.word(256).cast::<Doorbell>()) };
    let state = || ([0, 128, 256].map(|offset| memory.get(offset)), parking.is_acknowledged());
    assert!(parking.is_parked() && parking.is_acknowledged());
    parking.unpark();
    assert!(!parking.is_parked() && !parking.notify(doorbell, Bit::new(3)));
    assert_eq!(state(), ([1, 0, 0], false));
    parking.park();
    parking.park();
    assert!(doorbell.arm());
    assert_eq!(state(), ([2, 0, 1 << 63], false));
    assert!(parking.notify(doorbell, Bit::new(3)));
    assert_eq!(state(), ([2, 2, 8], true));
    memory.set(0, u64::MAX);
    parking.park();
    parking.acknowledge();
    assert_eq!(state(), ([0, 0, 8], true));
}

#[test]
fn impossible_control_words_are_corrupt() {
    let _watchdog = tagwire_testkit::watchdog();
    use Corrupt::{Lap, Length};
    for (word, fault) in [(16, Lap), (9, Lap), (193 << 32 | 8, Length), (!0 << 32 | 8, Length)] {
        with_ring(|memory, _, consumer| {
            memory.set(128, word);
            assert!(consumer.is_ready());
            assert_eq!(consumer.peek().unwrap_err(), fault);
        });
    }
}

#[test]
fn impossible_positions_are_corrupt() {
    let _watchdog = tagwire_testkit::watchdog();
    for word in [0, 11, 64 << 32 | 4, u64::MAX] {
        with_ring(|memory, producer, consumer| {
            (0..4).for_each(|_| producer.push([0; 2], &[0; 9]).unwrap());
            assert_eq!(producer.push([0; 2], b""), Err(ReserveError::Full));
            consumer.peek().unwrap().unwrap().release();
            producer.push([0; 2], &[0; 9]).unwrap();
            memory.set(0, word);
            assert_eq!(producer.push([0; 2], b""), Err(Corrupt::Position.into()));
            assert_eq!(producer.is_drained(), Err(Corrupt::Position));
        });
    }
}

#[test]
fn an_old_body_is_never_taken_for_a_control_word() {
    let _watchdog = tagwire_testkit::watchdog();
    with_ring(|_, producer, consumer| {
        // Each word is what a message of the second lap would publish.
        let forged = [16u64.to_ne_bytes(); 5];
        for body in [forged.as_flattened(); 4].into_iter().chain([&[][..]; 8]) {
            producer.push([0; 2], body).unwrap();
            assert_eq!(consumer.peek().unwrap().unwrap().len(), body.len());
            consumer.peek().unwrap().unwrap().release();
            assert!(!consumer.is_ready());
        }
    });
}

#[test]
fn a_preview_that_has_ended_stays_ended() {
    let _watchdog = tagwire_testkit::watchdog();
    // Each word is the control word of an empty message of the first lap.
    let forged = [8u64.to_ne_bytes(); 5];
    for sent_before in [0, 2] {
        with_ring(|_, producer, consumer| {
            (0..sent_before).for_each(|_| producer.push([1, 1], b"").unwrap());
            let mut heads = consumer.preview();
            assert_eq!(heads.by_ref().count(), sent_before);
            producer.push([2, 2], forged.as_flattened()).unwrap();
            assert_eq!([(); 8].map(|()| heads.next()), [None; 8]);
        });
    }
}

#[test]
fn bad_dimensions_are_refused() {
    let _watchdog = tagwire_testkit::watchdog();
    for slots in [0, 1, 3, 1 << 25] {
        assert_eq!(Layout::new(slots, 0), Err(LayoutError::Slots(slots)));
    }
    for data in [128, 300, 1 << 31] {
        assert_eq!(Layout::new(2, data), Err(LayoutError::DataBytes(data)));
    }
    with_ring(|_, producer, _| {
        for len in [193, 1 << 32, usize::MAX] {
            assert_eq!(producer.reserve(len).unwrap_err(), ReserveError::TooLong);
        }
    });
}

#[test]
#[should_panic = "past the end"]
fn a_write_stays_inside_its_reservation() {
    let _watchdog = tagwire_testkit::watchdog();
    with_ring(|_, producer, _| producer.reserve(8).unwrap().write(1, &[0; 8]));
}

#[test]
fn two_threads_pass_every_length() {
    let _watchdog = tagwire_testkit::watchdog();
    const COUNT: u64 = if cfg!(miri) { 150 } else { 10_000 };
    let body = |n: u64| {
        (0..n % [131, 9, 41][n as usize / 3 % 3]).map(|i| (n + i) as u8).collect::<Vec<_>>()
    };
    let (mut producer, mut consumer) = spsc::channel(Layout::new(64, 4096).unwrap());
    let sender = thread::spawn(move || {
        for n in 0..COUNT {
            while producer.push([n, !n], &body(n)) == Err(ReserveError::Full) {
                thread::yield_now();
            }
        }
    });
    for n in 0..COUNT {
        while !consumer.is_ready() {
            thread::yield_now();
        }
        let (message, mut out) = (consumer.peek().unwrap().unwrap(), [0; 131]);
        let len = message.copy_to(0, &mut out);
        assert_eq!((message.head(), &out[..len]), ([n, !n], &body(n)[..]));
        message.release();
    }
    sender.join().unwrap();
}
