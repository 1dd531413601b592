//! Agreement among the survivors, as a state machine with no I/O.
//!
//! The lowest living rank coordinates. It collects a report from every other, proposes the result,
//! and decides once all have accepted that. So if any rank has decided, every living one holds the
//! same proposal, and a later coordinator proposes it again. This relies on no living rank being
//! taken for dead.

/// What the survivors have agreed on. It is the same on all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Agreement {
    /// Whether every rank that took part said yes.
    pub is_unanimous: bool,
    /// The ranks that have died or left, in order. One that dies meanwhile may be missing; the next
    /// operation then fails.
    pub failed: Vec<usize>,
    /// Whether the group had failed on none of the ranks that took part.
    pub(crate) was_intact: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Vote {
    Report(Agreement),
    Propose(Agreement),
    Accept,
    Decide(Agreement),
}

/// What the machine asks its owner to do.
#[derive(Debug)]
pub(crate) enum Request {
    Send(usize, Vote),
    /// Call [`Ballot::lose`] if this rank is or becomes lost.
    Watch(usize),
}

#[derive(Debug)]
pub(crate) struct Ballot {
    me: usize,
    coordinator: usize,
    is_lost: Vec<bool>,
    /// This rank's report, joined with those that it has had.
    tally: Agreement,
    proposal: Option<Agreement>,
    has_proposed: bool,
    /// Whom this rank has to hear from before its next step as the coordinator, and how many.
    is_awaited: Vec<bool>,
    awaited: usize,
    pub(crate) decision: Option<Agreement>,
    pub(crate) requests: Vec<Request>,
}

impl Ballot {
    pub(crate) fn new(me: usize, size: usize, report: Agreement) -> Self {
        let mut ballot = Self {
            me,
            coordinator: 0,
            is_lost: vec![false; size],
            tally: report,
            proposal: None,
            has_proposed: false,
            is_awaited: (0..size).map(|rank| rank > me).collect(),
            awaited: size - me - 1,
            decision: None,
            requests: Vec::new(),
        };
        ballot.follow(0);
        ballot.lead();
        ballot
    }

    pub(crate) fn lose(&mut self, rank: usize) {
        if self.decision.is_none() && rank != self.me {
            self.is_lost[rank] = true;
            self.hear_from(rank);
            if rank == self.coordinator {
                self.follow(rank);
            }
            self.lead();
        }
    }

    pub(crate) fn receive(&mut self, from: usize, vote: Vote) {
        match vote {
            _ if self.decision.is_some() => return,
            Vote::Decide(decision) => return self.decide(decision),
            Vote::Report(report) if !self.has_proposed => {
                self.tally.is_unanimous &= report.is_unanimous;
                self.tally.was_intact &= report.was_intact;
                self.hear_from(from);
            }
            Vote::Propose(proposal) if (self.coordinator..self.me).contains(&from) => {
                // It coordinates, so all below it are lost.
                self.is_lost[..from].fill(true);
                if from != std::mem::replace(&mut self.coordinator, from) {
                    self.requests.push(Request::Watch(from));
                }
                self.proposal = Some(proposal);
                self.requests.push(Request::Send(from, Vote::Accept));
            }
            Vote::Accept if self.has_proposed => self.hear_from(from),
            _ => {}
        }
        self.lead();
    }

    /// Takes the first living rank from `first` on for the coordinator.
    fn follow(&mut self, first: usize) {
        self.coordinator = (first..self.me).find(|&rank| !self.is_lost[rank]).unwrap_or(self.me);
        if self.coordinator == self.me {
            let watches = Vec::from_iter(self.followers().map(Request::Watch));
            self.requests.extend(watches);
        } else {
            let report = Request::Send(self.coordinator, Vote::Report(self.tally.clone()));
            self.requests.extend([Request::Watch(self.coordinator), report]);
        }
    }

    fn lead(&mut self) {
        if self.coordinator != self.me {
            return;
        }
        // With a proposal in hand it awaits no reports, since ranks that have decided send none.
        if !self.has_proposed && (self.awaited == 0 || self.proposal.is_some()) {
            let failed = (0..self.is_lost.len()).filter(|&rank| self.is_lost[rank]).collect();
            let proposal = self.proposal.get_or_insert(Agreement { failed, ..self.tally }).clone();
            (self.has_proposed, self.awaited) = (true, 0);
            for rank in Vec::from_iter(self.followers()) {
                self.requests.push(Request::Send(rank, Vote::Propose(proposal.clone())));
                self.is_awaited[rank] = true;
                self.awaited += 1;
            }
        }
        if self.has_proposed
            && self.awaited == 0
            && let Some(proposal) = self.proposal.take()
        {
            self.decide(proposal);
        }
    }

    fn decide(&mut self, decision: Agreement) {
        // A rank that has reported here waits for this one, whoever has decided.
        let waits = |&rank: &usize| self.coordinator == self.me || !self.is_awaited[rank];
        let tell = |rank| Request::Send(rank, Vote::Decide(decision.clone()));
        let told = Vec::from_iter(self.followers().filter(waits).map(tell));
        self.requests.extend(told);
        self.decision = Some(decision);
    }

    fn followers(&self) -> impl Iterator<Item = usize> {
        (self.me + 1..self.is_lost.len()).filter(|&rank| !self.is_lost[rank])
    }

    fn hear_from(&mut self, rank: usize) {
        self.awaited -= usize::from(std::mem::take(&mut self.is_awaited[rank]));
    }
}
