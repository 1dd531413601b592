//! Streams of tiny messages for receives that were posted ahead, as the short paths need.

use tagwire_engine::{Channel, INJECT_SIZE, Ignore, Level, Outgoing, Tag, Wanted};

use crate::model::Shape;
use crate::plan::{chance, pick};
use crate::world::World;

impl World {
    pub(crate) fn stream(&mut self, node: usize) {
        let to = self.partner(node);
        let rounds = pick(&mut self.rng, &[0, 15, 15]);
        self.converse(node, to, rounds);
        let (channel, _) = self.channel_and_tag();
        // Tags of their own tell the messages apart without completion data.
        let Tag(first) = self.new_tag();
        let tag = |it: u64| Tag(if channel == Channel::Untagged { 0 } else { first | it });
        let tags: Vec<_> = (0..pick(&mut self.rng, &[3, 8, 8, 20, 70])).map(tag).collect();
        if self.nodes[to].polls() {
            self.post_ahead(to, node, channel, tags.clone());
            self.after_step(to);
        }
        let with_data = self.rng.bool();
        for tag in tags {
            if self.nodes[node].alive {
                let len = self.rng.usize(..=INJECT_SIZE + 1);
                let message = Outgoing { channel, tag, data: None, level: Level::Reusable };
                self.send_message(node, to, message, len, with_data);
            }
            if chance(&mut self.rng, 8) {
                self.converse(node, to, 2);
            }
        }
    }

    /// Posts a receive for each tag. A few are too short or not plain, which must end a run.
    fn post_ahead(&mut self, node: usize, sender: usize, channel: Channel, mut tags: Vec<Tag>) {
        if self.rng.bool() {
            self.rng.shuffle(&mut tags);
        }
        let from = self.rng.bool().then_some(sender);
        let source = from.map(|from| self.peer(node, from));
        let (ignore, queue) = (Ignore(pick(&mut self.rng, &[0, 0, 3])), self.receive_queue(node));
        for tag in tags {
            let shape = if chance(&mut self.rng, 4) { self.shape() } else { Shape::Plain };
            let len = if chance(&mut self.rng, 4) { 20 } else { INJECT_SIZE + 1 };
            let wanted = (Wanted { channel, source, tag, ignore }, from);
            let mut receive = self.draft_receive(node, wanted, shape, len, None);
            if chance(&mut self.rng, 96) {
                receive.queue = queue;
            }
            self.post_receive(receive);
        }
    }
}
