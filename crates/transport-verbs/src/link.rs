//! One connection to a peer.

use std::io;

use tagwire_transport::internal::take_frame;
use tagwire_transport::{Frame, Header, Lifeline, LinkError, LinkId, Pace, Sent, Sink};

use crate::adapter::Adapter;
use crate::outbox::Outbox;
use crate::reader::{Reader, Reads};
use crate::sys::Path;
use crate::wire::Control;

/// What one end of a link has done since it began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Frames accepted for sending.
    pub frames_sent: u64,
    /// Work requests posted: messages, credit updates, probes, reads and window binds. The buffers
    /// of the shared receive queue are not counted.
    pub work_requests: u64,
    /// Calls that posted them.
    pub doorbells: u64,
    /// Offers made.
    pub offers: u64,
    /// Pulls and accesses to windows started.
    pub pulls: u64,
    /// Registrations of memory that was not pinned: one for an offer, and one for each piece of
    /// a pull.
    pub registrations: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum State {
    SettingUp,
    Running,
    /// It sends nothing, and ends once the receive queue has been swept so many times.
    Ending(LinkError, u64),
    Ended,
}

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) outbox: Outbox,
    pub(crate) reader: Reader,
    pub(crate) state: State,
    pub(crate) path: Option<Path>,
    pub(crate) lifeline: Option<Lifeline>,
    /// Messages that came before the start. The window bounds them.
    pub(crate) early: Vec<Vec<u8>>,
    /// Whether what the peer sends can no longer be believed.
    pub(crate) garbled: bool,
    /// Whether the link is in the transport's list of those that need attention,
    pub(crate) is_listed: bool,
    /// and in that of those that refused a frame.
    pub(crate) has_refused: bool,
    /// The length of that frame's body, until a frame is accepted.
    pub(crate) refused_len: Option<usize>,
    /// Without what the outbox and the reader count.
    pub(crate) counters: Counters,
    /// Whether it starts without a pair for reads.
    pub(crate) rests: bool,
}

impl Link {
    pub(crate) fn new(outbox: Outbox, reader: Reader) -> Self {
        Self {
            outbox,
            reader,
            state: State::SettingUp,
            path: None,
            lifeline: None,
            early: Vec::new(),
            garbled: false,
            is_listed: false,
            has_refused: false,
            refused_len: None,
            counters: Counters::default(),
            rests: false,
        }
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.state, State::Running)
    }

    #[inline]
    pub(crate) fn send(
        &mut self,
        frame: &Frame<'_>,
        pace: Pace,
        adapter: &mut Adapter,
    ) -> io::Result<Sent> {
        let (outbox, sends) = (&mut self.outbox, &mut adapter.sends);
        if !outbox.stage(frame, sends) {
            outbox.post(sends)?;
            if !outbox.stage(frame, sends) {
                return Ok(Sent::Full);
            }
        }
        self.counters.frames_sent += 1;
        self.refused_len = None;
        if pace == Pace::Now {
            outbox.post(sends)?;
            if outbox.is_empty() {
                return Ok(Sent::Gone);
            }
        }
        outbox.count_last();
        Ok(Sent::Queued)
    }

    /// Posts whatever can be posted.
    #[inline]
    pub(crate) fn post(&mut self, adapter: &mut Adapter) -> io::Result<()> {
        self.reader.post(&mut adapter.reads);
        self.outbox.post(&mut adapter.sends)?;
        while let Some(control) = self.reader.controls.front()
            && self.outbox.stage(&Frame::new(control.encode(), &[]), &mut adapter.sends)
        {
            self.reader.controls.pop_front();
            self.outbox.post(&mut adapter.sends)?;
        }
        Ok(())
    }

    /// Whether [`Link::post`] has something to do that does not wait for the peer.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.is_running()
            && (self.outbox.has_work()
                || self.reader.has_work()
                || !self.reader.controls.is_empty() && self.outbox.has_credit())
    }

    /// Whether the sink is due a call.
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        match self.state {
            State::Running => self.outbox.departed > 0 || !self.early.is_empty(),
            State::Ending(..) => true,
            State::SettingUp | State::Ended => false,
        }
    }

    /// Hands over the frames of a message. Returns whether it was well formed.
    #[inline]
    pub(crate) fn deliver<S: Sink>(
        &mut self,
        id: LinkId,
        mut message: &[u8],
        reads: &mut Reads,
        sink: &mut S,
    ) -> bool {
        while !message.is_empty() {
            let Some((header, body)) = take_frame(&mut message) else { return false };
            if header.kind < Header::FIRST_PRIVATE_KIND {
                sink.frame(id, header, body.into(), 0);
            } else if !Control::decode(header).is_some_and(|word| self.reader.obey(word, reads)) {
                return false;
            }
        }
        true
    }

    /// Like [`Link::deliver`], for the messages that came before the start.
    #[cold]
    pub(crate) fn deliver_early<S: Sink>(
        &mut self,
        id: LinkId,
        reads: &mut Reads,
        sink: &mut S,
    ) -> bool {
        std::mem::take(&mut self.early).iter().all(|message| self.deliver(id, message, reads, sink))
    }

    pub(crate) fn totals(&self) -> Counters {
        Counters {
            work_requests: self.counters.work_requests
                + self.outbox.requests
                + self.reader.requests,
            doorbells: self.counters.doorbells + self.outbox.doorbells + self.reader.doorbells,
            registrations: self.counters.registrations + self.reader.registrations,
            ..self.counters
        }
    }
}

