//! The cases of `tagwire_transport::conformance_tests!`, as tests that run only on request.

macro_rules! ignored_conformance_tests {
    ($runner:expr) => {
        ignored_conformance_tests!(@each $runner;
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
        );
    };
    (@each $runner:expr; $($case:ident)*) => {$(
        #[test]
        #[ignore = "needs rigs/psm2-nohw"]
        fn $case() {
            $runner(tagwire_transport::conformance::cases::$case);
        }
    )*};
}
