//! What a data transfer call needs from its endpoint, before and after the worker has it.

use tagwire::{
    Claim, Endpoint, EndpointId, Error, ErrorKind, OpId, Peer, QueueId, RecvOptions,
    Result as Posted, Worker, internal,
};

use super::completions::{Completions, Failure, MultiReceive};
use super::endpoints::Side;
use super::{EndpointKey, Entry, State};
use crate::abi::*;
use crate::errno::{Errno, Result, require, require_flags};
use crate::offer::{INJECT_SIZE, LEVELS, RX_DEFAULTS, TX_DEFAULTS};

const TX_FLAGS: u64 = TX_DEFAULTS | FI_MORE | FI_REMOTE_CQ_DATA | FI_FENCE | FI_TRIGGER;
const PROBES: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD;
/// Programs pass some flags to receives that only mean something to a send.
const RX_FLAGS: u64 = RX_DEFAULTS | FI_MORE | FI_TRIGGER | PROBES | FI_REMOTE_CQ_DATA | LEVELS;

/// Where an operation's flags come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flags {
    Defaults(u64),
    Given(u64),
    /// One of the `inject` calls, which never have a completion.
    Inject,
}

/// What all data transfer calls have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) addr: u64,
    pub(crate) context: u64,
    pub(crate) data: Option<u64>,
    flags: Flags,
}

impl Call {
    #[inline(always)]
    pub(crate) fn plain(addr: u64, context: u64) -> Self {
        Self { addr, context, data: None, flags: Flags::Defaults(0) }
    }

    #[inline(always)]
    pub(crate) fn inject(addr: u64) -> Self {
        Self { addr, context: 0, data: None, flags: Flags::Inject }
    }

    #[inline(always)]
    pub(crate) fn flagged(addr: u64, context: u64, data: u64, flags: u64) -> Self {
        let data = (flags & FI_REMOTE_CQ_DATA != 0).then_some(data);
        Self { addr, context, data, flags: Flags::Given(flags) }
    }

    #[inline(always)]
    pub(crate) fn with_data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Adds the default flags, or the endpoint's context to a call that takes none.
    #[inline(always)]
    pub(crate) fn through(self, context: u64, defaults: impl FnOnce() -> u64) -> Self {
        match self.flags {
            Flags::Defaults(_) => Self { flags: Flags::Defaults(defaults()), ..self },
            Flags::Given(_) => self,
            Flags::Inject => Self { context, ..self },
        }
    }

    /// Has `FI_COMPLETION` exactly if a success gets an entry.
    #[inline(always)]
    fn flags(&self, side: &Side, known: u64) -> Result<u64> {
        match self.flags {
            Flags::Defaults(flags) => Ok(flags | side.implied),
            Flags::Given(flags) => require_flags(flags, known).map(|()| flags | side.implied),
            Flags::Inject => Ok(FI_INJECT),
        }
    }
}

impl super::endpoints::Endpoint {
    #[cold]
    fn why_closed(&self) -> Errno {
        Errno(if self.is_enabled { FI_ENOCQ } else { FI_EOPBADSTATE })
    }

    #[inline(always)]
    fn relay_for(&self, call: &Call, flags: u64) -> Option<QueueId> {
        self.relayed.map(|[reported, silent, injected]| match call.flags {
            Flags::Inject => injected,
            _ if flags & FI_COMPLETION != 0 => reported,
            _ => silent,
        })
    }
}

impl State {
    /// Has `post` start an operation towards a peer, given its flags. `shown` is the flags and the
    /// tag of its completion, and `len` is how many bytes it reads.
    #[inline(always)]
    pub(crate) fn transmit(
        &mut self,
        key: EndpointKey,
        call: Call,
        shown: (u64, u64),
        len: usize,
        post: impl FnOnce(&mut Endpoint<&mut Worker>, Peer, u64) -> Result<Posted<OpId>>,
    ) -> Result<()> {
        let endpoint = &self.endpoints[key.0];
        if !endpoint.tx.is_open {
            return Err(endpoint.why_closed());
        }
        let flags = call.flags(&endpoint.tx, TX_FLAGS)?;
        let (relay, port) = (endpoint.relay_for(&call, flags), &self.ports[endpoint.port]);
        let (id, peer) = match port.peer(call.addr) {
            Some(peer) => (port.id, peer),
            None => (port.id, self.receiver_at(endpoint.port, call.addr)?),
        };
        require(flags & FI_INJECT == 0 || len <= INJECT_SIZE, FI_EMSGSIZE)?;
        let is_unreported = call.flags == Flags::Inject;
        if is_unreported
            && (len > tagwire::INJECT_SIZE || internal::would_queue(&mut self.worker, peer))
        {
            self.admit_inject((id, peer), shown.0, len)?;
        }
        let (mut sender, mut posted_flags) = (self.worker.endpoint(id)?, flags);
        if let Some(queue) = relay {
            (sender, posted_flags) = (sender.reporting_to(queue)?, flags | FI_COMPLETION);
        }
        let posted = match post(&mut sender, peer, posted_flags)? {
            Ok(op) if op == OpId::FINISHED || flags & FI_INJECT == 0 => Ok(()),
            Ok(op) if is_unreported => self.settle_inject((id, peer), op)?,
            Ok(op) => internal::release_source(&mut self.worker, op),
            Err(error) => Err(error),
        };
        self.gather(flags);
        if let Err(error) = posted {
            return self.refused(key, call.context, shown, error);
        }
        if relay.is_some() {
            self.completions.relay(&mut self.worker);
        }
        Ok(())
    }

