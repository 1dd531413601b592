//! The workspace's crates, as `cargo metadata` describes them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell;

/// One crate of the workspace.
#[derive(Debug, Default)]
pub struct Package {
    /// The package's name.
    pub name: String,
    /// The folder of its manifest.
    pub folder: PathBuf,
    /// Whether it goes to a registry.
    pub is_published: bool,
    /// The name of its library, if it has one.
    pub library: Option<String>,
    /// Whether it builds a command or a shared object.
    pub is_program: bool,
    /// Its normal and build dependencies, on any target and under any feature.
    pub dependencies: Vec<String>,
    /// Its features, without `default`.
    pub features: Vec<String>,
    /// Its examples.
    pub examples: Vec<Example>,
}

/// One example program.
#[derive(Debug, PartialEq, Eq)]
pub struct Example {
    /// The name that `--example` takes.
    pub name: String,
    /// The features that it requires.
    pub features: Vec<String>,
    /// Whether the manifest lists it under `examples-with-arguments`.
    pub takes_arguments: bool,
}

/// Lists the workspace's crates.
pub fn packages() -> Result<Vec<Package>> {
    packages_in(shell::root())
}

/// Lists the crates of the workspace whose root is `folder`.
pub fn packages_in(folder: &Path) -> Result<Vec<Package>> {
    parse(&shell::read(shell::cargo("metadata --no-deps --format-version 1").current_dir(folder))?)
}

fn parse(metadata: &str) -> Result<Vec<Package>> {
    let metadata: Value = serde_json::from_str(metadata).context("cargo metadata is not JSON")?;
    let packages = metadata["packages"].as_array().context("cargo metadata lists no packages")?;
    Ok(packages.iter().map(package).collect())
}

fn package(json: &Value) -> Package {
    let with_arguments = texts(&json["metadata"]["xtask"]["examples-with-arguments"]);
    let example = |target: &Value| Example {
        name: name(target),
        features: texts(&target["required-features"]),
        takes_arguments: with_arguments.contains(&name(target)),
    };
    let dependencies = items(&json["dependencies"]).filter(|it| it["kind"] != "dev");
    let features = json["features"].as_object().into_iter().flat_map(|it| it.keys());
    let is_example =
        |it: &&Value| it["kind"][0] == "example" && it["crate_types"][0] != "staticlib";
    let examples = items(&json["targets"]).filter(is_example);
    let target = |kinds: &[&str]| {
        let has_kind = |it: &&Value| texts(&it["kind"]).iter().any(|it| kinds.contains(&&**it));
        items(&json["targets"]).find(has_kind)
    };
    let manifest = Path::new(json["manifest_path"].as_str().unwrap_or_default());
    Package {
        name: name(json),
        folder: manifest.parent().unwrap_or(manifest).into(),
        is_published: json["publish"].is_null(),
        library: target(&["lib", "rlib"]).map(name),
        is_program: target(&["bin", "cdylib"]).is_some(),
        dependencies: dependencies.map(name).collect(),
        features: features.filter(|it| *it != "default").cloned().collect(),
        examples: examples.map(example).collect(),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(list: &Value) -> Vec<String> {
    items(list).filter_map(Value::as_str).map(str::to_owned).collect()
}

fn name(json: &Value) -> String {
    json["name"].as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metadata_is_reduced_to_what_chores_use() {
        let _watchdog = tagwire_testkit::watchdog();
        let packages = parse(
            r#"{"packages": [{
                "name": "a",
                "metadata": {"xtask": {"examples-with-arguments": ["client"]}},
                "features": {"default": ["x"], "x": []},
                "dependencies": [
                    {"name": "b", "kind": null},
                    {"name": "c", "kind": "dev"},
                    {"name": "d", "kind": "build"}
                ],
                "targets": [
                    {"name": "a", "kind": ["lib"]},
                    {"name": "client", "kind": ["example"]},
                    {"name": "hello", "kind": ["example"], "required-features": ["x"]}
                ]
            }]}"#,
        );
        let package = &packages.unwrap()[0];
        assert_eq!(package.dependencies, ["b", "d"]);
        assert_eq!(package.features, ["x"]);
        let client = Example { name: "client".into(), features: vec![], takes_arguments: true };
        let hello =
            Example { name: "hello".into(), features: vec!["x".into()], takes_arguments: false };
        assert_eq!(package.examples, [client, hello]);
    }
}
