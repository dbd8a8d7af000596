//! `plan`, for people and for scripts.

use std::fmt::Display;

use kadm_commands::{
    Session,
    inventory::{self, order_in_words},
    plan::{NodePlan, Planner},
};
use kadm_config::{Version, inventory::Stage};
use kadm_plan::{Error, Result};
use serde_json::json;

use crate::console::{Console, table::table};

pub fn print(session: &mut Session, console: &Console) -> Result<()> {
    console.check_is_text_or_json()?;
    let inventory = inventory::read(session)?;
    let mut planner = Planner::new(session, &inventory)?;
    let (version, order, addons, only) = (
        planner.control_plane.cluster.version.clone(),
        inventory.order(inventory.first()),
        planner.addons.clone(),
        planner.only,
    );
    let mut plans =
        only.map_or(&inventory.machines[..], std::slice::from_ref).iter().map(|machine| planner.plan(machine));
    if console.is_json() {
        // One node is one line, and is printed before the next is worked out.
        let head = json!({"kubernetesVersion": version, "order": order, "addons": addons}).to_string();
        console.print(&format!("{},\"nodes\":[", &head[..head.len() - 1]));
        for (index, plan) in plans.enumerate() {
            let line = serde_json::to_string(&plan?).map_err(Error::input)?;
            console.print(&format!("{}\n{line}", if index == 0 { "" } else { "," }));
        }
        console.print("\n]}\n");
    } else if only.is_some() {
        plans.try_for_each(|plan| plan.map(|plan| console.print(&detail(&plan))))?;
    } else {
        let rows = plans.map(|plan| plan.map(|plan| row(&plan))).collect::<Result<_>>()?;
        console.print(&summary(&version, rows, &addons, &order));
    }
    Ok(())
}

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

fn row(plan: &NodePlan<'_>) -> [String; 4] {
    let processes = joined(plan.processes.iter().map(|process| &process.name), ",");
    [plan.name.to_string(), plan.internal_address.to_string(), joined(plan.roles, ","), processes]
}

fn summary(version: &Version, rows: Vec<[String; 4]>, addons: &[String], order: &[Stage<'_>]) -> String {
    let parts = [
        format!("Kubernetes {version}\n"),
        table(["NODE", "ADDRESS", "ROLES", "PROCESSES"], rows),
        block("", "Add-ons", addons),
        format!("Start them in this order:\n{}", order_in_words(order, 0)),
        "--node NAME shows all that one node gets.\n".into(),
    ];
    joined(parts.iter().filter(|part| !part.is_empty()), "\n")
}

fn detail(plan: &NodePlan<'_>) -> String {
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
