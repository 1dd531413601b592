//! A ready-made sink, for programs that use a transport by itself.

use std::collections::{HashMap, VecDeque};

use crate::{Header, LinkError, LinkId, PullId, Sink, View};

/// A frame that has arrived in full.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The link that it came on.
    pub link: LinkId,
    /// Its header.
    pub header: Header,
    /// A copy of its body.
    pub body: Vec<u8>,
}

/// A [`Sink`] that keeps a copy of everything. It allocates for each frame and has no limit, so
/// it suits examples and tests.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Inbox {
    /// Whole frames, oldest first.
    pub frames: VecDeque<Delivery>,
    /// How many queued frames have departed, on all links.
    pub departed: usize,
    /// The pulls that ended, and whether each was complete.
    pub pulled: Vec<(LinkId, PullId, bool)>,
    /// The links that ended, and why.
    pub ended: Vec<(LinkId, LinkError)>,
    unfinished: HashMap<LinkId, (Delivery, usize)>,
}

impl Inbox {
    fn keep(&mut self, frame: Delivery, missing: usize) {
        if missing == 0 {
            self.frames.push_back(frame);
        } else {
            self.unfinished.insert(frame.link, (frame, missing));
        }
    }
}

impl Sink for Inbox {
    fn frame(&mut self, link: LinkId, header: Header, body: View<'_>, missing: usize) {
        self.keep(Delivery { link, header, body: body.to_vec() }, missing);
    }

    fn more(&mut self, link: LinkId, bytes: View<'_>) {
        if let Some((mut frame, missing)) = self.unfinished.remove(&link) {
            bytes.append_to(&mut frame.body);
            self.keep(frame, missing.saturating_sub(bytes.len()));
        }
    }

    fn departed(&mut self, _link: LinkId, count: usize) {
        self.departed += count;
    }

    fn pulled(&mut self, link: LinkId, id: PullId, complete: bool) {
        self.pulled.push((link, id, complete));
    }

    fn ended(&mut self, link: LinkId, error: LinkError) {
        self.unfinished.remove(&link);
        self.ended.push((link, error));
    }
}
