//! Allocating windows, finding the way to peers' windows, and letting go of both.

#[allow(unsafe_code)]
mod file;

use std::os::fd::{AsRawFd, RawFd};
use std::sync::mpsc::{Receiver, Sender, channel};

use tagwire_engine::internal::{Pages, Route, Terms};
use tagwire_engine::{Access, EndpointId, Error, ErrorKind, Peer, RegionId, RemoteKey};
use tagwire_transport::internal::{Reach, Rights};
use tagwire_transport::{Descriptor, Offer, Pin, coarse_now};

use crate::Runtime;

/// So many accesses by loads and stores may pass between two progress calls.
const ACCESSES_PER_PROGRESS: u32 = 256;

/// All that a peer needs to reach a window without its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Directions {
    /// What the window is.
    pub terms: Terms,
    /// The number of its file in the owner's process.
    pub file: RawFd,
    /// Its registration with an adapter, or zeros.
    pub offer: Offer,
}

/// What keeps a window open. Dropping it revokes all access.
#[derive(Debug)]
pub struct Allocation {
    /// The way to it.
    pub directions: Directions,
    _registration: Option<Pin>,
    _file: Descriptor,
    _release: Release,
}

/// The way that was found to a peer's window.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Way {
    /// Loads and stores.
    Mapped,
    /// The adapter.
    Adapter,
    /// The owner's progress, for this reason.
    Served(String),
}

#[derive(Clone, Copy, Debug)]
enum Held {
    Window(RegionId),
    Attachment(Peer, RemoteKey),
}

/// Has the runtime let go of something at its next tick, from whichever thread this is dropped on.
#[derive(Debug)]
pub struct Release(Sender<Held>, Held);

impl Drop for Release {
    fn drop(&mut self) {
        let _runtime_is_gone = self.0.send(self.1);
    }
}

/// The runtime's part.
#[derive(Debug, Default)]
pub(crate) struct Windows {
    released: Option<(Sender<Held>, Receiver<Held>)>,
    accesses: u32,
}

impl Windows {
    fn hold(&mut self, held: Held) -> Release {
        Release(self.released.get_or_insert_with(channel).0.clone(), held)
    }
}

#[doc(hidden)]
impl Runtime {
    /// Makes a zeroed window, and a mapping of it for the user. Drop the mapping last.
    pub fn allocate_window(&mut self, terms: Terms) -> Result<(Allocation, Pages), Error> {
        self.parts()?;
        self.reap_windows();
        let (file, [users, engines]) = file::create(terms)?;
        let [read, write] = [Access::READ, Access::WRITE].map(|it| terms.access.allows(it));
        let exposed = self.wires.expose(file::for_adapter(&users), Rights { read, write });
        let (_registration, offer) = exposed.unzip();
        let region = self.engine.open_window(engines)?;
        let directions =
            Directions { terms, file: file.as_raw_fd(), offer: offer.unwrap_or_default() };
        let _release = self.windows.hold(Held::Window(region));
        Ok((Allocation { directions, _registration, _file: file, _release }, users))
    }

    /// Has accesses to a connected peer's window take the best way, until the result is dropped.
    pub fn attach_window(
        &mut self,
        (endpoint, peer): (EndpointId, Peer),
        to: &Directions,
    ) -> Result<(Way, Release), Error> {
        self.reap_windows();
        let served = |why: &str| (Route::Served, Way::Served(why.into()));
        let (route, way) = match self.reach(endpoint, peer)? {
            Reach::Process(process) => match file::open(process, to) {
                Ok(pages) => (Route::Mapped(pages), Way::Mapped),
                Err(why) => served(&why),
            },
            Reach::Adapter if to.offer != Offer::default() => {
                (Route::Adapter(to.offer), Way::Adapter)
            }
            Reach::Adapter => served(
                "its owner could not register it with the adapter; raise `ulimit -l` there, and \
                 allocate it after opening the endpoint",
            ),
            Reach::None => served("the link's transport has no direct access to memory"),
        };
        self.engine.attach_window(peer, to.terms, route);
        Ok((way, self.windows.hold(Held::Attachment(peer, to.terms.key))))
    }

    /// A writable mapping of a connected peer's window, for the user.
    pub fn map_window(
        &mut self,
        (endpoint, peer): (EndpointId, Peer),
        to: &Directions,
    ) -> Result<Pages, Error> {
        let mapped = match self.reach(endpoint, peer)? {
            _ if to.terms.access != Access::READ_WRITE => {
                let text = "only a window that peers may read and write can be mapped; attach it";
                return Err(Error::fixed(ErrorKind::Denied, text).about(peer));
            }
            Reach::Process(process) => file::open(process, to),
            _ => Err("the link does not use shared memory".into()),
        };
        mapped.map_err(|why| {
            let text = format!("its window cannot be mapped: {why}; attach it instead");
            Error::new(ErrorKind::Unavailable, text).about(peer)
        })
    }

    /// Comes before an access that may wait for nothing. Without the progress that it makes now and
    /// then, a loop of those would never learn of a peer's death, nor serve anybody.
    #[inline(always)]
    pub fn keep_up(&mut self) {
        self.windows.accesses += 1;
        if self.windows.accesses == ACCESSES_PER_PROGRESS
            || self.engine.needs_pump()
            || coarse_now() != self.last_tick
        {
            self.windows.accesses = 0;
            self.progress();
        }
    }

    pub(crate) fn reap_windows(&mut self) {
        while self.parts().is_ok()
            && let Some((_, released)) = &self.windows.released
            && let Ok(held) = released.try_recv()
        {
            match held {
                Held::Window(region) => drop(self.engine.deregister(&mut self.wires, region)),
                Held::Attachment(peer, key) => self.engine.detach_window(peer, key),
            }
        }
    }

    fn reach(&mut self, endpoint: EndpointId, peer: Peer) -> Result<Reach, Error> {
        let (engine, wires) = self.parts()?;
        Ok(wires.reach(engine.connect(endpoint, peer)?))
    }
}
