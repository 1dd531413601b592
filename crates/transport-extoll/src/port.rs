//! An open port of the adapter: its registered memory, its commands and its notifications.

use std::collections::HashMap;
use std::sync::atomic::{Ordering, fence};
use std::{fmt, io, mem, ptr};

use memmap2::{Advice, MmapMut};
use rustix::process::{Resource, getrlimit};
use tagwire_transport::{SetupError, Span, SpanMut};

use crate::library::{
    AT_COMPLETER, DEFAULT_CONNECTION, GET, GET_RESPONSE, Library, NOTIFICATION_PUT, Opaque, PUT,
    Record, SUCCESS,
};

/// Names a port anywhere on the fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PortId {
    pub(crate) node: u16,
    pub(crate) vpid: u16,
}

impl fmt::Display for PortId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} port {}", self.node, self.vpid)
    }
}

/// A network logical address (NLA): a place in the registered memory of some port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Nla(pub(crate) u64);

impl Nla {
    /// It wraps, as a peer may have chosen `self`.
    pub(crate) fn plus(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset as u64))
    }

    pub(crate) fn offset_from(self, start: Self) -> usize {
        self.0.wrapping_sub(start.0) as usize
    }
}

/// A way to another port, good for as long as ours is open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route(usize);

/// Memory of the transport's own, which stays registered until the port closes.
///
/// The driver gives a freed address to the next registration, and a command cannot be called back.
/// So the adapter is told to write only to blocks, and a late write can reach nothing else.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub(crate) span: SpanMut,
    pub(crate) nla: Nla,
}

/// Registered memory, to be given to [`Port::unregister`].
#[derive(Debug)]
pub(crate) struct Region {
    /// Neither the library nor the driver keeps its address.
    record: Record,
    pub(crate) nla: Nla,
}

/// What the adapter has done at this end. A long transfer is known only by its last fragment, so
/// its `end` is all that says which it was.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Notification {
    Put { end: Nla },
    Got { end: Nla, is_whole: bool },
    Word(u64),
    Other,
}

#[derive(Debug)]
pub(crate) struct Port {
    library: &'static Library,
    raw: Opaque,
    pub(crate) id: PortId,
    /// The library never frees a connection, so each is made once.
    routes: HashMap<PortId, Route>,
    blocks: Vec<(Region, MmapMut)>,
    has_posted: bool,
}

// SAFETY: the library keeps a port's state in the port, but for a command that its one-step posts
// share. We build our own instead.
unsafe impl Send for Port {}

impl Port {
    pub(crate) fn open(library: &'static Library) -> Result<Self, SetupError> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is a place for the port.
        if unsafe { (library.open)(&raw mut raw) } != SUCCESS {
            let error = io::Error::last_os_error();
            let remedy = match error.raw_os_error() {
                Some(libc::EBUSY) => "; all its ports are taken, so run fewer workers on this node",
                Some(libc::EAGAIN) => "; its network is not configured yet, so configure it",
                _ => "",
            };
            let error = SetupError::system("open a port of the EXTOLL adapter", error);
            return Err(SetupError::new(format_args!("{error}{remedy}")));
        }
        // SAFETY: the port is open.
        let id =
            unsafe { PortId { node: (library.get_nodeid)(raw), vpid: (library.get_vpid)(raw) } };
        Ok(Self { library, raw, id, routes: HashMap::new(), blocks: Vec::new(), has_posted: false })
    }

    pub(crate) fn route(&mut self, to: PortId) -> Result<Route, SetupError> {
        if let Some(route) = self.routes.get(&to) {
            return Ok(*route);
        }
        let (connect, mut made) = (self.library.connect, ptr::null_mut());
        // SAFETY: the port is open, and `made` is a place for the connection.
        match unsafe { connect(self.raw, to.node, to.vpid, DEFAULT_CONNECTION, &raw mut made) } {
            SUCCESS => Ok(*self.routes.entry(to).or_insert(Route(made as usize))),
            status => Err(SetupError::new(format_args!(
                "librma cannot connect to {to} (error {status}); check the fabric's routes"
            ))),
        }
    }

    pub(crate) fn allocate(&mut self, len: usize) -> Result<Block, SetupError> {
        let failed = |error| SetupError::system("map memory for the EXTOLL adapter", error);
        let mut memory = MmapMut::map_anon(len).map_err(failed)?;
        // After a fork, our first write would otherwise move us to a page that the adapter lacks.
        memory.advise(Advice::DontFork).map_err(failed)?;
        // SAFETY: the mapping lasts as long as the port, and the port's owner drops the two together.
        let span = unsafe { SpanMut::from_raw(memory.as_mut_ptr(), len) };
        let region = self.register(span.view()).ok_or_else(|| {
            let limit = getrlimit(Resource::Memlock).current;
            let limit = limit.map_or("unlimited".into(), |bytes| format!("{} KiB", bytes >> 10));
            SetupError::new(format_args!(
                "cannot register {} KiB with the EXTOLL adapter; the limit on locked memory is \
                 {limit}, raise it with `ulimit -l`",
                len >> 10
            ))
        })?;
        let block = Block { span, nla: region.nla };
        self.blocks.push((region, memory));
        Ok(block)
    }

