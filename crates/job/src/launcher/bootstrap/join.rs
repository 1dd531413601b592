//! The part of every rank but 0.

use std::time::Duration;

use tagwire::internal::{auxiliary, with_proven};
use tagwire::{
    Address, Endpoint, Error, ErrorKind, Peer, Reason, RecvOptions, Result, SendOptions,
};

use super::messages::{self, *};
use super::{Bootstrap, GRACE, LONGEST_PAUSE, venue};
use crate::launcher::tree::{self, LARGEST_FLAT_JOB, Links, Node, Relay};
use crate::launcher::{address_of, invalid, open_relay, reword, timed_out, without_peer};

/// After this long without a link, the name or the store is asked again.
const LONGEST_CALL: Duration = Duration::from_secs(30);

/// What rank 0 has said.
struct Answer {
    from: Peer,
    kind: Option<u64>,
    text: String,
}

impl Bootstrap<'_> {
    pub(super) fn join(&self, rank: usize) -> Result<Vec<Address>> {
        let relay = if self.size > LARGEST_FLAT_JOB { open_relay(self.builder)? } else { None };
        let is_relay = relay.is_some();
        let mut client = relay.map_or_else(|| auxiliary(self.builder, false)?.open(), Ok)?;
        let Answer { from, kind, text } = self.keep_calling(&mut client, rank, is_relay)?;
        match kind {
            Some(NEIGHBOURS) => self.relay(&mut client, from, &text),
            Some(REFUSED_LATE) => Err(Error::new(ErrorKind::TimedOut, text)),
            None if text.lines().count() == self.size => {
                text.lines().enumerate().map(|(rank, line)| address_of(rank, line)).collect()
            }
            _ => Err(invalid(text)),
        }
    }

    /// Tries until the deadline, since rank 0, and even its name, may come later than this rank, and
    /// may die and be started again.
    fn keep_calling(&self, client: &mut Endpoint, rank: usize, is_relay: bool) -> Result<Answer> {
        let mut pause = Duration::from_millis(5);
        loop {
            let error = match self.call(client, rank, is_relay) {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let cause = without_peer(&error);
            let setting = match error.reason() {
                Some(Reason::KeyRefused) => Some("TAGWIRE_KEY"),
                Some(Reason::NoCommonTransport) => Some("TAGWIRE_TRANSPORTS"),
                reason => reason.map(|_| "their versions"),
            };
            if let Some((setting, reason)) = setting.zip(error.reason()) {
                let text = format!("rank 0 and this differ in {setting}: {cause}");
                return Err(Error::because(ErrorKind::InvalidInput, reason, text));
            } else if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::System) {
                return Err(reword(&error, format!("cannot call rank 0: {cause}")));
            } else if self.left().is_zero() {
                let (late, host, port) =
                    (timed_out(&[0], self.timeout), &self.venue.host, self.venue.port);
                return Err(Error::new(late.kind(), format!("{late} ({host}:{port}: {cause})")));
            }
            std::thread::sleep(pause.min(self.left()));
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn call(&self, client: &mut Endpoint, rank: usize, is_relay: bool) -> Result<Answer> {
        let from = client.insert(&self.find_rank_0()?)?;
        client.connect(from, self.left().clamp(LONGEST_PAUSE, LONGEST_CALL))?;
        // What leads to rank 0 is likely to lead to the others.
        let proven = Vec::from_iter(client.peer_info(from)?.local_ip);
        let address = with_proven(self.builder, self.own, &proven)?;
        let relay = with_proven(self.builder, &client.address()?, &proven)?;
        let offer = Offer { store_port: self.store_port(), relay: is_relay.then_some(relay) };
        let hello = Hello { rank, size: self.size, timeout: self.left(), address };

        let options = |tag| SendOptions::tagged(tag).timeout(self.left() + GRACE);
        client.send(from, options(OFFER), offer.encode().as_bytes())?;
        client.send(from, options(HELLO).data(AFTER_OFFER), hello.encode().as_bytes())?;
        let wanted = RecvOptions::tagged(ANSWER).source(from).timeout(self.left() + GRACE);
        let (status, text) = client.recv_vec(wanted, self.size * MAX_LINE)?;
        Ok(Answer { from, kind: status.data, text: String::from_utf8_lossy(&text).into() })
    }

    fn find_rank_0(&self) -> Result<Address> {
        if !self.venue.is_store {
            return Ok(venue::service(&self.venue.host, self.venue.port)?);
        }
        let word = self.store().and_then(|mut store| store.await_word());
        let read = |word: &str| {
            let (port, host) = word.split_once(' ')?;
            let host = if host.is_empty() { &self.venue.host } else { host };
            venue::service(host, port.parse().ok()?).ok()
        };
        word.as_deref().ok().and_then(read).ok_or_else(|| {
            let cause = word.map_or_else(|error| error.kind().to_string(), |it| format!("`{it}`"));
            let text = format!(
                "torchrun's store does not say where rank 0 is ({cause}); if rank 0 runs release \
                 0.1.0, give every rank a free port in TAGWIRE_JOB_PORT"
            );
            Error::new(ErrorKind::Unreachable, text)
        })
    }

    /// Takes the table from this rank's parent, and passes it on.
    fn relay(&self, endpoint: &mut Endpoint, rank_0: Peer, text: &str) -> Result<Vec<Address>> {
        let neighbours = messages::decode_neighbours(text).filter(|it| !it.is_empty());
        let damaged = || Error::new(ErrorKind::Protocol, "rank 0's answer makes no sense");
        let neighbours = neighbours.ok_or_else(damaged)?;
        let (peers, deadline) = ([(0, rank_0)].into(), self.relay_deadline());
        let links = &mut Relay { endpoint, peers, size: self.size, deadline };
        for (rank, relay) in neighbours.iter().filter(|(rank, _)| *rank != 0) {
            links.introduce(*rank, relay)?;
        }
        let mut ranks = neighbours.iter().map(|&(rank, _)| rank);
        let node = Node { parent: ranks.next(), children: ranks.collect() };
        tree::read_table(&node.spread(links, || Err(damaged()))?, self.size)
    }
}
