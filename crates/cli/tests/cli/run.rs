use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::OwnedFd;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use tagwire_testkit::watchdog;

use crate::{Outcome, TAGWIRE, line, script, tagwire};

/// Watches the process whose id is the job's next line of output.
fn watch_next(job: &mut Child) -> OwnedFd {
    let process = Pid::from_raw(line(&mut job.stdout).parse().unwrap()).unwrap();
    pidfd_open(process, PidfdFlags::empty()).unwrap()
}

fn has_ended(process: &OwnedFd, seconds: i64) -> bool {
    let limit = rustix::time::Timespec { tv_sec: seconds, tv_nsec: 0 };
    poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&limit)).unwrap() == 1
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines
}

#[test]
fn output_is_labelled_and_input_goes_to_rank_0() {
    let _watchdog = watchdog();
    let text = r#"echo "$PMI_RANK of $PMI_SIZE $(cat)"; printf 'open line' >&2"#;
    let mut job = script("-n 2", text).stdin(Stdio::piped()).spawn().unwrap();
    job.stdin.take().unwrap().write_all(b"typed").unwrap();
    let outcome = Outcome::of_child(job).exits(0);
    assert_eq!(sorted(&outcome.out), ["[0] 0 of 2 typed", "[1] 1 of 2 "]);
    assert_eq!(sorted(&outcome.err), ["[0] open line", "[1] open line"]);
}

#[test]
fn lines_stay_whole_and_none_is_lost() {
    let _watchdog = watchdog();
    let outcome = Outcome::of(&mut tagwire("run -n 3 seq 20000")).exits(0);
    for label in ["[0] ", "[1] ", "[2] "] {
        let numbers = outcome.out.lines().filter_map(|line| line.strip_prefix(label));
        assert!(numbers.map(|it| it.parse::<u32>().unwrap()).eq(1..=20_000));
    }
    let raw = Outcome::of(&mut tagwire("run -n 1 --no-label head -c 3000000 /dev/zero")).exits(0);
    assert!(raw.out == "\0".repeat(3_000_000));
}

#[test]
fn an_output_that_is_non_blocking_and_full_loses_nothing() {
    let _watchdog = watchdog();
    for (words, is_error, part, count) in [
        ("run -n 2 seq 20000", false, "\n", 40_000),
        ("info", false, "TAGWIRE_JOB_PMIX_LIBRARY", 1),
        ("check --size 0", false, "ok: 1 ranks", 1),
        ("run -n 1 tagwire-absent", true, "cannot start", 1),
    ] {
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&writer, true).unwrap();
        while writer.write(&[b'.'; 4096]).is_ok() {}
        let mut command = tagwire(words);
        _ = if is_error { command.stderr(writer) } else { command.stdout(writer) };
        let job = command.spawn().unwrap();
        drop(command);
        // Time to find the pipe full.
        std::thread::sleep(std::time::Duration::from_millis(200));
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        Outcome::of_child(job).exits(if is_error { 127 } else { 0 });
        assert_eq!(text.matches(part).count(), count, "{words}");
    }
}

#[test]
fn an_unfinished_line_is_shown_while_its_rank_waits() {
    let _watchdog = watchdog();
    let text =
        r"printf 'name? '; read a; printf '\r10%%\r'; read b; printf '50%%'; read c; printf '\r\n'";
    for (options, steps) in [
        ("-n 1", ["[0] name? ", "\r[0] 10%", "\r[0] 50%", "\r\n"]),
        ("-n 1 --no-label", ["name? ", "\r10%", "\r50%", "\r\n"]),
    ] {
        let mut job = script(options, text).stdin(Stdio::piped()).spawn().unwrap();
        for expected in steps {
            let mut shown = vec![0; expected.len()];
            job.stdout.as_mut().unwrap().read_exact(&mut shown).unwrap();
            assert_eq!(String::from_utf8_lossy(&shown), expected);
            let _ended = job.stdin.as_mut().unwrap().write_all(b"\n");
        }
        assert_eq!(Outcome::of_child(job).exits(0).out, "");
    }
}

