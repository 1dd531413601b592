//! Printing the results.

use std::io::{self, Write};

use serde_json::json;

use super::Series;
use super::measure::Measured;
use super::workload::Workload;
use crate::format::{scaled, size, time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    /// Tables for people.
    #[default]
    Text,
    /// A line for each workload: its name, nanoseconds a message, and the cores' cache-line hand-off.
    Tsv,
    /// One JSON document.
    Json,
}

pub(super) fn print(all: &[Series], format: Format) -> io::Result<()> {
    let mut out = crate::format::output();
    match format {
        Format::Text => all.iter().try_for_each(|series| print_table(&mut out, series)),
        Format::Tsv => all.iter().flat_map(|series| &series.rows).try_for_each(|(workload, it)| {
            writeln!(
                out,
                "{workload}\t{:.1}\t{:.1}",
                it.per_message,
                it.handoff.unwrap_or(f64::NAN)
            )
        }),
        Format::Json => {
            let transports: Vec<_> = all.iter().map(to_json).collect();
            writeln!(out, "{:#}", json!({ "transports": transports }))
        }
    }
}

fn to_json(series: &Series) -> serde_json::Value {
    let row = |(workload, it): &(Workload, Measured)| {
        json!({
            "workload": workload.to_string(),
            "style": workload.style.to_string(),
            "bytes": workload.size,
            "ns_per_message": it.per_message,
            "messages_per_second": 1e9 / it.per_message,
            "bytes_per_second": workload.size as f64 * 1e9 / it.per_message,
            "median_ns": it.spread.map(|spread| spread.median),
            "p99_ns": it.spread.map(|spread| spread.p99),
            "handoff_ns": it.handoff,
        })
    };
    let results: Vec<_> = series.rows.iter().map(row).collect();
    json!({ "transport": series.transport.name(), "remark": series.remark, "results": results })
}

fn print_table(out: &mut impl Write, series: &Series) -> io::Result<()> {
    let mut handoffs: Vec<_> = series.rows.iter().filter_map(|(_, it)| it.handoff).collect();
    handoffs.sort_by(f64::total_cmp);
    let distance =
        handoffs.get(handoffs.len() / 2).map(|ns| format!("cache-line hand-off {ns:.0} ns"));
    let notes: Vec<_> = distance.into_iter().chain(series.remark.clone()).collect();
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };
    writeln!(out, "{}{notes}", series.transport)?;
    let mut line = |cells: [&str; 5]| {
        let [name, median, p99, rate, bandwidth] = cells;
        writeln!(out, "{name:>16}{median:>16}{p99:>16}{rate:>16}{bandwidth:>14}")
    };
    line(["size", "median latency", "99th percentile", "messages/s", "bandwidth"])?;

    // The latency and the stream of one size share a line.
    let mut lines: Vec<(String, [String; 4])> = Vec::new();
    for (workload, it) in &series.rows {
        let name = if workload.is_plain() { size(workload.size) } else { workload.to_string() };
        let known = lines.iter().position(|(other, _)| *other == name);
        let at = known.unwrap_or_else(|| {
            lines.push((name, std::array::from_fn(|_| "-".into())));
            lines.len() - 1
        });
        let [median, p99, rate, bandwidth] = &mut lines[at].1;
        if let Some(spread) = it.spread {
            (*median, *p99) = (time(spread.median), time(spread.p99));
        } else {
            *rate = scaled(1e9 / it.per_message, &["", "k", "M"]);
            *bandwidth = crate::format::bandwidth(workload.size as f64 * 1e9 / it.per_message);
        }
    }
    lines.iter().try_for_each(|(name, [a, b, c, d])| line([name, a, b, c, d]))?;
    writeln!(out)
}
