//! The leases of the controller manager and the scheduler.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1 as coordination;
use kadm_cluster::Api;
use kadm_config::{Component, ControlPlane};
use kadm_plan::{Locator, Patch, cri::Container};
use serde_json::json;

use crate::shared::Shared;

/// How often a leader renews.
const RENEWAL: Duration = Duration::from_secs(2);
const FRESH: Duration = Duration::from_secs(4);

pub struct Lease {
    holder: String,
    pub acquired: Timestamp,
    pub renewed: Timestamp,
    version: Option<String>,
}

impl Lease {
    pub fn is_fresh(&self) -> bool {
        self.renewed + FRESH > kadm_host::now()
    }
}

fn locator(component: Component) -> Locator {
    Locator::system::<coordination::Lease>(component)
}

/// The lease, if anyone holds it.
pub async fn read(api: &Api, component: Component) -> Result<Option<Lease>, String> {
    let found = api.get::<coordination::Lease>(&locator(component)).await.map_err(|error| error.to_string())?;
    Ok(found.and_then(|lease| {
        let (spec, version) = (lease.spec?, lease.metadata.resource_version);
        Some(Lease {
            holder: spec.holder_identity.filter(|it| !it.is_empty())?,
            acquired: spec.acquire_time?.0,
            renewed: spec.renew_time?.0,
            version,
        })
    }))
}

/// Tells whether some control-plane node's copy of a component is at work.
#[derive(Default)]
pub struct Leader {
    seen: Option<Instant>,
}

impl Leader {
    pub async fn is_at_work(&mut self, shared: &Shared, control_plane: &ControlPlane, component: Component) -> bool {
        if self.seen.is_none_or(|seen| seen.elapsed() >= RENEWAL)
            && let Ok(api) = shared.api(control_plane)
            && let Ok(Some(lease)) = read(&api, component).await
            && is_about(kadm_host::now(), lease.renewed)
        {
            self.seen = Some(Instant::now());
        }
        // A busy machine is late with an answer now and then.
        self.seen.is_some_and(|seen| seen.elapsed() < RENEWAL + FRESH)
    }
}

/// A clock that is behind after a boot puts a dead leader's last renewal in the future.
fn is_about(now: Timestamp, renewed: Timestamp) -> bool {
    now.duration_since(renewed).unsigned_abs() < FRESH
}

/// Frees a lease whose holder has died on this node, which would otherwise pause the component for 15 seconds.
pub struct Leases {
    component: Component,
    running: Vec<String>,
    /// When to look next. It is set at the start, for a holder that a power cut ended.
    due: Option<Instant>,
}

impl Leases {
    pub fn new(component: Component) -> Self {
        Self { component, running: Vec::new(), due: Some(Instant::now()) }
    }

    pub async fn release_if_orphaned(
        &mut self,
        shared: &Shared,
        control_plane: &ControlPlane,
        containers: &[Container],
    ) {
        let running: Vec<_> =
            containers.iter().filter(|found| found.is_running()).map(|found| found.id.clone()).collect();
        if self.running.iter().any(|id| !running.contains(id)) {
            self.due = Some(Instant::now());
        }
        self.running = running;
        if self.due.is_some_and(|due| due <= Instant::now()) {
            self.due = self.release(shared, control_plane).await.err().map(|error| {
                tracing::debug!("{}: cannot check the lease: {error}", self.component);
                Instant::now() + Duration::from_secs(2)
            });
        }
    }

    async fn release(&self, shared: &Shared, control_plane: &ControlPlane) -> Result<(), String> {
        let api = shared.api(control_plane).map_err(|error| error.0.message)?;
        let Some(lease) = read(&api, self.component).await? else { return Ok(()) };
        // A holder is named `HOST_UUID`. Only a host name that is also the node's name is sure to be this machine's
        // alone.
        let is_ours = lease
            .holder
            .rsplit_once('_')
            .is_some_and(|(host, _)| host.eq_ignore_ascii_case(control_plane.node.name.as_str()))
            && kadm_host::facts::host_name().eq_ignore_ascii_case(control_plane.node.name.as_str());
        // The runtime is asked after the lease was read. The holder must have started before it took the lease.
        let containers = shared.runtime.control_plane().await.map_err(|error| error.to_string())?;
        let may_live = containers
            .iter()
            .any(|found| found.component == self.component && found.is_running() && found.created <= lease.acquired);
        if is_ours && !may_live {
            let patch = json!({"metadata": {"resourceVersion": lease.version}, "spec": {"holderIdentity": "", "leaseDurationSeconds": 1}});
            api.patch(&locator(self.component), Patch::Merge, &patch).await.map_err(|error| error.to_string())?;
            tracing::info!("{}: released the lease of a leader that has exited", self.component);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_far_from_now_on_either_side_shows_no_leader() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!([0, 97, 101, 200].map(|renewed| is_about(at(100), at(renewed))), [false, true, true, false]);
    }
}
