//! Peers' windows that this side has attached, and the accesses that go to them directly.

use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;

use foldhash::HashMap;
use tagwire_transport::internal::OneSided;
use tagwire_transport::{Offer, SpanMut, View};

use super::{Pages, Terms, is_lock_free};
use crate::rma::ListAccess;
use crate::wire::{ATOMIC_PIECE, Status};
use crate::{
    Access, Action, AtomicOp, Counted, EndpointId, Engine, Error, Gather, Peer, RemoteKey, Scalar,
};

/// The way to a window.
#[derive(Debug)]
pub enum Route {
    /// Loads and stores.
    Mapped(Pages),
    /// Reads and writes by the wire, which knows the window by this offer.
    Adapter(Offer),
    /// The owner's progress.
    Served,
}

/// Where an access goes.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Place {
    pub endpoint: EndpointId,
    pub peer: Peer,
    pub key: RemoteKey,
    pub offset: usize,
}

#[derive(Debug)]
struct Attachment {
    peer: Peer,
    terms: Terms,
    route: Route,
    holders: usize,
}

/// A peer's handle never names another, so the entries of a lost peer are merely of no use.
#[derive(Debug, Default)]
pub(crate) struct Attachments {
    table: Vec<Attachment>,
    places: HashMap<(Peer, RemoteKey), usize>,
    /// The place that was found last. Hashing would be a quarter of a short access.
    recent: usize,
}

/// What became of an operation that was tried without its target.
pub(crate) enum Direct {
    Ended(Result<(), Error>),
    /// It is for the wire, at this offset of this window.
    ByAdapter(Offer, usize, OneSided),
}

impl Attachments {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    #[inline(always)]
    fn find(&mut self, peer: Peer, key: RemoteKey) -> Option<&mut Attachment> {
        let recent = self.table.get(self.recent);
        if !recent.is_some_and(|it| it.peer == peer && it.terms.key == key) {
            self.recent = *self.places.get(&(peer, key))?;
        }
        self.table.get_mut(self.recent)
    }

    /// Carries out an operation of `len` bytes, unless it needs `peer` to serve it. An atomic does
    /// if it is not `in_turn`, since an earlier one may be on its way there.
    pub(crate) fn try_direct(
        &mut self,
        peer: Peer,
        (action, source, len): (&mut Action, &mut Gather, usize),
        in_turn: bool,
    ) -> Option<Direct> {
        let (key, offset, needs) = match *action {
            Action::Write { key, offset, data: None } => (key, offset, Access::WRITE),
            Action::Read { key, offset, .. } => (key, offset, Access::READ),
            Action::Atomic { key, offset, op, ref fetch, .. } => {
                (key, offset, needed_for(op, fetch.is_some()))
            }
            _ => return None,
        };
        let Attachment { terms, route, .. } = self.find(peer, key)?;
        match *action {
            Action::Atomic { scalar, .. } if !is_lock_free(scalar, offset) => {
                let text = "an atomic on a window takes elements of up to 64 bits, at an offset \
                            that is a multiple of their size";
                return Some(Direct::Ended(Err(Error::invalid(text))));
            }
            Action::Atomic { .. } if !in_turn => return None,
            _ => {}
        }
        match route {
            Route::Mapped(pages) => {
                let done = pages.access(offset, len, needs, |pages, memory| {
                    transfer(pages, memory, action, source)
                });
                Some(Direct::Ended(done.or_else(Status::outcome)))
            }
            // The owner knows best why an access is refused: it may have freed the window.
            Route::Adapter(window) if len > 0 && terms.check(offset, len, needs).is_ok() => {
                let local = match action {
                    Action::Write { .. } => OneSided::Write(source.contiguous()?),
                    Action::Read { into, .. } if into.front().len() == len => {
                        OneSided::Read(into.front())
                    }
                    _ => return None,
                };
                Some(Direct::ByAdapter(*window, offset, local))
            }
            _ => None,
        }
    }

    /// The same for a list of ranges.
    pub(crate) fn try_list(&mut self, peer: Peer, list: &ListAccess) -> Option<Direct> {
        let attachment = self.find(peer, list.key).filter(|_| list.data.is_none())?;
        let (Route::Mapped(pages), (offset, len, needs)) = (&mut attachment.route, list.claim())
        else {
            return None;
        };
        let done = pages.access(offset, len, needs, |_, memory| {
            list.copy(memory);
            fence(SeqCst);
        });
        Some(Direct::Ended(done.or_else(Status::outcome)))
    }
}

impl Pages {
    /// Runs `act` on a range, if the window is live before and after, and allows that.
    #[inline(always)]
    fn access(
        &mut self,
        offset: usize,
        len: usize,
        needs: Access,
        act: impl FnOnce(&Self, SpanMut),
    ) -> Result<(), Status> {
        if !self.is_live() {
            return Err(Status::UnknownKey);
        }
        self.terms().check(offset, len, needs)?;
        let memory = self.span().skip(offset).take(len);
        act(self, memory);
        if self.is_live() { Ok(()) } else { Err(Status::UnknownKey) }
    }
}

