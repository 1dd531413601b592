//! The short path for a backlog of tiny messages, whose state is looked up once.

use tagwire_tag_match::Envelope;
use tagwire_transport::{Header, LinkId, Run, SpanMut};

use crate::completion::Queue;
use crate::credit::Credit;
use crate::matching::TakePlain;
use crate::wire::{flag, kind};
use crate::{Channel, Completion, Detail, Engine, INJECT_SIZE, Peer, QueueId, Report, Tag, When};

/// The most messages in one run, for which the completion queue makes room at once.
const MAX_RUN: usize = 64;
/// The most that are looked up together when they come out of order.
const MAX_PREVIEW: usize = 32;

impl Engine {
    /// Takes the tiny messages of a run, for as long as they report to the oldest receive's queue.
    #[inline]
    pub(crate) fn take_run(&mut self, id: LinkId, first: Header, run: &mut impl Run) {
        let (kind::SHORT, Some(link), Some(channel)) =
            (first.kind, self.links.get_mut(id), Channel::parse(first.short))
        else {
            return;
        };
        let Some(at) = self.endpoints.get_mut(link.endpoint) else { return };
        let first_envelope = Envelope { source: link.peer, tag: Tag(first.word) };
        let oldest = at.matching.plain(channel).oldest(first_envelope);
        if !matches!(oldest, Some((_, true))) && at.matching.is_unexpected(channel, first_envelope)
        {
            return self.keep_run(id, first, channel, run);
        }
        let Some((report, is_in_order)) = oldest else { return };
        let mut posted = at.matching.plain(channel);
        let Some(queue) = self.queues.get_mut(report.queue) else { return };
        let mut most = link.window.envelopes().min(MAX_RUN);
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
        let cost = Credit::envelopes(messages);
        if messages > 0
            && let Some(is_low) = link.count_taken(at, messages, bytes, cost)
        {
            self.follow_up(id, channel, messages, is_low);
        }
    }

    /// Queues the tiny messages of a run for as long as they are unexpected, as the first is.
    #[inline(never)]
    fn keep_run(&mut self, id: LinkId, first: Header, channel: Channel, run: &mut impl Run) {
        let link = &self.links[id];
        let (at, most) = (&mut self.endpoints[link.endpoint], link.window.envelopes().min(MAX_RUN));
        let (has_data, mut unexpected) = (first.flags & flag::DATA != 0, first.word);
        let (mut messages, mut bytes) = (0, 0);
        run.take_while(
            #[inline(always)]
            |tag, mut payload| {
                let data = if has_data { payload.read::<u64>() } else { None };
                let (len, envelope) =
                    (payload.len(), Envelope { source: link.peer, tag: Tag(tag) });
                if data.is_some() != has_data
                    || len > INJECT_SIZE
                    || messages == most
                    || tag != unexpected && !at.matching.is_unexpected(channel, envelope)
                    || !at.keep_whole(channel, envelope, data, payload)
                {
                    return false;
                }
                (unexpected, messages, bytes) = (tag, messages + 1, bytes + len);
                true
            },
        );
        if messages > 0 {
            self.count_kept(id, messages, bytes, Credit::envelopes(messages));
        }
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
    fn take<const HAS_DATA: bool, R: TakePlain>(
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
                let fits = |into: SpanMut, report: &Report| {
                    into.len() >= len && report.queue == queue_id && report.when != When::Failed
                };
                let Some((into, report)) = receives.take(Envelope { source, tag }, fits) else {
                    return false;
                };
                into.fill_from(payload);
                let detail = Detail::received(&report, channel, tag, len, data);
                batch.push(Completion { source: Some(source), detail });
                bytes += len;
                true
            },
        );
        (batch.filled(), bytes)
    }
}
