//! The workloads of tagged messages, each written once over the [`Calls`] of any style.

mod borrowed;
mod futures;
mod owned;

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use tagwire::{Ignore, RecvOptions, Tag};

use self::borrowed::{Blocking, Scoped};
use self::futures::Futures;
use self::owned::Owned;
use super::contents::{Contents, Fresh, Stamped};
use super::pair::Pair;
use super::workload::{Kind, Rounds, Style, Workload};

const DATA: Tag = Tag(2);
/// Where an MPI library keeps the sender's rank.
const SOURCE_BITS: Ignore = Ignore(0x0000_ffff_0000_0000);
/// The bytes that `rotate` goes through, which are more than the caches hold.
const POOL: usize = 64 << 20;
/// How many bytes of its message the sender of `overlap` computes on in a nanosecond.
const COMPUTING_SPEED: u64 = 5;

/// The buffers of a ping-pong or an exchange.
const OUT: usize = 0;
const BACK: usize = 1;

const ANY_STYLE: &[Style] = &[Style::Scope, Style::Owned, Style::Blocking, Style::Async];
const NON_BLOCKING: &[Style] = &[Style::Scope, Style::Owned, Style::Async];

const PING_PONG: Kind = Kind {
    name: "latency",
    summary: "ping-pong of N bytes; half the round trip",
    styles: ANY_STYLE,
    shape: |size| (size, 2),
    is_ping_pong: true,
    prepare: |it, pair| prepare(Pattern::Latency, it, pair),
};
const STREAM: Kind = Kind {
    name: "stream",
    summary: "64 messages of N bytes at a time (4 above 64 KiB)",
    styles: ANY_STYLE,
    shape: |size| (size, if size <= 64 << 10 { 64 } else { 4 }),
    is_ping_pong: false,
    prepare: |it, pair| prepare(Pattern::Stream, it, pair),
};
const MATCH: Kind = Kind {
    name: "match",
    summary: "N posted receives with distinct tags, sent to in shuffled order",
    styles: NON_BLOCKING,
    shape: |count| (8, count),
    is_ping_pong: false,
    prepare: |it, pair| prepare(Pattern::Match(Ignore::NONE), it, pair),
};
const EXCHANGE: Kind = Kind {
    name: "exchange",
    summary: "both sides send and receive N bytes at once; half the round",
    styles: NON_BLOCKING,
    shape: |size| (size, 2),
    is_ping_pong: false,
    prepare: |it, pair| prepare(Pattern::Exchange, it, pair),
};

pub(super) const KINDS: &[Kind] = &[
    PING_PONG,
    Kind {
        name: "touched",
        summary: "the same with fresh data: writing and reading every byte",
        prepare: |it, pair| prepare(Pattern::Touched, it, pair),
        ..PING_PONG
    },
    Kind {
        name: "rotate",
        summary: "ping-pong through a pool of 64 MiB",
        prepare: |it, pair| prepare(Pattern::Rotate, it, pair),
        ..PING_PONG
    },
    STREAM,
    Kind {
        name: "fresh",
        summary: "a stream of fresh data",
        prepare: |it, pair| prepare(Pattern::Fresh, it, pair),
        ..STREAM
    },
    Kind {
        name: "late",
        summary: "a stream that has all arrived before its receives are posted",
        styles: NON_BLOCKING,
        prepare: |it, pair| prepare(Pattern::Late, it, pair),
        ..STREAM
    },
    EXCHANGE,
    Kind {
        name: "halo",
        summary: "the same with fresh data",
        prepare: |it, pair| prepare(Pattern::Halo, it, pair),
        ..EXCHANGE
    },
    Kind {
        name: "overlap",
        summary: "the sender posts N bytes, computes for N / 5 GB/s, then waits",
        shape: |size| (size, 1),
        prepare: |it, pair| prepare(Pattern::Overlap, it, pair),
        ..EXCHANGE
    },
    MATCH,
    Kind {
        name: "masked",
        summary: "the same, with 16 bits of the tag ignored",
        prepare: |it, pair| prepare(Pattern::Match(SOURCE_BITS), it, pair),
        ..MATCH
    },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pattern {
    Latency,
    Touched,
    Rotate,
    Stream,
    Fresh,
    Late,
    Exchange,
    Halo,
    Overlap,
    Match(Ignore),
}

/// A round has `count` buffers of `size` bytes. There are `turns` such sets.
#[derive(Clone, Copy, Debug)]
struct Layout {
    size: usize,
    count: usize,
    turns: usize,
}

/// What a process does between posting its operations and waiting for them.
#[derive(Clone, Copy, Debug)]
enum Meanwhile {
    Nothing,
    SayGo,
    Compute(Duration),
}

/// Which of its two operations a side posts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum First {
    Send,
    Receive,
}

