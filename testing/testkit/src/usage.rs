//! What this process holds. Other tests' threads count too, so measure inside a rank.

use std::fs;

/// How many descriptors are open.
pub fn open_descriptors() -> usize {
    // Less the one that reads the directory.
    fs::read_dir("/proc/self/fd").expect("list /proc/self/fd").count() - 1
}

/// How many bytes are resident, shared mappings included.
pub fn resident_bytes() -> usize {
    // Unlike `statm`, this is exact: the kernel walks the page tables.
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").expect("read smaps_rollup");
    let line = rollup.lines().find_map(|line| line.strip_prefix("Rss:"));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<usize>().ok());
    kib.expect("an Rss line in smaps_rollup") * 1024
}