    pub(crate) fn register(&mut self, memory: Span) -> Option<Region> {
        let (library, mut region) =
            (self.library, Region { record: Record::default(), nla: Nla(0) });
        let record = &raw mut region.record;
        // SAFETY: the port is open and `record` has room for a region. The driver checks the memory.
        let is_registered = unsafe {
            (library.register_nomalloc)(self.raw, memory.as_ptr(), memory.len(), record) == SUCCESS
                && (library.get_nla)(record, 0, &raw mut region.nla.0) == SUCCESS
        };
        is_registered.then_some(region)
    }

    /// The driver returns once the adapter has forgotten the memory.
    pub(crate) fn unregister(&mut self, mut region: Region) {
        // SAFETY: the record is that of a region of this port, and is used up here.
        unsafe { (self.library.unregister_nofree)(self.raw, &raw mut region.record) };
    }

    /// Lets go of every block, which spares [`Port`]'s drop the driver's wait for late commands.
    pub(crate) fn close_unused(mut self) {
        self.commit();
        mem::take(&mut self.blocks)
            .into_iter()
            .for_each(|(region, _mapped)| self.unregister(region));
    }

    /// The peer is notified when it has landed.
    pub(crate) fn put(&mut self, route: Route, from: Nla, to: Nla, len: usize) {
        self.transfer(route, PUT, from, to, len);
    }

    /// This end is notified when it has landed. `to` lies in a [`Block`].
    pub(crate) fn get(&mut self, route: Route, from: Nla, to: Nla, len: usize) {
        self.transfer(route, GET, from, to, len);
    }

    fn transfer(&mut self, route: Route, kind: u32, from: Nla, to: Nla, len: usize) {
        debug_assert!((1..=8 << 20).contains(&len));
        let build = self.library.desc_set_put_get;
        // SAFETY: `post` passes a command and a connection. The adapter checks the addresses.
        self.post(route, |command, connection| unsafe {
            build(command, connection, kind, len as u32, AT_COMPLETER, 0, from.0, to.0);
        });
    }

    /// Gives the peer a [`Notification::Word`], without touching its memory.
    pub(crate) fn tell(&mut self, route: Route, word: u64) {
        let build = self.library.desc_set_noti_put;
        // SAFETY: `post` passes a command and a connection.
        self.post(route, |command, to| unsafe { _ = build(command, to, AT_COMPLETER, 0, 0, word) });
    }

    fn post(&mut self, route: Route, build: impl FnOnce(*mut Record, Opaque)) {
        let (mut command, connection) = (Record::default(), route.0 as Opaque);
        build(&raw mut command, connection);
        // The command is stored with write combining, which may overtake the data's stores.
        fence(Ordering::SeqCst);
        // SAFETY: the port and its connection are open, and the library copies the command.
        unsafe { (self.library.post_descriptor)(self.raw, connection, &raw mut command) };
        self.has_posted = true;
    }

    /// A busy adapter refuses commands. This repeats them until it has taken all.
    pub(crate) fn commit(&mut self) {
        if mem::take(&mut self.has_posted) {
            // SAFETY: the port is open.
            unsafe { (self.library.replay_buffer_drain)(self.raw) };
        }
    }

    /// The oldest notification, and the port at the other end of it.
    pub(crate) fn poll(&mut self) -> Option<(PortId, Notification)> {
        // The library's probe would wait for the same.
        self.commit();
        let (library, mut entry) = (self.library, ptr::null_mut());
        // SAFETY: the port is open. The entry is valid until it is freed, which is done in order.
        unsafe {
            if (library.noti_probe)(self.raw, &raw mut entry) != SUCCESS {
                return None;
            }
            fence(Ordering::Acquire);
            let node = (library.noti_get_remote_nodeid)(entry);
            let other = PortId { node, vpid: (library.noti_get_remote_vpid)(entry) };
            let is_whole = (library.noti_get_error)(entry) == 0;
            let start = Nla((library.noti_get_local_address)(entry));
            let end = start.plus((library.noti_get_size)(entry) as usize);
            let kind = (library.noti_get_cmd)(entry);
            let notification = match kind & !1 {
                GET | GET_RESPONSE => Notification::Got { end, is_whole },
                PUT if is_whole => Notification::Put { end },
                _ if kind == NOTIFICATION_PUT && is_whole => {
                    Notification::Word((library.noti_get_notiput_payload)(entry))
                }
                _ => Notification::Other,
            };
            (library.noti_free)(self.raw, entry);
            Some((other, notification))
        }
    }
}

impl Drop for Port {
    /// The driver unregisters what is left, and then holds the port's number back for 100 ms. Only
    /// afterwards are the blocks unmapped.
    fn drop(&mut self) {
        self.commit();
        // SAFETY: the port and its connections are open, and none is used again.
        unsafe {
            for route in self.routes.values() {
                (self.library.disconnect)(self.raw, route.0 as Opaque);
            }
            (self.library.close)(self.raw);
        }
    }
}
