//! What each component says of itself, before it is made a pod.

use std::{collections::BTreeMap, net::IpAddr};

use kadm_config::documents::{EnvVar, HostPathMount};
use serde_json::Value;

use crate::rootless::Accounts;

/// What a manifest depends on besides the configuration.
#[derive(Clone, Debug, Default)]
pub struct Situation {
    /// Whether `ca.key` is kept elsewhere, so that the controller manager cannot sign.
    pub external_ca: bool,
    /// Whether `ca.crt` is a bundle, so that the signer's own certificate is in a file apart.
    pub signer_apart: bool,
    /// etcd's members as `name=URL`, when this control-plane node joins them.
    pub etcd_peers: Vec<String>,
    /// The users that the components run as, unless they run as root.
    pub accounts: Option<Accounts>,
}

pub(crate) struct Mount {
    pub host: String,
    pub at: String,
    pub kind: Option<String>,
    pub read_only: bool,
}

#[derive(Default)]
pub(crate) struct Mounts(pub BTreeMap<String, Mount>);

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
