//! One process's side of a case, and the steps that cases are made of.

use std::fmt;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::buffer::{LONGEST, mix, payload};
use super::recorder::{Record, Recorder};
use crate::{Frame, Header, LinkId, Pace, Sent, Standalone, Transport};

/// Far longer than any step takes, even on a loaded machine.
pub(super) const STUCK: Duration = Duration::from_secs(40);
pub(super) const MOMENT: Duration = Duration::from_millis(1);

/// What one process brings to a case.
pub struct End<'a, T> {
    pub(super) node: Standalone<T>,
    pub(super) sink: Recorder,
    /// Whether this is side 0.
    pub(super) leads: bool,
    /// Whether [`End::until`] sleeps on the poller, or only makes progress.
    pub(super) sleeps: bool,
    pub(super) offers: bool,
    pub(super) lifeline: Box<dyn FnMut() -> OwnedFd + 'a>,
    control: UnixStream,
}

impl<'a, T: Transport> End<'a, T> {
    /// Side 0 or 1 of a case. `control` leads to the other side, for the suite's own use. Each
    /// call of `lifeline` makes one more socket that is connected to the other side's.
    pub fn new(
        side: usize,
        node: Standalone<T>,
        control: UnixStream,
        lifeline: impl FnMut() -> OwnedFd + 'a,
    ) -> Self {
        assert!(side < 2, "a case has sides 0 and 1");
        let (sink, lifeline) = (Recorder::default(), Box::new(lifeline));
        Self { node, sink, leads: side == 0, sleeps: true, offers: false, lifeline, control }
    }

    /// Requires that the transport offers 1 MiB and more, and that honest pulls complete. Without
    /// this it may decline.
    #[must_use]
    pub fn offering(mut self) -> Self {
        self.offers = true;
        self
    }

    pub(super) fn transport(&mut self) -> &mut T {
        self.node.transport()
    }

    pub(super) fn record(&mut self, link: LinkId) -> &mut Record {
        &mut self.sink.links[link.index()]
    }

    /// The two sides number a link differently, as they do in real use.
    pub(super) fn open(&mut self, number: u32) -> LinkId {
        let link = LinkId(if self.leads { number } else { 2 * number + 1 });
        let socket = (self.lifeline)();
        self.node.connect(link, socket).expect("set a link up");
        let count = self.sink.links.len().max(link.index() + 1);
        self.sink.links.resize_with(count, Record::default);
        *self.record(link) = Record::default();
        assert!(self.transport().max_body(link) >= Header::WHOLE_BODY);
        assert!(self.transport().patience().is_some(), "no patience despite a link");
        link
    }

    pub(super) fn close(&mut self, link: LinkId) {
        self.transport().close(link);
        self.record(link).closed = true;
    }

    pub(super) fn settle(&mut self, link: LinkId) {
        self.poll_until("the link settles", |end| end.transport().is_settled(link));
    }

    pub(super) fn max_body(&mut self, link: LinkId) -> usize {
        self.transport().max_body(link).min(LONGEST)
    }

    pub(super) fn progress(&mut self) -> bool {
        let before = self.sink.reports;
        let busy = self.node.progress(&mut self.sink).expect("look at the poller");
        self.sink.end_progress_call();
        assert!(busy || self.sink.reports == before, "progress reported something, and denied it");
        busy
    }