#[test]
fn another_ranks_line_never_continues_an_unfinished_one() {
    let _watchdog = watchdog();
    let text = r#"[ $PMI_RANK = 0 ] && { printf start; read go; }; "$TAGWIRE" check >/dev/null
        [ $PMI_RANK = 1 ] && { echo other; exit; }; read go; echo end"#;
    let mut job = script("-n 2", text).stdin(Stdio::piped()).spawn().unwrap();
    for expected in ["[0] start", "\n[1] other\n"] {
        let mut shown = vec![0; expected.len()];
        job.stdout.as_mut().unwrap().read_exact(&mut shown).unwrap();
        assert_eq!(String::from_utf8_lossy(&shown), expected);
        job.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }
    assert_eq!(Outcome::of_child(job).exits(0).out, "[0] end\n");
}

#[test]
fn it_answers_what_mpich_asks_and_an_abort_ends_the_job() {
    let _watchdog = watchdog();
    // Not `sh`, which knows only ten descriptors.
    let text = r#"[ $PMI_RANK = 0 ] && exec sleep 600
        ask() { printf "$1\n" >&$PMI_FD; head -n 1 <&$PMI_FD; }
        ask cmd=get_maxes; ask cmd=get_appnum; ask 'mcmd=spawn\nnprocs=1\nendcmd'
        ask cmd=get_universe_size; ask 'cmd=get kvsname=k key=PMI_process_mapping'
        ask 'cmd=publish_name service=s port=p'; ask 'cmd=lookup_name service=s'
        echo cmd=abort exitcode=9 >&$PMI_FD; exec sleep 600"#;
    let outcome = Outcome::of(tagwire("run -n 2 --keep-going bash -c").arg(text)).exits(9);
    ["vallen_max=1024", "appnum=0", "spawn_result rc=-1", "size=2", "(vector,(0,1,2))", "port=p"]
        .into_iter()
        .fold(outcome.complains("rank 1 aborted"), Outcome::prints);
}

#[test]
fn options_after_the_program_are_its_own() {
    let _watchdog = watchdog();
    Outcome::of(&mut tagwire("run -n 1 echo a -n 5 --help")).exits(0).prints("[0] a -n 5 --help\n");
    for options in
        ["-np 2", "--keep-going -np 2", "--grace 1s --np 2", "--grace=1 -np=2", "-np2 --"]
    {
        let mut job = tagwire(&format!("run {options} echo -np 3"));
        Outcome::of(&mut job).exits(0).prints("[1] -np 3\n");
    }
}

#[test]
fn ranks_get_the_psm_variables_and_no_outer_jobs() {
    let _watchdog = watchdog();
    let text = "echo $HFI_NO_CPUAFFINITY $IPATH_NO_CPUAFFINITY $IPATH_NO_BACKTRACE $RANK.";
    let mut job = script("-n 1", text);
    job.env_remove("HFI_NO_CPUAFFINITY").env_remove("IPATH_NO_BACKTRACE");
    Outcome::of(job.env("IPATH_NO_CPUAFFINITY", "mine").env("RANK", "7")).prints("] 1 mine 1 .");
}

#[test]
fn the_first_failure_is_returned_and_ends_even_a_stubborn_rank() {
    let _watchdog = watchdog();
    // The check makes sure that each has set its trap before one fails.
    let stubborn =
        r#"trap '' TERM; "$TAGWIRE" check --size 0; [ $PMI_RANK = 1 ] && FAIL; sleep 600"#;
    for (fail, code) in [("exit 7", 7), ("kill -9 $$", 137)] {
        let mut job = script("-n 3 --grace 100ms", &stubborn.replace("FAIL", fail));
        Outcome::of(&mut job).exits(code).complains("rank 1 failed").complains("killing 2");
    }
}

#[test]
fn keep_going_lets_the_others_finish() {
    let _watchdog = watchdog();
    let text = "[ $PMI_RANK = 1 ] && exit 3; read go; echo finished; exit 4";
    let mut job =
        script("-n 2 --keep-going --grace 0", text).stdin(Stdio::piped()).spawn().unwrap();
    assert!(line(&mut job.stderr).contains("rank 1 failed"));
    Outcome::of_child(job).exits(3).prints("[0] finished");
}

