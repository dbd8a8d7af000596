//! The cluster's objects.

use std::{collections::BTreeMap, sync::Arc};

use kadm_plan::{Error, Kind, Locator, Patch, Result, Selection};
use serde_json::{Value, json};

#[derive(Clone, Default)]
pub struct Api {
    pub objects: BTreeMap<Locator, Arc<Value>>,
    version: u64,
}

impl Api {
    pub fn get(&self, locator: &Locator) -> Option<Value> {
        self.objects.get(locator).map(|it| Value::clone(it))
    }

    pub fn list(&self, all: &Selection) -> Vec<Value> {
        let has_label = |it: &Value, label: &str| {
            label.split_once('=').map_or(!it["metadata"]["labels"][label].is_null(), |(key, value)| {
                it["metadata"]["labels"][key] == value
            })
        };
        let has_field = |it: &Value, field: &str| {
            field.split_once('=').is_some_and(|(path, value)| *path.split('.').fold(it, |at, key| &at[key]) == value)
        };
        let of_kind = self.objects.iter().filter(|(at, _)| at.all.kind == all.kind).map(|(_, it)| &**it);
        of_kind
            .filter(|it| {
                all.labels.iter().all(|label| has_label(it, label))
                    && all.fields.iter().all(|field| has_field(it, field))
            })
            .cloned()
            .collect()
    }

    /// What a patch makes of an object.
    pub fn patched(&self, locator: &Locator, kind: Patch, patch: &Value) -> Result<Value> {
        let refusal = |code| {
            Error(Box::new(kadm_plan::Failure {
                code: Some(code),
                ..*Error::new(Kind::Cluster, format!("{locator}: {code}")).0
            }))
        };
        let mut object =
            self.get(locator).or(matches!(kind, Patch::Apply).then(|| json!({}))).ok_or_else(|| refusal(404))?;
        if patch.pointer("/metadata/resourceVersion").is_some_and(|it| *it != object["metadata"]["resourceVersion"]) {
            return Err(refusal(409));
        }
        match kind {
            Patch::Json => {
                json_patch::patch(&mut object, &serde_json::from_value::<json_patch::Patch>(patch.clone()).unwrap())
                    .unwrap()
            }
            Patch::Merge | Patch::Apply => json_patch::merge(&mut object, patch),
        }
        Ok(object)
    }

    pub fn put(&mut self, mut object: Value) {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.objects.insert(Locator::of(&object), object.into());
    }
}
