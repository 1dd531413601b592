//! `tagwire info`: what this machine offers, and the settings in force.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail};
use serde::Serialize;
use tagwire::diagnostics;
use tagwire::{Builder, Endpoint, TransportKind, TransportSet};
use tagwire_job::Launcher;

use crate::format::{self, Format};

/// Show the transports, interfaces, devices and settings of this machine.
///
/// For a transport that cannot be used, it says why and how to fix that. The exit status is not 0
/// if the settings would keep an endpoint from opening.
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
}

#[derive(Debug, Serialize)]
struct Info {
    version: &'static str,
    launcher: String,
    transports: Vec<Ability>,
    /// Those that only a build with their cargo feature knows.
    transports_not_built: Vec<Ability>,
    cross_memory_attach: Ability,
    interfaces: Vec<Interface>,
    devices: Vec<Port>,
    settings: Vec<Setting>,
    warnings: Vec<String>,
    errors: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Ability {
    name: &'static str,
    usable: bool,
    /// What it uses, or why it cannot be used and the remedy.
    detail: String,
}

#[derive(Debug, Serialize)]
struct Interface {
    name: String,
    ip: String,
    advertised: bool,
    /// An address has no room for it.
    left_out: bool,
}

/// A port of an InfiniBand, RoCE or Omni-Path adapter.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Port {
    device: String,
    port: String,
    state: String,
    link_layer: String,
    rate: String,
}

#[derive(Debug, Serialize)]
struct Setting {
    name: &'static str,
    value: String,
    is_default: bool,
    meaning: &'static str,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let (info, mut out) = (gather(), format::output());
    match arguments.format {
        Format::Text => print(&mut out, &info)?,
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(&info)?)?,
    }
    if !info.errors.is_empty() {
        bail!("{}", info.errors.join("\ntagwire: "));
    }
    Ok(())
}

fn gather() -> Info {
    let settings = diagnostics::settings();
    let mut errors = Vec::from_iter(settings.iter().filter_map(|it| it.fault.clone()));
    let has_bad_setting = !errors.is_empty();
    let mut warnings = diagnostics::unknown_settings();
    match (!has_bad_setting).then(|| Endpoint::open()?.fallbacks()) {
        Some(Ok(fallbacks)) => warnings.extend(fallbacks.iter().map(ToString::to_string)),
        opened => errors.extend(opened.and_then(Result::err)),
    }
    let allowed = settings.iter().find(|it| it.name == "TAGWIRE_TRANSPORTS");
    let allowed = allowed.and_then(|it| it.value.as_ref()?.parse().ok());
    let transport = |kind: TransportKind| {
        let outcome = match diagnostics::probe(kind) {
            _ if has_bad_setting => Err("a setting is wrong; see below".into()),
            Ok(_) if allowed.is_some_and(|it: TransportSet| !it.contains(kind)) => {
                Err("it works, but TAGWIRE_TRANSPORTS leaves it out".into())
            }
            outcome => outcome.map_err(|error| error.to_string()),
        };
        Ability::new(kind.name(), outcome)
    };
    let attach = diagnostics::cross_memory_attach()
        .map(|()| "this machine lets shm copy straight between processes".into());
    let interface = |it: diagnostics::Interface| Interface {
        name: it.name,
        ip: it.ip.to_string(),
        advertised: it.is_advertised,
        left_out: it.is_left_out,
    };
    let setting = |it: diagnostics::Setting| Setting {
        name: it.name,
        is_default: it.value.is_none(),
        value: it.value.unwrap_or_else(|| it.default.into()),
        meaning: it.meaning,
    };
    let known = Builder::new().known_transports();
    let not_built = known.iter().all(|kind| kind.name() != "extoll").then(|| {
        let remedy = "this build has no EXTOLL; build with `--features tagwire/extoll`";
        Ability::new("extoll", Err(remedy.into()))
    });
    Info {
        version: env!("CARGO_PKG_VERSION"),
        launcher: Launcher::detect().map_or_else(|error| error.to_string(), |it| it.to_string()),
        transports: known.iter().map(transport).collect(),
        transports_not_built: Vec::from_iter(not_built),
        cross_memory_attach: Ability::new(
            "cross-memory attach",
            attach.map_err(|it| it.to_string()),
        ),
        interfaces: diagnostics::interfaces().into_iter().flatten().map(interface).collect(),
        devices: ports(Path::new("/sys/class/infiniband")),
        settings: settings.into_iter().map(setting).collect(),
        warnings,
        errors: errors.iter().map(ToString::to_string).collect(),
    }
}

