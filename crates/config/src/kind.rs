//! The kinds of document that kadm reads.

use serde_json::Value;

use crate::{
    documents::*,
    shape::{ApiVersion, Shape, Shaped},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Init,
    Cluster,
    Join,
    Reset,
    Upgrade,
    Kubelet,
    Proxy,
    Kadm,
}

impl Kind {
    pub const ALL: [Self; 8] =
        [Self::Init, Self::Cluster, Self::Join, Self::Reset, Self::Upgrade, Self::Kubelet, Self::Proxy, Self::Kadm];
    /// The kinds that describe a first control-plane node.
    pub const FOR_INIT: [Self; 5] = [Self::Init, Self::Cluster, Self::Kubelet, Self::Proxy, Self::Kadm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Init => "InitConfiguration",
            Self::Cluster => "ClusterConfiguration",
            Self::Join => "JoinConfiguration",
            Self::Reset => "ResetConfiguration",
            Self::Upgrade => "UpgradeConfiguration",
            Self::Kubelet => "KubeletConfiguration",
            Self::Proxy => "KubeProxyConfiguration",
            Self::Kadm => "KadmConfiguration",
        }
    }

    /// The values of `apiVersion` that kadm reads, newest first, with the rules that each follows.
    pub(crate) fn api_versions(self) -> &'static [(&'static str, ApiVersion)] {
        const KUBEADM: [(&str, ApiVersion); 2] =
            [("kubeadm.k8s.io/v1beta4", ApiVersion::V1beta4), ("kubeadm.k8s.io/v1beta3", ApiVersion::V1beta3)];
        match self {
            Self::Init | Self::Cluster | Self::Join => &KUBEADM,
            Self::Reset | Self::Upgrade => &KUBEADM[..1],
            Self::Kubelet => &[("kubelet.config.k8s.io/v1beta1", ApiVersion::V1beta4)],
            Self::Proxy => &[("kubeproxy.config.k8s.io/v1alpha1", ApiVersion::V1beta4)],
            Self::Kadm => &[("kadm/v1", ApiVersion::V1beta4)],
        }
    }

    pub(crate) fn shape(self) -> Shape {
        match self {
            Self::Init => InitConfiguration::shape(),
            Self::Cluster => ClusterConfiguration::shape(),
            Self::Join => JoinConfiguration::shape(),
            Self::Reset => ResetConfiguration::shape(),
            Self::Upgrade => UpgradeConfiguration::shape(),
            Self::Kubelet | Self::Proxy => Shape::Any,
            Self::Kadm => KadmConfiguration::shape(),
        }
    }

    /// `fields` as a whole document of this kind.
    pub fn document(self, fields: &impl serde::Serialize) -> Value {
        let mut document = serde_json::to_value(fields).unwrap_or_default();
        document["apiVersion"] = self.api_versions()[0].0.into();
        document["kind"] = self.name().into();
        document
    }
}
