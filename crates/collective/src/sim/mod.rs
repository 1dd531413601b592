//! The simulation: the real driver for each of up to 1,024 ranks, on a network in memory.

mod bounds;
mod kills;
#[path = "../../tests/groups/model.rs"]
mod model;
mod net;

use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tagwire::{Builder, EndpointId, Result, Worker};
use tagwire_testkit::watchdog;

use self::model::{Case, Kind, Trial, Value, is_right};
use self::net::{Cost, Net, Side, peer};
use crate::driver::{Cells, Driver, Handle, Port};
use crate::schedule::Placement;
use crate::{Collective, Ranks};

/// Not a power of two, so that pieces have to be rounded.
type Long = [usize; 1500];

struct Rank {
    driver: Driver,
    group: Arc<Handle>,
    /// It is lent, so it is reached only by this pointer.
    operation: Option<(NonNull<Collective<'static>>, Result<u64>)>,
}

struct World {
    net: Net,
    ranks: Vec<Rank>,
}

impl World {
    fn new(hosts: &[u64], seed: u64) -> Self {
        // The network ignores it, but only a real endpoint has one.
        static ENDPOINT: LazyLock<EndpointId> = LazyLock::new(|| {
            let builder = Builder::new().transports(tagwire::TransportKind::Shm);
            builder.open_in(&mut Worker::new().unwrap()).unwrap()
        });
        let (mut net, mut ranks) =
            (Net::new(hosts.len(), seed), Ranks::new(0, (0..hosts.len()).map(peer).collect()));
        let open = |rank| {
            let (mut driver, side) = (Driver::default(), &mut Side(&mut net, rank));
            ranks.rank = rank;
            let group = driver.open(
                side,
                (*ENDPOINT, 7 << 40),
                ranks.clone(),
                Placement { hosts: hosts.into(), ..Placement::default() },
            );
            Rank { driver, group, operation: None }
        };
        Self { ranks: (0..hosts.len()).map(open).collect(), net }
    }

    /// A few ranks on one host.
    fn with_cells(size: usize, has_cores: bool, seed: u64) -> Self {
        let (mut world, len) = (Self::new(&vec![0; size], seed), Cells::window_len(size));
        let mut words = vec![0u64; size * len / size_of::<u64>()];
        let first = words.as_mut_ptr().cast::<u8>();
        let starts = Vec::from_iter((0..size).map(|rank| first.wrapping_add(rank * len)));
        let words = Rc::new(words);
        for (index, Rank { driver, group, .. }) in world.ranks.iter_mut().enumerate() {
            let member = driver.member(group).unwrap();
            member.placement.has_cores = has_cores;
            // SAFETY: the words are zeros, each rank keeps them, and there is one thread.
            member.use_cells(unsafe {
                Cells::new(index, &starts, Box::new(Rc::clone(&words)), false)
            });
        }
        world
    }

    fn start(&mut self, index: usize, operation: Collective<'static>) {
        let (rank, side) = (&mut self.ranks[index], &mut Side(&mut self.net, index));
        let operation = NonNull::from(Box::leak(Box::new(operation)));
        // SAFETY: it is left alone until it has an outcome.
        let number = unsafe { rank.driver.submit(side, &rank.group, (operation, None), Port::pop) };
        rank.operation = Some((operation, number));
        rank.driver.attend(side);
    }

    /// The rank's operation, if it has ended.
    fn take(&mut self, index: usize) -> Option<(Result<()>, Collective<'static>)> {
        let Rank { driver, group, operation } = &mut self.ranks[index];
        let outcome = match &operation.as_ref()?.1 {
            Ok(number) => driver.outcome(group, *number)?,
            Err(error) => Err(error.clone()),
        };
        // SAFETY: it came from a box, and its loan has ended.
        Some((outcome, *unsafe { Box::from_raw(operation.take()?.0.as_ptr()) }))
    }

    /// Lets one rank act on one thing, and returns which rank. `None` once all wait.
    fn step(&mut self) -> Option<usize> {
        let rank = self.net.deliver()?;
        self.attend(rank);
        Some(rank)
    }

    /// Moves the clock to the next timer before `end`, and returns whose it was.
    fn ring(&mut self, end: Instant) -> Option<usize> {
        let timers =
            self.net.nodes.iter().zip(0..).filter_map(|(it, rank)| Some((it.wake_at?, rank)));
        let (at, rank) = timers.min().filter(|&(at, _)| at < end)?;
        (self.net.now, self.net.nodes[rank].wake_at) = (at.max(self.net.now), None);
        self.attend(rank);
        Some(rank)
    }

    fn attend(&mut self, rank: usize) {
        if !self.net.nodes[rank].is_dead {
            self.ranks[rank].driver.attend(&mut Side(&mut self.net, rank));
        }
    }