    /// Sends what waits for company, for any peer, unless these flags announce more.
    #[inline(always)]
    fn gather(&mut self, flags: u64) {
        if flags & FI_MORE != 0 {
            self.has_gathered = true;
        } else if self.has_gathered {
            cold_path();
            self.has_gathered = false;
            let _a_forked_child_has_nothing_to_send = self.worker.send_gathered();
        }
    }

    /// The worker refuses an operation for a lost peer, where libfabric expects an error entry.
    #[cold]
    fn refused(
        &mut self,
        key: EndpointKey,
        context: u64,
        (flags, tag): (u64, u64),
        error: Error,
    ) -> Result<()> {
        use ErrorKind::{PeerClosed, PeerFailed, Protocol, TryAgain, Unreachable};
        if error.kind() == TryAgain {
            self.progress();
        }
        if !matches!(error.kind(), PeerFailed | PeerClosed | Protocol | Unreachable) {
            return Err(error.into());
        }
        self.endpoints[key.0].counters.count(&mut self.worker, flags, false);
        let fields = fi_cq_tagged_entry { op_context: context, flags, tag, ..Default::default() };
        self.report(key, Entry { fields, sender: None }, Some(Failure::of(error)));
        Ok(())
    }

    fn report(&mut self, key: EndpointKey, entry: Entry, failure: Option<Failure>) {
        let endpoint = &self.endpoints[key.0];
        let is_received = entry.fields.flags & (FI_RECV | FI_MULTI_RECV) != 0;
        if let Some(queue) = if is_received { endpoint.rx.queue } else { endpoint.tx.queue } {
            self.completions.push(&mut self.worker, queue, entry, failure);
        }
    }

    /// Completes `wanted` with a receive's source and context, and gives its flags and the worker's
    /// endpoint that takes it.
    #[inline(always)]
    pub(crate) fn prepare_receive(
        &mut self,
        key: EndpointKey,
        call: Call,
        wanted: RecvOptions,
        is_tagged: bool,
    ) -> Result<(RecvOptions, u64, EndpointId)> {
        let endpoint = &self.endpoints[key.0];
        if !endpoint.rx.is_open {
            return Err(endpoint.why_closed());
        }
        let mut flags =
            call.flags(&endpoint.rx, if is_tagged { RX_FLAGS } else { RX_FLAGS & !PROBES })?;
        if is_tagged && matches!(call.flags, Flags::Defaults(_)) {
            flags &= !FI_MULTI_RECV;
        }
        let is_claimed = flags & (FI_PEEK | FI_CLAIM) == FI_CLAIM;
        let (mut wanted, port) = (wanted.context(call.context), &self.ports[endpoint.port]);
        let id = port.id;
        if endpoint.setup.is_directed && call.addr != FI_ADDR_UNSPEC && !is_claimed {
            let peer = port.peer(call.addr);
            wanted =
                wanted.source(peer.map_or_else(|| self.sender_at(endpoint.port, call.addr), Ok)?);
        }
        if self.has_gathered {
            self.gather(flags);
        }
        Ok((if flags & FI_COMPLETION == 0 { wanted.silent() } else { wanted }, flags, id))
    }

