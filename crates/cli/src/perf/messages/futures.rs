//! The `async` style, on a shared endpoint of its own beside the pair's.

use std::ops::Range;

use anyhow::Result;
use futures_lite::future::{block_on, try_zip};
use futures_util::future::try_join_all;
use tagwire::{Address, Buffer, Builder, Peer, RecvOptions, SharedEndpoint, Tag};

use super::owned::{Buffers, take};
use super::{BACK, Calls, DATA, First, Layout, Meanwhile, OUT, compute};
use crate::perf::pair::{CONTROL, GO, Pair};

type Slot = Option<Buffer>;

pub(super) struct Futures {
    link: Link,
    buffers: Buffers,
}

struct Link {
    endpoint: SharedEndpoint,
    peer: Peer,
}

impl Link {
    async fn send(&self, slot: &mut Slot, write: impl FnOnce(&mut [u8]) -> Tag) -> Result<()> {
        let mut buffer = take(slot);
        let tag = write(buffer.as_mut_slice()?);
        *slot = Some(self.endpoint.send_async(self.peer, tag, buffer).await?);
        Ok(())
    }

    /// It names its source, since a receive from any peer would outlive the other process.
    async fn receive(&self, slot: &mut Slot, wanted: RecvOptions) -> Result<()> {
        *slot = Some(self.endpoint.recv_async(wanted.source(self.peer), take(slot)).await?.1);
        Ok(())
    }

    /// Starts `operations` in order, does what is to be done meanwhile, and waits for them.
    fn run(
        &self,
        mut operations: impl ExactSizeIterator<Item = impl Future<Output = Result<()>>>,
        token: &mut Slot,
        meanwhile: Meanwhile,
    ) -> Result<()> {
        let operations = async {
            if operations.len() == 1
                && let Some(only) = operations.next()
            {
                return only.await;
            }
            try_join_all(operations).await.map(drop)
        };
        let meanwhile = async {
            match meanwhile {
                Meanwhile::Nothing => {}
                Meanwhile::SayGo => self.send(token, |_| GO).await?,
                Meanwhile::Compute(time) => compute(time),
            }
            Ok(())
        };
        block_on(try_zip(operations, meanwhile)).map(drop)
    }
}

/// The slots with these indices, and the token's.
fn split(
    buffers: &mut Buffers,
    indices: Range<usize>,
) -> (impl ExactSizeIterator<Item = (usize, &mut Slot)>, &mut Slot) {
    let token = buffers.token();
    let (slots, token) = buffers.slots.split_at_mut(token);
    (indices.clone().zip(&mut slots[indices]), &mut token[0])
}

impl Calls for Futures {
    fn new(layout: Layout, pair: &mut Pair) -> Result<Self> {
        let endpoint = SharedEndpoint::new(Builder::new().transports(pair.transport()?).open()?)?;
        pair.endpoint.send(pair.peer, CONTROL, &endpoint.address()?.to_bytes())?;
        let (_, theirs) = pair.endpoint.recv_vec((pair.peer, CONTROL), Address::MAX_LEN)?;
        let peer = endpoint.insert(&Address::from_bytes(&theirs)?)?;
        endpoint.connect(peer, None)?;
        Ok(Self { link: Link { endpoint, peer }, buffers: Buffers::new(layout)? })
    }

    fn turn_to(&mut self, turn: usize) -> Result<()> {
        self.buffers.turn_to(turn)
    }

    fn buffer(&self, index: usize) -> &[u8] {
        self.buffers.get(index)
    }

    fn send(
        &mut self,
        _: &mut Pair,
        buffers: Range<usize>,
        write: impl Fn(usize, &mut [u8]) -> Tag,
        meanwhile: Meanwhile,
    ) -> Result<()> {
        let ((slots, token), link, write) = (split(&mut self.buffers, buffers), &self.link, &write);
        let sends = slots.map(|(index, slot)| link.send(slot, move |buffer| write(index, buffer)));
        link.run(sends, token, meanwhile)
    }

    fn receive(
        &mut self,
        _: &mut Pair,
        buffers: Range<usize>,
        wanted: impl Fn(usize) -> RecvOptions,
        meanwhile: Meanwhile,
    ) -> Result<()> {
        let ((slots, token), link) = (split(&mut self.buffers, buffers), &self.link);
        link.run(slots.map(|(index, slot)| link.receive(slot, wanted(index))), token, meanwhile)
    }

    fn trade(&mut self, _: &mut Pair, write: impl Fn(&mut [u8]), first: First) -> Result<()> {
        let [out, back] = self.buffers.slots.get_disjoint_mut([OUT, BACK])?;
        let receive = self.link.receive(back, DATA.into());
        let send = self.link.send(out, |out| {
            write(out);
            DATA
        });
        match first {
            First::Send => block_on(try_zip(send, receive)).map(drop),
            First::Receive => block_on(try_zip(receive, send)).map(drop),
        }
    }

    fn await_go(&mut self, _: &mut Pair) -> Result<()> {
        block_on(self.link.receive(split(&mut self.buffers, 0..0).1, GO.into()))
    }
}
