//! Whether a change could be undone through a control plane. One can be healthy and still take no further change.

use std::time::Duration;

use kadm_cluster::{Locator, Patch};
use kadm_config::{Component, DnsName, layout, yaml};
use kadm_host::{Files, load};
use serde_json::{Value, json};

use crate::{connect, known_good::KnownGood};

/// What the controllers that roll a workload read and write.
const ROLLOUT_LISTS: [(&str, &str); 5] = [
    ("apps/v1", "daemonsets"),
    ("apps/v1", "deployments"),
    ("apps/v1", "replicasets"),
    ("apps/v1", "controllerrevisions"),
    ("coordination.k8s.io/v1", "leases"),
];
/// Each controller that a rollout needs, under its short name and its long one.
const ROLLOUT_CONTROLLERS: [&str; 3] = ["daemonset", "deployment", "replicaset"];

/// An undo takes a kubelet that can see its pods, the workloads' API, and an administrator who can write. With
/// `makes_pods`, a pod like the control plane's must be admitted too. Nothing is stored.
pub async fn api_server(files: &Files, node: &DnsName, port: u16, makes_pods: bool) -> Result<(), String> {
    let (server, deadline) = (format!("https://127.0.0.1:{port}"), load::stretched(Duration::from_secs(3)));
    // An identity whose file the operator has taken away says nothing about the server.
    let client = |path| Some(connect::at(files, path, &server).ok()?.with_deadline(deadline));
    if let Some(kubelet) = client(layout::KUBELET_CONF) {
        let pods = format!("/api/v1/pods?limit=1&fieldSelector=spec.nodeName%3D{node}");
        kubelet.bytes(&pods).await.map_err(|error| format!("it locks the kubelet out: {error}"))?;
    }
    let Some(administrator) = client(layout::ADMIN_CONF) else { return Ok(()) };
    let path = format!("{}?dryRun=All", Locator::system("ConfigMap", "kubeadm-config").path());
    let written =
        administrator.patch(&path, Patch::Merge, &json!({"metadata": {"annotations": {"kadm/check": ""}}})).await;
    if let Some(error) = written.err().filter(|error| error.code() != Some(404)) {
        return Err(format!("it takes no write from an administrator: {error}"));
    }
    for (version, resource) in ROLLOUT_LISTS {
        let list = administrator.bytes(&format!("/apis/{version}/namespaces/kube-system/{resource}?limit=1")).await;
        list.map_err(|error| format!("it does not serve {version} {resource}, which a rollout needs: {error}"))?;
    }
    if makes_pods {
        let spec = json!({
            "automountServiceAccountToken": false,
            "containers": [{"name": "check", "image": "check", "resources": {"requests": {"cpu": "100m"}}}],
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "volumes": [{"name": "pki", "hostPath": {"path": layout::PKI_DIR}}],
        });
        let pod = json!({"metadata": {"generateName": "kadm-check-"}, "spec": spec});
        // A webhook or a quota is the cluster's own, and would refuse under any spec.
        let is_its_own = |error: &kadm_cluster::Error| {
            !["webhook", "quota", "Policy"].iter().any(|it| error.to_string().contains(it))
        };
        let made = administrator.post::<Value>("/api/v1/namespaces/kube-system/pods?dryRun=All", &pod).await;
        if let Some(error) = made.err().filter(is_its_own) {
            return Err(format!("it admits no pod of the control plane: {error}"));
        }
    }
    Ok(())
}

/// Why a controller manager or a scheduler of this spec would roll no workload, if there is a reason.
pub fn obstacle_to_rollouts(spec: &KnownGood) -> Option<String> {
    match spec.pod.component() {
        Component::ControllerManager => {
            let lists = spec.pod.flags().into_iter().filter(|(flag, _)| *flag == "controllers");
            let given: Vec<_> =
                lists.flat_map(|(_, list)| list.split(',')).map(|it| it.trim_end_matches("-controller")).collect();
            // The first mention decides.
            let is_on = |name: &str| match given.iter().find(|it| it.trim_start_matches('-') == name) {
                Some(mention) => !mention.starts_with('-'),
                None => given.is_empty() || given.contains(&"*"),
            };
            let off = ROLLOUT_CONTROLLERS.into_iter().find(|name| !is_on(name))?;
            Some(format!("its {off} controller is off, so no rollout could end"))
        }
        Component::Scheduler => {
            let config = yaml::read_one("", spec.files.get(spec.pod.flag("config")?)?.as_bytes()).ok()?;
            let profiles = config["profiles"].as_array().filter(|profiles| !profiles.is_empty())?;
            let is_default = |it: &Value| it["schedulerName"].as_str().is_none_or(|name| name == "default-scheduler");
            (!profiles.iter().any(is_default))
                .then(|| "it has no profile default-scheduler, so no rollout could end".into())
        }
        Component::ApiServer | Component::Etcd => None,
    }
}

#[cfg(test)]
mod tests {
    use kadm_components::Pod;

    use super::*;

    fn rolls(component: Component, flag: &str, file: &str) -> bool {
        let container = json!({"name": component.name(), "command": [component.name(), flag]});
        let pod = Pod::new(component, json!({"spec": {"containers": [container]}})).unwrap();
        obstacle_to_rollouts(&KnownGood { pod, files: [("/file".into(), file.into())].into() }).is_none()
    }

    #[test]
    fn a_rollout_needs_three_controllers_and_the_default_scheduler() {
        let lists = [
            "*,tokencleaner",
            "*,-job",
            "daemonset,deployment-controller,replicaset",
            "*,-deployment",
            "-daemonset-controller,*",
            "job",
        ];
        let found = lists.map(|list| rolls(Component::ControllerManager, &format!("--controllers={list}"), ""));
        assert_eq!(found, [true, true, true, false, false, false]);
        assert!(rolls(Component::ControllerManager, "--v=2", ""));
        let files = [
            "kind: K",
            "profiles: [{}]",
            "profiles: [{schedulerName: a}, {schedulerName: default-scheduler}]",
            "profiles: [{schedulerName: a}]",
        ];
        assert_eq!(files.map(|file| rolls(Component::Scheduler, "--config=/file", file)), [true, true, true, false]);
    }
}
