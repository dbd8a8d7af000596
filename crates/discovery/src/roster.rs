//! What the masters do for every Node: the table of routes, and the labels that a kubelet may not give itself.

use std::{collections::BTreeMap, ops::ControlFlow};

use kadm_cluster::{Api, Locator, Patch};
use kadm_components::rbac::{grant, group, rule};
use kadm_config::{Cluster, documents::NodeLabels, layout};
use kadm_engine::{
    Plan, Result, Run, Step,
    routes::{CONFIG_MAP, RouteTable},
};
use serde_json::{Value, json};
use tokio::sync::watch;

const NODES: &str = "/api/v1/nodes";

pub fn is_needed(cluster: &Cluster) -> bool {
    cluster.has_builtin_network() || !cluster.kadm.node_labels.is_empty()
}

/// Makes the table of routes, unless it exists or the cluster has no use for it.
pub async fn publish(run: &Run, api: &Api, cluster: &Cluster) -> Result<()> {
    let read = rule("", &["configmaps"], &[CONFIG_MAP], &["get", "list", "watch"]);
    let access = grant(Some("kube-system"), "kadm:routes", &[read], &[group("system:nodes")]);
    let objects =
        [RouteTable::default().config_map()].into_iter().chain(access).filter(|_| cluster.has_builtin_network());
    run.keeping().apply_to(api, Plan::objects(objects)).await.map(drop)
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

/// For each Node, the wanted labels whose present value is `replaceable`.
fn lacking(wanted: &Wanted<'_>, nodes: &[&Value], replaceable: fn(&Value) -> bool) -> Vec<(String, Value)> {
    let of_node = |node: &&Value| {
        let (name, present) = (node["metadata"]["name"].as_str()?, &node["metadata"]["labels"]);
        let labels = wanted
            .get(name)?
            .iter()
            .filter(|(key, value)| present[**key].as_str() != **value && replaceable(&present[**key]));
        let labels: BTreeMap<_, _> = labels.collect();
        (!labels.is_empty()).then(|| (name.to_owned(), json!(labels)))
    };
    nodes.iter().filter_map(of_node).collect()
}

pub fn labelling(lacking: Vec<(String, Value)>) -> Plan {
    let step = |(name, labels): (String, Value)| {
        Step::Patched(Locator::new("v1", "Node", None, &name), Patch::Merge, json!({"metadata": {"labels": labels}}))
    };
    lacking.into_iter().map(step).collect()
}

/// For each Node, the labels that it lacks or has with another value, and null for those that only `former` gave it.
pub async fn differing(api: &Api, former: &[NodeLabels], groups: &[NodeLabels]) -> Result<Vec<(String, Value)>> {
    let nodes = if groups.is_empty() && former.is_empty() { Vec::new() } else { api.list::<Value>(NODES).await? };
    let mut changes = wanted(former);
    for labels in changes.values_mut() {
        // These say what a node runs, which no edit of a list changes.
        labels.retain(|key, _| ![layout::CONTROL_PLANE_LABEL, layout::ETCD_LABEL].contains(key));
        labels.values_mut().for_each(|value| *value = None);
    }
    for (node, labels) in wanted(groups) {
        changes.entry(node).or_default().extend(labels);
    }
    Ok(lacking(&changes, &nodes.iter().collect::<Vec<_>>(), |_| true))
}

/// What the routes and the labels depend on. Every Node reports the rest of its status anew every few minutes.
fn essence(node: Value) -> Value {
    json!({
        "metadata": {"name": node["metadata"]["name"], "labels": node["metadata"]["labels"], "creationTimestamp": node["metadata"]["creationTimestamp"]},
        "spec": {"podCIDRs": node["spec"]["podCIDRs"]},
        "status": {"addresses": node["status"]["addresses"]},
    })
}

/// Follows the Nodes until the watch is lost. It only adds labels, so two masters that disagree cannot fight.
pub async fn keep(run: &Run, api: &Api, cluster: &Cluster) -> Result<()> {
    let (wanted, (publish, mut seen)) = (wanted(&cluster.kadm.node_labels), watch::channel(None));
    let look = |nodes: &[&Value]| {
        let table = cluster.has_builtin_network().then(|| RouteTable::of(nodes));
        let now = Some((table, lacking(&wanted, nodes, Value::is_null)));
        publish.send_if_modified(|known| std::mem::replace(known, now) != *known);
        ControlFlow::<()>::Continue(())
    };
    let act = async {
        while seen.changed().await.is_ok() {
            let Some((table, lacking)) = seen.borrow_and_update().clone() else { continue };
            if let Some(table) = table {
                RouteTable::check_replaceable(&api.get(&RouteTable::locator().path()).await?.unwrap_or_default())?;
                let data = json!({"data": table.config_map()["data"]});
                run.apply_to(api, Plan::from_iter([Step::Patched(RouteTable::locator(), Patch::Merge, data)])).await?;
            }
            run.apply_to(api, labelling(lacking)).await?;
        }
        Ok(())
    };
    tokio::select! {
        lost = api.watch_essence(NODES, essence, look) => Ok(lost?),
        failed = act => failed,
    }
}
