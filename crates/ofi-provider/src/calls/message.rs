//! `fi_msg` and `fi_tagged`.

// Each function only passes its caller's arguments, and with them the manual's contract, on.
#![allow(unsafe_op_in_unsafe_fn)]

use super::endpoint::Endpoint;
use super::{posted, transfer};
use crate::abi::*;
use crate::state::Call;

/// Defines the calls of one interface. `fi_tagged` is `fi_msg` with two more arguments.
macro_rules! interface {
    ($table:ident, $message:ident $(, $tag:ident, $ignore:ident)?) => {
        use super::*;

        pub(in crate::calls) static OPS: $table = table!($table {
            recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata
        });

        unsafe extern "C" fn recv(
            ep: &Endpoint,
            buf: *mut u8,
            len: usize,
            _desc: usize,
            from: u64,
            $($tag: u64, $ignore: u64,)?
            context: u64,
        ) -> isize {
            let (part, call) = (iovec { iov_base: buf, iov_len: len }, Call::plain(from, context));
            posted(|| transfer::receive(ep, (&part, 1), optional!($(($tag, $ignore))?), call))
        }

        unsafe extern "C" fn recvv(
            ep: &Endpoint,
            iov: *const iovec,
            _desc: usize,
            count: usize,
            from: u64,
            $($tag: u64, $ignore: u64,)?
            context: u64,
        ) -> isize {
            let call = Call::plain(from, context);
            posted(|| transfer::receive(ep, (iov, count), optional!($(($tag, $ignore))?), call))
        }

        unsafe extern "C" fn recvmsg(ep: &Endpoint, msg: Option<&$message>, flags: u64) -> isize {
            let Some(msg) = msg else { return -FI_EINVAL as isize };
            let call = Call::flagged(msg.addr, msg.context, msg.data, flags);
            let pattern = optional!($((msg.$tag, msg.$ignore))?);
            posted(|| transfer::receive(ep, (msg.msg_iov, msg.iov_count), pattern, call))
        }

        unsafe extern "C" fn send(
            ep: &Endpoint,
            buf: *mut u8,
            len: usize,
            _desc: usize,
            to: u64,
            $($tag: u64,)?
            context: u64,
        ) -> isize {
            posted(|| transfer::send(ep, (buf, len), optional!($($tag)?), Call::plain(to, context)))
        }

        unsafe extern "C" fn sendv(
            ep: &Endpoint,
            iov: *const iovec,
            _desc: usize,
            count: usize,
            to: u64,
            $($tag: u64,)?
            context: u64,
        ) -> isize {
            let call = Call::plain(to, context);
            posted(|| transfer::send_vectored(ep, (iov, count), optional!($($tag)?), call))
        }

        unsafe extern "C" fn sendmsg(ep: &Endpoint, msg: Option<&$message>, flags: u64) -> isize {
            let Some(msg) = msg else { return -FI_EINVAL as isize };
            let call = Call::flagged(msg.addr, msg.context, msg.data, flags);
            let list = (msg.msg_iov, msg.iov_count);
            posted(|| transfer::send_vectored(ep, list, optional!($(msg.$tag)?), call))
        }

        unsafe extern "C" fn inject(
            ep: &Endpoint,
            buf: *mut u8,
            len: usize,
            to: u64,
            $($tag: u64,)?
        ) -> isize {
            posted(|| transfer::send(ep, (buf, len), optional!($($tag)?), Call::inject(to)))
        }

        unsafe extern "C" fn senddata(
            ep: &Endpoint,
            buf: *mut u8,
            len: usize,
            _desc: usize,
            data: u64,
            to: u64,
            $($tag: u64,)?
            context: u64,
        ) -> isize {
            let call = Call::plain(to, context).with_data(data);
            posted(|| transfer::send(ep, (buf, len), optional!($($tag)?), call))
        }

        unsafe extern "C" fn injectdata(
            ep: &Endpoint,
            buf: *mut u8,
            len: usize,
            data: u64,
            to: u64,
            $($tag: u64,)?
        ) -> isize {
            let call = Call::inject(to).with_data(data);
            posted(|| transfer::send(ep, (buf, len), optional!($($tag)?), call))
        }
    };
}

/// `Some` of its argument, if it has one.
macro_rules! optional {
    ($($value:expr)?) => { None$(.or(Some($value)))? };
}

pub(super) mod untagged {
    interface!(fi_ops_msg, fi_msg);
}

pub(super) mod tagged {
    interface!(fi_ops_tagged, fi_msg_tagged, tag, ignore);
}
