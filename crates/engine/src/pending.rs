//! The mark on a Node that has not taken a change of the cluster's configuration yet.

use kadm_cluster::{Locator, Patch};
use kadm_config::DnsName;
use serde_json::{Value, json};

use crate::Step;

const ANNOTATION: &str = "kadm/pending";

pub const APPLY: &str = "kadm apply";
pub const UPGRADE: &str = "kadm upgrade node";

/// The command that a Node is waiting for. A kubelet can write any text there, and the operator is told to run this.
pub fn of(node: &Value) -> Option<&'static str> {
    [APPLY, UPGRADE].into_iter().find(|command| node["metadata"]["annotations"][ANNOTATION] == *command)
}

/// Sets the mark, or without a command takes it away.
pub fn mark(node: &DnsName, command: Option<&str>) -> Step {
    Step::Patched(Locator::node(node), Patch::Merge, json!({"metadata": {"annotations": {ANNOTATION: command}}}))
}
