//! Looking at messages before receiving them.

use std::borrow::BorrowMut;

use tagwire_engine::{ClaimId, Target};

use crate::waiting::Blocking;
use crate::{Endpoint, Peer, RecvOptions, Result, Status, Worker};

/// A message that no other receive can match any more. Pass it to any receive in place of a tag, or
/// to [`Endpoint::discard`], once.
#[derive(Clone, Copy, Debug)]
#[must_use = "the message waits until it is received or discarded"]
pub struct Claim {
    pub(crate) id: ClaimId,
    pub(crate) status: Status,
}

impl Claim {
    /// Describes the message.
    pub fn status(&self) -> Status {
        self.status
    }
}

impl<W: BorrowMut<Worker>> Endpoint<W> {
    /// Describes the message that a receive would match now, or gives `None`. With a timeout in
    /// `wanted`, it waits that long for one; `Duration::MAX` waits without limit.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// assert_eq!(endpoint.peek(Tag(1))?, None);
    /// endpoint.send(peer, Tag(1), &[0u8; 30])?;
    /// let wanted = RecvOptions::tagged(Tag(1)).timeout(std::time::Duration::MAX);
    /// assert_eq!(endpoint.peek(wanted)?.unwrap().len, 30);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("probe", "unexpected queue"))]
    pub fn peek(&mut self, wanted: impl Into<RecvOptions>) -> Result<Option<Status>> {
        self.blocking().peek(wanted.into())
    }

    /// Like [`Endpoint::peek`], and reserves the message.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tagwire::{Endpoint, Peer, RecvOptions, Tag};
    ///
    /// let mut endpoint = Endpoint::open()?;
    /// let own = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.send(own, Tag(3), &[1.0f32; 10])?;
    ///
    /// let claim = endpoint.claim(RecvOptions::any_tag().timeout(Duration::MAX))?.unwrap();
    /// let mut values = vec![0.0f32; claim.status().count::<f32>()];
    /// endpoint.recv(claim, &mut values)?;
    /// assert_eq!(values, [1.0; 10]);
    /// # Ok::<(), tagwire::Error>(())
    /// ```
    #[doc(alias = "mprobe")]
    pub fn claim(&mut self, wanted: impl Into<RecvOptions>) -> Result<Option<Claim>> {
        self.blocking().claim(wanted.into())
    }

    /// Drops a claimed message, or the one that [`Endpoint::peek`] would describe. Its send
    /// succeeds.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.send(peer, SendOptions::tagged(Tag(1)).level(Level::Delivered), b"unwanted")?;
    /// let claim = endpoint.claim(Tag(1))?.unwrap();
    /// assert_eq!(endpoint.discard(RecvOptions::claimed(claim))?, Some(claim.status()));
    /// assert_eq!(endpoint.discard(Tag(1))?, None);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn discard(&mut self, wanted: impl Into<RecvOptions>) -> Result<Option<Status>> {
        let options = wanted.into();
        let found = if options.claim.is_some() { options.claim } else { self.claim(options)? };
        let Some(claim) = found else { return Ok(None) };
        let (id, options) = (self.id, RecvOptions::claimed(claim).context(options.common.context));
        let report = options.silent().common.report(self.queues.recv)?;
        self.start_recv_into(id, options, Target::Discard, report)?;
        Ok(Some(claim.status))
    }

    /// Drops every message of `peer`'s that waits for a receive, and returns how many. Their sends
    /// succeed. A server calls it for a client that has left, whose messages would otherwise count
    /// against its limits; it works after [`Endpoint::remove`] too.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut server = Endpoint::open()?;
    /// # let client = server.insert(&server.address()?)?;
    /// server.send(client, SendOptions::tagged(Tag(77)).level(Level::Delivered), b"unasked")?;
    /// assert_eq!(server.discard_from(client)?, 1);
    /// assert_eq!(server.usage()?.envelopes, 0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn discard_from(&mut self, peer: Peer) -> Result<usize> {
        let id = self.id;
        let (engine, wire) = self.runtime.parts()?;
        engine.discard_from(wire, id, peer)
    }
}
