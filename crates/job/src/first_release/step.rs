//! One step of a collective, and how a failure reaches every rank.
//!
//! Only a dead rank's neighbours notice its death, and they may live on. So a rank whose collective
//! fails sends an alarm to its own neighbours, whose collectives then fail in turn.

use std::io::IoSliceMut;
use std::time::Duration;

use tagwire::{
    Error, ErrorKind, Peer, RecvOptions, Result, Scope, SendOptions, Status, Tag, Ticket,
};

use super::distances;
use crate::Job;

// "job" and the version of these messages, since other libraries may use the private channel too.
const STEP: Tag = Tag(0x6a6f_6201_0000_0000);
const ALARM: Tag = Tag(STEP.0 + 1);
/// Says that its sender, and every rank that it has heard of, is of a later release than 0.1.0,
/// which leaves it unread.
pub(super) const VOUCHER: Tag = Tag(STEP.0 + 2);

/// A step that is quicker than this does not pay for posting and cancelling the alarm's receive.
const BEFORE_LISTENING: Duration = Duration::from_millis(20);
/// How long an alarm may take to leave on a full link, or to follow a withdrawn message.
const ALARM_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ALARM: usize = 1024;

/// The kinds that an alarm can carry, by position. The first stands for any other.
const ALARM_KINDS: [ErrorKind; 5] = [
    ErrorKind::PeerFailed,
    ErrorKind::PeerClosed,
    ErrorKind::Unreachable,
    ErrorKind::TimedOut,
    ErrorKind::InvalidInput,
];

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Barrier = 1,
    Broadcast,
    AllGather,
    AllReduce,
}

/// One call of a collective.
#[derive(Debug)]
pub(super) struct Call {
    /// Travels with each message, and differs if the ranks disagree about the call.
    pub(super) signature: u64,
    /// For each step.
    pub(super) timeout: Option<Duration>,
    /// A [`VOUCHER`] goes before each message.
    pub(super) vouches: bool,
}

/// FNV-1a over words: the same in every build, and any one changed word changes it.
fn signature(words: [u64; 4]) -> u64 {
    let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(0x0100_0000_01b3);
    words.into_iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

/// Why a step's scope ends early, which cancels what is pending in it.
enum Exit {
    /// Only the alarm's receive is left.
    Done,
    Failed(Error),
    /// Another rank has failed, and this message says why.
    Alarmed(Status),
}

impl From<Error> for Exit {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Job {
    pub(super) fn begin(&mut self, kind: Kind, root: usize, bytes: usize) -> Result<Call> {
        self.old.broken.clone().map_or(Ok(()), Err)?;
        self.old.collectives += 1;
        let signature = signature([self.old.collectives, kind as u64, root as u64, bytes as u64]);
        Ok(Call { signature, timeout: None, vouches: false })
    }

    /// Sends to one rank and receives from one, at once.
    pub(super) fn step(
        &mut self,
        call: &Call,
        give: Option<(usize, &[u8])>,
        take: Option<(usize, &mut [u8])>,
    ) -> Result<()> {
        let (from, into) = take.unzip();
        let mut alarm = [0; MAX_ALARM];
        // Vectored receives have the same type of ticket as sends, so one wait can cover both.
        let into = &mut [IoSliceMut::new(into.unwrap_or_default())];
        let alarm_parts = &mut [IoSliceMut::new(&mut alarm)];
        let give = give.map(|(to, data)| (self.ranks.peers()[to], data));
        let take = from.map(|from| (self.ranks.peers()[from], &mut into[..]));
        let exit = self.endpoint.scope(|scope| {
            let mut step = Step { call, alarm: Some(alarm_parts), tickets: Vec::new() };
            let outcome = step.run(scope, give, take);
            step.end(scope, outcome)
        });
        match exit {
            Ok(()) | Err(Exit::Done) => Ok(()),
            Err(Exit::Alarmed(Status { data, len, .. })) => {
                let kind = data.and_then(|it| ALARM_KINDS.get(usize::try_from(it).ok()?));
                let text = String::from_utf8_lossy(&alarm[..len]);
                Err(self.raise_alarm(Error::new(*kind.unwrap_or(&ALARM_KINDS[0]), text)))
            }
            Err(Exit::Failed(cause)) => {
                let culprit = cause.peer().and_then(|peer| self.rank_of(peer));
                let culprit =
                    culprit.map(|it| format!(" because of rank {it}")).unwrap_or_default();
                let text = format!("a collective failed on rank {}{culprit}: {cause}", self.rank());
                Err(self.raise_alarm(Error::new(cause.kind(), text)))
            }
        }
    }

    fn raise_alarm(&mut self, error: Error) -> Error {
        let text = error.to_string();
        let text = &text.as_bytes()[..text.len().min(MAX_ALARM)];
        let kind = ALARM_KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
        let options = SendOptions::private(ALARM).data(kind as u64).timeout(ALARM_TIMEOUT);
        let mut neighbours =
            Vec::from_iter(distances(self.size()).flat_map(|it| [self.ahead(it), self.behind(it)]));
        neighbours.sort_unstable();
        neighbours.dedup();
        for peer in neighbours.into_iter().map(|rank| self.ranks.peers()[rank]) {
            // One that cannot be told has failed, or will find this rank gone.
            let _ = self.endpoint.send(peer, options, text);
        }
        tracing::warn!(%error, "collectives have ended");
        self.old.broken.insert(error).clone()
    }
}

fn disagreement(peer: Peer) -> Exit {
    let text = "it called another collective, or gave another root or length; every rank must make \
                the same calls in the same order";
    Error::fixed(ErrorKind::InvalidInput, text).about(peer).into()
}

/// Waits for a step's operations, and for an alarm once that takes a while.
struct Step<'scope, 'env, 'parts> {
    call: &'env Call,
    /// Where an alarm goes, until its receive is posted.
    alarm: Option<&'env mut [IoSliceMut<'parts>]>,
    /// The alarm's receive, if it is posted, then the operation that is waited for.
    tickets: Vec<Ticket<'scope>>,
}

