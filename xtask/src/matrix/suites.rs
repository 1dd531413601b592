//! The rows of the matrix: which tests run on which transport.

use super::ucx::UcxPath;
use crate::artifacts::Artifact;

/// A transport, or two together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transport {
    Shm,
    Tcp,
    /// Shared memory between two ranks, and TCP to the others.
    Mix,
    Psm2,
    Psm,
    Extoll,
    Verbs,
    Ucx,
}

impl Transport {
    pub(super) const ALL: [Self; 8] = [
        Self::Shm,
        Self::Tcp,
        Self::Mix,
        Self::Psm2,
        Self::Psm,
        Self::Extoll,
        Self::Verbs,
        Self::Ucx,
    ];

    /// As `TAGWIRE_TEST_LANES` spells it.
    pub(super) fn name(self) -> &'static str {
        ["shm", "tcp", "mix", "psm2", "psm", "extoll", "verbs", "ucx"][self as usize]
    }
}

/// Where a suite can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// Only in the transport's rig: it breaks the network, or relies on the rig's devices.
    Rig,
    /// On an adapter too.
    OneHost,
    /// Between two hosts too.
    TwoHosts,
    /// Only on this path of UCX.
    On(UcxPath),
}

#[derive(Debug)]
pub(super) struct Suite {
    pub(super) transport: Transport,
    pub(super) name: &'static str,
    /// The crate's folder and the test target.
    pub(super) binary: (&'static str, &'static str),
    /// For the test harness.
    pub(super) arguments: &'static str,
    pub(super) reach: Reach,
}

impl Suite {
    /// The others take minutes in the guest, psm shares its code with psm2, and UCX's paths share ours.
    pub(super) fn is_for_ci(&self) -> bool {
        if let Reach::On(path) = self.reach {
            return path == UcxPath::Shm || (path, self.binary) == (UcxPath::Tcp, UCX);
        }
        self.arguments != THOUSAND
            && (self.binary != FAULTS || self.transport == Transport::Psm2)
            && (self.binary, self.transport) != (MESSAGING, Transport::Psm)
    }
}

const fn suite(
    transport: Transport,
    name: &'static str,
    binary: (&'static str, &'static str),
    arguments: &'static str,
    reach: Reach,
) -> Suite {
    Suite { transport, name, binary, arguments, reach }
}

const EXTOLL: (&str, &str) = ("transport-extoll", "extoll");
const FAULTS: (&str, &str) = ("conformance", "faults");
const MESSAGING: (&str, &str) = ("conformance", "messaging");
const NETWORKS: (&str, &str) = ("conformance", "networks");
const PSM: (&str, &str) = ("transport-psm2", "conformance");
const UCX: (&str, &str) = ("transport-ucx", "ucx");
const VERBS: (&str, &str) = ("transport-verbs", "device");

/// These assert that an idle endpoint never wakes, but the PSM libraries and librma have to be polled.
const NAPS: &str = "--skip a_waiting_future_is_not_polled --skip idle_threads_sleep";

/// A scenario says so if it does not fit. Among the hazards is a transfer beyond 4 GiB already.
const SCENARIOS: &str = "--nocapture --skip lengths_beyond_31_and_32_bits";

/// The long form of one of the tests of registrations.
const THOUSAND: &str = "--ignored --nocapture a_thousand_times";

/// UCX itself does not survive a process that has run out of descriptors; see docs/ucx.md.
const UCX_SCENARIOS: &str =
    "--nocapture --skip lengths_beyond_31_and_32_bits --skip the_descriptor_limit_is_named";

/// Nor does it free a closed link's queue pair on the guest's Soft-RoCE.
const UCX_GUEST_SCENARIOS: &str = "--nocapture --skip lengths_beyond_31_and_32_bits \
    --skip the_descriptor_limit_is_named --skip thousands_of_visits_leave_nothing";

