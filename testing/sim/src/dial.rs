//! Connections are made by the shipped handshake and its rule for crossing dials, a few bytes at a
//! time.

use std::time::Duration;

use tagwire_connect::TransportSet;
use tagwire_connect::handshake::{Admission, Callee, Handshake, Profile, Secret, Stage, Verdict};
use tagwire_engine::{Error, ErrorKind};

use crate::plan::{chance, pick};
use crate::world::{Standing, World};

pub(crate) struct Call {
    from: usize,
    to: usize,
    /// Each is `None` once it has hung up or finished.
    initiator: Option<Handshake>,
    acceptor: Option<Handshake>,
    to_acceptor: Vec<u8>,
    to_initiator: Vec<u8>,
    proved: bool,
    /// The initiator's end of a connection that was admitted.
    end: Option<usize>,
}

fn secret(node: usize) -> Secret {
    Secret::from((node as u128).to_le_bytes())
}

impl World {
    pub(crate) fn dial(&mut self, from: usize, to: usize) {
        if self.standing(from, to) != Standing::Unlinked {
            return;
        }
        if from == to {
            let [end, _] = self.net.connect(true);
            return self.start_link(from, to, end);
        }
        let profile = |node| Profile::new(secret(node), TransportSet::all());
        let [first, second] = [(); 2].map(|()| self.rng.u128(..).to_le_bytes());
        let mut initiator = Handshake::initiator(profile(from), Callee::Run(secret(to)), first);
        self.calls.push(Call {
            from,
            to,
            to_acceptor: initiator.take_output(),
            to_initiator: Vec::new(),
            initiator: Some(initiator),
            acceptor: Some(Handshake::acceptor(profile(to), second)),
            proved: false,
            end: None,
        });
    }

    /// Stops `from`'s dial to `to`. What it has sent may still arrive.
    pub(crate) fn hang_up(&mut self, from: usize, to: usize) {
        for call in self.calls.iter_mut().filter(|call| (call.from, call.to) == (from, to)) {
            call.initiator = None;
        }
    }

    pub(crate) fn is_stalled(&self, call: &Call) -> bool {
        self.nodes[call.from].is_paused() || self.nodes[call.to].is_paused()
    }

    pub(crate) fn step_call(&mut self) {
        let Some(index) = self.rng.choice(0..self.calls.len()) else { return };
        if self.is_stalled(&self.calls[index]) {
            return;
        }
        let mut call = self.calls.swap_remove(index);
        let (from, to) = (call.from, call.to);
        let fails =
            !call.proved && !self.net.calm && chance(&mut self.rng, self.plan.failing_dials);
        if fails || !self.nodes[to].alive {
            call.acceptor = None;
        }
        if self.rng.bool() {
            self.step_acceptor(&mut call);
        } else {
            self.step_initiator(&mut call);
        }
        if call.acceptor.is_none()
            && call.to_initiator.is_empty()
            && call.initiator.take().is_some()
        {
            self.unreachable.insert((from, to));
            let error = Error::fixed(ErrorKind::Unreachable, "it hung up");
            self.fail_peer(from, to, error);
        }
        if call.initiator.is_some() || call.acceptor.is_some() && !call.to_acceptor.is_empty() {
            self.calls.push(call);
        } else if let Some(end) = call.end {
            self.net.close_end(end);
        }
        self.take_notices(from);
    }

    fn feed(&mut self, handshake: &mut Option<Handshake>, bytes: &mut Vec<u8>) -> Option<Verdict> {
        let count = pick(&mut self.rng, &[1, 30, 1000, 1000]).min(bytes.len());
        let mut input = &bytes[..count];
        let verdict = handshake.as_mut()?.receive(&mut input);
        let taken = count - input.len();
        bytes.drain(..taken);
        verdict
    }

    fn step_acceptor(&mut self, call: &mut Call) {
        let verdict = self.feed(&mut call.acceptor, &mut call.to_acceptor);
        let Some(acceptor) = &mut call.acceptor else { return };
        let (caller, node) = (call.from, call.to);
        match verdict {
            None => return call.to_initiator.extend(acceptor.take_output()),
            Some(Verdict::Authenticated(remote)) => {
                assert_eq!(remote.identity, secret(caller).identity());
            }
            Some(other) => panic!("an acceptor was told {other:?}"),
        }
        let proved =
            |it: &Call| (it.from, it.to) == (node, caller) && it.proved && it.initiator.is_some();
        let stage = match self.standing(node, caller) {
            Standing::Lost => return call.acceptor = None,
            Standing::Linked => Stage::Admitted,
            Standing::Unlinked if self.calls.iter().any(proved) => Stage::Proved,
            Standing::Unlinked => Stage::Unproved,
        };
        let admission =
            Admission::decide(secret(node).identity(), secret(caller).identity(), stage);
        acceptor.answer(admission);
        call.to_initiator.extend(acceptor.take_output());
        call.acceptor = None;
        if admission == Admission::Crossed {
            self.crossed.insert((node, caller));
            assert!(!self.crossed.contains(&(caller, node)), "both ends' dials were said to win");
        }
        if admission == Admission::Admitted {
            let pair = (node.min(caller), node.max(caller));
            assert!(self.admitted.insert(pair), "{pair:?} were given two links");
            self.hang_up(node, caller);
            let [ours, theirs] = self.net.connect(false);
            call.end = Some(theirs);
            self.start_link(node, caller, ours);
        }
    }

    fn step_initiator(&mut self, call: &mut Call) {
        let verdict = self.feed(&mut call.initiator, &mut call.to_initiator);
        let (Some(verdict), Some(initiator)) = (verdict, &mut call.initiator) else { return };
        match verdict {
            Verdict::Challenged(_) => {
                initiator.prove(false);
                call.proved = true;
                return call.to_acceptor.extend(initiator.take_output());
            }
            Verdict::Answered(_, Admission::Admitted) => {
                let end = call.end.take().expect("the acceptor admitted this call");
                self.start_link(call.from, call.to, end);
            }
            Verdict::Answered(..) => self.dial(call.from, call.to),
            other => panic!("an initiator was told {other:?}"),
        }
        call.initiator = None;
    }

    fn start_link(&mut self, node: usize, other: usize, end: usize) {
        self.note(format_args!("{node} is linked to {other}"));
        let (peer, at) = (self.peer(node, other), &mut self.nodes[node]);
        let link = at.engine.link_of(peer).map_or_else(|| at.engine.accept(at.endpoint, peer), Ok);
        let link = link.expect("a peer that is not lost can be accepted");
        at.standing.insert(other, Standing::Linked);
        let max_body = self.net.start(end, node, link);
        let round_trip = pick(&mut self.rng, &[None, Some(0), Some(10), Some(10)]);
        match if self.plan.distant { Some(10) } else { round_trip } {
            Some(millis) => at.engine.link_up_across(link, max_body, Duration::from_millis(millis)),
            None => at.engine.link_up(link, max_body),
        }
    }
}
