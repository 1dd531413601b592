//! A port with its links: which block each has, and which of them a notification is for.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};
use tagwire_transport::{Lifeline, LinkError, LinkId, SetupError, Sink};

use crate::landing::Landing;
use crate::link::Link;
use crate::port::{Block, Nla, Notification, Port};
use crate::wire::{BLOCK, Hello, credited_block};

/// The library makes a queue for 16,384 notifications. A link may have 32 for packets, 8 for credit
/// and one for a check waiting there.
const QUEUE_LEN: usize = 16_384;
const MOST_BLOCKS: usize = 384;
/// A peer that has closed its socket posts nothing more, and what it did post has landed by then.
const REST: Duration = Duration::from_millis(20);

#[derive(Debug)]
enum Use {
    Link(Box<Link>),
    /// The link is closed, but its peer may put until it notices, and closes its socket too.
    Closing(Lifeline),
    /// Free once it has rested this long.
    Resting(Instant, Duration),
}

/// The number of a block, which is also the key of its control socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat(pub(crate) usize);

#[derive(Debug)]
pub(crate) struct Adapter {
    pub(crate) port: Port,
    landing: Landing,
    peer_timeout: Duration,
    seats: Vec<(Block, Use)>,
    by_address: BTreeMap<Nla, Seat>,
    /// Those whose links may have work.
    listed: Vec<Seat>,
}

impl Adapter {
    pub(crate) fn new(port: Port, peer_timeout: Duration) -> Self {
        let (seats, by_address, listed) = Default::default();
        Self { port, landing: Landing::default(), peer_timeout, seats, by_address, listed }
    }

    /// Gives a new link a block.
    pub(crate) fn seat(&mut self, id: LinkId) -> Result<(Seat, Hello), SetupError> {
        let random = getrandom::u64()
            .map_err(|error| SetupError::new(format_args!("cannot get random bytes: {error}")))?;
        // What was put into a block that has rested must not count for its next link.
        self.poll();
        let is_free =
            |it: &(_, _)| matches!(it.1, Use::Resting(since, rest) if since.elapsed() >= rest);
        let index = self.seats.iter().position(is_free).map_or_else(|| self.add_block(), Ok)?;
        let (block, used) = &mut self.seats[index];
        let hello = Hello::new(self.port.id, block.nla.0, random << 16 | index as u64);
        *used = Use::Link(Box::new(Link::new(id, hello, *block)));
        Ok((Seat(index), hello))
    }

    fn add_block(&mut self) -> Result<usize, SetupError> {
        if self.seats.len() == MOST_BLOCKS {
            return Err(SetupError::new(format_args!(
                "a worker can have {MOST_BLOCKS} EXTOLL links; spread the peers over more workers"
            )));
        }
        let block = self.port.allocate(BLOCK)?;
        self.by_address.insert(block.nla, Seat(self.seats.len()));
        self.seats.push((block, Use::Resting(Instant::now(), Duration::ZERO)));
        Ok(self.seats.len() - 1)
    }

    pub(crate) fn link(&self, seat: Seat) -> Option<&Link> {
        if let (_, Use::Link(link)) = self.seats.get(seat.0)? { Some(link) } else { None }
    }

    /// Runs `act` on a link, and lists the link if that leaves it with work.
    pub(crate) fn with_link<R>(
        &mut self,
        seat: Seat,
        act: impl FnOnce(&mut Link, &mut Port, &mut Landing) -> R,
    ) -> Option<R> {
        let (_, Use::Link(link)) = self.seats.get_mut(seat.0)? else { return None };
        let result = act(link, &mut self.port, &mut self.landing);
        if !link.is_listed && link.has_work() {
            link.is_listed = true;
            self.listed.push(seat);
        }
        self.port.commit();
        Some(result)
    }

    /// Runs `act` on each listed link, and returns whether it said yes for any.
    pub(crate) fn each_listed(
        &mut self,
        mut act: impl FnMut(&mut Link, &mut Port, &mut Landing) -> bool,
    ) -> bool {
        let mut any = false;
        self.listed.retain(|seat| {
            let Use::Link(link) = &mut self.seats[seat.0].1 else { return false };
            any |= act(link, &mut self.port, &mut self.landing);
            link.is_listed = link.has_work();
            link.is_listed
        });
        self.port.commit();
        any
    }

