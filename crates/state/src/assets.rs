//! The user's own manifests, and the pods that must run before `init` is done.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use k8s_openapi::api::{apps::v1 as apps, core::v1 as core};
use kadm_config::{
    At, DnsName, Invalid, Problem, Problems,
    yaml::{self, Tree},
};
use kadm_plan::{Disk, Error, Result};
use serde::Deserialize;
use serde_json::Value;

const MAX_DEPTH: usize = 16;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Clone, Debug)]
pub struct Asset {
    file: String,
    at: At,
    pub object: Value,
}

impl std::fmt::Display for Asset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [kind, name] =
            [&self.object["kind"], &self.object["metadata"]["name"]].map(|it| it.as_str().unwrap_or_default());
        write!(f, "{kind} {name}")
    }
}

impl Asset {
    /// Gives it a namespace unless it names one. The server drops that from a kind that has none.
    pub fn default_to(&mut self, namespace: &str) {
        if self.object["metadata"]["namespace"].is_null() {
            self.object["metadata"]["namespace"] = namespace.into();
        }
    }

    /// Namespaces and CRDs go first, and webhooks last, since they would block all else until their pods run.
    fn rank(&self) -> u8 {
        match self.object["kind"].as_str() {
            Some("Namespace" | "CustomResourceDefinition") => 0,
            Some("ServiceAccount" | "ConfigMap" | "Secret" | "PriorityClass") => 1,
            Some("MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration") => 4,
            _ if self.is_built_in() => 2,
            _ => 3,
        }
    }

    pub fn is_built_in(&self) -> bool {
        let group =
            self.object["apiVersion"].as_str().and_then(|version| version.split_once('/')).map(|(group, _)| group);
        group.is_none_or(|group| !group.contains('.') || group.ends_with(".k8s.io"))
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(&self.file, self.at, "", message)
    }
}

/// Reads every manifest below `folder`, in the order of creation, and reports all bad ones together.
pub fn read(files: &impl Disk, folder: &Path, excluded: &[PathBuf]) -> Result<Vec<Asset>> {
    let paths = manifests_below(files, folder, MAX_DEPTH)?.into_iter();
    let paths = paths.filter(|path| !excluded.iter().any(|other| path.starts_with(other)));
    parse(paths.map(|path| Ok((path.display().to_string(), files.read_input(&path)?))).collect::<Result<_>>()?)
}

/// The same for files that have been read, each with its name.
pub fn parse(files: Vec<(String, Vec<u8>)>) -> Result<Vec<Asset>> {
    let (mut assets, mut problems) = (Vec::new(), Vec::new());
    for (file, bytes) in files {
        for document in yaml::read(&file, &bytes).map_err(|problem| problems.push(problem)).unwrap_or_default() {
            let is_list = document.get("kind").and_then(Tree::text).is_some_and(|kind| kind.ends_with("List"));
            let trees = document.get("items").filter(|_| is_list).map_or(std::slice::from_ref(&document), Tree::items);
            for tree in trees {
                let asset = Asset { file: file.clone(), at: tree.at, object: tree.to_json() };
                problems.extend(fault(&asset.object).map(|message| asset.problem(message)));
                assets.push(asset);
            }
        }
    }
    assets.sort_by_key(Asset::rank);
    if problems.is_empty() { Ok(assets) } else { Err(Problems(problems).into()) }
}

fn manifests_below(files: &impl Disk, folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let visible = |path: &PathBuf| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    for path in files.list(folder)?.into_iter().filter(visible) {
        if files.is_folder(&path) {
            let left = depth
                .checked_sub(1)
                .ok_or_else(|| Error::input(format!("{} is over {MAX_DEPTH} folders deep", path.display())))?;
            found.extend(manifests_below(files, &path, left)?);
        } else if path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)))
        {
            found.push(path);
        }
    }
    Ok(found)
}

