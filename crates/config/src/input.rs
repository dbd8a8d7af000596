//! A configuration file and the flags over it, read into documents.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{
    At, Problem, Problems,
    documents::*,
    inventory::Placement,
    problem::suggestion,
    shape::{ApiVersion, Findings, Places, Shape, Shaped},
    validate,
    yaml::{self, Content, Entry, Repeats, Tree},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Init,
    Cluster,
    Join,
    Reset,
    Upgrade,
    Kubelet,
    Proxy,
    Kadm,
}

impl Kind {
    pub const ALL: [Self; 8] =
        [Self::Init, Self::Cluster, Self::Join, Self::Reset, Self::Upgrade, Self::Kubelet, Self::Proxy, Self::Kadm];
    /// The kinds that describe a first master.
    pub const FOR_INIT: [Self; 5] = [Self::Init, Self::Cluster, Self::Kubelet, Self::Proxy, Self::Kadm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Init => "InitConfiguration",
            Self::Cluster => "ClusterConfiguration",
            Self::Join => "JoinConfiguration",
            Self::Reset => "ResetConfiguration",
            Self::Upgrade => "UpgradeConfiguration",
            Self::Kubelet => "KubeletConfiguration",
            Self::Proxy => "KubeProxyConfiguration",
            Self::Kadm => "KadmConfiguration",
        }
    }

    /// The values of `apiVersion` that kadm reads, newest first, with the rules that each follows.
    pub(crate) fn api_versions(self) -> &'static [(&'static str, ApiVersion)] {
        const KUBEADM: [(&str, ApiVersion); 2] =
            [("kubeadm.k8s.io/v1beta4", ApiVersion::V1beta4), ("kubeadm.k8s.io/v1beta3", ApiVersion::V1beta3)];
        match self {
            Self::Init | Self::Cluster | Self::Join => &KUBEADM,
            Self::Reset | Self::Upgrade => &KUBEADM[..1],
            Self::Kubelet => &[("kubelet.config.k8s.io/v1beta1", ApiVersion::V1beta4)],
            Self::Proxy => &[("kubeproxy.config.k8s.io/v1alpha1", ApiVersion::V1beta4)],
            Self::Kadm => &[("kadm/v1", ApiVersion::V1beta4)],
        }
    }

    pub(crate) fn shape(self) -> Shape {
        match self {
            Self::Init => InitConfiguration::shape(),
            Self::Cluster => ClusterConfiguration::shape(),
            Self::Join => JoinConfiguration::shape(),
            Self::Reset => ResetConfiguration::shape(),
            Self::Upgrade => UpgradeConfiguration::shape(),
            Self::Kubelet | Self::Proxy => Shape::Any,
            Self::Kadm => KadmConfiguration::shape(),
        }
    }

    /// `fields` as a whole document of this kind.
    pub fn document(self, fields: &impl serde::Serialize) -> Value {
        let mut document = serde_json::to_value(fields).unwrap_or_default();
        document["apiVersion"] = self.api_versions()[0].0.into();
        document["kind"] = self.name().into();
        document
    }
}

/// What an unknown field is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// For what a newer kadm may have stored.
    Tolerate,
    /// As kubeadm does, but for kadm's own document: there a misspelt field may be a protection that is not given.
    Warn,
    Refuse,
}

/// What a flag sets a field to.
pub enum Override {
    One(String),
    List(Vec<String>),
    Map(Vec<(String, String)>),
}

/// Documents that have not been checked yet.
#[derive(Clone, Default)]
pub struct Input {
    file: String,
    trees: Vec<(Kind, ApiVersion, Tree)>,
    errors: Vec<(Option<Kind>, Problem)>,
    unknown: Vec<Problem>,
    pub(crate) own_keys: OwnKeys,
}

/// For an inventory: the key and the line that each of kubeadm's fields came from.
pub(crate) type OwnKeys = BTreeMap<&'static str, (String, At)>;

impl Input {
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Problems> {
        Self::parse_with(Repeats::Merge, file, bytes)
    }

    pub fn parse_with(repeats: Repeats, file: &str, bytes: &[u8]) -> Result<Self, Problems> {
        let (trees, warnings) = yaml::read_with(repeats, file, bytes)?;
        if trees.is_empty() {
            return Err(Problem::new(file, At::Nowhere, "", "the file holds no document").into());
        }
        let mut input = Self::of(file, trees);
        input.unknown.extend(warnings);
        Ok(input)
    }

    pub(crate) fn of(file: &str, trees: impl IntoIterator<Item = Tree>) -> Self {
        let mut input = Self { file: file.into(), ..Self::default() };
        trees.into_iter().for_each(|tree| input.classify(tree));
        input
    }

