//! A plan for people.

use std::fmt::Display;

use kadm_config::{Version, inventory::Stage};

use super::node::NodePlan;
use crate::{console::table::table, inventory::order_in_words};

fn joined(items: impl IntoIterator<Item = impl Display>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}

/// A heading and its lines, or nothing. A line end in a value would forge a line.
fn block(indent: &str, heading: &str, lines: impl IntoIterator<Item = impl Display>) -> String {
    let line = |line: String| format!("{indent}  {}\n", line.replace(char::is_control, " "));
    let lines: String = lines.into_iter().map(|it| line(it.to_string())).collect();
    if lines.is_empty() { lines } else { format!("{indent}{heading}:\n{lines}") }
}

fn pairs<'a>(map: impl IntoIterator<Item = (&'a String, &'a String)>) -> impl Iterator<Item = String> {
    map.into_iter().map(|(name, value)| format!("{name}={value}"))
}

pub fn row(plan: &NodePlan<'_>) -> [String; 4] {
    let processes = joined(plan.processes.iter().map(|process| &process.name), ",");
    [plan.name.to_string(), plan.internal_address.to_string(), joined(plan.roles, ","), processes]
}

pub fn summary(version: &Version, rows: Vec<[String; 4]>, addons: &[String], order: &[Stage<'_>]) -> String {
    let parts = [
        format!("Kubernetes {version}\n"),
        table(["NODE", "ADDRESS", "ROLES", "PROCESSES"], rows),
        block("", "Add-ons", addons),
        format!("Start them in this order:\n{}", order_in_words(order, 0)),
        "--node NAME shows all that one node gets.\n".into(),
    ];
    joined(parts.iter().filter(|part| !part.is_empty()), "\n")
}

pub fn detail(plan: &NodePlan<'_>) -> String {
    let mut parts = vec![format!("{} at {}: {}\n", plan.name, plan.internal_address, joined(plan.roles, ", "))];
    for process in &plan.processes {
        let mounts = process.mounts.iter();
        let mounts = mounts.map(|it| {
            format!("{} at {}{}", it.host_path, it.mount_path, if it.read_only { ", read-only" } else { "" })
        });
        let blocks = [
            format!("{} ({})\n", process.name, process.run_by),
            block("  ", "Image", &process.image),
            block("  ", "Command", &process.command),
            block("  ", "Environment", pairs(&process.environment)),
            block("  ", "Mounts", mounts),
            block("  ", "Health check", &process.health_check),
        ];
        parts.push(blocks.concat());
    }
    let reach = plan.ports.reach.iter();
    let reach = reach.map(|need| {
        format!("{} on each {}node", need.port, need.role.map(|role| format!("{role} ")).unwrap_or_default())
    });
    parts.extend([
        block("", "Files", &plan.files),
        block("", "Ports that must be free", [joined(&plan.ports.listen, ", ")]),
        block("", "Ports that it must reach", reach),
        block("", "Labels", pairs(&plan.labels)),
        block("", "Taints", plan.taints),
        block("", "Annotations", pairs(&plan.annotations)),
    ]);
    joined(parts.iter().filter(|part| !part.is_empty()), "\n")
}
