//! Checks each crate alone, with none of its features, each one, and all.

use anyhow::Result;

use super::Session;
use crate::needs::Need;
use crate::shell::{self, cargo};
use crate::workspace;

pub(crate) const VERBS: &[Need] = &[
    Need::File { path: "/usr/include/infiniband/verbs.h", debian: "libibverbs-dev" },
    // The bindings are generated, from headers that a vendored rdma-core configures.
    Need::Debian("libclang-dev"),
    Need::Debian("libnl-route-3-dev"),
    Need::Program { name: "cmake", debian: "cmake" },
    Need::Program { name: "make", debian: "make" },
    Need::Program { name: "pkg-config", debian: "pkg-config" },
];

fn has_verbs(features: &[String]) -> bool {
    features.iter().any(|feature| feature == "verbs")
}

/// What the machine must have to build `features`. A feature's name means the same in every crate.
pub(super) fn needs_of(features: &[String]) -> &'static [Need] {
    if has_verbs(features) { VERBS } else { &[] }
}

/// The cargo profile for `features`. Builds with verbs share one, so that rdma-core is compiled once.
pub(super) fn profile_of(features: &[String]) -> &'static str {
    if has_verbs(features) { "verbs" } else { "dev" }
}

/// Returns how many builds it checked.
pub(crate) fn count_builds(session: &mut Session) -> Result<usize> {
    let builds_verbs = session.provide("builds with verbs", VERBS)?;
    let mut count = 0;
    // The others are built only with the workspace, and `msrv` checks that with every feature.
    let products = shell::root().join("crates");
    for package in workspace::packages()?.iter().filter(|it| it.folder.starts_with(&products)) {
        for features in combinations(&package.features) {
            if builds_verbs || !has_verbs(&features) {
                // Without tests, whose dependencies could supply a feature that the crate lacks.
                let mut check = cargo("check --no-default-features");
                check.args(["-p", &package.name, "--profile", profile_of(&features)]);
                session.run(check.arg(format!("--features={}", features.join(","))))?;
                count += 1;
            }
        }
    }
    Ok(count)
}

/// Lints the code that the default build leaves out.
pub(super) fn lint_verbs(session: &mut Session) -> Result<()> {
    if !session.provide("clippy with verbs", VERBS)? {
        return Ok(());
    }
    session.run(&mut cargo(
        "clippy -p tagwire-transport-verbs -p tagwire-runtime --all-targets --features=verbs \
         --profile=verbs -- -D warnings",
    ))
}

/// None, each alone, and all.
fn combinations(features: &[String]) -> Vec<Vec<String>> {
    let alone = features.iter().map(|feature| vec![feature.clone()]);
    let all = (features.len() > 1).then(|| features.to_vec());
    [Vec::new()].into_iter().chain(alone).chain(all).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_feature_is_checked_alone_and_with_all() {
        let _watchdog = tagwire_testkit::watchdog();
        let lists = |features: &[&str]| {
            let features = Vec::from_iter(features.iter().map(|it| it.to_string()));
            Vec::from_iter(combinations(&features).iter().map(|it| it.concat()))
        };
        assert_eq!(lists(&[]), [""]);
        assert_eq!(lists(&["a", "b", "c"]), ["", "a", "b", "c", "abc"]);
    }
}
