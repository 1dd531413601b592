//! The quick set.

use std::ops::Range;

/// The first 200 seeds pass, and as many more as it takes to reach every case that is counted.
fn pass(seeds: Range<u64>) {
    let mut coverage = tagwire_sim::Coverage::default();
    for (done, seed) in (1..).zip(seeds) {
        coverage += tagwire_sim::run(seed).unwrap_or_else(|failure| panic!("{failure}")).coverage;
        if done >= 200 && coverage.iter().all(|(_, count)| count > 0) {
            return;
        }
    }
    panic!("a case is never reached:\n{coverage}");
}

#[test]
fn first_seeds() {
    let _watchdog = tagwire_testkit::watchdog();
    pass(0..1000);
}

#[test]
fn more_seeds() {
    let _watchdog = tagwire_testkit::watchdog();
    pass(1000..2000);
}

#[test]
fn a_thousand_endpoints() {
    let _watchdog = tagwire_testkit::watchdog();
    let summary = tagwire_sim::run(7888).unwrap_or_else(|failure| panic!("{failure}"));
    assert_eq!(summary.endpoints, 1000, "the plans have changed: find another seed with a crowd");
}

/// In these it comes back ahead of a half-sent atomic. A change to the plans calls for new seeds.
#[test]
fn a_fenced_access_that_the_adapter_gives_back_waits_for_nothing_later() {
    let _watchdog = tagwire_testkit::watchdog();
    for seed in [16_903, 77_119] {
        tagwire_sim::run(seed).unwrap_or_else(|failure| panic!("{failure}"));
    }
}

/// In this one a receive takes a waiting message whose sender is no longer in the peer table.
#[test]
fn a_message_that_holds_no_envelope_frees_none() {
    let _watchdog = tagwire_testkit::watchdog();
    tagwire_sim::run(997).unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn a_seed_replays_exactly() {
    let _watchdog = tagwire_testkit::watchdog();
    for seed in 0..10 {
        assert_eq!(tagwire_sim::run(seed).unwrap(), tagwire_sim::run(seed).unwrap());
    }
}

#[test]
fn random_frames_harm_only_their_link() {
    let _watchdog = tagwire_testkit::watchdog();
    let (mut script, mut taken) = ([0; 2000], 0);
    for seed in 0..5000 {
        fastrand::Rng::with_seed(seed).fill(&mut script);
        let run = std::panic::catch_unwind(|| tagwire_sim::faulty_peer(&script));
        taken += run.unwrap_or_else(|_| panic!("the script of seed {seed} failed"));
    }
    assert!(taken > 15_000, "links end too soon for the scripts to reach much: {taken} frames");
}
