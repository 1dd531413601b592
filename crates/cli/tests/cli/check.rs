use serde_json::json;
use tagwire::{RecvOptions, Tag};
use tagwire_job::Job;
use tagwire_testkit::watchdog;

use crate::{Outcome, script, tagwire};

#[test]
fn it_passes_alone_and_under_the_launcher() {
    let _watchdog = watchdog();
    Outcome::of(&mut tagwire("check --size 0")).exits(0).prints("ok: 1 ranks\n");
    let outcome = Outcome::of(&mut tagwire("run -n 5 tagwire check")).exits(0);
    let outcome = outcome.prints("shm joins 10 pairs").prints("among ranks 0-4").prints("slowest");
    assert!(outcome.out.ends_with("\n[0] ok: 5 ranks\n") && outcome.err.is_empty(), "{outcome:#?}");
}

#[test]
fn it_shows_which_transport_joined_which_ranks_and_why() {
    let _watchdog = watchdog();
    let text =
        r#"[ $PMI_RANK = 2 ] && export TAGWIRE_TRANSPORTS=tcp; "$TAGWIRE" check --format json"#;
    let json = Outcome::of(&mut script("-n 4 --no-label", text)).exits(0).json();
    let (shm, tcp) = (&json["transports"]["shm"], &json["transports"]["tcp"]);
    assert_eq!(shm["groups"], json!([{"ranks": [0, 1, 3], "with": [0, 1, 3]}]));
    assert_eq!(tcp["groups"], json!([{"ranks": [0, 1, 3], "with": [2]}]));
    assert_eq!(tcp["passed_over"]["shm"], "not enabled at the peer");
    let fallback = "rank 0 with 2: tcp in place of shm: not enabled at the peer";
    assert!(json["fallbacks"].as_array().unwrap().len() == 3 && json["fallbacks"][0] == fallback);
    let slowest = json["slowest_pairs"].as_array().unwrap();
    let times = Vec::from_iter(slowest.iter().map(|it| it["latency_ns"].as_u64().unwrap()));
    assert!(times.len() == 5 && times[4] > 0 && times.is_sorted_by(|a, b| a >= b), "{json}");
}

#[test]
fn ranks_without_a_common_transport_fail() {
    let _watchdog = watchdog();
    let text = r#"set -- shm tcp; shift $PMI_RANK; TAGWIRE_TRANSPORTS=$1 "$TAGWIRE" check"#;
    let outcome = Outcome::of(&mut script("-n 2", text)).exits(1).complains("because of rank");
    assert_eq!(outcome.out, "");
}

/// Runs `tagwire check` as rank 0, beside this test binary as a faulty rank 1.
fn beside_faulty_rank(fault: &str, options: &str) -> Outcome {
    let text = r#"[ $PMI_RANK = 1 ] && exec "$TEST" --nocapture --exact check::faulty_rank >/dev/null
        exec "$TAGWIRE" check "#;
    let mut job = script("-n 2", &format!("{text}{options}"));
    let outcome =
        Outcome::of(job.env("TEST", std::env::current_exe().unwrap()).env("FAULT", fault));
    assert!(outcome.code != Some(0) && outcome.out.is_empty(), "{outcome:#?}");
    outcome
}

/// The part that the tests below give to rank 1. By itself it checks that it is no rank.
#[test]
fn faulty_rank() {
    let _watchdog = watchdog();
    let mut job = Job::join().unwrap();
    let Ok(fault) = std::env::var("FAULT") else { return assert_eq!(job.size(), 1) };
    let (first, data) = (job.peer(0).unwrap(), Tag(1));
    match fault.as_str() {
        "dies" => {
            job.recv_vec(data, 0).unwrap();
            std::process::exit(0)
        }
        "has a child" => {
            let child = Outcome::of(&mut tagwire("check")).exits(1);
            // A job of the child's own is another matter.
            Outcome::of(&mut tagwire("run -n 2 tagwire check --size 0")).exits(0);
            eprintln!("{}", child.err);
            std::process::exit(0)
        }
        "corrupts" => {
            job.send::<u8>(first, data, &[]).unwrap();
            job.send(first, data, &[0u8; 8]).unwrap();
        }
        _ => {}
    }
    job.recv::<u8>(RecvOptions::untagged().source(first), &mut []).unwrap_err();
}

#[test]
fn a_ranks_child_does_not_join_the_job() {
    let _watchdog = watchdog();
    beside_faulty_rank("has a child", "").complains("only inherited").complains("without PMI_FD");
}

#[test]
fn wrong_data_a_death_and_silence_each_fail_it() {
    let _watchdog = watchdog();
    beside_faulty_rank("corrupts", "")
        .complains("with rank 1: trading 8 bytes: the data is corrupt");
    beside_faulty_rank("dies", "").complains("with rank 1");
    beside_faulty_rank("is silent", "--timeout 1s").complains("no answer within 1s (shm");
}

#[test]
fn a_fallback_shows_in_the_statistics_and_fails_a_strict_job() {
    let _watchdog = watchdog();
    let text = r#"[ $PMI_RANK = 1 ] && export TAGWIRE_TRANSPORTS=tcp; "$TAGWIRE" check --size 0"#;
    let outcome = Outcome::of(script("-n 2", text).env("TAGWIRE_STATS", "on")).exits(0);
    outcome.complains("fallback: peer 1: tcp in place of shm").prints("rank 0 with 1: tcp");
    let outcome = Outcome::of(script("-n 2", text).env("TAGWIRE_STRICT", "on")).exits(1);
    outcome.complains("TAGWIRE_STRICT forbids tcp in place of shm");
}

#[test]
fn a_job_too_large_to_look_every_rank_up_forms_and_keeps_to_its_ports() {
    let _watchdog = watchdog();
    // With one port, rank 1 has none for a relay, and so joins as a rank of the first release does.
    let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let text =
        format!(r#"[ $PMI_RANK = 1 ] && export TAGWIRE_PORTS={free}; "$TAGWIRE" check --size 0"#);
    Outcome::of(&mut script("-n 22", &text)).exits(0).prints("ok: 22 ranks");
}
