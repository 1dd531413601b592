//! Sizes and times on the command line, as people type them.

use std::time::Duration;

/// Keeps deadlines within what an `Instant` can hold.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

pub(crate) fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim());
    let bytes = bytes.ok().and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("expected a size such as 4096, 64K or 1MiB")
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_lowercase();
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    time.map(|it| it.min(LONGEST)).ok_or("expected seconds, or a time such as 500ms or 2min")
}
