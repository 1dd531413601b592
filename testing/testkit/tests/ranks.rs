//! Ranks as real processes: what they can do, and how their failures are reported.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tagwire_testkit::{Rank, Ranks, check, pattern, ranks, replaying, skip, watchdog};

fn state(pid: u32) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit(") ").next()?.chars().next()
}

fn is_dead(pid: u32) -> bool {
    matches!(state(pid), None | Some('Z' | 'X'))
}

fn hang() -> ! {
    loop {
        std::thread::park();
    }
}

fn ignored_test(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([name, "--exact", "--ignored", "--test-threads=1"]).env("HELPER", "1");
    command
}

#[test]
fn ranks_are_separate_processes() {
    let _watchdog = watchdog();
    Ranks::new(3).env_all("WHO", "all").env(1, "WHO", "one").run(|rank| {
        let pids = rank.all_gather(&std::process::id().to_le_bytes());
        assert_eq!(pids, [0, 1, 2].map(|other| rank.pid(other).to_le_bytes()));
        assert!(pids[0] != pids[1] && pids[1] != pids[2]);
        assert_eq!(std::env::var("WHO").unwrap(), ["all", "one", "all"][rank.index()]);
    });
}

#[test]
#[should_panic(expected = "round 2 of size 3")]
fn each_call_of_a_loop_runs_its_own_closure() {
    let _watchdog = watchdog();
    for round in 0..3 {
        ranks(round + 1, |rank| {
            assert_eq!(rank.size(), round + 1);
            assert!(round < 2, "round {round} of size {}", rank.size());
        });
    }
}

#[test]
fn large_messages_cross_in_order() {
    let _watchdog = watchdog();
    ranks(2, |rank| {
        let peer = 1 - rank.index();
        assert_eq!(rank.try_hear(peer), None);
        rank.barrier();
        rank.tell(peer, &pattern(4 << 20, 1));
        rank.tell(peer, b"");
        rank.barrier();
        let first = rank.hear(peer);
        assert_eq!(first.len(), 4 << 20);
        check(&first, 1);
        assert_eq!(rank.try_hear(peer), Some(Vec::new()));
    });
}

#[test]
fn streams_pair_up_in_order_and_a_barrier_makes_progress() {
    let _watchdog = watchdog();
    ranks(2, |rank| {
        let [mut first, mut second] = [(); 2].map(|()| rank.stream_to(1 - rank.index()));
        if rank.index() == 0 {
            second.write_all(b"2").unwrap();
            let mut byte = [0];
            first.read_exact(&mut byte).unwrap();
            assert_eq!(&byte, b"2");
            rank.barrier();
        } else {
            second.set_nonblocking(true).unwrap();
            rank.barrier_with(|| std::io::copy(&mut second, &mut first));
        }
    });
}

fn stop_resume_and_kill(rank: &mut Rank) {
    match rank.index() {
        0 => {
            rank.stop(1);
            assert_eq!(state(rank.pid(1)), Some('T'));
            rank.tell(1, &pattern(1 << 20, 0));
            rank.resume(1);
            assert_eq!(rank.hear(1), b"awake");
            rank.stop(1);
            rank.kill(1);
            assert!(is_dead(rank.pid(1)));
            assert_eq!(rank.all_gather(b"x"), [&b"x"[..], b"", b"", b""]);
            assert_eq!(rank.hear(2), b"last words");
        }
        1 => {
            rank.hear(0);
            rank.tell(0, b"awake");
            hang();
        }
        2 => {
            rank.tell(0, b"last words");
            rank.die();
        }
        _ => {}
    }
}

#[test]
fn signals_reach_ranks_and_collectives_leave_out_the_ended() {
    let _watchdog = watchdog();
    ranks(4, stop_resume_and_kill);
}

#[test]
fn signals_cross_pid_namespaces() {
    let _watchdog = watchdog();
    let unshare = ["unshare", "--pid", "--fork"];
    let probe = Command::new("unshare").args(&unshare[1..]).arg("true").output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        return skip("PID namespaces need root");
    }
    Ranks::new(4).wrap(1, &unshare).wrap(2, &unshare).run(|rank| {
        assert_eq!(std::process::id() == 1, matches!(rank.index(), 1 | 2));
        stop_resume_and_kill(rank);
    });
}

