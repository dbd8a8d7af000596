//! The one table of what differs between Kubernetes releases.

use crate::{EtcdVersion, Version};

/// How many minor releases a kubelet may be behind the API server.
pub const KUBELET_SKEW: u16 = 3;

/// One of kubeadm's own feature gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    ControlPlaneKubeletLocalMode,
    EtcdLearnerMode,
    NodeLocalCriSocket,
    PublicKeysEcdsa,
    RootlessControlPlane,
    WaitForAllControlPlaneComponents,
}

impl Gate {
    pub const ALL: [Self; 6] = [
        Self::ControlPlaneKubeletLocalMode,
        Self::EtcdLearnerMode,
        Self::NodeLocalCriSocket,
        Self::PublicKeysEcdsa,
        Self::RootlessControlPlane,
        Self::WaitForAllControlPlaneComponents,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ControlPlaneKubeletLocalMode => "ControlPlaneKubeletLocalMode",
            Self::EtcdLearnerMode => "EtcdLearnerMode",
            Self::NodeLocalCriSocket => "NodeLocalCRISocket",
            Self::PublicKeysEcdsa => "PublicKeysECDSA",
            Self::RootlessControlPlane => "RootlessControlPlane",
            Self::WaitForAllControlPlaneComponents => "WaitForAllControlPlaneComponents",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|gate| gate.name() == name)
    }

    /// A gate leaves the table either because its feature is always on, or because the feature was dropped.
    pub fn value_once_removed(self) -> bool {
        !matches!(self, Self::PublicKeysEcdsa | Self::RootlessControlPlane)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct GateState {
    pub default: bool,
    pub locked: bool,
}

const OFF: GateState = GateState { default: false, locked: false };
const ON: GateState = GateState { default: true, locked: false };
const LOCKED_ON: GateState = GateState { default: true, locked: true };

/// What kubeadm does in one minor release.
#[derive(Debug)]
pub struct Release {
    pub minor: u16,
    /// Whether the lab has proved this row. The others follow upstream's source.
    pub tested: bool,
    pub etcd: &'static str,
    /// The oldest external etcd that kubeadm accepts.
    pub least_external_etcd: EtcdVersion,
    pub coredns: &'static str,
    pub pause: &'static str,
    /// Whether pods name their probe ports.
    pub named_probe_ports: bool,
    /// Whether the kubelet is given `--pod-infra-container-image`.
    pub pause_flag: bool,
    /// Whether the controller manager mounts the FlexVolume plugins' folder.
    pub flex_volumes: bool,
    /// Whether the kubelet refuses cgroup v1 unless told `failCgroupV1: false`.
    pub refuses_cgroup_v1: bool,
    /// The mode that kube-proxy is given when the user names none.
    pub proxy_mode: Option<&'static str>,
    /// The patch release from which the API server reaches kubelets through a role of its own, not as an admin.
    kubelet_client_role_since: Option<u16>,
    gates: &'static [(Gate, GateState)],
}

const V1_32: Release = Release {
    minor: 32,
    tested: true,
    etcd: "3.5.16-0",
    least_external_etcd: EtcdVersion::new(5, 11),
    coredns: "v1.11.3",
    pause: "3.10",
    named_probe_ports: false,
    pause_flag: true,
    flex_volumes: true,
    refuses_cgroup_v1: false,
    proxy_mode: None,
    kubelet_client_role_since: None,
    gates: &[
        (Gate::ControlPlaneKubeletLocalMode, OFF),
        (Gate::EtcdLearnerMode, LOCKED_ON),
        (Gate::NodeLocalCriSocket, OFF),
        (Gate::PublicKeysEcdsa, OFF),
        (Gate::RootlessControlPlane, OFF),
        (Gate::WaitForAllControlPlaneComponents, OFF),
    ],
};

const V1_33: Release = Release {
    minor: 33,
    etcd: "3.5.21-0",
    coredns: "v1.12.0",
    kubelet_client_role_since: Some(12),
    gates: &[
        (Gate::ControlPlaneKubeletLocalMode, ON),
        (Gate::NodeLocalCriSocket, OFF),
        (Gate::PublicKeysEcdsa, OFF),
        (Gate::RootlessControlPlane, OFF),
        (Gate::WaitForAllControlPlaneComponents, ON),
    ],
    ..V1_32
};

const V1_34: Release = Release {
    minor: 34,
    etcd: "3.6.5-0",
    least_external_etcd: EtcdVersion::new(5, 24),
    coredns: "v1.12.1",
    pause: "3.10.1",
    named_probe_ports: true,
    kubelet_client_role_since: Some(8),
    gates: &[
        (Gate::ControlPlaneKubeletLocalMode, ON),
        (Gate::NodeLocalCriSocket, ON),
        (Gate::PublicKeysEcdsa, OFF),
        (Gate::RootlessControlPlane, OFF),
        (Gate::WaitForAllControlPlaneComponents, LOCKED_ON),
    ],
    ..V1_33
};

const V1_35: Release = Release {
    minor: 35,
    tested: false,
    etcd: "3.6.6-0",
    coredns: "v1.13.1",
    pause_flag: false,
    refuses_cgroup_v1: true,
    kubelet_client_role_since: Some(5),
    gates: &[
        (Gate::ControlPlaneKubeletLocalMode, LOCKED_ON),
        (Gate::NodeLocalCriSocket, ON),
        (Gate::PublicKeysEcdsa, OFF),
        (Gate::RootlessControlPlane, OFF),
    ],
    ..V1_34
};

const V1_36: Release = Release {
    minor: 36,
    etcd: "3.6.8-0",
    coredns: "v1.14.2",
    pause: "3.10.2",
    flex_volumes: false,
    kubelet_client_role_since: Some(1),
    gates: &[(Gate::NodeLocalCriSocket, LOCKED_ON), (Gate::PublicKeysEcdsa, OFF), (Gate::RootlessControlPlane, OFF)],
    ..V1_35
};

const V1_37: Release = Release {
    minor: 37,
    etcd: "3.7.0-0",
    coredns: "v1.14.6",
    proxy_mode: Some("iptables"),
    kubelet_client_role_since: Some(0),
    gates: &[(Gate::RootlessControlPlane, OFF)],
    ..V1_36
};

pub static RELEASES: [Release; 6] = [V1_32, V1_33, V1_34, V1_35, V1_36, V1_37];

impl Release {
    pub fn oldest() -> &'static Self {
        &RELEASES[0]
    }

    pub fn newest() -> &'static Self {
        &RELEASES[RELEASES.len() - 1]
    }

    /// The row for a version, or the nearest row.
    pub fn of(version: &Version) -> &'static Self {
        RELEASES.iter().find(|release| release.minor >= version.minor).unwrap_or(Self::newest())
    }

    /// A warning for a version that is newer than the table.
    pub fn caveat(version: &Version) -> Option<String> {
        let newest = Self::newest().minor;
        (version.minor > newest)
            .then(|| format!("{version} is newer than this kadm knows; it is set up like 1.{newest}"))
    }

    pub fn has_kubelet_client_role(version: &Version) -> bool {
        Self::of(version).kubelet_client_role_since.is_some_and(|patch| version.patch >= patch)
    }

    pub fn gate(&self, gate: Gate) -> Option<GateState> {
        self.gates.iter().find(|(known, _)| *known == gate).map(|(_, state)| *state)
    }
}
