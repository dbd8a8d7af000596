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
use serde_json::{Value, json};

use crate::{pivot, workloads};

/// The specs that are healthy on other masters, or none when the cluster is not self-hosted.
pub async fn running_specs(api: &Api) -> Result<Option<Vec<Pod>>> {
    let mut specs = Vec::new();
    for component in Component::CONTROL_PLANE {
        let name = component.workload_name();
        let unwell = || {
            Error::new(Kind::Cluster, format!("{name} has no ready pod"))
                .remedy("mend the cluster first; `kadm status` on a master says what is wrong")
        };
        let Some(workload) = api.get::<Value>(&workloads::locator(component).path()).await? else {
            return if component == Component::ApiServer { Ok(None) } else { Err(unwell()) };
        };
        // A pod only says which revision is healthy. What that is, no kubelet can write.
        let mut healthy = pods::of_control_plane(api, &format!("k8s-app={name}")).await?;
        healthy.retain(|pod| !pods::is_mirror(pod) && pods::trouble(pod).is_none());
        healthy.sort_by_key(|pod| pod["metadata"]["creationTimestamp"].to_string());
        let revisions = revisions(api, component, &workload).await?;
        let template_of =
            |pod: &Value| revisions.iter().find(|(label, hash, _)| pod["metadata"]["labels"][label] == *hash);
        let (.., template) = healthy.iter().find_map(template_of).ok_or_else(unwell)?;
        let mut pod = json!({"metadata": template["metadata"], "spec": template["spec"]});
        pod["spec"]["priority"] = kadm_components::NODE_CRITICAL_PRIORITY.into();
        specs.push(Pod::new(component, pod).map_err(Error::input)?);
    }
    Ok(Some(specs))
}

/// Each revision of a workload: the label that its pods have, that label's value, and its template.
async fn revisions(api: &Api, component: Component, workload: &Value) -> Result<Vec<(&'static str, Value, Value)>> {
    let (resource, label, template) = match component {
        Component::ApiServer => ("controllerrevisions", "controller-revision-hash", "/data/spec/template"),
        _ => ("replicasets", "pod-template-hash", "/spec/template"),
    };
    let list = format!(
        "/apis/apps/v1/namespaces/kube-system/{resource}?labelSelector=k8s-app%3D{}",
        component.workload_name()
    );
    let own = |revision: Value| {
        let metadata = &revision["metadata"];
        metadata["ownerReferences"].as_array()?.iter().find(|owner| owner["uid"] == workload["metadata"]["uid"])?;
        Some((label, metadata["labels"].get(label)?.clone(), revision.pointer(template)?.clone()))
    };
    Ok(api.list::<Value>(&list).await?.into_iter().filter_map(own).collect())
}

/// Makes `specs` this master's known-good ones, from which its agent starts the first API server.
pub async fn inherit(run: &Run, master: &Master, specs: &[Pod]) -> Result<()> {
    for pod in specs {
        run.replacing()
            .apply(KnownGood::capture(&run.files, handover::as_static(pod, master.api))?.plan(&run.files))
            .await?;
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
