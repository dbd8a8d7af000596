//! `status`, for people.

use std::fmt::Display;

use jiff::Timestamp;
use kadm_commands::{
    role::NodeRole,
    status::{AgentState, Report},
};
use kadm_host::now;

use crate::console::table::{table, time_left};

pub const LACKS: &str = "The cluster lacks";

/// None for an empty one.
pub fn list(heading: &str, items: &[impl Display]) -> Option<String> {
    let lines: String = items.iter().map(|it| format!("- {it}\n")).collect();
    (!lines.is_empty()).then(|| format!("{heading}:\n{lines}"))
}

pub fn text(report: &Report) -> String {
    let hosting = match (report.components.is_empty(), report.self_hosted) {
        (true, _) => "",
        (false, true) => ", self-hosted",
        (false, false) => ", static pods",
    };
    let agent = match report.agent {
        AgentState::Running => ", agent running",
        AgentState::Paused => ", agent paused",
        AgentState::Down => ", agent down",
        AgentState::NotUsed => "",
    };
    let mut parts = vec![format!("{}: {}{hosting}{agent}\n", report.node, report.role)];
    parts[0].extend(report.version.as_ref().map(|it| format!("Kubernetes {it}\n")));
    if !report.components.is_empty() {
        let rows = report.components.iter().map(|status| {
            let unproven =
                status.unproven.as_ref().map(|why| format!(" (not yet known-good: {why})")).unwrap_or_default();
            [status.component.to_string(), status.serving.to_string(), format!("{}{unproven}", status.reason)]
        });
        parts.push(table(["COMPONENT", "SERVED BY", "WHY"], rows));
    }
    if !report.endpoints.is_empty() {
        let state = |healthy| if healthy { "healthy" } else { "down" };
        let rows = report.endpoints.iter().map(|it| [it.address.to_string(), state(it.healthy).into()]);
        parts.push(table(["API SERVER", "STATE"], rows));
    }
    parts.extend(report.etcd.as_ref().map(|etcd| match &etcd.leader {
        Some(leader) => {
            let health = if etcd.healthy { "healthy" } else { "not healthy" };
            let (members, spare) = (etcd.members.join(", "), etcd.tolerated_failures);
            let is_pair = etcd.members.len() - etcd.learners.len() == 2;
            let caveat = if is_pair {
                "Two members need each other, so either one's failure stops the cluster. Join a third.\n"
            } else {
                ""
            };
            format!(
                "etcd {}: {health}, leader {leader}, members {members}; {spare} more may fail\n{caveat}",
                etcd.version
            )
        }
        None if etcd.healthy => format!("etcd {}: healthy, endpoints {}\n", etcd.version, etcd.members.join(", ")),
        None => "etcd: not healthy\n".into(),
    }));
    parts.extend(report.nodes.as_ref().map(|nodes| {
        let rows = nodes.iter().map(|node| {
            let state = if node.ready { "Ready" } else { "NotReady" };
            let role = if node.control_plane { NodeRole::ControlPlane } else { NodeRole::Worker };
            let cordon = if node.cordoned { ",SchedulingDisabled" } else { "" };
            [node.name.clone(), format!("{state}{cordon}"), role.to_string(), node.version.clone()]
        });
        table(["NODE", "STATE", "ROLE", "VERSION"], rows)
    }));
    parts.extend(report.vip.as_ref().map(|it| {
        format!("Virtual IP {}: held by {}\n", it.address, it.holder.map_or("nobody".into(), |it| it.to_string()))
    }));
    let when = |time: Option<Timestamp>| time.map_or("none".into(), |at| format!("{at:.0}"));
    parts.extend(report.etcd.as_ref().map(|_| {
        let stored = report.backups.as_ref().map_or("not set up".into(), |it| when(it.newest));
        format!("Newest backup: {stored}\nNewest snapshot on this node: {}\n", when(report.newest_snapshot))
    }));
    parts.extend(report.nearest_expiry.as_ref().map(|nearest| {
        format!(
            "Nearest certificate expiry: {}, {} ({})\n",
            nearest.name,
            nearest.expires,
            time_left(now(), nearest.expires)
        )
    }));
    parts.extend(list("In progress", &report.in_progress));
    parts.extend(list("Needs attention", &report.problems));
    parts.extend(list(LACKS, &report.lacks));
    parts.join("\n")
}
