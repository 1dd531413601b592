//! Cases on moving frames.

use super::End;
use super::buffer::{lend, mix, payload, scribble};
use super::end::header;
use super::recorder::Placing;
use crate::{Frame, LinkId, Pace, Sent, SpanMut, Transport};

/// Every size up to 2,200 bytes, those around each power of two, and the largest.
fn sizes(max: usize) -> Vec<usize> {
    let edges = (12..=22).flat_map(|bit| [21, 20, 16, 1, 0, -1].map(|less| (1i64 << bit) - less));
    let sizes = (0..=2200).chain(edges.map(|size| size as usize)).chain([max - 1, max]);
    sizes.filter(|size| *size <= max).collect()
}

/// Mostly small sizes, with some up to `max`.
pub(super) fn mixed_size(number: u64, max: usize) -> usize {
    let dice = mix(number ^ 0x51) as usize;
    (dice >> 8) % ([16, 64, 300, 300, 2000, 9000, 70_000, max][dice % 8].min(max) + 1)
}

fn one_way<T: Transport>(end: &mut End<'_, T>, link: LinkId, sends: bool, sizes: &[usize]) {
    for (number, len) in (0..).zip(sizes) {
        if sends { end.send(link, number, *len) } else { end.expect(link, number, *len) }
    }
    end.all_depart(link);
    end.meet();
}

/// Sends frames of `len` bytes to a peer that does not read, until there is no room. Returns how
/// many that took.
pub(super) fn fill<T: Transport>(end: &mut End<'_, T>, link: LinkId, len: usize) -> u64 {
    let mut count = 0;
    loop {
        if !end.try_send(link, count, len) {
            end.progress();
            if !end.try_send(link, count, len) {
                return count;
            }
        }
        count += 1;
        assert!(count as usize * len < 1 << 30, "the link took 1 GiB that nobody read");
    }
}

/// Headers and bodies arrive unchanged, however a body is split, whether the caller polls or sleeps.
pub fn every_size_arrives_in_order<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    let sizes = sizes(end.max_body(link));
    for (sends, sleeps) in [(end.leads, false), (!end.leads, true)] {
        end.sleeps = sleeps;
        one_way(&mut end, link, sends, &sizes);
    }
}

/// A place may be exact, shorter or longer than what is missing.
pub fn bodies_land_in_the_place_that_the_sink_names<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    let (max, sends) = (end.max_body(link), end.leads);
    let sizes = Vec::from_iter((0..120).map(|number| mixed_size(number, max)).chain([max; 3]));
    for placing in [Placing::Exact, Placing::Shorter, Placing::Longer] {
        end.sink.placing = placing;
        one_way(&mut end, link, sends, &sizes);
    }
}

/// Both ends fill the link before either reads, then go on sending at once.
pub fn both_directions_survive_back_pressure<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    let max = end.max_body(link);
    let mut sent = 0;
    while sent < 100_000 && end.try_send(link, sent, mixed_size(sent, max)) {
        sent += 1;
    }
    end.tell(sent);
    let total = end.hear_idle().max(sent) + 400;
    (sent..total).for_each(|number| end.send(link, number, mixed_size(number, max)));
    (0..total).for_each(|number| end.expect(link, number, mixed_size(number, max)));
    end.all_depart(link);
    end.meet();
}

