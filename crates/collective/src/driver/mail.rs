//! Sending and receiving notices. None is awaited by a posted receive, which would slow the
//! matching of all data; they are looked for when an operation has to wait.

use std::collections::{HashMap, VecDeque};

use tagwire::EndpointId;

use super::Handle;
use super::port::{Contact, Port, Purpose};
use super::wire::{NOTICE, Notice};
use crate::agreement::Vote;

/// Enough for an agreement that lists a million ranks.
const LONGEST: usize = 8 << 20;
const MOST_POSTPONED: usize = 1 << 16;
const MOST_POSTPONED_BYTES: usize = 4 * LONGEST;

/// The context of what nobody waits for.
pub(super) const NOBODY: Purpose = Purpose::Parcel(0);

/// A notice that a transfer is using.
#[derive(Debug)]
struct Parcel {
    bytes: Vec<u8>,
    way: Way,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    In(Contact),
    /// By the group's index.
    Decision(usize),
    Other(usize),
}

#[derive(Debug, Default)]
pub(super) struct Mail {
    parcels: HashMap<u64, Parcel>,
    last: u64,
    /// Notices for a group or an agreement that has not begun here. The oldest makes way.
    postponed: VecDeque<(Contact, Vec<u8>)>,
    postponed_bytes: usize,
}

impl Mail {
    /// A rank that cannot be told is lost, which is found out in other ways.
    pub(super) fn send(
        &mut self,
        port: &mut impl Port,
        group: &Handle,
        to: usize,
        notice: &Notice,
    ) {
        let is_decision = matches!(notice, Notice::Vote(_, Vote::Decide(_)));
        let way = if is_decision { Way::Decision(group.index) } else { Way::Other(group.index) };
        let (number, bytes) = self.keep(notice.encode(group.id), way);
        let context = Purpose::Parcel(number).context();
        // SAFETY: the parcel is kept, untouched, until the send has ended.
        if unsafe { port.send(group.contact(to), NOTICE.0, bytes, context) } != Ok(true) {
            self.parcels.remove(&number);
        }
    }

    /// Starts to receive the notices that wait.
    pub(super) fn fetch(&mut self, port: &mut impl Port, endpoint: EndpointId) {
        while let Some((peer, len)) = port.peek(endpoint, NOTICE) {
            let (number, bytes) = self.keep(vec![0; len.min(LONGEST)], Way::In((endpoint, peer)));
            let context = Purpose::Parcel(number).context();
            // SAFETY: the parcel is kept, untouched, until the receive has ended.
            if unsafe { port.recv((endpoint, peer), NOTICE, bytes, context) }.is_err() {
                return drop(self.parcels.remove(&number));
            }
        }
    }

    fn keep(&mut self, bytes: Vec<u8>, way: Way) -> (u64, *mut [u8]) {
        self.last += 1;
        let parcel = self.parcels.entry(self.last).or_insert(Parcel { bytes, way });
        (
            self.last,
            std::ptr::slice_from_raw_parts_mut(parcel.bytes.as_mut_ptr(), parcel.bytes.len()),
        )
    }

    /// Takes a parcel whose transfer has ended, and returns it if it was coming in.
    pub(super) fn finish(&mut self, number: u64) -> Option<(Contact, Vec<u8>)> {
        let Parcel { bytes, way: Way::In(from) } = self.parcels.remove(&number)? else {
            return None;
        };
        Some((from, bytes))
    }

    /// Whether a decision of this group has yet to leave.
    pub(super) fn is_deciding(&self, group: &Handle) -> bool {
        self.parcels.values().any(|parcel| parcel.way == Way::Decision(group.index))
    }

    /// Gives up the group's notices that have not left, but for decisions.
    pub(super) fn recall(&self, port: &mut impl Port, group: &Handle) {
        let is_it = |it: &Parcel| it.way == Way::Other(group.index);
        port.recall(group.endpoint, |context| {
            matches!(Purpose::of(context), Purpose::Parcel(it) if self.parcels.get(&it).is_some_and(is_it))
        });
    }

    pub(super) fn postpone(&mut self, from: Contact, bytes: Vec<u8>) {
        self.postponed_bytes += bytes.len();
        self.postponed.push_back((from, bytes));
        while self.postponed.len() > MOST_POSTPONED || self.postponed_bytes > MOST_POSTPONED_BYTES {
            self.postponed_bytes -= self.postponed.pop_front().map_or(0, |(_, bytes)| bytes.len());
        }
    }

    pub(super) fn take_postponed(&mut self) -> VecDeque<(Contact, Vec<u8>)> {
        self.postponed_bytes = 0;
        std::mem::take(&mut self.postponed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_for_unknown_groups_are_bounded_in_bytes() {
        let _watchdog = tagwire_testkit::watchdog();
        let mut endpoint = tagwire::Builder::new().interfaces("127.0.0.1").open().unwrap();
        let peer = endpoint.insert(&endpoint.address().unwrap()).unwrap();
        let mut mail = Mail::default();
        (0..100).for_each(|nth| mail.postpone((endpoint.id(), peer), vec![0; LONGEST - nth]));
        let kept = Vec::from_iter(mail.take_postponed().iter().map(|it| LONGEST - it.1.len()));
        assert_eq!(kept, [96, 97, 98, 99]);
    }
}
