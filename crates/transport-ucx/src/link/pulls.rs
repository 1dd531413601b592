//! Reading the peer's offers, which takes nothing of its processor.
//!
//! A pull reads the offer's guard before and after each piece. The first look keeps cross-memory
//! attach from memory that is gone, which would break the link; the last shows that the data was good.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Poll, ready};

use foldhash::HashMap;
use tagwire_transport::{Offer, PullId, SpanMut};

use super::outbox::Outbox;
use crate::ucp::{Endpoint, Error, Reader, RemoteKey};
use crate::wire::{GUARDS, Place, private};

/// The most that giving a pull up may have to wait for.
const PIECE: usize = 2 << 20;
/// On an adapter, one reads data while the other looks at its guard.
const AT_ONCE: usize = 2;

#[derive(Clone, Copy, Debug)]
struct Pull {
    id: PullId,
    name: u64,
    into: SpanMut,
}

/// A pull that is under way.
#[derive(Debug)]
struct Active {
    pull: Pull,
    reader: Reader,
    /// The bytes that it has asked for.
    offset: usize,
    is_at_guard: bool,
}

/// The latest offer that the peer has told of, for each of its guards.
type Places = HashMap<u64, (u64, Option<Place>)>;

#[derive(Debug, Default)]
pub(super) struct Pulls {
    waiting: VecDeque<Pull>,
    active: Vec<Active>,
    spare_readers: Vec<Reader>,
    places: Places,
    guards: Option<Rc<RemoteKey>>,
    /// A read has failed, as the next would.
    pub(super) failure: Option<Error>,
}

impl Pulls {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.len() | self.active.len() == 0
    }

    pub(super) fn learn(&mut self, name: u64, place: &[u8]) {
        self.places.insert(name % GUARDS, (name, Place::decode(place)));
    }

    /// A pull that has taken the offer's place releases it when it ends.
    pub(super) fn withdraw(&mut self, name: u64, outbox: &mut Outbox) {
        if take_place(&mut self.places, name).is_some() {
            outbox.append_private(private::RELEASE, name, &[]);
        }
    }

    pub(super) fn start(
        &mut self,
        (endpoint, guards): (&Endpoint, &Place),
        id: PullId,
        Offer([name, len, zero]): Offer,
        into: SpanMut,
    ) -> bool {
        if self.guards.is_none() {
            self.guards = RemoteKey::new(endpoint, guards).ok().map(Rc::new);
        }
        let is_valid = name >= GUARDS && into.len() as u64 <= len && zero == 0;
        let starts = is_valid && self.guards.is_some() && self.failure.is_none();
        self.waiting.extend(starts.then_some(Pull { id, name, into }));
        starts
    }

    pub(super) fn abandon(&mut self, id: PullId, outbox: &mut Outbox) {
        self.waiting.retain(|pull| pull.id != id);
        if let Some(at) = self.active.iter().position(|it| it.pull.id == id) {
            self.end(at, outbox);
        }
    }

    fn end(&mut self, at: usize, outbox: &mut Outbox) -> PullId {
        let Active { pull, mut reader, .. } = self.active.remove(at);
        reader.set_source(None);
        self.spare_readers.push(reader);
        take_place(&mut self.places, pull.name);
        outbox.append_private(private::RELEASE, pull.name, &[]);
        pull.id
    }

    /// Takes the first pulls a step on, until one ends. Says which, and whether it is complete.
    ///
    /// If this processor does the reading, the step is a whole piece: a look at the guard would be
    /// stale after a pause of the caller's.
    pub(super) fn advance(
        &mut self,
        endpoint: &Endpoint,
        is_by_processor: bool,
        outbox: &mut Outbox,
    ) -> Option<(PullId, bool)> {
        let guards = self.guards.as_ref()?;
        while self.active.len() < if is_by_processor { 1 } else { AT_ONCE }
            && let Some(pull) = self.waiting.pop_front()
        {
            let reader = self.spare_readers.pop().unwrap_or_else(|| Reader::new(guards));
            self.active.push(Active { pull, reader, offset: 0, is_at_guard: false });
        }
        let step = if is_by_processor { Active::read_piece } else { Active::step };
        let (at, outcome) = self.active.iter_mut().enumerate().find_map(|(at, active)| {
            let Poll::Ready(outcome) = step(active, endpoint, &mut self.places) else {
                return None;
            };
            Some((at, outcome))
        })?;
        self.failure = self.failure.or(outcome.err());
        Some((self.end(at, outbox), outcome.unwrap_or(false)))
    }

    /// Whether [`Pulls::advance`] would do anything.
    pub(super) fn can_advance(&self) -> bool {
        let has_turn = !self.waiting.is_empty() && self.active.len() < AT_ONCE;
        has_turn || self.active.iter().any(|it| it.reader.poll().is_ready())
    }
}

fn take_place(places: &mut Places, name: u64) -> Option<Option<Place>> {
    places.get(&(name % GUARDS)).filter(|(latest, _)| *latest == name)?;
    places.remove(&(name % GUARDS)).map(|(_, place)| place)
}

impl Active {
    /// Reads the guard and a piece, and after the last piece the guard again.
    fn read_piece(
        &mut self,
        endpoint: &Endpoint,
        places: &mut Places,
    ) -> Poll<Result<bool, Error>> {
        let mut steps = 0;
        while steps < 2 || self.offset == self.pull.into.len() {
            if let ended @ Poll::Ready(_) = self.step(endpoint, places) {
                return ended;
            }
            self.reader.wait();
            steps += 1;
        }
        Poll::Pending
    }

    /// Starts the next read, if the last is over.
    fn step(&mut self, endpoint: &Endpoint, places: &mut Places) -> Poll<Result<bool, Error>> {
        let (word, Pull { name, into, .. }) = (ready!(self.reader.poll())?, self.pull);
        if self.is_at_guard {
            if word != name || self.offset == into.len() {
                return Poll::Ready(Ok(word == name));
            }
            if let Some(place) = take_place(places, name) {
                let Some(place) = place else { return Poll::Ready(Ok(false)) };
                self.reader.set_source(Some(RemoteKey::new(endpoint, &place)?));
            }
            // If the offer has overtaken its place, the guard is watched until that comes.
            let piece = into.skip(self.offset).take(PIECE);
            if self.reader.read_source(endpoint, self.offset, piece)? {
                (self.offset, self.is_at_guard) = (self.offset + piece.len(), false);
                return Poll::Pending;
            }
        }
        self.reader.read_word(endpoint, name % GUARDS)?;
        self.is_at_guard = true;
        Poll::Pending
    }
}
