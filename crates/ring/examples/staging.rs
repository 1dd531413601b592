//! Reads length-prefixed frames from a socket through a `ByteRing`.

use std::io::{self, IoSliceMut, Read, Write};
use std::os::unix::net::UnixStream;

use tagwire_ring::ByteRing;

fn main() -> io::Result<()> {
    let (mut sender, mut socket) = UnixStream::pair()?;
    sender.write_all(b"\x03one\x09read, two\x07frames,\x0eor half of one")?;
    drop(sender);

    // The ring must hold the longest frame. This one is tiny, so that frames cross the wrap.
    let mut ring = ByteRing::new(16);
    loop {
        let count = socket.read_vectored(&mut ring.writable().map(IoSliceMut::new))?;
        if count == 0 {
            return Ok(());
        }
        ring.commit(count);

        let mut prefix = [0];
        while ring.peek(0, &mut prefix) == 1 && ring.len() > prefix[0].into() {
            let mut frame = vec![0; prefix[0].into()];
            ring.peek(1, &mut frame);
            ring.discard(1 + frame.len());
            println!("{}", String::from_utf8_lossy(&frame));
        }
    }
}
