//! What the control-plane nodes do for every Node: the table of routes, and the labels that a kubelet may not give
//! itself.

use std::collections::BTreeMap;

use kadm_components::rbac::{grant, group, rule};
use kadm_config::{Cluster, documents::NodeLabels, layout};
use kadm_plan::{
    Locator, Metadata, Observed, Plan, Result, Step,
    nodes::{self, Node},
    section,
};
use kadm_state::{
    NodeSpec,
    routes::{CONFIG_MAP, RouteTable},
};
use serde_json::{Value, json};

/// The table of routes, unless the cluster has no use for it.
pub(crate) fn objects(cluster: &Cluster) -> Vec<Value> {
    let read = rule("", &["configmaps"], &[CONFIG_MAP], &["get", "list", "watch"]);
    let access = grant(Some("kube-system"), "kadm:routes", &[read], &[group("system:nodes")]);

    [RouteTable::default().config_map()].into_iter().chain(access).filter(|_| cluster.has_builtin_network()).collect()
}

type Wanted<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Option<&'a str>>>;

fn wanted(groups: &[NodeLabels]) -> Wanted<'_> {
    let mut wanted = Wanted::new();
    for (group, node) in groups.iter().flat_map(|group| group.nodes.iter().map(move |node| (group, node))) {
        wanted
            .entry(node.as_str())
            .or_default()
            .extend(group.labels.iter().map(|(key, value)| (key.as_str(), Some(value.as_str()))));
    }
    wanted
}

/// Labels by Node. A label without a value is to go.
pub type Labels = BTreeMap<String, BTreeMap<String, Option<String>>>;

fn differing<'a>(wanted: &Wanted<'_>, nodes: impl IntoIterator<Item = &'a Node>, replaces: bool) -> Labels {
    let of_node = |node: &Node| {
        let own = wanted
            .get(node.name())?
            .iter()
            .filter(|(key, value)| node.label(key) != **value && (replaces || node.label(key).is_none()));
        let labels: BTreeMap<_, _> = own.map(|(key, value)| ((*key).to_owned(), value.map(str::to_owned))).collect();
        (!labels.is_empty()).then(|| (node.name().to_owned(), labels))
    };
    nodes.into_iter().filter_map(of_node).collect()
}

/// The labels that Nodes lack. The agents only add these, so two control-plane nodes that disagree cannot fight.
pub fn missing(cluster: &Cluster, nodes: &[&Node]) -> Labels {
    differing(&wanted(&cluster.kadm.node_labels), nodes.iter().copied(), false)
}

pub fn labelling(labels: &Labels) -> Plan {
    labels
        .iter()
        .map(|(node, labels)| Step::merge(Locator::node(node), json!({"metadata": {"labels": labels}})))
        .collect()
}

/// Gives each Node the labels that it lacks or has with another value, and takes those that it had only before.
pub fn follow(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(existing) = spec.existing().filter(|_| spec.control_plane().is_some()) else { return Ok(Plan::default()) };
    // Until each control-plane node has taken the change, its agent gives the former labels again.
    let former = [&existing.stored, existing.record.cluster()].map(|it| it.kadm.node_labels.as_slice()).concat();
    let (groups, mut changes) = ([spec.cluster().kadm.node_labels.as_slice(), &spec.labels].concat(), wanted(&former));
    for labels in changes.values_mut() {
        // These say what a node runs, which no edit of a list changes.
        labels.retain(|key, _| ![layout::CONTROL_PLANE_LABEL, layout::ETCD_LABEL].contains(key));
        labels.values_mut().for_each(|value| *value = None);
    }
    for (node, labels) in wanted(&groups) {
        changes.entry(node).or_default().extend(labels);
    }
    let labels = if changes.is_empty() { Labels::new() } else { differing(&changes, &seen.all(nodes::all())?, true) };
    let words = |(key, value): (&String, &Option<String>)| {
        value.as_ref().map_or(format!("loses {key}"), |value| format!("gets {key}={value}"))
    };
    let lines = labels
        .iter()
        .map(|(node, labels)| format!("{node} {}", labels.iter().map(words).collect::<Vec<_>>().join(", ")));
    Ok(labelling(&labels).then(Step::Shown(section("Labels", "", lines))))
}
