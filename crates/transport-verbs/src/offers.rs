//! Remote access to exactly what is on offer, for exactly as long.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use slab::Slab;
use tagwire_transport::{LinkId, Span};

use crate::adapter::Adapter;
use crate::sys::{Access, Binder, Device, Region, Window, Words};
use crate::wire::{Remote, TICKETS, TICKETS_OFFSET, Terms};

/// Below this size, copying through frames is expected to cost less than binding a window.
const MIN_WINDOW_BYTES: usize = 32 << 10;
const FIRST_TICKET_WORD: u16 = TICKETS_OFFSET / size_of::<u32>() as u16;

/// Dropping either kind ends the access.
#[derive(Debug)]
enum Grant {
    Window(Window),
    Registration { _region: Region },
}

#[derive(Debug)]
struct Standing {
    link: LinkId,
    serial: u32,
    grant: Grant,
}

#[derive(Debug)]
pub(crate) struct Offers {
    // Declared first, so that no bind is under way when the windows go.
    binder: Option<Binder>,
    /// Whether no binder is to be made any more.
    binder_tried: bool,
    spare_windows: Vec<Window>,
    /// By ticket.
    standing: Slab<Standing>,
    tickets: Words,
    last_serial: u32,
    register_from: usize,
}

impl Offers {
    pub(crate) fn new(device: &Arc<Device>, register_from: usize) -> io::Result<Self> {
        Ok(Self {
            binder: None,
            binder_tried: !device.has_windows(),
            spare_windows: Vec::new(),
            standing: Slab::new(),
            tickets: Words::new(device, FIRST_TICKET_WORD + TICKETS, Access::RemoteRead)?,
            last_serial: 0,
            register_from,
        })
    }

    pub(crate) fn tickets(&self) -> Remote {
        self.tickets.region().remote().past(TICKETS_OFFSET.into())
    }

    fn ticket(&self, number: u16) -> &AtomicU32 {
        self.tickets.get(FIRST_TICKET_WORD + number)
    }

    /// Grants access to `source`, which lies in `pinned` if that is given. Also says whether it
    /// had to register memory. The error is that of a registration.
    pub(crate) fn make(
        &mut self,
        link: LinkId,
        source: Span,
        pinned: Option<Arc<Region>>,
        adapter: &Adapter,
    ) -> io::Result<Option<(Terms, bool)>> {
        if self.standing.len() == TICKETS.into() {
            return Ok(None);
        }
        let (remote, grant) = match pinned.and_then(|region| self.bind(region, source, adapter)) {
            Some((remote, window)) => (remote, Grant::Window(window)),
            None if (self.register_from.max(1)..1 << 48).contains(&source.len()) => {
                let region = Region::readable(&adapter.device, source)?;
                (region.remote(), Grant::Registration { _region: region })
            }
            None => return Ok(None),
        };
        let registered = matches!(grant, Grant::Registration { .. });
        self.last_serial = self.last_serial.checked_add(1).unwrap_or(1);
        let serial = self.last_serial;
        let ticket = self.standing.insert(Standing { link, serial, grant }) as u16;
        self.ticket(ticket).store(serial, SeqCst);
        Ok(Some((Terms { source: remote, len: source.len() as u64, ticket, serial }, registered)))
    }

    fn bind(
        &mut self,
        region: Arc<Region>,
        source: Span,
        adapter: &Adapter,
    ) -> Option<(Remote, Window)> {
        if !(MIN_WINDOW_BYTES..=Binder::MAX_BYTES).contains(&source.len()) {
            return None;
        }
        if !std::mem::replace(&mut self.binder_tried, true) {
            let to_self = adapter.path(adapter.choice.address, adapter.reads_served());
            self.binder = Binder::new(&adapter.device, &to_self).ok();
        }
        let binder = self.binder.as_mut()?;
        let mut window = self.spare_windows.pop().or_else(|| Window::new(&adapter.device).ok())?;
        match binder.bind(&mut window, region, source) {
            Ok(remote) => Some((remote, window)),
            Err(_) => {
                self.binder = None;
                None
            }
        }
    }

    pub(crate) fn revoke(&mut self, link: LinkId, terms: Terms) {
        self.end_if(terms.ticket, |offer| offer.link == link && offer.serial == terms.serial);
    }

    pub(crate) fn revoke_all(&mut self, link: LinkId) {
        for ticket in 0..self.standing.capacity() as u16 {
            self.end_if(ticket, |offer| offer.link == link);
        }
    }

    fn end_if(&mut self, ticket: u16, test: impl FnOnce(&Standing) -> bool) {
        if !self.standing.get(ticket.into()).is_some_and(test) {
            return;
        }
        let offer = self.standing.remove(ticket.into());
        self.ticket(ticket).store(0, SeqCst);
        if let (Grant::Window(mut window), Some(binder)) = (offer.grant, &mut self.binder) {
            match binder.unbind(&mut window) {
                Ok(()) => self.spare_windows.push(window),
                Err(_) => self.binder = None,
            }
        }
    }
}
