//! The kubeadm configuration that a cluster needs in the lab.

use super::{
    ProxyMode,
    version::{COREDNS, ETCD, Version},
};

/// Where each node has [`cluster_config`] for the release it was booted with.
pub const PATH: &str = "/root/cluster.yaml";

/// What [`Lab::cluster_config`](super::Lab::cluster_config) gives, for any release.
pub fn cluster_config(version: Version) -> String {
    // No lab starts when the mode is misspelt, so this fallback never reaches a node.
    in_mode(version, ProxyMode::of_host().unwrap_or(ProxyMode::Nftables))
}

pub(super) fn in_mode(version: Version, proxy_mode: ProxyMode) -> String {
    format!("{}{}", for_own_kernel(version), for_shared_kernel(proxy_mode))
}

pub(super) fn for_own_kernel(version: Version) -> String {
    format!(
        "\
{}kubernetesVersion: v{version}
networking:
  podSubnet: 10.244.0.0/16
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# This matches the lab's containerd.
cgroupDriver: cgroupfs
",
        images()
    )
}

/// The least that a cluster of namespace nodes needs: the lab's images, and what protects the shared kernel.
pub(super) fn least(proxy_mode: ProxyMode) -> String {
    images() + &for_shared_kernel(proxy_mode)
}

fn images() -> String {
    format!(
        "\
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
etcd:
  local:
    imageTag: {ETCD}-0
dns:
  imageTag: v{COREDNS}
"
    )
}

fn for_shared_kernel(proxy_mode: ProxyMode) -> String {
    format!(
        "\
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
{}conntrack:
  # Zero stops kube-proxy from resizing a table that the whole machine shares.
  maxPerCore: 0
",
        proxy_mode.setting()
    )
}
