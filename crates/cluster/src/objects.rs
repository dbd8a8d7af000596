//! Where an object lives in the API.

use std::fmt;

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use crate::{Api, Error, Result};

/// The address of one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Locator {
    api_version: String,
    kind: String,
    plural: String,
    namespace: Option<String>,
    name: String,
}

fn group_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

/// Escapes what would end a path segment or start a query.
fn escape(name: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte);
    name.bytes().map(|byte| if plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") }).collect()
}

impl Locator {
    /// An object of a built-in kind, whose plural follows the usual rule.
    pub fn new(api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Self {
        let plural = ApiResource::from_gvk(&GroupVersionKind::gvk("", "", kind)).plural;
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            plural,
            namespace: namespace.map(str::to_owned),
            name: name.into(),
        }
    }

    /// An object of the core group in `kube-system`.
    pub fn system(kind: &str, name: &str) -> Self {
        Self::new("v1", kind, Some("kube-system"), name)
    }

    pub fn node(name: &kadm_config::DnsName) -> Self {
        Self::new("v1", "Node", None, name.as_str())
    }

    /// Where one of kadm's own objects lives.
    pub fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let metadata = &object["metadata"];
        Self::new(
            &text(&object["apiVersion"]),
            &text(&object["kind"]),
            metadata["namespace"].as_str(),
            &text(&metadata["name"]),
        )
    }

    /// Where any object lives, by asking the server about its kind.
    pub async fn discover(api: &Api, object: &Value) -> Result<Self> {
        let mut locator = Self::of(object);
        let group: Value = api.get(&group_path(&locator.api_version)).await?.unwrap_or_default();
        let resources = group["resources"].as_array().into_iter().flatten();
        let mut resources = resources.filter_map(|resource| Some((resource["name"].as_str()?, resource)));
        let Some((plural, resource)) =
            resources.find(|(name, resource)| resource["kind"] == *locator.kind && !name.contains('/'))
        else {
            return Err(Error::UnknownKind(format!("{} in {}", locator.kind, locator.api_version)));
        };
        locator.plural = plural.into();
        locator.namespace = (resource["namespaced"] == true).then(|| locator.namespace.unwrap_or("default".into()));
        Ok(locator)
    }

    pub fn collection(&self) -> String {
        let scope =
            self.namespace.as_deref().map(|namespace| format!("/namespaces/{}", escape(namespace))).unwrap_or_default();
        format!("{}{scope}/{}", group_path(&self.api_version), self.plural)
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection(), escape(&self.name))
    }

    /// The list that holds only this object, for a watch.
    pub fn selection(&self) -> String {
        format!("{}?fieldSelector=metadata.name%3D{}", self.collection(), escape(&self.name))
    }
}

impl fmt::Display for Locator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scope = self.namespace.as_deref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        write!(f, "{} {scope}{}", self.kind, self.name)
    }
}
