//! The cost of each structure on one thread, and of the message ring between two.
#![allow(missing_docs)]

use std::hint::{black_box, spin_loop};
use std::thread;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use tagwire_ring::ByteRing;
use tagwire_ring::bell::{Bit, Doorbell, Parking};
use tagwire_ring::spsc::{self, Consumer, Layout, Producer};

fn ring() -> (Producer, Consumer) {
    spsc::channel(Layout::new(1024, 256 << 10).unwrap())
}

#[inline(always)]
fn send(producer: &mut Producer, body: &[u8]) {
    while producer.push([1, 2], black_box(body)).is_err() {
        spin_loop();
    }
}

#[inline(always)]
fn receive(consumer: &mut Consumer, out: &mut [u8]) {
    loop {
        if let Some(message) = consumer.peek().unwrap() {
            black_box(message.head()[0] ^ message.head()[1]);
            message.copy_to(0, black_box(out));
            message.release();
            return;
        }
        spin_loop();
    }
}

/// Times `count` turns of `here` while another thread takes as many of `there`.
fn in_parallel(count: u64, mut here: impl FnMut(), mut there: impl FnMut() + Send) -> Duration {
    thread::scope(|scope| {
        scope.spawn(move || (0..=count).for_each(|_| there()));
        here();
        let start = Instant::now();
        (0..count).for_each(|_| here());
        start.elapsed()
    })
}

fn messages(c: &mut Criterion) {
    for len in [8, 64, 4096] {
        c.bench_function(&format!("spsc/one_thread/{len}"), |b| {
            let (mut producer, mut consumer) = ring();
            let (body, mut out) = (vec![1; len], vec![0; len]);
            b.iter(|| {
                send(&mut producer, &body);
                receive(&mut consumer, &mut out);
            });
        });
        c.bench_function(&format!("spsc/stream/{len}"), |b| {
            b.iter_custom(|count| {
                let (mut producer, mut consumer) = ring();
                let (body, mut out) = ([1; 4096], [0; 4096]);
                in_parallel(
                    count,
                    move || receive(&mut consumer, &mut out),
                    move || send(&mut producer, &body[..len]),
                )
            });
        });
    }
    c.bench_function("spsc/round_trip/8", |b| {
        b.iter_custom(|count| {
            let ((mut ping, mut pinged), (mut pong, mut ponged)) = (ring(), ring());
            let here = move || {
                send(&mut ping, &[1; 8]);
                receive(&mut ponged, &mut [0; 8]);
            };
            in_parallel(count, here, move || {
                receive(&mut pinged, &mut [0; 8]);
                send(&mut pong, &[1; 8]);
            })
        });
    });
}

fn bell(c: &mut Criterion) {
    let (parking, doorbell, bit) = (Parking::default(), Doorbell::default(), Bit::new(0));
    c.bench_function("bell/parked", |b| b.iter(|| parking.notify(&doorbell, bit)));
    parking.unpark();
    c.bench_function("bell/polled", |b| b.iter(|| parking.notify(&doorbell, bit)));
}

fn bytes(c: &mut Criterion) {
    c.bench_function("byte_ring/write_peek_discard/32", |b| {
        let (mut ring, mut frame) = (ByteRing::new(64 << 10), [1; 32]);
        b.iter(|| {
            ring.write(black_box(&frame));
            ring.peek(0, black_box(&mut frame));
            ring.discard(32)
        });
    });
}

criterion_group!(benches, messages, bell, bytes);
criterion_main!(benches);
