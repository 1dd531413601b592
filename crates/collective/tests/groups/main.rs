//! Groups of real processes.

mod cells;
mod failures;
mod mistakes;
mod model;
mod operations;
mod reductions;
mod styles;

use tagwire::{Address, Builder, Endpoint};
use tagwire_collective::Group;
use tagwire_testkit::{Rank, Ranks};

fn ranks_on(transport: &str, size: usize) -> Ranks {
    Ranks::new(size)
        .env_all("TAGWIRE_TRANSPORTS", transport)
        .env_all("TAGWIRE_INTERFACES", "127.0.0.1")
}

fn trade(rank: &mut Rank, own: Address) -> Vec<Address> {
    rank.all_gather(&own.to_bytes()).iter().map(|it| Address::from_bytes(it).unwrap()).collect()
}

fn join(rank: &mut Rank) -> (Endpoint, Group) {
    let mut endpoint = Builder::new().open().unwrap();
    let addresses = trade(rank, endpoint.address().unwrap());
    let group = Group::new(&mut endpoint, &addresses, None).unwrap();
    assert_eq!((group.rank(), group.size()), (rank.index(), rank.size()));
    (endpoint, group)
}

/// A group of one, in this process.
fn alone() -> (Endpoint, Group) {
    let mut endpoint = Builder::new().interfaces("127.0.0.1").open().unwrap();
    let own = endpoint.address().unwrap();
    let group = Group::new(&mut endpoint, &[own], None).unwrap();
    (endpoint, group)
}
