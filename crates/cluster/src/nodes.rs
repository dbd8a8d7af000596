//! What the API says of nodes.

use serde_json::Value;

/// `True`, `False`, or `Unknown` for a kubelet that has stopped reporting.
pub fn ready_status(node: &Value) -> Option<&str> {
    node["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Ready")?["status"].as_str()
}

/// The node's own addresses, the primary one first.
pub fn internal_addresses(node: &Value) -> Vec<std::net::IpAddr> {
    let addresses =
        node["status"]["addresses"].as_array().into_iter().flatten().filter(|address| address["type"] == "InternalIP");
    addresses.filter_map(|address| address["address"].as_str()?.parse().ok()).collect()
}

/// The list of the Nodes that have a label.
pub fn labelled(label: &str) -> String {
    format!("/api/v1/nodes?labelSelector={label}")
}
