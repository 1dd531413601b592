//! What an operation matches or targets, and how it is carried out.

use std::time::Duration;

use tagwire_engine::internal::Habits;
use tagwire_engine::{Channel, Outgoing, Trigger, Wanted};

use crate::{Claim, CounterId, Ignore, Level, Peer, RemoteKey, Tag};

/// Stands in for a tag. Untagged messages match only untagged receives, in order.
///
/// ```
/// # use tagwire::*;
/// # let mut endpoint = Endpoint::open()?;
/// # let peer = endpoint.insert(&endpoint.address()?)?;
/// endpoint.send(peer, Untagged, b"first")?;
/// assert_eq!(endpoint.peek(RecvOptions::any_tag())?, None);
/// assert_eq!(endpoint.recv_vec((peer, Untagged), 100)?.1, b"first");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Untagged;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Common {
    pub(crate) context: u64,
    pub(crate) silent: bool,
    pub(crate) fence: bool,
    pub(crate) trigger: Option<Trigger>,
    pub(crate) timeout: Option<Duration>,
}

macro_rules! common_options {
    () => {
        /// A number of the caller's, shown in the completion of a posted operation.
        #[inline]
        pub fn context(mut self, context: u64) -> Self {
            self.common.context = context;
            self
        }

        /// A posted operation that succeeds gets no completion, and its buffers are dropped. It
        /// still counts on a counter, and an error still gets a completion.
        #[inline]
        pub fn silent(mut self) -> Self {
            self.common.silent = true;
            self
        }

        /// Holds the operation back until `counter` reaches `threshold`. Operations that wait for
        /// one counter start in the order of their thresholds, then in the order posted.
        #[inline]
        pub fn after(mut self, counter: CounterId, threshold: u64) -> Self {
            self.common.trigger = Some(Trigger { counter, threshold });
            self
        }

        /// How long a blocking call or a future may take; by default it has no limit. Calls that do
        /// not wait refuse a timeout.
        #[inline]
        pub fn timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
            self.common.timeout = timeout.into();
            self
        }
    };
}

/// How to send. A [`Tag`] or [`Untagged`] converts into this.
///
/// ```
/// use tagwire::{Level, SendOptions, Tag};
/// let synchronous = SendOptions::tagged(Tag(7)).level(Level::Matched).data(42);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SendOptions {
    pub(crate) message: Outgoing,
    pub(crate) common: Common,
}

impl SendOptions {
    /// A message with this tag.
    #[inline]
    pub fn tagged(tag: Tag) -> Self {
        Self::on(Channel::Tagged, tag)
    }

    /// A message without a tag.
    #[inline]
    pub fn untagged() -> Self {
        Self::on(Channel::Untagged, Tag(0))
    }

    /// A message that only [`RecvOptions::private`] matches and no counter counts, for a library
    /// that shares the endpoint with its user.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut endpoint = Endpoint::open()?;
    /// # let peer = endpoint.insert(&endpoint.address()?)?;
    /// endpoint.send(peer, SendOptions::private(Tag(1)), b"between libraries")?;
    /// assert_eq!(endpoint.peek(Tag(1))?, None);
    /// endpoint.recv_vec(RecvOptions::private(Tag(1)).source(peer).or_peer_event(), 100)?;
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn private(tag: Tag) -> Self {
        Self::on(Channel::Private, tag)
    }

    #[inline]
    fn on(channel: Channel, tag: Tag) -> Self {
        let message = Outgoing { channel, tag, data: None, level: Level::Reusable };
        Self { message, common: Common::default() }
    }

    /// Remote completion data: 64 bits that the receiver sees beside the message.
    #[inline]
    pub fn data(mut self, data: u64) -> Self {
        self.message.data = Some(data);
        self
    }

    /// When the send completes. The default is [`Level::Reusable`].
    #[inline]
    pub fn level(mut self, level: Level) -> Self {
        self.message.level = level;
        self
    }

    /// Starts only when every earlier operation towards the peer has completed.
    #[inline]
    pub fn fence(mut self) -> Self {
        self.common.fence = true;
        self
    }

    common_options!();
}

/// What to receive. A [`Tag`] or [`Untagged`] (from any peer), either of them paired with a
/// [`Peer`], or a [`Claim`] converts into this.
///
/// ```
/// use std::time::Duration;
/// use tagwire::{Ignore, RecvOptions, Tag};
/// let any_low_byte = RecvOptions::tagged(Tag(0x700)).ignore(Ignore(0xff));
/// let briefly = any_low_byte.timeout(Duration::from_secs(1));
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RecvOptions {
    pub(crate) wanted: Wanted,
    pub(crate) claim: Option<Claim>,
    pub(crate) ends_on_event: bool,
    pub(crate) habits: Habits,
    pub(crate) common: Common,
}

impl RecvOptions {
    /// A message with this tag, from any peer.
    #[inline]
    pub fn tagged(tag: Tag) -> Self {
        Self::on(Channel::Tagged, tag)
    }

    /// A message with any tag, from any peer.
    #[inline]
    pub fn any_tag() -> Self {
        Self::tagged(Tag(0)).ignore(Ignore::ALL)
    }

    /// A message without a tag, from any peer.
    #[inline]
    pub fn untagged() -> Self {
        Self::on(Channel::Untagged, Tag(0))
    }