    /// Makes progress until `done`, which must be something that wakes the poller.
    #[track_caller]
    pub(super) fn until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let (start, mut busy, mut idle_calls) = (Instant::now(), true, 0u32);
        while !done(self) {
            if !busy && self.sleeps {
                self.node.wait(Some(STUCK)).expect("wait on the poller");
            } else if !busy {
                idle_calls += 1;
                if idle_calls % 64 == 0 {
                    std::thread::sleep(Duration::from_micros(20));
                }
            }
            assert!(start.elapsed() < STUCK, "stuck, or never woken, waiting until {what}");
            busy = self.progress();
        }
    }

    /// Makes progress until `done`, which need not wake the poller.
    #[track_caller]
    pub(super) fn poll_until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !done(self) {
            assert!(start.elapsed() < STUCK, "stuck waiting until {what}");
            if self.progress() {
                continue;
            } else if self.sleeps {
                self.node.wait(Some(MOMENT)).expect("wait on the poller");
            } else {
                std::thread::sleep(MOMENT / 20);
            }
        }
    }

    pub(super) fn linger(&mut self) {
        let start = Instant::now();
        self.poll_until("time passes", |_| start.elapsed() > 30 * MOMENT);
    }

    pub(super) fn try_frame(&mut self, link: LinkId, frame: Frame<'_>, pace: Pace) -> Sent {
        let sent = self.transport().send(link, frame, pace);
        self.record(link).queued += usize::from(sent == Sent::Queued);
        sent
    }

    /// Tries to send frame `number`, whose header, pace and split follow from that number.
    pub(super) fn try_send(&mut self, link: LinkId, number: u64, len: usize) -> bool {
        let (body, dice) = (payload(number, len), mix(!number) as usize);
        let split = [0, len, len.min(24), (dice >> 8) % (len + 1)][dice % 4];
        let pace = if dice & 0x30 == 0 { Pace::Now } else { Pace::Gather };
        // The transport must not read `bytes` after the call.
        let mut bytes = body[..split].to_vec();
        let frame = Frame { header: header(number), bytes: &bytes, lent: body[split..].into() };
        let sent = self.try_frame(link, frame, pace);
        std::hint::black_box(&mut bytes[..]).fill(0);
        sent != Sent::Full
    }

    #[track_caller]
    pub(super) fn send(&mut self, link: LinkId, number: u64, len: usize) {
        self.until("there is room", |end| end.try_send(link, number, len));
    }

    #[track_caller]
    pub(super) fn expect(&mut self, link: LinkId, number: u64, len: usize) {
        self.until("a frame arrives", |end| {
            let record = end.record(link);
            !record.frames.is_empty() || record.ended.is_some()
        });
        let record = self.record(link);
        let Some((found, body)) = record.frames.pop_front() else {
            panic!("the link ended before frame {number}: {:?}", record.ended);
        };
        assert_eq!((found, body.len()), (header(number), len), "frame {number}");
        assert!(body == payload(number, len), "frame {number} of {len} bytes is corrupt");
    }

    #[track_caller]
    pub(super) fn all_depart(&mut self, link: LinkId) {
        self.until("every frame departs", |end| {
            let record = end.record(link);
            record.departed == record.queued
        });
    }

    pub(super) fn tell(&mut self, value: u64) {
        self.control.write_all(&value.to_le_bytes()).expect("write to the other side");
    }

    /// Waits for the other side's next value without calling the transport.
    pub(super) fn hear_idle(&mut self) -> u64 {
        let mut value = [0; 8];
        self.control.read_exact(&mut value).expect("read from the other side");
        u64::from_le_bytes(value)
    }

    /// Waits for the other side's next value while making progress.
    pub(super) fn hear(&mut self) -> u64 {
        self.poll_until("the other side speaks", |end| {
            let flags = rustix::net::RecvFlags::PEEK | rustix::net::RecvFlags::DONTWAIT;
            let peeked = rustix::net::recv(&end.control, &mut [0], flags);
            !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        });
        self.hear_idle()
    }

    pub(super) fn meet(&mut self) {
        self.tell(0);
        self.hear();
    }
}

impl<T> fmt::Debug for End<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("End").field("leads", &self.leads).finish_non_exhaustive()
    }
}

/// A header that uses every field. That of frame 0 is all zeros.
pub(super) fn header(number: u64) -> Header {
    let header = Header::from_words([if number == 0 { 0 } else { mix(number) }, number]);
    Header { kind: header.kind % Header::FIRST_PRIVATE_KIND, ..header }
}
