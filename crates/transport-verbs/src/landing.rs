//! How the adapter gets at the local memory of a pull or an access, one request at a time.
//!
//! No registration outlives its request unless the memory is pinned, so none can go stale.

use std::io;
use std::sync::Arc;

use tagwire_transport::SpanMut;
use tagwire_transport::internal::OneSided;

use crate::sys::{Buffer, Device, Pool, Region, Request};
use crate::wire::{MESSAGE_BYTES, Remote};

/// Long enough to hide the cost of a request, short enough for `abandon` to wait for.
const CHUNK: usize = 1 << 20;
/// Registering this much takes about as long as moving it at 100 Gb/s.
const PIECE: usize = 2 << 20;
/// The whole packets that fit a buffer.
const BOUNCE: usize = MESSAGE_BYTES / 4096 * 4096;

#[derive(Debug)]
pub(crate) enum Landing {
    Pinned(Arc<Region>),
    /// Each piece is registered while those before it move.
    Pieces,
    /// The data is copied through registered buffers.
    Bounce,
}

/// What one request keeps until it has completed or its pair is gone.
#[derive(Debug)]
pub(crate) enum Hold {
    Nothing,
    Piece {
        _region: Region,
    },
    /// With the place for the data, if the request reads.
    Bounce(Buffer, Option<SpanMut>),
}

/// What the landings of all links share.
#[derive(Debug)]
pub(crate) struct Landings {
    device: Arc<Device>,
    /// Made for the first landing that is not pinned.
    bounce: Option<Pool>,
    max_message: usize,
    register_from: usize,
}

impl Landings {
    pub(crate) fn new(device: &Arc<Device>, max_message: u32, register_from: usize) -> Self {
        let max_message = max_message.max(1) as usize;
        Self { device: Arc::clone(device), bounce: None, max_message, register_from }
    }

    /// The landing for `len` bytes, which lie in `pinned` if that is given.
    pub(crate) fn choose(
        &mut self,
        len: usize,
        pinned: Option<Arc<Region>>,
    ) -> io::Result<Landing> {
        if let Some(region) = pinned {
            return Ok(Landing::Pinned(region));
        }
        // Pieces that cannot be registered need it too.
        if self.bounce.is_none() {
            self.bounce = Some(Pool::new(&self.device)?);
        }
        let is_long = len >= self.register_from && len > BOUNCE;
        Ok(if is_long { Landing::Pieces } else { Landing::Bounce })
    }

    /// A request for the front of `local`, and how many bytes it moves. `None` if every buffer is
    /// in use. The error is that of a registration.
    pub(crate) fn request(
        &mut self,
        landing: &Landing,
        local: OneSided,
        remote: Remote,
    ) -> io::Result<Option<(Request, Hold, usize)>> {
        let most = match landing {
            Landing::Pinned(_) => CHUNK,
            Landing::Pieces => PIECE,
            Landing::Bounce => BOUNCE,
        };
        let len = local.span().len().min(most).min(self.max_message);
        let local = part(local, 0, len);
        let (request, hold) = match landing {
            Landing::Pinned(region) => (moving(local, remote, region), Hold::Nothing),
            Landing::Pieces => {
                let region = match local {
                    OneSided::Read(into) => Region::writable(&self.device, into),
                    OneSided::Write(from) => Region::source(&self.device, from),
                }?;
                (moving(local, remote, &region), Hold::Piece { _region: region })
            }
            Landing::Bounce => {
                let Some(mut buffer) = self.bounce.as_mut().and_then(Pool::take) else {
                    return Ok(None);
                };
                let room = buffer.span().take(len);
                let (stand_in, into) = match local {
                    OneSided::Read(into) => (OneSided::Read(room), Some(into)),
                    OneSided::Write(from) => {
                        buffer.append(from);
                        (OneSided::Write(room.view()), None)
                    }
                };
                (moving(stand_in, remote, buffer.region()), Hold::Bounce(buffer, into))
            }
        };
        Ok(Some((request, hold, len)))
    }

    /// Ends a request's hold. What it has read goes to its place if it `is_wanted`.
    pub(crate) fn release(&mut self, hold: Hold, is_wanted: bool) {
        if let (Hold::Bounce(buffer, into), Some(pool)) = (hold, &mut self.bounce) {
            if let Some(into) = into.filter(|_| is_wanted) {
                into.fill_from(buffer.span().view());
            }
            pool.give(buffer);
        }
    }
}

/// Up to `len` bytes of `local`, from `offset`.
pub(crate) fn part(local: OneSided, offset: usize, len: usize) -> OneSided {
    match local {
        OneSided::Read(into) => OneSided::Read(into.skip(offset).take(len)),
        OneSided::Write(from) => OneSided::Write(from.skip(offset).take(len)),
    }
}

fn moving(local: OneSided, remote: Remote, region: &Region) -> Request {
    match local {
        OneSided::Read(into) => Request::read(remote, into, region),
        OneSided::Write(from) => Request::write(remote, from, region),
    }
}
