//! A master that joins a self-hosted cluster. It has no static pods: it starts as any master does after a reboot.

use kadm_cluster::{Api, pods};
use kadm_components::{Pod, handover};
use kadm_config::{Component, Master};
use kadm_engine::{
    Error, Kind, Progress, Result, Run,
    agent::{self, Server},
    cause::Lookout,
    known_good::KnownGood,
};
use kadm_host::cri::Origin;
use serde_json::Value;

use crate::{pivot, workloads};

/// The specs that are healthy on other masters, or none when the cluster is not self-hosted.
pub async fn running_specs(api: &Api) -> Result<Option<Vec<Pod>>> {
    if api.get::<Value>(&workloads::locator(Component::ApiServer).path()).await?.is_none() {
        return Ok(None);
    }
    let mut specs = Vec::new();
    for component in Component::CONTROL_PLANE {
        let name = component.workload_name();
        let found = api.list::<Value>(&pods::labelled(&format!("k8s-app={name}"))).await?;
        let healthy = found.into_iter().filter(|pod| pods::trouble(pod).is_none());
        let oldest = healthy.min_by_key(|pod| pod["metadata"]["creationTimestamp"].to_string()).ok_or_else(|| {
            Error::new(Kind::Cluster, format!("{name} has no ready pod"))
                .remedy("mend the cluster first; `kadm status` on a master says what is wrong")
        })?;
        specs.push(Pod::new(component, oldest).map_err(Error::input)?);
    }
    Ok(Some(specs))
}

/// Makes `specs` this master's known-good ones, from which its agent starts the first API server.
pub async fn inherit(run: &Run, master: &Master, specs: &[Pod]) -> Result<()> {
    for pod in specs {
        run.replacing().apply(KnownGood::capture(&run.files, handover::as_static(pod, master.api))?.plan()).await?;
    }
    Ok(())
}

/// Waits until this master's own address serves the API.
pub async fn wait_until_served(run: &Run, master: &Master, specs: &[Pod]) -> Result<()> {
    let since = kadm_host::systemd::unit(kadm_config::layout::AGENT_UNIT).await?.started.unwrap_or_else(kadm_host::now);
    let server: Vec<_> = specs.iter().filter(|pod| pod.component() == Component::ApiServer).cloned().collect();
    let mut lookout = Lookout::new(&master.node, since, Origin::Standby, &server);
    run.wait("this master's API server", master.node.timeouts.control_plane.0, async || {
        let status = agent::status().await?;
        match status.of(Component::ApiServer).filter(|status| status.serving == Server::Nobody) {
            Some(status) => lookout.check().await.map(|()| Progress::Pending(status.reason.clone())),
            None => Ok(Progress::Done),
        }
    })
    .await
}

/// Takes this master into the workloads, and waits until their pods serve here.
pub async fn enter(run: &Run, api: &Api, master: &Master, specs: &[Pod]) -> Result<()> {
    let primaries: Vec<_> = specs.iter().map(|pod| handover::as_static(pod, master.api)).collect();
    pivot::settle(&run.replacing(), api, master, &primaries, &[], None).await
}
