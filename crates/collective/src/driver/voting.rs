//! Carrying a group's agreements out.

use tagwire::ErrorKind;

use super::mail::Mail;
use super::member::Member;
use super::port::{Port, Purpose};
use super::wire::{Fault, Notice, WATCH};
use crate::Agreement;
use crate::agreement::{Ballot, Request, Vote};

/// In a signature, in place of an operation's digest.
const AGREE: u64 = 0;

#[derive(Debug, Default)]
pub(super) struct Voting {
    /// How many agreements have begun.
    begun: u64,
    ballot: Option<Ballot>,
    /// The last, with its number. Ranks whose coordinator died may still ask for it. None asks for
    /// an earlier one, since every living rank has taken part in this.
    decision: Option<(u64, Agreement)>,
    /// No call has returned the outcome of the last that began.
    is_unclaimed: bool,
}

impl Voting {
    pub(super) fn is_open(&self) -> bool {
        self.ballot.is_some()
    }
}

impl Member {
    /// After a call that timed out, this goes on with the same agreement.
    pub(super) fn begin_agreement(&mut self, port: &mut impl Port, mail: &mut Mail, yes: bool) {
        if !std::mem::replace(&mut self.voting.is_unclaimed, true) {
            self.count_call(AGREE);
            let ranks = &self.group.ranks;
            let report = Agreement {
                is_unanimous: yes,
                failed: Vec::new(),
                was_intact: self.broken.is_none(),
            };
            self.voting.begun += 1;
            self.voting.ballot = Some(Ballot::new(ranks.rank(), ranks.size(), report));
            self.serve_ballot(port, mail);
        }
    }

    /// The agreement and its number, once no other rank needs this one to stay.
    pub(super) fn claim_decision(&mut self, mail: &Mail) -> Option<(u64, Agreement)> {
        if self.voting.is_open() || mail.is_deciding(&self.group) {
            return None;
        }
        self.voting.is_unclaimed = false;
        self.voting.decision.clone()
    }

    /// Returns `false` if its agreement has not begun here.
    pub(super) fn take_vote(
        &mut self,
        port: &mut impl Port,
        mail: &mut Mail,
        from: usize,
        (number, vote): (u64, Vote),
    ) -> bool {
        match &mut self.voting {
            voting if number > voting.begun => return false,
            Voting { begun, ballot: Some(ballot), .. } if number == *begun => {
                ballot.receive(from, vote);
                self.serve_ballot(port, mail);
            }
            Voting { decision: Some((last, decision)), .. } if number == *last => {
                if let Vote::Report(_) | Vote::Propose(_) = vote {
                    let answer = Notice::Vote(number, Vote::Decide(decision.clone()));
                    mail.send(port, &self.group, from, &answer);
                }
            }
            _ => {}
        }
        true
    }

    pub(super) fn lose(&mut self, port: &mut impl Port, mail: &mut Mail, rank: usize) {
        self.voting.ballot.iter_mut().for_each(|ballot| ballot.lose(rank));
        self.serve_ballot(port, mail);
    }

    fn serve_ballot(&mut self, port: &mut impl Port, mail: &mut Mail) {
        let Some(ballot) = &mut self.voting.ballot else { return };
        let (number, group) = (self.voting.begun, &self.group);
        while !ballot.requests.is_empty() {
            for request in std::mem::take(&mut ballot.requests) {
                match request {
                    Request::Send(to, vote) => {
                        mail.send(port, group, to, &Notice::Vote(number, vote))
                    }
                    Request::Watch(rank) => {
                        let context = Purpose::Watch { group: group.index, rank }.context();
                        // SAFETY: it has no memory.
                        if unsafe { port.recv(group.contact(rank), WATCH, &mut [], context) }
                            .is_err()
                        {
                            ballot.lose(rank);
                        }
                    }
                }
            }
        }
        let Some(decision) = ballot.decision.take() else { return };
        let is_watch =
            |it| matches!(it, Purpose::Watch { group: index, .. } if index == group.index);
        port.recall(group.endpoint, |context| is_watch(Purpose::of(context)));
        if !decision.was_intact || !decision.failed.is_empty() {
            // Every survivor learns this from the decision, so no alarm need hold up a close.
            mail.recall(port, group);
            let me = group.ranks.rank();
            let (kind, culprit) = decision
                .failed
                .first()
                .map_or((ErrorKind::Aborted, me), |&it| (ErrorKind::PeerFailed, it));
            let detail =
                decision.failed.is_empty().then(|| "the group had failed on another rank".into());
            self.fail(port, Fault::new(kind, me, culprit), detail);
            self.shed(port);
        }
        (self.voting.ballot, self.voting.decision) = (None, Some((number, decision)));
        port.announce();
    }
}
