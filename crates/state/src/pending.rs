//! The mark on a Node that has not taken a change of the cluster's configuration yet.

use kadm_plan::{Locator, Metadata, Step, nodes::Node};
use serde_json::json;

const ANNOTATION: &str = "kadm/pending";

pub const APPLY: &str = "kadm apply";
pub const UPGRADE: &str = "kadm upgrade node";

/// The command that a Node is waiting for. A kubelet can write any text there, and the operator is told to run this.
pub fn of(node: &Node) -> Option<&'static str> {
    [APPLY, UPGRADE].into_iter().find(|command| node.annotation(ANNOTATION) == Some(command))
}

/// Sets the mark, or without a command takes it away.
pub fn mark(node: &Node, command: Option<&str>) -> Step {
    Step::merge(Locator::node(node.name()), json!({"metadata": {"annotations": {ANNOTATION: command}}}))
}
