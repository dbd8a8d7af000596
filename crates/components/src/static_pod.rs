//! Puts a component's description together as kubeadm's static pod.

use kadm_config::{At, Component, ControlPlane, Problem, documents::EnvVar};
use serde_json::{Value, json};

use crate::{
    Pod, control_plane,
    description::{Description, Probes, Situation},
    etcd, handover, images,
};

/// The manifest of one component, with the user's patches applied.
pub fn static_pod(control_plane: &ControlPlane, component: Component, situation: &Situation) -> Result<Pod, Problem> {
    let description = match component {
        Component::Etcd => etcd::describe(control_plane, situation),
        Component::ApiServer => control_plane::api_server(control_plane),
        Component::ControllerManager => control_plane::controller_manager(control_plane, situation),
        Component::Scheduler => control_plane::scheduler(control_plane),
    };
    let patches = &control_plane.node.patches;
    let mut assembled = assemble(control_plane, component, description);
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
    let hands_over =
        control_plane.cluster.kadm.agent && component != Component::Etcd && handover::obstacle(&pod).is_none();
    Ok(if hands_over { handover::prepare(pod) } else { pod })
}

/// The value of the class `system-node-critical`. Nothing looks it up for a static pod.
pub const NODE_CRITICAL_PRIORITY: i32 = 2_000_001_000;

fn assemble(control_plane: &ControlPlane, component: Component, description: Description) -> Value {
    let Description { flags, mounts, environment, requests, probes, annotation } = description;
    let command = [component.name().to_owned()].into_iter().chain(flags.iter().map(|flag| literal(flag, &environment)));
    let mut container = json!({
        "name": component.name(),
        "image": images::of(&control_plane.cluster, component),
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
    add_probes(&mut container, &probes, control_plane);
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

fn add_probes(container: &mut Value, probes: &Probes, control_plane: &ControlPlane) {
    let mut port = json!(probes.port);
    if control_plane.cluster.release().named_probe_ports {
        container["ports"] = json!([{"name": "probe-port", "containerPort": port, "protocol": "TCP"}]);
        port = "probe-port".into();
    }
    let startup_failures = control_plane.node.timeouts.control_plane.0.as_secs().div_ceil(10).max(1);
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
