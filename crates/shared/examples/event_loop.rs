//! A server and a client on one tokio thread, with no thread of tagwire's.

use std::time::Duration;

use tagwire::{Builder, ErrorKind, RecvOptions, SharedEndpoint, Tag};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Opens an endpoint, and spawns the task that makes its progress.
fn open() -> Result<SharedEndpoint> {
    let endpoint = Builder::new().interfaces("127.0.0.1").open()?;
    let (endpoint, reactor) = SharedEndpoint::without_thread(endpoint)?;
    // SAFETY: a reactor owns one descriptor all its life.
    #[allow(unsafe_code)]
    let reactor = unsafe { AsyncFd::register_with_interest(reactor, Interest::READABLE) }?;
    tokio::spawn(async move {
        while reactor.get_ref().drive() {
            reactor.readable().await?.clear_ready();
        }
        std::io::Result::Ok(())
    });
    Ok(endpoint)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (server, client) = (open()?, open()?);
    let peer = client.insert(&server.address()?)?;
    let serving = tokio::spawn(async move {
        let (status, request) = server.recv_vec_async(Tag(1), 1024).await?;
        server.send_async(status.source, Tag(2), request.to_ascii_uppercase()).await?;
        Ok::<_, tagwire::Error>(server)
    });

    client.send_async(peer, Tag(1), b"one thread".to_vec()).await?;
    let (_, reply) = client.recv_vec_async(Tag(2), 1024).await?;
    println!("{}", String::from_utf8(reply)?);
    let server = serving.await??;

    // This runtime has no timer. The descriptor brings the timeout.
    let briefly = RecvOptions::tagged(Tag(2)).timeout(Duration::from_millis(10));
    assert_eq!(client.recv_vec_async(briefly, 1024).await.unwrap_err().kind(), ErrorKind::TimedOut);

    tokio::try_join!(client.close_async(), server.close_async())?;
    Ok(())
}
