//! Puts a component's description together as kubeadm's static pod.

use std::{collections::BTreeMap, net::IpAddr};

use kadm_config::{
    At, Component, Master, Problem,
    documents::{EnvVar, HostPathMount},
};
use serde_json::{Value, json};

use crate::{Pod, control_plane, etcd, handover, images, rootless::Accounts};

/// What a manifest depends on besides the configuration.
#[derive(Clone, Debug, Default)]
pub struct Situation {
    /// Whether `ca.key` is kept elsewhere, so that the controller manager cannot sign.
    pub external_ca: bool,
    /// Whether `ca.crt` is a bundle, so that the signer's own certificate is in a file apart.
    pub signer_apart: bool,
    /// etcd's members as `name=URL`, when this master joins them.
    pub etcd_peers: Vec<String>,
    /// The users that the components run as, unless they run as root.
    pub accounts: Option<Accounts>,
}

pub(crate) struct Mount {
    host: String,
    at: String,
    kind: Option<String>,
    read_only: bool,
}

#[derive(Default)]
pub(crate) struct Mounts(BTreeMap<String, Mount>);

impl Mounts {
    pub fn add(&mut self, name: &str, path: &str, kind: &str, read_only: bool) {
        self.0.insert(name.into(), Mount { host: path.into(), at: path.into(), kind: Some(kind.into()), read_only });
    }

    /// Adds the user's mounts. One with the name or the place of a default mount replaces it.
    pub fn extend(&mut self, extra: &[HostPathMount]) {
        for mount in extra {
            self.0.retain(|_, existing| existing.at != mount.mount_path.as_str());
            let (host, at) = (mount.host_path.to_string(), mount.mount_path.to_string());
            let kind = mount.path_type.map(|kind| kind.to_string());
            self.0.insert(mount.name.to_string(), Mount { host, at, kind, read_only: mount.read_only == Some(true) });
        }
    }
}

pub(crate) struct Probes {
    pub host: Option<IpAddr>,
    pub port: u16,
    pub scheme: &'static str,
    pub live: &'static str,
    pub ready: Option<&'static str>,
    pub startup: &'static str,
    /// The kubelet's probes carry no credentials, so a server that refuses anonymous requests is only connected to.
    pub connect_only: bool,
}

pub(crate) struct Description {
    pub flags: Vec<String>,
    pub mounts: Mounts,
    pub environment: Vec<EnvVar>,
    pub requests: Value,
    pub probes: Probes,
    pub annotation: Option<(&'static str, String)>,
}

/// The manifest of one component, with the user's patches applied.
pub fn static_pod(master: &Master, component: Component, situation: &Situation) -> Result<Pod, Problem> {
    let description = match component {
        Component::Etcd => etcd::describe(master, situation),
        Component::ApiServer => control_plane::api_server(master),
        Component::ControllerManager => control_plane::controller_manager(master, situation),
        Component::Scheduler => control_plane::scheduler(master),
    };
    let patches = &master.node.patches;
    let mut assembled = assemble(master, component, description);
    if let Some(accounts) = &situation.accounts {
        accounts.confine(component, &mut assembled);
    }
    let patched =
        patches.apply_checked(component.name(), assembled, |json| Pod::new(component, json.clone()).map(drop))?;
    let mut pod =
        Pod::new(component, patched).map_err(|cause| Problem::new("", At::Nowhere, component.section(), cause))?;
    if component == Component::Etcd {
        crate::etcd::flags::respell(&mut pod);
    }
    let hands_over = master.cluster.kadm.agent && component != Component::Etcd && handover::obstacle(&pod).is_none();
    Ok(if hands_over { handover::prepare(pod) } else { pod })
}

/// The value of the class `system-node-critical`. Nothing looks it up for a static pod.
pub const NODE_CRITICAL_PRIORITY: i32 = 2_000_001_000;

fn assemble(master: &Master, component: Component, description: Description) -> Value {
    let Description { flags, mounts, environment, requests, probes, annotation } = description;
    let command = [component.name().to_owned()].into_iter().chain(flags.iter().map(|flag| literal(flag, &environment)));
    let mut container = json!({
        "name": component.name(),
        "image": images::of(&master.cluster, component),
        "imagePullPolicy": "IfNotPresent",
        "command": command.collect::<Vec<_>>(),
        "resources": {"requests": requests},
    });

    if !environment.is_empty() {
        let escaped = |variable: &EnvVar| EnvVar {
            value: variable.value.as_ref().map(|text| literal(text, &environment)),
            ..variable.clone()
        };
        container["env"] = json!(environment.iter().map(escaped).collect::<Vec<_>>());
    }
    add_probes(&mut container, &probes, master);
    let mut volumes = Vec::new();
    for (name, mount) in &mounts.0 {
        let mut entry = json!({"name": name, "mountPath": mount.at});
        if mount.read_only {
            entry["readOnly"] = true.into();
        }
        crate::pod::push(&mut container["volumeMounts"], entry);
        volumes.push(
            json!({"name": name, "hostPath": {"path": mount.host, "type": mount.kind.as_deref().unwrap_or_default()}}),
        );
    }
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": component.name(), "namespace": "kube-system", "labels": {"component": component.name(), "tier": "control-plane"}},
        "spec": {
            "containers": [container],
            "hostNetwork": true,
            "priority": NODE_CRITICAL_PRIORITY,
            "priorityClassName": "system-node-critical",
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": volumes,
        },
    });
    if let Some((key, value)) = annotation {
        pod["metadata"]["annotations"][key] = value.into();
    }
    pod
}

fn add_probes(container: &mut Value, probes: &Probes, master: &Master) {
    let mut port = json!(probes.port);
    if master.cluster.release().named_probe_ports {
        container["ports"] = json!([{"name": "probe-port", "containerPort": port, "protocol": "TCP"}]);
        port = "probe-port".into();
    }
    let startup_failures = master.node.timeouts.control_plane.0.as_secs().div_ceil(10).max(1);
    for (name, path, period, failures) in [
        ("livenessProbe", Some(probes.live), 10, 8),
        ("readinessProbe", probes.ready, 1, 3),
        ("startupProbe", Some(probes.startup), 10, startup_failures),
    ] {
        let Some(path) = path else { continue };
        let (action, mut target) = match probes.connect_only {
            true => ("tcpSocket", json!({"port": port})),
            false => ("httpGet", json!({"port": port, "path": path, "scheme": probes.scheme})),
        };
        if let Some(host) = probes.host {
            target["host"] = json!(host);
        }
        container[name] =
            json!({action: target, "periodSeconds": period, "timeoutSeconds": 15, "failureThreshold": failures});
        if period > 1 {
            container[name]["initialDelaySeconds"] = 10.into();
        }
    }
}

/// Escapes what the kubelet would expand, apart from `$(NAME)` for a variable that the user has declared.
fn literal(text: &str, declared: &[EnvVar]) -> String {
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        escaped.push(c);
        let after = &text[at + c.len_utf8()..];
        let reference = after.strip_prefix('(').and_then(|rest| rest.split_once(')')).map(|(name, _)| name);
        let undeclared = reference.is_some_and(|name| declared.iter().all(|variable| variable.name != name));
        if c == '$' && (after.starts_with('$') || undeclared) {
            escaped.push('$');
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollars_stay_text_unless_they_name_a_declared_variable() {
        let declared = [EnvVar { name: "MINE".into(), value: None, value_from: None }];
        assert_eq!(literal("a$b $$ $(OTHER) $(MINE) $", &declared), "a$b $$$ $$(OTHER) $(MINE) $");
    }
}
