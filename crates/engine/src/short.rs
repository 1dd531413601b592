//! The short paths of a receiver: whole messages that fit plain receives.

use tagwire_tag_match::Envelope;
use tagwire_transport::{Header, LinkId, Run, View};

use crate::budget::Credit;
use crate::completion::Queue;
use crate::engine::Endpoint;
use crate::frames::{INJECT_SIZE, flag, kind};
use crate::link::Link;
use crate::receive::PostedRecv;
use crate::{Channel, Completion, Counted, Detail, Engine, OpKind, Peer, QueueId, Tag, When};

/// The most messages in one run, for which the completion queue makes room at once.
const MAX_RUN: usize = 64;
/// The most that are looked up together when they come out of order.
const MAX_PREVIEW: usize = 32;

impl Engine {
    /// Takes one message, or changes nothing and returns false. If `EASY`, it takes only a tiny
    /// message for the oldest receive, which needs no call.
    #[inline(always)]
    pub(crate) fn take_one<const EASY: bool>(
        &mut self,
        id: LinkId,
        header: Header,
        mut payload: View<'_>,
    ) -> bool {
        if EASY && payload.len() > INJECT_SIZE {
            return false;
        }
        let (Some(link), Some(channel)) = (self.links.get_mut(id), Channel::parse(header.short))
        else {
            return false;
        };
        let has_data = header.flags & flag::DATA != 0;
        let data = if has_data { payload.read::<u64>() } else { None };
        let (len, cost) = (payload.len(), Credit::for_message(payload.len()));
        // A failing link has been granted nothing.
        if data.is_some() != has_data || !link.window.granted.covers(cost) {
            return false;
        }
        let Some(at) = self.endpoints.get_mut(link.endpoint) else { return false };
        let envelope = Envelope { source: link.peer, tag: Tag(header.word) };
        let fits =
            |recv: &PostedRecv| matches!(recv, PostedRecv::Plain { into, .. } if into.len() >= len);
        let posted = &mut at.channels[channel as usize].posted;
        let taken = if EASY {
            posted.take_oldest_if(envelope, fits)
        } else {
            posted.take_if(envelope, fits).and_then(Result::ok)
        };
        let Some(PostedRecv::Plain { into, report }) = taken else { return false };
        let is_plain = link.count_taken(at, 1, len, cost);
        into.fill_from(payload);
        let detail =
            Detail::new(&report, OpKind::Recv, len).of_message(channel, envelope.tag, data);
        self.queues.succeed(&report, Some(envelope.source), detail);
        if !is_plain {
            self.follow_up(id, channel, 1);
        }
        true
    }

    /// What is seldom due after `messages` were taken: counting them, and granting more credit.
    #[cold]
    #[inline(never)]
    fn follow_up(&mut self, id: LinkId, channel: Channel, messages: usize) {
        let link = &self.links[id];
        if let Some(counter) = self.endpoints[link.endpoint].counters[Counted::Recv as usize]
            && channel != Channel::Private
        {
            self.counters.count_successes(counter, messages);
        }
        if !link.window.granted.covers(link.window.low) {
            self.widen(id, 0);
        }
    }

    /// Takes the tiny messages of a run, for as long as they report to the oldest receive's queue.
    #[inline]
    pub(crate) fn take_run(&mut self, id: LinkId, first: Header, run: &mut impl Run) {
        let (kind::SHORT, Some(link), Some(channel)) =
            (first.kind, self.links.get_mut(id), Channel::parse(first.short))
        else {
            return;
        };
        let Some(at) = self.endpoints.get_mut(link.endpoint) else { return };
        let posted = &mut at.channels[channel as usize].posted;
        let Some((_, pattern, PostedRecv::Plain { report, .. })) = posted.iter().next() else {
            return;
        };
        let Some(queue) = self.queues.0.get_mut(report.queue) else { return };
        let is_in_order = pattern.matches(&Envelope { source: link.peer, tag: Tag(first.word) })
            && posted.is_in_order();
        let mut most = link.window.granted.envelopes.min(MAX_RUN);
        if !is_in_order {
            let (mut tags, mut seen) = ([Tag(0); MAX_PREVIEW], 0);
            run.preview(MAX_PREVIEW, |word| {
                tags[seen % MAX_PREVIEW] = Tag(word);
                seen += 1;
            });
            posted.warm(tags.iter().take(seen).map(|&tag| Envelope { source: link.peer, tag }));
            most = most.min(seen);
        }
        let like = Alike { source: link.peer, channel, queue: report.queue, most };
        let (messages, bytes) = match (first.flags & flag::DATA != 0, is_in_order) {
            (false, true) => like.take::<false, _>(run, queue, || posted.in_order()),
            (true, true) => like.take::<true, _>(run, queue, || posted.in_order()),
            (false, false) => like.take::<false, _>(run, queue, || posted),
            (true, false) => like.take::<true, _>(run, queue, || posted),
        };
        let cost = Credit { envelopes: messages, bytes: 0 };
        if messages > 0 && !link.count_taken(at, messages, bytes, cost) {
            self.follow_up(id, channel, messages);
        }
    }
}

