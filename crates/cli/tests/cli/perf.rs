use tagwire_testkit::watchdog;

use crate::{Outcome, line, scratch, tagwire};

#[test]
fn alone_it_measures_each_transport_and_draws_them() {
    let _watchdog = watchdog();
    let plot = scratch("speed.svg");
    let mut perf = tagwire("perf latency:8 stream:4K --format json --plot");
    let json = Outcome::of(perf.arg(&plot).env("TAGWIRE_TRANSPORTS", "shm,tcp")).exits(0).json();
    let svg = std::fs::read_to_string(&plot).unwrap();
    std::fs::remove_file(plot).unwrap();
    for (index, name) in ["shm", "tcp"].into_iter().enumerate() {
        let series = &json["transports"][index];
        assert_eq!(series["transport"], name);
        let [median, p99] =
            ["median_ns", "p99_ns"].map(|it| series["results"][0][it].as_f64().unwrap());
        assert!(0.0 < median && median <= p99, "{json}");
        assert_eq!(series["results"][1]["bytes"], 4096);
        assert!(svg.starts_with("<svg") && svg.contains(&format!("{name} 99th percentile")));
    }
}

#[test]
fn under_a_launcher_rank_0_reports_with_progress() {
    let _watchdog = watchdog();
    let outcome = Outcome::of(&mut tagwire("run -n 2 tagwire perf -t TCP latency:64 match:8"));
    let outcome = outcome.exits(0).prints("[0] tcp").prints("99th percentile").prints("match:8");
    assert!(!outcome.complains("match:8 (2 of 2)").out.contains("[1]"));
    Outcome::of(&mut tagwire("run -n 3 tagwire perf")).exits(1).complains("two ranks, not 3");
}

#[test]
fn a_listener_serves_only_a_caller_with_its_key() {
    let _watchdog = watchdog();
    let mut listener =
        tagwire("perf --listen 127.0.0.1:0").env("TAGWIRE_KEY", "a").spawn().unwrap();
    let invitation = line(&mut listener.stderr);
    let words = format!("{} stream:64", invitation.split_once("tagwire ").unwrap().1);
    Outcome::of(tagwire(&words).env("TAGWIRE_KEY", "b")).exits(1).complains("key");
    Outcome::of(tagwire(&words).env("TAGWIRE_KEY", "a")).exits(0).prints("64 B");
    Outcome::of_child(listener).exits(0);
}

/// Each message is checked by its receiver, so a row that is printed has done its work.
#[test]
fn every_style_runs_the_workloads_that_it_allows() {
    let _watchdog = watchdog();
    let sequential = "latency:1 touched:13 rotate:3M stream:7 fresh:70001";
    let concurrent = format!("{sequential} late:65 exchange:9 halo:70001 overlap:1M masked:40");
    for (style, workloads) in [
        ("scope", &*concurrent),
        ("owned", &concurrent),
        ("Blocking", sequential),
        ("async", &concurrent),
    ] {
        let words = format!("perf -t shm --format tsv --style {style} {workloads}");
        let outcome = Outcome::of(&mut tagwire(&words)).exits(0);
        let rows = outcome.out.lines().map(|row| Vec::from_iter(row.split('\t')));
        let timed = rows.filter(|row| row[1].parse::<f64>().unwrap() > 0.0).map(|row| row[0]);
        assert_eq!(Vec::from_iter(timed).join(" "), workloads, "{style}");
    }
}
