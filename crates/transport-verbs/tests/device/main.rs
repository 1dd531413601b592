//! Tests that need an RDMA device. Run them with `--ignored --test-threads=1`, on a host with an
//! adapter or in `testing/rigs/softroce-vm`. Those in `network` break the network, and so need
//! the rig.

mod adapters;
mod behaviour;
mod conformance;
mod faults;
mod network;
#[allow(unsafe_code)]
mod raw;
mod registration;
mod support;
#[allow(unsafe_code)]
mod wrapped;

use tagwire_transport::Poller;
use tagwire_transport_verbs::{Config, Verbs, probe};

#[test]
fn a_missing_device_is_named() {
    let _watchdog = tagwire_testkit::watchdog();
    let config = Config::new().device("absent0");
    let error = Verbs::new(Poller::new().unwrap().watcher(0), config.clone()).unwrap_err();
    assert_eq!(probe(&config), Err(error.clone()));
    let text = error.to_string();
    assert!(text.contains("absent0") || text.contains("RDMA device"), "{text}");
}
