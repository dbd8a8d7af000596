//! Kubernetes' strategic merge, for pods, Deployments and the kubelet's configuration.

use serde_json::{Map, Value};

/// The field that identifies an item of a list that is merged. Every other list is replaced whole.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "ephemeralContainers" | "volumes" | "env" | "imagePullSecrets" => {
            Some("name")
        }
        "resourceClaims" | "schedulingGates" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "volumeDevices" => Some("devicePath"),
        "ports" => Some("containerPort"),
        "hostAliases" => Some("ip"),
        "topologySpreadConstraints" => Some("topologyKey"),
        "ownerReferences" => Some("uid"),
        _ => None,
    }
}

pub fn merge(target: &mut Value, patch: &Value) -> Result<(), String> {
    let Value::Object(patch) = patch else {
        *target = patch.clone();
        return Ok(());
    };
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { Map::new() };
    match patch.get("$patch").map(Value::as_str) {
        None | Some(Some("merge")) => {}
        Some(Some("replace")) => fields.clear(),
        Some(Some("delete")) => {
            *target = Map::new().into();
            return Ok(());
        }
        Some(_) => return Err("`$patch` must be merge, replace or delete".into()),
    }
    if let Some(Value::Array(kept)) = patch.get("$retainKeys") {
        fields.retain(|key, _| kept.iter().any(|kept| kept == key));
    }
    for (key, value) in patch.iter().filter(|(key, _)| !key.starts_with('$')) {
        match (value, merge_key(key)) {
            (Value::Null, _) => drop(fields.remove(key)),
            (Value::Array(items), Some(identity)) => {
                let old = if let Some(Value::Array(old)) = fields.remove(key) { old } else { Vec::new() };
                fields.insert(key.clone(), merge_list(old, items, key, identity)?.into());
            }
            _ => merge(fields.entry(key).or_insert(Value::Null), value)?,
        }
    }
    for (directive, value) in patch {
        let (Some((verb, key)), Value::Array(named)) = (directive.split_once('/'), value) else { continue };
        let Some(Value::Array(items)) = fields.get_mut(key) else { continue };
        let identity = |item: &Value| merge_key(key).map_or_else(|| item.clone(), |field| item[field].clone());
        match verb {
            "$deleteFromPrimitiveList" => items.retain(|item| !named.contains(item)),
            "$setElementOrder" => items.sort_by_key(|item| {
                named.iter().position(|named| identity(named) == identity(item)).unwrap_or(usize::MAX)
            }),
            _ => {}
        }
    }
    *target = fields.into();
    Ok(())
}

fn merge_list(mut old: Vec<Value>, patch: &[Value], list: &str, identity: &str) -> Result<Vec<Value>, String> {
    let is_marker = |item: &Value| item["$patch"] == "replace" && item.get(identity).is_none();
    if patch.iter().any(is_marker) {
        old.clear();
    }
    let mut old: Vec<(Option<usize>, Value)> =
        old.into_iter().enumerate().map(|(index, item)| (Some(index), item)).collect();
    let mut patched = Vec::new();
    for item in patch.iter().filter(|item| !is_marker(item)) {
        let name = item.get(identity).ok_or_else(|| format!("each item of `{list}` needs a `{identity}`"))?;
        let found = old.iter().position(|(_, old)| old[identity] == *name);
        let (index, mut merged) = found.map_or((None, Value::Null), |at| old.remove(at));
        if item["$patch"] != "delete" {
            merge(&mut merged, item)?;
            patched.push((index, merged));
        }
    }
    // As in Kubernetes, items keep their places, and a new one goes before the untouched ones that are left.
    let mut untouched = old.into_iter().peekable();
    let mut items = Vec::new();
    for (index, item) in patched {
        while let Some((_, earlier)) = untouched.next_if(|(at, _)| *at < index) {
            items.push(earlier);
        }
        items.push(item);
    }
    items.extend(untouched.map(|(_, item)| item));
    Ok(items)
}
