//! The agent's own EndpointSlice. A stopping API server empties the stock one, which would cut every pod off.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kadm_config::ControlPlane;
use kadm_plan::{Locator, Metadata, Patch, Result, Selection};
use serde_json::json;

use crate::shared::Shared;

const MANAGER: (&str, &str) = ("endpointslice.kubernetes.io/managed-by", "kadm-agent");
const EXPIRES: &str = "kadm/expires";
const REFRESH: Duration = Duration::from_secs(10);
const LIFETIME: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);
/// A primary that keeps no endpoints, by its flags, never lists itself.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(20);

fn locator(name: &str) -> Locator {
    Selection::of::<EndpointSlice>().within("default").named(name)
}

fn own_name(control_plane: &ControlPlane) -> String {
    let name: String = format!("kadm-{}", control_plane.node.name).chars().take(253).collect();
    name.trim_end_matches(['-', '.']).into()
}

pub struct Slice {
    /// It starts true, since an earlier agent may have left one.
    may_exist: bool,
    kept: Option<Instant>,
    next_write: Instant,
    next_try: Instant,
    unneeded_since: Option<Instant>,
}

impl Default for Slice {
    fn default() -> Self {
        Self { may_exist: true, kept: None, next_write: Instant::now(), next_try: Instant::now(), unneeded_since: None }
    }
}

impl Slice {
    pub fn is_listed(&self) -> bool {
        self.kept.is_some()
    }

    /// Makes the slice, or puts its expiry off.
    pub async fn keep(&mut self, shared: &Shared, control_plane: &ControlPlane) {
        self.unneeded_since = None;
        if self.kept.is_some_and(|at| at.elapsed() < REFRESH) || Instant::now() < self.next_write {
            return;
        }
        let name = own_name(control_plane);
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/service-name": "kubernetes", MANAGER.0: MANAGER.1},
                "annotations": {EXPIRES: kadm_host::now() + LIFETIME},
            },
            "addressType": if control_plane.api.is_ipv4() { "IPv4" } else { "IPv6" },
            "endpoints": [{"addresses": [control_plane.api.ip()], "conditions": {"ready": true}}],
            "ports": [{"name": "https", "port": control_plane.api.port(), "protocol": "TCP"}],
        });
        let applied =
            async { Result::Ok(shared.api(control_plane)?.patch(&locator(&name), Patch::Apply, &slice).await?) };
        (self.may_exist, self.next_write) = (true, Instant::now() + RETRY);
        match applied.await {
            Ok(_) => self.kept = Some(Instant::now()),
            Err(error) => tracing::warn!("cannot list this control-plane node in the kubernetes Service: {error}"),
        }
    }

    /// Removes the slice, once the primary has listed itself again.
    pub async fn withdraw(&mut self, shared: &Shared, control_plane: &ControlPlane) {
        self.kept = None;
        if !self.may_exist || Instant::now() < self.next_try {
            return;
        }
        self.next_try = Instant::now() + RETRY;
        let overdue = self.unneeded_since.get_or_insert_with(Instant::now).elapsed() > WITHDRAWAL_TIMEOUT;
        let withdrawn = async {
            let api = shared.api(control_plane)?;
            let stock = api.get(&locator("kubernetes")).await?.unwrap_or_default();
            let listed = kadm_discovery::directory::serving(&stock).iter().any(|it| it.ip() == control_plane.api.ip());
            if listed || overdue {
                api.delete(&locator(&own_name(control_plane)), None).await?;
            }
            Result::Ok(listed || overdue)
        };
        match withdrawn.await {
            Ok(done) => self.may_exist = !done,
            Err(_) => self.next_try += REFRESH,
        }
    }
}

/// Deletes the slices of control-plane nodes that died with their failover proxy open.
pub async fn sweep(shared: &Shared, control_plane: &ControlPlane) {
    let list = locator("").all.labelled(format!("{}={}", MANAGER.0, MANAGER.1));
    loop {
        tokio::time::sleep(LIFETIME).await;
        let Ok(api) = shared.api(control_plane) else { continue };
        for slice in api.list::<EndpointSlice>(&list).await.unwrap_or_default() {
            let expires = slice.annotation(EXPIRES).and_then(|time| time.parse::<Timestamp>().ok());
            let name = slice.name();
            if name != own_name(control_plane)
                && expires.is_none_or(|end| end < kadm_host::now())
                && api.delete(&locator(name), None).await.is_ok()
            {
                tracing::info!("deleted the stale EndpointSlice {name}");
            }
        }
    }
}
