//! The health of one process on this machine.

use std::time::Duration;

use kadm_cluster::Api;
use kadm_components::Pod;
use kadm_config::{Component, layout};
use kadm_host::{Files, load};

use kadm_plan::Result;

use crate::connect::at;

const DEADLINE: Duration = Duration::from_secs(3);

/// Asks one process on this machine whether it is well. The API's own view of a pod can be stale.
pub struct Probe {
    client: Api,
    /// Where to find other identities, in case the first one's file is spoilt.
    fallback: Option<Files>,
    path: &'static str,
    is_api_server: bool,
}

/// Slow is not dead: the deadline is put off for as long as the machine is starved.
async fn ask(client: &Api, path: &str) -> kadm_cluster::Result<()> {
    let (start, mut answer) = (std::time::Instant::now(), std::pin::pin!(client.bytes(path)));
    load::is_starved();
    loop {
        match tokio::time::timeout(DEADLINE, &mut answer).await {
            Ok(outcome) => return outcome.map(drop),
            Err(_) if start.elapsed() < load::stretched(DEADLINE) => {}
            Err(_) => {
                let cause = format!("no answer within {}s", start.elapsed().as_secs());
                return Err(kadm_cluster::Error::Unreachable { server: client.server().into(), cause });
            }
        }
    }
}

impl Probe {
    pub fn of(files: &Files, pod: &Pod) -> Result<Self> {
        Self::at(files, pod.component(), &pod.health_server())
    }

    pub fn at(files: &Files, component: Component, server: &str) -> Result<Self> {
        let path = match component {
            Component::Etcd => "/health?serializable=true",
            Component::ControllerManager => "/healthz",
            Component::ApiServer | Component::Scheduler => "/readyz",
        };
        let is_api_server = component == Component::ApiServer;
        // The scheduler's rights come from ordinary RBAC that every API server restores when it starts.
        let identified =
            || at(files, layout::SCHEDULER_CONF, server).or_else(|_| at(files, layout::ADMIN_CONF, server));
        let client = if is_api_server { identified()? } else { Api::anonymous(server)? };
        Ok(Self {
            client: client.with_deadline(DEADLINE * (layout::STRETCH + 1)),
            fallback: is_api_server.then(|| files.clone()),
            path,
            is_api_server,
        })
    }

    async fn get(&self, path: &str) -> kadm_cluster::Result<()> {
        let outcome = ask(&self.client, path).await;
        let is_spoilt = outcome
            .as_ref()
            .is_err_and(|error| error.code() == Some(401) || matches!(error, kadm_cluster::Error::Untrusted { .. }));
        let other = self
            .fallback
            .as_ref()
            .filter(|_| is_spoilt)
            .and_then(|files| at(files, layout::ADMIN_CONF, self.client.server()).ok());
        match other {
            Some(other) => ask(&other, path).await,
            None => outcome,
        }
    }

    /// The health check alone.
    pub async fn quick(&self) -> kadm_cluster::Result<()> {
        self.get(self.path).await
    }

    /// An API server also has to answer a read: a new one says 403 until its RBAC caches are full.
    pub async fn thorough(&self) -> kadm_cluster::Result<()> {
        self.quick().await?;
        if self.is_api_server { self.get("/api/v1/namespaces/kube-system").await } else { Ok(()) }
    }
}
