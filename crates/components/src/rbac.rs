//! Roles and bindings. No namespace means the whole cluster.

use serde_json::{Value, json};

const API_VERSION: &str = "rbac.authorization.k8s.io/v1";
const GROUP: &str = "rbac.authorization.k8s.io";

pub fn group(name: &str) -> Value {
    json!({"apiGroup": GROUP, "kind": "Group", "name": name})
}

pub fn user(name: &str) -> Value {
    json!({"apiGroup": GROUP, "kind": "User", "name": name})
}

pub fn service_account(name: &str) -> Value {
    json!({"kind": "ServiceAccount", "name": name, "namespace": "kube-system"})
}

/// A rule for all objects of some resources, or only for those in `names`.
pub fn rule(api_group: &str, resources: &[&str], names: &[&str], verbs: &[&str]) -> Value {
    let mut rule = json!({"apiGroups": [api_group], "resources": resources, "verbs": verbs});
    if !names.is_empty() {
        rule["resourceNames"] = json!(names);
    }
    rule
}

fn object(kind: &str, namespace: Option<&str>, name: &str) -> Value {
    match namespace {
        Some(namespace) => {
            json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name, "namespace": namespace}})
        }
        None => json!({"apiVersion": API_VERSION, "kind": format!("Cluster{kind}"), "metadata": {"name": name}}),
    }
}

pub fn binding(namespace: Option<&str>, name: &str, role: &str, subjects: &[Value]) -> Value {
    let mut binding = object("RoleBinding", namespace, name);
    binding["roleRef"] =
        json!({"apiGroup": GROUP, "kind": if namespace.is_some() { "Role" } else { "ClusterRole" }, "name": role});
    binding["subjects"] = json!(subjects);
    binding
}

/// A role, and a binding of the same name.
pub fn grant(namespace: Option<&str>, name: &str, rules: &[Value], subjects: &[Value]) -> [Value; 2] {
    let mut role = object("Role", namespace, name);
    role["rules"] = json!(rules);
    [role, binding(namespace, name, name, subjects)]
}