#[test]
fn no_process_is_left_behind() {
    let _watchdog = watchdog();
    let text = "setsid sh -c 'sleep 600 & echo $!; echo $$; wait' & read go; true";
    let mut job = script("-n 1 --no-label", text).stdin(Stdio::piped()).spawn().unwrap();
    let daemons = [watch_next(&mut job), watch_next(&mut job)];
    Outcome::of_child(job).exits(0);
    assert!(daemons.iter().all(|daemon| has_ended(daemon, 0)));
}

#[test]
fn signals_reach_every_rank() {
    let _watchdog = watchdog();
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::USR1, "USR1")] {
        let text = format!("trap 'echo got {name}; exit 0' {name}; echo; sleep 600 & wait");
        let mut job = script("-n 2 --grace 1min", &text).spawn().unwrap();
        (0..2).for_each(|_| drop(line(&mut job.stdout)));
        kill_process(Pid::from_child(&job), signal).unwrap();
        let code = if signal == Signal::USR1 { 0 } else { 128 + signal.as_raw() };
        Outcome::of_child(job).exits(code).prints("[0] got").prints("[1] got");
    }
}

#[test]
fn ctrl_c_at_a_terminal_reaches_each_rank_once_and_a_second_kills() {
    let _watchdog = watchdog();
    let rank = "trap 'echo got' INT; echo ready; while :; do sleep 600 & wait; done";
    // `script` gives the job a terminal of its own.
    let mut terminal = Command::new("script");
    terminal.args(["-qec", r#"exec "$TAGWIRE" run -n 2 --grace 1h sh -c "$TEXT""#, "/dev/null"]);
    terminal.env("TAGWIRE", TAGWIRE).env("TEXT", rank).env("SHELL", "/bin/sh");
    let Ok(mut job) = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn() else {
        return tagwire_testkit::skip("it needs `script`, from util-linux");
    };
    let mut keys = job.stdin.take().unwrap();
    for expected in ["ready", "got"] {
        (0..2).for_each(|_| assert!(line(&mut job.stdout).ends_with(expected)));
        // Time for a forwarded copy to show, and for the launcher to take the first signal.
        std::thread::sleep(std::time::Duration::from_millis(300));
        keys.write_all(b"\x03").unwrap();
    }
    let rest = Outcome::of_child(job).exits(130).out;
    assert!(rest.matches("got").count() <= 2, "{rest}");
}

#[test]
fn ranks_die_with_a_killed_launcher() {
    let _watchdog = watchdog();
    let mut job = script("-n 2 --no-label", "echo $$; exec sleep 600").spawn().unwrap();
    let ranks = [watch_next(&mut job), watch_next(&mut job)];
    job.kill().unwrap();
    job.wait().unwrap();
    assert!(ranks.iter().all(|rank| has_ended(rank, 60)));
}

#[test]
fn a_rank_that_never_joins_is_named() {
    let _watchdog = watchdog();
    let text = r#"[ $PMI_RANK = 0 ] && exec "$TAGWIRE" check; exec sleep 600"#;
    let mut late = script("-n 3 --grace 0", text);
    let outcome = Outcome::of(late.env("TAGWIRE_JOB_TIMEOUT", "200ms")).exits(1);
    outcome.complains("ranks 1, 2 did not join within 200ms");

    let mut gone = script("-n 2", r#"[ $PMI_RANK = 1 ] || exec "$TAGWIRE" check"#);
    Outcome::of(&mut gone).exits(1).complains("rank 1 ended without joining");
}

#[test]
fn a_script_can_run_one_job_after_another() {
    let _watchdog = watchdog();
    let text = r#"for _ in 1 2 3; do "$TAGWIRE" check --size 8 || exit; done"#;
    let outcome = Outcome::of(&mut script("-n 3", text)).exits(0);
    assert_eq!(outcome.out.matches("ok: 3 ranks").count(), 3);
}
