//! The configurations that both tools are given.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use serde_json::Value;
use xtask::{Version, lab};

use crate::{meaning, support};

pub struct Case {
    pub name: String,
    text: String,
}

impl Case {
    pub fn all() -> Result<Vec<Self>> {
        let mut cases = Vec::new();
        for entry in fs::read_dir(support::inputs().join("cases"))? {
            let path = entry?.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into();
            cases.push(Self { name, text: fs::read_to_string(path)? });
        }
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(cases)
    }

    /// Whether that release's kubeadm can read it.
    pub fn suits(&self, version: Version) -> bool {
        version >= Version::V1_34 || !self.text.starts_with("# Since 1.34")
    }
}

#[test]
fn the_cases_set_every_field() -> Result<()> {
    let lab = lab!()?;
    let schema: Value = serde_json::from_str(&lab.add_node("cp1")?.ok("kadm config schema")?)?;
    let mut documents = Vec::new();
    for case in Case::all()? {
        documents.extend(meaning::documents(&case.text)?);
    }
    let (mut unset, mut kinds) = (BTreeSet::new(), 0);
    for schema in meaning::items(&schema["oneOf"]) {
        let [version, kind] = ["apiVersion", "kind"].map(|field| &schema["properties"][field]["const"]);
        if kind == "InitConfiguration" || kind == "ClusterConfiguration" {
            let given: Vec<_> =
                documents.iter().filter(|given| given["apiVersion"] == *version && given["kind"] == *kind).collect();
            find_unset(schema, &given, &format!("{version} {kind}").replace('"', ""), &mut unset);
            kinds += 1;
        }
    }
    assert_eq!(kinds, 4);
    assert!(Case::all()?.len() >= 30);
    // No kubeadm in the lab takes these: `httpEndpoints` came with 1.35, and `expires` clashes with the `ttl` that
    // kubeadm always fills in. The clusters for kind and kubespray set them.
    let without_oracle = [
        "kubeadm.k8s.io/v1beta3 InitConfiguration.bootstrapTokens.expires",
        "kubeadm.k8s.io/v1beta4 ClusterConfiguration.etcd.external.httpEndpoints",
        "kubeadm.k8s.io/v1beta4 InitConfiguration.bootstrapTokens.expires",
    ];
    assert_eq!(Vec::from_iter(unset), without_oracle);
    Ok(())
}

fn find_unset(schema: &Value, given: &[&Value], path: &str, unset: &mut BTreeSet<String>) {
    if given.is_empty() {
        unset.insert(path.into());
    } else if let Some(item) = schema.get("items") {
        find_unset(item, &given.iter().flat_map(|list| meaning::items(list)).collect::<Vec<_>>(), path, unset);
    } else {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let given: Vec<_> = given.iter().filter_map(|object| object.get(name)).collect();
            find_unset(field, &given, &format!("{path}.{name}"), unset);
        }
    }
}