impl Ability {
    fn new(name: &'static str, outcome: Result<String, String>) -> Self {
        Self { name, usable: outcome.is_ok(), detail: outcome.unwrap_or_else(|why| why) }
    }
}

/// From sysfs, so that a build without verbs shows what it is missing.
fn ports(class: &Path) -> Vec<Port> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut ports = Vec::new();
    for device in entries(class) {
        for port in entries(&device.path().join("ports")) {
            let read = |name| {
                let text = fs::read_to_string(port.path().join(name)).unwrap_or_default();
                // A state comes after its number, as in "4: ACTIVE".
                text.rsplit(':').next().unwrap_or_default().trim().to_owned()
            };
            ports.push(Port {
                device: device.file_name().to_string_lossy().into(),
                port: port.file_name().to_string_lossy().into(),
                state: read("state").to_lowercase(),
                link_layer: read("link_layer"),
                rate: read("rate"),
            });
        }
    }
    ports.sort();
    ports
}

fn print(out: &mut impl Write, info: &Info) -> io::Result<()> {
    writeln!(out, "tagwire {}, launcher: {}", info.version, info.launcher)?;
    let verdict = |it: &Ability| if it.usable { "usable" } else { "not usable" };
    writeln!(out, "\nTransports, best first")?;
    for it in info.transports.iter().chain(&info.transports_not_built) {
        writeln!(out, "  {:<7}{:<12}{}", it.name, verdict(it), it.detail)?;
    }
    let attach = &info.cross_memory_attach;
    writeln!(out, "\nCross-memory attach\n  {}: {}", verdict(attach), attach.detail)?;

    writeln!(out, "\nInterfaces")?;
    for Interface { name, ip, advertised, left_out } in &info.interfaces {
        let remark = match (advertised, left_out) {
            (true, _) => " (advertised)",
            (_, true) => " (left out: the address is full)",
            _ => "",
        };
        writeln!(out, "  {name:<15} {ip}{remark}")?;
    }
    writeln!(out, "\nRDMA devices{}", if info.devices.is_empty() { "\n  none" } else { "" })?;
    for Port { device, port, state, link_layer, rate } in &info.devices {
        writeln!(out, "  {device} port {port}: {state}, {link_layer}, {rate}")?;
    }

    writeln!(out, "\nSettings (* is set in the environment)")?;
    for Setting { name, value, is_default, meaning } in &info.settings {
        writeln!(out, "{} {name:<28} {value:<15} {meaning}", if *is_default { ' ' } else { '*' })?;
    }
    if !info.warnings.is_empty() {
        writeln!(out, "\nWarnings\n  {}", info.warnings.join("\n  "))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_read_from_sysfs() {
        let _watchdog = tagwire_testkit::watchdog();
        let class = std::env::temp_dir().join(format!("tagwire-ports-{}", std::process::id()));
        let folder = class.join("mlx5_0/ports/1");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("state"), "4: ACTIVE\n").unwrap();
        fs::write(folder.join("rate"), "100 Gb/sec (4X EDR)\n").unwrap();
        let found = ports(&class);
        fs::remove_dir_all(&class).unwrap();
        let [Port { device, port, state, link_layer, rate }] = &found[..] else {
            panic!("{found:?}")
        };
        assert_eq!(
            [device, port, state, link_layer, rate],
            ["mlx5_0", "1", "active", "", "100 Gb/sec (4X EDR)"]
        );
        assert!(ports(&class).is_empty());
    }
}
