//! A key-value store that is spread over the ranks' memory. Clients reach it by remote reads, writes
//! and atomics alone; no rank has code that serves a request.
//!
//! ```sh
//! cargo build --example store -p tagwire-job && tagwire run -n 4 target/debug/examples/store
//! ```

use std::error::Error;

use tagwire_job::Job;
use tagwire_job::tagwire::{Access, Peer, RemoteKey};

const KEYS_PER_RANK: u64 = 500;
/// Keeps the table half empty.
const SLOTS_PER_RANK: usize = 2 * KEYS_PER_RANK as usize;
/// No key is 0.
const EMPTY: u64 = 0;

type Value = [u64; 3];
/// A key, and then its value.
type Slot = [u64; 4];
type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// One hash table with linear probing, of which each rank holds a stretch.
struct Store {
    shards: Vec<(Peer, RemoteKey)>,
}

impl Store {
    fn create(job: &mut Job) -> Result<Self> {
        let region = job.register(vec![Slot::default(); SLOTS_PER_RANK], Access::READ_WRITE)?;
        let own = job.key(region)?.to_bytes();
        let keys = job.all_gather(&[own])?;
        let shard = |rank| Ok((job.peer(rank)?, RemoteKey::from_bytes(&keys[rank])?));
        Ok(Self { shards: (0..job.size()).map(shard).collect::<Result<_>>()? })
    }

    /// Where `key` may be, likeliest first: a rank, its region and an offset.
    fn places(&self, key: u64) -> impl Iterator<Item = (Peer, RemoteKey, usize)> {
        let slots = self.shards.len() * SLOTS_PER_RANK;
        let home = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        (home..home + slots).map(move |slot| {
            let (peer, region) = self.shards[slot % slots / SLOTS_PER_RANK];
            (peer, region, slot % SLOTS_PER_RANK * size_of::<Slot>())
        })
    }

    /// Readers see the value after the next barrier.
    fn put(&self, job: &mut Job, key: u64, value: Value) -> Result<()> {
        for (peer, region, offset) in self.places(key) {
            // Of the ranks that want one slot, only one finds it empty.
            let holder = job.compare_swap(peer, (region, offset), EMPTY, key)?;
            if holder == EMPTY || holder == key {
                return Ok(job.write(peer, (region, offset + size_of::<u64>()), &value)?);
            }
        }
        Err("the store is full".into())
    }

    fn get(&self, job: &mut Job, key: u64) -> Result<Option<Value>> {
        for (peer, region, offset) in self.places(key) {
            let mut slot = Slot::default();
            job.read(peer, (region, offset), &mut slot)?;
            match slot {
                [EMPTY, ..] => break,
                [holder, value @ ..] if holder == key => return Ok(Some(value)),
                _ => {}
            }
        }
        Ok(None)
    }
}

fn main() -> Result<()> {
    let mut job = Job::join()?;
    let store = Store::create(&mut job)?;
    let (rank, size) = (job.rank() as u64, job.size() as u64);
    let keys_of = |rank| (1..=KEYS_PER_RANK).map(move |number| rank * KEYS_PER_RANK + number);
    let value_of = |key: u64| [key * key, !key, key % 7];

    for key in keys_of(rank) {
        store.put(&mut job, key, value_of(key))?;
    }
    job.barrier()?;

    // Each rank looks up what another has stored, and what nobody has.
    for key in keys_of((rank + 1) % size) {
        assert_eq!(store.get(&mut job, key)?, Some(value_of(key)));
        assert_eq!(store.get(&mut job, key + size * KEYS_PER_RANK)?, None);
    }
    // Accesses are served inside a rank's calls, so each stays here until all are done.
    job.finish()?;
    if rank == 0 {
        println!("found all {} keys, and none that was not stored", size * KEYS_PER_RANK);
    }
    Ok(())
}
