//! The cost of peers that are known and never connected.

use anyhow::{Result, ensure};
use tagwire::{Address, Endpoint};

use crate::link::time_each;
use crate::row::Row;
use crate::sampler::Sampler;

const COUNTS: [usize; 2] = [10_000, 100_000];
/// Lies within the secret of a run address, from which its identity derives.
const SECRET: std::ops::Range<usize> = 8..16;

pub(super) fn measure() -> Result<Vec<Row>> {
    let mut bytes = Endpoint::open()?.address()?.to_bytes();
    let mut addresses = Vec::with_capacity(COUNTS[1]);
    for serial in 0..COUNTS[1] as u64 {
        bytes[SECRET].copy_from_slice(&serial.to_le_bytes());
        addresses.push(Address::from_bytes(&bytes)?);
    }

    let mut endpoint = Endpoint::open()?;
    let baseline = tagwire_testkit::resident_bytes();
    insert(&mut endpoint, &addresses)?;
    let each = super::growth(baseline) / addresses.len() as f64;
    ensure!(endpoint.peers().len() == addresses.len(), "the addresses are not distinct");

    let times = Sampler::new()?
        .compare(|side| insert(&mut Endpoint::open()?, &addresses[..COUNTS[side]]))?;
    Ok(vec![
        Row::new("a known, unconnected peer", each, "B").at_most(128.0),
        times.ratio("an insert among 100,000 against 10,000").at_most(2.0),
    ])
}

fn insert(endpoint: &mut Endpoint, addresses: &[Address]) -> Result<f64> {
    time_each(addresses.len(), |at| Ok(endpoint.insert(&addresses[at as usize]).map(drop)?))
}
