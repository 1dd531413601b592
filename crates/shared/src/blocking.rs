//! A shared endpoint's blocking calls. They hold the lock only while they make progress.

use std::time::Duration;

use tagwire_engine::{Entry, INJECT_SIZE, Report, Started};
#[cfg(doc)]
use tagwire_worker::Endpoint;
use tagwire_worker::internal::{Blocking, BlockingStrided, Request, Slices};
use tagwire_worker::{
    Atomic, AtomicOp, Claim, Completion, EndpointId, Peer, RecvOptions, Result, RmaOptions,
    SendOptions, Status, Strided, Worker,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::SharedEndpoint;
use crate::call::{Call, Ending};
use crate::hub::{Hub, Interest};

/// Declares each call as its namesake does, and passes it to a method of [`Blocking`].
macro_rules! calls {
    ($(
        $(#[$more:meta])*
        $owner:ident::$name:ident$(<T: $bound:ident $(+ $other:ident)?>)?
        ($($argument:ident: $type:ty),*) -> $output:ty => $call:ident $with:tt;
    )*) => {$(
        #[doc = concat!("As [`", stringify!($owner), "::", stringify!($name), "`].")]
        $(#[$more])*
        pub fn $name$(<T: $bound $(+ $other)?>)?(&self, $($argument: $type),*) -> Result<$output> {
            Caller(self).$call $with
        }
    )*};
}

impl SharedEndpoint {
    calls! {
        /// One thread's messages keep their order.
        Endpoint::send<T: IntoBytes + Immutable>(
            peer: Peer, options: impl Into<SendOptions>, data: &[T]
        ) -> () => send_bytes(peer, options.into(), data.as_bytes());

        Endpoint::recv<T: FromBytes + IntoBytes>(wanted: impl Into<RecvOptions>, buffer: &mut [T])
            -> Status => recv(wanted.into(), buffer.as_mut_bytes());

        Endpoint::send_strided<T: IntoBytes + Immutable>(
            peer: Peer, options: impl Into<SendOptions>, data: &[T], layout: Strided<T>
        ) -> () => send_strided(peer, options.into(), data, layout);

        Endpoint::recv_strided<T: FromBytes + IntoBytes>(
            wanted: impl Into<RecvOptions>, buffer: &mut [T], layout: Strided<T>
        ) -> Status => recv_strided(wanted.into(), buffer, layout);

        Endpoint::recv_vec(wanted: impl Into<RecvOptions>, limit: usize)
            -> (Status, Vec<u8>) => recv_vec(wanted.into(), limit);

        /// Another thread may take the message next; a claim prevents that.
        Endpoint::peek(wanted: impl Into<RecvOptions>) -> Option<Status> => peek(wanted.into());

        Endpoint::claim(wanted: impl Into<RecvOptions>) -> Option<Claim> => claim(wanted.into());

        #[doc(alias = "one-sided")]
        Endpoint::write<T: IntoBytes + Immutable>(peer: Peer, at: impl Into<RmaOptions>, data: &[T])
            -> () => request(peer, Request::Write(at.into()), Slices::source(data));

        #[doc(alias = "one-sided")]
        Endpoint::read<T: FromBytes + IntoBytes>(
            peer: Peer, at: impl Into<RmaOptions>, buffer: &mut [T]
        ) -> () => request(peer, Request::Read(at.into()), Slices::target(buffer));

        Endpoint::atomic<T: Atomic>(
            peer: Peer, at: impl Into<RmaOptions>, op: AtomicOp, operands: &[T]
        ) -> () => request(peer, Request::atomic::<T>(at, op), Slices::source(operands));

        Endpoint::fetch_atomic<T: Atomic>(
            peer: Peer, at: impl Into<RmaOptions>, op: AtomicOp, operands: &[T], old: &mut [T]
        ) -> () => request(peer, Request::atomic::<T>(at, op), Slices::fetching(operands, &[], old));

        Endpoint::compare_atomic<T: Atomic>(
            peer: Peer, at: impl Into<RmaOptions>, op: AtomicOp,
            operands: &[T], comparands: &[T], old: &mut [T]
        ) -> ()
            => request(peer, Request::atomic::<T>(at, op), Slices::fetching(operands, comparands, old));

        Endpoint::fetch_add<T: Atomic>(peer: Peer, at: impl Into<RmaOptions>, amount: T)
            -> T => fetch(peer, Request::atomic::<T>(at, AtomicOp::Sum), amount, &[]);

        Endpoint::compare_swap<T: Atomic>(peer: Peer, at: impl Into<RmaOptions>, expected: T, new: T)
            -> T => fetch(peer, Request::atomic::<T>(at, AtomicOp::CompareSwap), new, &[expected]);

        /// It covers the accesses of every thread and task.
        Endpoint::flush(peer: Peer, timeout: impl Into<Option<Duration>>)
            -> () => request(peer, Request::Flush(0, timeout.into()), Slices::default());

        Endpoint::connect(peer: Peer, timeout: impl Into<Option<Duration>>)
            -> () => connect(peer, timeout.into());
    }
}

/// A thread that waits on a shared endpoint. It is private, since [`Blocking`] shows the worker.
pub(crate) struct Caller<'a>(pub(crate) &'a SharedEndpoint);

impl Caller<'_> {
    /// Sends a message that takes no waiting, or changes nothing and returns false.
    #[inline(always)]
    pub(crate) fn send_tiny(&self, peer: Peer, options: &SendOptions, data: &[u8]) -> bool {
        data.len() <= INJECT_SIZE
            && self.0.shared.attempt(
                #[inline(always)]
                |hub| hub.is_open() && hub.endpoint.send_tiny(peer, options, data),
            )
    }

    #[inline(always)]
    fn send_bytes(&mut self, peer: Peer, options: SendOptions, data: &[u8]) -> Result<()> {
        if self.send_tiny(peer, &options, data) {
            return Ok(());
        }
        self.send_any(peer, options, data)
    }

    #[inline(never)]
    fn send_any(&mut self, peer: Peer, options: SendOptions, data: &[u8]) -> Result<()> {
        self.send(peer, options, data)
    }
}

// SAFETY: a `Call` that ends by recall does so when it is dropped at the latest.
unsafe impl Blocking for Caller<'_> {
    #[inline]
    fn id(&self) -> EndpointId {
        self.0.id
    }

    #[inline(always)]
    fn block<T>(
        &mut self,
        timeout: Option<Duration>,
        ends_on_event: bool,
        mut post: impl FnMut(&mut Worker, Report) -> Result<Started>,
        finish: impl FnOnce(Option<Entry>) -> Result<T>,
    ) -> Result<T> {
        let SharedEndpoint { shared, wait_mode, .. } = self.0;
        let mut call = Call::new(shared, Ending::Recall, ends_on_event);
        let mut finish = Some(finish);
        let mut finish = |entry| finish.take().expect("a call has one outcome")(entry);
        let found = shared.wait(
            *wait_mode,
            timeout,
            #[inline(always)]
            |hub: &mut Hub, waker| {
                call.advance(
                    hub,
                    waker,
                    #[inline(always)]
                    |hub, id| {
                        hub.check_open()?;
                        let report = hub.endpoint.report_for(id.0);
                        post(&mut hub.endpoint, report)
                    },
                    |_, _, entry| finish(entry),
                )
            },
        );
        match found? {
            Some(outcome) => outcome,
            None => shared.visit(|hub| call.time_out(hub))?.and_then(finish),
        }
    }

    fn complete(&mut self, entry: Entry) -> Result<Completion> {
        self.0.shared.visit(|hub| hub.endpoint.complete(entry))
    }

    fn watch<T>(
        &mut self,
        timeout: Option<Duration>,
        mut find: impl FnMut(&mut Worker) -> Option<Result<T>>,
    ) -> Result<T> {
        self.0.watch(Interest::Change, timeout, |hub| find(&mut hub.endpoint))
    }
}
