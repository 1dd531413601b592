//! A sink that checks every call against the contract.

use std::collections::VecDeque;

use super::buffer::{holds_only, lend, scribble};
use crate::{Header, LinkError, LinkId, PullId, Sink, SpanMut, View};

const GUARD: usize = 64;
const GUARD_BYTE: u8 = 0xa5;

/// What the sink answers when it is asked for a place.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Placing {
    #[default]
    Nowhere,
    Exact,
    Shorter,
    Longer,
}

/// What one link has reported.
#[derive(Debug, Default)]
pub(super) struct Record {
    pub(super) frames: VecDeque<(Header, Vec<u8>)>,
    pub(super) queued: usize,
    pub(super) departed: usize,
    pub(super) pulled: Vec<(PullId, bool)>,
    pub(super) ended: Option<LinkError>,
    pub(super) closed: bool,
    unfinished: Option<(Header, Vec<u8>)>,
    missing: usize,
}

#[derive(Debug, Default)]
pub(super) struct Recorder {
    pub(super) links: Vec<Record>,
    pub(super) placing: Placing,
    pub(super) reports: usize,
    landing: Option<SpanMut>,
    /// The link and the length of the place that was named last, while it is good.
    named: Option<(LinkId, usize)>,
}

impl Recorder {
    pub(super) fn end_progress_call(&mut self) {
        self.named = None;
    }

    fn report(&mut self, link: LinkId) -> &mut Record {
        self.reports += 1;
        self.named = None;
        self.live(link)
    }

    fn live(&mut self, link: LinkId) -> &mut Record {
        let record = &mut self.links[link.index()];
        assert!(!record.closed && record.ended.is_none(), "a report after {link:?} ended");
        record
    }
}

impl Record {
    fn extend(&mut self, bytes: View<'_>) {
        let (_, body) = self.unfinished.as_mut().expect("bytes came outside a frame");
        self.missing = self.missing.checked_sub(bytes.len()).expect("more than was missing");
        bytes.append_to(body);
        if self.missing == 0 {
            self.frames.extend(self.unfinished.take());
        }
    }
}

impl Sink for Recorder {
    fn frame(&mut self, link: LinkId, header: Header, body: View<'_>, missing: usize) {
        let record = self.report(link);
        assert!(record.unfinished.is_none(), "a frame began inside another");
        assert!(missing == 0 || body.len() >= Header::WHOLE_BODY, "a frame began too short");
        record.missing = body.len() + missing;
        record.unfinished = Some((header, Vec::with_capacity(record.missing)));
        record.extend(body);
    }

    fn more(&mut self, link: LinkId, bytes: View<'_>) {
        self.report(link).extend(bytes);
    }

    fn place(&mut self, link: LinkId) -> Option<SpanMut> {
        let missing = self.live(link).missing;
        assert!(missing > 0, "a place was asked for outside a frame");
        let len = match self.placing {
            Placing::Nowhere => return None,
            Placing::Exact => missing,
            Placing::Shorter => missing / 3 + 1,
            Placing::Longer => missing + GUARD,
        };
        if self.landing.is_none_or(|landing| landing.len() < len + GUARD) {
            self.landing = Some(lend(&vec![0; (len + GUARD).next_power_of_two()]));
        }
        let landing = self.landing?;
        scribble(landing.skip(len.min(missing)).take(GUARD), GUARD_BYTE);
        self.named = Some((link, len.min(missing)));
        Some(landing.take(len))
    }

    fn placed(&mut self, link: LinkId, count: usize) {
        let (named, len) = self.named.expect("bytes were placed without a good place");
        assert!(named == link && count <= len, "bytes were placed beyond the place");
        let landing = self.landing.expect("a place was named").view();
        assert!(holds_only(landing.skip(len).take(GUARD), GUARD_BYTE), "the place was overrun");
        self.report(link).extend(landing.take(count));
    }

    fn departed(&mut self, link: LinkId, count: usize) {
        let record = self.report(link);
        record.departed += count;
        assert!(record.departed <= record.queued, "more frames departed than were queued");
    }

    fn pulled(&mut self, link: LinkId, id: PullId, complete: bool) {
        self.report(link).pulled.push((id, complete));
    }

    fn ended(&mut self, link: LinkId, error: LinkError) {
        self.report(link).ended = Some(error);
    }
}
