//! Documents that have been checked, and where each of their fields was given.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{At, Kind, Problem, Runs, SecretText, documents::*, patch::Patches, shape::Places};

/// For an inventory: the key and the line that each of kubeadm's fields came from.
pub(crate) type OwnKeys = BTreeMap<&'static str, (String, At)>;

/// What an inventory says of one node, and kubeadm's documents cannot.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// None for a plain worker.
    pub runs: Option<Runs>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) kubelet_environment: BTreeMap<String, String>,
    pub(crate) files: BTreeMap<String, SecretText>,
    pub(crate) patches: Patches,
}

/// Checked documents. A kind that was not given has its defaults.
#[derive(Clone, Debug, Default)]
pub struct Documents {
    pub init: InitConfiguration,
    pub cluster: ClusterConfiguration,
    pub join: JoinConfiguration,
    pub reset: ResetConfiguration,
    pub upgrade: UpgradeConfiguration,
    pub kubelet: Map<String, Value>,
    pub proxy: Map<String, Value>,
    pub kadm: KadmConfiguration,
    pub warnings: Vec<Problem>,
    /// Set when an inventory describes this node.
    pub placement: Option<Placement>,
    pub(crate) file: String,
    pub(crate) places: BTreeMap<Kind, Places>,
    pub(crate) own_keys: OwnKeys,
}

impl Documents {
    pub(crate) fn store(&mut self, kind: Kind, mut fields: Map<String, Value>) -> serde_json::Result<()> {
        fn typed<T: DeserializeOwned>(fields: Map<String, Value>) -> serde_json::Result<T> {
            serde_json::from_value(fields.into())
        }
        if matches!(kind, Kind::Kubelet | Kind::Proxy) {
            // Some tools give every document a `metadata`, which these programs would warn about at each start.
            fields.remove("metadata");
        }
        match kind {
            Kind::Init => self.init = typed(fields)?,
            Kind::Cluster => self.cluster = typed(fields)?,
            Kind::Join => self.join = typed(fields)?,
            Kind::Reset => self.reset = typed(fields)?,
            Kind::Upgrade => self.upgrade = typed(fields)?,
            Kind::Kadm => self.kadm = typed(fields)?,
            Kind::Kubelet => self.kubelet = fields,
            Kind::Proxy => self.proxy = fields,
        }
        Ok(())
    }

    pub(crate) fn move_v1beta3_timeouts(&mut self) {
        if let Some(timeout) = self.cluster.api_server.timeout_for_control_plane.take() {
            self.init.timeouts.control_plane = timeout;
        }
        if let Some(timeout) = self.join.discovery.timeout.take() {
            self.join.timeouts.discovery = Some(timeout);
        }
    }

    /// To kubeadm an empty list of usages or groups means the default one.
    pub(crate) fn fill_empty_token_lists(&mut self) {
        for token in &mut self.init.bootstrap_tokens {
            let default = BootstrapToken::default();
            if token.usages.is_empty() {
                token.usages = default.usages;
            }
            if token.groups.is_empty() {
                token.groups = default.groups;
            }
        }
    }

    /// Whether the file or a flag gave a document of this kind.
    pub fn has(&self, kind: Kind) -> bool {
        self.places.contains_key(&kind)
    }

    /// Whether the file or a flag gave this field, be it right or wrong.
    pub fn gave(&self, kind: Kind, path: &str) -> bool {
        self.places.get(&kind).is_some_and(|places| places.given.contains_key(path))
    }

    /// A problem with a field, placed where the user gave it, or else at the section of the file that lacks it.
    pub fn problem(&self, kind: Kind, path: &str, message: impl Into<String>) -> Problem {
        let by_flag = matches!(self.places.get(&kind).and_then(|it| it.given.get(path)), Some(At::Flag(_)));
        if let Some((_, (key, at))) = self.own_keys.iter().find(|(field, _)| path.starts_with(**field) && !by_flag) {
            let message = self.own_keys.iter().fold(message.into(), |text: String, (field, (key, _))| {
                if field.contains('.') { text.replace(field, key) } else { text }
            });
            return Problem::new(&self.file, *at, key, message);
        }
        let Some(places) = self.places.get(&kind) else { return Problem::new(&self.file, At::Nowhere, path, message) };
        let path = places.written.get(path).map_or(path, String::as_str);
        let sections = path.rmatch_indices('.').filter_map(|(end, _)| places.given.get(&path[..end]));
        let at = places.given.get(path).into_iter().chain(sections.filter(|at| matches!(at, At::Line(_)))).next();
        Problem::new(&self.file, at.copied().unwrap_or_default(), path, message)
    }
}