    /// Has `post` start a receive. `shown` is the flags and the tag of its completion.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        (key, id): (EndpointKey, EndpointId),
        context: u64,
        shown: (u64, u64),
        post: impl FnOnce(&mut Endpoint<&mut Worker>) -> Posted<OpId>,
    ) -> Result<()> {
        match post(&mut self.worker.endpoint(id)?) {
            Ok(_) => Ok(()),
            Err(error) => self.refused(key, context, shown, error),
        }
    }

    /// Has `post` start a multi-receive into `buffer`, given its context and least free space.
    pub(crate) fn receive_many(
        &mut self,
        key: EndpointKey,
        context: u64,
        buffer: usize,
        post: impl FnOnce(&mut Endpoint<&mut Worker>, u64, usize) -> Posted<OpId>,
    ) -> Result<()> {
        let record = self.completions.multi_receives.vacant_key();
        let min_free = self.endpoints[key.0].min_multi_recv;
        match post(&mut self.port_of(key)?, Completions::multi_context(record), min_free) {
            Ok(op) => {
                let multi = MultiReceive { endpoint: key, context, buffer, op };
                self.completions.multi_receives.insert(multi);
                Ok(())
            }
            Err(error) => self.refused(key, context, (FI_MULTI_RECV, 0), error),
        }
    }

    /// A receive with `FI_PEEK`, or one that discards a claimed message.
    pub(crate) fn probe(
        &mut self,
        key: EndpointKey,
        context: u64,
        wanted: RecvOptions,
        flags: u64,
    ) -> Result<()> {
        let found = match flags & (PROBES | FI_TRIGGER | FI_MULTI_RECV) {
            FI_PEEK => self.port_of(key)?.peek(wanted),
            both if both == FI_PEEK | FI_DISCARD => self.port_of(key)?.discard(wanted),
            both if both == FI_CLAIM | FI_DISCARD => {
                let claim = self.take_claim(key, context)?;
                self.port_of(key)?.discard(claim)
            }
            both if both == FI_PEEK | FI_CLAIM => {
                require(context != 0, FI_EINVAL)?;
                let claim = self.port_of(key)?.claim(wanted);
                if let Ok(Some(claim)) = claim {
                    self.endpoints[key.0].claims.insert(context, claim);
                }
                claim.map(|claim| claim.as_ref().map(Claim::status))
            }
            _ => return Err(Errno(FI_EBADFLAGS)),
        };
        let mut entry = Entry::default();
        (entry.fields.op_context, entry.fields.flags) = (context, FI_TAGGED | FI_RECV);
        let failure = match found {
            Ok(Some(status)) => {
                let fields = &mut entry.fields;
                (fields.len, fields.tag, entry.sender) =
                    (status.len, status.tag.0, Some(status.source));
                if let Some(data) = status.data {
                    (fields.data, fields.flags) = (data, fields.flags | FI_REMOTE_CQ_DATA);
                }
                None
            }
            Ok(None) => Some(Failure::bare(FI_ENOMSG)),
            Err(error) => Some(Failure::of(error)),
        };
        self.report(key, entry, failure);
        Ok(())
    }

    /// The message that a peek with this context claimed.
    pub(crate) fn take_claim(&mut self, key: EndpointKey, context: u64) -> Result<Claim> {
        self.endpoints[key.0].claims.remove(&context).ok_or(Errno(FI_EINVAL))
    }

    /// Cancels one operation with this context, if one can still be. Injects cannot, though they
    /// have the endpoint's context.
    pub(crate) fn cancel(
        &mut self,
        key: EndpointKey,
        context: u64,
        names_injects: bool,
    ) -> Result<()> {
        let mut multis = self.completions.multi_receives.iter().map(|(_, multi)| multi);
        let multi = multis.rfind(|it| it.endpoint == key && it.context == context).map(|it| it.op);
        let mut found = Vec::new();
        match self.endpoints[key.0].relayed {
            None => found = self.port_of(key)?.find(context),
            Some(queues) => {
                for queue in queues {
                    found.extend(self.port_of(key)?.reporting_to(queue)?.find(context));
                }
            }
        }
        let is_inject = |op| names_injects && internal::has_copy(&self.worker, op);
        let chosen = multi.into_iter().chain(found.into_iter().find(|&op| !is_inject(op)));
        chosen.filter(|_| context != 0).try_for_each(|op| Ok(self.worker.cancel(op)?))
    }

    #[inline(always)]
    fn port_of(&mut self, key: EndpointKey) -> Result<Endpoint<&mut Worker>> {
        Ok(self.worker.endpoint(self.ports[self.endpoints[key.0].port].id)?)
    }
}

/// Marks its branch as rare, as `std::hint::cold_path` does from Rust 1.95.
#[cold]
#[inline(always)]
fn cold_path() {}
