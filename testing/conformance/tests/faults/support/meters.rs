//! Measures of work that do not depend on a clock.

use std::fs;

/// The pages that this process has faulted in so far.
pub(crate) fn page_faults() -> usize {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let (_, after_name) = stat.rsplit_once(')').unwrap();
    after_name.split_whitespace().nth(7).unwrap().parse().unwrap()
}

/// A size in `/proc/self/FILE`, in bytes.
pub(crate) fn size_in(file: &str, field: &str) -> usize {
    let text = fs::read_to_string(format!("/proc/self/{file}")).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

/// How much memory `work` reads or writes, in whole pages. Code and this call's own are included.
pub(crate) fn touched_bytes(work: impl FnOnce()) -> usize {
    fs::write("/proc/self/clear_refs", "1").unwrap();
    work();
    size_in("smaps_rollup", "Referenced")
}
