//! Replaces this node's etcd pod, with the shortest pause that the kubelet allows.
//!
//! A running kubelet stops the old pod first, waits ten seconds, and then updates the mirror pod through an API server
//! that has no etcd, which takes until that request times out. A kubelet that has just started knows nothing of the
//! old pod, so it does all that while the old member still serves. The new member finds its ports taken, and exits, until
//! the old one is stopped.

use std::time::Duration;

use kadm_cluster::{Api, Locator};
use kadm_config::{Component, EtcdVersion, Node};
use kadm_engine::{
    Plan, Probe, Progress, Result, Run, Step,
    quorum::{Quorum, Seat},
};
use kadm_host::{
    cri::{self, Container, Runtime},
    facts, process,
    systemd::{self, KUBELET, State, Verb},
};
use serde_json::Value;

use super::{Mover, primary};

const SANDBOX_PATIENCE: Duration = Duration::from_secs(20);
/// A kubelet asks for its pods a second after its start.
const MIRROR_PATIENCE: Duration = Duration::from_secs(3);
/// A member that finds its ports taken has exited by then.
const BIND_PATIENCE: Duration = Duration::from_secs(1);

/// Refuses to stop a member that the others need for their majority. With one or two, a pause cannot be avoided.
pub async fn check_can_pause(Mover { run, master, .. }: &Mover<'_>) -> Result<()> {
    match Quorum::survey(&run.files, master, &[]).await {
        Ok(quorum)
            if quorum.voters().count() > 2
                && quorum.tolerance() == Some(0)
                && quorum.own(master).is_some_and(Seat::is_healthy) =>
        {
            let message = format!(
                "etcd would lose its quorum while this member restarts, since {} is down",
                quorum.silent().join(", ")
            );
            Err(kadm_engine::Error::new(kadm_engine::Kind::Cluster, message)
                .remedy("bring that back, or remove it with `kadm node remove`"))
        }
        _ => Ok(()),
    }
}

/// Whether this node's member serves, with another version than `image` names.
pub async fn serves_as_other(Mover { run, master, .. }: &Mover<'_>, image: &str) -> bool {
    let version = |quorum: Quorum| quorum.own(master).filter(|seat| seat.is_healthy())?.version();
    let running = Quorum::survey(&run.files, master, &[]).await.ok().and_then(version);
    running.is_some() && running != EtcdVersion::of_image(image)
}

/// Applies the plan that writes the manifest, and says whether that has changed.
pub async fn replace(mover: &Mover<'_>, manifest: Plan) -> Result<bool> {
    let Mover { run, master, .. } = mover;
    if let Ok(quorum) = Quorum::survey(&run.files, master, &[]).await
        && let Some(own) = quorum.own(master)
    {
        quorum.step_down(run, &own.member).await.unwrap_or_else(|error| run.warn(error.0.message));
    }
    // A run that was killed below has left the kubelet stopped.
    let is_stopped = systemd::unit(KUBELET).await?.state != State::Running;
    let old = primary(master, Component::Etcd).await?;
    let api = mover.api.clone().with_patience(Duration::ZERO).with_deadline(Duration::from_secs(3));
    let node = api.get::<Value>(&Locator::node(&master.node.name).path()).await.ok().flatten().unwrap_or_default();
    // A kubelet of another version would replace every static pod, with no handover.
    let is_same_kubelet =
        node["status"]["nodeInfo"]["kubeletVersion"] == serde_json::json!(facts::kubelet_version_now().await);
    if !is_same_kubelet && !node.is_null() {
        run.warn("another kubelet is installed than the one that runs, so this member will be away for about a minute");
    }
    let restart = Step::Service(Verb::Restart, KUBELET);
    let Some(old) = old.filter(|_| is_same_kubelet && !manifest.0.is_empty()) else {
        let changed = run.apply(manifest).await?;
        return run.apply(Plan::from_iter(is_stopped.then_some(restart))).await.map(|_| changed);
    };

    let runtime = Runtime::at(&master.node.cri_socket);
    let (before, containers) = (runtime.pods().await?, runtime.control_plane().await?);
    let process = |it: &Container| process::in_container(&it.id, it.component.name());
    let clients: Vec<_> =
        containers.iter().filter(|it| it.component == Component::ApiServer).filter_map(process).collect();
    run.apply(Step::Service(Verb::Stop, KUBELET)).await?;
    let mirror = Step::NoDeadPod(Locator::system("Pod", &old.pod_name));
    run.apply_to(&api, mirror).await.map(drop).unwrap_or_else(|error| run.warn(error.0.message));
    let written = run.apply(manifest).await;
    run.apply(restart).await?;
    let changed = written?;
    let has_sandbox = run.wait("the new etcd pod", SANDBOX_PATIENCE, async || {
        let pods = runtime.pods().await?;
        Ok(Progress::when(pods.iter().any(|pod| pod.1 == old.pod_name && !before.contains(pod)), "it has no sandbox"))
    });
    // Otherwise the wait for the new member names the cause.
    if has_sandbox.await.is_ok() && !run.dry_run {
        wait_until_mirrored(run, &api, &old).await;
        // etcd aborts the requests that are open when it stops, and a write is not retried. One that is sent after
        // etcd has said that it is going waits for the new member.
        if let Some(server) = process(&old).filter(|_| !clients.is_empty()) {
            process::stop_unseen(server, &clients).await.unwrap_or_else(|error| run.warn(error));
        }
        runtime.stop(&old, Duration::ZERO).await.unwrap_or_else(|error| run.warn(error));
        end_back_off(run, &master.node, &old).await.unwrap_or_else(|error| run.warn(error.0.message));
    }
    Ok(changed)
}

