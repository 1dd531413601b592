//! An endpoint's link to itself.

use std::collections::VecDeque;

use slab::Slab;
use zerocopy::IntoBytes;

use crate::window::Reach;
use crate::{
    Descriptor, Event, Frame, Greeting, Header, LinkId, Offer, Pace, PullId, Sent, SetupError,
    Sink, Sleep, Span, SpanMut, Transport, View,
};

const MAX_BODY: usize = 16 << 10;
const QUEUE_BYTES: usize = 256 << 10;
/// In the queue, each body follows its link, its length and its header.
const PREFIX: usize = 8 + size_of::<Header>();

/// A transport whose links lead back to the caller: the next progress call delivers what was sent,
/// on the same link. It needs no control socket and no watcher.
///
/// It queues up to 256 KiB in all. Bodies are at most 16 KiB; a pull is a single `memmove`.
#[derive(Debug, Default)]
pub struct Loopback {
    open: Vec<LinkId>,
    queue: Vec<u8>,
    offers: Slab<Slot>,
    offers_made: u64,
    pulled: VecDeque<(LinkId, PullId, bool)>,
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    link: LinkId,
    /// Tells this offer from earlier ones in the slot.
    serial: u64,
    source: Span,
}

impl Loopback {
    /// A transport without links, which has allocated nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts `link`, in place of the steps from greeting to start.
    pub fn open(&mut self, link: LinkId) {
        if !self.open.contains(&link) {
            self.open.push(link);
        }
    }

    #[inline]
    fn has_work(&self) -> bool {
        !self.queue.is_empty() || !self.pulled.is_empty()
    }

    fn take_offer(&mut self, link: LinkId, Offer([index, serial, _]): Offer) -> Option<Span> {
        self.offers
            .get(index as usize)
            .filter(|slot| (slot.link, slot.serial) == (link, serial))?;
        Some(self.offers.remove(index as usize).source)
    }
}

#[inline]
fn enqueue(queue: &mut Vec<u8>, link: LinkId, header: Header, body: [View<'_>; 2]) {
    let len = (body[0].len() + body[1].len()) as u64;
    let [first, second] = header.to_words();
    queue.extend_from_slice([u64::from(link.0) | len << 32, first, second].as_bytes());
    body[0].append_to(queue);
    body[1].append_to(queue);
}

#[inline]
fn queued(queue: &[u8]) -> impl Iterator<Item = (LinkId, Header, View<'_>)> {
    let mut rest = View::from(queue);
    std::iter::from_fn(move || {
        let ([link, len], header) = (rest.read::<[u32; 2]>()?, rest.read::<Header>()?);
        let body = rest.take(len as usize);
        rest = rest.skip(len as usize);
        Some((LinkId(link), header, body))
    })
}

fn no_peer() -> SetupError {
    SetupError::new("the loopback transport reaches no peer; start its links with `open`")
}

impl Transport for Loopback {
    fn greet(&mut self, _link: LinkId, _control: &Descriptor) -> Result<Greeting, SetupError> {
        Err(no_peer())
    }

    fn join(&mut self, _link: LinkId, _theirs: Greeting) -> Result<(), SetupError> {
        Err(no_peer())
    }

    fn start(&mut self, _link: LinkId, _control: Descriptor) -> Result<(), SetupError> {
        Err(no_peer())
    }

    #[inline]
    fn max_body(&self, _link: LinkId) -> usize {
        MAX_BODY
    }

    #[inline]
    fn send(&mut self, link: LinkId, frame: Frame<'_>, _pace: Pace) -> Sent {
        debug_assert!(frame.body_len() <= MAX_BODY);
        if self.queue.len() + PREFIX + frame.body_len() > QUEUE_BYTES || !self.open.contains(&link)
        {
            return Sent::Full;
        }
        enqueue(&mut self.queue, link, frame.header, [frame.bytes.into(), frame.lent]);
        Sent::Gone
    }

    #[inline]
    fn progress<S: Sink>(&mut self, sink: &mut S) -> bool {
        if !self.has_work() {
            return false;
        }
        for (link, header, body) in queued(&self.queue) {
            sink.frame(link, header, body, 0);
        }
        self.queue.clear();
        while let Some((link, id, complete)) = self.pulled.pop_front() {
            sink.pulled(link, id, complete);
        }
        true
    }

    fn ready(&mut self, _event: Event) {}

    #[inline]
    fn patience(&self) -> Option<u32> {
        (!self.open.is_empty()).then_some(1024)
    }

    fn arm(&mut self) -> Sleep {
        if self.has_work() { Sleep::Never } else { Sleep::UntilWoken }
    }

    fn is_settled(&mut self, link: LinkId) -> bool {
        queued(&self.queue).all(|(on, ..)| on != link)
    }

    fn close(&mut self, link: LinkId) {
        self.open.retain(|open| *open != link);
        self.pulled.retain(|(on, ..)| *on != link);
        self.offers.retain(|_, slot| slot.link != link);
        let queue = std::mem::take(&mut self.queue);
        for (on, header, body) in queued(&queue).filter(|(on, ..)| *on != link) {
            enqueue(&mut self.queue, on, header, [body, View::EMPTY]);
        }
    }

    fn offer(&mut self, link: LinkId, source: Span) -> Option<Offer> {
        if !self.open.contains(&link) {
            return None;
        }
        self.offers_made += 1;
        let index = self.offers.insert(Slot { link, serial: self.offers_made, source });
        Some(Offer([index as u64, self.offers_made, 0]))
    }

    fn revoke(&mut self, link: LinkId, offer: Offer) {
        self.take_offer(link, offer);
    }

    fn pull(&mut self, link: LinkId, id: PullId, offer: Offer, into: SpanMut) -> bool {
        let Some(source) = self.take_offer(link, offer) else { return false };
        self.pulled.push_back((link, id, into.fill_from(source) == into.len()));
        true
    }

    fn abandon(&mut self, link: LinkId, id: PullId) {
        self.pulled.retain(|(on, pull, _)| (*on, *pull) != (link, id));
    }

    fn reach(&self, _link: LinkId) -> Reach {
        Reach::Process(std::process::id() as i32)
    }
}
