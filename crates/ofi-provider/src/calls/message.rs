//! `fi_msg` and `fi_tagged`.

// Each function only passes its caller's arguments, and with them the manual's contract, on.
#![allow(unsafe_op_in_unsafe_fn)]

use super::endpoint::Endpoint;
use super::{posted, transfer};
use crate::abi::*;
use crate::state::Call;

pub(super) mod untagged {
    use super::*;

    pub(in crate::calls) static OPS: fi_ops_msg = table!(fi_ops_msg {
        recv,
        recvv,
        recvmsg,
        send,
        sendv,
        sendmsg,
        inject,
        senddata,
        injectdata
    });

    unsafe extern "C" fn recv(
        ep: &Endpoint,
        buf: *mut u8,
        len: usize,
        _desc: usize,
        from: u64,
        context: u64,
    ) -> isize {
        let part = iovec { iov_base: buf, iov_len: len };
        posted(|| transfer::receive(ep, (&part, 1), None, Call::plain(from, context)))
    }

    unsafe extern "C" fn recvv(
        ep: &Endpoint,
        iov: *const iovec,
        _desc: usize,
        count: usize,
        from: u64,
        context: u64,
    ) -> isize {
        posted(|| transfer::receive(ep, (iov, count), None, Call::plain(from, context)))
    }

    unsafe extern "C" fn recvmsg(ep: &Endpoint, msg: Option<&fi_msg>, flags: u64) -> isize {
        let Some(msg) = msg else { return -FI_EINVAL as isize };
        let call = Call::flagged(msg.addr, msg.context, msg.data, flags);
        posted(|| transfer::receive(ep, (msg.msg_iov, msg.iov_count), None, call))
    }

    unsafe extern "C" fn send(
        ep: &Endpoint,
        buf: *mut u8,
        len: usize,
        _desc: usize,
        to: u64,
        context: u64,
    ) -> isize {
        posted(|| transfer::send(ep, (buf, len), None, Call::plain(to, context)))
    }

    unsafe extern "C" fn sendv(
        ep: &Endpoint,
        iov: *const iovec,
        _desc: usize,
        count: usize,
        to: u64,
        context: u64,
    ) -> isize {
        posted(|| transfer::send_vectored(ep, (iov, count), None, Call::plain(to, context)))
    }

    unsafe extern "C" fn sendmsg(ep: &Endpoint, msg: Option<&fi_msg>, flags: u64) -> isize {
        let Some(msg) = msg else { return -FI_EINVAL as isize };
        let call = Call::flagged(msg.addr, msg.context, msg.data, flags);
        posted(|| transfer::send_vectored(ep, (msg.msg_iov, msg.iov_count), None, call))
    }

    unsafe extern "C" fn inject(ep: &Endpoint, buf: *mut u8, len: usize, to: u64) -> isize {
        posted(|| transfer::send(ep, (buf, len), None, Call::inject(to)))
    }

    unsafe extern "C" fn senddata(
        ep: &Endpoint,
        buf: *mut u8,
        len: usize,
        _desc: usize,
        data: u64,
        to: u64,
        context: u64,
    ) -> isize {
        posted(|| transfer::send(ep, (buf, len), None, Call::plain(to, context).with_data(data)))
    }

    unsafe extern "C" fn injectdata(
        ep: &Endpoint,
        buf: *mut u8,
        len: usize,
        data: u64,
        to: u64,
    ) -> isize {
        posted(|| transfer::send(ep, (buf, len), None, Call::inject(to).with_data(data)))
    }
}

pub(super) mod tagged {
    use super::*;

    pub(in crate::calls) static OPS: fi_ops_tagged = table!(fi_ops_tagged {
        recv,
        recvv,
        recvmsg,
        send,
        sendv,
        sendmsg,
        inject,
        senddata,
        injectdata
    });

    unsafe extern "C" fn recv(
        ep: &Endpoint,
        buf: *mut u8,
        len: usize,
        _desc: usize,
        from: u64,
        tag: u64,
        ignore: u64,
        context: u64,
    ) -> isize {
        let part = iovec { iov_base: buf, iov_len: len };
        posted(|| {
            transfer::receive(ep, (&part, 1), Some((tag, ignore)), Call::plain(from, context))
        })
    }

    unsafe extern "C" fn recvv(
        ep: &Endpoint,
        iov: *const iovec,
        _desc: usize,
        count: usize,
        from: u64,
        tag: u64,
        ignore: u64,
        context: u64,
    ) -> isize {
        posted(|| {
            transfer::receive(ep, (iov, count), Some((tag, ignore)), Call::plain(from, context))
        })
    }

    unsafe extern "C" fn recvmsg(ep: &Endpoint, msg: Option<&fi_msg_tagged>, flags: u64) -> isize {
        let Some(msg) = msg else { return -FI_EINVAL as isize };
        let call = Call::flagged(msg.addr, msg.context, msg.data, flags);
        posted(|| {
            transfer::receive(ep, (msg.msg_iov, msg.iov_count), Some((msg.tag, msg.ignore)), call)
        })
    }

    unsafe extern "C" fn send(
        ep: &Endpoint,
        buf: *mut u8,
        len: usize,
        _desc: usize,
        to: u64,
        tag: u64,
        context: u64,
    ) -> isize {
        posted(|| transfer::send(ep, (buf, len), Some(tag), Call::plain(to, context)))
    }

    unsafe extern "C" fn sendv(
        ep: &Endpoint,
        iov: *const iovec,
        _desc: usize,
        count: usize,
        to: u64,
        tag: u64,
        context: u64,
    ) -> isize {
        posted(|| transfer::send_vectored(ep, (iov, count), Some(tag), Call::plain(to, context)))
    }

    unsafe extern "C" fn sendmsg(ep: &Endpoint, msg: Option<&fi_msg_tagged>, flags: u64) -> isize {
        let Some(msg) = msg else { return -FI_EINVAL as isize };
        let call = Call::flagged(msg.addr, msg.context, msg.data, flags);
        posted(|| transfer::send_vectored(ep, (msg.msg_iov, msg.iov_count), Some(msg.tag), call))
    }

    unsafe extern "C" fn inject(
        ep: &Endpoint,
        buf: *mut u8,
        len: usize,
        to: u64,
        tag: u64,
    ) -> isize {
        posted(|| transfer::send(ep, (buf, len), Some(tag), Call::inject(to)))
    }

    unsafe extern "C" fn senddata(
        ep: &Endpoint,
        buf: *mut u8,
        len: usize,
        _desc: usize,
        data: u64,
        to: u64,
        tag: u64,
        context: u64,
    ) -> isize {
        posted(|| {
            transfer::send(ep, (buf, len), Some(tag), Call::plain(to, context).with_data(data))
        })
    }

    unsafe extern "C" fn injectdata(
        ep: &Endpoint,
        buf: *mut u8,
        len: usize,
        data: u64,
        to: u64,
        tag: u64,
    ) -> isize {
        posted(|| transfer::send(ep, (buf, len), Some(tag), Call::inject(to).with_data(data)))
    }
}
