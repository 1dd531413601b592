//! The short path for a backlog of short messages, whose state is looked up once.

use tagwire_tag_match::Envelope;
use tagwire_transport::{Header, LinkId, Run, SpanMut};

use crate::completion::Queue;
use crate::credit::{Credit, Window};
use crate::matching::TakePlain;
use crate::wire::{flag, kind};
use crate::{Channel, Completion, Detail, Engine, INJECT_SIZE, Peer, QueueId, Report, Tag, When};

/// The most messages in one run, for which the completion queue makes room at once.
const MAX_RUN: usize = 64;
/// The most that are looked up together when they come out of order.
const MAX_PREVIEW: usize = 32;

impl Engine {
    /// Takes the messages of a run, for as long as they report to the oldest receive's queue.
    #[inline]
    pub(crate) fn take_run<R: Run>(&mut self, id: LinkId, first: Header, run: &mut R) {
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
        let window = &link.window;
        let like = Alike { source: link.peer, channel, queue: report.queue, most, window };
        let tally @ Tally { messages, bytes, .. } =
            match (first.flags & flag::DATA != 0, is_in_order) {
                (false, true) => like.take::<false, _, _>(run, queue, || posted.in_order()),
                (true, true) => like.take::<true, _, _>(run, queue, || posted.in_order()),
                (false, false) => like.take::<false, _, _>(run, queue, || posted),
                (true, false) => like.take::<true, _, _>(run, queue, || posted),
            };
        let cost = tally.cost::<R>();
        if messages > 0
            && let Some(is_low) = link.count_taken(at, messages, bytes, cost)
        {
            self.follow_up(id, channel, messages, is_low);
        }
    }

    /// Queues the messages of a run for as long as they are unexpected, as the first is.
    #[inline(never)]
    fn keep_run<R: Run>(&mut self, id: LinkId, first: Header, channel: Channel, run: &mut R) {
        let link = &self.links[id];
        let (at, most) = (&mut self.endpoints[link.endpoint], link.window.envelopes().min(MAX_RUN));
        let (has_data, mut unexpected) = (first.flags & flag::DATA != 0, first.word);
        let mut tally = Tally::default();
        run.take_while(
            #[inline(always)]
            |tag, mut payload| {
                let data = if has_data { payload.read::<u64>() } else { None };
                let (len, envelope) =
                    (payload.len(), Envelope { source: link.peer, tag: Tag(tag) });
                if data.is_some() != has_data
                    || !tally.admits::<R>(len, &link.window)
                    || tally.messages == most
                    || tag != unexpected && !at.matching.is_unexpected(channel, envelope)
                    || !at.keep_whole(channel, envelope, data, payload)
                {
                    return false;
                }
                unexpected = tag;
                tally.add::<R>(len);
                true
            },
        );
        if tally.messages > 0 {
            self.count_kept(id, tally.messages, tally.bytes, tally.cost::<R>());
        }
    }
}

/// The messages that were taken from a run.
#[derive(Clone, Copy, Default)]
struct Tally {
    messages: usize,
    bytes: usize,
    /// Tiny messages cost only their envelopes, which are not counted here.
    cost: Credit,
}

impl Tally {
    /// Whether `window` has the bytes for one more. Its envelopes limit the run's length.
    #[inline(always)]
    fn admits<R: Run>(mut self, len: usize, window: &Window) -> bool {
        if R::IS_TINY {
            return len <= INJECT_SIZE;
        }
        self.add::<R>(len);
        window.covers(self.cost)
    }

    #[inline(always)]
    fn add<R: Run>(&mut self, len: usize) {
        self.bytes += len;
        self.messages += 1;
        if !R::IS_TINY {
            self.cost += Credit::for_message(len);
        }
    }

    #[inline(always)]
    fn cost<R: Run>(self) -> Credit {
        if R::IS_TINY { Credit::envelopes(self.messages) } else { self.cost }
    }
}

/// What the messages of a run have in common.
#[derive(Clone, Copy)]
struct Alike<'a> {
    source: Peer,
    channel: Channel,
    queue: QueueId,
    most: usize,
    window: &'a Window,
}

impl Alike<'_> {
    /// For tiny messages the loop makes no call. It has a function to itself, so that its state stays
    /// in registers.
    #[inline(never)]
    fn take<const HAS_DATA: bool, R: Run, P: TakePlain>(
        self,
        run: &mut R,
        queue: &mut Queue,
        receives: impl FnOnce() -> P,
    ) -> Tally {
        let Self { source, channel, queue: queue_id, most, window } = self;
        let (mut receives, mut batch) = (receives(), queue.batch(most));
        let mut tally = Tally::default();
        run.take_while(
            #[inline(always)]
            |tag, mut payload| {
                let data = if HAS_DATA { payload.read::<u64>() } else { None };
                let (len, tag) = (payload.len(), Tag(tag));
                if data.is_some() != HAS_DATA || !tally.admits::<R>(len, window) || batch.is_full()
                {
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
                tally.add::<R>(len);
                true
            },
        );
        Tally { messages: batch.filled(), ..tally }
    }
}