    fn classify(&mut self, mut tree: Tree) {
        let text = |key| tree.get(key).and_then(|value| Some((value.text()?.to_owned(), value.at)));
        let problem = |at, field, message: String| Problem::new(&self.file, at, field, message);
        let (Some((api_version, version_at)), Some((name, kind_at))) = (text("apiVersion"), text("kind")) else {
            let message = "this document needs `apiVersion` and `kind`, like `apiVersion: kubeadm.k8s.io/v1beta4`";
            return self.errors.push((None, problem(tree.at, "", message.into())));
        };
        let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.name() == name) else {
            let message =
                format!("{name:?} is not a kind that kadm reads.{}", suggestion(&name, Kind::ALL.map(Kind::name)));
            // A misspelt kind would silently drop all of its settings.
            let is_ours = [&api_version, &name].iter().any(|it| it.to_lowercase().starts_with("kadm"));
            return match is_ours || api_version.starts_with("kubeadm.") {
                true => self.errors.push((None, problem(kind_at, "kind", message))),
                false => self.unknown.push(problem(kind_at, "kind", message)),
            };
        };
        let Some((_, version)) = kind.api_versions().iter().find(|(known, _)| *known == api_version) else {
            let known: Vec<_> = kind.api_versions().iter().map(|(name, _)| *name).collect();
            let message =
                format!("{api_version:?} is not a version of {name} that kadm reads; use {}", known.join(" or "));
            return self.errors.push((Some(kind), problem(version_at, "apiVersion", message)));
        };
        if self.has(kind) {
            return self.errors.push((Some(kind), problem(kind_at, "kind", format!("a second {name}; merge the two"))));
        }
        if let Content::Map(entries) = &mut tree.content {
            entries.retain(|entry| !matches!(entry.key.as_str(), "apiVersion" | "kind"));
        }
        self.trees.push((kind, *version, tree));
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.trees.iter().any(|(found, ..)| *found == kind)
    }

    /// Sets the field at the dotted `path` from a flag. A `0` in the path is a list's first item.
    pub fn set(&mut self, kind: Kind, path: &str, flag: &'static str, value: Override) {
        let at = At::Flag(flag);
        let scalar = |text: String| Tree { at, content: Content::Scalar { text, plain: false } };
        if !self.has(kind) {
            self.trees.push((kind, ApiVersion::V1beta4, Tree { at, content: Content::Null }));
        }
        let Some((.., root)) = self.trees.iter_mut().find(|(found, ..)| *found == kind) else { return };
        let target = path.split('.').fold(root, |tree, key| descend(tree, key, at));
        match value {
            Override::One(text) => *target = scalar(text),
            Override::List(items) => {
                *target = Tree { at, content: Content::List(items.into_iter().map(scalar).collect()) }
            }
            Override::Map(pairs) => pairs.into_iter().for_each(|(key, text)| *descend(target, &key, at) = scalar(text)),
        }
    }

    /// Checks the documents of the given kinds, ignoring the others, and reports all their faults together.
    pub fn load(&self, kinds: &[Kind], strictness: Strictness) -> Result<Documents, Problems> {
        let mut found = Findings { file: self.file.clone(), unknown: self.unknown.clone(), ..Findings::default() };
        let relevant = self.errors.iter().filter(|(kind, _)| kind.is_none_or(|kind| kinds.contains(&kind)));
        found.errors.extend(relevant.map(|(_, problem)| problem.clone()));
        let mut documents =
            Documents { file: self.file.clone(), own_keys: self.own_keys.clone(), ..Documents::default() };
        for (kind, version, tree) in self.trees.iter().filter(|(kind, ..)| kinds.contains(kind)) {
            found.places = Some(Default::default());
            let known = found.unknown.len();
            let value = found.check(tree, &kind.shape(), "", *version).unwrap_or_default();
            if *kind == Kind::Kadm && strictness == Strictness::Warn {
                found.errors.extend(found.unknown.extract_if(known.., |it| it.field != "metadata"));
            }
            let fields = if let Value::Object(fields) = value { fields } else { Map::new() };
            if *kind == Kind::Kubelet || *kind == Kind::Proxy {
                tree.entries().iter().for_each(|entry| found.note(&entry.key, entry.at));
            }
            documents.places.insert(*kind, found.places.take().unwrap_or_default());
            if let Err(error) = documents.store(*kind, fields) {
                found.error(tree.at, "", error.to_string());
            }
        }
        documents.move_v1beta3_timeouts();
        documents.fill_empty_token_lists();
        let report = validate::documents(&documents, &found.errors);
        found.errors.extend(report.errors);
        documents.warnings = report.warnings;
        match strictness {
            Strictness::Tolerate | Strictness::Warn if found.errors.is_empty() => {
                documents.warnings.extend(found.unknown)
            }
            // A misspelt field is often why another one is missing.
            _ => found.errors.extend(found.unknown),
        }
        Problems(found.errors).or(documents)
    }
}

/// The child of `tree` under `key`, made if it is not there.
fn descend<'a>(tree: &'a mut Tree, key: &str, at: At) -> &'a mut Tree {
    let empty = || Tree { at, content: Content::Null };
    match (key, &tree.content) {
        ("0", Content::List(items)) if !items.is_empty() => {}
        ("0", _) => tree.content = Content::List(vec![empty()]),
        (_, Content::Map(_)) => {}
        _ => *tree = Tree { at, content: Content::Map(Vec::new()) },
    }
    match &mut tree.content {
        Content::List(items) => &mut items[0],
        Content::Map(entries) => {
            let index = entries.iter().position(|entry| entry.key == key).unwrap_or_else(|| {
                entries.push(Entry { key: key.into(), at, value: empty() });
                entries.len() - 1
            });
            &mut entries[index].value
        }
        Content::Null | Content::Scalar { .. } => unreachable!("the tree was just made a list or a map"),
    }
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
    file: String,
    places: BTreeMap<Kind, Places>,
    pub(crate) own_keys: OwnKeys,
}

impl Documents {
    fn store(&mut self, kind: Kind, mut fields: Map<String, Value>) -> serde_json::Result<()> {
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

    fn move_v1beta3_timeouts(&mut self) {
        if let Some(timeout) = self.cluster.api_server.timeout_for_control_plane.take() {
            self.init.timeouts.control_plane = timeout;
        }
        if let Some(timeout) = self.join.discovery.timeout.take() {
            self.join.timeouts.discovery = Some(timeout);
        }
    }

    /// To kubeadm an empty list of usages or groups means the default one.
    fn fill_empty_token_lists(&mut self) {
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
