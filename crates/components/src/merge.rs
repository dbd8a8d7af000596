//! Carries a change of the configuration over to something that people may have edited since.

use std::fmt;

use serde_json::{Map, Value, json};

pub use crate::pod::RESTARTED;
use crate::pod::items;

/// What an API server fills in, with the value that it gives.
const DEFAULTS: [(&str, &str); 14] = [
    ("apiVersion", "\"v1\""),
    ("defaultMode", "420"),
    ("dnsPolicy", "\"ClusterFirst\""),
    ("failureThreshold", "3"),
    ("periodSeconds", "10"),
    ("preemptionPolicy", "\"PreemptLowerPriority\""),
    ("restartPolicy", "\"Always\""),
    ("schedulerName", "\"default-scheduler\""),
    ("scheme", "\"HTTP\""),
    ("successThreshold", "1"),
    ("terminationGracePeriodSeconds", "30"),
    ("terminationMessagePath", "\"/dev/termination-log\""),
    ("terminationMessagePolicy", "\"File\""),
    ("timeoutSeconds", "1"),
];
/// The same for a digest of the ConfigMap that the pod reads.
pub const INPUTS: &str = "kadm/inputs";
/// What differs without being anybody's setting.
const UNREMARKABLE: [&str; 5] = [RESTARTED, INPUTS, "enableServiceLinks", "hostAliases", "serviceAccount"];

/// Something that the configuration does not explain.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub path: String,
    /// Null for something that was taken out.
    pub value: Value,
    /// False when the new configuration changes the same thing, and wins.
    pub kept: bool,
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = if self.kept { "kept" } else { "replaced by the configuration's" };
        match &self.value {
            Value::Null => write!(f, "{} was removed ({fate})", self.path),
            value => write!(f, "{} is {value} ({fate})", self.path),
        }
    }
}

pub struct Merged {
    /// What is there, without the server's defaults.
    pub live: Value,
    pub wanted: Value,
    pub edits: Vec<Edit>,
}

/// Makes to `live` the change that leads from `old` to `new`.
pub fn merge(old: &Value, live: &Value, new: &Value) -> Merged {
    let (live, mut edits) = (without_defaults(live, [old, new]), Vec::new());
    Merged { wanted: combine("", [old, &live, new], &mut edits), live, edits }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Object(fields) => fields.is_empty(),
        Value::Array(items) => items.is_empty(),
        other => other == "",
    }
}

/// What tells an item from the others of its list: a flag's name, a mount's place, or a name.
fn key(item: &Value) -> Option<&str> {
    match item {
        Value::String(word) if word.starts_with("--") => word.split('=').next(),
        Value::String(word) => Some(word),
        _ => item["mountPath"].as_str().or(item["name"].as_str()),
    }
}

fn without_defaults(live: &Value, known: [&Value; 2]) -> Value {
    match live {
        Value::Object(fields) => {
            let cleaned = fields.iter().map(|(name, value)| (name, without_defaults(value, known.map(|it| &it[name]))));
            let is_noise = |name: &str, value: &Value| {
                let is_default = DEFAULTS.iter().any(|(field, text)| {
                    *field == name && text.parse::<Value>().is_ok_and(|default| default == *value)
                });
                // An empty object can mean something, as `emptyDir: {}` does, and so can an empty label.
                let is_void = value.is_null()
                    || (is_blank(value)
                        && matches!(name, "annotations" | "env" | "resources" | "securityContext" | "status" | "type"));
                known.iter().all(|it| it[name].is_null()) && (is_default || is_void)
            };
            cleaned.filter(|(name, value)| !is_noise(name, value)).map(|(name, value)| (name.clone(), value)).collect()
        }
        Value::Array(list) => {
            let twin = |known, item| items(known).iter().find(|other| key(other) == key(item)).unwrap_or(&Value::Null);
            list.iter().map(|item| without_defaults(item, known.map(|it| twin(it, item)))).collect()
        }
        other => other.clone(),
    }
}

