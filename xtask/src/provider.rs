//! `cargo xtask provider`: builds the libfabric provider under the name that libfabric looks for.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use serde_json::Value;

use crate::shell;

/// Builds the libfabric provider, as target/provider/libtagwire-fi.so.
#[derive(Debug, Parser)]
pub struct Options {
    /// With the InfiniBand and RoCE transport.
    #[arg(long)]
    verbs: bool,
}

/// Runs the chore.
pub fn run(options: &Options) -> Result<()> {
    let features = if options.verbs { "--features tagwire/verbs" } else { "" };
    let folder = build_with(features)?;
    println!("To use it: export FI_PROVIDER_PATH={} FI_PROVIDER=tagwire", folder.display());
    Ok(())
}

/// Builds the provider, optimised, and returns the folder for `FI_PROVIDER_PATH`.
pub fn build() -> Result<PathBuf> {
    build_with("")
}

/// Like [`build`], with verbs, in the profile whose build of rdma-core the other lanes share.
pub fn build_for_rig() -> Result<PathBuf> {
    build_into("provider-verbs", "verbs", "--features tagwire/verbs")
}

fn build_with(features: &str) -> Result<PathBuf> {
    build_into("provider", "release", features)
}

fn build_into(folder: &str, profile: &str, features: &str) -> Result<PathBuf> {
    let build = format!("build --profile={profile} -p tagwire-ofi-provider {features}");
    shell::run(&mut shell::cargo(&build))?;
    let metadata = shell::read(&mut shell::cargo("metadata --no-deps --format-version 1"))?;
    let metadata: Value = serde_json::from_str(&metadata).context("cargo metadata is not JSON")?;
    let target = metadata["target_directory"].as_str().context("cargo names no target folder")?;
    let built = PathBuf::from(target).join(profile).join("libtagwire_fi.so");

    let folder = shell::root().join("target").join(folder);
    fs::create_dir_all(&folder).with_context(|| format!("make {}", folder.display()))?;
    // Writing over the old file would crash the jobs that have it loaded.
    let fresh = folder.join(format!("partial-{}", std::process::id()));
    fs::copy(&built, &fresh).with_context(|| format!("copy {}", built.display()))?;
    fs::rename(fresh, folder.join("libtagwire-fi.so"))?;
    Ok(folder)
}