/// What can be known to be wrong with an object without a server.
fn fault(object: &Value) -> Option<String> {
    let required = [
        ("apiVersion", &object["apiVersion"]),
        ("kind", &object["kind"]),
        ("metadata.name", &object["metadata"]["name"]),
    ];
    if let Some((field, _)) = required.iter().find(|(_, value)| value.as_str().is_none_or(str::is_empty)) {
        return Some(format!("this object needs `{field}`, as text"));
    }
    // Kubernetes takes a bare number as a quantity, and these types do not.
    let mut object = object.clone();
    quote_quantities(&mut object, false);
    let error = match (object["apiVersion"].as_str()?, object["kind"].as_str()?) {
        ("v1", "Pod") => core::Pod::deserialize(&object).err(),
        ("v1", "Service") => core::Service::deserialize(&object).err(),
        ("v1", "ConfigMap") => core::ConfigMap::deserialize(&object).err(),
        ("apps/v1", "Deployment") => apps::Deployment::deserialize(&object).err(),
        ("apps/v1", "DaemonSet") => apps::DaemonSet::deserialize(&object).err(),
        ("apps/v1", "StatefulSet") => apps::StatefulSet::deserialize(&object).err(),
        _ => None,
    };
    error.map(|error| format!("this is not a valid {}: {error}", object["kind"].as_str().unwrap_or_default()))
}

fn quote_quantities(value: &mut Value, is_quantity: bool) {
    match value {
        Value::Number(number) if is_quantity => *value = number.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(|item| quote_quantities(item, false)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| {
            quote_quantities(
                value,
                is_quantity || matches!(key.as_str(), "limits" | "requests" | "overhead" | "sizeLimit" | "divisor"),
            );
        }),
        _ => {}
    }
}

/// `NAMESPACE/NAME`: a pod of that name, or whose name starts with it and a dash.
#[derive(Clone, Debug)]
pub struct RequiredPod {
    pub namespace: DnsName,
    pub name: DnsName,
}

impl FromStr for RequiredPod {
    type Err = Invalid;

    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let (namespace, name) =
            text.split_once('/').ok_or_else(|| Invalid(format!("{text:?} must be NAMESPACE/NAME")))?;
        Ok(Self { namespace: namespace.parse()?, name: name.parse()? })
    }
}

#[cfg(test)]
mod tests {
    use kadm_plan::Mode;

    use super::*;
    use kadm_host::Files;

    fn read_folder(contents: &[(&str, &str)]) -> Result<Vec<Asset>> {
        let root = tempfile::tempdir().unwrap();
        let files = Files::under(root.path());
        contents
            .iter()
            .for_each(|(path, text)| files.write(format!("/m/{path}"), text.as_bytes(), Mode::Public).unwrap());
        read(&files, Path::new("/m"), &[])
    }

    #[test]
    fn namespaces_and_definitions_come_before_what_needs_them() {
        let object =
            |version: &str, kind: &str| format!("apiVersion: {version}\nkind: {kind}\nmetadata: {{name: x}}\n");
        let pod = object("v1", "Pod") + "spec: {containers: [{name: a, resources: {limits: {cpu: 0.5}}}]}\n";
        let first = [object("example.com/v1", "Widget"), pod].join("---\n");
        let list = r#"{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "x"}}]}"#;
        let definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition");
        let assets =
            read_folder(&[("a.yaml", &first), ("b/c.json", list), ("d.yml", &definition), ("README.md", "{")]).unwrap();
        let kinds: Vec<_> = assets.iter().map(|asset| asset.object["kind"].as_str().unwrap()).collect();
        assert_eq!(kinds, ["Namespace", "CustomResourceDefinition", "Pod", "Widget"]);
    }

    #[test]
    fn every_bad_manifest_is_named_with_its_line() {
        let unnamed = "apiVersion: v1\nkind: Namespace\nmetadata: {name: a}\n---\napiVersion: v1\nkind: Pod\n";
        let mistyped = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\nspec: {replicas: many}\n";
        let error = read_folder(&[("a.yaml", unnamed), ("b.yaml", "a: b\n c: d\n"), ("c.yaml", mistyped)])
            .unwrap_err()
            .to_string();
        for expected in [
            "/m/a.yaml:5: this object needs `metadata.name`",
            "/m/b.yaml:2: this is not valid YAML",
            "/m/c.yaml:1: this is not a valid Deployment",
        ] {
            assert!(error.contains(expected), "{error}");
        }
    }
}
