//! Packets of frames on their way in: putting them in order, and counting their credit.

use foldhash::HashMap;
use tagwire_transport::internal::take_frame;
use tagwire_transport::{Header, LinkError};
use zerocopy::FromBytes;

use crate::wire::{ENVELOPE, Kind, MAX_PACKET, WINDOW, cost, violation};

#[derive(Debug, Default)]
pub(super) struct Sequencer {
    next: u8,
    /// Those that overtook another, or came before the link had started.
    early: HashMap<u8, (Kind, Vec<u8>)>,
    /// The credit of all that have come since some was last returned, and of those that were read.
    spent: u32,
    owed: u32,
}

impl Sequencer {
    /// Shows `each` the packet's frames if it is the next and the link `is_open`, and else keeps it.
    #[inline]
    pub(super) fn take(
        &mut self,
        (kind, sequence, frames): (Kind, u8, &[u8]),
        is_open: bool,
        each: &mut impl FnMut(Header, &[u8]),
    ) -> Result<(), LinkError> {
        self.spent += cost(ENVELOPE + frames.len());
        if ENVELOPE + frames.len() > MAX_PACKET || self.spent > WINDOW {
            return Err(violation("more than it had credit for"));
        }
        if is_open && sequence == self.next && self.early.is_empty() {
            return self.read(kind, frames, each);
        }
        self.keep(kind, sequence, frames)?;
        if is_open { self.catch_up(each) } else { Ok(()) }
    }

    #[cold]
    fn keep(&mut self, kind: Kind, sequence: u8, frames: &[u8]) -> Result<(), LinkError> {
        let is_in_window = u32::from(sequence.wrapping_sub(self.next)) < WINDOW;
        let is_new = is_in_window && self.early.insert(sequence, (kind, frames.into())).is_none();
        if is_new { Ok(()) } else { Err(violation("a packet twice")) }
    }

    #[inline]
    pub(super) fn can_catch_up(&self) -> bool {
        !self.early.is_empty() && self.early.contains_key(&self.next)
    }

    /// Reads the packets that were kept, as far as their turn has come.
    #[inline(never)]
    pub(super) fn catch_up(
        &mut self,
        each: &mut impl FnMut(Header, &[u8]),
    ) -> Result<(), LinkError> {
        while let Some((kind, frames)) = self.early.remove(&self.next) {
            self.read(kind, &frames, each)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn read(
        &mut self,
        kind: Kind,
        mut frames: &[u8],
        each: &mut impl FnMut(Header, &[u8]),
    ) -> Result<(), LinkError> {
        self.next = self.next.wrapping_add(1);
        self.owed += cost(ENVELOPE + frames.len());
        loop {
            let frame = match kind {
                Kind::Batch => take_frame(&mut frames),
                _ => Header::read_from_prefix(std::mem::take(&mut frames)).ok(),
            };
            let (header, body) = frame.ok_or_else(|| violation("a frame that is cut short"))?;
            each(header, body);
            if frames.is_empty() {
                return Ok(());
            }
        }
    }

    #[inline]
    pub(super) fn owes_credit(&self) -> bool {
        self.owed >= WINDOW / 2
    }

    /// The credit to return now.
    pub(super) fn repay(&mut self) -> u32 {
        self.spent -= self.owed;
        std::mem::take(&mut self.owed)
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    fn frame(word: u64) -> Vec<u8> {
        Header { word, ..Header::default() }.as_bytes().into()
    }

    #[test]
    fn any_order_within_the_window_is_put_right() {
        let _watchdog = tagwire_testkit::watchdog();
        let (mut sequencer, mut words) = (Sequencer::default(), Vec::new());
        let mut each = |header: Header, _: &[u8]| words.push(header.word);
        // An odd stride visits each number of a window once.
        for (round, stride) in (0..).zip([1, 127, 3, 65, 31]) {
            for number in (0..128).map(|at| round * 128 + (at * stride + round) % 128) {
                let packet = (Kind::Frame, number as u8, &frame(number)[..]);
                sequencer.take(packet, round > 0, &mut each).unwrap();
            }
            assert_eq!(sequencer.can_catch_up(), round == 0);
            sequencer.catch_up(&mut each).unwrap();
            assert_eq!(sequencer.repay(), WINDOW);
        }
        assert!(words.into_iter().eq(0..5 * 128));
    }

    #[test]
    fn a_faulty_peer_is_refused() {
        let _watchdog = tagwire_testkit::watchdog();
        let plain = |sequence| (Kind::Frame, sequence, frame(0));
        let overlong_body = [&[1, 0, 0, 0], &frame(0)[..]].concat();
        for (packets, complaint) in [
            (vec![plain(0), plain(0)], "twice"),
            (vec![plain(1), plain(1)], "twice"),
            ((0..=128).map(plain).collect(), "credit"),
            (vec![(Kind::Frame, 0, vec![0; MAX_PACKET])], "credit"),
            (vec![(Kind::Frame, 0, vec![0; 15])], "cut short"),
            (vec![(Kind::Batch, 0, overlong_body)], "cut short"),
        ] {
            let mut sequencer = Sequencer::default();
            let outcome = packets.iter().try_for_each(|(kind, sequence, frames)| {
                sequencer.take((*kind, *sequence, frames), true, &mut |_, _| {})
            });
            assert!(outcome.unwrap_err().to_string().contains(complaint));
        }
    }
}
