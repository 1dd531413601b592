//! A client whose every request has a deadline.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tagwire::{
    Address, Packed, Peer, Ranges, RecvOptions, RmaOptions, SendOptions, SharedEndpoint, Tag,
};

use crate::protocol::{self, GET, LOCATE, MAX_MESSAGE, PUT, Places, REFUSED};

const DEADLINE: Duration = Duration::from_millis(500);

pub(crate) struct Client {
    endpoint: SharedEndpoint,
    address: Address,
    server: Peer,
    requests: u64,
}

impl Client {
    pub(crate) fn new(address: Address) -> Result<Self> {
        let endpoint = SharedEndpoint::open()?;
        Ok(Self { server: endpoint.insert(&address)?, endpoint, address, requests: 0 })
    }

    pub(crate) async fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.ask(PUT, protocol::record(key, value)).await.map(drop)
    }

    pub(crate) async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        value_of(&self.ask(GET, key.into()).await?)
    }

    /// Asks where the records are, and fetches them all with one read.
    pub(crate) async fn get_many(&mut self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let reply = self.ask(LOCATE, Packed::new().pack(&keys)?.as_bytes().to_vec()).await?;
        let (file, places): Places = Packed::from_bytes(reply)?.unpack()?;
        let ranges = Ranges::packed(places.iter().cloned())?;
        let (at, buffer) = (RmaOptions::new(file, 0).timeout(DEADLINE), vec![0u8; ranges.bytes()]);
        let read = self.endpoint.read_ranges_async(self.server, at, &ranges, buffer).await;
        let buffer = read.map_err(tagwire::Error::from)?;
        let mut rest = buffer.as_bytes();
        let next = |place: &std::ops::Range<usize>| {
            value_of(rest.split_off(..place.len()).context("the places do not add up")?)
        };
        places.iter().map(next).collect()
    }

    async fn ask(&mut self, kind: Tag, request: Vec<u8>) -> Result<Vec<u8>> {
        ensure!(request.len() <= MAX_MESSAGE, "a request may have {MAX_MESSAGE} bytes at most");
        while self.endpoint.next_event().is_some() {
            // The server may have been restarted, which makes it a new peer.
            self.server = self.endpoint.insert(&self.address)?;
        }
        self.requests += 1;
        let send = SendOptions::tagged(kind).data(self.requests).timeout(DEADLINE);
        let reply = RecvOptions::tagged(Tag(self.requests)).source(self.server).timeout(DEADLINE);
        let ((status, reply), _) = tokio::try_join!(
            // A reply that comes too late is dropped, or it would wait for ever.
            self.endpoint.recv_vec_async(reply.discard_if_given_up(), MAX_MESSAGE),
            async { Ok(self.endpoint.send_async(self.server, send, request).await?) },
        )?;
        ensure!(status.data != Some(REFUSED), "refused: {}", String::from_utf8_lossy(&reply));
        Ok(reply)
    }
}

fn value_of(record: &[u8]) -> Result<Option<Vec<u8>>> {
    if record.is_empty() {
        return Ok(None);
    }
    let (_, value) = protocol::parse(record).context("a write has crossed the read; try again")?;
    Ok(Some(value.to_vec()))
}
