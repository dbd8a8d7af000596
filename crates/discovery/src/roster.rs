//! What the control-plane nodes do for every Node: the table of routes, and the labels that a kubelet may not give
//! itself.

use std::collections::BTreeMap;

use kadm_components::rbac::{grant, group, rule};
use kadm_config::{Cluster, documents::NodeLabels, layout};
use kadm_plan::{
    Disk, Locator, Metadata, Observed, Plan, Result, Step,
    nodes::{self, Node},
    plan, section,
};
use kadm_state::{
    NodeSpec,
    change::Journal,
    record::Record,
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

/// Gives `labels`, but for those that a change takes away. The agent has the record from before the change until the end.
pub fn supply(labels: &Labels, disk: &impl Disk) -> Result<Plan> {
    let mut labels = labels.clone();
    for record in Journal::load(disk).unwrap_or_default().attempts.into_iter().chain(Record::load(disk)?) {
        let wanted = wanted(&record.cluster().kadm.node_labels);
        for (node, labels) in &mut labels {
            labels.retain(|key, _| wanted.get(node.as_str()).is_some_and(|own| own.contains_key(key.as_str())));
        }
    }
    labels.retain(|_, labels| !labels.is_empty());
    Ok(labelling(&labels))
}

fn labelling(labels: &Labels) -> Plan {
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
    let notice = Some(Journal::load(seen)?).filter(|_| !labels.is_empty()).map(|journal| journal.plan(spec));
    Ok(plan![notice, labelling(&labels), Step::Shown(section("Labels", "", lines))])
}
