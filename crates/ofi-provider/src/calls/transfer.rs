//! Posts sends, receives, reads, writes and atomics: what all their variants come down to.

use std::ptr::slice_from_raw_parts_mut;

use tagwire::raw::{Destination, Mode, Operation};
use tagwire::{CounterId, EndpointId, Ignore, Level, RecvOptions, RemoteKey, RmaOptions};
use tagwire::{SendOptions, Tag};

use super::counter::Counter;
use super::endpoint::Endpoint;
use super::{Object, array, given};
use crate::abi::*;
use crate::errno::{Result, require};
use crate::offer::{IOV_LIMIT, MAX_MESSAGE};
use crate::state::{Call, Direction, State};

/// An application's buffer.
#[inline(always)]
pub(super) fn buffer(start: *mut u8, len: usize) -> Result<*mut [u8]> {
    require(len == 0 || !start.is_null(), FI_EINVAL)?;
    require(len <= MAX_MESSAGE, FI_EMSGSIZE).map(|()| slice_from_raw_parts_mut(start, len))
}

/// A copy of an application's list of buffers.
pub(super) struct Parts {
    parts: [*mut [u8]; IOV_LIMIT],
    count: usize,
    /// Bytes in all.
    pub(super) len: usize,
}

impl Parts {
    pub(super) fn new(buffers: impl ExactSizeIterator<Item = (*mut u8, usize)>) -> Result<Self> {
        require(buffers.len() <= IOV_LIMIT, FI_EINVAL)?;
        let mut list = Self { parts: [&mut [] as *mut [u8]; IOV_LIMIT], count: 0, len: 0 };
        for (start, len) in buffers {
            list.parts[list.count] = buffer(start, len)?;
            (list.count, list.len) = (list.count + 1, list.len + len);
            require(list.len <= MAX_MESSAGE, FI_EMSGSIZE)?;
        }
        Ok(list)
    }

    pub(super) fn of(list: &[iovec]) -> Result<Self> {
        Self::new(list.iter().map(|part| (part.iov_base, part.iov_len)))
    }

    pub(super) fn to_write(&self) -> &[*mut [u8]] {
        &self.parts[..self.count]
    }

    pub(super) fn to_read(&self) -> &[*const [u8]] {
        // SAFETY: the two kinds of pointer have one layout.
        unsafe { std::slice::from_raw_parts(self.parts.as_ptr().cast(), self.count) }
    }
}

/// Gives send or access options what `call` and `flags` ask for.
macro_rules! conduct {
    ($options:expr, $endpoint:expr, $call:expr, $flags:expr) => {{
        let mut options = $options.context($call.context);
        if let Some(data) = $call.data {
            options = options.data(data);
        }
        if $flags & FI_COMPLETION == 0 {
            options = options.silent();
        }
        if $flags & FI_FENCE != 0 {
            options = options.fence();
        }
        if $flags & FI_TRIGGER != 0 {
            // SAFETY: the manual's contract.
            let (counter, threshold) = unsafe { trigger($endpoint, $call.context) }?;
            options = options.after(counter, threshold);
        }
        options
    }};
}

/// # Safety
/// `context` is null or points to a triggered context.
#[cold]
unsafe fn trigger(endpoint: &Endpoint, context: u64) -> Result<(CounterId, u64)> {
    // SAFETY: the caller vouches for the context, whose type says which member the union holds.
    unsafe {
        let context = given((context as *const fi_triggered_context).as_ref())?;
        require(context.event_type == FI_TRIGGER_THRESHOLD, FI_ENOSYS)?;
        let fi_trigger_threshold { cntr, threshold } = context.trigger.threshold;
        Ok((given(Counter::behind(cntr))?.id_in(&endpoint.domain)?, threshold as u64))
    }
}

/// The application may compute for long after any call, so only its word lets an operation wait.
#[inline(always)]
fn mode(flags: u64) -> Mode {
    if flags & FI_MORE == 0 { Mode::Now } else { Mode::Gather }
}

#[inline(always)]
fn level(flags: u64) -> Level {
    if flags & (FI_MATCH_COMPLETE | FI_DELIVERY_COMPLETE | FI_TRANSMIT_COMPLETE) == 0 {
        Level::Reusable
    } else if flags & FI_MATCH_COMPLETE == 0 {
        Level::Delivered
    } else {
        Level::Matched
    }
}

/// The flags and the tag that a message's completion shows.
#[inline(always)]
fn shown(direction: u64, tag: Option<u64>) -> (u64, u64) {
    tag.map_or((direction | FI_MSG, 0), |tag| (direction | FI_TAGGED, tag))
}

#[inline(always)]
fn send_options(tag: Option<u64>, flags: u64) -> SendOptions {
    tag.map_or(SendOptions::untagged(), |tag| SendOptions::tagged(Tag(tag))).level(level(flags))
}

/// # Safety
/// The manual's contract.
#[inline(always)]
pub(super) unsafe fn send(
    endpoint: &Endpoint,
    (start, len): (*mut u8, usize),
    tag: Option<u64>,
    call: Call,
) -> Result<()> {
    let call = endpoint.complete(call, Direction::Transmit);
    let (data, mut state) = (buffer(start, len)?, endpoint.domain.enter_for_data());
    state.transmit(
        endpoint.key,
        call,
        shown(FI_SEND, tag),
        len,
        #[inline(always)]
        |sender, peer, flags| {
            let options = conduct!(send_options(tag, flags), endpoint, call, flags);
            // SAFETY: the application leaves the buffer alone until the send completes, or
            // `transmit` makes an inject let go of it.
            Ok(unsafe { sender.send_raw(peer, options, data, mode(flags)) })
        },
    )
}

