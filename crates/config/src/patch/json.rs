//! JSON patches as kubeadm's library applies them. It departs from RFC 6902: a key that a map lacks counts as null, so
//! does a missing `value`, and a negative index counts from a list's end.

use json_patch::PatchOperation;
use serde::Deserialize;
use serde_json::{Value, json};

/// The operations, each with a `value`.
pub fn operations(body: &Value) -> Result<Vec<Value>, String> {
    let mut all = body.as_array().cloned().ok_or("it must be a list of operations")?;
    for (number, operation) in (1..).zip(&mut all) {
        if let Some(fields) = operation.as_object_mut() {
            fields.entry("value").or_insert(Value::Null);
        }
        PatchOperation::deserialize(&*operation).map_err(|error| format!("operation {number}: {error}"))?;
    }
    Ok(all)
}

/// `pointer` with plain indices. Where it `inserts`, -1 is the place after the last item.
fn resolved(document: &Value, pointer: &str, inserts: bool) -> String {
    let (mut path, mut parts) = (String::new(), pointer.split('/').skip(1).peekable());
    while let Some(part) = parts.next() {
        let index =
            document.pointer(&path).and_then(Value::as_array).zip(part.parse::<i64>().ok()).map(|(list, index)| {
                let length = list.len() as i64 + i64::from(inserts && parts.peek().is_none());
                if index < 0 { length.saturating_add(index) } else { index }
            });
        path = format!("{path}/{}", index.map_or(part.into(), |index| index.to_string()));
    }
    path
}

fn is_lacking(document: &Value, pointer: &str) -> bool {
    let parent = pointer.rsplit_once('/').and_then(|(parent, _)| document.pointer(parent));
    parent.is_some_and(Value::is_object) && document.pointer(pointer).is_none()
}

pub fn apply(document: &mut Value, body: &Value) -> Result<(), String> {
    for (number, mut operation) in (1..).zip(operations(body)?) {
        let [verb, given, from] =
            ["op", "path", "from"].map(|key| operation[key].as_str().unwrap_or_default().to_owned());
        let path = resolved(document, &given, ["add", "copy", "move"].contains(&verb.as_str()));
        let from = resolved(document, &from, false);
        (operation["path"], operation["from"]) = (json!(path), json!(from));
        match verb.as_str() {
            "replace" if is_lacking(document, &path) => operation["op"] = "add".into(),
            "copy" if is_lacking(document, &from) => operation = json!({"op": "add", "path": path, "value": null}),
            "test" if is_lacking(document, &path) && operation["value"].is_null() => continue,
            _ => {}
        }
        let failed = |cause: String| format!("operation {number}, {verb} at {given}: {cause}");
        let operation = PatchOperation::deserialize(operation).map_err(|error| failed(error.to_string()))?;
        json_patch::patch(document, &[operation]).map_err(|error| failed(error.kind.to_string()))?;
    }
    Ok(())
}
