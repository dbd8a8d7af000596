use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
};

use kadm_config::{At, Component, Problem, documents::Arguments, yaml};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The annotation whose change restarts a pod.
pub const RESTARTED: &str = "kubectl.kubernetes.io/restartedAt";

pub const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

/// A control-plane pod. It stays JSON so that fields from newer releases, patches and edits pass through.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    component: Component,
    json: Value,
}

impl Pod {
    /// Checks that `json` is a pod with a container named after the component.
    pub fn new(component: Component, json: Value) -> Result<Self, String> {
        kadm_config::patch::check_type::<k8s_openapi::api::core::v1::Pod>(&json)
            .map_err(|error| format!("it is not a valid Pod: {error}"))?;
        let pod = Self { component, json };
        pod.position().map(|_| pod.clone()).ok_or_else(|| format!("it has no container named {component}"))
    }

    pub fn parse(component: Component, file: &str, bytes: &[u8]) -> Result<Self, Problem> {
        Self::new(component, yaml::read_one(file, bytes)?)
            .map_err(|message| Problem::new(file, At::Nowhere, "", message))
    }

    pub fn component(&self) -> Component {
        self.component
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    pub(crate) fn json_mut(&mut self) -> &mut Value {
        &mut self.json
    }

    pub fn to_yaml(&self) -> String {
        yaml::write(&self.json)
    }

    fn position(&self) -> Option<usize> {
        items(&self.json["spec"]["containers"]).iter().position(|container| container["name"] == self.component.name())
    }

    pub fn container(&self) -> &Value {
        &self.json["spec"]["containers"][self.position().unwrap_or(0)]
    }

    pub(crate) fn container_mut(&mut self) -> &mut Value {
        let position = self.position().unwrap_or(0);
        &mut self.json["spec"]["containers"][position]
    }

    pub fn image(&self) -> &str {
        self.container()["image"].as_str().unwrap_or_default()
    }

    /// The flags' names and values, whether written `--a=b`, `--a b` or `--a`.
    pub fn flags(&self) -> Vec<(&str, &str)> {
        let words = ["command", "args"].into_iter().flat_map(|list| items(&self.container()[list]));
        Arguments::pairs(words.filter_map(Value::as_str))
    }

    /// The value that the program will use.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags().into_iter().rev().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    /// Changes a flag where it stands, or adds it at the end.
    pub fn set_flag(&mut self, name: &str, value: &str) {
        let setting = Value::from(format!("--{name}={value}"));
        if !self.replace_flag(name, Some(&setting)) {
            let container = self.container_mut();
            let list = if container["args"].is_array() { "args" } else { "command" };
            push(&mut container[list], setting);
        }
    }

    pub fn remove_flag(&mut self, name: &str) {
        self.replace_flag(name, None);
    }

    /// Says whether the flag was there.
    fn replace_flag(&mut self, name: &str, setting: Option<&Value>) -> bool {
        let (bare, joined, mut found) = (format!("--{name}"), format!("--{name}="), false);
        for list in ["command", "args"] {
            let Some(Value::Array(words)) = self.container_mut().get_mut(list) else { continue };
            let mut after_bare = false;
            words.retain_mut(|word| {
                let text = word.as_str().unwrap_or_default();
                let is_old_value = after_bare && !text.starts_with('-');
                after_bare = text == bare;
                let is_flag = after_bare || text.starts_with(&joined);
                found |= is_flag;
                match setting.filter(|_| is_flag) {
                    Some(setting) => word.clone_from(setting),
                    None => return !is_flag && !is_old_value,
                }
                true
            });
        }
        found
    }

    /// Makes it a new pod to the kubelet, with nothing else changed.
    pub fn mark_restarted(&mut self, when: impl std::fmt::Display) {
        self.json["metadata"]["annotations"][RESTARTED] = when.to_string().into();
    }

    /// The address that the component binds, unless it binds them all.
    pub fn specific_address(&self) -> Option<IpAddr> {
        self.flag("bind-address")?.parse().ok().filter(|address: &IpAddr| !address.is_unspecified())
    }

    pub fn port(&self) -> u16 {
        self.flag("secure-port").and_then(|port| port.parse().ok()).unwrap_or(self.component.default_port())
    }

    /// The URL at which this machine reaches the component's health checks.
    pub fn health_server(&self) -> String {
        match self.flag("listen-metrics-urls").and_then(|urls| urls.split(',').next()) {
            Some(url) => url.replace("0.0.0.0", "127.0.0.1"),
            None => format!(
                "https://{}",
                SocketAddr::new(self.specific_address().unwrap_or(Ipv4Addr::LOCALHOST.into()), self.port())
            ),
        }
    }

    /// Where a path that the container sees is on the host, if a host path is mounted there.
    pub fn host_path(&self, path: &str) -> Option<String> {
        let mounts = items(&self.container()["volumeMounts"]).iter().filter_map(|mount| {
            let rest = path.strip_prefix(mount["mountPath"].as_str()?.trim_end_matches('/'))?;
            let volume = items(&self.json["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"])?;
            let below = mount["subPath"].as_str().map(|below| format!("/{below}")).unwrap_or_default();
            let host = format!("{}{below}{rest}", volume["hostPath"]["path"].as_str()?.trim_end_matches('/'));
            (rest.is_empty() || rest.starts_with('/')).then_some((rest.len(), host))
        });
        mounts.min().map(|(_, host)| host)
    }

    /// Each flag that names a file or a folder that no volume brings, in words. The images hold only the program.
    pub fn unmounted(&self) -> Vec<String> {
        const ENDS: [&str; 7] = ["file", "config", "certificate", "authority", "key", "data-dir", "wal-dir"];
        let mounts = items(&self.container()["volumeMounts"]).iter().filter_map(|mount| mount["mountPath"].as_str());
        let is_outside = |path: &str| {
            path.starts_with('/') && !mounts.clone().chain(["/dev"]).any(|at| Path::new(path).starts_with(at))
        };
        let is_needed =
            |flag: &str| ENDS.iter().any(|end| flag.ends_with(end)) && !matches!(flag, "log-file" | "cloud-config");
        let flags = self.flags().into_iter().filter(|(flag, value)| is_needed(flag) && is_outside(value));
        flags
            .map(|(flag, path)| format!("`{flag}` of {} names {path}, which is not mounted in its pod", self.component))
            .collect()
    }

    /// Mounts a host path, in place of whatever is mounted at `at`.
    pub fn mount(&mut self, name: &str, host_path: &str, kind: &str, at: &str, read_only: bool) {
        self.unmount(at);
        push(&mut self.container_mut()["volumeMounts"], json!({"name": name, "mountPath": at, "readOnly": read_only}));
        push(&mut self.json["spec"]["volumes"], json!({"name": name, "hostPath": {"path": host_path, "type": kind}}));
    }

    pub fn unmount(&mut self, at: &str) {
        let Some(Value::Array(mounts)) = self.container_mut().get_mut("volumeMounts") else { return };
        let Some(position) = mounts.iter().position(|mount| mount["mountPath"] == at) else { return };
        let name = mounts.remove(position)["name"].take();
        if !mounts.iter().any(|mount| mount["name"] == name)
            && let Some(Value::Array(volumes)) = self.json["spec"].get_mut("volumes")
        {
            volumes.retain(|volume| volume["name"] != name);
        }
    }
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub(crate) fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

pub(crate) fn remove(object: &mut Value, keys: &[&str]) {
    if let Value::Object(fields) = object {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
