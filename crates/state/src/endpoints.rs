//! The addresses of a cluster's control-plane nodes, living or not: in the cluster, and on each node's disk for a cold
//! start.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::ConfigMap;
use kadm_config::layout::ENDPOINT_LIST;
use kadm_plan::{Disk, Locator, Plan, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::stored;

pub const CONFIG_MAP: &str = "kadm-masters";
/// A worker reaches no control-plane node without one of these.
pub const PATHS: [&str; 2] = [ENDPOINT_LIST, "/var/lib/kadm/masters.spare.json"];
const KEY: &str = "masters.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EndpointList {
    #[serde(rename = "masters")]
    pub endpoints: Vec<SocketAddr>,
}

impl EndpointList {
    /// A node that has no list knows no control-plane node.
    pub fn load(files: &impl Disk) -> Result<Self> {
        Ok(stored::load_either(files, PATHS)?.unwrap_or_default())
    }

    pub fn plan(&self) -> Plan {
        stored::plan_both(PATHS, self)
    }

    pub fn locator() -> Locator {
        Locator::system::<ConfigMap>(CONFIG_MAP)
    }

    /// What the ConfigMap lists. One that is absent, spoilt or of a newer format lists none.
    pub fn published(config_map: &ConfigMap) -> Self {
        stored::in_config_map(config_map, KEY).unwrap_or_default()
    }

    /// The same, for whoever acts on the list or replaces it. A newer format is an error.
    pub fn checked(config_map: &ConfigMap) -> Result<Self> {
        stored::check_config_map(config_map, KEY).map(|()| Self::published(config_map))
    }

    pub fn config_map(&self) -> Value {
        let metadata = json!({"name": CONFIG_MAP, "namespace": "kube-system"});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {KEY: stored::encode(self)}})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spoilt_list_is_empty_and_a_newer_one_is_refused() {
        let list = EndpointList { endpoints: vec!["192.0.2.1:6443".parse().unwrap()] };
        let holding = |text: &str| ConfigMap { data: Some([(KEY.into(), text.into())].into()), ..ConfigMap::default() };
        assert_eq!(EndpointList::checked(&holding(&stored::encode(&list))).unwrap(), list);
        for spoilt in [ConfigMap::default(), holding("{"), holding("[]"), holding(r#"{"format": 1, "masters": 7}"#)] {
            assert_eq!(EndpointList::checked(&spoilt).unwrap(), EndpointList::default());
        }
        let error = EndpointList::checked(&holding(r#"{"format": 2, "masters": []}"#)).unwrap_err();
        assert!(error.to_string().contains("from a newer kadm"), "{error}");
    }
}
