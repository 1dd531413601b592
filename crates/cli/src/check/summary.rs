//! What all the ranks have found, short enough to read for a large job.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tagwire_job::Launcher;

use super::exchange::{Findings, Links, TimedPair, keep_slowest};
use crate::format::{counted, size, time};

/// Lines in each list of the text.
const SHOWN: usize = 16;

#[derive(Debug, Serialize)]
pub(super) struct Summary {
    /// Always true: a fault ends the check before there is a summary.
    ok: bool,
    ranks: usize,
    launcher: String,
    largest_message: usize,
    hosts: BTreeMap<String, Vec<usize>>,
    transports: BTreeMap<String, Usage>,
    fallbacks: Vec<String>,
    slowest_pairs: Vec<TimedPair>,
}

/// Whom one transport has joined.
#[derive(Debug, Serialize)]
struct Usage {
    pairs: usize,
    groups: Vec<Group>,
    passed_over: BTreeMap<String, String>,
}

/// Each of `ranks` is joined to each of `with`, itself aside.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Group {
    ranks: Vec<usize>,
    with: Vec<usize>,
}

impl Summary {
    pub(super) fn new(launcher: Launcher, largest_message: usize, all: Vec<Findings>) -> Self {
        let (ranks, mut slowest_pairs, mut fallbacks) = (all.len(), Vec::new(), Vec::new());
        let mut hosts = BTreeMap::<_, Vec<_>>::new();
        let mut links = BTreeMap::<_, Vec<_>>::new();
        for (rank, findings) in all.into_iter().enumerate() {
            hosts.entry(findings.host).or_default().push(rank);
            fallbacks.extend(findings.fallbacks);
            slowest_pairs.extend(findings.slowest);
            for (transport, its) in findings.transports {
                links.entry(transport).or_default().push((rank, its));
            }
        }
        keep_slowest(&mut slowest_pairs);
        let transports = links.into_iter().map(|(name, it)| (name, Usage::new(&it))).collect();
        let launcher = launcher.to_string();
        Self {
            ok: true,
            ranks,
            launcher,
            largest_message,
            hosts,
            transports,
            fallbacks,
            slowest_pairs,
        }
    }
}

impl Usage {
    fn new(links: &[(usize, Links)]) -> Self {
        // Ranks that are all joined to each other have the same partners once each counts itself.
        let mut circles = BTreeMap::<_, Vec<_>>::new();
        for (rank, Links { partners, .. }) in links {
            let mut circle = partners.clone();
            circle.insert(partners.partition_point(|it| it < rank), *rank);
            circles.entry(circle).or_default().push(*rank);
        }
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (circle, ranks) in circles {
            if circle == ranks {
                alike.insert(circle, ranks);
                continue;
            }
            for rank in ranks {
                let partners = Vec::from_iter(circle.iter().copied().filter(|&it| it != rank));
                alike.entry(partners).or_default().push(rank);
            }
        }
        alike.values_mut().for_each(|ranks| ranks.sort_unstable());
        let is_mirror = |with: &Vec<_>, ranks| with < ranks && alike.get(ranks) == Some(with);
        let groups = alike.iter().filter(|(with, ranks)| !is_mirror(with, *ranks));
        let group =
            |(with, ranks): (&Vec<_>, &Vec<_>)| Group { ranks: ranks.clone(), with: with.clone() };
        let mut groups = Vec::from_iter(groups.map(group));
        groups.sort();
        Self {
            pairs: links.iter().map(|(_, it)| it.partners.len()).sum::<usize>() / 2,
            groups,
            passed_over: links.iter().rev().flat_map(|(_, it)| it.passed_over.clone()).collect(),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ranks, hosts) = (counted(self.ranks, "rank"), counted(self.hosts.len(), "host"));
        let (launcher, largest) = (&self.launcher, size(self.largest_message));
        writeln!(f, "{ranks} on {hosts} (launcher: {launcher}), messages up to {largest}")?;
        list(f, self.hosts.iter().map(|(host, ranks)| format!("{host}: {}", named(ranks))))?;
        for (transport, usage) in &self.transports {
            writeln!(f, "{transport} joins {}", counted(usage.pairs, "pair"))?;
            let group = |Group { ranks, with }: &Group| match ranks == with {
                true => format!("among {}", named(ranks)),
                false => format!("{} with {}", named(ranks), named(with)),
            };
            list(f, usage.groups.iter().map(group))?;
            list(f, usage.passed_over.iter().map(|(other, why)| format!("not {other}: {why}")))?;
        }
        if !self.fallbacks.is_empty() {
            writeln!(f, "fallbacks, which TAGWIRE_STRICT=on makes errors")?;
            list(f, self.fallbacks.iter().cloned())?;
        }
        if !self.slowest_pairs.is_empty() {
            writeln!(f, "slowest pairs, one way, with all ranks busy")?;
        }
        for TimedPair { ranks: [low, high], transport, latency_ns } in &self.slowest_pairs {
            writeln!(f, "  ranks {low} and {high}: {} over {transport}", time(*latency_ns as f64))?;
        }
        // Not `counted`, so that scripts have one form to look for.
        write!(f, "ok: {} ranks", self.ranks)
    }
}

fn list(f: &mut fmt::Formatter<'_>, lines: impl ExactSizeIterator<Item = String>) -> fmt::Result {
    let hidden = lines.len().saturating_sub(SHOWN);
    let more = (hidden > 0).then(|| format!("and {hidden} more; --format json lists them"));
    lines.take(SHOWN).chain(more).try_for_each(|line| writeln!(f, "  {line}"))
}

/// Such as "rank 3" or "ranks 0-2,5".
fn named(ranks: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs = Vec::from_iter(ranks.chunk_by(|a, b| a + 1 == *b).map(run));
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, runs.join(","))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn groups_cover_exactly_the_joined_pairs_of_every_small_job() {
        let _watchdog = tagwire_testkit::watchdog();
        let possible =
            Vec::from_iter((0..5).flat_map(|high| (0..high).map(move |low| (low, high))));
        for choice in 0..1 << possible.len() {
            let chosen = possible.iter().enumerate().filter(|(bit, _)| choice >> bit & 1 == 1);
            let joined = BTreeSet::from_iter(chosen.map(|(_, &pair)| pair));
            let ordered = |a: usize, b: usize| (a.min(b), a.max(b));
            let links = (0..5).filter_map(|rank| {
                let partners =
                    Vec::from_iter((0..5).filter(|&it| joined.contains(&ordered(rank, it))));
                (!partners.is_empty()).then_some((rank, Links { partners, ..Links::default() }))
            });
            let usage = Usage::new(&Vec::from_iter(links));
            let mut covered = BTreeSet::new();
            for Group { ranks, with } in &usage.groups {
                let pairs = ranks.iter().flat_map(|&a| with.iter().map(move |&b| ordered(a, b)));
                covered.extend(pairs.filter(|(a, b)| a != b));
            }
            assert_eq!((usage.pairs, &covered), (joined.len(), &joined));
        }
    }

    #[test]
    fn runs_of_ranks_are_shortened() {
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!([named(&[3]), named(&[0, 1, 2, 5, 7, 8])], ["rank 3", "ranks 0-2,5,7-8"]);
    }
}
