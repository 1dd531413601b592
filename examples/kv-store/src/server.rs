//! The server's loop. Clients' reads of the file need nothing of it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tagwire::{Address, Builder, Packed, PeerState, RecvOptions, SendOptions, SharedEndpoint, Tag};

use crate::protocol::{ANY_REQUEST, GET, LOCATE, MAX_MESSAGE, PUT, REFUSED};
use crate::store::Store;

/// A reply that its client has not taken by then is given up, which frees it.
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) async fn serve(path: &str, address: Address) -> Result<()> {
    let endpoint = SharedEndpoint::new(Builder::new().listen(address).open()?)?;
    let mut store =
        Store::open(path, endpoint.clone()).with_context(|| format!("opening {path}"))?;
    println!("{}", endpoint.service_address()?.context("the address is not a service's")?);

    // `when_whole`: a client that stops in mid-message holds up no other.
    let requests = RecvOptions::tagged(PUT).ignore(ANY_REQUEST).when_whole().or_peer_event();
    loop {
        match endpoint.recv_vec_async(requests, MAX_MESSAGE).await {
            Ok((status, request)) => {
                let Some(reply_tag) = status.data else { continue };
                let options = SendOptions::tagged(Tag(reply_tag)).timeout(REPLY_TIMEOUT);
                let (options, reply) = match answer(&mut store, status.tag, request) {
                    Ok(reply) => (options, reply),
                    Err(error) => (options.data(REFUSED), error.to_string().into_bytes()),
                };
                let endpoint = endpoint.clone();
                tokio::spawn(
                    async move { endpoint.send_async(status.source, options, reply).await },
                );
                // A receive that finds its message waiting does not yield by itself.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                let Some(client) = error.peer() else { return Err(error.into()) };
                if let Ok(PeerState::Lost(_)) = endpoint.peer_state(client) {
                    endpoint.discard_from(client)?;
                    endpoint.remove_async(client).await?;
                }
            }
        }
    }
}

fn answer(store: &mut Store, kind: Tag, request: Vec<u8>) -> Result<Vec<u8>> {
    match kind {
        PUT => store.put(&request).map(|()| Vec::new()),
        GET => store.get(str::from_utf8(&request)?),
        LOCATE => {
            let keys: Vec<String> = Packed::from_bytes(request)?.unpack()?;
            Ok(Packed::new().pack(&store.locate(&keys)?)?.as_bytes().to_vec())
        }
        _ => bail!("there is no such request"),
    }
}
