//! Acting on completions and events, and ending links.

use std::io;
use std::time::{Duration, Instant};

use tagwire_transport::{LinkError, LinkId, Sink};

use crate::link::State;
use crate::outbox::Outbox;
use crate::reader::Outcome;
use crate::sys::{Happening, status};
use crate::{Verbs, explain, wire};

/// How long a halted pair gets to flush, on a device that does not say when it has.
pub(crate) const FLUSH_TIME: Duration = Duration::from_millis(250);

/// Tells when everything that the receive queue held at some moment has been taken.
#[derive(Debug, Default)]
pub(crate) struct Sweeps {
    done: u64,
    entries: u32,
}

impl Sweeps {
    /// The count that proves it for this moment. The sweep under way may have begun earlier.
    fn horizon(&self) -> u64 {
        self.done + 2
    }

    #[inline]
    fn note(&mut self, entries: usize, emptied: bool, depth: u32) {
        self.entries += entries as u32;
        if emptied || self.entries >= depth {
            *self = Self { done: self.done + 1, entries: 0 };
        }
    }
}

/// The pair of a closed link. Destroying it at once would discard its completions, and with them
/// buffers of the shared queue.
#[derive(Debug)]
pub(crate) struct Retired {
    pub(crate) outbox: Outbox,
    pub(crate) since: Instant,
    /// Known once it has flushed.
    pub(crate) horizon: Option<u64>,
}

impl Verbs {
    /// Delivers one batch of messages. Returns whether there were any.
    #[inline]
    pub(crate) fn receive<S: Sink>(&mut self, sink: &mut S) -> bool {
        if self.arrivals.entries().is_empty() {
            self.adapter.receives.poll(&mut self.arrivals);
        }
        let count = self.arrivals.entries().len();
        self.sweeps.note(count, !self.arrivals.is_full(), self.adapter.inbox.depth);
        if count == 0 {
            return false;
        }
        while let Some(completion) = self.arrivals.next() {
            let message = self.adapter.inbox.open(&completion);
            let Some(immediate) = completion.imm_data() else {
                self.receive_failed(completion.qp_num, completion.error());
                continue;
            };
            let (id, credits) = wire::split_immediate(u32::from_be(immediate));
            let Some(link) = self.links.get_mut(id) else { continue };
            let is_deaf = link.garbled || matches!(link.state, State::Ended);
            if is_deaf || link.outbox.pair.id.number != completion.qp_num {
                continue;
            }
            let reads = &mut self.adapter.reads;
            let in_order = if !link.outbox.note_arrival(credits, !message.is_empty()) {
                false
            } else if link.lifeline.is_none() {
                link.early.extend((!message.is_empty()).then(|| message.to_vec()));
                true
            } else {
                (link.early.is_empty() || link.deliver_early(id, reads, sink))
                    && link.deliver(id, message, reads, sink)
            };
            if in_order { self.links.review(id) } else { self.reject(id) }
        }
        // A long backlog, from more peers than the buffers cover, may have had senders refused.
        let depth = self.adapter.inbox.depth;
        if self.sweeps.entries >= depth / 2
            && self.links.count * usize::from(self.adapter.window) > depth as usize
        {
            self.adapter.inbox.grow();
        }
        if let Err(error) = self.adapter.inbox.refill() {
            self.fail_all(&format!("the shared receive queue ({error})"));
        }
        true
    }

    #[cold]
    fn receive_failed(&mut self, pair: u32, error: Option<(status::Type, u32)>) {
        let Some(id) = self.links.with_pair(pair) else { return };
        // A failed send knows the cause better.
        self.reap_sends();
        match error {
            Some((code, vendor)) => self.fail(id, explain::completion(&self.adapter, code, vendor)),
            None => self.reject(id),
        }
    }

    /// Takes every completion of a send. Returns whether there were any.
    #[inline]
    pub(crate) fn reap_sends(&mut self) -> bool {
        let mut any = false;
        while self.adapter.sends.outstanding > 0 {
            self.adapter.sends.completions.poll(&mut self.reaped);
            let more = self.reaped.is_full();
            while let Some(completion) = self.reaped.next() {
                any = true;
                let (id, number) = split_name(completion.wr_id());
                let link = self.links.get_mut(id).filter(|link| link.is_running());
                let Some(link) =
                    link.filter(|link| link.outbox.pair.id.number == completion.qp_num)
                else {
                    continue;
                };
                match completion.error() {
                    None => link.outbox.complete(number, &mut self.adapter.sends),
                    Some((code, vendor)) => {
                        self.fail(id, explain::completion(&self.adapter, code, vendor));
                    }
                }
            }
            if !more {
                break;
            }
        }
        any
    }

    /// Takes every completion of a read. Returns whether there were any.
    #[inline]
    pub(crate) fn reap_reads(&mut self) -> bool {
        let mut any = false;
        while self.adapter.reads.outstanding > 0 {
            let reads = &mut self.adapter.reads;
            let orphaned = reads.orphaned;
            reads.completions.poll(&mut self.reaped);
            let more = self.reaped.is_full();
            while let Some(completion) = self.reaped.next() {
                any = true;
                let (id, generation) = split_name(completion.wr_id());
                let outcome = match completion.error() {
                    None => Outcome::Done,
                    Some((status::IBV_WC_WR_FLUSH_ERR, _)) => Outcome::Flushed,
                    Some(_) => Outcome::Failed,
                };
                if let Some(link) = self.links.get_mut(id) {
                    link.reader.complete(generation, outcome, reads);
                    self.links.review(id);
                }
            }
            if !more {
                reads.orphaned -= orphaned;
                reads.outstanding -= orphaned;
                if reads.orphaned == 0 {
                    break;
                }
            }
        }
        any
    }

