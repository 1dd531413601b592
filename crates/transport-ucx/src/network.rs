//! A worker and its links, and the order of work in each call.

use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use foldhash::HashMap;
use tagwire_transport::{Greeting, Interest, LinkId, SetupError, Sink, Sleep, Watcher, outlined};

use crate::Config;
use crate::link::{Guards, Link};
use crate::ucp::{Arrival, Arrivals, Endpoint, Library, Registration, Worker};
use crate::wire::{Channel, Envelope, Introduction, Kind};

/// The worker's key on the poller. A control socket's is its link.
const WORKER_KEY: u64 = 1 << u32::BITS;
/// The sleep while the library waits for something that wakes nobody, such as room in shared memory.
const NAP: Duration = Duration::from_millis(1);

/// The links to one remote worker.
///
/// The library pairs endpoints in the order in which each end made them, which need not be link for
/// link. So a closed link's endpoint may serve another link of the peer, and is kept for that.
#[derive(Debug, Default)]
struct Siblings {
    links: usize,
    kept: Vec<(Endpoint, Vec<Registration>)>,
}

#[derive(Debug)]
pub(crate) struct Network {
    links: Vec<Option<Box<Link>>>,
    channels: HashMap<Channel, LinkId>,
    /// The link of the last arrival, which is likely to be that of the next.
    latest: LinkId,
    siblings: HashMap<u64, Siblings>,
    /// Links that may have work.
    listed: Vec<LinkId>,
    /// With the channel of the latest link.
    introduction: Introduction,
    pub(crate) guards: Option<Rc<Guards>>,
    /// Empty, between progress calls.
    arrivals: Box<Arrivals>,
    watcher: Watcher,
    is_watched: bool,
    worker: Rc<Worker>,
}

impl Network {
    pub(crate) fn new(
        library: &'static Library,
        config: &Config,
        watcher: Watcher,
    ) -> Result<Self, SetupError> {
        let (worker, address) = start(library, config)?;
        let random = getrandom::u64().map_err(SetupError::new)?;
        let channel = Channel::new(random as u32);
        Ok(Self {
            links: Vec::new(),
            channels: HashMap::default(),
            latest: LinkId(0),
            siblings: HashMap::default(),
            listed: Vec::new(),
            introduction: Introduction { channel, worker: random, address },
            guards: Guards::new(&worker),
            arrivals: Box::default(),
            watcher,
            is_watched: false,
            worker,
        })
    }

    #[inline]
    pub(crate) fn has_links(&self) -> bool {
        !self.channels.is_empty()
    }

    #[inline]
    pub(crate) fn link(&self, id: LinkId) -> Option<&Link> {
        self.links.get(id.index())?.as_deref()
    }