/// Each queued frame is counted once, and no earlier than its last read.
pub fn lent_memory_is_free_once_its_frame_departs<T: Transport>(mut end: End<'_, T>) {
    const FRAMES: u64 = 600;
    let link = end.open(0);
    let max = end.max_body(link).min(128 << 10);
    let size = |number| if number % 2 == 0 { max } else { mixed_size(number, max) };
    if !end.leads {
        (0..FRAMES).for_each(|number| end.expect(link, number, size(number)));
        return end.meet();
    }
    // Each buffer, with the count of departures that frees it.
    let mut buffers = Vec::from_iter((0..16).map(|_| (lend(&vec![0; max]), 0)));
    for number in 0..FRAMES {
        let (buffer, free_at) = &mut buffers[number as usize % 16];
        end.until("a buffer is free", |end| end.record(link).departed >= *free_at);
        let len = buffer.fill_from(payload(number, size(number)).into());
        let frame = Frame { header: header(number), bytes: &[], lent: buffer.view().take(len) };
        let mut sent = Sent::Full;
        end.until("there is room", |end| {
            sent = end.try_frame(link, frame, Pace::Gather);
            sent != Sent::Full
        });
        *free_at = if sent == Sent::Queued { end.record(link).queued } else { 0 };
        let departed = end.record(link).departed;
        let free = buffers.iter().filter(|(_, at)| sent == Sent::Gone || *at <= departed);
        free.for_each(|(buffer, _)| scribble(buffer.take(64), 0xee));
    }
    end.all_depart(link);
    end.meet();
}

/// A flush, a progress call, arming and a frame that may not wait each send what was gathered.
pub fn gathered_frames_leave_on_flush<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    for way in 0..4 {
        if end.leads {
            for number in 0..6 {
                let pace = if way == 3 && number == 5 { Pace::Now } else { Pace::Gather };
                let frame = Frame::new(header(number), payload(number, 8));
                end.until("there is room", |end| end.try_frame(link, frame, pace) != Sent::Full);
            }
            match way {
                0 => end.transport().flush(),
                1 => _ = end.progress(),
                2 => _ = end.transport().arm(),
                _ => {}
            }
            end.hear_idle();
            end.all_depart(link);
        } else {
            (0..6).for_each(|number| end.expect(link, number, 8));
            end.tell(0);
        }
        end.meet();
    }
}

/// The sender stops calling the transport as soon as its frames have departed.
pub fn departed_frames_need_no_further_call<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    let max = end.max_body(link);
    for (count, len) in [(1, 0), (200, 8), (1, max), (20, max)] {
        if end.leads {
            (0..count).for_each(|number| end.send(link, number, len));
            end.all_depart(link);
            end.hear_idle();
        } else {
            (0..count).for_each(|number| end.expect(link, number, len));
            end.tell(0);
        }
    }
    end.meet();
}

/// After `detach`, frames that wait on a full link no longer depend on lent memory.
pub fn detach_frees_lent_memory<T: Transport>(mut end: End<'_, T>) {
    let link = end.open(0);
    let len = end.max_body(link).min(100_001);
    if !end.leads {
        (0..end.hear_idle()).for_each(|number| end.expect(link, number, len));
        return end.meet();
    }
    let mut lent: Vec<SpanMut> = Vec::new();
    while lent.len() < 2000 {
        let number = lent.len() as u64;
        let (bytes, rest) = payload(number, len).split_at(number as usize % 3 * 8);
        let buffer = lend(rest);
        let frame = Frame { header: header(number), bytes, lent: buffer.view() };
        if end.try_frame(link, frame, Pace::Gather) == Sent::Full {
            break;
        }
        lent.push(buffer);
    }
    end.transport().detach(link);
    lent.iter().for_each(|buffer| scribble(*buffer, 0xee));
    end.tell(lent.len() as u64);
    end.all_depart(link);
    end.meet();
}

/// Frames keep to their link, whether all links are busy or one at a time.
pub fn many_links_stay_apart<T: Transport>(mut end: End<'_, T>) {
    let links = Vec::from_iter((0..24).map(|number| end.open(number)));
    let max = end.max_body(links[0]).min(80_000);
    for round in 0..8 {
        end.sleeps = round % 2 == 0;
        let frames = (round * 1000..).zip(links.iter().cycle().take(links.len() * 4));
        frames.clone().for_each(|(number, link)| end.send(*link, number, mixed_size(number, max)));
        frames.for_each(|(number, link)| end.expect(*link, number, mixed_size(number, max)));
    }
    for (number, link) in (0..).zip(&links) {
        end.sleeps = number % 4 < 2;
        end.send(*link, number, 8);
        end.expect(*link, number, 8);
    }
    links.iter().for_each(|link| end.all_depart(*link));
    end.meet();
}
