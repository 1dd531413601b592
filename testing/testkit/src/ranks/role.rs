//! How a re-executed test binary learns that it is a rank.

use std::sync::atomic::{AtomicBool, Ordering};

pub(super) const VARIABLE: &str = "TAGWIRE_TEST_RANK";

static IN_CLOSURE: AtomicBool = AtomicBool::new(false);

pub(super) struct Role {
    pub(super) index: usize,
    pub(super) size: usize,
    /// Which of the test's calls to `run` this process was started for.
    pub(super) call: usize,
    pub(super) test: String,
}

impl Role {
    pub(super) fn current() -> Option<Self> {
        let text = std::env::var(VARIABLE).ok()?;
        let mut fields = text.splitn(4, ' ');
        let mut number = || fields.next()?.parse().ok();
        let (index, size, call) = (number()?, number()?, number()?);
        let role = Self { index, size, call, test: fields.next()?.to_owned() };
        // A rank's own subprocess inherits the variable, but runs another test.
        (role.test == crate::test_name()).then_some(role)
    }

    pub(super) fn encode(&self) -> String {
        format!("{} {} {} {}", self.index, self.size, self.call, self.test)
    }
}

pub(super) fn enter_closure() {
    IN_CLOSURE.store(true, Ordering::Relaxed);
}

pub(super) fn in_closure() -> bool {
    IN_CLOSURE.load(Ordering::Relaxed)
}

/// Whether this process is a rank on its way through the test's body to its closure.
///
/// Use it to keep set-up and checks around [`ranks`](crate::ranks) to the supervisor.
pub fn replaying() -> bool {
    !in_closure() && Role::current().is_some()
}
