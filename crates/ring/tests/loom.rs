//! Explores the interleavings and memory orderings of the shipped code. Needs `--cfg loom`.
#![cfg(loom)]

use std::sync::Arc;

use loom::thread;
use tagwire_ring::bell::{Bit, Doorbell, Parking};
use tagwire_ring::spsc::{self, Consumer, Layout, Producer, ReserveError};

fn ring() -> (Producer, Consumer) {
    spsc::channel(Layout::new(2, 256).unwrap())
}

fn try_receive(consumer: &mut Consumer, number: u8, len: usize) -> bool {
    let Some(message) = consumer.peek().unwrap() else { return false };
    let mut body = vec![0; message.len()];
    message.copy_to(0, &mut body);
    assert_eq!((message.head(), body), ([number.into(), !0], vec![number; len]));
    message.release();
    true
}

fn send(producer: &mut Producer, number: u8, len: usize) {
    while let Err(error) = producer.push([number.into(), !0], &vec![number; len]) {
        assert_eq!(error, ReserveError::Full);
        thread::yield_now();
    }
}

/// Sends bodies of the lengths `lens`, the first `ahead` of them before the race starts.
fn transfer(slots: usize, ahead: usize, lens: &'static [usize]) {
    loom::model(move || {
        let (mut producer, mut consumer) = spsc::channel(Layout::new(slots, 256).unwrap());
        let mut messages = (1..).zip(lens);
        messages.by_ref().take(ahead).for_each(|(number, &len)| send(&mut producer, number, len));
        let sender = thread::spawn(move || {
            messages.for_each(|(number, &len)| send(&mut producer, number, len));
        });
        for (number, &len) in (1..).zip(lens) {
            while !try_receive(&mut consumer, number, len) {
                thread::yield_now();
            }
        }
        sender.join().unwrap();
    });
}

#[test]
fn a_slot_is_reused_only_after_it_was_read() {
    let _watchdog = tagwire_testkit::watchdog();
    transfer(2, 2, &[8, 40, 1, 8]);
    transfer(2, 1, &[8, 40, 9]);
}

#[test]
fn the_inline_calls_reuse_a_slot_only_after_it_was_read() {
    let _watchdog = tagwire_testkit::watchdog();
    loom::model(|| {
        let (mut producer, mut consumer) = ring();
        let sender = thread::spawn(move || {
            for number in 0..3 {
                while !producer.push_inline([number, !0], 9, |_| ()) {
                    producer.prefetch_slots(1);
                    thread::yield_now();
                }
            }
        });
        let mut heads = Vec::new();
        while heads.len() < 3 {
            let take = |head, _, _| {
                heads.push(head);
                true
            };
            if consumer.take_inline(take).0 == 0 {
                thread::yield_now();
            }
        }
        sender.join().unwrap();
        assert_eq!(heads, [[0, !0], [1, !0], [2, !0]]);
    });
}

#[test]
fn the_data_area_is_reused_only_after_it_was_read() {
    let _watchdog = tagwire_testkit::watchdog();
    transfer(8, 4, &[64; 5]);
}

#[test]
fn the_start_of_the_data_area_is_rewound_to_only_after_it_was_read() {
    let _watchdog = tagwire_testkit::watchdog();
    loom::model(|| {
        let (mut producer, mut consumer) = spsc::channel(Layout::new(8, 256).unwrap());
        (1..=2).for_each(|number| send(&mut producer, number, 64));
        let sender = thread::spawn(move || {
            while producer.reserve_at_start(64).is_err() {
                thread::yield_now();
            }
            let mut room = producer.reserve_at_start(64).unwrap();
            room.write(0, &[3; 64]);
            room.commit([3, !0]);
        });
        for number in 1..=3 {
            while !try_receive(&mut consumer, number, 64) {
                thread::yield_now();
            }
        }
        sender.join().unwrap();
    });
}

#[derive(Default)]
struct Link {
    parking: Parking,
    doorbell: Doorbell,
}

/// How a receiver's last turn ended.
#[derive(Debug, PartialEq)]
enum Rest {
    Awake,
    TimedSleep,
    Sleep,
}