impl Link {
    /// Accounts for messages that have found their receives. Unless it returns true, they need
    /// [`Engine::follow_up`].
    #[inline(always)]
    fn count_taken(&mut self, at: &mut Endpoint, count: usize, bytes: usize, cost: Credit) -> bool {
        self.traffic.count_received(count, bytes);
        self.window.granted -= cost;
        at.budget.granted -= cost;
        at.counters[Counted::Recv as usize].is_none() && self.window.granted.covers(self.window.low)
    }
}

/// What the messages of a run have in common.
#[derive(Clone, Copy)]
struct Alike {
    source: Peer,
    channel: Channel,
    queue: QueueId,
    most: usize,
}

impl Alike {
    /// Returns how many messages and bytes it took. The loop makes no call and has a function to
    /// itself, so that its state stays in registers.
    #[inline(never)]
    fn take<const HAS_DATA: bool, R: Receives>(
        self,
        run: &mut impl Run,
        queue: &mut Queue,
        receives: impl FnOnce() -> R,
    ) -> (usize, usize) {
        let Self { source, channel, queue: queue_id, most } = self;
        let (mut receives, mut batch, mut bytes) = (receives(), queue.batch(most), 0);
        run.take_while(
            #[inline(always)]
            |tag, mut payload| {
                let data = if HAS_DATA { payload.read::<u64>() } else { None };
                let (len, tag) = (payload.len(), Tag(tag));
                if data.is_some() != HAS_DATA || len > INJECT_SIZE || batch.is_full() {
                    return false;
                }
                let fits = |recv: &PostedRecv| {
                    matches!(recv, PostedRecv::Plain { into, report }
                        if into.len() >= len && report.queue == queue_id && report.when != When::Failed)
                };
                let Some(PostedRecv::Plain { into, report }) =
                    receives.take_if(Envelope { source, tag }, fits)
                else {
                    return false;
                };
                into.fill_from(payload);
                let detail = Detail::new(&report, OpKind::Recv, len).of_message(channel, tag, data);
                batch.push(Completion { source: Some(source), detail });
                bytes += len;
                true
            },
        );
        (batch.filled(), bytes)
    }
}

/// A way to find the receives of a run.
trait Receives {
    fn take_if(
        &mut self,
        envelope: Envelope<Peer>,
        agree: impl FnOnce(&PostedRecv) -> bool,
    ) -> Option<PostedRecv>;
}

impl Receives for tagwire_tag_match::InOrder<'_, Peer, PostedRecv> {
    #[inline(always)]
    fn take_if(
        &mut self,
        envelope: Envelope<Peer>,
        agree: impl FnOnce(&PostedRecv) -> bool,
    ) -> Option<PostedRecv> {
        Self::take_if(self, envelope, agree)
    }
}

impl Receives for &mut tagwire_tag_match::Posted<Peer, PostedRecv> {
    #[inline(always)]
    fn take_if(
        &mut self,
        envelope: Envelope<Peer>,
        agree: impl FnOnce(&PostedRecv) -> bool,
    ) -> Option<PostedRecv> {
        (**self).take_if(envelope, agree)?.ok()
    }
}
