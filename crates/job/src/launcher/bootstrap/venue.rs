//! Where the ranks find rank 0, as the variables say.

use std::num::NonZeroU16;

use tagwire::{Address, AddressError, Result};

use crate::launcher::{invalid, required, variable};

#[derive(Debug)]
pub(super) struct Venue {
    /// Without brackets.
    pub(super) host: String,
    pub(super) port: u16,
    /// `torchrun` has the port, and its store tells the real one.
    pub(super) is_store: bool,
    /// Every rank is on this host.
    pub(super) is_local: bool,
}

impl Venue {
    pub(super) fn from_environment(size: usize) -> Result<Self> {
        let text: String = required("MASTER_ADDR", "the name or IP address of rank 0's host")?;
        let (host, included) =
            split(&text).map_err(|it| invalid(format!("MASTER_ADDR={text}: {it}")))?;
        let read = |name| required::<NonZeroU16>(name, "a free port on rank 0's host, up to 65535");
        let is_chosen = variable("TAGWIRE_JOB_PORT").is_some();
        let port = match included {
            _ if is_chosen => read("TAGWIRE_JOB_PORT")?,
            Some(port) if variable("MASTER_PORT").is_none() || read("MASTER_PORT")? == port => port,
            Some(_) => {
                let text = format!("MASTER_ADDR={text} and MASTER_PORT name two ports; give one");
                return Err(invalid(text));
            }
            None => read("MASTER_PORT")?,
        };
        let has_store = variable("TORCHELASTIC_USE_AGENT_STORE");
        let is_store = !is_chosen && has_store.is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let is_local = is_store && variable("LOCAL_WORLD_SIZE") == Some(size.to_string());
        Ok(Self { host: host.into(), port: port.get(), is_store, is_local })
    }

    /// Where rank 0 listens.
    pub(super) fn listening_address(&self) -> Result<Address> {
        let port = if self.is_store { 0 } else { self.port };
        // The name may be that of a proxy or, on this host alone, of loopback. So listen everywhere,
        // unless the job is plainly a local one.
        let is_loopback = self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let otherwise = if self.is_local { "127.0.0.1" } else { "*" };
        Ok(service(if is_loopback { &self.host } else { otherwise }, port)?)
    }
}

pub(super) fn service(host: &str, port: u16) -> Result<Address, AddressError> {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }.parse()
}

/// The host, and the port if there is one.
fn split(text: &str) -> Result<(&str, Option<NonZeroU16>), AddressError> {
    let is_url = text.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("tcp://"));
    let text = if is_url { text[6..].trim_end_matches('/') } else { text };
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            (host, Some(port.parse().map_err(|_| AddressError::Port(port.into()))?))
        }
        _ => (text, None),
    };
    let host = host.trim_matches(['[', ']']);
    service(host, 1).map(|_| (host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_master_address_is_read_as_people_write_it() {
        let _watchdog = tagwire_testkit::watchdog();
        for (text, host, port) in [
            ("Node1", "Node1", 0),
            ("node1:29500", "node1", 29500),
            ("TCP://10.0.0.1:7/", "10.0.0.1", 7),
            ("::1", "::1", 0),
            ("[::1]", "::1", 0),
            ("[fd00::1]:7", "fd00::1", 7),
            ("fe80::1%lo", "fe80::1%lo", 0),
        ] {
            assert_eq!(split(text), Ok((host, NonZeroU16::new(port))));
        }
        for bad in ["node1:", "node1:0", "node[1-4]", "a b", "http://node1", "10.0.1", "éééé"] {
            assert!(split(bad).is_err(), "{bad}");
        }
    }
}
