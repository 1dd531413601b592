//! What can be learnt without loading the library, which takes a tenth of a second.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tagwire_transport::SetupError;

use crate::Api;

const ADAPTERS: &str = "/sys/class/infiniband";

/// Says, without loading the library, whether `api` seems usable: there is an adapter with an
/// active port, the library is installed, and the environment keeps it from changing the process.
///
/// Returns the names of the adapter and the library. The error says what is missing and what to do.
pub fn probe(api: Api) -> Result<String, SetupError> {
    Ok(Site::survey(api)?.describe())
}

/// The library's ways to reach a peer, as `PSM2_DEVICES` or `PSM_DEVICES` enables them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Devices(pub(crate) u8);

impl Devices {
    pub(crate) const SELF: u8 = 1;
    pub(crate) const SHM: u8 = 2;
    pub(crate) const ADAPTER: u8 = 4;

    fn parse(list: &str) -> Self {
        let devices = list.split(',').map(|name| match name.trim().to_lowercase().as_str() {
            "self" => Self::SELF,
            "shm" | "shmem" | "amsh" => Self::SHM,
            "hfi" | "ipath" | "ips" => Self::ADAPTER,
            _ => 0,
        });
        Self(devices.fold(0, |all, device| all | device))
    }

    pub(crate) fn has(self, device: u8) -> bool {
        self.0 & device != 0
    }
}

/// The adapter, library and settings that this process would use.
#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) api: Api,
    pub(crate) file: PathBuf,
    pub(crate) devices: Devices,
    /// Whether `file` is TrueScale's own library, and not PSM2 under either name.
    pub(crate) truescale: bool,
    adapter: String,
}

impl Site {
    pub(crate) fn survey(api: Api) -> Result<Self, SetupError> {
        let file = find_library(api.family().file_name());
        let truescale = api == Api::Psm && !file.as_deref().is_some_and(wraps_psm2);
        let adapter = find_adapter(truescale)?;
        let Some(file) = file else {
            let packages = match api {
                Api::Psm2 => "libpsm2-2 (Debian) or libpsm2 (Red Hat, SUSE)",
                Api::Psm => "libpsm-infinipath1 (Debian) or infinipath-psm (Red Hat, SUSE)",
            };
            return Err(SetupError::new(format!(
                "{} is not installed; install {packages}, or add its folder to LD_LIBRARY_PATH",
                api.family().file_name()
            )));
        };
        let list = env::var(if truescale { "PSM_DEVICES" } else { "PSM2_DEVICES" });
        let list = list.ok().filter(|list| !list.is_empty());
        let devices = Devices::parse(list.as_deref().unwrap_or("self,shm,hfi"));
        let site = Self { api, file, devices, truescale, adapter };
        site.check_environment()?;
        Ok(site)
    }

    pub(crate) fn describe(&self) -> String {
        format!("{} through {}", self.adapter, self.file.display())
    }

    /// Asked to leave the affinity alone, the library calls `setenv`, which races with other
    /// threads. So the variable has to be there from the start.
    fn check_environment(&self) -> Result<(), SetupError> {
        let is_set = |name| env::var_os(name).is_some();
        let no_affinity =
            if self.truescale { "IPATH_NO_CPUAFFINITY" } else { "HFI_NO_CPUAFFINITY" };
        let mut needs = Vec::new();
        if self.devices.has(Devices::ADAPTER) && !is_set(no_affinity) {
            needs.push(format!("{no_affinity}=1 (or it pins the process to one core)"));
        }
        if self.truescale && !is_set("IPATH_NO_BACKTRACE") {
            needs.push("IPATH_NO_BACKTRACE=1 (or it installs signal handlers)".into());
        }
        if needs.is_empty() {
            return Ok(());
        }
        let (api, needs) = (self.api, needs.join(" and "));
        Err(SetupError::new(format!("the {api} library needs the process started with {needs}")))
    }
}

fn find_adapter(truescale: bool) -> Result<String, SetupError> {
    let (network, stem, module, variable) = match truescale {
        true => ("TrueScale", "qib", "ib_qib", "IPATH_SYSFS_PATH"),
        false => ("Omni-Path", "hfi1_", "hfi1", "HFI_SYSFS_PATH"),
    };
    // The variable names unit 0, and the other units lie beside it.
    let first = env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    let first = first.unwrap_or_else(|| Path::new(ADAPTERS).join(format!("{stem}0")));
    let name = first.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let mut units = children(first.parent().unwrap_or(&first));
    units
        .retain(|unit| unit.file_name().is_some_and(|n| n.as_bytes().starts_with(stem.as_bytes())));
    if units.is_empty() {
        return Err(SetupError::new(format!(
            "there is no {network} adapter ({} does not exist); if one is fitted, load its driver \
             with `modprobe {module}`",
            first.display()
        )));
    }
    match units.iter().find(|unit| children(&unit.join("ports")).iter().any(|port| is_active(port)))
    {
        Some(unit) => Ok(unit.file_name().unwrap_or_default().to_string_lossy().into_owned()),
        None => Err(SetupError::new(format!(
            "no port of {} is active; check the cable and that a fabric manager runs",
            units[0].display()
        ))),
    }
}

fn is_active(port: &Path) -> bool {
    fs::read_to_string(port.join("state")).is_ok_and(|state| state.contains("ACTIVE"))
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths
}

/// Looks where the dynamic loader would, in its order.
fn find_library(name: &str) -> Option<PathBuf> {
    let chosen = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let chosen = env::split_paths(&chosen).filter(|folder| !folder.as_os_str().is_empty());
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached = cache.split(|byte| *byte == 0).map(|text| Path::new(OsStr::from_bytes(text)));
    let cached = cached.filter(|path| path.is_absolute() && path.ends_with(name));
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let usual = [multiarch.as_str(), "/usr/lib64", "/usr/lib"].map(|at| Path::new(at).join(name));
    let paths = chosen.map(|folder| folder.join(name)).chain(cached.map(Path::to_owned));
    paths.chain(usual).find(|path| path.is_file())
}

fn wraps_psm2(file: &Path) -> bool {
    let needed = Api::Psm2.family().file_name().as_bytes();
    fs::read(file).is_ok_and(|bytes| bytes.windows(needed.len()).any(|window| window == needed))
}

/// Whether this process can open the shared-memory file of endpoint `id`. The library aborts a
/// process that is called by a peer whose file it cannot open.
pub(crate) fn sees_segment(id: u64) -> bool {
    let stem = format!("psm2_shm.{}{id:016x}", rustix::process::getuid().as_raw());
    let is_segment = |name: &OsStr| name.as_bytes().starts_with(stem.as_bytes());
    children(Path::new("/dev/shm")).iter().any(|path| path.file_name().is_some_and(is_segment))
}

/// Differs between hosts, and not between containers on one.
pub(crate) fn host_id() -> Result<[u8; 16], SetupError> {
    let path = "/proc/sys/kernel/random/boot_id";
    let text = fs::read_to_string(path)
        .map_err(|error| SetupError::system(&format!("read {path}"), error))?;
    let digits = text.chars().filter_map(|digit| digit.to_digit(16));
    Ok(digits.fold(0u128, |id, digit| id << 4 | u128::from(digit)).to_be_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn device_lists_are_read_as_people_write_them() {
        let _watchdog = tagwire_testkit::watchdog();
        assert_eq!(Devices::parse("Self, SHM"), Devices(Devices::SELF | Devices::SHM));
        assert_eq!(Devices::parse("ipath,,junk"), Devices(Devices::ADAPTER));
    }
}
