//! The wait for the control plane.

use std::time::{Duration, Instant};

use kadm_components::Pod;
use kadm_config::{Component, Master, Node, layout, release::Gate};
use kadm_engine::{Error, Kind, Probe, Progress, Result, Run, cause::Lookout, connect};
use kadm_host::{
    Files,
    cri::Origin,
    network,
    systemd::{self, KUBELET},
};

/// How long a shared endpoint may turn connections away once this master's own API server is ready.
const ENDPOINT_PATIENCE: Duration = Duration::from_secs(5);

fn static_pods(files: &Files) -> Result<Vec<Pod>> {
    Component::ALL.into_iter().filter_map(|it| kadm_engine::manifest::of(files, it).transpose()).collect()
}

/// Looks after the static pods that are on the disk, from the last change to them or to the kubelet on.
pub async fn lookout(run: &Run, node: &Node) -> Result<Lookout> {
    let started = if run.dry_run { None } else { systemd::unit(KUBELET).await?.started };
    let since = Component::ALL.map(|it| run.files.changed(it.manifest_path())).into_iter().fold(started, Ord::max);
    let pods = if run.dry_run { Vec::new() } else { static_pods(&run.files)? };
    Ok(Lookout::new(node, since.unwrap_or_else(kadm_host::now), Origin::Static, &pods))
}

/// Waits for the kubelet, and for any answer from the API server at `url`. It then idles for a second before it is ready.
pub async fn wait_for_first_answer(run: &Run, master: &Master, url: &str, lookout: &mut Lookout) -> Result<()> {
    crate::kubelet::wait_until_healthy(run, &master.cluster, &master.node, lookout).await?;
    let server = kadm_cluster::Api::anonymous(url)?.with_deadline(Duration::from_secs(1));
    run.wait("kube-apiserver to start", master.node.timeouts.control_plane.0, async || {
        match server.bytes("/livez/ping").await {
            Err(error) if error.code().is_none() => {
                lookout.check().await.map(|()| Progress::Pending(error.to_string()))
            }
            _ => Ok(Progress::Done),
        }
    })
    .await
}

/// Waits for the kubelet and for the static pods that are on the disk, and stops early on a sure failure.
pub async fn wait_for_control_plane(run: &Run, master: &Master) -> Result<()> {
    wait(run, master, &mut lookout(run, &master.node).await?).await
}

/// The same, with a lookout that has been at work for longer.
pub async fn wait(run: &Run, master: &Master, lookout: &mut Lookout) -> Result<()> {
    if run.dry_run {
        return Ok(());
    }
    let (files, node, pods) = (&run.files, &master.node, static_pods(&run.files)?);
    crate::kubelet::wait_until_healthy(run, &master.cluster, node, lookout).await?;
    let api_server = Probe::at(files, Component::ApiServer, &own_server(files, master)?)?;
    let mut pending = vec![(Component::ApiServer, api_server)];
    if master.cluster.gate(Gate::WaitForAllControlPlaneComponents) {
        for pod in
            pods.iter().filter(|pod| matches!(pod.component(), Component::ControllerManager | Component::Scheduler))
        {
            pending.push((pod.component(), Probe::of(files, pod)?));
        }
    }
    let deadline = Instant::now() + node.timeouts.control_plane.0;
    for (component, probe) in pending {
        let left = Duration::from_secs(deadline.saturating_duration_since(Instant::now()).as_secs_f64().round() as u64);
        run.wait(component.name(), left, async || {
            let progress = Progress::of(probe.thorough().await);
            if let Progress::Pending(_) = progress {
                lookout.check().await?;
            }
            Ok(progress)
        })
        .await?;
    }
    wait_for_endpoint(run, master).await
}

/// A static API server is asked directly, so that a standby cannot answer for a broken one.
pub fn own_server(files: &Files, master: &Master) -> Result<String> {
    let own = kadm_engine::manifest::of(files, Component::ApiServer)?;
    Ok(own.map_or_else(|| master.local_endpoint().url(), |pod| pod.health_server()))
}

async fn wait_for_endpoint(run: &Run, master: &Master) -> Result<()> {
    let endpoint = master.cluster_endpoint();
    if endpoint == master.local_endpoint() {
        return Ok(());
    }
    let api = connect::at(&run.files, layout::SCHEDULER_CONF, &endpoint.url())?.with_deadline(Duration::from_secs(3));
    let (start, mut warned) = (Instant::now(), false);
    run.wait(&format!("controlPlaneEndpoint {endpoint}"), master.node.timeouts.control_plane.0, async || {
        // A balancer that takes the connection but does not route it yet is making progress.
        let (message, sure) = match network::reach(&endpoint).await {
            Err(cause) => (cause.to_string(), start.elapsed() >= ENDPOINT_PATIENCE - Duration::from_secs(1)),
            Ok(()) => match api.bytes("/readyz").await {
                Ok(_) => return Ok(Progress::Done),
                Err(error) => (error.to_string(), matches!(error, kadm_cluster::Error::Untrusted { .. })),
            },
        };
        let failure = format!("the API server is ready, but not at controlPlaneEndpoint {endpoint}: {message}");
        if sure && !run.patient {
            let remedy =
                format!("point that endpoint at {}, or correct it, then run the same command again", master.api);
            return Err(Error::new(Kind::Cluster, failure).remedy(remedy));
        }
        if start.elapsed() >= ENDPOINT_PATIENCE && !std::mem::replace(&mut warned, true) {
            run.warn(failure);
        }
        Ok(Progress::Pending(message))
    })
    .await
}
