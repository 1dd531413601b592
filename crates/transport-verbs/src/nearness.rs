//! Spreading the processes of a host over its adapters.

use crate::port::{Choice, Fabric};

/// Reads a list such as `0-31,64-95`.
pub(crate) fn parse_processors(text: &str) -> Vec<usize> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().map(usize::from).collect()
}

/// Whether peers that took one of these can be expected to reach the other. A host's rails may be
/// separate networks, so doubt means no.
pub(crate) fn share_a_network(one: &Choice, other: &Choice) -> bool {
    let network = |Choice { address, .. }: &Choice| {
        // No verb tells an interface's netmask.
        let host_bits = if address.gid.to_ipv4_mapped().is_some() { 8 } else { 64 };
        let manager = (address.fabric == Fabric::InfiniBand).then_some(address.manager_lid);
        (address.fabric, address.gid.to_bits() >> host_bits, manager)
    };
    let is_link_local = one.address.gid.is_unicast_link_local();
    network(one) == network(other) && (one.address.fabric == Fabric::InfiniBand || !is_link_local)
}

/// The position in `equals` of the port for a thread on `processor`: one of those nearest to it,
/// and another for the next processor.
pub(crate) fn nearest(equals: &[&Choice], processor: usize) -> usize {
    // Only software devices have no place, and they gain nothing by being spread over.
    if equals.iter().any(|choice| choice.port.near.is_empty()) {
        return 0;
    }
    let turn = |(at, choice): (usize, &&Choice)| {
        Some((at, choice.port.near.iter().position(|&near| near == processor)?))
    };
    let near = Vec::from_iter(equals.iter().enumerate().filter_map(turn));
    near.first().map_or(processor % equals.len(), |&(_, turn)| near[turn % near.len()].0)
}
