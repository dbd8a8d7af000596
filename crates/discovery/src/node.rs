//! This machine's Node object.

use std::time::Duration;

use kadm_cluster::{
    Api, Locator, Patch,
    nodes::{internal_addresses, ready_status},
};
use kadm_config::{Cluster, Master, Node, documents::Taint, layout, release::Gate};
use kadm_engine::{Error, Progress, Result, Run, Step};
use kadm_host::systemd::{self, KUBELET, Verb};
use serde_json::{Value, json};

pub const MASTER_LABELS: [&str; 2] =
    [layout::CONTROL_PLANE_LABEL, "node.kubernetes.io/exclude-from-external-load-balancers"];
/// A kubelet that has run this long without a Node will not make one: it registers only as it starts.
const REGISTRATION_WINDOW: Duration = Duration::from_secs(30);

/// Waits until the kubelet has registered the node and reports on it.
pub async fn wait_until_registered(run: &Run, api: &Api, node: &Node) -> Result<()> {
    let locator = Locator::node(&node.name);
    let long_ago = |started: jiff::Timestamp| started + REGISTRATION_WINDOW < kadm_host::now();
    if api.get::<Value>(&locator.path()).await?.is_none()
        && !api.is_absent()
        && systemd::unit(KUBELET).await?.started.is_some_and(long_ago)
    {
        run.apply(Step::Service(Verb::Restart, KUBELET)).await?;
    }
    run.watch("the node to register", node.timeouts.kubelet.0, api, &locator.selection(), |nodes| {
        let reporting = nodes.iter().any(|node| matches!(ready_status(node), Some("True" | "False")));
        Progress::when(reporting, "the kubelet has not reported; see `journalctl -u kubelet`")
    })
    .await
}

/// The node's own, and the runtime's socket in the releases where kubeadm looks for it there.
pub fn annotations(cluster: &Cluster, node: &Node) -> std::collections::BTreeMap<String, String> {
    let mut annotations = node.annotations.clone();
    if !cluster.gate(Gate::NodeLocalCriSocket) {
        annotations.insert("kubeadm.alpha.kubernetes.io/cri-socket".into(), node.cri_socket.to_string());
    }
    annotations
}

pub async fn annotate(run: &Run, api: &Api, cluster: &Cluster, node: &Node) -> Result<()> {
    let annotations = annotations(cluster, node);
    if annotations.is_empty() {
        return Ok(());
    }
    wait_until_registered(run, api, node).await?;
    let patch = json!({"metadata": {"annotations": annotations}});
    run.apply_to(api, Step::Patched(Locator::node(&node.name), Patch::Merge, patch)).await.map(drop)
}

/// The labels of the kubelet's `--node-labels`, if it has that flag.
pub fn own_labels(node: &Node) -> Option<impl Iterator<Item = (&str, &str)>> {
    let list = node.registration.kubelet_extra_args.get("node-labels")?;
    Some(list.split(',').filter_map(|it| it.split_once('=')).map(|(key, value)| (key.trim(), value.trim())))
}

/// Has those labels follow the flag. The kubelet itself sets them only when it registers.
pub async fn relabel(run: &Run, api: &Api, old: &Node, new: &Node) -> Result<()> {
    let gone = own_labels(old).into_iter().flatten().map(|(key, _)| (key, Value::Null));
    let labels: Value =
        gone.chain(own_labels(new).into_iter().flatten().map(|(key, value)| (key, value.into()))).collect();
    let patch = json!({"metadata": {"labels": labels}});
    run.apply_to(api, Step::Patched(Locator::node(&new.name), Patch::Merge, patch)).await.map(drop)
}

/// Gives a master its labels and taints. On a finished node that has its label, a taint that was removed stays so.
pub async fn mark(run: &Run, api: &Api, master: &Master) -> Result<()> {
    mark_instead(run, api, master, &[]).await
}

/// The same, and takes off those of the `former` taints that it is not to have any more.
pub async fn mark_instead(run: &Run, api: &Api, master: &Master, former: &[Taint]) -> Result<()> {
    wait_until_registered(run, api, &master.node).await?;
    let locator = Locator::node(&master.node.name);
    run.wait("the node's labels and taints", master.node.timeouts.api_call.0, async || {
        let node = api.get::<Value>(&locator.path()).await?.unwrap_or_default();
        if run.keep_existing && !node["metadata"]["labels"][layout::CONTROL_PLANE_LABEL].is_null() {
            return Ok(Progress::Done);
        }
        match run.apply_to(api, Step::Patched(locator.clone(), Patch::Merge, marks(master, former, &node))).await {
            Err(error) if error.0.is_conflict => Ok(Progress::Pending(error.to_string())),
            outcome => outcome.map(|_| Progress::Done),
        }
    })
    .await?;
    if run.dry_run && !run.keep_existing {
        let node = api.get::<Value>(&locator.path()).await?.unwrap_or_default();
        run.apply_to(api, Step::Patched(locator, Patch::Merge, marks(master, former, &node))).await?;
    }
    Ok(())
}

/// A Node has one taint for each key and effect.
fn is_in_place_of(taint: &Taint, present: &Value) -> bool {
    present["key"] == json!(taint.key) && present["effect"] == json!(taint.effect)
}

/// The words for `kubectl taint` that take a Node from the `former` taints to the `wanted` ones.
pub fn taint_changes(node: &Value, former: &[Taint], wanted: &[Taint]) -> Vec<String> {
    let present = |taint: &Taint| node["spec"]["taints"].as_array()?.iter().find(|it| is_in_place_of(taint, it));
    let gone =
        former.iter().filter(|old| present(old).is_some() && !wanted.iter().any(|it| is_in_place_of(it, &json!(old))));
    let has = |taint: &Taint| {
        present(taint).is_some_and(|it| {
            it["value"].as_str().unwrap_or_default() == taint.value.as_ref().map_or("", |it| it.as_str())
        })
    };
    let new = wanted.iter().filter(|taint| !former.contains(taint) && !has(taint));
    gone.map(|taint| format!("{}:{}-", taint.key, taint.effect)).chain(new.map(Taint::to_string)).collect()
}

/// Taints are replaced as a whole, so the patch holds those that others have set, and the version that it saw.
fn marks(master: &Master, former: &[Taint], node: &Value) -> Value {
    let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
    taints.retain(|taint| !former.iter().any(|it| is_in_place_of(it, taint)));
    for wanted in master.taints() {
        match taints.iter_mut().find(|taint| is_in_place_of(&wanted, taint)) {
            Some(existing) => *existing = json!(wanted),
            None => taints.push(json!(wanted)),
        }
    }
    let labels: Value = MASTER_LABELS.into_iter().map(|label| (label, "")).collect();
    json!({"metadata": {"labels": labels, "resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": taints}})
}

/// Refuses a name that a living node on another machine has.
pub async fn check_name(api: &Api, node: &Node) -> Result<()> {
    let existing = match api.get::<Value>(&Locator::node(&node.name).path()).await {
        Ok(Some(existing)) => existing,
        Ok(None) => return Ok(()),
        Err(error) if error.code() == Some(403) => return Ok(()),
        Err(error) => return Err(error.into()),
    };
    let addresses = internal_addresses(&existing);
    let is_this_machine = kadm_host::network::addresses().iter().any(|own| addresses.contains(own));
    if ready_status(&existing).is_none_or(|status| status == "Unknown") || is_this_machine {
        return Ok(());
    }
    Err(Error::input(format!("the node name {} is in use by the machine at {addresses:?}", node.name))
        .remedy(format!("give another with --node-name, or remove that node with `kubectl delete node {}`", node.name)))
}
