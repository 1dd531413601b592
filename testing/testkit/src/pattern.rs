//! Seeded payloads that show corrupt, shifted, repeated and misdelivered bytes.
//!
//! One random block repeats, each copy stamped with its number, so that even an unoptimised build
//! spends its time in `memcpy` and `memcmp`. A shorter pattern is a prefix of a longer one.

/// A prime, so that blocks never line up with pages or chunks.
const BLOCK: usize = 8191;
const STAMP: usize = 8;

/// Fills `buffer` with the pattern for `seed`.
pub fn fill(buffer: &mut [u8], seed: u64) {
    let mut blocks = Blocks::new(buffer.len(), seed);
    for (number, chunk) in buffer.chunks_mut(BLOCK).enumerate() {
        chunk.copy_from_slice(&blocks.get(number)[..chunk.len()]);
    }
}

/// The first `len` bytes of the pattern for `seed`.
pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut buffer = vec![0; len];
    fill(&mut buffer, seed);
    buffer
}

/// Panics, naming the first wrong byte, unless `buffer` holds the pattern for `seed`.
#[track_caller]
pub fn check(buffer: &[u8], seed: u64) {
    let mut blocks = Blocks::new(buffer.len(), seed);
    for (number, found) in buffer.chunks(BLOCK).enumerate() {
        let wanted = &blocks.get(number)[..found.len()];
        if found != wanted {
            let at = found.iter().zip(wanted).take_while(|(a, b)| a == b).count();
            let (offset, len) = (number * BLOCK + at, buffer.len());
            let (found, wanted) = (found[at], wanted[at]);
            panic!("byte {offset} of {len} is {found:#04x}, but pattern {seed} has {wanted:#04x}");
        }
    }
}

struct Blocks {
    key: u64,
    block: [u8; BLOCK + 1],
}

impl Blocks {
    fn new(len: usize, seed: u64) -> Self {
        let key = mix(seed);
        let mut block = [0; BLOCK + 1];
        let (words, _) = block.as_chunks_mut();
        for (index, word) in words.iter_mut().take(len.div_ceil(8)).enumerate() {
            *word = mix(key ^ index as u64).to_le_bytes();
        }
        Self { key, block }
    }

    fn get(&mut self, number: usize) -> &[u8] {
        self.block[..STAMP].copy_from_slice(&mix(self.key ^ !(number as u64)).to_le_bytes());
        &self.block
    }
}

/// The SplitMix64 step.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
