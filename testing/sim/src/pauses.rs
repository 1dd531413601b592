//! Nodes that compute or are stopped: they make no call, read nothing and keep their credit.

use crate::coverage::Case;
use crate::plan::{chance, pick};
use crate::world::World;

impl World {
    /// Often the node first talks to a peer, so that it has credit to keep.
    pub(crate) fn pause(&mut self, node: usize) {
        // Node 0 is whom the others compete for, so it mostly stays.
        if node == 0 && chance(&mut self.rng, 75) {
            return;
        }
        if self.rng.bool() {
            let other = self.partner(node);
            self.send_to(node, other);
            self.converse(node, other, 20);
        }
        let steps = self.plan.steps;
        let length = pick(&mut self.rng, &[20, steps / 8, steps / 3, steps]);
        if self.nodes[node].alive && (self.nodes.len() > 2 || length < steps) {
            self.nodes[node].paused_until = Some(self.steps_taken + length);
        }
    }

    pub(crate) fn wake_if_due(&mut self, node: usize) {
        if self.nodes[node].paused_until.is_some_and(|until| until <= self.steps_taken) {
            self.wake(node);
        }
    }

    /// It may spend its credit before it reads that this was recalled.
    fn wake(&mut self, node: usize) {
        self.note(format_args!("{node} comes back"));
        self.nodes[node].paused_until = None;
        if self.nodes[node].alive {
            let other = self.partner(node);
            for _ in 0..pick(&mut self.rng, &[0, 0, 3, 12]) {
                self.send_to(node, other);
            }
            self.after_step(node);
        }
    }

    /// Each paused node comes back, or is killed where it stands.
    pub(crate) fn end_pauses(&mut self) {
        for node in 0..self.nodes.len() {
            if !self.nodes[node].is_paused() {
                continue;
            }
            if chance(&mut self.rng, 70) {
                self.wake(node);
            } else {
                self.net.coverage.count(Case::NeverBack);
                self.crash(node);
            }
        }
    }
}
