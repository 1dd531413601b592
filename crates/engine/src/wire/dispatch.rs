//! Frames from peers: checked, then passed on. Nothing in them is trusted.

use tagwire_transport::{Header, LinkError, LinkId, PullId, Run, Sink, SpanMut, View, outlined};

use super::frames::{Features, Violation, kind};
use crate::{Engine, Error, ErrorKind};

const TOO_SHORT: Violation = Violation("a frame is too short for its kind");

/// A frame, or as much of it as has come.
#[derive(Clone, Copy)]
pub(crate) struct Arrived<'a> {
    pub(crate) link: LinkId,
    pub(crate) header: Header,
    pub(crate) body: View<'a>,
    pub(crate) missing: usize,
}

impl Arrived<'_> {
    pub(crate) fn has(&self, flag: u8) -> bool {
        self.header.flags & flag != 0
    }

    pub(crate) fn read<T: zerocopy::FromBytes>(&mut self) -> Result<T, Violation> {
        self.body.read().ok_or(TOO_SHORT)
    }

    /// The length of what has not been read.
    pub(crate) fn rest(&self) -> usize {
        self.body.len().saturating_add(self.missing)
    }
}

impl Sink for Engine {
    #[inline(always)]
    fn frame(&mut self, link: LinkId, header: Header, body: View<'_>, missing: usize) {
        let is_short = header.kind == kind::SHORT && missing == 0;
        if !(is_short && self.take_one::<true>(link, header, body)) {
            let words = header.to_words();
            outlined(move || {
                let header = Header::from_words(words);
                if !(is_short && self.take_one::<false>(link, header, body)) {
                    self.any_frame(Arrived { link, header, body, missing });
                }
            });
        }
    }

    #[inline]
    fn run(&mut self, link: LinkId, first: Header, run: &mut impl Run) {
        self.take_run(link, first, run);
    }

    fn more(&mut self, link: LinkId, bytes: View<'_>) {
        self.land_more(link, bytes);
    }

    fn place(&mut self, link: LinkId) -> Option<SpanMut> {
        self.place_for_more(link)
    }

    fn placed(&mut self, link: LinkId, count: usize) {
        self.count_placed(link, count);
    }

    fn departed(&mut self, link: LinkId, count: usize) {
        self.on_departed(link, count);
    }

    fn pulled(&mut self, _link: LinkId, id: PullId, complete: bool) {
        if !self.on_accessed(id, complete) {
            self.on_pulled(id, complete);
        }
    }

    fn ended(&mut self, link: LinkId, error: LinkError) {
        let error = match error {
            LinkError::Protocol(what) => protocol_error(what),
            LinkError::Ended => {
                let text = "it is gone without closing: it exited, was killed or aborted this link";
                Error::fixed(ErrorKind::PeerFailed, text)
            }
            other => Error::new(ErrorKind::PeerFailed, other),
        };
        self.fail_soon(link, error);
    }
}

impl Engine {
    #[inline(never)]
    fn any_frame(&mut self, frame: Arrived<'_>) {
        let Some(link) = self.links.get_mut(frame.link) else { return };
        link.arrivals.begin_frame();
        if !link.is_failing()
            && let Err(Violation(what)) = self.dispatch(frame)
        {
            self.fail_soon(frame.link, protocol_error(what));
        }
    }

    fn dispatch(&mut self, frame: Arrived<'_>) -> Result<(), Violation> {
        let link = &mut self.links[frame.link];
        if frame.header.kind == kind::HELLO && !link.is_greeted() && frame.header.short >= 1 {
            // A later version speaks this one to us.
            link.greet(Features(self.extensions.features.0 & frame.header.word));
            return Ok(());
        }
        match frame.header.kind {
            _ if !link.is_greeted() => Err(Violation("it did not begin with its protocol version")),
            kind::SHORT => self.on_short(frame),
            kind::LONG => self.on_long(frame),
            kind::WRITE => self.on_write(frame),
            kind::WRITE_RANGES => self.on_piece(frame),
            kind::REPLY => self.on_reply(frame),
            kind::DATA => self.on_data(frame),
            _ if frame.missing > 0 => Err(Violation("a frame is too long for its kind")),
            kind::READ => self.on_read(frame),
            kind::READ_RANGES => self.on_piece(frame),
            kind::ATOMIC => self.on_atomic(frame),
            kind::PING => self.on_ping(frame),
            kind::FETCH => self.on_fetch(frame),
            kind::RESULT | kind::DONE => self.on_answer(frame),
            kind::CANCEL | kind::WITHDRAW => self.on_second_thoughts(frame),
            kind::CREDIT | kind::WANT | kind::RECALL | kind::RETURN => {
                self.on_credit_frame(frame.link, frame.header)
            }
            kind::CLOSE => {
                let error =
                    Error::fixed(ErrorKind::PeerClosed, "it has closed its endpoint or this link");
                self.fail_soon(frame.link, error);
                Ok(())
            }
            _ => Err(Violation("a frame is of no known kind")),
        }
    }
}

fn protocol_error(what: impl std::fmt::Display) -> Error {
    let text = format!("it broke the protocol, so its link was closed: {what}");
    Error::new(ErrorKind::Protocol, text)
}
