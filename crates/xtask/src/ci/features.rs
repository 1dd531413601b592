//! Checks each crate with no feature, with each one alone, and with all of them.

use anyhow::Result;

use super::Session;
use crate::needs::Need;
use crate::shell::cargo;
use crate::workspace::{self, Package};

const VERBS: &[Need] = &[
    Need::File { path: "/usr/include/infiniband/verbs.h", debian: "libibverbs-dev" },
    // The bindings are generated, from headers that a vendored rdma-core configures.
    Need::Debian("libclang-dev"),
    Need::Debian("libnl-route-3-dev"),
    Need::Program { name: "cmake", debian: "cmake" },
    Need::Program { name: "pkg-config", debian: "pkg-config" },
];

/// What the machine must have to build `features`. A feature's name means the same in every crate.
pub(super) fn needs_of(features: &[String]) -> Vec<Need> {
    let needs = |feature: &String| match feature.as_str() {
        "verbs" => VERBS,
        _ => &[],
    };
    features.iter().flat_map(needs).copied().collect()
}

/// The cargo profile for `features`. Builds with verbs share one, so that rdma-core is compiled once.
pub(super) fn profile_of(features: &[String]) -> &'static str {
    if features.iter().any(|feature| feature == "verbs") { "verbs" } else { "dev" }
}

pub(super) fn check(session: &mut Session) -> Result<()> {
    for package in workspace::packages()? {
        for features in selections(&package) {
            let (name, list) = (&package.name, features.join(","));
            if session.provide(&format!("{name} with {list}"), &needs_of(features))? {
                let mut check = cargo("check --all-targets --no-default-features");
                check.args(["--profile", profile_of(features)]);
                session.run(check.args(["-p", name]).arg(format!("--features={list}")))?;
            }
        }
    }
    Ok(())
}

fn selections(package: &Package) -> Vec<&[String]> {
    let all = &package.features[..];
    if all.is_empty() {
        return Vec::new();
    }
    let mut selections = vec![&all[..0]];
    selections.extend(all.chunks(1));
    selections.extend((all.len() > 1).then_some(all));
    selections
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn none_each_and_all_are_checked_once() {
        let _watchdog = tagwire_testkit::watchdog();
        let lists = |features: &[&str]| {
            let features = features.iter().map(|it| it.to_string()).collect();
            let package = Package { features, ..Package::default() };
            Vec::from_iter(selections(&package).iter().map(|it| it.join(",")))
        };
        assert_eq!(lists(&[]), [""; 0]);
        assert_eq!(lists(&["a"]), ["", "a"]);
        assert_eq!(lists(&["a", "b"]), ["", "a", "b", "a,b"]);
    }
}
