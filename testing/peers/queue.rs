//! The calls of `queue.c`, on tagwire's raw layer and `poll`, so that the peers' own driver times
//! tagwire too. Any failure aborts the process.

#![allow(unsafe_code)]

use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use tagwire::raw::Mode;
use tagwire::{Address, Endpoint, Ignore, Peer, RecvOptions, Tag};

struct Side {
    endpoint: Endpoint,
    peer: Option<Peer>,
    pending: usize,
}

/// Changes `len` from the room at `address` to the length of what it has put there.
#[unsafe(no_mangle)]
unsafe extern "C" fn tw_open(address: *mut u8, len: &mut usize) -> Box<Side> {
    let endpoint = Endpoint::open().unwrap();
    let bytes = endpoint.address().unwrap().to_bytes();
    assert!(bytes.len() <= std::mem::replace(len, bytes.len()));
    // SAFETY: the driver has that much room there.
    unsafe { address.copy_from(bytes.as_ptr(), bytes.len()) };
    Box::new(Side { endpoint, peer: None, pending: 0 })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tw_insert(side: &mut Side, address: *const u8, len: usize) {
    // SAFETY: the driver passes its own buffer.
    let address = Address::from_bytes(unsafe { std::slice::from_raw_parts(address, len) });
    side.peer = Some(side.endpoint.insert(&address.unwrap()).unwrap());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tw_send(side: &mut Side, start: *const u8, len: usize, tag: u64) {
    let (peer, data) = (side.peer.unwrap(), slice_from_raw_parts(start, len));
    // SAFETY: the driver leaves its buffers alone until `tw_wait` has returned.
    unsafe { side.endpoint.send_raw(peer, Tag(tag), data, Mode::Gather) }.unwrap();
    side.pending += 1;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tw_recv(side: &mut Side, start: *mut u8, len: usize, tag: u64, ignore: u64) {
    let wanted = RecvOptions::tagged(Tag(tag)).ignore(Ignore(ignore));
    // SAFETY: as in `tw_send`.
    unsafe { side.endpoint.recv_raw(wanted, slice_from_raw_parts_mut(start, len)) }.unwrap();
    side.pending += 1;
}

#[unsafe(no_mangle)]
extern "C" fn tw_wait(side: &mut Side) {
    while side.pending > 0 {
        if let Some(done) = side.endpoint.poll() {
            assert!(done.error().is_none());
            side.pending -= 1;
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn tw_close(_: Box<Side>) {}
