//! Keeps the cluster's lists true. Each function follows until a watch is lost, and makes no request while nothing
//! changes.

use std::time::Duration;

use k8s_openapi::api::core::v1::{NodeSpec, NodeStatus, Secret};
use kadm_cluster::Api;
use kadm_config::{Cluster, ControlPlane, layout::CONTROL_PLANE_LABEL};
use kadm_discovery::{directory, roster, tokens::issued};
use kadm_plan::{
    Result, Step,
    nodes::{self, Node},
    plan,
};
use kadm_reconcile::Run;
use kadm_state::routes::RouteTable;
use serde_json::json;
use tokio::sync::{Notify, watch};

pub async fn follow_control_plane(run: &Run, api: Api, control_plane: &ControlPlane) -> Result<()> {
    let (run, changed) = (run.on(run.machine.with_api(api.clone())), Notify::new());
    let act = async {
        loop {
            run.apply(directory::follow(control_plane, &[])).await?;
            let (ends, now) =
                (run.ask(issued::list).await?.into_iter().filter_map(|token| token.expires), kadm_host::now());
            let next = ends.filter(|end| *end > now).min().map(|end| end.duration_since(now).unsigned_abs());
            let _ = tokio::time::timeout(next.unwrap_or(Duration::MAX), changed.notified()).await;
            // A handover takes a control-plane node out of one slice just after it has put it into another.
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let (slices, members, tokens) = (directory::slices(), nodes::labelled(CONTROL_PLANE_LABEL), issued::secrets());
    let Err(lost) = tokio::select! {
        lost = api.watch(&slices, |it| directory::serving(&it), |_| changed.notify_one()) => lost,
        lost = api.watch(&members, |it| nodes::internal_addresses(&it), |_| changed.notify_one()) => lost,
        lost = api.watch(&tokens, |it: Secret| it.metadata.resource_version, |_| changed.notify_one()) => lost,
        failed = act => return failed,
    };
    Err(lost.into())
}

/// What the routes and the labels depend on. Every Node reports the rest of its status anew every few minutes.
fn essence(node: Node) -> Box<Node> {
    let mut kept = Node {
        spec: node.spec.map(|it| NodeSpec { pod_cidrs: it.pod_cidrs, ..Default::default() }),
        status: node.status.map(|it| NodeStatus { addresses: it.addresses, ..Default::default() }),
        ..Node::default()
    };
    (kept.metadata.name, kept.metadata.labels, kept.metadata.creation_timestamp) =
        (node.metadata.name, node.metadata.labels, node.metadata.creation_timestamp);
    kept.into()
}

pub async fn follow_nodes(run: &Run, api: Api, cluster: &Cluster) -> Result<()> {
    let (run, (publish, mut wanted)) = (run.on(run.machine.with_api(api.clone())), watch::channel(None));
    let look = |nodes: Vec<&Box<Node>>| {
        let nodes: Vec<&Node> = nodes.into_iter().map(Box::as_ref).collect();
        let now =
            Some((cluster.has_builtin_network().then(|| RouteTable::of(&nodes)), roster::missing(cluster, &nodes)));
        publish.send_if_modified(|known| std::mem::replace(known, now) != *known);
    };
    let act = async {
        while wanted.changed().await.is_ok() {
            let Some((table, labels)) = wanted.borrow_and_update().clone() else { continue };
            if table.is_some() {
                RouteTable::check_replaceable(&api.get(&RouteTable::locator()).await?.unwrap_or_default())?;
            }
            let routes =
                table.map(|table| Step::merge(RouteTable::locator(), json!({"data": table.config_map()["data"]})));
            run.apply(plan![routes, roster::supply(&labels, &run.machine.files)?]).await?;
        }
        Ok(())
    };
    let all = nodes::all();
    tokio::select! { lost = api.watch(&all, essence, look) => Ok(lost.map(drop)?), failed = act => failed }
}
