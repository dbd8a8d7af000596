//! A first master whose control plane starts as standbys. Its pivot is then under way from the beginning, and each
//! component starts twice and not three times.

use kadm_cluster::{Api, Locator};
use kadm_components::Pod;
use kadm_config::{Component, Master, layout};
use kadm_engine::{Plan, Progress, Result, Run, Step, cause::Lookout, manifest, rollout};
use kadm_host::{
    Files, Mode,
    systemd::{KUBELET, Verb},
};
use serde_json::Value;

use crate::{pivot::PIVOT_MARK, standbys};

/// A standby does not serve `127.0.0.1`, where a balancer's check or the user's own static pod may look for the API.
pub fn is_possible(files: &Files, master: &Master) -> Result<bool> {
    let own = Component::CONTROL_PLANE.map(Component::standby_manifest_path);
    let is_own = |path: &std::path::PathBuf| own.iter().chain([&Component::Etcd.manifest_path()]).any(|it| path == it);
    Ok(master.cluster_endpoint() == master.local_endpoint() && manifest::paths(files)?.iter().all(is_own))
}

/// Parks `pods` without having run them, and gives them to the agent to make standbys from.
pub async fn prepare(run: &Run, master: &Master, pods: &[Pod]) -> Result<()> {
    let mut plan = Plan::default();
    plan.absent(layout::DEFERRED_DIR).file(PIVOT_MARK, "", Mode::Private);
    for pod in pods {
        plan.file(pod.component().parked_path(), pod.to_yaml(), Mode::Private);
        plan.0.extend(standbys::trust(run, master, pod)?.0);
    }
    run.apply(plan).await.map(drop)
}

/// Removes what an unfinished `init` has prepared, which may be the very reason that it failed. The agent is stopped.
pub async fn abandon(run: &Run) -> Result<()> {
    if !run.files.exists(PIVOT_MARK) {
        return Ok(());
    }
    let standbys = Component::CONTROL_PLANE.map(Component::standby_manifest_path);
    // A kubelet that has never reached the API forgets no pod, and starts no other of the same name.
    let restart = [Step::Service(Verb::Restart, KUBELET)];
    let absent = |path: &str| Step::Absent(path.into());
    let removals = standbys.iter().map(|path| absent(path)).chain(restart);
    run.apply(removals.chain([layout::KNOWN_GOOD_DIR, layout::PARKED_DIR].map(absent)).collect::<Plan>())
        .await
        .map(drop)
}

/// What [`prepare`] was given.
pub fn pods(files: &Files, components: &[Component]) -> Result<Vec<Pod>> {
    components.iter().filter_map(|it| manifest::at(files, *it, &it.parked_path()).transpose()).collect()
}

pub async fn wait_until_served(run: &Run, master: &Master, lookout: &mut Lookout) -> Result<()> {
    standbys::wait_until_serving(run, master, &Component::CONTROL_PLANE, true, lookout).await
}

/// A cluster's first API server gives the `kubernetes` Service its own port as the target, and no later one changes that.
pub async fn correct_service(run: &Run, api: &Api, master: &Master) -> Result<()> {
    let service = Locator::new("v1", "Service", Some("default"), "kubernetes");
    run.wait("the kubernetes Service", master.node.timeouts.api_call.0, async || {
        let Some(found) = api.get::<Value>(&service.path()).await? else {
            return Ok(Progress::Pending("the API server has not made it".into()));
        };
        if found["spec"]["ports"][0]["targetPort"] == Component::ApiServer.standby_port() {
            run.apply_to(api, rollout::replace(&service, "/spec/ports/0/targetPort", &master.api.port().into()))
                .await?;
        }
        Ok(Progress::Done)
    })
    .await
}