    /// The ranks start at different times. Returns the most that any of them has paid.
    fn check<T: Value>(&mut self, case: Case) -> Cost {
        self.net.nodes.iter_mut().for_each(|node| node.cost = Cost::default());
        let first = self.net.random(case.size);
        let mut expectations = Vec::new();
        for rank in (first..case.size).chain(0..first) {
            let Trial { operation, expected, input } = case.trial::<T>(rank);
            self.start(rank, operation);
            expectations.push((rank, expected, input));
            if case.size < 100 {
                (0..self.net.random(8)).for_each(|_| _ = self.step());
            }
        }
        while self.step().is_some() {}
        for (rank, expected, input) in expectations {
            let (outcome, done) =
                self.take(rank).unwrap_or_else(|| panic!("{case:?} hangs on {rank}"));
            assert_eq!(outcome, Ok(()), "{case:?}");
            assert!(is_right(done, &expected, input.as_deref()), "{case:?} on {rank}");
            assert!(self.net.is_clean(rank), "{case:?} on {rank}");
        }
        let most =
            |of: fn(Cost) -> usize| self.net.nodes.iter().map(|it| of(it.cost)).max().unwrap();
        Cost {
            messages: most(|it| it.messages),
            bytes: most(|it| it.bytes),
            depth: most(|it| it.depth),
        }
    }
}

#[test]
fn every_algorithm_is_right_even_if_each_send_waits_for_its_receive() {
    let _watchdog = watchdog();
    for size in [1, 2, 3, 5, 8, 9, 13, 33] {
        let mut world = World::new(&vec![0; size], size as u64);
        for share in [100, 30] {
            world.net.rendezvous_share = share;
            Case::all(size, 2).for_each(|case| _ = world.check::<[usize; 3]>(case));
        }
        world.net.rendezvous_share = 100;
        for case in Case::all(size, 1).filter(|_| size < 10) {
            // Several pieces, in most algorithms.
            let count = if case.has_blocks() && size > 3 { 12 } else { 50 * size.min(3) };
            world.check::<Long>(Case { count, ..case });
        }
    }
}

#[test]
fn every_algorithm_is_right_through_cells() {
    let _watchdog = watchdog();
    for size in 2..=8 {
        let mut world = World::with_cells(size, size % 3 != 0, size as u64);
        for count in [0, 2, 200] {
            Case::all(size, count).for_each(|case| _ = world.check::<[usize; 3]>(case));
        }
        // Several pieces.
        for case in Case::all(size, 40).filter(|_| [2, 3, 7].contains(&size)) {
            let count = if case.has_blocks() { 70 / size } else { 70 };
            let bytes = world.check::<Long>(Case { count, ..case }).bytes;
            let kinds = [Kind::AllReduce, Kind::AllGather, Kind::ReduceScatter];
            assert!(bytes == 0 || !kinds.contains(&case.kind), "{case:?} sends data");
        }
    }
}

#[test]
fn a_forked_child_does_not_go_on_with_a_paused_operation() {
    let _watchdog = watchdog();
    let mut world = World::with_cells(2, true, 1);
    (0..2).for_each(|rank| world.start(rank, crate::all_gather(vec![0u8; 10 << 20])));
    while world.step().is_some() {}
    for rank in 0..2 {
        assert!(world.take(rank).is_none());
        world.net.nodes[rank].is_forked = true;
    }
    (0..2).for_each(|rank| world.attend(rank));
    while world.step().is_some() {}
    assert!((0..2).all(|rank| world.take(rank).unwrap().0.is_err()));
}

#[test]
fn rings_and_hierarchies_are_right() {
    let _watchdog = watchdog();
    let layouts: [&[u64]; 4] =
        [&[0; 10], &[0, 1, 1], &[5, 6, 5, 7, 7, 5, 5], &[0, 1, 2, 3, 4, 5, 6, 7, 8, 0]];
    for (hosts, seed) in layouts.into_iter().zip(0..) {
        let mut world = World::new(hosts, seed);
        world.net.rendezvous_share = 100;
        for case in Case::all(hosts.len(), 3) {
            world.check::<u128>(case);
            match case.kind {
                Kind::AllReduce | Kind::Broadcast => {
                    _ = world.check::<u128>(Case { count: 40_001, ..case })
                }
                Kind::ReduceScatter if seed == 0 => {
                    _ = world.check::<u128>(Case { count: 1700, ..case })
                }
                _ => {}
            }
        }
    }
}

#[test]
fn ranks_that_all_wait_for_each_other_find_out_by_probing() {
    let _watchdog = watchdog();
    let mut world = World::new(&[0; 100], 1);
    (0..100).for_each(|rank| world.start(rank, crate::broadcast((rank + 1) % 100, vec![0u8])));
    while world.step().is_some() {}
    assert!((0..100).all(|rank| world.take(rank).is_none()));
    world.ring(world.net.now + Duration::from_secs(2)).unwrap();
    while world.step().is_some() {}
    for rank in 0..100 {
        assert_eq!(
            world.take(rank).unwrap().0.unwrap_err().kind(),
            tagwire::ErrorKind::InvalidInput
        );
    }
}
