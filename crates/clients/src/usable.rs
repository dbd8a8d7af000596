//! Whether a change could be undone through an API server. One can be healthy and still take no further change.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kadm_config::{DnsName, layout};
use kadm_host::{Files, load};
use kadm_plan::{Locator, Patch, Selection};
use serde_json::json;

use crate::connect;

/// What the controllers that roll a workload read and write.
const ROLLOUT_LISTS: [(&str, &str); 5] = [
    ("apps/v1", "daemonsets"),
    ("apps/v1", "deployments"),
    ("apps/v1", "replicasets"),
    ("apps/v1", "controllerrevisions"),
    ("coordination.k8s.io/v1", "leases"),
];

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
    let (administrator, patch) = (administrator.rehearsing(), json!({"metadata": {"annotations": {"kadm/check": ""}}}));
    let written = administrator.patch(&Locator::system::<ConfigMap>("kubeadm-config"), Patch::Merge, &patch).await;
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
        let made = administrator.create(&Selection::system::<Pod>(), &pod).await;
        if let Some(error) = made.err().filter(is_its_own) {
            return Err(format!("it admits no pod of the control plane: {error}"));
        }
    }
    Ok(())
}
