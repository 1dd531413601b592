//! The bootstrap without a launcher: rank 0 is a tagwire service until all the others have called.

mod join;
mod messages;
mod serve;
mod torchrun;
mod venue;

use std::time::{Duration, Instant};

use tagwire::{Address, Builder, Result};

use self::torchrun::Store;
use self::venue::Venue;
use super::{Roster, descriptors, rank_and_size, until};

/// Time for a message to or from rank 0 to travel, beyond the deadline.
const GRACE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

struct Bootstrap<'a> {
    builder: &'a Builder,
    venue: Venue,
    size: usize,
    own: &'a Address,
    timeout: Duration,
    deadline: Instant,
}

pub(super) fn exchange(builder: &Builder, own: &Address, timeout: Duration) -> Result<Roster> {
    let (rank, size) = rank_and_size("RANK", "WORLD_SIZE")?;
    if size == 1 {
        return Ok(Roster::new(0, vec![own.clone()]));
    }
    let venue = Venue::from_environment(size)?;
    descriptors::make_room(rank, size, if rank == 0 { size - 1 } else { 0 })?;
    let bootstrap =
        Bootstrap { builder, venue, size, own, timeout, deadline: Instant::now() + timeout };
    Ok(Roster::new(rank, if rank == 0 { bootstrap.serve()? } else { bootstrap.join(rank)? }))
}

impl Bootstrap<'_> {
    fn left(&self) -> Duration {
        until(self.deadline)
    }

    fn store(&self) -> std::io::Result<Store> {
        Store::connect(&self.venue.host, self.venue.port, self.left().max(LONGEST_PAUSE))
    }

    fn store_port(&self) -> u16 {
        if self.venue.is_store { self.venue.port } else { 0 }
    }

    /// When passing the table on must be over.
    fn relay_deadline(&self) -> Instant {
        Instant::now() + self.timeout.max(super::ANSWER_TIME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launcher::tree::FAN_OUT;

    #[test]
    fn rank_0_of_a_large_job_sends_the_table_4_times() {
        const SIZE: usize = 40;
        let _watchdog = tagwire_testkit::watchdog();
        let builder =
            Builder::new().interfaces("127.0.0.1").transports(tagwire::TransportKind::Tcp);
        let mut service = builder.clone().listen("127.0.0.1:0".parse().unwrap()).open().unwrap();
        let place = service.service_address().unwrap().unwrap().to_string();
        let port = place.parse::<std::net::SocketAddr>().unwrap().port();
        let all =
            Vec::from_iter((0..SIZE).map(|rank| venue::service("node", rank as u16).unwrap()));
        let part = |rank: usize| {
            let venue = Venue { host: "127.0.0.1".into(), port, is_store: false, is_local: false };
            let timeout = Duration::from_secs(300);
            let deadline = Instant::now() + timeout;
            Bootstrap { builder: &builder, venue, size: SIZE, own: &all[rank], timeout, deadline }
        };
        std::thread::scope(|scope| {
            for rank in 1..SIZE {
                let (part, all) = (&part, &all);
                scope.spawn(move || assert_eq!(part(rank).join(rank).as_ref(), Ok(all)));
            }
            assert_eq!(part(0).serve_on(&mut service).as_ref(), Ok(&all));
            let total = service.traffic().unwrap()[0].1.bytes_sent as usize;
            // Besides, each rank is told its few neighbours.
            let (table, line) = (SIZE * Address::MAX_LEN, 64);
            assert!(total <= FAN_OUT * table + 2 * SIZE * line, "{total}");
            drop(service);
        });
    }
}
