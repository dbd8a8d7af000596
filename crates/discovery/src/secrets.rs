//! Secrets in `kube-system`.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

pub fn secret<'a>(name: &str, kind: &str, data: impl IntoIterator<Item = (&'a str, Vec<u8>)>) -> Value {
    let data: Value = data.into_iter().map(|(key, bytes)| (key, STANDARD.encode(bytes))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "kube-system"}, "type": kind, "data": data})
}

/// One entry. An absent one is empty.
pub fn entry<'a>(secret: &'a Secret, key: &str) -> &'a [u8] {
    secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[], |it| &it.0)
}
