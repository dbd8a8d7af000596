//! What kadm has changed outside its own files, so that `reset` can put it back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    /// The value that each setting had before.
    pub sysctls: BTreeMap<String, String>,
    pub modules: BTreeSet<String>,
    /// Each link to a CNI plugin, with its target.
    pub links: BTreeMap<String, String>,
    pub enabled_kubelet: bool,
}
