//! When a standby is wanted. Everything here is a pure function of what was observed.

use std::time::Duration;

/// A new primary must be healthy for this long before the standby leaves.
pub const SETTLE: Duration = Duration::from_secs(5);
/// A running primary may fail its checks for this long before it counts as dead.
const UNWELL_TOLERANCE: Duration = Duration::from_secs(3);
/// A missing controller manager or scheduler fails no request, and the kubelet usually has it back within this time.
const ELECTED_TOLERANCE: Duration = Duration::from_secs(8);
/// A control-plane node that joins or boots is busy, and its first controller manager and scheduler can take this long
/// to come.
const FIRST_ELECTED_TOLERANCE: Duration = Duration::from_secs(60);
/// At boot the kubelet starts a static primary by itself, and a standby would only take half of its CPU.
const STATIC_BOOT_TOLERANCE: Duration = Duration::from_secs(30);
/// By then the kubelet has given a primary up, if it is more than slow.
const SLOW_TOLERANCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primary {
    Healthy,
    /// Its hook has called, and it still runs.
    Leaving,
    /// It runs, and fails its checks.
    Unwell,
    Absent,
}

#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub is_api_server: bool,
    pub primary: Primary,
    /// How long the primary has been healthy, or how long it has not.
    pub lasted: Duration,
    pub held: bool,
    pub standby_started: bool,
    pub standby_ready: bool,
    /// How long an API server has been serving on this node.
    pub api_served: Option<Duration>,
    /// Whether a static primary is still on its way up for the first time since the agent started.
    pub static_boot: bool,
    /// Whether a primary has been healthy since the agent started.
    pub was_ever_healthy: bool,
    /// Whether the machine is starved, and the primary is at work or is the kubelet's to start.
    pub is_slow: bool,
}

pub fn wants_standby(seen: Observation) -> bool {
    match seen.primary {
        _ if seen.held => true,
        Primary::Leaving => true,
        // A standby that is not ready protects nobody, and a healthy primary should not wait for it.
        Primary::Healthy => seen.standby_started && seen.standby_ready && seen.lasted < SETTLE,
        Primary::Unwell | Primary::Absent if seen.standby_started => true,
        // A second copy would take half of what little the first one gets.
        _ if seen.is_slow => seen.lasted >= SLOW_TOLERANCE,
        _ if seen.static_boot => seen.lasted >= STATIC_BOOT_TOLERANCE,
        Primary::Absent if seen.is_api_server => true,
        Primary::Unwell if seen.is_api_server => seen.lasted >= UNWELL_TOLERANCE,
        // Started before the API, they would back off for up to a minute.
        Primary::Unwell | Primary::Absent => {
            seen.api_served.is_some_and(|served| served.min(seen.lasted) >= ELECTED_TOLERANCE)
        }
    }
}

/// Whether a wanted standby can be done without while another control-plane node leads. It would only slow the first
/// primary down.
pub fn a_leader_would_do(seen: Observation) -> bool {
    let is_awaited = matches!(seen.primary, Primary::Absent | Primary::Unwell) && !seen.was_ever_healthy;
    let is_early = seen.api_served.is_some_and(|served| served < FIRST_ELECTED_TOLERANCE);
    is_awaited && is_early && !seen.is_api_server && !seen.held && !seen.standby_started
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_REST: Observation = Observation {
        is_api_server: true,
        primary: Primary::Healthy,
        lasted: Duration::from_secs(600),
        held: false,
        standby_started: false,
        standby_ready: false,
        api_served: Some(Duration::from_secs(600)),
        static_boot: false,
        was_ever_healthy: true,
        is_slow: false,
    };
    const JUST_NOW: Observation = Observation { lasted: Duration::ZERO, ..AT_REST };

    #[test]
    fn nothing_stands_by_at_rest() {
        assert!(!wants_standby(AT_REST));
        assert!(!wants_standby(Observation { primary: Primary::Unwell, ..JUST_NOW }));
    }

    #[test]
    fn slow_is_not_dead() {
        let unwell = Observation { primary: Primary::Unwell, lasted: 2 * STATIC_BOOT_TOLERANCE, ..AT_REST };
        assert!(wants_standby(unwell) && !wants_standby(Observation { is_slow: true, ..unwell }));
        assert!(wants_standby(Observation { is_slow: true, primary: Primary::Leaving, ..unwell }));
        assert!(wants_standby(Observation { is_slow: true, lasted: SLOW_TOLERANCE, ..unwell }));
    }

    #[test]
    fn a_leaving_or_dead_api_server_is_covered_at_once() {
        for primary in [Primary::Leaving, Primary::Absent] {
            assert!(wants_standby(Observation { primary, api_served: None, ..JUST_NOW }));
        }
    }

    #[test]
    fn the_standby_stays_until_the_next_primary_has_settled() {
        let serving = Observation { standby_started: true, standby_ready: true, ..AT_REST };
        assert!(wants_standby(Observation { primary: Primary::Unwell, ..serving }));
        assert!(wants_standby(Observation { lasted: Duration::ZERO, ..serving }));
        assert!(wants_standby(Observation { held: true, ..serving }));
        assert!(!wants_standby(serving));
    }

    #[test]
    fn elected_components_wait_for_the_api_and_static_pods_for_the_kubelet() {
        let gone = Observation { is_api_server: false, primary: Primary::Absent, ..AT_REST };
        assert!(wants_standby(gone));
        assert!(!wants_standby(Observation { api_served: None, ..gone }));
        assert!(!wants_standby(Observation { primary: Primary::Absent, static_boot: true, ..JUST_NOW }));
        assert!(wants_standby(Observation { primary: Primary::Absent, static_boot: true, ..AT_REST }));
    }

    #[test]
    fn only_a_first_elected_primary_is_left_to_another_control_plane_leader_and_not_for_long() {
        let awaited = Observation {
            is_api_server: false,
            primary: Primary::Absent,
            api_served: Some(ELECTED_TOLERANCE),
            was_ever_healthy: false,
            ..AT_REST
        };
        assert!(wants_standby(awaited) && a_leader_would_do(awaited));
        for needed in [
            Observation { is_api_server: true, ..awaited },
            Observation { was_ever_healthy: true, ..awaited },
            Observation { primary: Primary::Leaving, ..awaited },
            Observation { held: true, ..awaited },
            Observation { standby_started: true, ..awaited },
            Observation { api_served: Some(FIRST_ELECTED_TOLERANCE), ..awaited },
        ] {
            assert!(wants_standby(needed) && !a_leader_would_do(needed), "{needed:?}");
        }
    }
}
