//! The endpoint's calls that name a peer, on the job itself. Through `DerefMut` the job would be
//! borrowed before their arguments, so that `job.send(job.peer(0)?, ..)` would not compile.

use std::io::{IoSlice, IoSliceMut};
use std::time::Duration;

use tagwire::{
    Atomic, AtomicOp, Buffer, Claim, OpId, Peer, RecvOptions, Rejected, Result, RmaOptions,
    SendOptions, Status,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Job;

macro_rules! forward {
    ($($name:ident$(<T: $bound:ident $(+ $other:ident)?>)?($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("As [`Endpoint::", stringify!($name), "`](tagwire::Endpoint::", stringify!($name), ").")]
        #[inline(always)]
        pub fn $name$(<T: $bound $(+ $other)?>)?(&mut self, $($argument: $type),*) -> $output {
            self.endpoint.$name($($argument),*)
        }
    )*};
}

impl Job {
    forward! {
        send<T: IntoBytes + Immutable>(peer: Peer, options: impl Into<SendOptions>, data: &[T])
            -> Result<()>;
        send_vectored(peer: Peer, options: impl Into<SendOptions>, parts: &[IoSlice<'_>])
            -> Result<()>;
        inject<T: IntoBytes + Immutable>(peer: Peer, options: impl Into<SendOptions>, data: &[T])
            -> Result<()>;
        recv<T: FromBytes + IntoBytes>(wanted: impl Into<RecvOptions>, buffer: &mut [T])
            -> Result<Status>;
        recv_vectored(wanted: impl Into<RecvOptions>, parts: &mut [IoSliceMut<'_>])
            -> Result<Status>;
        recv_vec(wanted: impl Into<RecvOptions>, limit: usize) -> Result<(Status, Vec<u8>)>;
        peek(wanted: impl Into<RecvOptions>) -> Result<Option<Status>>;
        claim(wanted: impl Into<RecvOptions>) -> Result<Option<Claim>>;
        write<T: IntoBytes + Immutable>(peer: Peer, at: impl Into<RmaOptions>, data: &[T])
            -> Result<()>;
        read<T: FromBytes + IntoBytes>(peer: Peer, at: impl Into<RmaOptions>, buffer: &mut [T])
            -> Result<()>;
        atomic<T: Atomic>(peer: Peer, at: impl Into<RmaOptions>, op: AtomicOp, operands: &[T])
            -> Result<()>;
        fetch_add<T: Atomic>(peer: Peer, at: impl Into<RmaOptions>, amount: T) -> Result<T>;
        compare_swap<T: Atomic>(peer: Peer, at: impl Into<RmaOptions>, expected: T, new: T)
            -> Result<T>;
        flush(peer: Peer, timeout: impl Into<Option<Duration>>) -> Result<()>;
        connect(peer: Peer, timeout: impl Into<Option<Duration>>) -> Result<()>;
        abort(peer: Peer) -> Result<()>;
        post_send(peer: Peer, options: impl Into<SendOptions>, buffer: impl Into<Buffer>)
            -> Result<OpId, Rejected>;
        post_recv(wanted: impl Into<RecvOptions>, buffer: impl Into<Buffer>)
            -> Result<OpId, Rejected>;
        post_write(peer: Peer, at: impl Into<RmaOptions>, buffer: impl Into<Buffer>)
            -> Result<OpId, Rejected>;
        post_read(peer: Peer, at: impl Into<RmaOptions>, buffer: impl Into<Buffer>)
            -> Result<OpId, Rejected>;
    }
}
