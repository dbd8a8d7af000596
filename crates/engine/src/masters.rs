//! The addresses of a cluster's masters, living or not: in the cluster, and on each node's disk for a cold start.

use std::net::SocketAddr;

use kadm_cluster::Locator;
use kadm_config::layout::MASTER_LIST;
use kadm_host::Files;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Plan, Result, stored};

pub const CONFIG_MAP: &str = "kadm-masters";
/// A worker reaches no master without one of these.
pub const PATHS: [&str; 2] = [MASTER_LIST, "/var/lib/kadm/masters.spare.json"];
const KEY: &str = "masters.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MasterList {
    pub masters: Vec<SocketAddr>,
}

impl MasterList {
    /// A node that has no list knows no master.
    pub fn load(files: &Files) -> Result<Self> {
        Ok(stored::load_either(files, PATHS)?.unwrap_or_default())
    }

    pub fn plan(&self) -> Plan {
        stored::plan_both(PATHS, self)
    }

    pub fn locator() -> Locator {
        Locator::system("ConfigMap", CONFIG_MAP)
    }

    /// What the ConfigMap lists. One that is absent, spoilt or of a newer format lists none.
    pub fn published(config_map: &Value) -> Self {
        stored::in_config_map(config_map, KEY).unwrap_or_default()
    }

    /// The same, for whoever acts on the list or replaces it. A newer format is an error.
    pub fn checked(config_map: &Value) -> Result<Self> {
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
        let list = MasterList { masters: vec!["192.0.2.1:6443".parse().unwrap()] };
        let holding = |text: &str| json!({"data": {KEY: text}});
        assert_eq!(MasterList::checked(&list.config_map()).unwrap(), list);
        for spoilt in [Value::Null, holding("{"), holding("[]"), holding(r#"{"format": 1, "masters": 7}"#)] {
            assert_eq!(MasterList::checked(&spoilt).unwrap(), MasterList::default());
        }
        let error = MasterList::checked(&holding(r#"{"format": 2, "masters": []}"#)).unwrap_err();
        assert!(error.to_string().contains("from a newer kadm"), "{error}");
    }
}