/// The buffers of one style of call, and its steps. Each step waits for all that it posts.
trait Calls: Sized + 'static {
    fn new(layout: Layout, pair: &mut Pair) -> Result<Self>;

    /// Moves on to another set of buffers.
    fn turn_to(&mut self, turn: usize) -> Result<()>;

    fn buffer(&self, index: usize) -> &[u8];

    /// Sends each of these buffers as soon as `write` has filled it and named its tag.
    fn send(
        &mut self,
        pair: &mut Pair,
        buffers: Range<usize>,
        write: impl Fn(usize, &mut [u8]) -> Tag,
        meanwhile: Meanwhile,
    ) -> Result<()>;

    fn receive(
        &mut self,
        pair: &mut Pair,
        buffers: Range<usize>,
        wanted: impl Fn(usize) -> RecvOptions,
        meanwhile: Meanwhile,
    ) -> Result<()>;

    /// Sends [`OUT`] as soon as `write` has filled it, and receives into [`BACK`].
    fn trade(&mut self, pair: &mut Pair, write: impl Fn(&mut [u8]), first: First) -> Result<()>;

    fn await_go(&mut self, pair: &mut Pair) -> Result<()>;
}

fn prepare(pattern: Pattern, workload: &Workload, pair: &mut Pair) -> Result<Box<dyn Rounds>> {
    let Workload { size, count, style, .. } = *workload;
    let turns = if pattern == Pattern::Rotate { (POOL / size / count).max(1) } else { 1 };
    let start = match style {
        Style::Scope => Messages::<Scoped>::start,
        Style::Owned => Messages::<Owned>::start,
        Style::Blocking => Messages::<Blocking>::start,
        Style::Async => Messages::<Futures>::start,
    };
    start(pattern, Layout { size, count, turns }, pair)
}

struct Messages<C> {
    calls: C,
    pattern: Pattern,
    layout: Layout,
    turn: usize,
    shuffle: Vec<u32>,
    /// The number of the next message.
    serial: u64,
}

impl<C: Calls> Rounds for Messages<C> {
    fn run(&mut self, pair: &mut Pair, rounds: u64) -> Result<()> {
        match self.pattern {
            Pattern::Latency => repeat(rounds, || self.ping_pong::<Stamped>(pair)),
            Pattern::Touched => repeat(rounds, || self.ping_pong::<Fresh>(pair)),
            Pattern::Rotate => repeat(rounds, || self.rotate(pair)),
            Pattern::Stream => repeat(rounds, || self.stream::<Stamped>(pair, Meanwhile::Nothing)),
            Pattern::Fresh => repeat(rounds, || self.stream::<Fresh>(pair, Meanwhile::Nothing)),
            Pattern::Late => repeat(rounds, || self.late(pair)),
            Pattern::Exchange => repeat(rounds, || self.exchange::<Stamped>(pair)),
            Pattern::Halo => repeat(rounds, || self.exchange::<Fresh>(pair)),
            Pattern::Overlap => {
                let time = Duration::from_nanos(self.layout.size as u64 / COMPUTING_SPEED);
                repeat(rounds, || self.stream::<Stamped>(pair, Meanwhile::Compute(time)))
            }
            Pattern::Match(ignore) => repeat(rounds, || self.shuffled(pair, ignore)),
        }
    }
}

/// Gives each workload's loop a function to itself, as it would have in a program.
#[inline(never)]
fn repeat(rounds: u64, mut round: impl FnMut() -> Result<()>) -> Result<()> {
    (0..rounds).try_for_each(|_| round())
}

impl<C: Calls> Messages<C> {
    fn start(pattern: Pattern, layout: Layout, pair: &mut Pair) -> Result<Box<dyn Rounds>> {
        let (calls, shuffle) = (C::new(layout, pair)?, shuffle(layout.count));
        Ok(Box::new(Self { calls, pattern, layout, turn: 0, shuffle, serial: 1 }))
    }

