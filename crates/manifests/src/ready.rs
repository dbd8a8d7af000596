//! The wait for the control plane.

use std::time::Duration;

use kadm_config::{Component, ControlPlane, release::Gate};
use kadm_plan::{Check, Disk, Error, Kind, Observed, Plan, Progress, Result, Step, Wait, cri::Hosting, plan};
use kadm_state::{NodeSpec, known_good::KnownGood, manifest};

use crate::kubelet;

/// How long a shared endpoint may turn connections away once this node's own API server is ready.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(4);

/// Waits for the kubelet and for the pods that are on the disk, and stops early on a sure failure.
pub fn ready(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(control_plane) = spec.control_plane() else { return Ok(Plan::default()) };
    let pods =
        Component::ALL.into_iter().filter_map(|it| manifest::of(seen, it).transpose()).collect::<Result<Vec<_>>>()?;
    let mut detector = kubelet::detector(seen)?;
    detector.since =
        pods.iter().filter_map(|pod| seen.changed(pod.component().manifest_path())).fold(detector.since, Ord::max);
    detector.expected = pods.iter().map(|pod| (Hosting::Static, pod.clone())).collect();
    // A static API server is asked directly, so that a standby cannot answer for a broken one.
    let own = pods.iter().find(|pod| pod.component() == Component::ApiServer);
    if own.is_none() && spec.join().is_some() && !spec.keeps_edits(seen) {
        detector.expected.extend(KnownGood::load(seen, Component::ApiServer)?.map(|good| (Hosting::Standby, good.pod)));
    }
    let mut servers = vec![(
        Component::ApiServer,
        own.map_or_else(|| control_plane.local_endpoint().url(), |pod| pod.health_server()),
    )];
    if control_plane.cluster.gate(Gate::WaitForAllControlPlaneComponents) {
        let elected =
            pods.iter().filter(|pod| matches!(pod.component(), Component::ControllerManager | Component::Scheduler));
        servers.extend(elected.map(|pod| (pod.component(), pod.health_server())));
    }
    let wait = |(component, server): (Component, String)| {
        let is_healthy = move |seen: &Observed| Ok(Progress::of(seen.health_at(component, &server, Check::Thorough)));
        Wait::new(component.name(), spec.limit(), is_healthy).guarded(&detector)
    };
    let servers: Plan = servers.into_iter().map(wait).collect();
    // A joiner has come through the endpoint, and after a restore it may not lead here yet.
    Ok(plan![
        kubelet::healthy(spec, &detector)?,
        servers,
        Step::Release,
        spec.is_new().then(|| endpoint(spec, control_plane))
    ])
}

fn endpoint(spec: &NodeSpec, control_plane: &ControlPlane) -> Plan {
    let (endpoint, own, waits_out) = (control_plane.cluster_endpoint(), control_plane.api, spec.waits_for_endpoint);
    if endpoint == control_plane.local_endpoint() {
        return Plan::default();
    }
    let (subject, limit) = (format!("controlPlaneEndpoint {endpoint}"), spec.limit());
    let until = move |seen: &Observed, is_strict: bool| {
        // A balancer that takes the connection but does not route it yet is making progress.
        let reached = seen.reach(endpoint.clone());
        let is_late = reached.is_err() && seen.waited >= ENDPOINT_TIMEOUT;
        let Err(error) = reached.and_then(|()| seen.health_at(Component::ApiServer, endpoint.url(), Check::Quick))
        else {
            return Ok(Progress::Done);
        };
        if !is_strict || !(is_late || error.0.is_untrusted) {
            return Ok(Progress::Pending(error.0.message));
        }
        let message =
            format!("the API server is ready, but not at controlPlaneEndpoint {endpoint}: {}", error.0.message);
        Err(Error::new(Kind::Cluster, message)
            .remedy(format!("point that endpoint at {own}, or correct it, then run the same command again")))
    };
    let lenient = until.clone();
    let strict = Wait::new(&subject, if waits_out { limit.min(2 * ENDPOINT_TIMEOUT) } else { limit }, move |seen| {
        until(seen, true)
    });
    if waits_out {
        plan![Step::optional(strict), Wait::new(subject, limit, move |seen| lenient(seen, false))]
    } else {
        strict.into()
    }
}
