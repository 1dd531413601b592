//! `fi_atomic`.

// Each function only passes its caller's arguments, and with them the manual's contract, on.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ffi::c_int;

use tagwire::raw::Operation;
use tagwire::{AtomicOp, Scalar};

use super::domain::DomainObject;
use super::endpoint::Endpoint;
use super::transfer::{Parts, access};
use super::{Out, array, given, posted, status};
use crate::abi::*;
use crate::errno::{Errno, Result, require};
use crate::state::Call;

/// The bytes in one atomic. It travels in pieces, so this only keeps callers' arithmetic small.
const MAX_LEN: usize = 1 << 30;

pub(super) static OPS: fi_ops_atomic = table!(fi_ops_atomic {
    write,
    writev,
    writemsg,
    inject,
    readwrite,
    readwritev,
    readwritemsg,
    compwrite,
    compwritev,
    compwritemsg,
    writevalid,
    readwritevalid,
    compwritevalid
});

/// An application's list of runs of elements.
type List = (*const fi_ioc, usize);

/// The three families of calls, with the buffers that each has beside its operands.
#[derive(Clone, Copy)]
enum Family {
    Write,
    Fetch { results: List },
    Compare { comparands: List, results: List },
}

const NO_LIST: List = (std::ptr::null(), 0);
const FETCH: Family = Family::Fetch { results: NO_LIST };
const COMPARE: Family = Family::Compare { comparands: NO_LIST, results: NO_LIST };

fn supported(family: Family, datatype: c_int, op: c_int) -> Result<(Scalar, AtomicOp)> {
    let scalar = match datatype {
        FI_INT8 => Scalar::I8,
        FI_UINT8 => Scalar::U8,
        FI_INT16 => Scalar::I16,
        FI_UINT16 => Scalar::U16,
        FI_INT32 => Scalar::I32,
        FI_UINT32 => Scalar::U32,
        FI_INT64 => Scalar::I64,
        FI_UINT64 => Scalar::U64,
        FI_FLOAT => Scalar::F32,
        FI_DOUBLE => Scalar::F64,
        FI_INT128 => Scalar::I128,
        FI_UINT128 => Scalar::U128,
        _ => return Err(Errno(FI_EOPNOTSUPP)),
    };
    let op = match op {
        FI_MIN => AtomicOp::Min,
        FI_MAX => AtomicOp::Max,
        FI_SUM => AtomicOp::Sum,
        FI_PROD => AtomicOp::Product,
        FI_LOR => AtomicOp::LogicalOr,
        FI_LAND => AtomicOp::LogicalAnd,
        FI_BOR => AtomicOp::BitOr,
        FI_BAND => AtomicOp::BitAnd,
        FI_LXOR => AtomicOp::LogicalXor,
        FI_BXOR => AtomicOp::BitXor,
        FI_ATOMIC_READ => AtomicOp::Read,
        FI_ATOMIC_WRITE => AtomicOp::Swap,
        FI_CSWAP => AtomicOp::CompareSwap,
        FI_CSWAP_NE => AtomicOp::SwapIfNotEqual,
        FI_CSWAP_LE => AtomicOp::SwapIfAtMost,
        FI_CSWAP_LT => AtomicOp::SwapIfLess,
        FI_CSWAP_GE => AtomicOp::SwapIfAtLeast,
        FI_CSWAP_GT => AtomicOp::SwapIfGreater,
        FI_MSWAP => AtomicOp::MaskedSwap,
        _ => return Err(Errno(FI_EOPNOTSUPP)),
    };
    let fits = match family {
        Family::Write => !op.compares() && op != AtomicOp::Read,
        Family::Fetch { .. } => !op.compares(),
        Family::Compare { .. } => op.compares(),
    };
    require(fits && op.supports(scalar), FI_EOPNOTSUPP).map(|()| (scalar, op))
}

/// `place` is a key and an offset.
unsafe fn post(
    ep: &Endpoint,
    operands: List,
    family: Family,
    place: (u64, u64),
    (datatype, op): (c_int, c_int),
    call: Call,
) -> isize {
    posted(|| {
        let (scalar, op) = supported(family, datatype, op)?;
        let parts = |(list, count): List| {
            let runs = array(list, count)?.iter();
            let parts =
                Parts::new(runs.map(|run| (run.addr, run.count.saturating_mul(scalar.size()))))?;
            require(parts.len <= MAX_LEN, FI_EMSGSIZE).map(|()| parts)
        };
        let (comparands, results) = match family {
            Family::Write => (NO_LIST, None),
            Family::Fetch { results } => (NO_LIST, Some(results)),
            Family::Compare { comparands, results } => (comparands, Some(results)),
        };
        let operands = parts(if op == AtomicOp::Read { NO_LIST } else { operands })?;
        let (comparands, results) = (parts(comparands)?, results.map(parts).transpose()?);
        let kind = FI_ATOMIC | if results.is_some() { FI_READ } else { FI_WRITE };
        access(ep, place, (kind, operands.len), call, |at| Operation::Atomic {
            at,
            op,
            scalar,
            operands: operands.to_read(),
            comparands: comparands.to_read(),
            old: results.as_ref().map(Parts::to_write),
        })
    })
}

unsafe fn post_message(
    ep: &Endpoint,
    msg: Option<&fi_msg_atomic>,
    family: Family,
    flags: u64,
) -> isize {
    let Some(msg) = msg else { return -FI_EINVAL as isize };
    let Ok([remote]) = array(msg.rma_iov, msg.rma_iov_count) else { return -FI_EINVAL as isize };
    let call = Call::flagged(msg.addr, msg.context, msg.data, flags);
    let (operands, place) = ((msg.msg_iov, msg.iov_count), (remote.key, remote.addr));
    post(ep, operands, family, place, (msg.datatype, msg.op), call)
}

