//! A service's extra flags, without those that Kubernetes has removed.

use super::{Reader, format::Common};
use crate::documents::{Argument, Arguments};

const API: &str = "services.kube-api";
const MANAGER: &str = "services.kube-controller";
const SCHEDULER: &str = "services.scheduler";
const KUBELET: &str = "services.kubelet";
const ETCD: &str = "services.etcd";
const PROXY: &str = "services.kubeproxy";

/// Flags that other parts of the cluster must agree with, and how to say it instead.
const OWNED: [(&[&str], &str, &str); 7] = [
    (&[ETCD], "data-dir", "use prefix_path, or mount a disk at /var/lib/etcd"),
    (&[API], "secure-port", "an inventory's control-plane nodes serve on 6443"),
    (&[API, MANAGER], "service-cluster-ip-range", "use the key service_cluster_ip_range"),
    (&[MANAGER], "cluster-cidr", "use the key cluster_cidr"),
    (&[KUBELET], "node-ip", "give each node its internal_address"),
    (&[KUBELET], "hostname-override", "give each node its hostname_override"),
    (&[KUBELET], "register-with-taints", "give each node its taints"),
];

/// Gates that RKE's users often set, and that no supported release knows.
const REMOVED_GATES: &str = "CSIMigration CSINodeInfo CronJobControllerV2 DynamicKubeletConfig EndpointSlice EphemeralContainers \
    ExpandCSIVolumes ExpandPersistentVolumes IPv6DualStack MountPropagation PodPriority PodSecurity PodShareProcessNamespace \
    RemoveSelfLink SeccompDefault TTLAfterFinished TaintBasedEvictions VolumeSnapshotDataSource";

/// The services that had each flag, the flags, and what to do now.
const REMOVED: [(&[&str], &str, &str); 22] = [
    (&[API], "cloud-config", "the cloud's controller manager reads that file"),
    (&[ETCD], "enable-v2", "use etcd's v3 API"),
    (&[KUBELET], "keep-terminated-pod-volumes", "nothing replaces it"),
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
        &[API, MANAGER, SCHEDULER, KUBELET, PROXY],
        "log-dir log-file log-file-max-size logtostderr alsologtostderr stderrthreshold",
        "logs go to standard error",
    ),
];

/// Of those, the ones that nobody may take to be in force.
const PROTECTIVE: [&str; 3] = ["admission-control", "allow-privileged", "experimental-encryption-provider-config"];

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
    fn known_gates(&mut self, path: &str, list: &str) -> String {
        let is_removed = |gate: &&str| REMOVED_GATES.split(' ').any(|removed| gate.split('=').next() == Some(removed));
        let (removed, known): (Vec<_>, Vec<_>) = list.split(',').map(str::trim).partition(is_removed);
        for gate in removed {
            self.warn(
                path,
                format!("Kubernetes has removed the gate in {gate}, so it is left out; nothing switches that any more"),
            );
        }
        known.join(",")
    }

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
            if let Some((.., advice)) =
                OWNED.iter().find(|(services, flag, _)| services.contains(&service.path) && flag == name)
            {
                self.error(&path, format!("kadm sets this flag itself; {advice}"));
            }
            let value = if name == "feature-gates" { &self.known_gates(&path, value) } else { value };
            match replacement(service.path, name, value) {
                None if value.is_empty() => {}
                Some(advice)
                    if PROTECTIVE.contains(&name.as_str()) && !(name == "allow-privileged" && value == "true") =>
                {
                    self.error(
                        &path,
                        format!("Kubernetes has removed this setting, so it would protect nothing; {advice}"),
                    )
                }
                Some(advice) => {
                    self.warn(&path, format!("Kubernetes has removed this setting, so it is left out; {advice}"))
                }
                None => {
                    let pair = self.parse(&path, name).zip(self.own_path(service, &path, name, value));
                    flags.0.extend(pair.map(|(name, value)| Argument { name, value }));
                }
            }
        }
        flags
    }
}
