use std::time::Duration;

use tagwire::ErrorKind;
use tagwire_job::{Job, Launcher};
use tagwire_testkit::{Ranks, watchdog};

use crate::job_of;

#[track_caller]
fn refused(kind: ErrorKind, words: &str) {
    let error = Job::join().unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn without_a_launcher_it_is_a_job_of_one() {
    let _watchdog = watchdog();
    assert_eq!(Launcher::detect(), Ok(Launcher::None));
    let job = Job::join().unwrap();
    assert_eq!((job.rank(), job.size()), (0, 1));
    assert_eq!(job.peer(1).unwrap_err().kind(), ErrorKind::InvalidInput);
    job.finish().unwrap();
}

#[test]
fn ranks_meet_although_rank_0_is_late() {
    let _watchdog = watchdog();
    job_of(3).run(|rank| {
        if rank.index() == 0 {
            std::thread::sleep(Duration::from_millis(300));
        }
        let job = Job::join().unwrap();
        assert_eq!((job.rank(), job.size()), (rank.index(), 3));
        for other in 0..3 {
            let peer = job.peer(other).unwrap();
            assert_eq!(
                (job.rank_of(peer), peer.to_string()),
                (Some(other), format!("peer {other}"))
            );
        }
        refused(ErrorKind::InvalidInput, "only once");
        job.finish().unwrap();
    });
}

#[test]
fn a_timeout_names_the_absent_ranks_on_every_rank() {
    let _watchdog = watchdog();
    // Rank 0 would wait on, so its answer must follow the patience of the other.
    job_of(2).env_all("WORLD_SIZE", "4").env(1, "TAGWIRE_JOB_TIMEOUT", "3 S").run(|rank| {
        rank.barrier();
        refused(ErrorKind::TimedOut, "ranks 2, 3 did not join");
    });
    let alone = job_of(1).env_all("WORLD_SIZE", "2");
    let alone = alone.env_all("RANK", "1").env_all("TAGWIRE_JOB_TIMEOUT", "0.2");
    alone.run(|_| refused(ErrorKind::TimedOut, "rank 0 did not join"));
}

#[test]
fn ranks_that_contradict_each_other_are_told() {
    let _watchdog = watchdog();
    job_of(3).env(2, "RANK", "1").run(|_| refused(ErrorKind::InvalidInput, "RANK=1"));
    job_of(2).env(1, "WORLD_SIZE", "3").run(|_| refused(ErrorKind::InvalidInput, "WORLD_SIZE"));
}

#[test]
fn a_wrong_or_missing_key_is_refused_at_once() {
    let _watchdog = watchdog();
    for key in ["another", ""] {
        job_of(2).env(1, "TAGWIRE_KEY", key).may_die(0).run(|rank| match rank.index() {
            0 => panic!("rank 0 should wait on: {:?}", Job::join()),
            _ => {
                refused(ErrorKind::InvalidInput, "TAGWIRE_KEY");
                rank.kill(0);
            }
        });
    }
}

#[test]
fn bad_variables_are_named() {
    let _watchdog = watchdog();
    let pair = "RANK=0 WORLD_SIZE=2";
    for (variables, words) in [
        ("RANK=2 WORLD_SIZE=2".into(), "RANK=2"),
        ("RANK=-1 WORLD_SIZE=2".into(), "RANK=-1"),
        ("RANK=0 WORLD_SIZE=99999999999".into(), "WORLD_SIZE=9"),
        (pair.into(), "MASTER_ADDR is not set"),
        (format!("{pair} MASTER_ADDR=localhost MASTER_PORT=0"), "MASTER_PORT=0"),
        (format!("{pair} MASTER_ADDR=localhost TAGWIRE_JOB_PORT=x"), "TAGWIRE_JOB_PORT=x"),
        (format!("{pair} MASTER_ADDR=node1 MASTER_PORT=21999"), "TAGWIRE_KEY"),
        ("WORLD_SIZE=2".into(), "set RANK"),
        ("SLURM_STEP_NUM_TASKS=4".into(), "--mpi=pmi2"),
        ("PMI_FD=999 PMI_RANK=0 PMI_SIZE=2".into(), "PMI_FD=999"),
        ("TAGWIRE_JOB_TIMEOUT=soon".into(), "TAGWIRE_JOB_TIMEOUT=soon"),
    ] {
        let variables = variables.split(' ').filter_map(|word| word.split_once('='));
        let ranks = variables.fold(Ranks::new(1), |ranks, (name, it)| ranks.env_all(name, it));
        ranks.run(|_| refused(ErrorKind::InvalidInput, words));
    }
    let pmix = Ranks::new(1).env_all("PMIX_NAMESPACE", "job");
    let pmix = pmix.env_all("TAGWIRE_JOB_PMIX_LIBRARY", "/absent/libpmix.so.2");
    pmix.run(|_| refused(ErrorKind::Unavailable, "/absent/libpmix.so.2"));
}

#[test]
fn a_taken_port_is_named_unless_it_is_known_to_be_torchruns() {
    let _watchdog = watchdog();
    let take_port = || {
        let [host, port] = ["MASTER_ADDR", "MASTER_PORT"].map(|it| std::env::var(it).unwrap());
        std::net::TcpListener::bind(format!("{host}:{port}")).unwrap()
    };
    job_of(1).env_all("WORLD_SIZE", "2").run(|_| {
        let _taken = take_port();
        refused(ErrorKind::Busy, "TAGWIRE_JOB_PORT");
    });
    job_of(2).env_all("TORCHELASTIC_USE_AGENT_STORE", "True").run(|rank| {
        let _taken = (rank.index() == 0).then(take_port);
        Job::join().unwrap().finish().unwrap();
    });
}
