//! Cases on sleeping, and on how links begin and end.

use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};

use super::End;
use super::buffer::mix;
use super::end::MOMENT;
use super::frames::{fill, mixed_size};
use crate::{Descriptor, Greeting, LinkError, LinkId, Sleep, Transport};

#[track_caller]
fn expect_end<T: Transport>(end: &mut End<'_, T>, link: LinkId) {
    end.until("the link ends", |end| end.record(link).ended.is_some());
    assert_eq!(end.record(link).ended, Some(LinkError::Ended));
    end.linger();
    end.close(link);
}

/// Frames race with the receiver's going to sleep.
pub fn frames_wake_a_sleeper<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    for number in 0..1500 {
        if !end.leads {
            end.expect(link, number, 8);
        }
        let (start, delay) = (Instant::now(), Duration::from_nanos(mix(number) % 20_000));
        while start.elapsed() < delay {}
        if number % 300 == 0 {
            std::thread::sleep(20 * MOMENT);
        }
        end.send(link, number, 8);
        if end.leads {
            end.expect(link, number, 8);
        }
    }
    end.all_depart(link);
    end.meet();
}

/// A sender sleeps on a full link, and the receiver sends nothing.
pub fn room_wakes_a_sleeper<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    for len in [1000, end.max_body(link)] {
        if end.leads {
            let count = fill(&mut end, link, len);
            end.tell(2 * count + 1);
            (count..=2 * count).for_each(|number| end.send(link, number, len));
            end.all_depart(link);
            end.hear();
        } else {
            let count = end.hear_idle();
            std::thread::sleep(30 * MOMENT);
            (0..count).for_each(|number| end.expect(link, number, len));
            end.tell(0);
        }
    }
    end.meet();
}

/// The peer closes the link and lives on.
pub fn the_end_wakes_a_sleeper<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    end.meet();
    if end.leads {
        expect_end(&mut end, link);
        assert_eq!(end.transport().patience(), None, "patience without links");
    } else {
        std::thread::sleep(30 * MOMENT);
        end.close(link);
    }
    end.meet();
}

/// Once traffic is over, nothing wakes the caller.
pub fn an_idle_link_lets_the_caller_sleep<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    let max = end.max_body(link);
    (0..50).for_each(|number| end.send(link, number, mixed_size(number, max)));
    (0..50).for_each(|number| end.expect(link, number, mixed_size(number, max)));
    end.all_depart(link);
    end.meet();
    end.poll_until("the caller may sleep", |end| end.transport().arm() != Sleep::Never);
    // Load only lowers this count.
    let (start, mut wakes) = (Instant::now(), 0);
    while start.elapsed() < 200 * MOMENT {
        end.progress();
        end.node.wait(Some(50 * MOMENT)).expect("wait on the poller");
        wakes += 1;
    }
    assert!(wakes < 500, "an idle link woke the caller {wakes} times");
    end.meet();
}

/// What had arrived is delivered, though the receiver first looks after the death.
pub fn a_killed_peer_ends_the_link_after_its_frames<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    if !end.leads {
        (0..4).for_each(|number| end.send(link, number, 100));
        end.settle(link);
        let _never_returns = kill_process(getpid(), Signal::KILL);
    }
    std::thread::sleep(100 * MOMENT);
    (0..4).for_each(|number| end.expect(link, number, 100));
    expect_end(&mut end, link);
}

/// Sends fail without a signal, and the peer's last frames are still delivered.
pub fn sending_to_a_closed_peer_ends_the_link<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    if end.leads {
        (0..4).for_each(|number| end.expect(link, number, 100));
        end.tell(0);
        std::thread::sleep(100 * MOMENT);
        let len = end.max_body(link);
        for number in 0..20 {
            end.try_send(link, number, len);
            end.transport().flush();
            std::thread::sleep(MOMENT);
        }
        (4..8).for_each(|number| end.expect(link, number, 100));
        expect_end(&mut end, link);
    } else {
        (0..4).for_each(|number| end.send(link, number, 100));
        end.hear();
        (4..8).for_each(|number| end.send(link, number, 100));
        end.settle(link);
        end.close(link);
    }
    end.meet();
}

/// The sender closes with the receiver's own frames unread or on their way.
pub fn closing_a_settled_link_loses_nothing<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    let max = end.max_body(link);
    if end.leads {
        for number in 0..300 {
            end.expect(link, number, mixed_size(number, max));
            if end.record(link).ended.is_none() {
                end.try_send(link, number, 100);
            }
        }
        expect_end(&mut end, link);
    } else {
        (0..300).for_each(|number| end.send(link, number, mixed_size(number, max)));
        end.settle(link);
        end.close(link);
    }
    end.meet();
}

/// Nothing of a link that was closed in mid-flow reaches the next link with its number.
pub fn a_closed_link_is_silent_and_its_number_is_free<T: Transport>(mut end: End<'_, T>) {
    for round in 0..4 {
        let link = end.open(0);
        end.send(link, round, 500);
        end.expect(link, round, 500);
        end.meet();
        let len = end.max_body(link);
        for number in 100..110 {
            if end.record(link).ended.is_none() {
                end.try_send(link, number, len);
            }
        }
        end.close(link);
        if round % 2 == 0 {
            end.linger();
        }
    }
}

/// Junk is an error, and a link can be closed before it starts.
pub fn a_bad_greeting_is_refused<T: Transport>(mut end: End<'_, T>) {
    for bytes in [Vec::new(), vec![0xff; 3], vec![0xff; Greeting::MAX_BYTES]] {
        let (link, lifeline) = (LinkId(0), Descriptor::new((end.lifeline)()));
        end.transport().greet(link, &lifeline).expect("greet");
        let joined = end.transport().join(link, Greeting { bytes, descriptors: Vec::new() });
        assert!(joined.is_err(), "junk passed for a greeting");
        end.transport().close(link);
        end.meet();
    }
    let link = end.open(0);
    super::pulls::still_carries_frames(&mut end, link);
}
