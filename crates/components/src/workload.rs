//! The self-hosted view of a pod: a DaemonSet for the API server, and Deployments for the other two.

use kadm_config::{Component, layout};
use serde_json::{Value, json};

use crate::{
    Pod,
    pod::{push, remove},
};

/// The variable through which one template gives each control-plane node its own address.
pub const HOST_IP: &str = "KADM_HOST_IP";

pub fn kind(component: Component) -> &'static str {
    if component == Component::ApiServer { "DaemonSet" } else { "Deployment" }
}

/// The workload that runs `primary` on each of `nodes` self-hosted control-plane nodes.
pub fn workload(primary: &Pod, nodes: usize) -> Value {
    let component = primary.component();
    let name = component.workload_name();
    let mut pod = primary.clone();
    if component == Component::ApiServer {
        pod.set_flag("advertise-address", &format!("$({HOST_IP})"));
        push(
            &mut pod.container_mut()["env"],
            json!({"name": HOST_IP, "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}),
        );
    }
    let mut spec = pod.json()["spec"].clone();
    remove(&mut spec, &["priority", "nodeName"]);
    spec["nodeSelector"] = json!({layout::SELF_HOSTED_LABEL: ""});
    // A static pod ignores taints and cordons, and so must its successor.
    spec["tolerations"] = json!([{"operator": "Exists"}]);
    // A token volume would need the API, and so could not be part of a standby.
    spec["automountServiceAccountToken"] = false.into();
    spec["enableServiceLinks"] = false.into();
    let selector = json!({"matchLabels": {"k8s-app": name}});
    if component != Component::ApiServer {
        let apart = json!([{"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}]);
        spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    }
    let mut labels = primary.json()["metadata"]["labels"].clone();
    (labels["k8s-app"], labels["component"], labels["tier"]) =
        (json!(name), component.name().into(), "control-plane".into());
    let mut annotations = primary.json()["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove(crate::control_plane::ADVERTISED_ENDPOINT);
    let mut workload = json!({
        "apiVersion": "apps/v1",
        "kind": kind(component),
        "metadata": {"name": name, "namespace": "kube-system", "labels": labels},
        "spec": {"selector": selector, "minReadySeconds": 5, "template": {"metadata": {"labels": labels}, "spec": spec}},
    });
    if !annotations.is_empty() {
        workload["spec"]["template"]["metadata"]["annotations"] = annotations.into();
    }
    // A second pod could not bind the host's port, and the first would answer its probes.
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    if component == Component::ApiServer {
        workload["spec"]["updateStrategy"] = strategy;
    } else {
        (workload["spec"]["strategy"], workload["spec"]["replicas"]) = (strategy, nodes.into());
    }
    workload
}