    /// The first number of the next `count` messages.
    #[inline(always)]
    fn take_serials(&mut self, count: usize) -> u64 {
        let next = self.serial + count as u64;
        std::mem::replace(&mut self.serial, next)
    }

    #[inline(always)]
    fn ping_pong<T: Contents>(&mut self, pair: &mut Pair) -> Result<()> {
        let (ping, calls) = (self.take_serials(2), &mut self.calls);
        if pair.leads {
            calls.trade(pair, |out| T::write(ping, out), First::Send)?;
            return T::check(ping + 1, calls.buffer(BACK));
        }
        calls.receive(pair, BACK..BACK + 1, |_| DATA.into(), Meanwhile::Nothing)?;
        T::check(ping, calls.buffer(BACK))?;
        calls.send(pair, OUT..OUT + 1, numbered::<T>(ping + 1), Meanwhile::Nothing)
    }

    #[inline(always)]
    fn rotate(&mut self, pair: &mut Pair) -> Result<()> {
        self.calls.turn_to(self.turn)?;
        self.turn = if self.turn + 1 == self.layout.turns { 0 } else { self.turn + 1 };
        self.ping_pong::<Stamped>(pair)
    }

    #[inline(always)]
    fn exchange<T: Contents>(&mut self, pair: &mut Pair) -> Result<()> {
        let serial = self.take_serials(1);
        self.calls.trade(pair, |out| T::write(serial, out), First::Receive)?;
        T::check(serial, self.calls.buffer(BACK))
    }

    #[inline(always)]
    fn stream<T: Contents>(&mut self, pair: &mut Pair, meanwhile: Meanwhile) -> Result<()> {
        let (first, all) = (self.take_serials(self.layout.count), 0..self.layout.count);
        if !pair.leads {
            return self.take_stream::<T>(pair, first);
        }
        self.calls.await_go(pair)?;
        self.calls.send(pair, all, numbered::<T>(first), meanwhile)
    }

    #[inline(always)]
    fn late(&mut self, pair: &mut Pair) -> Result<()> {
        let (first, all) = (self.take_serials(self.layout.count), 0..self.layout.count);
        if pair.leads {
            self.calls.send(pair, all, numbered::<Stamped>(first), Meanwhile::SayGo)?;
            return self.calls.await_go(pair);
        }
        self.calls.await_go(pair)?;
        self.take_stream::<Stamped>(pair, first)
    }

    #[inline(always)]
    fn take_stream<T: Contents>(&mut self, pair: &mut Pair, first: u64) -> Result<()> {
        let mut all = 0..self.layout.count;
        self.calls.receive(pair, all.clone(), |_| DATA.into(), Meanwhile::SayGo)?;
        all.try_for_each(|index| T::check(first + index as u64, self.calls.buffer(index)))
    }

    #[inline(always)]
    fn shuffled(&mut self, pair: &mut Pair, ignore: Ignore) -> Result<()> {
        let (first, all) = (self.take_serials(self.layout.count), 0..self.layout.count);
        let Self { calls, shuffle, .. } = self;
        if pair.leads {
            let write = |index: usize, buffer: &mut [u8]| {
                Stamped::write(first + index as u64, buffer);
                Tag(DATA.0 + u64::from(shuffle[index]))
            };
            calls.await_go(pair)?;
            return calls.send(pair, all, write, Meanwhile::Nothing);
        }
        let wanted = |index| RecvOptions::tagged(Tag(DATA.0 + index as u64)).ignore(ignore);
        calls.receive(pair, all, wanted, Meanwhile::SayGo)?;
        let mut arrivals = shuffle.iter().zip(first..);
        arrivals.try_for_each(|(&at, serial)| Stamped::check(serial, calls.buffer(at as usize)))
    }
}

/// Fills buffer 0 as message `first`, and so on.
#[inline(always)]
fn numbered<T: Contents>(first: u64) -> impl Fn(usize, &mut [u8]) -> Tag {
    #[inline(always)]
    move |index, buffer| {
        T::write(first + index as u64, buffer);
        DATA
    }
}

/// Keeps the core busy, in no call of the library.
fn compute(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

/// The same permutation in every run, and in the peers' driver.
fn shuffle(count: usize) -> Vec<u32> {
    let (mut order, mut seed) = (Vec::with_capacity(count), 1u64);
    for index in 0..count {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        order.push(index as u32);
        order.swap(index, (seed >> 33) as usize % (index + 1));
    }
    order
}
