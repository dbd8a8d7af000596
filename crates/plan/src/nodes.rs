//! What the API says of nodes.

use std::net::IpAddr;

pub use k8s_openapi::api::core::v1::Node;

use crate::Selection;

/// Whether it is Ready. None for a kubelet that has not reported, or has stopped.
pub fn readiness(node: &Node) -> Option<bool> {
    let ready = node.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == "Ready")?;
    ready.status.to_lowercase().parse().ok()
}

/// The node's own addresses, the primary one first.
pub fn internal_addresses(node: &Node) -> Vec<IpAddr> {
    let all = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    all.filter(|it| it.type_ == "InternalIP").filter_map(|it| it.address.parse().ok()).collect()
}

pub fn kubelet_version(node: &Node) -> &str {
    node.status.as_ref().and_then(|status| status.node_info.as_ref()).map_or("", |info| &info.kubelet_version)
}

pub fn all() -> Selection {
    Selection::of::<Node>()
}

pub fn labelled(label: &str) -> Selection {
    all().labelled(label)
}
