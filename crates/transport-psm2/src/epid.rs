//! What Omni-Path's endpoint ids tell of whether two ends may connect.
//!
//! The library aborts the process on a connect to an id of a later format, or of another subnet. It
//! has no call that reads either, so this follows the layout in its `psm_ep.h`.

use tagwire_transport::SetupError;

use crate::greeting::Route;

/// Only ids of this format hold a subnet.
const WITH_SUBNET: u64 = 2;

/// Format 1 marks the id of an endpoint without an adapter as 0.
fn format(id: u64) -> u64 {
    (id & 7).max(1)
}

/// The low bits of the port's subnet prefix.
fn subnet(id: u64) -> u64 {
    id >> 48
}

/// Both ends come to the same answer.
pub(crate) fn check(ours: u64, theirs: u64, route: Route) -> Result<(), SetupError> {
    if format(ours) != format(theirs) {
        return Err(SetupError::new(format!(
            "this end's PSM2 library has addresses of format {} and the peer's of format {}; give \
             both the same PSM2_ADDR_FMT",
            format(ours),
            format(theirs)
        )));
    }
    if route == Route::Adapter && format(ours) == WITH_SUBNET && subnet(ours) != subnet(theirs) {
        return Err(SetupError::new(format!(
            "this end's adapter is on subnet {:#x} and the peer's on subnet {:#x}; choose ports of \
             one subnet with HFI_UNIT and HFI_PORT, or use another transport",
            subnet(ours),
            subnet(theirs)
        )));
    }
    Ok(())
}