/// The links, by number, and which of them need attention.
#[derive(Debug, Default)]
pub(crate) struct Links {
    slots: Vec<Option<Box<Link>>>,
    pub(crate) count: usize,
    pub(crate) listed: Vec<LinkId>,
    pub(crate) refusing: Vec<LinkId>,
}

impl Links {
    #[inline]
    pub(crate) fn get(&self, id: LinkId) -> Option<&Link> {
        self.slots.get(id.index())?.as_deref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.slots.get_mut(id.index())?.as_deref_mut()
    }

    pub(crate) fn ids(&self) -> Vec<LinkId> {
        (0..self.slots.len() as u32).map(LinkId).filter(|&id| self.get(id).is_some()).collect()
    }

    pub(crate) fn with_pair(&self, number: u32) -> Option<LinkId> {
        let owns = |link: &Link| link.outbox.pair.id.number == number;
        (0..self.slots.len() as u32).map(LinkId).find(|&id| self.get(id).is_some_and(owns))
    }

    /// `id` must be free.
    pub(crate) fn insert(&mut self, id: LinkId, link: Link) {
        self.slots.resize_with(self.slots.len().max(id.index() + 1), || None);
        self.slots[id.index()] = Some(Box::new(link));
        self.count += 1;
    }

    pub(crate) fn remove(&mut self, id: LinkId) -> Option<Box<Link>> {
        let link = self.slots.get_mut(id.index())?.take()?;
        self.count -= 1;
        self.listed.retain(|&other| other != id);
        self.refusing.retain(|&other| other != id);
        Some(link)
    }

    /// Lists the link if it needs attention.
    #[inline]
    pub(crate) fn review(&mut self, id: LinkId) {
        if let Some(link) = self.get_mut(id)
            && !link.is_listed
            && (link.has_work() || link.has_news())
        {
            link.is_listed = true;
            self.listed.push(id);
        }
    }

    #[cold]
    pub(crate) fn note_refusal(&mut self, id: LinkId, len: usize) {
        let Some(link) = self.get_mut(id) else { return };
        link.refused_len = Some(len);
        if !std::mem::replace(&mut link.has_refused, true) {
            self.refusing.push(id);
        }
    }

    /// Whether a link that refused a frame would now take it. Says so once.
    pub(crate) fn take_room_news(&mut self, adapter: &Adapter) -> bool {
        let mut news = false;
        self.refusing.retain(|id| {
            let Some(link) = &mut self.slots[id.index()] else { return false };
            let has_room = |len: &mut usize| link.outbox.has_room(*len, &adapter.sends);
            news |= link.refused_len.take_if(has_room).is_some();
            link.has_refused = link.refused_len.is_some();
            link.has_refused
        });
        news
    }
}
