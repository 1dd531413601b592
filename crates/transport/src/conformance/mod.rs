//! The suite that every transport passes, between two real processes.
//!
//! [`conformance_tests!`](crate::conformance_tests) makes a `#[test]` for each case. The
//! transport's own test supplies a runner, which starts two processes and calls the case in each
//! with an [`End`]. One case ends process 1 by `SIGKILL`.
//!
//! The suite trusts the transport under test with memory. It lends [`SpanMut`](crate::SpanMut)s,
//! which safe code can copy, keep and send to another thread. A transport that uses one from two
//! threads at once, or while the suite does, has a data race even if it has no `unsafe` of its own.
//! Lent memory is never freed, so a late access reaches nothing else. Use the suite in tests only.
//!
//! ```no_run
//! # use tagwire_transport::{Loopback as Mine, SetupError, Watcher};
//! # fn make(_: Watcher) -> Result<Mine, SetupError> { Ok(Mine::new()) }
//! use tagwire_transport::Standalone;
//! use tagwire_transport::conformance::{Case, End};
//!
//! fn run(case: Case<Mine>) {
//!     let _watchdog = tagwire_testkit::watchdog();
//!     tagwire_testkit::Ranks::new(2).may_die(1).run(|rank| {
//!         let (side, other) = (rank.index(), 1 - rank.index());
//!         let (node, control) = (Standalone::new(make).unwrap(), rank.stream_to(other));
//!         case(End::new(side, node, control, || rank.stream_to(other).into()));
//!     });
//! }
//!
//! tagwire_transport::conformance_tests!(run);
//! ```

#[allow(unsafe_code)]
mod buffer;
mod end;
mod frames;
mod lifecycle;
mod pulls;
mod recorder;

pub use end::End;

/// One case of the suite. Both processes call it.
pub type Case<T> = fn(End<'_, T>);

#[doc(hidden)]
pub mod cases {
    pub use super::frames::*;
    pub use super::lifecycle::*;
    pub use super::pulls::*;
}

/// Expands to a `#[test]` for each case of the [`conformance`](crate::conformance) suite, which
/// passes its [`Case`] to `$runner`. Attributes before the runner, such as `#[ignore]`, go on each.
#[macro_export]
macro_rules! conformance_tests {
    (@each $attributes:tt $runner:expr; $($case:ident)*) => {
        $($crate::conformance_tests!(@one $attributes $runner; $case);)*
    };
    (@one [$($attribute:tt)*] $runner:expr; $case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            $runner($crate::conformance::cases::$case);
        }
    };
    (@gather [$($attributes:tt)*] #[$attribute:meta] $($rest:tt)*) => {
        $crate::conformance_tests!(@gather [$($attributes)* #[$attribute]] $($rest)*);
    };
    (@gather $attributes:tt $runner:expr) => {
        $crate::conformance_tests!(@each $attributes $runner;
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
    ($($attributes_and_runner:tt)+) => {
        $crate::conformance_tests!(@gather [] $($attributes_and_runner)+);
    };
}