    /// Notes all that the notification queue holds, and returns whether any of it was news.
    ///
    /// That a peer's adapter still answers is not: it would make an idle caller spin.
    pub(crate) fn poll(&mut self) -> bool {
        let mut routine = 0;
        for count in 0..QUEUE_LEN {
            let Some((from, notification)) = self.port.poll() else { return count > routine };
            match notification {
                Notification::Put { end } => self.at(end, |link, end| link.note_put(from, end)),
                Notification::Got { end, is_whole } => {
                    if !self.landing.note(from, end, is_whole) {
                        self.at(end, |link, end| {
                            routine += usize::from(link.checks_landing());
                            link.note_get(from, end, is_whole);
                        });
                    }
                }
                Notification::Word(word) => {
                    self.with_link(Seat(credited_block(word)), |link, _, _| {
                        link.note_word(from, word)
                    });
                }
                Notification::Other => {}
            }
        }
        true
    }

    /// Gives `note` the link whose block begins last before `end`, and the offset from there.
    fn at(&mut self, end: Nla, note: impl FnOnce(&mut Link, usize)) {
        if let Some((&start, &seat)) = self.by_address.range(..end).next_back() {
            self.with_link(seat, |link, _, _| note(link, end.offset_from(start)));
        }
    }

    pub(crate) fn progress(&mut self, sink: &mut impl Sink) -> bool {
        self.poll() | self.each_listed(|link, port, landing| link.progress(port, landing, sink))
    }

    /// Reads a control socket.
    pub(crate) fn listen(&mut self, seat: Seat) {
        self.with_link(seat, |link, _, _| link.listen());
        if let Some((_, Use::Closing(lifeline))) = self.seats.get(seat.0)
            && let Err(error) = lifeline.drain()
        {
            let rest = if error == LinkError::Ended { REST } else { self.peer_timeout };
            self.seats[seat.0].1 = Use::Resting(Instant::now(), rest);
        }
    }

    pub(crate) fn age(&mut self, passed: Duration) {
        let timeout = self.peer_timeout;
        self.landing.age(passed, timeout);
        for seat in (0..self.seats.len()).map(Seat) {
            self.with_link(seat, |link, _, _| link.age(passed, timeout));
        }
    }

    pub(crate) fn close(&mut self, seat: Seat) {
        self.listed.retain(|listed| *listed != seat);
        let Some((_, Use::Link(link))) = self.seats.get_mut(seat.0) else { return };
        link.let_go(&mut self.port, &mut self.landing);
        let rest = |time| Use::Resting(Instant::now(), time);
        self.seats[seat.0].1 = match (link.lifeline.take(), &link.hang_up) {
            (_, Some(LinkError::Ended)) => rest(REST),
            (Some(lifeline), None) => {
                // If this fails, the socket is about to report its end.
                let _ = shutdown(&lifeline, Shutdown::Write);
                Use::Closing(lifeline)
            }
            // The peer cannot have started.
            _ if link.is_proven != Some(true) => rest(REST),
            // Nothing will say when it has stopped.
            _ => rest(self.peer_timeout),
        };
    }

    /// Every link must be closed. If a put or a get may still land, the driver holds the port's number back.
    pub(crate) fn shut_down(mut self) {
        (0..self.seats.len()).for_each(|index| self.listen(Seat(index)));
        let rest_left = |longest: Duration, (_, seat): (_, Use)| match seat {
            Use::Resting(since, rest) if rest <= REST => {
                Some(longest.max(rest.saturating_sub(since.elapsed())))
            }
            _ => None,
        };
        if let Some(rest) = self.seats.drain(..).try_fold(Duration::ZERO, rest_left)
            && self.landing.is_empty()
        {
            // Shorter than the driver's wait, and enough for the last commands to land.
            std::thread::sleep(rest);
            self.port.close_unused();
        }
    }
}
