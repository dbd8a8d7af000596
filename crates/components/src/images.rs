//! The names of the images.

use kadm_config::{Cluster, Component, ImageTag, documents::DEFAULT_REGISTRY};

pub fn of(cluster: &Cluster, component: Component) -> String {
    match cluster.local_etcd().filter(|_| component == Component::Etcd) {
        Some(etcd) => format!(
            "{}/etcd:{}",
            etcd.image_repository.as_ref().unwrap_or(&cluster.config.image_repository),
            etcd_tag(cluster)
        ),
        None => kubernetes(cluster, component.name()),
    }
}

fn kubernetes(cluster: &Cluster, name: &str) -> String {
    format!("{}/{name}:{}", cluster.config.image_repository, cluster.version.image_tag())
}

pub fn kube_proxy(cluster: &Cluster) -> String {
    kubernetes(cluster, "kube-proxy")
}

pub fn pause(cluster: &Cluster) -> String {
    format!("{}/pause:{}", cluster.config.image_repository, cluster.release().pause)
}

pub fn coredns(cluster: &Cluster) -> String {
    let repository = cluster.config.dns.image_repository.as_ref().unwrap_or(&cluster.config.image_repository);
    // Only the default registry keeps CoreDNS one level down.
    let folder = if repository.as_str() == DEFAULT_REGISTRY { "/coredns" } else { "" };
    format!("{repository}{folder}/coredns:{}", coredns_tag(cluster))
}

pub fn coredns_tag(cluster: &Cluster) -> &str {
    cluster.config.dns.image_tag.as_ref().map_or(cluster.release().coredns, ImageTag::as_str)
}

pub fn etcd_tag(cluster: &Cluster) -> &str {
    cluster.local_etcd().and_then(|etcd| etcd.image_tag.as_ref()).map_or(cluster.release().etcd, ImageTag::as_str)
}

/// Every image that a control-plane node needs, in kubeadm's order.
pub fn all(cluster: &Cluster) -> Vec<String> {
    let config = &cluster.config;
    let optional = [
        (config.proxy.disabled != Some(true)).then(|| kube_proxy(cluster)),
        (config.dns.disabled != Some(true)).then(|| coredns(cluster)),
        Some(pause(cluster)),
        cluster.local_etcd().map(|_| of(cluster, Component::Etcd)),
    ];
    Component::CONTROL_PLANE
        .into_iter()
        .map(|component| of(cluster, component))
        .chain(optional.into_iter().flatten())
        .collect()
}

/// Compares a tag like `v1.8.4` or `3.5.16-0` with a version. A tag of another form gives none.
pub fn tag_is_at_least(tag: &str, version: [u32; 3]) -> Option<bool> {
    let parts = tag.trim_start_matches('v').split(['.', '-', '@', '_']).take(3);
    let found: [u32; 3] = parts.map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()?;
    Some(found >= version)
}
