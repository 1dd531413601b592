//! The launcher's side of the PMI wire protocol, version 1: a key-value store, a barrier, and
//! what else MPICH asks for, short of spawning processes.
//!
//! `tagwire-job` knows this store by its name, and then expects a failed barrier to list the ranks
//! at fault.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

const NAME: &str = "tagwire-run";

/// A line for a rank.
pub(super) type Answer = (usize, String);

#[derive(Debug, Default)]
pub(super) struct Store {
    size: usize,
    /// MPICH names its shared memory after the store, so no two jobs may show it the same name.
    /// Its ranks are those that ask for their application's number, which tagwire's never do.
    unique_name: String,
    mpich_ranks: BTreeSet<usize>,
    values: HashMap<String, String>,
    /// For `MPI_Publish_name`.
    ports: HashMap<String, String>,
    in_barrier: BTreeSet<usize>,
    ended: BTreeSet<usize>,
}

impl Store {
    pub(super) fn new(size: usize) -> Self {
        // From node 0 on, one node has all the ranks.
        let mapping = ("PMI_process_mapping".into(), format!("(vector,(0,1,{size}))"));
        let unique_name = format!("{NAME}-{:016x}", RandomState::new().hash_one(()));
        Self { size, unique_name, values: [mapping].into(), ..Self::default() }
    }

    pub(super) fn handle(&mut self, rank: usize, request: &str) -> Vec<Answer> {
        let words = request.split_whitespace().filter_map(|word| word.split_once('='));
        let fields: HashMap<_, _> = words.collect();
        let field = |name| fields.get(name).copied().unwrap_or_default();
        let answer = match field("cmd") {
            // A request to spawn has many lines, and one answer.
            _ if request.trim() == "endcmd" => {
                "spawn_result rc=-1 msg=tagwire_run_cannot_spawn".into()
            }
            _ if !request.starts_with("cmd=") => return Vec::new(),
            "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
            "get_my_kvsname" if self.mpich_ranks.contains(&rank) => {
                format!("my_kvsname rc=0 kvsname={}", self.unique_name)
            }
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname={NAME}"),
            "get_maxes" => "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => {
                self.mpich_ranks.insert(rank);
                "appnum rc=0 appnum=0".into()
            }
            "get_universe_size" => format!("universe_size rc=0 size={}", self.size),
            "publish_name" => {
                self.ports.insert(field("service").into(), field("port").into());
                "publish_result rc=0".into()
            }
            "lookup_name" => match self.ports.get(field("service")) {
                Some(port) => format!("lookup_result rc=0 port={port}"),
                None => "lookup_result rc=-1 msg=no_such_service".into(),
            },
            "unpublish_name" => match self.ports.remove(field("service")) {
                Some(_) => "unpublish_result rc=0".into(),
                None => "unpublish_result rc=-1 msg=no_such_service".into(),
            },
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

/// The job's exit status, if `request` asks to abort it.
pub(super) fn abort_status(request: &str) -> Option<u8> {
    let mut words = request.split_whitespace();
    words.next().filter(|&it| it == "cmd=abort")?;
    let code = words.find_map(|word| word.strip_prefix("exitcode=")?.parse::<i32>().ok());
    Some(code.unwrap_or(1) as u8)
}

fn list(ranks: impl Iterator<Item = usize>) -> String {
    Vec::from_iter(ranks.map(|rank| rank.to_string())).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mpich_ranks_of_one_job_share_a_name_that_no_other_job_has() {
        let _watchdog = tagwire_testkit::watchdog();
        let names = [Store::new(2), Store::new(2)].map(|mut store| {
            [0, 1].map(|rank| {
                store.handle(rank, "cmd=get_appnum");
                store.handle(rank, "cmd=get_my_kvsname").remove(0).1
            })
        });
        assert!(names[0][0] == names[0][1] && names[0][0] != names[1][0], "{names:?}");
    }
}
