//! The launcher's side of the PMI wire protocol, version 1: a key-value store and a barrier.
//!
//! `tagwire-job` knows this store by its name, and then expects a failed barrier to list the ranks
//! at fault.

use std::collections::{BTreeSet, HashMap};

const NAME: &str = "tagwire-run";

/// A line for a rank.
pub(super) type Answer = (usize, String);

#[derive(Debug, Default)]
pub(super) struct Store {
    size: usize,
    values: HashMap<String, String>,
    in_barrier: BTreeSet<usize>,
    ended: BTreeSet<usize>,
}

impl Store {
    pub(super) fn new(size: usize) -> Self {
        Self { size, ..Self::default() }
    }

    pub(super) fn handle(&mut self, rank: usize, request: &str) -> Vec<Answer> {
        let words = request.split_whitespace().filter_map(|word| word.split_once('='));
        let fields: HashMap<_, _> = words.collect();
        let field = |name| fields.get(name).copied().unwrap_or_default();
        let answer = match field("cmd") {
            "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname={NAME}"),
            "put" => {
                self.values.insert(field("key").into(), field("value").into());
                "put_result rc=0".into()
            }
            "get" => match self.values.get(field("key")) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=no_such_key".into(),
            },
            "barrier_in" => {
                self.in_barrier.insert(rank);
                return self.settle();
            }
            "tagwire_absent" if self.in_barrier.contains(&rank) => {
                let absent = list((0..self.size).filter(|it| !self.in_barrier.contains(it)));
                return self.release(&format!("rc=-1 absent={absent}"));
            }
            // The barrier's answer is on its way.
            "tagwire_absent" => return Vec::new(),
            "finalize" => "finalize_ack rc=0".into(),
            _ => "error rc=-1 msg=tagwire_run_does_not_offer_this".into(),
        };
        vec![(rank, format!("cmd={answer}\n"))]
    }

    pub(super) fn on_exit(&mut self, rank: usize) -> Vec<Answer> {
        self.ended.insert(rank);
        self.settle()
    }

    fn settle(&mut self) -> Vec<Answer> {
        if !self.ended.is_empty() {
            self.release(&format!("rc=-1 ended={}", list(self.ended.iter().copied())))
        } else if self.in_barrier.len() == self.size {
            self.release("rc=0")
        } else {
            Vec::new()
        }
    }

    fn release(&mut self, fields: &str) -> Vec<Answer> {
        let waiting = std::mem::take(&mut self.in_barrier);
        waiting.into_iter().map(|rank| (rank, format!("cmd=barrier_out {fields}\n"))).collect()
    }
}

fn list(ranks: impl Iterator<Item = usize>) -> String {
    Vec::from_iter(ranks.map(|rank| rank.to_string())).join(",")
}