/// Follows the receiver's rules up to the point of sleeping, and counts the messages that it finds.
fn turn(link: &Link, consumer: &mut Consumer, trusted: &mut bool, received: &mut u8) -> Rest {
    let mut check = !*trusted;
    *trusted = *trusted || link.parking.is_acknowledged();
    check |= !link.doorbell.take().is_empty();
    while check && try_receive(consumer, *received + 1, 8) {
        *received += 1;
    }
    match (link.doorbell.arm(), *trusted) {
        (false, _) => Rest::Awake,
        (true, false) => Rest::TimedSleep,
        (true, true) => Rest::Sleep,
    }
}

/// Races `sender`, which sends `count` messages and says if it woke the receiver, against a
/// receiver that runs `prelude` and then tries to sleep.
fn no_wake_up_is_lost(
    polled_at_first: bool,
    prelude: fn(&Parking),
    count: u8,
    sender: fn(&Link, &mut Producer) -> bool,
) {
    let sleeps = Arc::new(std::sync::atomic::AtomicBool::new(false));
    let slept = sleeps.clone();
    let model = move |sender_first: bool| {
        let link = Arc::new(Link::default());
        let (mut producer, mut consumer) = ring();
        if polled_at_first {
            link.parking.unpark();
        }
        let theirs = link.clone();
        let sender = thread::spawn(move || sender(&theirs, &mut producer));

        prelude(&link.parking);
        let mut receiver = move || {
            let (mut trusted, mut received) = (!polled_at_first, 0);
            let mut rest = turn(&link, &mut consumer, &mut trusted, &mut received);
            if rest == Rest::Awake {
                rest = turn(&link, &mut consumer, &mut trusted, &mut received);
            }
            (rest, received)
        };
        let (rest, received) =
            if sender_first { thread::spawn(receiver).join().unwrap() } else { receiver() };

        let woken = sender.join().unwrap();
        if rest == Rest::Sleep {
            assert!(woken || received == count, "asleep for good beside an unread message");
            slept.store(true, std::sync::atomic::Ordering::Relaxed);
        }
    };
    // Loom's pruning misses schedules when a thread loads a word and then stores it, as
    // acknowledging does. Starting the search from both orders recovers those that matter.
    for sender_first in [false, true] {
        let model = model.clone();
        let mut search = loom::model::Builder::new();
        search.preemption_bound.get_or_insert(3);
        search.check(move || model(sender_first));
    }
    assert!(sleeps.load(std::sync::atomic::Ordering::Relaxed), "the model never slept");
}

fn send_and_notify(link: &Link, producer: &mut Producer, number: u8) -> bool {
    send(producer, number, 8);
    link.parking.notify(&link.doorbell, Bit::new(0))
}

fn send_two(link: &Link, producer: &mut Producer) -> bool {
    send_and_notify(link, producer, 1) | send_and_notify(link, producer, 2)
}

fn send_then_idle(link: &Link, producer: &mut Producer) -> bool {
    let woken = send_and_notify(link, producer, 1);
    link.parking.acknowledge();
    woken
}

#[test]
fn a_new_link_needs_no_polling() {
    let _watchdog = tagwire_testkit::watchdog();
    no_wake_up_is_lost(false, |_| (), 2, send_two);
}

#[test]
fn parking_races_with_sends() {
    let _watchdog = tagwire_testkit::watchdog();
    no_wake_up_is_lost(true, Parking::park, 2, send_two);
}

#[test]
fn an_acknowledgement_reveals_messages_that_did_not_ring() {
    let _watchdog = tagwire_testkit::watchdog();
    no_wake_up_is_lost(true, Parking::park, 1, send_then_idle);
}

#[test]
fn an_old_acknowledgement_does_not_count() {
    let _watchdog = tagwire_testkit::watchdog();
    let park_twice = |parking: &Parking| {
        parking.park();
        parking.unpark();
        parking.park();
    };
    no_wake_up_is_lost(true, park_twice, 1, |link, producer| {
        link.parking.acknowledge();
        send_then_idle(link, producer)
    });
}

#[test]
fn exactly_one_of_two_senders_wakes_a_sleeper() {
    let _watchdog = tagwire_testkit::watchdog();
    loom::model(|| {
        let doorbell = Arc::new(Doorbell::default());
        let senders = [0, 62].map(|sender| {
            let doorbell = doorbell.clone();
            thread::spawn(move || doorbell.ring(Bit::new(sender)))
        });
        let armed = doorbell.arm();
        let wakes: usize = senders.into_iter().map(|s| usize::from(s.join().unwrap())).sum();
        assert_eq!(wakes, usize::from(armed));
        assert!(doorbell.take().map(Bit::index).eq([0, 62]));
    });
}