    /// For what leaves a link no work.
    #[inline]
    pub(crate) fn link_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.links.get_mut(id.index())?.as_deref_mut()
    }

    /// Runs `act` on a link, and lists the link if that leaves it with work.
    #[inline(always)]
    pub(crate) fn with_link<R>(
        &mut self,
        id: LinkId,
        act: impl FnOnce(&mut Link) -> R,
    ) -> Option<R> {
        let link = self.links.get_mut(id.index())?.as_deref_mut()?;
        let result = act(link);
        list(&mut self.listed, link);
        Some(result)
    }

    /// Runs `act` on each listed link, and drops from the list those that have no work left.
    fn each_listed(&mut self, mut act: impl FnMut(&mut Link)) {
        self.listed.retain(|id| {
            self.links[id.index()].as_deref_mut().is_some_and(|link| {
                act(link);
                link.is_listed = link.has_work();
                link.is_listed
            })
        });
    }

    pub(crate) fn greet(&mut self, id: LinkId) -> Result<Greeting, SetupError> {
        self.close(id);
        let channel = &mut self.introduction.channel;
        *channel = channel.next();
        while self.channels.contains_key(channel) {
            *channel = channel.next();
        }
        let (channel, greeting) = (*channel, self.introduction.encode()?);
        self.links.resize_with(self.links.len().max(id.index() + 1), || None);
        self.links[id.index()] = Some(Box::new(Link::new(id, channel)));
        self.channels.insert(channel, id);
        Ok(greeting)
    }

    pub(crate) fn join(&mut self, id: LinkId, theirs: &Introduction) -> Result<(), SetupError> {
        let link = self.links.get_mut(id.index()).and_then(Option::as_deref_mut);
        let link = link.filter(|link| link.remote_worker.is_none()).ok_or_else(not_greeted)?;
        link.remote_worker = Some(theirs.worker);
        self.siblings.entry(theirs.worker).or_default().links += 1;
        link.join(&self.worker, self.guards.as_deref(), theirs).map_err(|error| {
            explain(format!(
                "UCX cannot reach the peer: {error}; compare UCX_TLS, UCX_NET_DEVICES and \
                 `ucx_info -d` at the two ends"
            ))
        })
    }

    /// There is no sink here, so what arrives stays for the next progress call.
    pub(crate) fn prove(&mut self, id: LinkId) -> Poll<Result<bool, SetupError>> {
        let link = self.links.get_mut(id.index()).and_then(Option::as_deref_mut);
        let (link, mut failure) = (link.ok_or_else(not_greeted)?, None);
        self.worker.poll();
        self.worker.peek(|arrival| match arrival {
            Arrival::Packet(Kind::Hello, packet) => match Envelope::split(packet) {
                Some((to, place)) if to.channel == link.channel => link.note_hello(place),
                _ => {}
            },
            Arrival::Failure(channel, error) if channel == link.channel => failure = Some(error),
            _ => {}
        });
        failure.into_iter().for_each(|error| link.fail_in_library(error));
        link.prove()
    }

    #[inline]
    pub(crate) fn flush(&mut self) {
        if !self.listed.is_empty() {
            self.each_listed(Link::flush);
        }
    }

    #[inline]
    pub(crate) fn progress(&mut self, sink: &mut impl Sink) -> bool {
        self.flush();
        let is_busy = self.worker.poll();
        let mut moved = self.worker.has_arrivals();
        if moved {
            self.deliver(sink);
        }
        if !self.listed.is_empty() {
            outlined(|| self.each_listed(|link| moved |= link.work(sink, !is_busy)));
        }
        moved | is_busy
    }

    #[inline(never)]
    fn deliver(&mut self, sink: &mut impl Sink) {
        self.worker.swap_arrivals(&mut self.arrivals);
        let Self { links, channels, latest, listed, .. } = self;
        self.arrivals.for_each(
            #[inline(always)]
            |arrival| {
                let (channel, news) = match arrival {
                    Arrival::Packet(kind, packet) => {
                        let Some((to, rest)) = Envelope::split(packet) else { return };
                        (to.channel, Ok((kind, to.sequence, rest)))
                    }
                    Arrival::Failure(channel, error) => (channel, Err(error)),
                };
                if !matches!(links.get(latest.index()), Some(Some(link)) if link.channel == channel)
                {
                    let Some(&id) = channels.get(&channel) else { return };
                    *latest = id;
                }
                let Some(link) = &mut links[latest.index()] else { return };
                match news {
                    Ok(packet) => link.receive(packet, sink),
                    Err(error) => link.fail_in_library(error),
                }
                list(listed, link);
            },
        );
        self.arrivals.clear();
    }

    pub(crate) fn ready(&mut self, key: u64) {
        match u32::try_from(key) {
            Ok(id) => _ = self.with_link(LinkId(id), Link::hear_lifeline),
            // It stays readable until the worker is armed again.
            Err(_) => self.watch(false),
        }
    }

    pub(crate) fn tick(&mut self) {
        self.worker.reap();
    }

    pub(crate) fn arm(&mut self) -> Sleep {
        // The first try may only clear an earlier wake-up.
        let mut is_armed = false;
        for _ in 0..3 {
            if self.worker.poll() {
                return Sleep::Never;
            }
            self.flush();
            is_armed = self.worker.arm();
            if is_armed {
                break;
            }
        }
        // Some adapters raise no event for what completed just before they were armed.
        if is_armed && self.worker.poll() {
            return Sleep::Never;
        }
        let listed = || self.listed.iter().filter_map(|id| self.link(*id));
        if self.worker.has_arrivals() || listed().any(Link::has_news) {
            return Sleep::Never;
        }
        let naps = listed().any(Link::awaits_library) | self.worker.reap();
        // A descriptor that could not be armed may stay readable.
        self.watch(is_armed);
        if naps || !self.is_watched { Sleep::AtMost(NAP) } else { Sleep::UntilWoken }
    }

    fn watch(&mut self, is_wanted: bool) {
        if is_wanted != self.is_watched
            && let Ok(descriptor) = self.worker.descriptor()
        {
            if is_wanted {
                self.is_watched =
                    self.watcher.watch(descriptor, WORKER_KEY, Interest::Read).is_ok();
            } else {
                self.watcher.forget(descriptor);
                self.is_watched = false;
            }
        }
    }

    pub(crate) fn close(&mut self, id: LinkId) {
        let Some(mut link) = self.links.get_mut(id.index()).and_then(Option::take) else { return };
        self.channels.remove(&link.channel);
        self.listed.retain(|listed| *listed != id);
        let Some(remote) = link.remote_worker else { return };
        match self.siblings.get_mut(&remote) {
            Some(Siblings { links: links @ 2.., kept }) => {
                *links -= 1;
                kept.extend(link.take_paired_endpoint());
            }
            _ => drop((link, self.siblings.remove(&remote))),
        }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.watch(false);
    }
}

#[inline(always)]
fn list(listed: &mut Vec<LinkId>, link: &mut Link) {
    if !link.is_listed && link.has_work() {
        link.is_listed = true;
        listed.push(link.id);
    }
}

/// Starts the library, and gives its worker with that worker's address.
pub(crate) fn start(
    library: &'static Library,
    config: &Config,
) -> Result<(Rc<Worker>, Vec<u8>), SetupError> {
    let started = Worker::new(library, &config.options());
    started.and_then(|worker| worker.address().map(|address| (worker, address))).map_err(|error| {
        explain(format!(
            "{library} did not start: {error}; check the UCX_* variables against `ucx_info -d`"
        ))
    })
}

fn explain(otherwise: String) -> SetupError {
    check_descriptors().err().unwrap_or_else(|| SetupError::new(otherwise))
}

/// The library does not say that descriptors have run out, so this tries to open a few.
pub(crate) fn check_descriptors() -> Result<(), SetupError> {
    match Result::<Vec<_>, _>::from_iter((0..8).map(|_| std::fs::File::open("/"))) {
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
            Err(SetupError::system("set UCX up", error))
        }
        _ => Ok(()),
    }
}

pub(crate) fn not_greeted() -> SetupError {
    SetupError::new("the link was not greeted in this process")
}
