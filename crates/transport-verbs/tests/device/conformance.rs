//! The suite that every transport passes.

use tagwire_transport::conformance::{Case, End, cases};
use tagwire_transport_verbs::Verbs;

use crate::support::{config, node};

fn run(case: Case<Verbs>) {
    let _watchdog = tagwire_testkit::watchdog();
    tagwire_testkit::Ranks::new(2).may_die(1).run(|rank| {
        let (side, other) = (rank.index(), 1 - rank.index());
        let (node, control) = (node(config(side)), rank.stream_to(other));
        case(End::new(side, node, control, || rank.stream_to(other).into()).offering());
    });
}

/// Like `conformance_tests!`, whose tests cannot be marked as ignored.
macro_rules! ignored_tests {
    ($($case:ident)*) => {$(
        #[test]
        #[ignore = "needs an RDMA device"]
        fn $case() {
            run(cases::$case);
        }
    )*};
}

ignored_tests! {
    every_size_arrives_in_order
    bodies_land_in_the_place_that_the_sink_names
    both_directions_survive_back_pressure
    lent_memory_is_free_once_its_frame_departs
    gathered_frames_leave_on_flush
    departed_frames_need_no_further_call
    detach_frees_lent_memory
    many_links_stay_apart
    frames_wake_a_sleeper
    room_wakes_a_sleeper
    the_end_wakes_a_sleeper
    an_idle_link_lets_the_caller_sleep
    a_killed_peer_ends_the_link_after_its_frames
    sending_to_a_closed_peer_ends_the_link
    closing_a_settled_link_loses_nothing
    a_closed_link_is_silent_and_its_number_is_free
    a_bad_greeting_is_refused
    pulls_copy_the_front_of_an_offer
    pinned_memory_is_pulled_alike
    a_revoked_offer_is_not_pulled
    a_false_offer_is_not_pulled
    an_abandoned_pull_stops_writing
}
