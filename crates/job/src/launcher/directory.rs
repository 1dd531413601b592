//! Trading addresses through a launcher's key-value store.
//!
//! In a small job each rank looks all the others up. In a large one it looks up only its neighbours
//! in the [tree](super::tree). A rank that has no relay, as none of the first release has, cuts the
//! tree, and the root of each part looks up the ranks outside it.

use std::collections::BTreeMap;
use std::net::ToSocketAddrs;
use std::time::{Duration, Instant};

use tagwire::{Address, Builder, Error, ErrorKind, Result};

use super::tree::{self, ENTRY_LEN, LARGEST_FLAT_JOB, Links, Node, Relay};
use super::{address_of, descriptors, open_relay};

/// What a rank publishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Item {
    /// In capitals if there is a relay too. Every release reads that as the same address, whereas
    /// asking for an item that nobody has published makes some launchers wait.
    Address,
    Relay,
}

/// A launcher's store.
pub(super) trait Directory {
    /// Publishes this rank's items, and waits until every rank has done so.
    fn publish(&mut self, items: &[(Item, String)]) -> Result<()>;
    fn look_up(&mut self, item: Item, ranks: &[usize]) -> Result<Vec<String>>;
}

/// Returns every rank's address.
pub(super) fn trade(
    directory: &mut impl Directory,
    (rank, size): (usize, usize),
    builder: &Builder,
    own: &Address,
    timeout: Duration,
) -> Result<Vec<Address>> {
    descriptors::make_room(rank, size, 0)?;
    let own = by_own_name(builder, own)?;
    let mut relay = if size > LARGEST_FLAT_JOB { open_relay(builder)? } else { None };
    let Some(endpoint) = &mut relay else {
        directory.publish(&items(&own, None))?;
        let texts = directory.look_up(Item::Address, &Vec::from_iter(0..size))?;
        return texts.iter().enumerate().map(|(rank, text)| address_of(rank, text)).collect();
    };
    directory.publish(&items(&own, Some(&by_own_name(builder, &endpoint.address()?)?)))?;
    let deadline = Instant::now() + timeout.max(super::ANSWER_TIME);
    let links = &mut Relay { endpoint, peers: BTreeMap::new(), size, deadline };
    let node = find_neighbours(directory, links, rank, size)?;
    let entries = node.gather(links, rank, &own)?;
    tree::read_table(&node.spread(links, || complete(directory, &entries, size))?, size)
}

/// A launcher reaches a host by its name, so that name's IP works, and must not be left out.
fn by_own_name(builder: &Builder, address: &Address) -> Result<Address> {
    if !tagwire::internal::is_full(address) {
        return Ok(address.clone());
    }
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let ips =
        Vec::from_iter((name.trim(), 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip()));
    tagwire::internal::with_proven(builder, address, &ips)
}

fn items(own: &Address, relay: Option<&Address>) -> Vec<(Item, String)> {
    match relay {
        None => vec![(Item::Address, own.to_string())],
        Some(relay) => {
            vec![(Item::Address, own.to_string().to_uppercase()), (Item::Relay, relay.to_string())]
        }
    }
}

fn find_neighbours(
    directory: &mut impl Directory,
    links: &mut impl Links,
    rank: usize,
    size: usize,
) -> Result<Node> {
    let (parent, children) = tree::neighbours(rank, size);
    let all = Vec::from_iter(parent.into_iter().chain(children));
    let texts = all.iter().zip(directory.look_up(Item::Address, &all)?);
    let relaying = Vec::from_iter(texts.filter(|(_, it)| it.starts_with("TW-")).map(|(&it, _)| it));
    for (&other, text) in relaying.iter().zip(directory.look_up(Item::Relay, &relaying)?) {
        links.introduce(other, &address_of(other, &text)?)?;
    }
    let (above, children): (Vec<_>, _) = relaying.into_iter().partition(|&other| other < rank);
    Ok(Node { parent: above.first().copied(), children })
}

