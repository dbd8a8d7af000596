//! A service's image, binds and environment.

use serde_json::{Value, json};

use super::{Reader, format::Common};
use crate::{
    At, Component, DnsName, ImageTag,
    documents::{ControlPlaneComponent, EnvVar, HostPathMount},
};

pub fn tag(image: &str) -> Option<ImageTag> {
    image.rsplit('/').next()?.split('@').next()?.split_once(':')?.1.parse().ok()
}

impl Reader {
    /// The image, unless it is Rancher's: those start through scripts that expect RKE.
    pub(super) fn image(&mut self, path: &str, image: Option<&str>) -> Option<String> {
        let image = image?;
        if image.split('/').any(|part| part == "rancher" || part.starts_with("hyperkube")) {
            self.ignored.insert(if path.starts_with("system_images") { "system_images" } else { path }.into());
            return None;
        }
        if !image.chars().all(|c| c.is_ascii_alphanumeric() || "-._/:@[]".contains(c)) || image.contains("://") {
            self.error(path, format!("{image:?} is not the name of an image"));
        }
        Some(image.into())
    }

    pub(super) fn binds(&mut self, service: Common<'_>) -> Vec<HostPathMount> {
        let mut mounts: Vec<HostPathMount> = Vec::new();
        for (index, bind) in service.binds.iter().enumerate() {
            let path = format!("{}.extra_binds[{index}]", service.path);
            let (host, at, options) = match bind.split(':').collect::<Vec<_>>()[..] {
                [host, at] => (host, at, ""),
                [host, at, options] => (host, at, options),
                _ => {
                    self.error(&path, format!("{bind:?} must be HOST-PATH:CONTAINER-PATH, and may end in :ro"));
                    continue;
                }
            };
            let (Some(host_path), Some(mount_path)) = (self.parse(&path, host), self.parse(&path, at)) else {
                continue;
            };
            for option in options.split(',').filter(|option| !["", "ro", "rw"].contains(option)) {
                self.ignored.insert(format!("the bind option {option}"));
            }
            if mounts.iter().any(|mount| mount.mount_path == mount_path) {
                self.error(&path, format!("{mount_path} is mounted twice; remove one"));
            }
            let read_only = options.split(',').any(|option| option == "ro").then_some(true);
            mounts.push(HostPathMount {
                name: DnsName(format!("bind-{index}")),
                host_path,
                mount_path,
                read_only,
                path_type: None,
            });
        }
        mounts
    }

    /// No error here repeats an item, which may hold a secret.
    pub(super) fn environment(&mut self, service: Common<'_>) -> Vec<EnvVar> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let mut variables: Vec<EnvVar> = Vec::new();
        for (index, item) in service.environment.iter().enumerate() {
            match item.expose().split_once('=').filter(|(name, _)| is_name(name)) {
                Some((name, value)) => {
                    variables.retain(|earlier| earlier.name != name);
                    variables.push(EnvVar { name: name.into(), value: Some(value.into()), value_from: None });
                }
                None => self.error(&format!("{}.extra_env[{index}]", service.path), "this must be NAME=VALUE"),
            }
        }
        variables
    }

    /// Adds a strategic patch, for what a ClusterConfiguration has no field.
    pub(super) fn patch(&mut self, target: &str, path: &str, body: Value) {
        let line = if let At::Line(line) = self.line(path) { line } else { 1 };
        self.shared.patches.push(target, body, &self.found.file, line);
    }

    /// The patch that gives a pod's container an image, mounts and variables, unless there are none.
    pub(super) fn pod_patch(
        container: &str,
        image: Option<String>,
        binds: &[HostPathMount],
        variables: &[EnvVar],
    ) -> Option<Value> {
        let mut spec = json!({"containers": [{"name": container}]});
        let unchanged = spec.clone();
        if let Some(image) = image {
            spec["containers"][0]["image"] = image.into();
        }
        if !binds.is_empty() {
            let mount = |it: &HostPathMount| json!({"name": it.name, "mountPath": it.mount_path, "readOnly": it.read_only == Some(true)});
            spec["containers"][0]["volumeMounts"] = binds.iter().map(mount).collect();
            spec["volumes"] =
                binds.iter().map(|it| json!({"name": it.name, "hostPath": {"path": it.host_path}})).collect();
        }
        if !variables.is_empty() {
            // The kubelet expands `$(NAME)`, and turns `$$` into `$`.
            let literal =
                |it: &EnvVar| json!({"name": it.name, "value": it.value.as_ref().map(|text| text.replace('$', "$$"))});
            spec["containers"][0]["env"] = variables.iter().map(literal).collect();
        }
        (spec != unchanged).then(|| json!({"spec": spec}))
    }

    /// One of the three components of the control plane.
    pub(super) fn component(&mut self, component: Component, service: Common<'_>) -> ControlPlaneComponent {
        let image = self.image(&format!("{}.image", service.path), service.image);
        if let Some(patch) = Self::pod_patch(component.name(), image, &[], &[]) {
            self.patch(component.name(), service.path, patch);
        }
        ControlPlaneComponent {
            extra_args: self.flags(service),
            extra_volumes: self.binds(service),
            extra_envs: self.environment(service),
        }
    }
}
