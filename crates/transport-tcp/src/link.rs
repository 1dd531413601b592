//! One started link, and its writing half.

use rustix::io::Errno;
use tagwire_transport::{Interest, LinkError, LinkId, Watcher};

use crate::liveness::Suspicion;
use crate::outbox::{Outbox, Pool};
use crate::reader::Reader;
use crate::socket::Socket;
use crate::wire::Parts;

/// Up to this size, copying a frame together costs less than a vectored write.
const JOIN_LIMIT: usize = 8 << 10;

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) id: LinkId,
    pub(crate) socket: Socket,
    pub(crate) reader: Reader,
    /// Never empty.
    pub(crate) outbox: Option<Box<Outbox>>,
    /// Departures that the sink has yet to hear of.
    pub(crate) departed: usize,
    /// The progress call after which a frame last left at once.
    pub(crate) prompt_after: u64,
    /// The tick after which bytes last moved.
    pub(crate) active_after: u64,
    /// The kernel took less than it was given.
    pub(crate) blocked: bool,
    /// Every progress call reads it, without asking the poller.
    pub(crate) direct: bool,
    pub(crate) readable: bool,
    /// Nothing more can be written. The link ends once its input is delivered.
    pub(crate) failure: Option<LinkError>,
    pub(crate) ended: bool,
    /// Which of the transport's lists it is on, a bit for each.
    pub(crate) lists: u8,
    pub(crate) suspicion: Suspicion,
    watched: Option<Interest>,
}

impl Link {
    pub(crate) fn new(id: LinkId, socket: Socket) -> Self {
        Self {
            id,
            socket,
            reader: Reader::default(),
            outbox: None,
            departed: 0,
            prompt_after: u64::MAX,
            active_after: 0,
            blocked: false,
            direct: false,
            readable: false,
            failure: None,
            ended: false,
            lists: 0,
            suspicion: Suspicion::default(),
            watched: None,
        }
    }

    /// Writes a frame that has none before it, and queues what the kernel does not take. Returns
    /// whether all of it went.
    #[inline]
    pub(crate) fn write_alone(
        &mut self,
        frame: Parts<'_>,
        scratch: &mut [u8],
        pool: &mut Pool,
    ) -> bool {
        let len = frame.len();
        let result = if len <= JOIN_LIMIT {
            frame.copy_to(scratch);
            self.socket.write(&scratch[..len])
        } else {
            self.socket.write_parts(frame.in_order()).map(|(count, _)| count)
        };
        match result {
            Ok(count) if count == len => return true,
            Ok(_) | Err(Errno::AGAIN) => {
                self.outbox.insert(pool.take()).push(frame.skip(result.unwrap_or(0)));
                self.blocked = true;
            }
            Err(error) => self.fail(LinkError::from_socket(error)),
        }
        false
    }

    /// Writes as much of the outbox as the kernel takes. Returns whether it took any.
    pub(crate) fn write_queued(&mut self, pool: &mut Pool) -> bool {
        let Some(mut outbox) = self.outbox.take() else { return false };
        let mut moved = false;
        self.blocked = false;
        while !self.blocked && !outbox.is_empty() {
            let result = match outbox.as_slice() {
                Some(bytes) => self.socket.write(bytes).map(|count| (count, count == bytes.len())),
                None => self.socket.write_parts(outbox.parts()),
            };
            match result {
                Ok((count, all)) => {
                    self.departed += outbox.advance(count);
                    (moved, self.blocked) = (true, !all);
                }
                Err(Errno::AGAIN) => self.blocked = true,
                Err(error) => {
                    self.fail(LinkError::from_socket(error));
                    return moved;
                }
            }
        }
        if self.blocked {
            self.outbox = Some(outbox);
        } else {
            pool.give(outbox);
        }
        moved
    }

    /// Stops writing for good. The first cause stands.
    #[cold]
    pub(crate) fn fail(&mut self, error: LinkError) {
        self.failure.get_or_insert(error);
        (self.outbox, self.blocked) = (None, false);
    }

    /// Has the poller report input, and room if the link waits for it.
    #[inline]
    pub(crate) fn watch(&mut self, watcher: &Watcher) {
        let interest = if self.blocked { Interest::ReadWrite } else { Interest::Read };
        if self.watched != Some(interest) {
            self.change_watch(watcher, interest);
        }
    }

    fn change_watch(&mut self, watcher: &Watcher, interest: Interest) {
        let key = self.id.0.into();
        let result = match self.watched {
            Some(_) => watcher.change(&self.socket, key, interest),
            None => watcher.watch(&self.socket, key, interest),
        };
        match result {
            Ok(()) => self.watched = Some(interest),
            Err(error) => self.fail(LinkError::Broken(format!(
                "cannot watch its socket: {error}; check fs.epoll.max_user_watches"
            ))),
        }
    }

    pub(crate) fn unwatch(&mut self, watcher: &Watcher) {
        if self.watched.take().is_some() {
            watcher.forget(&self.socket);
        }
    }
}

// The README states this cost.
const _: () = assert!(size_of::<Option<Link>>() < 256);
