//! kube-proxy in its default mode for the virtual machines of a cluster whose other nodes cannot have that.

use anyhow::Result;
use serde_json::{Value, json};

use super::Node;

const NAME: &str = "kube-proxy-vm";

/// Moves `vms` to a copy of the kube-proxy DaemonSet that has none of the lab's settings. Call it before they join.
pub fn give_default_proxy_mode(cp: &Node, vms: &[&Node]) -> Result<()> {
    let get = |kind: &str| -> Result<Value> {
        let mut object: Value =
            serde_json::from_str(&cp.ok(&format!("kubectl -n kube-system get {kind} kube-proxy -o json"))?)?;
        object["metadata"] = json!({"name": NAME, "namespace": "kube-system"});
        Ok(object)
    };
    let affinity = |operator: &str| {
        let names: Vec<_> = vms.iter().map(|node| node.name()).collect();
        let term =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": operator, "values": names}]});
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}})
    };
    let (mut config_map, mut daemon_set) = (get("configmap")?, get("daemonset")?);
    let mut config: Value = serde_saphyr::from_str(config_map["data"]["config.conf"].as_str().unwrap_or_default())?;
    if let Some(fields) = config.as_object_mut() {
        fields.retain(|field, _| field != "mode" && field != "conntrack");
    }
    config_map["data"]["config.conf"] = config.to_string().into();

    let spec = &mut daemon_set["spec"];
    (spec["selector"]["matchLabels"]["k8s-app"], spec["template"]["metadata"]["labels"]["k8s-app"]) =
        (NAME.into(), NAME.into());
    let pod = &mut spec["template"]["spec"];
    (pod["affinity"], pod["volumes"][0]["configMap"]["name"]) = (affinity("In"), NAME.into());

    cp.write(
        "/root/vm-proxy.json",
        json!({"apiVersion": "v1", "kind": "List", "items": [config_map, daemon_set]}).to_string(),
    )?;
    let patch = json!({"spec": {"template": {"spec": {"affinity": affinity("NotIn")}}}});
    cp.ok(&format!(
        "kubectl -n kube-system patch daemonset kube-proxy -p '{patch}'; kubectl apply -f /root/vm-proxy.json"
    ))
    .map(drop)
}
