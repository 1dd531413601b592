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
    write: write::single,
    writev: write::vectored,
    writemsg: write::message,
    inject,
    readwrite: fetch::single,
    readwritev: fetch::vectored,
    readwritemsg: fetch::message,
    compwrite: compare::single,
    compwritev: compare::vectored,
    compwritemsg: compare::message,
    writevalid: write::valid,
    readwritevalid: fetch::valid,
    compwritevalid: compare::valid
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

fn supported(family: Family, datatype: c_int, op: c_int) -> Result<(Scalar, AtomicOp)> {
    let known = meaning(datatype, DATATYPES).zip(meaning(op, ATOMIC_OPS));
    let (scalar, op) = known.ok_or(Errno(FI_EOPNOTSUPP))?;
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

/// Defines the calls of one [`Family`], which take a list, or a buffer, for each of its fields.
macro_rules! family {
    ($family:ident $(, $list:ident: $count:ident)*) => {
        use super::*;

        pub(super) const FAMILY: Family = Family::$family { $($list: NO_LIST),* };

        pub(super) unsafe extern "C" fn single(
            ep: &Endpoint,
            buf: *mut u8,
            count: usize,
            _desc: usize,
            $($list: *mut u8, _: usize,)*
            peer: u64,
            addr: u64,
            key: u64,
            datatype: c_int,
            op: c_int,
            context: u64,
        ) -> isize {
            let [iov, $($list),*] = &[buf, $($list),*].map(|addr| fi_ioc { addr, count });
            vectored(ep, iov, 0, 1, $($list, 0, 1,)* peer, addr, key, datatype, op, context)
        }

        pub(super) unsafe extern "C" fn vectored(
            ep: &Endpoint,
            iov: *const fi_ioc,
            _desc: usize,
            count: usize,
            $($list: *const fi_ioc, _: usize, $count: usize,)*
            peer: u64,
            addr: u64,
            key: u64,
            datatype: c_int,
            op: c_int,
            context: u64,
        ) -> isize {
            let family = Family::$family { $($list: ($list, $count)),* };
            post(ep, (iov, count), family, (key, addr), (datatype, op), Call::plain(peer, context))
        }

        pub(super) unsafe extern "C" fn message(
            ep: &Endpoint,
            msg: Option<&fi_msg_atomic>,
            $($list: *const fi_ioc, _: usize, $count: usize,)*
            flags: u64,
        ) -> isize {
            let Some(msg) = msg else { return -FI_EINVAL as isize };
            let Ok([at]) = array(msg.rma_iov, msg.rma_iov_count) else { return -FI_EINVAL as isize };
            let family = Family::$family { $($list: ($list, $count)),* };
            let call = Call::flagged(msg.addr, msg.context, msg.data, flags);
            let operands = (msg.msg_iov, msg.iov_count);
            post(ep, operands, family, (at.key, at.addr), (msg.datatype, msg.op), call)
        }

        pub(super) extern "C" fn valid(
            _: &Endpoint,
            datatype: c_int,
            op: c_int,
            count: Out<usize>,
        ) -> c_int {
            status(|| limits(FAMILY, datatype, op).map(|it| _ = count.map(|to| to.write(it.count))))
        }
    };
}

mod write {
    family!(Write);
}

mod fetch {
    family!(Fetch, results: result_count);
}

mod compare {
    family!(Compare, comparands: comparand_count, results: result_count);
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

fn limits(family: Family, datatype: c_int, op: c_int) -> Result<fi_atomic_attr> {
    let size = supported(family, datatype, op)?.0.size();
    Ok(fi_atomic_attr { count: MAX_LEN / size, size })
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
            0 => write::FAMILY,
            FI_FETCH_ATOMIC => fetch::FAMILY,
            FI_COMPARE_ATOMIC => compare::FAMILY,
            FI_TAGGED => return Err(Errno(FI_EOPNOTSUPP)),
            _ => return Err(Errno(FI_EBADFLAGS)),
        };
        given(attr)?.write(limits(family, datatype, op)?);
        Ok(())
    })
}
