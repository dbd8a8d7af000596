//! The kubelet's and kube-proxy's documents. They stay JSON, because each release adds fields that must pass through.

use std::{fmt, net::IpAddr};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    Kind,
    documents::{ClusterConfiguration, KadmConfiguration},
    layout,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CgroupDriver {
    Systemd,
    Cgroupfs,
}

impl fmt::Display for CgroupDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Systemd { "systemd" } else { "cgroupfs" })
    }
}

/// A whole KubeletConfiguration document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KubeletConfig(pub Value);

impl KubeletConfig {
    /// The user's fields over kubeadm's defaults.
    pub fn new(
        given: &Map<String, Value>,
        cluster: &ClusterConfiguration,
        kadm: &KadmConfiguration,
        driver: CgroupDriver,
    ) -> Self {
        let defaults = json!({
            "authentication": {
                "anonymous": {"enabled": false},
                "webhook": {"enabled": true},
                "x509": {"clientCAFile": cluster.certificates_dir.child("ca.crt")},
            },
            "authorization": {"mode": "Webhook"},
            "cgroupDriver": driver,
            "clusterDNS": [kadm.dns_address.unwrap_or(cluster.networking.service_subnet.nth(10))],
            "clusterDomain": cluster.networking.dns_domain,
            "healthzBindAddress": "127.0.0.1",
            "healthzPort": 10248,
            "rotateCertificates": true,
            "staticPodPath": layout::MANIFEST_DIR,
        });
        let defaults =
            if kadm.profile.is_some() { fill(defaults, crate::hardened::kubelet_defaults()) } else { defaults };
        Self(Kind::Kubelet.document(&fill(given.clone().into(), defaults)))
    }

    pub fn requests_serving_certificate(&self) -> bool {
        self.0["serverTLSBootstrap"] == true
    }

    pub fn cgroup_driver(&self) -> Option<CgroupDriver> {
        CgroupDriver::deserialize(&self.0["cgroupDriver"]).ok()
    }
}

/// A whole KubeProxyConfiguration document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProxyConfig(pub Value);

impl ProxyConfig {
    /// The user's fields over kubeadm's defaults.
    pub fn new(given: &Map<String, Value>, cluster: &ClusterConfiguration, address: IpAddr) -> Self {
        let mut defaults = json!({
            "bindAddress": if address.is_ipv4() { "0.0.0.0" } else { "::" },
            "clientConnection": {"kubeconfig": "/var/lib/kube-proxy/kubeconfig.conf"},
        });
        if let Some(pods) = cluster.networking.pod_subnet {
            defaults["clusterCIDR"] = json!(pods);
        }
        Self(Kind::Proxy.document(&fill(given.clone().into(), defaults)))
    }
}

/// Puts defaults where `given` has nothing, null or empty text.
fn fill(given: Value, defaults: Value) -> Value {
    match (given, defaults) {
        (Value::Object(mut given), Value::Object(defaults)) => {
            for (key, default) in defaults {
                let value = fill(given.remove(&key).unwrap_or_default(), default);
                given.insert(key, value);
            }
            given.into()
        }
        (given, default) if given.is_null() || given == "" => default,
        (given, _) => given,
    }
}
