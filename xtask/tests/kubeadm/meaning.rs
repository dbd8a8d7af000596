//! Turns files and objects into flat lists of facts, so that layout, order and defaults do not count.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use crate::credentials;

/// Values by path, such as `etc/kubernetes/admin.conf/cluster/server`.
#[derive(Default)]
pub struct Facts(pub BTreeMap<String, String>);

/// Fields that the API server fills in with these values when they are left out.
const DEFAULTS: [(&str, &str); 5] = [
    ("Probe/httpGet/scheme", "HTTP"),
    ("Probe/successThreshold", "1"),
    ("/updateStrategy/type", "RollingUpdate"),
    ("/apiGroup", "rbac.authorization.k8s.io"),
    ("/fieldRef/apiVersion", "v1"),
];

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub fn documents(text: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(text)?)
}

pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Facts {
    pub fn add_file(&mut self, path: &str, content: &str) -> Result<()> {
        match path.rsplit_once('.').map(|(_, extension)| extension) {
            Some("crt" | "key" | "pub") => self.add(path, &credentials::describe(content.as_bytes())?),
            Some("env") => {
                let words = content.trim().strip_prefix("KUBELET_KUBEADM_ARGS=").context("another variable")?;
                self.add(path, &flags(words.trim_matches('"').split_whitespace().map(str::to_owned)));
            }
            Some("yaml" | "conf") => {
                for document in documents(content)? {
                    self.add_document(path, document)?;
                }
            }
            _ => self.add(path, &content.lines().collect()),
        }
        Ok(())
    }

    pub fn add_document(&mut self, path: &str, mut document: Value) -> Result<()> {
        if document["kind"] == "Config" {
            self.add(path, &kubeconfig(&document)?);
            return Ok(());
        }
        let path = match document["metadata"]["name"].as_str() {
            Some(name) => format!("{path}/{}/{name}", text(&document["kind"])),
            None => path.into(),
        };
        if document["kind"] == "ConfigMap" {
            for (key, content) in document["data"].take().as_object().into_iter().flatten() {
                let (path, content) = (format!("{path}/data/{key}"), text(content));
                if content.contains("apiVersion: ") {
                    documents(&content)?.into_iter().try_for_each(|inner| self.add_document(&path, inner))?;
                } else {
                    self.add(&path, &content.split_whitespace().collect::<Vec<_>>().join(" ").into());
                }
            }
        }
        self.add(&path, &document);
        Ok(())
    }

    /// Adds each leaf of `value`. Go writes zero values for what is unset, so those are left out.
    pub fn add(&mut self, path: &str, value: &Value) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(key, value)| self.add(&format!("{path}/{key}"), value)),
            Value::Array(words) if path.ends_with("/command") => self.add(path, &flags(words.iter().map(text))),
            Value::Array(list) if list.iter().all(Value::is_string) && !list.is_empty() => {
                self.0.insert(path.into(), list.iter().map(text).collect::<Vec<_>>().join(" | "));
            }
            Value::Array(list) => {
                for (index, item) in list.iter().enumerate() {
                    let is_unique = |name: &&Value| list.iter().filter(|other| other["name"] == **name).count() == 1;
                    let key = item.get("name").filter(is_unique).map_or(index.to_string(), text);
                    self.add(&format!("{path}/{key}"), item);
                }
            }
            leaf if [json!(null), json!(false), json!(0), json!(""), json!("0"), json!("0s")].contains(leaf) => {}
            leaf if DEFAULTS.iter().any(|(end, default)| path.ends_with(end) && text(leaf) == *default) => {}
            leaf => drop(self.0.insert(path.into(), text(leaf))),
        }
    }
}

/// Groups words by flag. Only the order among the values of one flag can matter.
fn flags(words: impl Iterator<Item = String>) -> Value {
    let mut flags = BTreeMap::<String, Vec<String>>::new();
    for word in words {
        let (name, value) = word.split_once('=').unwrap_or((&word, "(no value)"));
        flags.entry(name.into()).or_default().push(value.into());
    }
    json!(flags)
}

/// What the current context leads to. `cluster-info` has no context, and one cluster.
fn kubeconfig(config: &Value) -> Result<Value> {
    let named = |list: &str, name: &Value| items(&config[list]).iter().find(|entry| entry["name"] == *name);
    let context = named("contexts", &config["current-context"]).map_or(&Value::Null, |entry| &entry["context"]);
    let cluster = named("clusters", &context["cluster"]).unwrap_or(&config["clusters"][0]);
    let user = named("users", &context["user"]).unwrap_or(&Value::Null);
    let decoded = |section: &Value| -> Result<Map<String, Value>> {
        let fields = section.as_object().into_iter().flatten().map(|(key, value)| match key.ends_with("-data") {
            true => Ok((key.clone(), credentials::describe(&STANDARD.decode(text(value))?)?)),
            false => Ok((key.clone(), value.clone())),
        });
        fields.collect()
    };
    Ok(json!({
        "current-context": config["current-context"],
        "context": context,
        "cluster": decoded(&cluster["cluster"])?,
        "user": decoded(&user["user"])?,
    }))
}
