//! Takes out of a file what is not set, and what has no meaning here.

use std::collections::BTreeSet;

use crate::{
    Problem,
    yaml::{Content, Tree},
};

/// A `*` ends a key that may go on in any way, or stands for any one service.
const MEANINGLESS: [&str; 41] = [
    // SSH and Docker.
    "bastion_host",
    "cri_dockerd_*",
    "enable_cri_dockerd",
    "ignore_docker_version",
    "nodes.docker_socket",
    "nodes.port",
    "nodes.ssh_*",
    "nodes.user",
    "services.etcd.gid",
    "services.etcd.uid",
    "services.kubelet.extra_binds",
    "services.kubelet.image",
    "services.kubelet.infra_container_image",
    "ssh_*",
    // Rancher's own charts.
    "addon_job_timeout",
    "dns.linear_autoscaler_params",
    "dns.node_selector",
    "dns.nodelocal",
    "dns.options",
    "dns.reversecidrs",
    "dns.stubdomains",
    "dns.tolerations",
    "dns.update_strategy",
    "dns.upstreamnameservers",
    "ingress",
    "monitoring",
    "network.*",
    // Windows, Rancher's server, and what are commands in kadm.
    "authorization.options",
    "cloud_provider.useInstanceMetadataHostname",
    "nodes.nodeName",
    "private_registries.ecr_credential_plugin",
    "restore",
    "rotate_certificates",
    "rotate_encryption_key",
    "services.*.win_*",
    "services.etcd.backup_config.safe_timestamp",
    "services.etcd.backup_config.timeout",
    "upgrade_strategy",
    "win_prefix_path",
    "authentication.options",
    "private_registries.ecrCredentialPlugin",
];

/// The keys below which empty text is a value.
const VERBATIM: [&str; 6] =
    ["labels", "custom_config", "policy", "admission_configuration", "configuration", "harvesterCloudProvider"];

/// Parts of the keys that ask for a protection, and of the sections that hold such keys.
const PROTECTIVE: [&str; 12] = [
    "admission",
    "always_pull",
    "audit",
    "authentication",
    "authorization",
    "backup_config",
    "encrypt",
    "rate_limit",
    "secur",
    "serving_cert",
    "network_policy",
    "hardened",
];

/// Whether an unknown key, or the one that it was probably meant to be, is one of those or a section above them.
pub fn asks_for_protection(unknown: &Problem) -> bool {
    let (meant, key) = (unknown.message.split('`').nth(1).unwrap_or_default(), unknown.field.to_lowercase());
    ["services", "kube-api", "kubelet", "etcd", "extra_args", "taints"].contains(&meant)
        || key.ends_with("profile")
        || PROTECTIVE.iter().any(|part| key.contains(part) || meant.contains(part))
}

fn is_meaningless(path: &str) -> bool {
    let fits =
        |(pattern, key): (&str, &str)| pattern.strip_suffix('*').map_or(pattern == key, |start| key.starts_with(start));
    let depth = path.split('.').count();
    let matches = |pattern: &&str| {
        pattern.as_bytes().first() == path.as_bytes().first()
            && pattern.split('.').zip(path.split('.')).all(fits)
            && pattern.split('.').count() == depth
    };
    path != "network.plugin" && MEANINGLESS.iter().any(matches)
}

fn is_blank(tree: &Tree) -> bool {
    tree.content == Content::Null || tree.text() == Some("")
}

/// Whether a value says more than Go's zero value, which `rke config` writes for each key.
fn says_something(tree: &Tree) -> bool {
    match &tree.content {
        Content::Null => false,
        Content::Scalar { text, .. } => !["", "0", "false"].contains(&text.as_str()),
        Content::List(items) => items.iter().any(says_something),
        Content::Map(entries) => entries.iter().any(|entry| says_something(&entry.value)),
    }
}

/// `path` has no list indices, so each key is noted in `ignored` once.
pub fn sift(tree: &mut Tree, path: &str, ignored: &mut BTreeSet<String>) {
    match &mut tree.content {
        Content::List(items) => {
            items.retain(|item| !is_blank(item));
            items.iter_mut().for_each(|item| sift(item, path, ignored));
        }
        Content::Map(entries) => entries.retain_mut(|entry| {
            let path = if path.is_empty() { entry.key.clone() } else { format!("{path}.{}", entry.key) };
            if is_meaningless(&path) {
                ignored.extend(says_something(&entry.value).then_some(path));
                return false;
            }
            if let (Content::Map(labels), "nodes.labels") = (&mut entry.value.content, path.as_str()) {
                let unset = labels.iter_mut().filter(|label| label.value.content == Content::Null);
                unset.for_each(|label| label.value.content = Content::Scalar { text: String::new(), plain: false });
            }
            if !VERBATIM.contains(&entry.key.as_str()) {
                sift(&mut entry.value, &path, ignored);
            }
            !is_blank(&entry.value) && entry.value.content != Content::Map(Vec::new())
        }),
        Content::Null | Content::Scalar { .. } => {}
    }
}