    #[inline]
    pub(crate) fn post(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(id)
            && link.is_running()
            && let Err(error) = link.post(&mut self.adapter)
        {
            self.post_failed(id, &error);
        }
    }

    /// Posts and reports for the links that need it. Returns whether it reported anything.
    #[inline]
    pub(crate) fn attend<S: Sink>(&mut self, sink: &mut S) -> bool {
        let (mut reported, mut at) = (false, 0);
        while let Some(&id) = self.links.listed.get(at) {
            self.post(id);
            reported |= self.report(id, sink);
            match self.links.get_mut(id) {
                Some(link) if link.has_work() || link.has_news() => at += 1,
                link => {
                    link.into_iter().for_each(|link| link.is_listed = false);
                    self.links.listed.swap_remove(at);
                }
            }
        }
        reported
    }

    #[inline]
    fn report<S: Sink>(&mut self, id: LinkId, sink: &mut S) -> bool {
        let Some(link) = self.links.get_mut(id).filter(|link| link.has_news()) else {
            return false;
        };
        if link.outbox.departed > 0 {
            sink.departed(id, std::mem::take(&mut link.outbox.departed));
        }
        if !link.early.is_empty() && !link.deliver_early(id, &mut self.adapter.reads, sink) {
            self.reject(id);
        } else if let State::Ending(error, horizon) = &link.state
            && self.sweeps.done >= *horizon
        {
            let error = error.clone();
            link.state = State::Ended;
            link.reader.stop(&mut self.adapter.reads);
            self.adapter.reads.finished.retain(|&(link, ..)| link != id);
            sink.ended(id, error);
        }
        true
    }

    #[cold]
    pub(crate) fn take_events(&mut self) {
        while let Some(happening) = self.adapter.device.next_event() {
            match happening {
                // Retries ride out a short outage. A probe has them decide for idle links too.
                Happening::PortChanged(port) if port == self.adapter.choice.port.number => {
                    for id in self.links.ids() {
                        self.links.get_mut(id).into_iter().for_each(|link| link.outbox.probe());
                        self.links.review(id);
                    }
                }
                // A pair for reads is left to the peer whose read broke it.
                Happening::PairFailed(pair) => {
                    if let Some(id) = self.links.with_pair(pair) {
                        self.reap_sends();
                        let cause = "the adapter stopped the queue pair; see the kernel log";
                        self.fail(id, explain::broken(&self.adapter, cause));
                    }
                }
                Happening::PairDrained(pair) => {
                    for old in self.retired.iter_mut() {
                        if old.outbox.pair.id.number == pair {
                            old.horizon = Some(self.sweeps.horizon());
                        }
                    }
                }
                Happening::Fatal(part) => self.fail_all(part),
                Happening::PortChanged(_) | Happening::Harmless => {}
            }
        }
    }

    /// Destroys the retired pairs that have left nothing in the completion queues.
    pub(crate) fn bury(&mut self) {
        self.reap_sends();
        let sweeps = &self.sweeps;
        let gone = self.retired.extract_if(.., |old| {
            if old.since.elapsed() >= FLUSH_TIME {
                old.horizon.get_or_insert(sweeps.horizon());
            }
            old.horizon.is_some_and(|horizon| sweeps.done >= horizon)
        });
        gone.for_each(|old| old.outbox.destroy(&mut self.adapter.sends));
    }

    #[cold]
    pub(crate) fn post_failed(&mut self, id: LinkId, error: &io::Error) {
        self.reap_sends();
        let cause = format!("the adapter refused a work request ({error}); see the kernel log");
        self.fail(id, explain::broken(&self.adapter, &cause));
    }

    #[cold]
    fn reject(&mut self, id: LinkId) {
        self.links.get_mut(id).into_iter().for_each(|link| link.garbled = true);
        self.fail(id, malformed());
    }

    #[cold]
    fn fail_all(&mut self, part: &str) {
        let port = &self.adapter.choice.port;
        let reason = format!("on {port}, {part} failed; see the kernel log, and restart the job");
        for id in self.links.ids() {
            self.fail(id, LinkError::Broken(reason.clone()));
        }
        self.fatal = Some(reason);
    }

    /// Begins to end a running link.
    #[cold]
    pub(crate) fn fail(&mut self, id: LinkId, error: LinkError) {
        let Some(link) = self.links.get_mut(id).filter(|link| link.is_running()) else { return };
        // To the adapter, a peer that has gone looks like a broken network.
        let has_gone = matches!(error, LinkError::Broken(_))
            && link.lifeline.as_ref().is_some_and(|line| line.drain() == Err(LinkError::Ended));
        let error = if has_gone { LinkError::Ended } else { error };
        link.state = State::Ending(error, self.sweeps.horizon());
        self.links.review(id);
    }
}

pub(crate) fn malformed() -> LinkError {
    LinkError::Protocol("it sent a malformed verbs message, or exceeded its credit".into())
}

/// The id of a send or a read is its link and a number.
#[inline]
fn split_name(name: u64) -> (LinkId, u32) {
    (LinkId((name >> 32) as u32), name as u32)
}
