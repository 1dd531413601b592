//! A token that goes round more ranks than there are cores.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use anyhow::{Context, Result, ensure};
use tagwire::{Endpoint, Peer, TransportKind};

use crate::link::{DATA, builder, time_each};
use crate::partner::{Channel, Partner};
use crate::row::Row;
use crate::sampler::Sampler;

const RANKS: usize = 8;
const WARM_UP_LAPS: usize = 20;
const LAPS: usize = 200;
/// The side of the comparison that uses blocking Unix sockets.
const SOCKETS: usize = 0;

pub(super) fn measure(transport: TransportKind) -> Result<Vec<Row>> {
    let mut sampler = Sampler::new()?;
    let seat = Seat::open(transport)?;
    // Each rank sends to the one that was started before it.
    let (mut card, mut partners) = (seat.card()?, Vec::new());
    for _ in 1..RANKS {
        let mut partner = Partner::start()?;
        partner.order(format_args!("ring {transport}"))?;
        partner.channel.say(card)?;
        card = partner.channel.hear()?;
        partners.push(partner);
    }
    let mut rank = seat.join(&card)?;
    let times = sampler.compare(|side| {
        partners.iter_mut().try_for_each(|partner| partner.order(side))?;
        let mut lap = |token| {
            rank.send(side, token)?;
            ensure!(rank.recv(side)? == token + RANKS as u64 - 1, "the token missed a rank");
            Ok(())
        };
        time_each(WARM_UP_LAPS, &mut lap)?;
        Ok(time_each(LAPS, lap)? / RANKS as f64)
    })?;
    drop(partners);
    Ok(vec![times.ratio("a hop against blocking Unix sockets").at_most(3.0)])
}

pub(crate) fn follow(channel: &mut Channel, transport: TransportKind) -> Result<()> {
    let (seat, next) = (Seat::open(transport)?, channel.hear()?);
    channel.say(seat.card()?)?;
    let mut rank = seat.join(&next)?;
    while let Ok(side) = channel.hear() {
        let side = side.parse()?;
        channel.say("")?;
        for _ in 0..WARM_UP_LAPS + LAPS {
            let token = rank.recv(side)?;
            rank.send(side, token + 1)?;
        }
    }
    Ok(())
}

/// A rank that has yet to meet its neighbours.
struct Seat(Endpoint, UnixListener);

impl Seat {
    fn open(transport: TransportKind) -> Result<Self> {
        let listener = UnixListener::bind_addr(&socket_of(&std::process::id().to_string())?)?;
        Ok(Self(builder(transport).open()?, listener))
    }

    /// What another rank needs to reach this one.
    fn card(&self) -> Result<String> {
        Ok(format!("{} {}", std::process::id(), self.0.address()?))
    }

    fn join(self, next: &str) -> Result<Rank> {
        let Self(mut endpoint, listener) = self;
        let (process, address) = next.split_once(' ').context("not a rank's card")?;
        let (next, to) = (endpoint.insert(&address.parse()?)?, socket_of(process)?);
        Ok(Rank { endpoint, next, to: UnixStream::connect_addr(&to)?, from: listener.accept()?.0 })
    }
}

fn socket_of(process: &str) -> std::io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("tagwire-bench-{process}"))
}

struct Rank {
    endpoint: Endpoint,
    next: Peer,
    to: UnixStream,
    from: UnixStream,
}

impl Rank {
    fn send(&mut self, side: usize, token: u64) -> Result<()> {
        match side {
            SOCKETS => self.to.write_all(&token.to_ne_bytes())?,
            _ => self.endpoint.send(self.next, DATA, &token.to_ne_bytes())?,
        }
        Ok(())
    }

    fn recv(&mut self, side: usize) -> Result<u64> {
        let mut token = [0; 8];
        match side {
            SOCKETS => self.from.read_exact(&mut token)?,
            _ => self.endpoint.recv(DATA, &mut token).map(drop)?,
        }
        Ok(u64::from_ne_bytes(token))
    }
}
