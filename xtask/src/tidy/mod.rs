//! Checks the shape of the workspace: its layering here, and its files in `files`.

mod files;

use anyhow::{Result, ensure};

use crate::shell;
use crate::workspace::{self, Package};

const FACADE: &str = "tagwire";

/// From the top down. A crate depends only on lower rows; one above the facade, on none below it.
const LAYERS: &[&[&str]] = &[
    &["tagwire-cli", "tagwire-ofi-provider", "tagwire-python"],
    &["tagwire-job"],
    &["tagwire-collective"],
    &[FACADE],
    &["tagwire-shared"],
    &["tagwire-worker"],
    &["tagwire-runtime"],
    &["tagwire-engine", "tagwire-connect"],
    TRANSPORTS,
    &["tagwire-transport"],
    &["tagwire-ring", "tagwire-tag-match", "tagwire-cq", "tagwire-psm2-sys", "tagwire-types"],
];

const TRANSPORTS: &[&str] = &[
    "tagwire-transport-tcp",
    "tagwire-transport-shm",
    "tagwire-transport-verbs",
    "tagwire-transport-psm2",
    "tagwire-transport-extoll",
    "tagwire-transport-ucx",
];

/// Crates, and what they must not know although it lies below them.
const UNKNOWN_TO: &[(&[&str], &[&str])] = &[
    (&["tagwire-engine"], TRANSPORTS),
    (&["tagwire-connect"], &["tagwire-tag-match"]),
    (TRANSPORTS, &["tagwire-tag-match", "tagwire-cq"]),
];

/// These test the crates in the layers, so they may depend on any; none may depend on them.
const SUITES: &[&str] = &[
    "kv-store",
    "tagwire-bench",
    "tagwire-compat",
    "tagwire-conformance",
    "tagwire-sim",
    "tagwire-soak",
];

/// These depend on no crate here, and are at most a dev-dependency of one.
const TOOLS: &[&str] = &["xtask", "tagwire-testkit", "tagwire-extoll-emulator"];

/// Fails with a list of everything that is out of shape.
pub fn check() -> Result<()> {
    let mut faults = layering_faults(&workspace::packages()?);
    faults.extend(files::faults(shell::root())?);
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
}
