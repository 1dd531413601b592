//! Two processes trade frames through shared memory, with nothing of tagwire but this transport.
//!
//! The program starts itself again as the echoing side, with the socket as its standard input.

use std::error::Error;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use tagwire_transport::{
    Delivery, Frame, Header, Inbox, LinkId, Pace, Sent, Standalone, Transport,
};
use tagwire_transport_shm::{Config, Shm};

const LINK: LinkId = LinkId(0);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Sleeps until a frame arrives. Returns `None` once the peer is gone.
fn receive(node: &mut Standalone<Shm>, inbox: &mut Inbox) -> Result<Option<Delivery>> {
    while inbox.frames.is_empty() && inbox.ended.is_empty() {
        if !node.progress(inbox)? {
            node.wait(None)?;
        }
    }
    Ok(inbox.frames.pop_front())
}

fn send(node: &mut Standalone<Shm>, body: &[u8]) -> Result<()> {
    match node.transport().send(LINK, Frame::new(Header::default(), body), Pace::Now) {
        // With one frame in flight the ring always has room.
        Sent::Full => Err("the link has failed".into()),
        _ => Ok(()),
    }
}

fn main() -> Result<()> {
    let mut node = Standalone::new(|watcher| Shm::new(watcher, Config::default()))?;
    let mut inbox = Inbox::default();

    if std::env::args().nth(1).as_deref() == Some("--echo") {
        node.connect(LINK, std::io::stdin().as_fd().try_clone_to_owned()?)?;
        while let Some(frame) = receive(&mut node, &mut inbox)? {
            send(&mut node, &frame.body.to_ascii_uppercase())?;
        }
        return Ok(());
    }

    let (ours, theirs) = UnixStream::pair()?;
    let program = std::env::current_exe()?;
    let mut child = Command::new(program).arg("--echo").stdin(OwnedFd::from(theirs)).spawn()?;
    node.connect(LINK, ours)?;
    println!("{}", node.transport().describe(LINK).unwrap_or_default());
    for word in ["one", "two", "three"] {
        send(&mut node, word.as_bytes())?;
        let reply = receive(&mut node, &mut inbox)?.ok_or("the other process ended early")?;
        println!("{word} -> {}", String::from_utf8_lossy(&reply.body));
    }
    node.transport().close(LINK);
    if child.wait()?.success() { Ok(()) } else { Err("the other process failed".into()) }
}