#[rustfmt::skip]
pub(super) const SUITES: &[Suite] = {
    use {Reach::*, Transport::*};
    &[
        suite(Shm, "transport", ("transport-shm", "conformance"), "", OneHost),
        suite(Shm, "messaging", MESSAGING, "", OneHost),
        suite(Tcp, "transport", ("transport-tcp", "conformance"), "", OneHost),
        suite(Tcp, "messaging", MESSAGING, "", TwoHosts),
        suite(Mix, "messaging", MESSAGING, "", OneHost),
        suite(Psm2, "headers", ("psm2-sys", "lib"), "--ignored", Rig),
        suite(Psm2, "loading", ("psm2-sys", "load"), "--ignored", Rig),
        suite(Psm2, "transport", PSM, "--ignored psm2", OneHost),
        suite(Psm2, "adapter rules", ("transport-psm2", "lib"), "--ignored", Rig),
        suite(Psm2, "hazards", ("transport-psm2", "hazards"), "--ignored", Rig),
        suite(Psm2, "messaging", MESSAGING, NAPS, TwoHosts),
        suite(Psm2, "selection", NETWORKS, "--ignored psm::", Rig),
        suite(Psm2, "fault scenarios", FAULTS, SCENARIOS, Rig),
        suite(Psm, "transport", PSM, "--ignored psm::", OneHost),
        suite(Psm, "messaging", MESSAGING, NAPS, TwoHosts),
        suite(Psm, "fault scenarios", FAULTS, SCENARIOS, Rig),
        suite(Extoll, "transport", EXTOLL, "--ignored conformance::", OneHost),
        suite(Extoll, "hazards", EXTOLL, "--ignored hazards::", Rig),
        suite(Extoll, "messaging", MESSAGING, NAPS, TwoHosts),
        suite(Extoll, "fault scenarios", FAULTS, SCENARIOS, Rig),
        suite(Verbs, "transport", VERBS, "--ignored conformance::", OneHost),
        suite(Verbs, "device", VERBS, "--include-ignored --skip conformance:: --skip network::", OneHost),
        suite(Verbs, "bad network", VERBS, "--ignored network::", Rig),
        suite(Verbs, "messaging", MESSAGING, "", TwoHosts),
        suite(Verbs, "fault scenarios", FAULTS, SCENARIOS, Rig),
        suite(Verbs, "selection, outages", NETWORKS, "--ignored verbs::", Rig),
        suite(Verbs, "registrations", NETWORKS, "--ignored registration:: --skip a_thousand_times", Rig),
        suite(Verbs, "1,000 large sends", NETWORKS, THOUSAND, Rig),
        suite(Ucx, "headers", ("transport-ucx", "lib"), "--ignored", On(UcxPath::Shm)),
        suite(Ucx, "transport", UCX, "--ignored", On(UcxPath::Shm)),
        suite(Ucx, "messaging", MESSAGING, "", On(UcxPath::Shm)),
        suite(Ucx, "selection", NETWORKS, "--ignored ucx::here::", On(UcxPath::Shm)),
        suite(Ucx, "fault scenarios", FAULTS, UCX_SCENARIOS, On(UcxPath::Shm)),
        suite(Ucx, "transport", UCX, "--ignored --skip the_pull_of_memory", On(UcxPath::Tcp)),
        suite(Ucx, "messaging", MESSAGING, "", On(UcxPath::Tcp)),
        suite(Ucx, "fault scenarios", FAULTS, UCX_SCENARIOS, On(UcxPath::Tcp)),
        suite(Ucx, "transport", UCX, "--ignored", On(UcxPath::SoftRoce)),
        suite(Ucx, "messaging", MESSAGING, "", On(UcxPath::SoftRoce)),
        suite(Ucx, "selection", NETWORKS, "--ignored ucx::guest::", On(UcxPath::SoftRoce)),
        suite(Ucx, "fault scenarios", FAULTS, UCX_GUEST_SCENARIOS, On(UcxPath::SoftRoce)),
    ]
};

/// Whether the matrix runs this binary of the default build just as `cargo test` would.
pub(crate) fn covers(binary: &Artifact) -> bool {
    let is_local = |suite: &&Suite| matches!(suite.transport, Transport::Shm | Transport::Tcp);
    let mut whole = SUITES.iter().filter(is_local).filter(|suite| suite.arguments.is_empty());
    whole.any(|suite| binary.is(suite.binary.0, suite.binary.1))
}
