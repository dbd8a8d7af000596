//! A program that a node runs, as a view of the pod or the files that start it, without its secrets.

use std::collections::BTreeMap;

use kadm_components::{Pod, kubelet, workload};
use kadm_config::{Cluster, ControlPlane, HIDDEN, Node, documents::Taint, layout, redact};
use kadm_plan::Result;
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    pub name: String,
    /// `static pod`, `DaemonSet`, `Deployment` or `systemd`.
    pub run_by: &'static str,
    pub image: Option<String>,
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub mounts: Vec<Mount>,
    pub health_check: Option<String>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    pub host_path: String,
    pub mount_path: String,
    pub read_only: bool,
}

/// A flag ends in such a word when it takes the secret itself, and a path is no secret.
fn shown_word(word: &str) -> String {
    let is_secret = |(name, value): &(&str, &str)| {
        kadm_config::SECRET_WORDS.iter().any(|end| name.ends_with(end))
            && !value.starts_with('/')
            && !["", "true", "false"].contains(value)
    };
    word.split_once('=').filter(is_secret).map_or_else(|| redact(word), |(name, _)| format!("{name}={HIDDEN}"))
}

fn shown_variable(name: &str, value: &str) -> (String, String) {
    (name.into(), kadm_config::redact_variable(name, value))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// What the kubelet makes of a pod's text.
fn unescaped(text: &Value) -> String {
    text.as_str().unwrap_or_default().replace("$$", "$")
}

impl Process {
    fn of_container(spec: &Value, container: &Value, run_by: &'static str) -> Self {
        let mount = |mount: &Value| {
            let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"])?;
            let (host_path, mount_path) =
                (volume["hostPath"]["path"].as_str()?.into(), mount["mountPath"].as_str()?.into());
            Some(Mount { host_path, mount_path, read_only: mount["readOnly"] == true })
        };
        let variable = |it: &Value| {
            let from = it["valueFrom"]["fieldRef"]["fieldPath"].as_str().map(|field| format!("<{field}>"));
            Some(shown_variable(it["name"].as_str()?, &from.unwrap_or_else(|| unescaped(&it["value"]))))
        };
        Self {
            name: unescaped(&container["name"]),
            run_by,
            image: container["image"].as_str().map(str::to_owned),
            command: items(&container["command"]).map(|word| shown_word(&unescaped(word))).collect(),
            environment: items(&container["env"]).filter_map(variable).collect(),
            mounts: items(&container["volumeMounts"]).filter_map(mount).collect(),
            health_check: None,
        }
    }

    pub fn of_component(pod: &Pod, is_hosted: bool) -> Self {
        let run_by = if is_hosted { workload::kind(pod.component()) } else { "static pod" };
        let (server, path) = (pod.health_server(), pod.container()["livenessProbe"]["httpGet"]["path"].as_str());
        let health_check =
            Some(path.map_or_else(|| server.replace("https:", "tcp:"), |path| format!("{server}{path}")));
        Self { health_check, ..Self::of_container(&pod.json()["spec"], pod.container(), run_by) }
    }

    fn of_service(name: &str, command: Vec<String>, health_check: Option<String>) -> Self {
        let (environment, mounts) = Default::default();
        Self { name: name.into(), run_by: "systemd", image: None, command, environment, mounts, health_check }
    }
}

pub fn kube_proxy(control_plane: &ControlPlane) -> Result<Option<Process>> {
    let objects = kadm_addons::kube_proxy::objects(control_plane)?;
    let Some(set) = objects.iter().find(|object| object["kind"] == "DaemonSet") else { return Ok(None) };
    let (spec, address) =
        (&set["spec"]["template"]["spec"], control_plane.cluster.proxy.0["healthzBindAddress"].as_str());
    let port = address.and_then(|it| it.rsplit_once(':')).map_or("10256", |(_, port)| port);
    let health_check = Some(format!("http://127.0.0.1:{port}/healthz"));
    Ok(Some(Process { health_check, ..Process::of_container(spec, &spec["containers"][0], "DaemonSet") }))
}

/// The kubelet's unit puts the flags for its kubeconfigs and its configuration file before these.
pub fn kubelet(cluster: &Cluster, node: &Node, taints: &[Taint]) -> Result<Process> {
    let flags = kubelet::flags(cluster, node, None, taints);
    let command = ["kubelet".into()].into_iter().chain(flags.iter().map(|flag| shown_word(flag))).collect();
    let health_check = kubelet::health_address(cluster, node)?.map(|address| format!("http://{address}/healthz"));
    let environment = node.kubelet_environment.iter().map(|(name, value)| shown_variable(name, value)).collect();
    Ok(Process { environment, ..Process::of_service("kubelet", command, health_check) })
}

pub fn agent_binary() -> String {
    format!("{}/kadm", layout::AGENT_FOLDERS[0])
}

pub fn agent() -> Process {
    let health_check = format!("http://127.0.0.1:{}/metrics", layout::AGENT_PORT);
    Process::of_service("kadm-agent", vec![agent_binary(), "agent".into()], Some(health_check))
}
