//! Records in the slots of a mapped file, which the endpoint owns and lets peers read.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use memmap2::MmapMut;
use rustix::fs::{FlockOperation, flock};
use tagwire::{Access, Buffer, RegionId, SharedEndpoint};

use crate::protocol::{self, MAX_MESSAGE, Places};

/// A slot starts with the length of its record.
const PREFIX: usize = size_of::<u32>();
const SLOT: usize = PREFIX + MAX_MESSAGE;
const SLOTS: usize = 1024;

pub(crate) struct Store {
    endpoint: SharedEndpoint,
    region: RegionId,
    records: HashMap<String, Range<usize>>,
    /// Where the records of the free slots would start.
    free: Vec<usize>,
    _lock: File,
}

impl Store {
    pub(crate) fn open(path: &str, endpoint: SharedEndpoint) -> Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        flock(&file, FlockOperation::NonBlockingLockExclusive)
            .context("another server has the file")?;
        let (found, size) = (file.metadata()?.len(), (SLOTS * SLOT) as u64);
        ensure!(found == 0 || found == size, "it is not a store; name a new file");
        file.set_len(size)?;
        // SAFETY: the lock keeps other servers from changing the file, and nothing else should.
        #[allow(unsafe_code)]
        let mapping = unsafe { MmapMut::map_mut(&file) }?;

        let (mut records, mut free) = (HashMap::new(), Vec::new());
        for (index, slot) in mapping.chunks(SLOT).enumerate().rev() {
            let (prefix, rest) = slot.split_first_chunk().context("a slot is too short")?;
            let (start, len) = (index * SLOT + PREFIX, u32::from_le_bytes(*prefix) as usize);
            match rest.get(..len).and_then(protocol::parse) {
                Some((key, _)) => drop(records.insert(key.into(), start..start + len)),
                None => free.push(start),
            }
        }
        let region = endpoint.register(Buffer::from_owner_mut(mapping), Access::READ)?;
        Ok(Self { endpoint, region, records, free, _lock: file })
    }

    pub(crate) fn put(&mut self, record: &[u8]) -> Result<()> {
        let (key, _) = protocol::parse(record).context("the record is malformed")?;
        let old = self.records.get(key).map(|place| place.start);
        let start = old.or_else(|| self.free.pop()).context("the store is full")?;
        self.endpoint.write_region(self.region, start, record)?;
        self.endpoint.write_region(
            self.region,
            start - PREFIX,
            &(record.len() as u32).to_le_bytes(),
        )?;
        self.records.insert(key.into(), start..start + record.len());
        Ok(())
    }

    pub(crate) fn get(&self, key: &str) -> Result<Vec<u8>> {
        let place = self.place(key);
        let mut record = vec![0; place.len()];
        self.endpoint.read_region(self.region, place.start, &mut record)?;
        Ok(record)
    }

    pub(crate) fn locate(&self, keys: &[String]) -> Result<Places> {
        Ok((self.endpoint.key(self.region)?, keys.iter().map(|key| self.place(key)).collect()))
    }

    fn place(&self, key: &str) -> Range<usize> {
        self.records.get(key).cloned().unwrap_or_default()
    }
}
