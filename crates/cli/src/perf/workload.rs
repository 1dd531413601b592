//! What to measure. A group of workloads is a list of [`Kind`]s, named in [`GROUPS`].

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};

use super::pair::Pair;

const GROUPS: &[&[Kind]] = &[
    // In the order of the help.
    super::messages::KINDS,
    super::collectives::KINDS,
    super::windows::KINDS,
];

const MAX_MESSAGES: usize = (1 << 17) - 1;
const MAX_SIZE: usize = 1 << 33;

/// A workload that is ready to run. Both processes make the same calls.
pub(super) trait Rounds {
    fn run(&mut self, pair: &mut Pair, rounds: u64) -> Result<()>;

    /// Follows the last round.
    fn finish(self: Box<Self>, _: &mut Pair) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
pub(super) struct Kind {
    pub(super) name: &'static str,
    /// Its line in the help.
    pub(super) summary: &'static str,
    /// The styles that it can be written in. The first is its default.
    pub(super) styles: &'static [Style],
    /// The bytes in a message and the messages in a round, given the number after the colon.
    pub(super) shape: fn(usize) -> (usize, usize),
    /// Whether a round is a round trip, whose percentiles are shown.
    pub(super) is_ping_pong: bool,
    /// Both processes call it together.
    pub(super) prepare: fn(&Workload, &mut Pair) -> Result<Box<dyn Rounds>>,
}

/// A style of call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Style {
    /// Non-blocking calls on borrowed slices.
    Scope,
    /// Posted buffers that come back through the completion queue.
    Owned,
    /// One blocking call at a time.
    Blocking,
    /// Futures on a shared endpoint.
    Async,
}

#[derive(Clone, Debug)]
pub(crate) struct Workload {
    pub(super) kind: &'static Kind,
    pub(super) style: Style,
    /// Bytes in a message.
    pub(super) size: usize,
    /// Messages in a round.
    pub(super) count: usize,
    /// As it was typed, since scripts look their rows up by it.
    name: String,
}

fn kinds() -> impl Iterator<Item = &'static Kind> {
    GROUPS.iter().copied().flatten()
}

/// A line for each kind.
pub(super) fn help() -> String {
    kinds().map(|it| format!("  {:<13}{}\n", format!("{}:N", it.name), it.summary)).collect()
}

impl Workload {
    pub(super) fn defaults() -> Vec<Self> {
        let sizes = [8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20];
        let names = ["latency", "stream"].map(|kind| sizes.map(|size| format!("{kind}:{size}")));
        names.as_flattened().iter().filter_map(|name| name.parse().ok()).collect()
    }

    /// Whether it is a plain latency or stream, which tables and plots list by size.
    pub(super) fn is_plain(&self) -> bool {
        matches!(self.kind.name, "latency" | "stream")
    }

    /// `None` keeps its default style.
    pub(super) fn in_style(self, style: Option<Style>) -> Result<Self> {
        let (style, allowed) = (style.unwrap_or(self.style), self.kind.styles);
        ensure!(
            allowed.contains(&style),
            "{self} cannot be written in the {style} style; its styles are {}",
            Vec::from_iter(allowed.iter().map(Style::to_string)).join(", ")
        );
        Ok(Self { style, ..self })
    }

    /// What the leader tells the follower. The first release knows it if the style is the default.
    pub(super) fn announcement(&self) -> String {
        let is_default = self.style == self.kind.styles[0];
        if is_default { self.to_string() } else { format!("{self}@{}", self.style) }
    }

    pub(super) fn from_announcement(text: &str) -> Result<Self> {
        let (name, style) = text.split_once('@').map_or((text, None), |it| (it.0, Some(it.1)));
        let style = style.map(|style| clap::ValueEnum::from_str(style, true)).transpose();
        let workload: Self = name.parse().map_err(anyhow::Error::msg)?;
        workload.in_style(style.map_err(anyhow::Error::msg)?)
    }
}

impl FromStr for Workload {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, number) = text.split_once(':').ok_or("expected KIND:N, such as latency:8")?;
        let Some(kind) = kinds().find(|it| it.name.eq_ignore_ascii_case(kind.trim())) else {
            let names = Vec::from_iter(kinds().map(|it| it.name));
            return Err(format!("the kinds are {}", names.join(", ")));
        };
        let number = crate::values::size(number)
            .or(Err("expected a number after the colon, such as 8, 64K or 1MiB"))?;
        let (size, count) = (kind.shape)(number);
        if !(1..=MAX_SIZE).contains(&size) {
            return Err("the size must be from 1 byte to 8 GiB".into());
        }
        if !(1..=MAX_MESSAGES).contains(&count) {
            return Err(format!("the count must be from 1 to {MAX_MESSAGES}"));
        }
        Ok(Self { kind, style: kind.styles[0], size, count, name: text.trim().into() })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

impl fmt::Display for Style {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
