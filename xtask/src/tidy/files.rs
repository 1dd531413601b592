//! The rules for the text of source and Markdown files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const MAX_LINES: usize = 600;

/// The facade only composes and re-exports, so its lines of code stay below this.
const FACADE_LIMIT: usize = 1200;
const FACADE: &str = "crates/facade";

/// Each folder here keeps its state to itself, except `wire`, whose frames are plain data.
const ENGINE: &str = "crates/engine/src";

/// What can follow a visibility, other than a field.
const ITEMS: &[&str] = &[
    "async", "const", "enum", "extern", "fn", "mod", "static", "struct", "trait", "type", "union",
    "unsafe", "use",
];

/// Everything that is out of shape in the files of the workspace at `root`.
pub(super) fn faults(root: &Path) -> Result<Vec<String>> {
    let (mut faults, mut facade) = (Vec::new(), 0);
    for path in files_under(root)? {
        let read = || fs::read_to_string(&path).with_context(|| format!("read {}", path.display()));
        let file = path.strip_prefix(root)?;
        let found = match path.extension().and_then(|it| it.to_str()) {
            Some("rs") => {
                let text = read()?;
                if file.starts_with(Path::new(FACADE).join("src")) {
                    facade += code(&text).count();
                }
                source_faults(file, &text)
            }
            Some("md") => broken_links(&path, &read()?),
            _ => continue,
        };
        faults.extend(found.iter().map(|fault| format!("{} {fault}", file.display())));
    }
    if facade >= FACADE_LIMIT {
        faults.push(format!(
            "{FACADE} has {facade} lines of code, not under {FACADE_LIMIT}: move some to a lower crate"
        ));
    }
    Ok(faults)
}

fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("list {}", folder.display()))? {
        let entry = entry?;
        let name = entry.file_name();
        if !entry.file_type()?.is_dir() {
            files.push(entry.path());
        } else if name != "target" && !name.as_encoded_bytes().starts_with(b".") {
            files.extend(files_under(&entry.path())?);
        }
    }
    Ok(files)
}

/// The lines that are neither blank nor comments, with their numbers.
fn code(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(text.lines().map(str::trim));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with("//"))
}

fn source_faults(file: &Path, text: &str) -> Vec<String> {
    let (mut faults, lines) = (Vec::new(), text.lines().count());
    if lines > MAX_LINES {
        faults.push(format!("has {lines} lines, above {MAX_LINES}: split it"));
    }
    let in_engine = file.strip_prefix(ENGINE);
    if in_engine.is_ok_and(|it| it.iter().count() > 1 && !it.starts_with("wire")) {
        faults.extend(code(text).filter(|(_, line)| opens_a_field(line)).map(|(number, _)| {
            format!("has a `pub(crate)` field on line {number}: give other folders a method")
        }));
    }
    faults
}

fn opens_a_field(line: &str) -> bool {
    let mut words = line.split("pub(crate) ").skip(1).filter_map(|rest| rest.split(' ').next());
    words.any(|word| !ITEMS.contains(&word))
}

fn broken_links(page: &Path, text: &str) -> Vec<String> {
    let prose = text.split("```").step_by(2).flat_map(|part| part.split('`').step_by(2));
    let targets = prose.flat_map(|part| part.split("](").skip(1));
    let paths = targets.filter_map(|rest| rest.split([')', '#', ' ']).next());
    // A colon marks a URL, or a path for rustdoc.
    let broken = paths.filter(|it| !it.contains(':') && !page.with_file_name(it).exists());
    broken.map(|path| format!("links to {path}, which does not exist")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks that a workspace of these files has just one fault, which contains `expected`.
    fn assert_one_fault(files: &[(&str, &str)], expected: &str) {
        let (process, thread) = (std::process::id(), std::thread::current().id());
        let root = std::env::temp_dir().join(format!("xtask-tidy-{process}-{thread:?}"));
        for (file, text) in files {
            let path = root.join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let faults = faults(&root).unwrap();
        fs::remove_dir_all(root).unwrap();
        assert!(faults.len() == 1 && faults[0].contains(expected), "{faults:?}");
    }

    #[test]
    fn only_long_source_files_are_faults() {
        let _watchdog = tagwire_testkit::watchdog();
        let (fits, long) = (&*"\n".repeat(600), &*"\n".repeat(601));
        let files = [("a/fits.rs", fits), ("a/long.rs", long), ("target/made.rs", long)];
        assert_one_fault(&files, "a/long.rs has 601 lines");
    }

    #[test]
    fn the_facade_is_measured_by_the_code_in_its_sources() {
        let _watchdog = tagwire_testkit::watchdog();
        let half = &*"work();\n".repeat(600);
        let files = [
            ("crates/facade/src/a.rs", half),
            ("crates/facade/src/b/c.rs", half),
            ("crates/facade/src/lib.rs", "//! Words.\n\n    // More.\n"),
            ("crates/facade/tests/d.rs", half),
        ];
        assert_one_fault(&files, "has 1200 lines of code");
    }

    #[test]
    fn an_engine_folder_may_share_items_but_not_fields() {
        let _watchdog = tagwire_testkit::watchdog();
        let items = "pub(crate) const fn a() {}\npub(super) b: u8,\n// pub(crate) c: u8,\n";
        for field in ["    pub(crate) used: u8,", "pub(crate) struct Id(pub(crate) u32);"] {
            let files = [
                ("crates/engine/src/credit/mod.rs", &*format!("{items}{field}")),
                ("crates/engine/src/wire/mod.rs", field),
                ("crates/engine/src/lib.rs", field),
                ("crates/ring/src/spsc/mod.rs", field),
            ];
            assert_one_fault(&files, "credit/mod.rs has a `pub(crate)` field on line 4");
        }
    }

    #[test]
    fn relative_links_must_lead_to_files() {
        let _watchdog = tagwire_testkit::watchdog();
        let page =
            "[`a`](../b.md#c) [d](#e) [f](https://g) `h[0](i)`\n```\nj[0](k)\n```\n[`l`](b.md)";
        assert_one_fault(&[("docs/a.md", page), ("b.md", "")], "docs/a.md links to b.md,");
    }
}
