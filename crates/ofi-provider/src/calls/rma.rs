//! `fi_rma`.

// Each function only passes its caller's arguments, and with them the manual's contract, on.
#![allow(unsafe_op_in_unsafe_fn)]

use tagwire::raw::Operation;

use super::endpoint::Endpoint;
use super::transfer::{Parts, access};
use super::{array, given, posted};
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::state::Call;

pub(super) static OPS: fi_ops_rma = table!(fi_ops_rma {
    read: single::<FI_READ>,
    readv: vectored::<FI_READ>,
    readmsg: message::<FI_READ>,
    write: single::<FI_WRITE>,
    writev: vectored::<FI_WRITE>,
    writemsg: message::<FI_WRITE>,
    inject,
    writedata,
    injectdata
});

/// `direction` is `FI_READ` or `FI_WRITE`, and `place` is a key and an offset.
unsafe fn post(
    ep: &Endpoint,
    direction: u64,
    parts: &Parts,
    place: (u64, u64),
    call: Call,
) -> Result<()> {
    if direction == FI_READ {
        access(ep, place, (FI_RMA | FI_READ, 0), call, |at| Operation::Read(at, parts.to_write()))
    } else {
        let write = |at| Operation::Write(at, parts.to_read());
        access(ep, place, (FI_RMA | FI_WRITE, parts.len), call, write)
    }
}

unsafe fn post_one(
    ep: &Endpoint,
    direction: u64,
    buffer: (*mut u8, usize),
    place: (u64, u64),
    call: Call,
) -> isize {
    posted(|| post(ep, direction, &Parts::new([buffer].into_iter())?, place, call))
}

unsafe extern "C" fn message<const DIRECTION: u64>(
    ep: &Endpoint,
    msg: Option<&fi_msg_rma>,
    flags: u64,
) -> isize {
    posted(|| {
        let msg = given(msg)?;
        let parts = Parts::of(array(msg.msg_iov, msg.iov_count)?)?;
        let [remote] = array(msg.rma_iov, msg.rma_iov_count)? else { return Err(Errno(FI_EINVAL)) };
        require(parts.len <= remote.len, FI_EINVAL)?;
        let call = Call::flagged(msg.addr, msg.context, msg.data, flags);
        post(ep, DIRECTION, &parts, (remote.key, remote.addr), call)
    })
}

unsafe extern "C" fn single<const DIRECTION: u64>(
    ep: &Endpoint,
    buf: *mut u8,
    len: usize,
    _desc: usize,
    peer: u64,
    addr: u64,
    key: u64,
    context: u64,
) -> isize {
    post_one(ep, DIRECTION, (buf, len), (key, addr), Call::plain(peer, context))
}

unsafe extern "C" fn vectored<const DIRECTION: u64>(
    ep: &Endpoint,
    iov: *const iovec,
    _desc: usize,
    count: usize,
    peer: u64,
    addr: u64,
    key: u64,
    context: u64,
) -> isize {
    let call = Call::plain(peer, context);
    posted(|| post(ep, DIRECTION, &Parts::of(array(iov, count)?)?, (key, addr), call))
}

unsafe extern "C" fn inject(
    ep: &Endpoint,
    buf: *mut u8,
    len: usize,
    peer: u64,
    addr: u64,
    key: u64,
) -> isize {
    post_one(ep, FI_WRITE, (buf, len), (key, addr), Call::inject(peer))
}

unsafe extern "C" fn writedata(
    ep: &Endpoint,
    buf: *mut u8,
    len: usize,
    _desc: usize,
    data: u64,
    peer: u64,
    addr: u64,
    key: u64,
    context: u64,
) -> isize {
    post_one(ep, FI_WRITE, (buf, len), (key, addr), Call::plain(peer, context).with_data(data))
}

unsafe extern "C" fn injectdata(
    ep: &Endpoint,
    buf: *mut u8,
    len: usize,
    data: u64,
    peer: u64,
    addr: u64,
    key: u64,
) -> isize {
    post_one(ep, FI_WRITE, (buf, len), (key, addr), Call::inject(peer).with_data(data))
}
