//! From an admitted connection to a link.

use std::hash::Hash;

use super::Connector;
use super::connection::{Choosing, Role, Socket};
use super::dial::Setup;
use crate::handshake::Remote;
use crate::negotiation::{Negotiation, Outcome, Party, PassedOver, Span};
use crate::table::{Slot, Standing};
use crate::{Host, socket};

impl<P: Copy + Eq + Hash> Connector<P> {
    /// Drops the peer's other connections in favour of one that was admitted.
    pub(super) fn admit(
        &mut self,
        slot: Slot,
        remote: Remote,
        we_dialled: bool,
        socket: &Socket,
        host: &mut impl Host<P>,
    ) -> Choosing {
        self.close_all(slot, host);
        let span = match socket::ends(&socket.descriptor) {
            _ if socket::is_unix(&socket.descriptor) => Span::Unix,
            Some([_, theirs]) if self.listeners.is_on_this_host(theirs.ip()) => Span::Loopback,
            _ => Span::Network,
        };
        let setup = self.setups.entry(slot).or_insert_with(|| Setup::new(false, self.now));
        setup.untried.clear();
        setup.failures.clear();
        (setup.disagreement, setup.advice, setup.detour) = (None, None, None);
        setup.separate_caller = (remote.separate && !we_dialled).then_some(remote.identity);
        let earlier = setup.fallback.take();
        // Both ends must work from the lists that they traded.
        let ours = match earlier {
            Some(_) if we_dialled => self.config.transports.after_unix(),
            _ => self.config.transports,
        };
        let unix_failure = setup.unix_failure.take().filter(|_| span != Span::Unix);
        let earlier = earlier.unwrap_or_else(|| {
            let failed =
                |kind| Some(PassedOver { kind, why: unix_failure.clone()?, is_fall: true });
            ours.local().iter().filter_map(failed).collect()
        });
        let negotiation =
            Negotiation::new(ours, remote.transports, span, earlier, self.config.is_strict);
        Choosing { slot, we_dialled, negotiation }
    }

    pub(super) fn choose(
        &mut self,
        socket: Socket,
        mut choosing: Choosing,
        host: &mut impl Host<P>,
    ) {
        let Choosing { slot, we_dialled, .. } = choosing;
        let peer = self.table[slot].peer;
        match choosing.negotiation.advance(&mut Party { socket: &socket.descriptor, peer, host }) {
            Outcome::Pending => self.keep(socket, Role::Choosing(choosing)),
            Outcome::Chosen(kind) => {
                let reasons = choosing.negotiation.reasons;
                let detour = self.setups.get_mut(&slot).and_then(|setup| setup.detour.take());
                let falls = reasons.iter().filter(|it| it.is_fall).map(|it| it.describe_fall(kind));
                detour.into_iter().chain(falls).for_each(|it| self.fell_back(peer, it));
                self.end_setup(slot, host);
                self.table[slot].standing = Standing::Linked;
                let passed_over = reasons.into_iter().map(|it| (it.kind, it.why)).collect();
                host.start(peer, kind, self.release(socket), passed_over);
            }
            Outcome::NeedsTcp => {
                self.keep(socket, Role::Parked { slot, we_dialled });
                if let Some(setup) = self.setups.get_mut(&slot) {
                    setup.fallback = Some(choosing.negotiation.reasons);
                    setup.next_start = self.now;
                }
                if we_dialled {
                    self.plan(slot);
                }
            }
            Outcome::Exhausted => {
                self.close(socket);
                self.broken_off(slot, false, choosing.negotiation.explain());
            }
            Outcome::BrokenOff(reason) => {
                self.close(socket);
                self.broken_off(slot, !we_dialled, reason);
            }
        }
    }

    /// Nothing is sent on a parked socket, so an event means that the other end has closed it.
    pub(super) fn unpark(&mut self, socket: Socket, slot: Slot, we_dialled: bool) {
        self.close(socket);
        // An acceptor closes it on admitting our call over TCP, which goes on.
        if !we_dialled {
            let reason = "it did not call again over TCP; check that it can reach this host";
            self.broken_off(slot, true, reason.into());
        }
    }

    /// Our own dial may have made way for this caller, in which case it is taken up again.
    fn broken_off(&mut self, slot: Slot, may_dial: bool, reason: String) {
        let Some(setup) = self.setups.get_mut(&slot) else { return };
        setup.failures.push(reason);
        let can_dial = may_dial && setup.is_wanted && self.table[slot].address.is_some();
        if can_dial && setup.back_off(self.now, self.config.connect_timeout) {
            self.plan(slot);
        }
    }
}
