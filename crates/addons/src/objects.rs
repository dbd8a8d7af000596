//! What the add-ons' objects have in common.

use kadm_config::Node;
use kadm_plan::Result;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// An object in `kube-system` with these top-level fields.
pub fn object(api_version: &str, kind: &str, name: &str, labels: Value, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
    fields["metadata"] = json!({"name": name, "namespace": "kube-system"});
    if !labels.is_null() {
        fields["metadata"]["labels"] = labels;
    }
    fields
}

pub fn service_account(name: &str) -> Value {
    object("v1", "ServiceAccount", name, Value::Null, json!({}))
}

/// Applies the user's patches, and checks that the result is still a `T`.
pub fn patched<T: DeserializeOwned>(node: &Node, target: &str, workload: Value) -> Result<Value> {
    Ok(node.patches.apply_checked(target, workload, kadm_config::patch::check_type::<T>)?)
}

/// The images that these objects' pods run.
pub fn images(objects: &[Value]) -> impl Iterator<Item = String> {
    let containers = objects.iter().filter_map(|object| object["spec"]["template"]["spec"]["containers"].as_array());
    containers.flatten().filter_map(|container| container["image"].as_str()).map(str::to_owned)
}
