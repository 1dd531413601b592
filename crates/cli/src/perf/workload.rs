//! What to measure.

use std::fmt;
use std::str::FromStr;

const MAX_MESSAGES: usize = (1 << 17) - 1;
const MAX_SIZE: usize = 1 << 33;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Latency,
    Touched,
    Stream,
    Match,
    Masked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Workload {
    pub(super) kind: Kind,
    /// Bytes in a message.
    pub(super) size: usize,
    /// Messages in a round.
    pub(super) count: usize,
    /// As it was typed, since scripts look their rows up by it.
    name: String,
}

impl Workload {
    pub(super) fn defaults() -> Vec<Self> {
        let sizes = [8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20];
        let names = ["latency", "stream"].map(|kind| sizes.map(|size| format!("{kind}:{size}")));
        names.as_flattened().iter().filter_map(|name| name.parse().ok()).collect()
    }

    pub(super) fn is_ping_pong(&self) -> bool {
        matches!(self.kind, Kind::Latency | Kind::Touched)
    }
}

impl FromStr for Workload {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, number) = text.split_once(':').ok_or("expected KIND:N, such as latency:8")?;
        let kind = match kind.trim().to_lowercase().as_str() {
            "latency" => Kind::Latency,
            "touched" => Kind::Touched,
            "stream" => Kind::Stream,
            "match" => Kind::Match,
            "masked" => Kind::Masked,
            _ => return Err("the kinds are latency, touched, stream, match and masked".into()),
        };
        let number = crate::values::size(number)
            .or(Err("expected a number after the colon, such as 8, 64K or 1MiB"))?;
        let (size, count) = match kind {
            Kind::Latency | Kind::Touched => (number, 2),
            Kind::Stream => (number, if number <= 64 << 10 { 64 } else { 4 }),
            Kind::Match | Kind::Masked => (8, number),
        };
        if !(8..=MAX_SIZE).contains(&size) {
            return Err(
                "the size must be from 8 bytes, for the stamp that is checked, to 8 GiB".into()
            );
        }
        if !(1..=MAX_MESSAGES).contains(&count) {
            return Err(format!("the count must be from 1 to {MAX_MESSAGES}"));
        }
        Ok(Self { kind, size, count, name: text.trim().into() })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}