    /// A message that was sent with [`SendOptions::private`].
    #[inline]
    pub fn private(tag: Tag) -> Self {
        Self::on(Channel::Private, tag)
    }

    /// The message that was claimed.
    #[inline]
    pub fn claimed(claim: Claim) -> Self {
        Self { claim: Some(claim), ..Self::untagged() }
    }

    #[inline]
    fn on(channel: Channel, tag: Tag) -> Self {
        let wanted = Wanted { channel, source: None, tag, ignore: Ignore::NONE };
        let (habits, common) = Default::default();
        Self { wanted, claim: None, ends_on_event: false, habits, common }
    }

    /// Only from this peer; `None` is any. The receive fails if that peer is lost.
    #[inline]
    pub fn source(mut self, peer: impl Into<Option<Peer>>) -> Self {
        self.wanted.source = peer.into();
        self
    }

    /// The bits of the tag that may differ.
    #[inline]
    pub fn ignore(mut self, ignore: Ignore) -> Self {
        self.wanted.ignore = ignore;
        self
    }

    /// A blocking receive also ends when the endpoint has a [`PeerEvent`](crate::PeerEvent): it
    /// takes the event and fails with its cause, and consumes no message. Without this, a receive
    /// from any peer waits on when a peer dies, as another may still send.
    #[inline]
    pub fn or_peer_event(mut self) -> Self {
        self.ends_on_event = true;
        self
    }

    /// Takes a message only once all of it has arrived, so that a sender which computes or stops in
    /// mid-message holds up no other. Each sender's messages keep their order. This is for a
    /// server's loop; `SharedEndpoint::recv_each` always does it.
    ///
    /// The library collects the next message of each sender, up to the receive's length, and a
    /// receive into a buffer of the caller's then copies it. Meanwhile a later receive may take it.
    /// A message that is too long for this receive is cut off, whichever receive gets it.
    ///
    /// ```
    /// # use tagwire::*;
    /// # let mut server = Endpoint::open()?;
    /// # let own = server.insert(&server.address()?)?;
    /// server.post_send(own, Tag(1), vec![7u8; 2 << 20])?;
    /// let (_, request) = server.recv_vec(RecvOptions::tagged(Tag(1)).when_whole(), 4 << 20)?;
    /// assert_eq!(request.len(), 2 << 20);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn when_whole(mut self) -> Self {
        self.habits.only_whole = true;
        self
    }

    /// If the receive times out, is cancelled or its future is dropped, its message is discarded,
    /// whenever that comes. Without this it waits for another receive, and replies that came too
    /// late would fill the endpoint.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tagwire::*;
    /// # let mut client = Endpoint::open()?;
    /// # let server = client.insert(&client.address()?)?;
    /// let reply = RecvOptions::tagged(Tag(17)).source(server).discard_if_given_up();
    /// let error = client.recv_vec(reply.timeout(Duration::from_millis(1)), 100).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::TimedOut);
    ///
    /// client.send(server, SendOptions::tagged(Tag(17)).level(Level::Matched), b"too late")?;
    /// assert_eq!(client.usage()?.envelopes, 0);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn discard_if_given_up(mut self) -> Self {
        self.habits.drops_message = true;
        self
    }

    common_options!();
}

/// Where a one-sided read, write or atomic goes. A [`RemoteKey`], alone or paired with an offset in
/// bytes, converts into this.
///
/// ```
/// use tagwire::{RemoteKey, RmaOptions};
/// # let key = RemoteKey::from_bits(1);
/// let notifying = RmaOptions::new(key, 4096).data(42).fence();
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
#[doc(alias("one-sided", "RDMA"))]
pub struct RmaOptions {
    pub(crate) key: RemoteKey,
    pub(crate) offset: usize,
    pub(crate) data: Option<u64>,
    pub(crate) common: Common,
}

impl RmaOptions {
    /// `offset` bytes into the peer's region with this key.
    #[inline]
    pub fn new(key: RemoteKey, offset: usize) -> Self {
        Self { key, offset, data: None, common: Common::default() }
    }

    /// For a write: once it has landed, the target gets a completion that shows these 64 bits.
    #[inline]
    pub fn data(mut self, data: u64) -> Self {
        self.data = Some(data);
        self
    }

    /// Starts only when every earlier operation towards the peer has completed.
    #[inline]
    pub fn fence(mut self) -> Self {
        self.common.fence = true;
        self
    }

    common_options!();
}

macro_rules! conversions {
    ($($from:ty => $to:ty: |$value:pat_param| $make:expr;)*) => {$(
        impl From<$from> for $to {
            #[inline]
            fn from($value: $from) -> Self {
                $make
            }
        }
    )*};
}

conversions! {
    Tag => SendOptions: |tag| Self::tagged(tag);
    Untagged => SendOptions: |_| Self::untagged();
    Tag => RecvOptions: |tag| Self::tagged(tag);
    Untagged => RecvOptions: |_| Self::untagged();
    (Peer, Tag) => RecvOptions: |(peer, tag)| Self::tagged(tag).source(peer);
    (Peer, Untagged) => RecvOptions: |(peer, _)| Self::untagged().source(peer);
    Claim => RecvOptions: |claim| Self::claimed(claim);
    RemoteKey => RmaOptions: |key| Self::new(key, 0);
    (RemoteKey, usize) => RmaOptions: |(key, offset)| Self::new(key, offset);
}
