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

/// What tells one item of `list` from another: its key field, or the whole item in a list of plain values.
fn identity<'a>(list: &str, item: &'a Value) -> &'a Value {
    merge_key(list).map_or(item, |field| &item[field])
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
    let original = fields.clone();
    let original_items = |key: &str| original.get(key).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    for (key, value) in patch.iter().filter(|(key, _)| !key.starts_with('$')) {
        match value {
            Value::Null => drop(fields.remove(key)),
            Value::Array(items) => {
                drop(fields.insert(key.clone(), merge_list(key, original_items(key), items)?.into()))
            }
            _ => merge(fields.entry(key).or_insert(Value::Null), value)?,
        }
    }
    for (directive, value) in patch {
        let (Some((verb, key)), Value::Array(named)) = (directive.split_once('/'), value) else { continue };
        let Some(Value::Array(items)) = fields.get_mut(key) else { continue };
        match verb {
            "$deleteFromPrimitiveList" => items.retain(|item| !named.contains(item)),
            "$setElementOrder" => *items = arrange(key, std::mem::take(items), named, original_items(key)),
            _ => {}
        }
    }
    *target = fields.into();
    Ok(())
}

fn merge_list(list: &str, old: &[Value], patch: &[Value]) -> Result<Vec<Value>, String> {
    let key = merge_key(list);
    let is_marker = |item: &Value| item["$patch"] == "replace" && key.is_none_or(|key| item.get(key).is_none());
    let mut old = if patch.iter().any(is_marker) { Vec::new() } else { old.to_vec() };
    let patch = patch.iter().filter(|item| !is_marker(item)).cloned();
    // Finalizers are the only list of plain values that Kubernetes merges.
    if key.is_none() && list != "finalizers" {
        return Ok(patch.collect());
    }
    let (deleted, changed): (Vec<_>, Vec<_>) = patch.partition(|item| item["$patch"] == "delete");
    if let Some(key) = key.filter(|key| deleted.iter().chain(&changed).any(|item| item.get(key).is_none())) {
        return Err(format!("each item of `{list}` needs a `{key}`"));
    }
    old.retain(|item| position(list, &deleted, item).is_none());
    let mut items = old.clone();
    for change in &changed {
        let index = position(list, &items, change).unwrap_or_else(|| {
            items.push(Value::Null);
            items.len() - 1
        });
        merge(&mut items[index], change)?;
    }
    Ok(arrange(list, items, &changed, &old))
}

fn position(list: &str, among: &[Value], item: &Value) -> Option<usize> {
    among.iter().position(|other| identity(list, other) == identity(list, item))
}

/// Puts the items that `order` names in that order. As in Kubernetes, another item goes before a named one only if it
/// stood before it in `original`, so a new item comes ahead of the untouched ones that are left.
fn arrange(list: &str, items: Vec<Value>, order: &[Value], original: &[Value]) -> Vec<Value> {
    let (mut named, others): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| position(list, order, item).is_some());
    named.sort_by_key(|item| position(list, order, item));
    let mut others = others.into_iter().peekable();
    let mut arranged = Vec::new();
    for item in named {
        let place = position(list, original, &item);
        while let Some(earlier) = others.next_if(|other| position(list, original, other) < place) {
            arranged.push(earlier);
        }
        arranged.push(item);
    }
    arranged.extend(others);
    arranged
}
