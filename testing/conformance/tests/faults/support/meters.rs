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

/// How much anonymous memory `work` reads or writes, in whole pages, this call's own included. Code
/// is left out, since any process that runs the same file marks its pages.
pub(crate) fn touched_bytes(work: impl FnOnce()) -> usize {
    fs::write("/proc/self/clear_refs", "1").unwrap();
    work();
    let (mut is_anonymous, mut touched) = (false, 0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            ["Referenced:", kib, _] if is_anonymous => {
                touched += kib.parse::<usize>().unwrap() << 10
            }
            [range, _, _, _, inode, ..] if !range.ends_with(':') => is_anonymous = inode == "0",
            _ => {}
        }
    }
    assert!(touched > 0, "the stack was touched");
    touched
}
