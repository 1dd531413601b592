use std::process::Command;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tagwire::{ErrorKind, Reason};
use tagwire_job::{Job, Launcher};
use tagwire_testkit::{Ranks, TestHosts, watchdog};

use crate::job_of;

#[track_caller]
pub(crate) fn refused(kind: ErrorKind, words: &str) {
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
                let error = Job::join().unwrap_err();
                assert_eq!(
                    (error.kind(), error.reason()),
                    (ErrorKind::InvalidInput, Some(Reason::KeyRefused))
                );
                assert!(error.to_string().contains("TAGWIRE_KEY"), "{error}");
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
        (format!("{pair} MASTER_ADDR=localhost:7 MASTER_PORT=8"), "two ports"),
        (format!("{pair} MASTER_ADDR=node[1-2] MASTER_PORT=8"), "MASTER_ADDR=node[1-2]"),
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
fn a_taken_port_is_named() {
    let _watchdog = watchdog();
    let take_port = || {
        let [host, port] = ["MASTER_ADDR", "MASTER_PORT"].map(|it| std::env::var(it).unwrap());
        std::net::TcpListener::bind(format!("{host}:{port}")).unwrap()
    };
    job_of(1).env_all("WORLD_SIZE", "2").run(|_| {
        let _taken = take_port();
        refused(ErrorKind::Busy, "TAGWIRE_JOB_PORT");
    });
}

/// Runs [`in_a_child`] with this process's variables.
fn child(part: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "joining::in_a_child", "--nocapture"]).env("PART", part);
    command
}

/// The parts that the tests below give to a rank's child.
#[test]
fn in_a_child() {
    let _watchdog = watchdog();
    match std::env::var("PART").as_deref() {
        Ok("refused") => refused(ErrorKind::InvalidInput, "only inherited"),
        Ok("grandparent") => assert!(child("refused").status().unwrap().success()),
        Ok("pair") => assert_eq!(Job::join().unwrap().all_gather(&[1u8]).unwrap(), [1, 1]),
        Ok("doomed") => panic!("it should wait on: {:?}", Job::join()),
        _ => assert_eq!(Job::join().unwrap().size(), 1),
    }
}

#[test]
fn a_ranks_descendants_are_refused_at_once_unless_they_have_a_job_of_their_own() {
    let _watchdog = watchdog();
    job_of(2).run(|_| {
        let succeeds = |command: &mut Command| assert!(command.status().unwrap().success());
        let job = Job::join().unwrap();
        succeeds(&mut child("refused"));
        job.finish().unwrap();
        succeeds(&mut child("grandparent"));
        succeeds(child("alone").env_remove("RANK").env_remove("WORLD_SIZE"));
        let [host, port] = ["MASTER_ADDR", "MASTER_PORT"].map(|it| std::env::var(it).unwrap());
        let next = format!("{host}:{}", port.parse::<u16>().unwrap() + 1);
        succeeds(child("pair").env("MASTER_ADDR", next).env_remove("MASTER_PORT"));
    });
}

/// Whether the process has a link on shm, as a rank has once it has reached rank 0.
fn is_linked(process: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/maps")).unwrap().contains("memfd:")
}

#[test]
fn a_rank_that_dies_while_the_job_gathers_can_be_started_again() {
    let _watchdog = watchdog();
    // A stopped one is like one whose host has vanished: its link stays open.
    for (victim, is_stopped, last_is_first) in
        [(0, false, false), (1, false, false), (1, false, true), (1, true, false)]
    {
        job_of(3).run(|rank| {
            let mut first = None;
            if rank.index() == victim {
                let doomed = first.insert(child("doomed").spawn().unwrap());
                while !is_linked(doomed.id()) {
                    std::thread::sleep(Duration::from_millis(10));
                }
                std::thread::sleep(Duration::from_millis(100));
                if is_stopped {
                    let process = rustix::process::Pid::from_child(doomed);
                    rustix::process::kill_process(process, rustix::process::Signal::STOP).unwrap();
                } else {
                    doomed.kill().and_then(|()| doomed.wait()).unwrap();
                }
                rank.tell(2, b"gone");
            } else if rank.index() == 2 {
                rank.hear(victim);
            }
            if rank.index() == if last_is_first { victim } else { 2 } {
                std::thread::sleep(Duration::from_millis(300));
            }
            let mut job = Job::join().unwrap();
            assert_eq!(job.all_gather(&[rank.index()]).unwrap(), [0, 1, 2]);
            job.finish().unwrap();
            first.map(|mut it| it.kill().and_then(|()| it.wait()));
        });
    }
}

#[test]
fn a_low_descriptor_limit_is_raised_or_named() {
    let _watchdog = watchdog();
    let limit =
        |current, maximum| setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
    let rank_0 = || job_of(1).env_all("WORLD_SIZE", "200").env_all("TAGWIRE_JOB_TIMEOUT", "0.01");
    rank_0().run(|_| {
        limit(Some(64), Some(1000));
        refused(ErrorKind::TimedOut, "did not join");
        assert!(getrlimit(Resource::Nofile).current > Some(800));
    });
    rank_0().run(|_| {
        limit(Some(64), Some(128));
        refused(
            ErrorKind::System,
            "may take 398 descriptors, and the limit (RLIMIT_NOFILE) of 128",
        );
    });
}

#[test]
fn the_ip_that_reaches_rank_0_is_used_although_the_address_is_full() {
    let _watchdog = watchdog();
    let Some(hosts) = TestHosts::new(2) else { return };
    for (host, network) in (0..2).flat_map(|host| (0..8).map(move |it| (host, it))) {
        let address = format!("10.{host}.{network}.1/24");
        hosts.run(host, &["ip", "address", "add", &address, "dev", TestHosts::INTERFACE]);
    }
    let ranks = hosts.place(&[0, 0, 1, 1]).env_all("WORLD_SIZE", "4").env_all("TAGWIRE_KEY", "key");
    let ranks = ranks.env_all("TAGWIRE_INTERFACES", "10.0.0.0/15, 10.77.0.0/24");
    let ranks = (0..4).fold(ranks, |ranks, rank| ranks.env(rank, "RANK", rank.to_string()));
    ranks.env_all("MASTER_ADDR", "10.77.0.1:7000").run(|rank| {
        let mut job = Job::join().unwrap();
        for other in (0..4).filter(|other| other / 2 != rank.index() / 2) {
            let peer = job.peer(other).unwrap();
            job.connect(peer, None).unwrap();
            assert_eq!(
                job.peer_info(peer).unwrap().remote_ip,
                Some(hosts.address(other / 2).into())
            );
            let address = format!("{:?}", job.peer_info(peer).unwrap().address);
            assert!(address.contains(&format!("{}]", hosts.address(other / 2))), "{address}");
        }
        job.finish().unwrap();
    });
}
