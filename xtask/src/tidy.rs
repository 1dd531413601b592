//! Checks the shape of the workspace: its layering, and the length of its files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::shell;
use crate::workspace::{self, Package};

const MAX_LINES: usize = 600;
const FACADE: &str = "tagwire";

/// From the top down. A crate depends only on lower rows; one above the facade, on none below it.
const LAYERS: &[&[&str]] = &[
    &["tagwire-cli", "tagwire-ofi-provider"],
    &["tagwire-job"],
    &[FACADE],
    &["tagwire-shared"],
    &["tagwire-worker"],
    &["tagwire-runtime"],
    &["tagwire-engine"],
    &["tagwire-connect"],
    TRANSPORTS,
    &["tagwire-transport"],
    &["tagwire-ring", "tagwire-tag-match", "tagwire-cq", "tagwire-psm2-sys"],
];

const TRANSPORTS: &[&str] = &[
    "tagwire-transport-tcp",
    "tagwire-transport-shm",
    "tagwire-transport-verbs",
    "tagwire-transport-psm2",
];

/// Crates, and what they must not know although it lies below them.
const UNKNOWN_TO: &[(&[&str], &[&str])] = &[
    (&["tagwire-engine"], TRANSPORTS),
    (&["tagwire-connect"], &["tagwire-tag-match"]),
    (TRANSPORTS, &["tagwire-tag-match", "tagwire-cq"]),
];

/// These test the crates in the layers, so they may depend on any; none may depend on them.
const SUITES: &[&str] =
    &["tagwire-bench", "tagwire-compat", "tagwire-conformance", "tagwire-sim", "tagwire-soak"];

/// These depend on no crate here, and are at most a dev-dependency of one.
const TOOLS: &[&str] = &["xtask", "tagwire-testkit"];

/// Fails with a list of everything that is out of shape.
pub fn check() -> Result<()> {
    let mut faults = layering_faults(&workspace::packages()?);
    find_long_files(shell::root(), &mut faults)?;
    ensure!(faults.is_empty(), "the workspace is untidy:\n  {}", faults.join("\n  "));
    Ok(())
}

fn layering_faults(packages: &[Package]) -> Vec<String> {
    let mut faults = Vec::new();
    for Package { name, dependencies, .. } in packages {
        if SUITES.contains(&name.as_str()) {
            continue;
        }
        if row(name).is_none() && !TOOLS.contains(&name.as_str()) {
            faults.push(format!("{name} has no layer: add it to LAYERS in {}", file!()));
            continue;
        }
        for dependency in dependencies.iter().filter(|it| packages.iter().any(|p| p.name == **it)) {
            if let Some(reason) = objection(name, dependency) {
                faults.push(format!("{name} must not depend on {dependency}: {reason}"));
            }
        }
    }
    faults
}

fn objection(user: &str, used: &str) -> Option<&'static str> {
    let (Some(user_row), Some(used_row)) = (row(user), row(used)) else {
        return Some("crates outside the layers meet others only through dev-dependencies");
    };
    let facade_row = row(FACADE).expect("the facade has a row");
    if used_row <= user_row {
        Some("it is not in a lower layer")
    } else if user_row < facade_row && used_row > facade_row {
        Some("it is below the facade")
    } else if UNKNOWN_TO.iter().any(|(who, what)| who.contains(&user) && what.contains(&used)) {
        Some("that is none of its job")
    } else {
        None
    }
}

fn row(name: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&name))
}

fn find_long_files(folder: &Path, faults: &mut Vec<String>) -> Result<()> {
    for entry in fs::read_dir(folder).with_context(|| format!("list {}", folder.display()))? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name());
        if entry.file_type()?.is_dir() {
            if name != "target" && !name.as_encoded_bytes().starts_with(b".") {
                find_long_files(&path, faults)?;
            }
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path);
            let lines = text.with_context(|| format!("read {}", path.display()))?.lines().count();
            if lines > MAX_LINES {
                let path = path.strip_prefix(shell::root()).unwrap_or(&path).display();
                faults.push(format!("{path} has {lines} lines, above {MAX_LINES}: split it"));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(user: &str, used: &str) -> Vec<String> {
        let dependencies = vec![used.to_owned(), "libc".to_owned()];
        layering_faults(&[
            Package { name: user.into(), dependencies, ..Package::default() },
            Package { name: used.into(), ..Package::default() },
        ])
    }

    #[test]
    fn dependencies_may_point_down() {
        let _watchdog = tagwire_testkit::watchdog();
        for (user, used) in [
            ("tagwire-cli", "tagwire-job"),
            ("tagwire-job", "tagwire"),
            ("tagwire", "tagwire-cq"),
            ("tagwire-conformance", "tagwire-testkit"),
            ("tagwire-transport-shm", "tagwire-ring"),
        ] {
            assert_eq!(faults(user, used), [""; 0]);
        }
    }

    #[test]
    fn each_rule_is_enforced() {
        let _watchdog = tagwire_testkit::watchdog();
        for (user, used, reason) in [
            ("tagwire-engine", "tagwire-runtime", "not in a lower layer"),
            ("tagwire-cq", "tagwire-ring", "not in a lower layer"),
            ("tagwire-cli", "tagwire-engine", "below the facade"),
            ("tagwire-engine", "tagwire-transport-tcp", "none of its job"),
            ("tagwire-transport-shm", "tagwire-cq", "none of its job"),
            ("tagwire-ring", "tagwire-testkit", "dev-dependencies"),
            ("tagwire-testkit", "tagwire-ring", "dev-dependencies"),
            ("tagwire-cli", "tagwire-sim", "dev-dependencies"),
            ("tagwire-new", "tagwire-ring", "has no layer"),
        ] {
            let faults = faults(user, used);
            assert!(faults.len() == 1 && faults[0].contains(reason), "{user}: {faults:?}");
        }
    }

    #[test]
    fn only_long_source_files_are_faults() {
        let _watchdog = tagwire_testkit::watchdog();
        let folder = std::env::temp_dir().join(format!("xtask-tidy-{}", std::process::id()));
        for (file, lines) in [("a/fits.rs", 600), ("a/long.rs", 601), ("target/made.rs", 601)] {
            let path = folder.join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "\n".repeat(lines)).unwrap();
        }
        let mut faults = Vec::new();
        find_long_files(&folder, &mut faults).unwrap();
        fs::remove_dir_all(folder).unwrap();
        assert!(faults.len() == 1 && faults[0].contains("long.rs has 601 lines"), "{faults:?}");
    }
}
