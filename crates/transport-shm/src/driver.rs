//! The transport's descriptor.

use rustix::io::Errno;
use rustix::process::{PTracer, set_ptracer};
use tagwire_transport::{
    Driver, DriverInfo, Format, Locality, Poller, Settings, SetupError, Variable, Watcher,
};

use crate::{CmaMode, Config, Shm};

const CMA: Variable = Variable {
    name: "TAGWIRE_CROSS_MEMORY_ATTACH",
    format: Format::Mode,
    default: "auto",
    meaning: "when shm copies straight between processes: auto, always or never",
};

const ALLOW_PTRACE: Variable = Variable {
    name: "TAGWIRE_ALLOW_PTRACE",
    format: Format::Switch,
    default: "off",
    meaning: "let this user's processes attach to this one, which shm's direct copies need under Yama",
};

impl Driver for Config {
    type Transport = Shm;
    const VARIABLES: &'static [Variable] = &[CMA, ALLOW_PTRACE];

    fn info(&self) -> DriverInfo {
        DriverInfo { name: "shm", wire_id: 0, rank: 100, locality: Locality::Host }
    }

    fn probe(&self, settings: &Settings) -> Result<String, SetupError> {
        let poller = Poller::new().map_err(|error| SetupError::system("make a poller", error))?;
        self.open(poller.watcher(0), settings)?;
        Ok("between processes of one user on this host".into())
    }

    fn open(&self, watcher: Watcher, settings: &Settings) -> Result<Shm, SetupError> {
        if settings.get(&ALLOW_PTRACE) == Some(true) {
            allow_ptrace()?;
        }
        let config = match settings.get::<String>(&CMA).as_deref() {
            Some("always") => self.clone().cma_mode(CmaMode::Always),
            Some(mode) => self.clone().cross_memory_attach(mode != "never"),
            None => self.clone(),
        };
        Shm::new(watcher, config)
    }
}

/// Lifts Yama's scope 1 for this process. Yama remembers only one tracer, and peers are many.
fn allow_ptrace() -> Result<(), SetupError> {
    match set_ptracer(PTracer::Any) {
        // A kernel without Yama has nothing to lift.
        Ok(()) | Err(Errno::INVAL) => Ok(()),
        Err(error) => Err(SetupError::system("apply TAGWIRE_ALLOW_PTRACE", error)),
    }
}
