//! What the API says of pods.

use kadm_config::layout::{CONTROL_PLANE_LABEL, ETCD_LABEL};
use serde_json::Value;

use crate::{Api, Result, nodes};

/// Whether a kubelet has made this pod. Any kubelet may, with any labels and any spec.
pub fn is_mirror(pod: &Value) -> bool {
    !pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
}

/// The pods of `kube-system` with a label, but only those on masters and etcd nodes. No kubelet can label its Node as one.
pub async fn of_control_plane(api: &Api, label: &str) -> Result<Vec<Value>> {
    let mut trusted = Vec::new();
    for role in [CONTROL_PLANE_LABEL, ETCD_LABEL, kadm_config::layout::SELF_HOSTED_LABEL] {
        trusted.extend(
            api.list::<Value>(&nodes::labelled(role))
                .await?
                .into_iter()
                .map(|mut node| node["metadata"]["name"].take()),
        );
    }
    let mut pods = api.list::<Value>(&labelled(label)).await?;
    pods.retain(|pod| trusted.contains(&pod["spec"]["nodeName"]));
    Ok(pods)
}

/// Why a pod is not ready, or none when it is ready or has completed.
pub fn trouble(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    let conditions = || status["conditions"].as_array().into_iter().flatten();
    let name = pod["metadata"]["name"].as_str().unwrap_or_default();
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return Some(format!("{name} is being deleted"));
    }
    if status["phase"] == "Succeeded"
        || conditions().any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    {
        return None;
    }
    let waiting =
        status["containerStatuses"].as_array().into_iter().flatten().map(|container| &container["state"]["waiting"]);
    let unmet = conditions().filter(|condition| condition["status"] == "False");
    let reason = waiting.chain(unmet).find_map(|state| state["message"].as_str().or(state["reason"].as_str()));
    Some(format!("{name} is not ready: {}", reason.unwrap_or("it has not started")))
}

/// The list of `kube-system`'s pods with a label, given as `KEY=VALUE` or `KEY`.
pub fn labelled(label: &str) -> String {
    format!("/api/v1/namespaces/kube-system/pods?labelSelector={}", label.replace('=', "%3D"))
}

/// The same, on one node.
pub fn labelled_on(label: &str, node: &kadm_config::DnsName) -> String {
    format!("{}&fieldSelector=spec.nodeName%3D{node}", labelled(label))
}