fn combine(path: &str, sides: [&Value; 3], edits: &mut Vec<Edit>) -> Value {
    let [old, live, new] = sides;
    if live == old || (is_blank(live) && is_blank(old) && old != new) {
        return new.clone();
    }
    if live == new {
        return live.clone();
    }
    let is_annotations = path.ends_with("annotations");
    if (live.is_object() && new.is_object()) || is_annotations {
        let names: Vec<_> = [live, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
        let mut fields = Map::new();
        for name in names {
            if !fields.contains_key(name) {
                fields.insert(name.clone(), combine(&format!("{path}.{name}"), sides.map(|side| &side[name]), edits));
            }
        }
        fields.retain(|_, value| !value.is_null());
        return if is_annotations && fields.is_empty() { Value::Null } else { fields.into() };
    }
    if live.is_array() && sides.iter().all(|side| items(side).iter().all(|item| key(item).is_some())) {
        return combine_lists(path, sides, edits);
    }
    settle(path, sides, edits)
}

fn settle(path: &str, [old, live, new]: [&Value; 3], edits: &mut Vec<Edit>) -> Value {
    if !UNREMARKABLE.iter().any(|name| path.ends_with(name)) {
        edits.push(Edit { path: path.trim_start_matches('.').into(), value: live.clone(), kept: old == new });
    }
    if old == new { live.clone() } else { new.clone() }
}

/// Items stay in the order that they have, since a new order alone would restart the pod.
fn combine_lists(path: &str, sides: [&Value; 3], edits: &mut Vec<Edit>) -> Value {
    let (mut done, mut merged) = (Vec::new(), Vec::new());
    for name in items(sides[1]).iter().chain(items(sides[2])).chain(items(sides[0])).filter_map(key) {
        if done.contains(&name) {
            continue;
        }
        done.push(name);
        let groups = sides.map(|side| items(side).iter().filter(|item| key(item) == Some(name)).collect::<Vec<_>>());
        let path = format!("{path}[{name}]");
        if groups.iter().all(|group| group.len() < 2) {
            let item = combine(&path, groups.map(|group| group.first().copied().unwrap_or(&Value::Null)), edits);
            merged.extend(Some(item).filter(|item| !item.is_null()));
        } else {
            // A flag that is given several times is one setting.
            let [old, live, new] = groups.map(|group| json!(group));
            let chosen = if live == old || live == new { new } else { settle(&path, [&old, &live, &new], edits) };
            merged.extend_from_slice(items(&chosen));
        }
    }
    if merged.is_empty() && sides[2].is_null() { Value::Null } else { merged.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(command: &[&str]) -> Value {
        json!({"containers": [{"name": "main", "command": command}]})
    }

    #[test]
    fn an_edit_stays_unless_the_same_thing_changes() {
        let old = pod(&["run", "--a=1", "--b=1", "--c=1", "--gone=1", "--twice=1", "--twice=2"]);
        let live = pod(&["run", "--b=mine", "--a=mine", "--gone=1", "--twice=1", "--twice=2", "--own"]);
        let new = pod(&["run", "--a=2", "--b=1", "--c=1", "--fresh=1", "--twice=3"]);
        let merged = merge(&old, &live, &new);
        assert_eq!(merged.wanted, pod(&["run", "--b=mine", "--a=2", "--twice=3", "--own", "--fresh=1"]));
        let told: Vec<_> =
            merged.edits.iter().map(|edit| edit.to_string().replace("containers[main].command", "")).collect();
        let expected = [
            "[--b] is \"--b=mine\" (kept)",
            "[--a] is \"--a=mine\" (replaced by the configuration's)",
            "[--own] is \"--own\" (kept)",
            "[--c] was removed (kept)",
        ];
        assert_eq!(told, expected);
        assert_eq!(merge(&old, &merged.wanted, &new).wanted, merged.wanted, "a second run changes nothing");
    }

    #[test]
    fn the_servers_defaults_are_no_edits_but_other_values_for_them_are() {
        let old = pod(&["run"]);
        let mut live = old.clone();
        (live["restartPolicy"], live["dnsPolicy"], live["securityContext"]) =
            ("Always".into(), "Default".into(), json!({}));
        live["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
        live["annotations"] = json!({RESTARTED: "now"});
        let merged = merge(&old, &live, &old);
        assert_eq!(merged.wanted, merged.live);
        assert_eq!(merged.wanted["volumes"], live["volumes"]);
        assert_eq!(
            merged.edits.iter().map(|edit| edit.path.as_str()).collect::<Vec<_>>(),
            ["dnsPolicy", "volumes[scratch]"]
        );
    }
}
