//! A service's extra flags, without those that Kubernetes has removed.

use super::Reader;
use super::format::Common;
use crate::documents::{Argument, Arguments};

const API: &str = "services.kube-api";
const MANAGER: &str = "services.kube-controller";
const SCHEDULER: &str = "services.scheduler";
const KUBELET: &str = "services.kubelet";
const ETCD: &str = "services.etcd";

/// The services that had each flag, the flags, and what to do now. No supported release starts with any of them.
const REMOVED: [(&[&str], &str, &str); 19] = [
    (&[API], "admission-control", "use enable-admission-plugins"),
    (&[API], "basic-auth-file", "use client certificates, tokens or OIDC"),
    (&[API], "experimental-encryption-provider-config", "use secrets_encryption_config"),
    (&[API], "insecure-port insecure-bind-address", "only the secure port is served"),
    (&[API], "kubelet-https", "kubelets are always reached over HTTPS"),
    (&[API], "repair-malformed-updates enable-swagger-ui", "nothing replaces it"),
    (&[API], "service-account-api-audiences", "use api-audiences"),
    (&[MANAGER, SCHEDULER], "address port", "use bind-address and secure-port"),
    (&[MANAGER], "experimental-cluster-signing-duration", "use cluster-signing-duration"),
    (
        &[MANAGER],
        "pod-eviction-timeout",
        "use kube-api's default-not-ready-toleration-seconds and default-unreachable-toleration-seconds",
    ),
    (&[MANAGER], "horizontal-pod-autoscaler-use-rest-clients", "the metrics API is always used"),
    (
        &[SCHEDULER],
        "policy-config-file policy-configmap use-legacy-policy-config algorithm-provider",
        "use `config` with a KubeSchedulerConfiguration",
    ),
    (&[KUBELET], "allow-privileged", "use Pod Security admission"),
    (&[KUBELET], "cadvisor-port", "use the kubelet's /metrics/cadvisor"),
    (
        &[KUBELET],
        "network-plugin network-plugin-mtu cni-bin-dir cni-conf-dir cni-cache-dir docker-endpoint image-pull-progress-deadline",
        "set this in the container runtime",
    ),
    (&[KUBELET], "container-runtime", "use --cri-socket"),
    (&[KUBELET], "dynamic-config-dir", "use `kadm apply`"),
    (&[KUBELET], "azure-container-registry-config", "use a kubelet credential provider"),
    (
        &[API, MANAGER, SCHEDULER, KUBELET],
        "log-dir log-file log-file-max-size logtostderr alsologtostderr stderrthreshold",
        "logs go to standard error",
    ),
];

fn replacement(service: &str, flag: &str, value: &str) -> Option<&'static str> {
    if flag == "cloud-provider" && service != ETCD && (value != "external" || service == API) {
        return Some("set cloud_provider.name, and run your cloud's controller manager as an add-on");
    }
    let row = REMOVED
        .iter()
        .find(|(services, flags, _)| services.contains(&service) && flags.split(' ').any(|it| it == flag));
    row.map(|(.., advice)| *advice)
}

impl Reader {
    /// `extra_args` by name, and then `extra_args_array`.
    pub(super) fn flags(&mut self, service: Common<'_>) -> Arguments {
        let single = service.flags.iter().map(|(name, value)| ("extra_args", name, value));
        let repeated = service
            .repeated_flags
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| ("extra_args_array", name, value)));
        let mut flags = Arguments::default();
        for (key, name, value) in single.chain(repeated) {
            let path = format!("{}.{key}.{name}", service.path);
            match replacement(service.path, name, value) {
                Some(advice) => {
                    self.warn(&path, format!("Kubernetes has removed this setting, so it is left out; {advice}"))
                }
                None => flags.0.extend(self.parse(&path, name).map(|name| Argument { name, value: value.clone() })),
            }
        }
        flags
    }
}
