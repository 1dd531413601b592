//! Explores the interleavings and memory orderings of the shipped claims on a pull's chunks, between
//! stand-ins for the segment and the system calls. Needs `--cfg loom`.
#![cfg(loom)]
#![allow(dead_code, reason = "the models use only part of the shipped modules")]

#[path = "../../src/cma/claim.rs"]
mod claim;
#[path = "../../src/cma/cursor.rs"]
mod cursor;
#[path = "../../src/cma/invitation.rs"]
mod invitation;
#[path = "../../src/cma/offers.rs"]
mod offers;
#[path = "../../src/cma/pulls.rs"]
mod pulls;
#[allow(unsafe_code)]
mod stand_ins;

use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic;
use loom::thread::{self, JoinHandle};
use tagwire_transport::{Offer, PullId};

use invitation::Invitation;
use offers::Offers;
use pulls::Pulls;
use stand_ins::link::Wire;
use stand_ins::process::Process;
use stand_ins::{Memory, ORIGINAL, layout, link, process};

const PULL: PullId = PullId(1);
const HELPER: Process = Process { may_write: true };

fn slot_of(serial: u64) -> usize {
    serial as usize % layout::TRANSFERS
}

/// Four chunks have too many schedules to try them all.
fn model(body: impl Fn() + Send + Sync + 'static) {
    let mut search = loom::model::Builder::new();
    search.preemption_bound = Some(4);
    search.check(body);
}

struct Sender {
    wire: Wire,
    offers: Offers,
    offer: Offer,
}

struct Receiver {
    wire: Wire,
    pulls: Pulls,
    offer: Offer,
}

/// Starts a pull of `chunks` into destination 0, whose invitation the sender has accepted.
fn start(chunks: usize) -> (Sender, Receiver) {
    let memory = Memory::reset(chunks);
    let (wire, mut offers) = (Wire::default(), Offers::default());
    let offer = offers.make(&wire, memory.source(), None).unwrap();
    let mut receiver = Receiver { wire: wire.clone(), pulls: Pulls::default(), offer };
    receiver.pull_into(0);
    offers.accept(receiver.wire.invitation.unwrap()).unwrap();
    (Sender { wire, offers, offer }, receiver)
}

impl Sender {
    fn help(&mut self, process: Process) {
        while self.offers.is_invited() {
            let _ = self.offers.help(&self.wire, Some(process));
        }
    }

    fn help_meanwhile(mut self, process: Process) -> JoinHandle<()> {
        thread::spawn(move || self.help(process))
    }
}

impl Receiver {
    fn pull_into(&mut self, destination: usize) {
        let into = Memory::get().destination(destination);
        assert!(self.pulls.start(&mut self.wire, PULL, self.offer, into));
    }

    /// Makes progress until the pull is reported, and returns whether it succeeded.
    fn finish(&mut self) -> bool {
        let mut outcome = None;
        loop {
            let read = self.pulls.read(&self.wire, HELPER).unwrap();
            self.pulls.report(&self.wire, |_, succeeded| outcome = Some(succeeded)).unwrap();
            match (outcome, read) {
                (Some(succeeded), _) => return succeeded,
                (None, None) => thread::yield_now(),
                (None, Some(_)) => {}
            }
        }
    }
}

#[test]
fn each_chunk_is_copied_once_before_the_report() {
    let _watchdog = tagwire_testkit::watchdog();
    for (chunks, may_write) in [(2, true), (4, true), (2, false), (4, false)] {
        model(move || {
            let (sender, mut receiver) = start(chunks);
            let sender = sender.help_meanwhile(Process { may_write });
            assert!(receiver.finish());
            assert_eq!(Memory::get().reuse(0), vec![[ORIGINAL]; chunks]);
            sender.join().unwrap();
        });
    }
}

#[test]
fn nothing_is_written_after_a_pull_is_abandoned() {
    let _watchdog = tagwire_testkit::watchdog();
    for (reads, may_write) in [(0, true), (1, true), (0, false)] {
        model(move || {
            let (sender, mut receiver) = start(4);
            let sender = sender.help_meanwhile(Process { may_write });
            (0..reads).for_each(|_| drop(receiver.pulls.read(&receiver.wire, HELPER).unwrap()));
            receiver.pulls.abandon(&receiver.wire, PULL);
            Memory::get().reuse(0);
            sender.join().unwrap();
            assert!(Memory::get().reuse(0).iter().all(Vec::is_empty));
        });
    }
}

#[test]
fn an_old_invitation_takes_no_part_in_the_next_pull() {
    let _watchdog = tagwire_testkit::watchdog();
    model(|| {
        let (sender, mut receiver) = start(2);
        let sender = sender.help_meanwhile(HELPER);
        receiver.pulls.abandon(&receiver.wire, PULL);
        Memory::get().reuse(0);
        receiver.pull_into(1);
        assert!(receiver.finish());
        assert_eq!(Memory::get().reuse(1), [[ORIGINAL]; 2]);
        sender.join().unwrap();
    });
}

#[test]
fn a_pull_that_succeeds_has_nothing_from_after_the_revocation() {
    let _watchdog = tagwire_testkit::watchdog();
    for helps in [false, true] {
        model(move || {
            let (mut sender, mut receiver) = start(2);
            let sender = thread::spawn(move || {
                if helps {
                    sender.offers.help(&sender.wire, Some(HELPER)).unwrap();
                }
                sender.offers.revoke(&sender.wire, sender.offer.0[0]);
                Memory::get().source.iter().for_each(|chunk| chunk.store(!ORIGINAL, Relaxed));
            });
            let succeeded = receiver.finish();
            let copies = Memory::get().reuse(0);
            assert!(!succeeded || copies == [[ORIGINAL]; 2], "{copies:?}");
            sender.join().unwrap();
        });
    }
}

#[test]
fn a_standby_chunk_goes_one_way_and_is_never_taken_after_the_revocation() {
    let _watchdog = tagwire_testkit::watchdog();
    for sends in [false, true] {
        model(move || {
            let memory = Memory::reset(2);
            let (wire, mut offers) = (Wire::default(), Offers::default());
            let Offer([serial, address, _]) = offers.make(&wire, memory.source(), Some(0)).unwrap();
            let inbox = wire.inbox.clone();
            let sender = thread::spawn(move || {
                let claimed = sends.then(|| offers.claim(&wire, serial, 0, 8));
                offers.revoke(&wire, serial);
                Memory::get().source[0].store(!ORIGINAL, Relaxed);
                claimed
            });
            HELPER.read(address, memory.destination(0)).unwrap();
            let cursor = cursor::Cursor::new(&inbox.control().transfers[0].offer[0], serial);
            let took = cursor.claim(0, 16).is_ok();
            assert!(!took || memory.reuse(0)[0] == [ORIGINAL]);
            let expected = if took { Err(Some(16)) } else { Ok(()) };
            assert_eq!(sender.join().unwrap(), sends.then_some(expected));
        });
    }
}