/// # Safety
/// The manual's contract.
pub(super) unsafe fn send_vectored(
    endpoint: &Endpoint,
    (list, count): (*const iovec, usize),
    tag: Option<u64>,
    call: Call,
) -> Result<()> {
    // SAFETY: the manual's contract.
    let list = unsafe { array(list, count) };
    if let Ok([only]) = list {
        // SAFETY: the manual's contract.
        return unsafe { send(endpoint, (only.iov_base, only.iov_len), tag, call) };
    }
    let call = endpoint.complete(call, Direction::Transmit);
    let (parts, mut state) = (Parts::of(list?)?, endpoint.domain.enter_for_data());
    state.transmit(endpoint.key, call, shown(FI_SEND, tag), parts.len, |sender, peer, flags| {
        let options = conduct!(send_options(tag, flags), endpoint, call, flags);
        let operation = Operation::Send(options, parts.to_read());
        // SAFETY: the application leaves the buffers alone until the send completes, or `transmit`
        // makes an inject let go of them.
        Ok(unsafe { sender.post_raw(peer, operation, mode(flags)) })
    })
}

/// Posts the read, write or atomic that `describe` makes, which reads `len` bytes. `kind` is the
/// flags of its completion.
///
/// # Safety
/// The manual's contract.
pub(super) unsafe fn access<'a>(
    endpoint: &Endpoint,
    (key, offset): (u64, u64),
    (kind, len): (u64, usize),
    call: Call,
    describe: impl FnOnce(RmaOptions) -> Operation<'a>,
) -> Result<()> {
    require(call.data.is_none() || kind == FI_RMA | FI_WRITE, FI_EBADFLAGS)?;
    let call = endpoint.complete(call, Direction::Transmit);
    let mut state = endpoint.domain.enter_for_data();
    state.transmit(endpoint.key, call, (kind, 0), len, |sender, peer, flags| {
        let at = RmaOptions::new(RemoteKey::from_bits(key), offset as usize);
        let operation = describe(conduct!(at, endpoint, call, flags));
        // SAFETY: the application leaves the buffers alone until the operation completes, or
        // `transmit` makes an inject let go of those that it reads.
        Ok(unsafe { sender.post_raw(peer, operation, mode(flags)) })
    })
}

/// `pattern` is the tag and the ignored bits, unless the receive is untagged.
///
/// # Safety
/// The manual's contract.
#[inline(always)]
pub(super) unsafe fn receive(
    endpoint: &Endpoint,
    (list, count): (*const iovec, usize),
    pattern: Option<(u64, u64)>,
    call: Call,
) -> Result<()> {
    const SPECIAL: u64 = FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD | FI_TRIGGER;
    let wanted = pattern.map_or(RecvOptions::untagged(), |(tag, ignore)| {
        RecvOptions::tagged(Tag(tag)).ignore(Ignore(ignore))
    });
    let call = endpoint.complete(call, Direction::Receive);
    let shown = shown(FI_RECV, pattern.map(|(tag, _)| tag));
    let mut state = endpoint.domain.enter_for_data();
    let (wanted, flags, id) =
        state.prepare_receive(endpoint.key, call, wanted, pattern.is_some())?;
    // SAFETY: the manual's contract: the buffers are the receive's until it completes.
    unsafe {
        match array(list, count) {
            Ok([only]) if flags & SPECIAL == 0 => {
                let into = buffer(only.iov_base, only.iov_len)?;
                state.receive(
                    (endpoint.key, id),
                    call.context,
                    shown,
                    #[inline(always)]
                    |receiver| receiver.recv_raw(wanted, into),
                )
            }
            list => {
                let special = Special { id, wanted, context: call.context, flags, shown };
                special.post(endpoint, &mut state, list)
            }
        }
    }
}

/// Any receive but a plain one into one buffer.
struct Special {
    id: EndpointId,
    wanted: RecvOptions,
    context: u64,
    flags: u64,
    shown: (u64, u64),
}

impl Special {
    /// # Safety
    /// The manual's contract.
    #[inline(never)]
    unsafe fn post(
        self,
        endpoint: &Endpoint,
        state: &mut State,
        list: Result<&[iovec]>,
    ) -> Result<()> {
        let (Self { id, mut wanted, context, flags, shown }, key) = (self, endpoint.key);
        if flags & (FI_PEEK | FI_DISCARD) != 0 {
            return state.probe(key, context, wanted, flags);
        }
        let parts = Parts::of(list?)?;
        if flags & FI_CLAIM != 0 {
            require(flags & (FI_MULTI_RECV | FI_TRIGGER) == 0, FI_EBADFLAGS)?;
            wanted = RecvOptions::claimed(state.take_claim(key, context)?).context(context);
            wanted = if flags & FI_COMPLETION == 0 { wanted.silent() } else { wanted };
        }
        if flags & FI_TRIGGER != 0 {
            // SAFETY: the manual's contract.
            let (counter, threshold) = unsafe { trigger(endpoint, context) }?;
            wanted = wanted.after(counter, threshold);
        }
        if flags & FI_MULTI_RECV == 0 {
            // SAFETY: the buffers are the receive's until it completes.
            return state.receive((key, id), context, shown, |receiver| unsafe {
                receiver.recv_raw_into(wanted, Destination::Vectored(parts.to_write()))
            });
        }
        require(parts.count == 1, FI_EINVAL)?;
        let memory = parts.parts[0];
        let start = memory.cast::<u8>() as usize;
        // SAFETY: the buffer is the receive's until it is released.
        state.receive_many(key, context, start, |receiver, context, min_free| unsafe {
            receiver.recv_raw_into(wanted.context(context), Destination::Multi { memory, min_free })
        })
    }
}
