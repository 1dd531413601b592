//! Which transports this machine and this build can use.

use tagwire_connect::TransportKind;
use tagwire_transport::{Poller, SetupError};
use tagwire_transport_psm2::Api;
use tagwire_transport_shm::Shm;

use crate::Config;

#[cfg(not(feature = "verbs"))]
pub(crate) fn no_verbs() -> SetupError {
    SetupError::new("this build has no verbs; build tagwire with its cargo feature `verbs`")
}

/// Describes what `kind` would use here, or says what is missing and how to fix it.
pub fn probe(kind: TransportKind, config: &Config) -> Result<String, SetupError> {
    match kind {
        TransportKind::Shm => {
            let poller =
                Poller::new().map_err(|error| SetupError::system("make a poller", error))?;
            Shm::new(poller.watcher(0), shm_config(config))?;
            Ok("between processes of one user on this host".into())
        }
        TransportKind::Psm2 => tagwire_transport_psm2::probe(Api::Psm2),
        TransportKind::Psm => tagwire_transport_psm2::probe(Api::Psm),
        #[cfg(feature = "verbs")]
        TransportKind::Verbs => tagwire_transport_verbs::probe(&config.verbs),
        #[cfg(not(feature = "verbs"))]
        TransportKind::Verbs => Err(no_verbs()),
        TransportKind::Tcp => Ok("IPv4 and IPv6 sockets".into()),
        _ => Ok("from an endpoint to itself".into()),
    }
}

/// Whether shm can copy straight between two processes here, and if not, why.
pub fn check_cross_memory_attach() -> Result<(), SetupError> {
    tagwire_transport_shm::check_cross_memory_attach()
}

pub(crate) fn shm_config(config: &Config) -> tagwire_transport_shm::Config {
    let shm =
        tagwire_transport_shm::Config::default().cross_memory_attach(config.cross_memory_attach);
    if config.always_attach { shm.always_offer() } else { shm }
}
