//! Lets a connector set links up in the engine and the transports.

use std::task::Poll;

use foldhash::HashMap;
use tagwire_connect::internal::ips_of;
use tagwire_connect::{Host, Reason, TransportKind};
use tagwire_engine::{EndpointId, Engine, Error, ErrorKind, Peer, Wire};
use tagwire_transport::{Descriptor, Greeting, LinkId, SetupError};

use crate::Wires;
use crate::endpoint::Choice;

pub(crate) struct Linker<'a> {
    pub(crate) engine: &'a mut Engine,
    pub(crate) wires: &'a mut Wires,
    pub(crate) endpoint: EndpointId,
    pub(crate) choices: &'a mut HashMap<Peer, Choice>,
}

impl Linker<'_> {
    fn link(&self, peer: Peer) -> Result<LinkId, SetupError> {
        self.engine.link_of(peer).ok_or_else(|| SetupError::new("the peer was aborted"))
    }

    pub(crate) fn link_to_self(&mut self, peer: Peer) {
        if let Some(link) = self.engine.link_of(peer) {
            self.engine.link_up(link, self.wires.open_loopback(link));
            let choice = Choice { kind: TransportKind::Loopback, passed_over: vec![], ips: None };
            self.choices.insert(peer, choice);
        }
    }
}

impl Host<Peer> for Linker<'_> {
    fn new_peer(&mut self) -> Peer {
        self.engine.add_peer(self.endpoint).expect("a connector lives no longer than its endpoint")
    }

    fn greet(
        &mut self,
        peer: Peer,
        kind: TransportKind,
        control: &Descriptor,
    ) -> Result<Greeting, SetupError> {
        // A link that is being closed may still have operations to deliver.
        let link = match self.engine.link_of(peer) {
            Some(link) => link,
            None => self.engine.accept(self.endpoint, peer).map_err(SetupError::new)?,
        };
        self.wires.greet(link, kind, control)
    }

    fn join(&mut self, peer: Peer, _: TransportKind, theirs: Greeting) -> Result<(), SetupError> {
        self.wires.join(self.link(peer)?, theirs)
    }

    fn prove(&mut self, peer: Peer, _kind: TransportKind) -> Poll<Result<(), SetupError>> {
        self.wires.prove(self.link(peer)?)
    }

    fn start(
        &mut self,
        peer: Peer,
        kind: TransportKind,
        control: Descriptor,
        passed_over: Vec<(TransportKind, String)>,
    ) {
        let Some(link) = self.engine.link_of(peer) else { return };
        let ips = ips_of(&control);
        match self.wires.start(link, control) {
            Ok(max_body) => {
                let round_trip = self.wires.round_trip(link);
                tracing::debug!(%peer, transport = %kind, ?round_trip, ?passed_over, "connected");
                self.engine.link_up_across(link, max_body, round_trip.unwrap_or_default());
                self.choices.insert(peer, Choice { kind, passed_over, ips });
            }
            Err(error) => {
                let error =
                    Error::new(ErrorKind::PeerFailed, format!("{kind} did not start: {error}"));
                self.engine.fail_peer(self.wires, peer, error);
            }
        }
    }

    fn abandon(&mut self, peer: Peer, _kind: TransportKind) {
        if let Some(link) = self.engine.link_of(peer) {
            self.wires.close(link);
        }
    }

    fn unreachable(&mut self, peer: Peer, reason: String) {
        let error = Error::new(ErrorKind::Unreachable, format!("unreachable: {reason}"));
        self.engine.fail_peer(self.wires, peer, error);
    }

    fn refused(&mut self, peer: Peer, reason: Reason, explanation: String) {
        let text = format!("unreachable: {explanation}");
        self.engine.fail_peer(
            self.wires,
            peer,
            Error::because(ErrorKind::Unreachable, reason, text),
        );
    }
}