#[inline(always)]
fn needed_for(op: AtomicOp, fetches: bool) -> Access {
    match (op, fetches) {
        (AtomicOp::Read, _) => Access::READ,
        (_, true) => Access::READ_WRITE,
        (_, false) => Access::WRITE,
    }
}

/// Moves all the data of a valid operation between its own memory and `memory`.
fn transfer(pages: &Pages, memory: SpanMut, action: &mut Action, source: &mut Gather) {
    match action {
        Action::Read { into, .. } => into.write(memory.view()),
        Action::Atomic { offset, op, scalar, compare, fetch, .. } => {
            let [mut operands, mut comparands, mut old] = [[0; ATOMIC_PIECE]; 3];
            for done in (0..memory.len()).step_by(ATOMIC_PIECE) {
                let old = &mut old[..ATOMIC_PIECE.min(memory.len() - done)];
                let arguments = [next(source, &mut operands), next(compare, &mut comparands)];
                pages.apply((*op, *scalar), *offset + done, arguments, old);
                fetch.iter_mut().for_each(|into| into.write(View::from(&*old)));
            }
        }
        _ => _ = source.parts().fold(memory, |rest, part| rest.skip(rest.fill_from(part))),
    }
    fence(SeqCst);
}

/// Moves as much of `from` as fits to `room`.
fn next<'a>(from: &mut Gather, room: &'a mut [u8]) -> &'a [u8] {
    let mut len = 0;
    while len < room.len() && from.len() > 0 {
        let copied = from.front().copy_to(&mut room[len..]);
        from.advance(copied);
        len += copied;
    }
    &room[..len]
}

/// The calls that end in `_mapped` are the short path of a blocking access. They return `false`
/// for anything but a success, and the general path then finds out why.
#[doc(hidden)]
impl Engine {
    /// Has accesses to a window of `peer` take `route`, until it is detached as often.
    pub fn attach_window(&mut self, peer: Peer, terms: Terms, route: Route) {
        if let Some(known) = self.attachments.find(peer, terms.key) {
            *known = Attachment { peer, terms, route, holders: known.holders + 1 };
            return;
        }
        let Attachments { table, places, .. } = &mut self.attachments;
        places.insert((peer, terms.key), table.len());
        table.push(Attachment { peer, terms, route, holders: 1 });
    }

    pub fn detach_window(&mut self, peer: Peer, key: RemoteKey) {
        let Some(attachment) = self.attachments.find(peer, key) else { return };
        attachment.holders -= 1;
        if attachment.holders == 0 {
            let Attachments { table, places, recent } = &mut self.attachments;
            places.remove(&(peer, key));
            table.swap_remove(*recent);
            places.extend(table.get(*recent).map(|moved| ((moved.peer, moved.terms.key), *recent)));
        }
    }

    #[inline(always)]
    pub fn has_attachments(&self) -> bool {
        !self.attachments.is_empty()
    }

    #[inline(always)]
    pub fn write_mapped(&mut self, at: Place, data: &[u8]) -> bool {
        self.access_mapped(
            at,
            data.len(),
            Access::WRITE,
            #[inline(always)]
            |_, memory| {
                memory.fill_from(data.into());
                // A write completes when every other core can see it.
                fence(SeqCst);
            },
        )
    }

    #[inline(always)]
    pub fn read_mapped(&mut self, at: Place, into: &mut [u8]) -> bool {
        self.access_mapped(
            at,
            into.len(),
            Access::READ,
            #[inline(always)]
            |_, memory| {
                memory.view().copy_to(into);
                fence(Acquire);
            },
        )
    }

    /// For a valid atomic that fetches one element.
    #[inline(always)]
    pub fn fetch_mapped(
        &mut self,
        at: Place,
        (op, scalar): (AtomicOp, Scalar),
        arguments: [&[u8]; 2],
        old: &mut [u8],
    ) -> bool {
        let link = self.link_of(at.peer).and_then(|id| self.links.get(id));
        is_lock_free(scalar, at.offset)
            && link.is_some_and(|link| !link.has_atomics())
            && self.access_mapped(
                at,
                old.len(),
                needed_for(op, true),
                #[inline(always)]
                |pages, _| {
                    pages.apply((op, scalar), at.offset, arguments, old);
                },
            )
    }

    #[inline(always)]
    fn access_mapped(
        &mut self,
        at: Place,
        len: usize,
        needs: Access,
        act: impl FnOnce(&Pages, SpanMut),
    ) -> bool {
        let link = self.peers.link_of(at.peer).and_then(|id| self.links.get_mut(id));
        let Some(link) = link.filter(|link| link.is_open() && link.endpoint == at.endpoint) else {
            return false;
        };
        let Some(Attachment { route: Route::Mapped(pages), .. }) =
            self.attachments.find(at.peer, at.key)
        else {
            return false;
        };
        if pages.access(at.offset, len, needs, act).is_err() {
            return false;
        }
        link.traffic().count_sent(len);
        let counted = if needs == Access::WRITE { Counted::Write } else { Counted::Read };
        self.count(at.endpoint, counted, true);
        true
    }
}
