//! Agrees, over the lifeline, on a moment to connect.
//!
//! The library's connect blocks until the peer polls, and a request that is left in the peer's
//! queue aborts the peer if this process exits first. So an end asks for a lease; the other
//! answers, and keeps polling until the lease is over or it hears that the asker is done. An
//! answer that came within half the lease of the question shows that the peer is polling now. A
//! later one only leads to a new question, with a lease twice as long.

use std::time::{Duration, Instant};

const HERE: u8 = 1;
const DONE: u8 = 2;
/// The first of the questions, one for each length of lease.
const ASK: u8 = 0x10;
const SHORTEST_LEASE: Duration = Duration::from_millis(8);
const MOST_DOUBLINGS: u8 = 8;

#[derive(Debug, Default)]
pub(super) struct Meeting {
    /// What to write to the lifeline.
    pub(super) outgoing: Vec<u8>,
    asked_at: Option<Instant>,
    answered: bool,
    doublings: u8,
    /// The lease that the peer has asked for.
    wanted: Option<Duration>,
    hosting_until: Option<Instant>,
}

impl Meeting {
    pub(super) fn ask(&mut self, now: Instant) {
        self.outgoing.push(ASK + self.doublings);
        (self.asked_at, self.answered) = (Some(now), false);
    }

    pub(super) fn ask_again(&mut self, now: Instant) {
        self.doublings = (self.doublings + 1).min(MOST_DOUBLINGS);
        self.ask(now);
    }

    pub(super) fn finish(&mut self) {
        self.outgoing.push(DONE);
        (self.asked_at, self.answered) = (None, false);
    }

    /// Returns whether a correct peer could have sent `byte`.
    pub(super) fn hear(&mut self, byte: u8) -> bool {
        match byte {
            HERE => self.answered = self.asked_at.is_some(),
            DONE => (self.wanted, self.hosting_until) = (None, None),
            _ if (ASK..=ASK + MOST_DOUBLINGS).contains(&byte) => {
                self.wanted = Some(lease(byte - ASK));
            }
            _ => return false,
        }
        true
    }

    /// Answers the peer, and returns whether to connect now.
    pub(super) fn step(&mut self, now: Instant) -> bool {
        if let Some(lease) = self.wanted.take() {
            self.outgoing.push(HERE);
            self.hosting_until = Some(now + lease);
        }
        if self.answered && !self.is_fresh(now) {
            self.ask_again(now);
        }
        self.answered
    }

    /// Whether this end must keep polling: it has promised to, or expects a prompt answer. The
    /// first question expects none, as the peer may not have started.
    pub(super) fn holds(&self, now: Instant) -> bool {
        self.hosting_until.is_some_and(|until| now < until)
            || self.doublings > 0 && self.is_fresh(now)
    }

    fn is_fresh(&self, now: Instant) -> bool {
        self.asked_at.is_some_and(|asked_at| now - asked_at < lease(self.doublings) / 2)
    }
}

fn lease(doublings: u8) -> Duration {
    SHORTEST_LEASE * (1 << doublings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass(from: &mut Meeting, to: &mut Meeting) -> Vec<u8> {
        assert!(from.outgoing.iter().all(|byte| to.hear(*byte)));
        std::mem::take(&mut from.outgoing)
    }

    #[test]
    fn only_a_prompt_answer_leads_to_a_connect() {
        let _watchdog = tagwire_testkit::watchdog();
        let (mut asker, mut host) = (Meeting::default(), Meeting::default());
        let start = Instant::now();
        asker.ask(start);
        assert_eq!(pass(&mut asker, &mut host), [0x10]);
        assert!(!asker.holds(start));

        let later = start + Duration::from_secs(600);
        assert!(!host.step(later));
        assert_eq!(pass(&mut host, &mut asker), [1]);
        assert!(!asker.step(later) && asker.holds(later));
        assert_eq!(pass(&mut asker, &mut host), [0x11]);

        host.step(later);
        pass(&mut host, &mut asker);
        assert!(asker.step(later + SHORTEST_LEASE / 2));
        assert!(host.holds(later + SHORTEST_LEASE) && !host.holds(later + 2 * SHORTEST_LEASE));
        asker.finish();
        assert_eq!(pass(&mut asker, &mut host), [2]);
        assert!(!host.holds(later) && !asker.holds(later));
        assert!(![0, 3, 0x19, 0xff].into_iter().any(|byte| host.hear(byte)));
    }
}
