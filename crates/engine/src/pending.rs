//! The mark on a Node that has not taken a change of the cluster's configuration yet.

use kadm_cluster::{Locator, Patch};
use kadm_config::DnsName;
use serde_json::{Value, json};

use crate::Step;

const ANNOTATION: &str = "kadm/pending";

/// The command that a Node is waiting for.
pub fn of(node: &Value) -> Option<&str> {
    node["metadata"]["annotations"][ANNOTATION].as_str()
}

/// Sets the mark, or without a command takes it away.
pub fn mark(node: &DnsName, command: Option<&str>) -> Step {
    Step::Patched(Locator::node(node), Patch::Merge, json!({"metadata": {"annotations": {ANNOTATION: command}}}))
}