#[test]
fn a_failure_shows_the_output_and_ends_the_other_ranks() {
    let _watchdog = watchdog();
    let failure = std::panic::catch_unwind(|| {
        Ranks::new(2).may_die(1).run(|rank| match rank.index() {
            0 => hang(),
            _ => panic!("survivor <{}>", rank.pid(0)),
        });
    });
    let report = *failure.unwrap_err().downcast::<String>().unwrap();
    assert!(report.starts_with("rank 1 panicked"), "{report}");
    let survivor = report.split(['<', '>']).nth(1).unwrap();
    assert!(!Path::new("/proc").join(survivor).exists());
}

#[test]
#[should_panic(expected = "rank 0 exited with status 0 inside the closure")]
fn an_early_exit_fails() {
    let _watchdog = watchdog();
    ranks(1, |_| std::process::exit(0));
}

#[test]
fn an_early_exit_can_be_allowed() {
    let _watchdog = watchdog();
    Ranks::new(2).may_die(1).run(|rank| match rank.index() {
        0 => assert_eq!(rank.all_gather(b"x"), [&b"x"[..], b""]),
        _ => std::process::exit(3),
    });
}

#[test]
#[should_panic(expected = "rank 0 never reached the closure")]
fn a_rank_must_reach_the_closure() {
    let _watchdog = watchdog();
    if !replaying() {
        Ranks::new(1).may_die(0).run(|_| {});
    }
}

#[test]
#[should_panic(expected = "rank 1 ended without telling rank 0")]
fn hearing_an_ended_rank_fails() {
    let _watchdog = watchdog();
    ranks(2, |rank| {
        if rank.index() == 0 {
            rank.hear(1);
        }
    });
}

#[test]
#[should_panic(expected = "timed out after 200ms")]
fn a_hang_times_out() {
    let _watchdog = watchdog();
    Ranks::new(1).timeout(Duration::from_millis(200)).run(|_| hang());
}

#[test]
#[ignore = "run by a_skip_is_seen_or_forbidden"]
fn skipping_helper() {
    let _watchdog = watchdog();
    if std::env::var_os("HELPER").is_some() {
        ranks(1, |_| skip("no adapter"));
    }
}

#[test]
fn a_skip_is_seen_or_forbidden() {
    let _watchdog = watchdog();
    let run = |no_skip| {
        ignored_test("skipping_helper").env("TAGWIRE_TEST_NO_SKIP", no_skip).output().unwrap()
    };
    let allowed = run("0");
    assert!(allowed.status.success());
    let printed = String::from_utf8(allowed.stderr).unwrap();
    assert!(printed.contains("\nSKIPPED skipping_helper: no adapter\n"), "{printed}");
    assert!(!run("1").status.success());
}

#[test]
#[ignore = "run by ranks_die_with_their_supervisor"]
fn hanging_helper() {
    let _watchdog = watchdog();
    if let Ok(file) = std::env::var("PID_FILE") {
        ranks(1, |rank| {
            std::fs::write(file, rank.pid(0).to_string()).unwrap();
            hang()
        });
    }
}

#[test]
fn ranks_die_with_their_supervisor() {
    let _watchdog = watchdog();
    let file = format!("{}/rank-of-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let mut command = ignored_test("hanging_helper");
    command.env("PID_FILE", &file).stdout(std::process::Stdio::null());
    let mut supervisor = command.spawn().unwrap();
    let pid = loop {
        match std::fs::read_to_string(&file).unwrap_or_default().parse() {
            Ok(pid) => break pid,
            Err(_) => std::thread::sleep(Duration::from_millis(5)),
        }
    };
    std::fs::remove_file(file).unwrap();
    assert!(!is_dead(pid));
    supervisor.kill().unwrap();
    supervisor.wait().unwrap();
    while !is_dead(pid) {
        std::thread::sleep(Duration::from_millis(5));
    }
}
