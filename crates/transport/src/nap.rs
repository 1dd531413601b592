//! Sleeping beside a library that has no descriptor to sleep on.

use std::time::{Duration, Instant};

use crate::Sleep;

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(8);

/// Makes each nap an eighth of the time for which a transport has been idle, within limits.
#[derive(Debug, Default)]
pub struct Naps {
    idle_since: Option<Instant>,
}

impl Naps {
    /// The transport has moved something.
    #[inline]
    pub fn start_over(&mut self) {
        self.idle_since = None;
    }

    /// How long to sleep from `now`.
    pub fn after(&mut self, now: Instant) -> Sleep {
        let idle = now - *self.idle_since.get_or_insert(now);
        Sleep::AtMost((idle / 8).clamp(SHORTEST, LONGEST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn naps_grow_with_the_idle_time_until_something_moves() {
        let _watchdog = tagwire_testkit::watchdog();
        let (mut naps, start) = (Naps::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        let expected = [1, 3, 8].map(|millis| Sleep::AtMost(Duration::from_millis(millis)));
        assert_eq!([0, 24, 900].map(|millis| naps.after(at(millis))), expected);
        naps.start_over();
        assert_eq!(naps.after(at(901)), expected[0]);
    }
}
