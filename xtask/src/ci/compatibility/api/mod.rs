//! Checks that every public item of a release is still there, with its signature.
//!
//! The release's rustdoc JSON becomes source that uses each item in the most general way, and that
//! source is compiled against today's crates. So the compiler is the judge, and an item that has
//! moved counts as kept if its old path still leads to it.

mod catalogue;
mod syntax;
mod uses;

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{Array, DocumentMut, value};

use super::checkout::{self, Checkout};
use super::{Session, named};
use crate::ci::features;
use crate::shell;
use crate::workspace::Package;
use catalogue::Catalogue;
use uses::Use;

/// With the outside crates that released signatures name.
const MANIFEST: &str = r#"
[package]
name = "released-api"
edition = "2024"

[dependencies]
serde = "1"
zerocopy = "0.8"
"#;

const SHOWN: usize = 20;

pub(super) fn check(session: &mut Session, release: &Checkout, today: &[Package]) -> Result<()> {
    let has_verbs = session.provide("the API of the `verbs` feature", features::VERBS)?;
    let features_of = |package: &Package| {
        Vec::from_iter(package.features.iter().filter(|it| has_verbs || *it != "verbs").cloned())
    };
    let libraries = release.packages.iter().filter(|it| it.is_published && !it.is_program);
    let libraries = Vec::from_iter(libraries.map(|it| (it, features_of(it))));
    let profile = if has_verbs { "--profile=verbs" } else { "--profile=dev" };

    let uses = uses::of(&document(session, release, &libraries, profile)?)?;
    let folder = release.folder.with_file_name("api");
    fs::create_dir_all(folder.join("src"))?;
    fs::write(folder.join("src/lib.rs"), source(&uses))?;

    let mut manifest: DocumentMut = MANIFEST.parse()?;
    manifest["workspace"] = toml_edit::table();
    manifest["profile"] = checkout::read_manifest(shell::root())?["profile"].clone();
    for (library, features) in &libraries {
        let mut dependency = checkout::path_to(named(today, &library.name)?);
        dependency.insert("features", Array::from_iter(features).into());
        manifest["dependencies"][&library.name] = value(dependency);
    }
    checkout::write_manifest(&folder, &manifest)?;
    checkout::lock_as_today(&folder)?;

    let mut broken = BTreeMap::new();
    let mut compile = checkout::cargo_in(&folder, "check --message-format=short");
    let compiled = session.run_watching(compile.arg(profile), |line| {
        if let Some((item, error)) = blame(&uses, line) {
            broken.entry(item).or_insert(error.to_owned());
        }
    });
    if !broken.is_empty() {
        let shown =
            broken.iter().take(SHOWN).map(|(item, error)| format!("\n      {item}: {error}"));
        bail!(
            "public items are gone or have changed ({}):{}",
            broken.len(),
            String::from_iter(shown)
        );
    }
    compiled?;
    println!("{} uses of the API of {} crates compile", uses.len(), libraries.len());
    Ok(())
}

fn document(
    session: &mut Session,
    release: &Checkout,
    libraries: &[(&Package, Vec<String>)],
    profile: &str,
) -> Result<Catalogue> {
    let mut doc = release.cargo("doc --no-deps --lib");
    doc.arg(profile).env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json");
    doc.env("RUSTDOC", shell::root().join("testing/rigs/rustdoc-with-error-codes"));
    for (library, features) in libraries {
        doc.arg("--package").arg(format!(
            "path+file://{}#{}",
            library.folder.display(),
            library.name
        ));
        doc.args(features.iter().map(|it| format!("--features={}/{it}", library.name)));
    }
    session.run(&mut doc)?;

    let mut crates = Vec::new();
    for (library, _) in libraries {
        let name =
            library.library.as_ref().with_context(|| format!("{} is empty", library.name))?;
        let path = release.folder.join(format!("target/doc/{name}.json"));
        let json = fs::read(&path).with_context(|| format!("read {}", path.display()))?;
        crates.push(serde_json::from_slice(&json).context("rustdoc's output is not JSON")?);
    }
    let catalogue = Catalogue::new(crates)?;
    ensure!(!catalogue.public.is_empty(), "rustdoc's JSON shows no public item");
    Ok(catalogue)
}

fn source(uses: &[Use]) -> String {
    let lines = uses.iter().map(|it| format!("const _: () = {{ {} }};\n", it.source));
    format!("#![allow(warnings)]\n{}", String::from_iter(lines))
}

/// The item that a line of the compiler's short output complains of, and the complaint.
fn blame<'a, 'b>(uses: &'a [Use], line: &'b str) -> Option<(&'a str, &'b str)> {
    let (number, rest) = line.strip_prefix("src/lib.rs:")?.split_once(':')?;
    let error = rest.split_once(": error")?.1.split_once(": ")?.1;
    // Lines count from one, and the first holds an attribute.
    Some((&uses.get(number.parse::<usize>().ok()?.checked_sub(2)?)?.item, error))
}

#[cfg(test)]
mod tests;
