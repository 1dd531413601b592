//! Why a job is slow or stuck: what this machine offers, what each peer uses and what is waiting.
//!
//! [`Endpoint::report`](crate::Endpoint::report) has all that an endpoint knows, as text. With
//! `TAGWIRE_STALL_REPORT=30s`, any program prints it when a call has waited that long. Connections
//! that start and end are also `tracing` events.
//!
//! ```
//! use tagwire::{Endpoint, Tag};
//!
//! let mut endpoint = Endpoint::open()?;
//! endpoint.post_recv(Tag(7), vec![0u8; 16])?;
//! let stuck = endpoint.pending();
//! assert_eq!(stuck[0].to_string(), "Recv, any peer, tag 0x7, 16 bytes: waits for a matching message");
//! assert!(endpoint.report()?.contains("waits for a matching message"));
//! # Ok::<(), tagwire::Error>(())
//! ```

pub use tagwire_connect::Interface;
pub use tagwire_engine::{Pending, Traffic, Usage};
pub use tagwire_runtime::{Fallback, PeerInfo};

use crate::settings::{KEY, as_typed, variables};
use crate::{Builder, Error, ErrorKind, Result, TransportKind, TransportSet};

/// An environment variable and its present value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// The variable.
    pub name: &'static str,
    /// Its value, if it is set. A key is not shown.
    pub value: Option<String>,
    /// What is wrong with its value. No endpoint opens until that is mended.
    pub fault: Option<Error>,
    /// What holds if it is not set.
    pub default: &'static str,
    /// What it does.
    pub meaning: &'static str,
}

/// Every environment variable that tagwire reads.
pub fn settings() -> Vec<Setting> {
    Builder::new().settings()
}

/// A warning for each `TAGWIRE_*` variable that is not a setting, with the nearest real name. The
/// first endpoint of a process prints them to standard error.
pub fn unknown_settings() -> Vec<String> {
    crate::settings::unknown_variables(&Builder::new())
}

/// Describes what a transport would use on this machine, or says why it cannot be used and how to
/// fix that.
///
/// ```
/// # use tagwire::*;
/// use tagwire::diagnostics::{cross_memory_attach, probe, settings, unknown_settings};
///
/// println!("tcp: {}", probe(TransportKind::Tcp)?);
/// println!("direct copies: {:?}; misspelt: {:?}", cross_memory_attach(), unknown_settings());
/// assert!(settings().iter().any(|setting| setting.name == "TAGWIRE_BUDGET"));
/// # Ok::<(), Error>(())
/// ```
pub fn probe(transport: TransportKind) -> Result<String> {
    Builder::new().probe(transport)
}

/// The functions above know the default transports. These know the added ones too.
impl Builder {
    /// Every transport that this builder has, whether or not it is allowed or works here.
    pub fn known_transports(&self) -> TransportSet {
        self.drivers().iter().map(|driver| driver.kind).collect()
    }

    /// Like [`probe`], with this builder's transports and settings.
    pub fn probe(&self, transport: TransportKind) -> Result<String> {
        let mut config = self.with_environment()?.config();
        config.drivers = Some(self.drivers());
        tagwire_runtime::probe(transport, &config)
            .map_err(|why| Error::new(ErrorKind::Unavailable, why))
    }

    /// Like [`settings`], with the variables of this builder's transports.
    pub fn settings(&self) -> Vec<Setting> {
        let settings = variables(self).into_iter().map(|it| Setting {
            name: it.name,
            value: as_typed(it.name)
                .map(|value| if it.name == KEY { "(hidden)".into() } else { value }),
            fault: it.apply_to(&mut self.clone()).err(),
            default: it.default,
            meaning: it.meaning,
        });
        settings.collect()
    }
}

/// This host's IP addresses, with those that peers are told first.
pub fn interfaces() -> Result<Vec<Interface>> {
    Ok(tagwire_connect::list_interfaces(&Builder::new().with_environment()?.config().connect)?)
}

/// Whether shm can copy straight between two processes here. Without that, large messages are
/// copied through shared memory.
#[doc(alias = "CMA")]
pub fn cross_memory_attach() -> Result<()> {
    tagwire_runtime::check_cross_memory_attach()
        .map_err(|why| Error::new(ErrorKind::Unavailable, why))
}