/// A kubelet that has not heard of the new mirror pod creates it again before each start of the member. Without etcd
/// that request takes 34 s. A status on the mirror pod shows that it has heard.
async fn wait_until_mirrored(run: &Run, api: &Api, old: &Container) {
    // The kubelet may stop the old member by itself once it has heard, and then no answer comes.
    let (api, path) = (api.clone().with_deadline(Duration::from_secs(1)), Locator::system("Pod", &old.pod_name).path());
    let look = async || {
        let mirror = match api.get::<Value>(&path).await {
            Ok(mirror) => mirror.unwrap_or_default(),
            Err(error) => {
                return Ok(Progress::when(process::in_container(&old.id, "etcd").is_none(), error.to_string()));
            }
        };
        let is_new = mirror["metadata"]["annotations"]["kubernetes.io/config.hash"] != old.pod_uid.as_str();
        Ok(Progress::when(is_new && mirror["status"]["conditions"].is_array(), "it has no status"))
    };
    // The old member has to go in any case.
    let _ = run.wait("the new etcd's mirror pod", MIRROR_PATIENCE, look).await;
}

/// After a second exit the kubelet would wait ten seconds. It starts a pod that is gone at once.
async fn end_back_off(run: &Run, node: &Node, old: &Container) -> Result<()> {
    let (runtime, freed) = (Runtime::at(&node.cri_socket), kadm_host::now());
    let mut failed = None;
    let look = async || {
        let mut tries = runtime.control_plane().await?.into_iter();
        let newest = tries.find(|it| it.component == Component::Etcd && it.pod_uid != old.pod_uid);
        let early = newest.filter(|it| it.created < freed && it.restarts > 0);
        let is_open = early.as_ref().is_some_and(|it| it.state != cri::State::Exited);
        failed = early.filter(|_| !is_open);
        Ok(Progress::when(!is_open, "it may have found its ports taken"))
    };
    let _ = run.wait("the new etcd's first moments", BIND_PATIENCE, look).await;
    let removal = failed.map(|it| Step::NoPod { socket: node.cri_socket.clone(), id: it.sandbox, name: it.pod_name });
    run.apply(Plan::from_iter(removal)).await.map(drop)
}

pub async fn wait_until_used(Mover { run, master, limit, .. }: &Mover<'_>) -> Result<()> {
    run.wait("etcd to serve again", *limit, async || {
        let quorum = Quorum::survey(&run.files, master, &[]).await;
        if !quorum.is_ok_and(|quorum| quorum.own(master).is_some_and(Seat::is_healthy)) {
            return Ok(Progress::Pending("this member has no leader".into()));
        }
        if !master.components().contains(&Component::ApiServer) {
            return Ok(Progress::Done);
        }
        Ok(Progress::of(Probe::at(&run.files, Component::ApiServer, &master.local_endpoint().url())?.thorough().await))
    })
    .await
}
