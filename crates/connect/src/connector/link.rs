//! From an admitted connection to a link.

use std::hash::Hash;
use std::time::Instant;

use super::Connector;
use super::connection::{Choosing, Role, Socket};
use super::dial::Setup;
use crate::Host;
use crate::handshake::Remote;
use crate::negotiation::{Negotiation, Outcome};
use crate::table::{Slot, Standing};

impl<P: Copy + Eq + Hash> Connector<P> {
    /// Drops the peer's other connections in favour of one that was admitted.
    pub(super) fn admit(
        &mut self,
        slot: Slot,
        remote: Remote,
        we_dialled: bool,
        is_unix: bool,
        now: Instant,
        host: &mut impl Host<P>,
    ) -> Choosing {
        self.close_all(slot, host);
        let setup = self.setups.entry(slot).or_insert_with(|| Setup::new(false, now));
        setup.untried.clear();
        setup.failures.clear();
        setup.separate_caller = (remote.separate && !we_dialled).then_some(remote.identity);
        let earlier = setup.fallback.take();
        // Both ends must work from the lists that they traded.
        let ours = match earlier {
            Some(_) if we_dialled => self.config.transports.after_unix(),
            _ => self.config.transports,
        };
        let unix_failure = setup.unix_failure.take().filter(|_| !is_unix);
        let earlier = earlier.unwrap_or_else(|| {
            ours.local().iter().filter_map(|kind| Some((kind, unix_failure.clone()?))).collect()
        });
        let negotiation = Negotiation::new(ours, remote.transports, is_unix, earlier);
        Choosing { slot, we_dialled, negotiation }
    }

    pub(super) fn choose(
        &mut self,
        socket: Socket,
        mut choosing: Choosing,
        now: Instant,
        host: &mut impl Host<P>,
    ) {
        let Choosing { slot, we_dialled, .. } = choosing;
        let peer = self.table[slot].peer;
        match choosing.negotiation.advance(&socket.descriptor, peer, host) {
            Outcome::Pending => {
                if choosing.negotiation.is_backlogged() {
                    self.backlog.arm(now);
                }
                self.keep(socket, Role::Choosing(choosing));
            }
            Outcome::Chosen(kind) => {
                self.end_setup(slot, host);
                self.table[slot].standing = Standing::Linked;
                let control = socket.release(&self.watcher, self.owner);
                host.start(peer, kind, control, choosing.negotiation.reasons);
            }
            Outcome::NeedsTcp => {
                self.keep(socket, Role::Parked { slot, we_dialled });
                if let Some(setup) = self.setups.get_mut(&slot) {
                    setup.fallback = Some(choosing.negotiation.reasons);
                    setup.next_start = now;
                }
                if we_dialled {
                    self.plan(slot, now);
                }
            }
            Outcome::Exhausted => {
                self.close(socket);
                if let Some(setup) = self.setups.get_mut(&slot) {
                    setup.failures.push(choosing.negotiation.explain());
                }
            }
            Outcome::BrokenOff(reason) => {
                self.close(socket);
                self.broken_off(slot, we_dialled, reason, now);
            }
        }
    }

    /// Nothing is sent on a parked socket, so an event means that the other end has closed it.
    pub(super) fn unpark(&mut self, socket: Socket, slot: Slot, we_dialled: bool, now: Instant) {
        self.close(socket);
        // An acceptor closes it on admitting our call over TCP, which goes on.
        if !we_dialled {
            let reason = "it did not call again over TCP; check that it can reach this host";
            self.broken_off(slot, we_dialled, reason.into(), now);
        }
    }

    /// Our own dial may have made way for this caller, in which case it is taken up again.
    fn broken_off(&mut self, slot: Slot, we_dialled: bool, reason: String, now: Instant) {
        let Some(setup) = self.setups.get_mut(&slot) else { return };
        setup.failures.push(reason);
        let can_dial = !we_dialled && setup.is_wanted && self.table[slot].address.is_some();
        if can_dial && setup.back_off(now, self.config.connect_timeout) {
            self.plan(slot, now);
        }
    }
}