unsafe extern "C" fn write(
    ep: &Endpoint,
    buf: *mut u8,
    count: usize,
    _desc: usize,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: u64,
) -> isize {
    writev(ep, &fi_ioc { addr: buf, count }, 0, 1, peer, addr, key, datatype, op, context)
}

unsafe extern "C" fn writev(
    ep: &Endpoint,
    iov: *const fi_ioc,
    _desc: usize,
    count: usize,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: u64,
) -> isize {
    post(ep, (iov, count), Family::Write, (key, addr), (datatype, op), Call::plain(peer, context))
}

unsafe extern "C" fn writemsg(ep: &Endpoint, msg: Option<&fi_msg_atomic>, flags: u64) -> isize {
    post_message(ep, msg, Family::Write, flags)
}

unsafe extern "C" fn inject(
    ep: &Endpoint,
    buf: *mut u8,
    count: usize,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
) -> isize {
    let operands = fi_ioc { addr: buf, count };
    post(ep, (&operands, 1), Family::Write, (key, addr), (datatype, op), Call::inject(peer))
}

unsafe extern "C" fn readwrite(
    ep: &Endpoint,
    buf: *mut u8,
    count: usize,
    _desc: usize,
    result: *mut u8,
    _result_desc: usize,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: u64,
) -> isize {
    let [operands, results] = &[buf, result].map(|addr| fi_ioc { addr, count });
    let family = Family::Fetch { results: (results, 1) };
    post(ep, (operands, 1), family, (key, addr), (datatype, op), Call::plain(peer, context))
}

unsafe extern "C" fn readwritev(
    ep: &Endpoint,
    iov: *const fi_ioc,
    _desc: usize,
    count: usize,
    resultv: *const fi_ioc,
    _result_desc: usize,
    result_count: usize,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: u64,
) -> isize {
    let family = Family::Fetch { results: (resultv, result_count) };
    post(ep, (iov, count), family, (key, addr), (datatype, op), Call::plain(peer, context))
}

unsafe extern "C" fn readwritemsg(
    ep: &Endpoint,
    msg: Option<&fi_msg_atomic>,
    resultv: *const fi_ioc,
    _result_desc: usize,
    result_count: usize,
    flags: u64,
) -> isize {
    post_message(ep, msg, Family::Fetch { results: (resultv, result_count) }, flags)
}

unsafe extern "C" fn compwrite(
    ep: &Endpoint,
    buf: *mut u8,
    count: usize,
    _desc: usize,
    compare: *mut u8,
    _compare_desc: usize,
    result: *mut u8,
    _result_desc: usize,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: u64,
) -> isize {
    let [operands, comparands, results] =
        &[buf, compare, result].map(|addr| fi_ioc { addr, count });
    let family = Family::Compare { comparands: (comparands, 1), results: (results, 1) };
    post(ep, (operands, 1), family, (key, addr), (datatype, op), Call::plain(peer, context))
}

unsafe extern "C" fn compwritev(
    ep: &Endpoint,
    iov: *const fi_ioc,
    _desc: usize,
    count: usize,
    comparev: *const fi_ioc,
    _compare_desc: usize,
    compare_count: usize,
    resultv: *const fi_ioc,
    _result_desc: usize,
    result_count: usize,
    peer: u64,
    addr: u64,
    key: u64,
    datatype: c_int,
    op: c_int,
    context: u64,
) -> isize {
    let family =
        Family::Compare { comparands: (comparev, compare_count), results: (resultv, result_count) };
    post(ep, (iov, count), family, (key, addr), (datatype, op), Call::plain(peer, context))
}

unsafe extern "C" fn compwritemsg(
    ep: &Endpoint,
    msg: Option<&fi_msg_atomic>,
    comparev: *const fi_ioc,
    _compare_desc: usize,
    compare_count: usize,
    resultv: *const fi_ioc,
    _result_desc: usize,
    result_count: usize,
    flags: u64,
) -> isize {
    let family =
        Family::Compare { comparands: (comparev, compare_count), results: (resultv, result_count) };
    post_message(ep, msg, family, flags)
}

fn limits(family: Family, datatype: c_int, op: c_int) -> Result<fi_atomic_attr> {
    let size = supported(family, datatype, op)?.0.size();
    Ok(fi_atomic_attr { count: MAX_LEN / size, size })
}

fn valid(family: Family, datatype: c_int, op: c_int, count: Out<usize>) -> c_int {
    status(|| limits(family, datatype, op).map(|limits| _ = count.map(|it| it.write(limits.count))))
}

extern "C" fn writevalid(_: &Endpoint, datatype: c_int, op: c_int, count: Out<usize>) -> c_int {
    valid(Family::Write, datatype, op, count)
}

extern "C" fn readwritevalid(_: &Endpoint, datatype: c_int, op: c_int, count: Out<usize>) -> c_int {
    valid(FETCH, datatype, op, count)
}

extern "C" fn compwritevalid(_: &Endpoint, datatype: c_int, op: c_int, count: Out<usize>) -> c_int {
    valid(COMPARE, datatype, op, count)
}

pub(super) extern "C" fn query(
    _: &DomainObject,
    datatype: c_int,
    op: c_int,
    attr: Out<fi_atomic_attr>,
    flags: u64,
) -> c_int {
    status(|| {
        let family = match flags {
            0 => Family::Write,
            FI_FETCH_ATOMIC => FETCH,
            FI_COMPARE_ATOMIC => COMPARE,
            FI_TAGGED => return Err(Errno(FI_EOPNOTSUPP)),
            _ => return Err(Errno(FI_EBADFLAGS)),
        };
        given(attr)?.write(limits(family, datatype, op)?);
        Ok(())
    })
}
