//! What depends on the kernel's release.

use std::sync::LazyLock;

/// Before Linux 5.12, a write after a fork gives the parent new pages and leaves an adapter with
/// the old ones.
pub fn pins_survive_forks() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        is_at_least(&rustix::system::uname().release().to_string_lossy(), (5, 12))
    });
    *ANSWER
}

fn is_at_least(release: &str, wanted: (u32, u32)) -> bool {
    let mut numbers =
        release.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse().ok());
    numbers.next().zip(numbers.next()).is_some_and(|found| found >= wanted)
}

#[cfg(test)]
mod tests {
    #[test]
    fn releases_compare_by_number() {
        let _watchdog = tagwire_testkit::watchdog();
        let is_recent = |release| super::is_at_least(release, (5, 12));
        assert_eq!(["5.12", "5.14.0-427.el9", "6.1.0-59-amd64"].map(is_recent), [true; 3]);
        assert_eq!(["5.4.0-150", "4.18.0", "6", ""].map(is_recent), [false; 4]);
    }
}