impl<'scope, 'env> Step<'scope, 'env, '_> {
    fn run(
        &mut self,
        scope: &mut Scope<'scope, 'env>,
        give: Option<(Peer, &'env [u8])>,
        take: Option<(Peer, &'env mut [IoSliceMut<'_>])>,
    ) -> Result<(), Exit> {
        if let Some((to, _)) = give.filter(|_| self.call.vouches) {
            scope.send::<u8>(to, SendOptions::private(VOUCHER), &[])?;
        }
        let options = SendOptions::private(STEP).data(self.call.signature);
        let sending = give.map(|(to, data)| scope.send(to, options, data).map(|it| (to, it)));
        let sending = sending.transpose()?;
        if let Some((from, into)) = take {
            let ticket = scope.recv_vectored(RecvOptions::private(STEP).source(from), into)?;
            match self.wait(scope, from, ticket) {
                Ok(status) if status.data == Some(self.call.signature) => {}
                Err(Exit::Failed(error)) if error.kind() == ErrorKind::Truncated => {
                    return Err(disagreement(from));
                }
                Ok(_) => return Err(disagreement(from)),
                Err(exit) => return Err(exit),
            }
        }
        sending.map_or(Ok(()), |(to, ticket)| self.wait(scope, to, ticket).map(drop))
    }

    fn wait(
        &mut self,
        scope: &mut Scope<'scope, 'env>,
        peer: Peer,
        ticket: Ticket<'scope>,
    ) -> Result<Status, Exit> {
        if scope.wait_any(std::slice::from_ref(&ticket), BEFORE_LISTENING).is_ok() {
            return Ok(scope.wait(ticket)?.0);
        }
        self.listen(scope)?;
        self.tickets.push(ticket);
        let first = scope.wait_any(&self.tickets, self.call.timeout);
        let ticket = self.tickets.remove(1);
        match first {
            Ok(0) => Err(Exit::Alarmed(scope.wait(self.tickets.remove(0))?.0)),
            Ok(_) => Ok(scope.wait(ticket)?.0),
            Err(error) => Err(error.about(peer).into()),
        }
    }

    fn listen(&mut self, scope: &mut Scope<'scope, 'env>) -> Result<()> {
        if let Some(parts) = self.alarm.take() {
            self.tickets.push(scope.recv_vectored(RecvOptions::private(ALARM), parts)?);
        }
        Ok(())
    }

    /// Looks for an alarm a last time: one that has matched would be lost with the scope, and it
    /// names the first cause, where this rank may only have seen a neighbour give up.
    fn end(
        mut self,
        scope: &mut Scope<'scope, 'env>,
        outcome: Result<(), Exit>,
    ) -> Result<(), Exit> {
        let mut timeout = Duration::ZERO;
        if let Err(Exit::Failed(error)) = &outcome {
            self.listen(scope)?;
            if error.kind() == ErrorKind::Withdrawn {
                timeout = ALARM_TIMEOUT;
            }
        }
        if self.tickets.is_empty() {
            return outcome;
        }
        match scope.wait_any(&self.tickets, timeout) {
            Ok(_) => Err(Exit::Alarmed(scope.wait(self.tickets.remove(0))?.0)),
            Err(_) => outcome.and(Err(Exit::Done)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_the_same_in_every_build() {
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!(signature([1, Kind::Broadcast as u64, 3, 4]), 0xbe7a_5e77_5165_785d);
    }
}
