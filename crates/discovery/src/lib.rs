//! Phase: how nodes find and trust the cluster, from both sides.
//!
//! This crate is internal to kadm. It does not start a kubelet or touch the control plane's pods.

pub mod access;
pub mod cluster_info;
pub mod directory;
pub mod enrol;
mod jws;
pub mod node;
pub mod registries;
pub mod roster;
pub mod service;
pub mod serving;
pub mod shared_keys;
pub mod stored;
pub mod tokens;
pub mod trust;

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

/// A Secret in `kube-system`.
fn secret<'a>(name: &str, kind: &str, data: impl IntoIterator<Item = (&'a str, Vec<u8>)>) -> Value {
    let data: Value = data.into_iter().map(|(key, bytes)| (key, STANDARD.encode(bytes))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "kube-system"}, "type": kind, "data": data})
}

fn secret_data(secret: &Value) -> BTreeMap<&str, Vec<u8>> {
    let entries = secret["data"].as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.as_str(), STANDARD.decode(value.as_str()?).ok()?))).collect()
}