/// The table, from the entries that a root has gathered and a look-up of each other rank.
fn complete(directory: &mut impl Directory, entries: &[u8], size: usize) -> Result<Vec<u8>> {
    let mut table = vec![None; size];
    for entry in entries.chunks(ENTRY_LEN) {
        let (rank, address) = entry.split_first_chunk().unwrap_or((&[0xff; 4], &[]));
        let place = table.get_mut(u32::from_le_bytes(*rank) as usize);
        let stray = || Error::new(ErrorKind::Protocol, "the ranks disagree on the size of the job");
        *place.ok_or_else(stray)? = Some(address.to_vec());
    }
    let missing = Vec::from_iter((0..size).filter(|&rank| table[rank].is_none()));
    for (&rank, text) in missing.iter().zip(directory.look_up(Item::Address, &missing)?) {
        table[rank] = Some(tree::padded(&address_of(rank, &text)?));
    }
    Ok(Vec::from_iter(table.into_iter().flatten()).concat())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// A launcher that counts one rank's calls.
    struct Launcher<'a> {
        store: &'a mut HashMap<(Item, usize), String>,
        rank: usize,
        calls: &'a mut usize,
    }

    impl Directory for Launcher<'_> {
        fn publish(&mut self, items: &[(Item, String)]) -> Result<()> {
            *self.calls += items.len() + 1;
            self.store.extend(items.iter().map(|(item, text)| ((*item, self.rank), text.clone())));
            Ok(())
        }

        fn look_up(&mut self, item: Item, ranks: &[usize]) -> Result<Vec<String>> {
            *self.calls += ranks.len();
            Ok(ranks.iter().map(|&rank| self.store[&(item, rank)].clone()).collect())
        }
    }

    /// A network that counts the bytes that one rank sends.
    struct Mail<'a> {
        boxes: &'a mut HashMap<[usize; 2], Vec<u8>>,
        rank: usize,
        sent: &'a mut usize,
    }

    impl Links for Mail<'_> {
        fn introduce(&mut self, rank: usize, relay: &Address) -> Result<()> {
            assert_eq!(*relay, address(rank, 2));
            Ok(())
        }

        fn send(&mut self, rank: usize, message: &[u8]) -> Result<()> {
            *self.sent += message.len();
            assert!(self.boxes.insert([self.rank, rank], message.to_vec()).is_none());
            Ok(())
        }

        fn receive(&mut self, rank: usize) -> Result<Vec<u8>> {
            Ok(self.boxes.remove(&[rank, self.rank]).expect("it would wait for ever"))
        }
    }

    fn address(rank: usize, port: u8) -> Address {
        let secret = (rank as u128 + 1).to_le_bytes();
        Address::from_bytes(&[&[0x11, 0, 0, 1, 0, port, 0][..], &secret].concat()).unwrap()
    }

    /// Joins a job a rank at a time, and returns the most calls and the most bytes of any rank
    /// that has a relay.
    fn simulate(size: usize, has_relay: impl Fn(usize) -> bool) -> (usize, usize) {
        let (mut store, mut boxes) = (HashMap::new(), HashMap::new());
        let (mut calls, mut sent) = (vec![0; size], vec![0; size]);
        for (rank, calls) in calls.iter_mut().enumerate() {
            let relay = has_relay(rank).then(|| address(rank, 2));
            let items = items(&address(rank, 1), relay.as_ref());
            // All that a rank of the first release needs.
            assert_eq!(items[0].1.parse(), Ok(address(rank, 1)));
            Launcher { store: &mut store, rank, calls }.publish(&items).unwrap();
        }
        let mut gathered = Vec::new();
        for rank in (0..size).rev().filter(|&rank| has_relay(rank)) {
            let launcher = &mut Launcher { store: &mut store, rank, calls: &mut calls[rank] };
            let mail = &mut Mail { boxes: &mut boxes, rank, sent: &mut sent[rank] };
            let node = find_neighbours(launcher, mail, rank, size).unwrap();
            gathered.push((rank, node.gather(mail, rank, &address(rank, 1)).unwrap(), node));
        }
        let expected = Vec::from_iter((0..size).flat_map(|rank| tree::padded(&address(rank, 1))));
        for (rank, entries, node) in gathered.into_iter().rev() {
            let launcher = &mut Launcher { store: &mut store, rank, calls: &mut calls[rank] };
            let mail = &mut Mail { boxes: &mut boxes, rank, sent: &mut sent[rank] };
            assert!(node.spread(mail, || complete(launcher, &entries, size)).unwrap() == expected);
        }
        assert!(boxes.is_empty());
        (calls.into_iter().max().unwrap(), sent.into_iter().max().unwrap())
    }

    #[test]
    fn each_of_4096_ranks_makes_13_calls_and_sends_the_table_4_times_at_most() {
        let _watchdog = tagwire_testkit::watchdog();
        for size in [17, 256, 4096] {
            let (calls, bytes) = simulate(size, |_| true);
            let tables = bytes as f64 / (size * Address::MAX_LEN) as f64;
            println!(
                "{size} ranks: at most {calls} launcher calls and {tables:.2} tables for each"
            );
            // The rest of a fifth table is what it passes up.
            assert!(calls == 13 && tables < 4.5, "{size} ranks: {calls} calls, {tables} tables");
        }
    }

    #[test]
    fn ranks_without_a_relay_can_be_anywhere() {
        let _watchdog = tagwire_testkit::watchdog();
        (0..22).for_each(|old| _ = simulate(22, |rank| rank != old));
        (2..6).for_each(|period| _ = simulate(90, |rank| rank % period != 0));
        simulate(22, |rank| rank == 3);
    }

    #[test]
    fn entries_and_tables_have_one_form_and_bad_ones_are_refused() {
        let _watchdog = tagwire_testkit::watchdog();
        let (mut store, mut boxes) = (HashMap::new(), HashMap::new());
        let mail = &mut Mail { boxes: &mut boxes, rank: 258, sent: &mut 0 };
        let entry = Node::default().gather(mail, 258, &"10.0.0.1:7".parse().unwrap()).unwrap();
        assert_eq!(entry, [&[2, 1, 0, 0, 0x12, 7, 0, 10, 0, 0, 1][..], &[0; 57]].concat());
        let launcher = &mut Launcher { store: &mut store, rank: 0, calls: &mut 0 };
        assert!(complete(launcher, &entry, 258).is_err() && complete(launcher, &[0], 1).is_err());
        assert!(tree::read_table(&entry[4..], 1).is_ok());
        assert!(
            tree::read_table(&entry[4..], 2).is_err() && tree::read_table(&[0; 64], 1).is_err()
        );
    }
}
