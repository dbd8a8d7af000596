//! Phase: kube-proxy, CoreDNS and the user's own manifests.
//!
//! This crate is internal to kadm. It leaves the pod network to the user.

pub mod assets;
pub mod change;
pub mod coredns;
pub mod kube_proxy;

use kadm_config::Node;
use kadm_engine::Result;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// An object in `kube-system` with these top-level fields.
fn object(api_version: &str, kind: &str, name: &str, labels: Value, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
    fields["metadata"] = json!({"name": name, "namespace": "kube-system"});
    if !labels.is_null() {
        fields["metadata"]["labels"] = labels;
    }
    fields
}

fn service_account(name: &str) -> Value {
    object("v1", "ServiceAccount", name, Value::Null, json!({}))
}

/// Applies the user's patches, and checks that the result is still a `T`.
fn patched<T: DeserializeOwned>(node: &Node, target: &str, workload: Value) -> Result<Value> {
    Ok(node.patches.apply_checked(target, workload, kadm_config::patch::check_type::<T>)?)
}

/// The images that these objects' pods run.
pub fn images(objects: &[Value]) -> impl Iterator<Item = String> {
    let containers = objects.iter().filter_map(|object| object["spec"]["template"]["spec"]["containers"].as_array());
    containers.flatten().filter_map(|container| container["image"].as_str()).map(str::to_owned)
}
