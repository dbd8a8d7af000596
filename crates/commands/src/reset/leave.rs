//! A node's way out of its cluster. A cluster that is broken is the usual reason for a reset, so little
//! fails here.

use std::{net::SocketAddr, time::Duration};

use kadm_clients::connect;
use kadm_cluster::Api;
use kadm_config::{Component, ControlPlane, layout};
use kadm_discovery::{directory, identity, node};
use kadm_etcd::membership;
use kadm_host::failover_proxy::FailoverProxy;
use kadm_plan::{
    Client, Error, Locator, Observed, Plan, Progress, Result, Step, Wait, nodes, plan,
    systemd::{KUBELET, Verb},
};
use kadm_reconcile::{Run, relist};
use kadm_state::{endpoints::EndpointList, record::Record};

use crate::{Session, this};

pub const PEER_DEADLINE: Duration = Duration::from_secs(3);
/// By then each kube-proxy has seen that an endpoint has left its Service.
const SERVICE_LAG: Duration = Duration::from_secs(3);
const BY_HAND: &str = "if its cluster goes on, run `kadm node remove` for this machine on a control-plane node";

pub fn service_lag() -> Wait {
    let has_passed = |seen: &Observed| Ok(Progress::when(seen.waited >= SERVICE_LAG, "they may still send here"));
    Wait::new("the other nodes' Services", 4 * SERVICE_LAG, has_passed)
}

fn warn(run: &Run) -> impl Fn(Error) {
    |error| run.warn(format!("{}; {BY_HAND}", error.0.message))
}

/// A join that made no Node has nothing else that could be deleted to free its name.
pub async fn release_name(session: &Session) {
    let Ok(api) = connect::from_file(session.files(), layout::NODE_KEY_CONF) else { return };
    if let Err(error) = session.with_api(api.with_deadline(PEER_DEADLINE)).converge(identity::key::release).await {
        session.run.warn(format!("the node's name stays taken: {}; {BY_HAND}", error.0.message));
    }
}

/// This machine as a control-plane node, if it is one.
pub async fn departing(session: &Session, record: Option<&Record>) -> Option<ControlPlane> {
    if record.is_some() || this::api_server(session.files()).is_err() {
        return Some(record?.member()?.control_plane);
    }
    this::adopted(session).await.map_err(warn(&session.run)).ok().map(|record| record.control_plane)
}

/// Another control-plane node whose API is ready.
pub struct Peer {
    address: SocketAddr,
    api: Api,
}

/// With the members of etcd that it knows of.
pub async fn peer(session: &Session, control_plane: &ControlPlane) -> Option<(Peer, Vec<String>)> {
    let at = |url: &str| connect::at(session.files(), layout::ADMIN_CONF, url).ok();
    let (own, mut members) =
        (at(&control_plane.local_endpoint().url())?, EndpointList::load(session.files()).unwrap_or_default().endpoints);
    if members.is_empty() {
        members = session
            .with_api(own.with_deadline(PEER_DEADLINE))
            .ask(|seen| directory::members(seen, Client::Node))
            .await
            .ok()?;
    }
    for (address, api) in members
        .into_iter()
        .filter(|member| *member != control_plane.api)
        .filter_map(|member| Some((member, at(&format!("https://{member}"))?)))
    {
        if api.clone().with_deadline(PEER_DEADLINE).bytes("/readyz").await.is_ok() {
            let api = api.with_timeout(control_plane.node.timeouts.api_call.0);
            let hints = session.with_api(api.clone()).ask(membership::client_urls).await.unwrap_or_default();
            return Some((Peer { address, api }, hints));
        }
    }
    None
}

/// Takes this control-plane node out of etcd, and through `peer` out of the cluster, unless it is the last one.
pub async fn leave(
    run: &Run,
    control_plane: &ControlPlane,
    peer: Option<Peer>,
    hints: &[String],
    may_break: bool,
) -> Result<()> {
    let quorum = run
        .ask(|seen| control_plane.cluster.local_etcd().map(|_| seen.quorum(hints)).transpose())
        .await
        .map_err(warn(run))
        .unwrap_or_default()
        .unwrap_or_default();
    match peer {
        Some(peer) => {
            // An API server closes its port as it leaves the Service. One that does not share its port gets no cover.
            let mut proxy = FailoverProxy::new(control_plane.api.port(), peer.address);
            let cover = run.acquire(|| Ok(proxy.open([control_plane.api.ip()])))?;
            let through_peer = run.on(run.machine.with_api(peer.api));
            // A member that stayed in etcd would do more harm than a name that stays in a list.
            through_peer.converge(|seen| delist(seen, control_plane)).await.map(drop).unwrap_or_else(warn(run));
            if let Some(Ok(_)) = cover {
                run.apply(Step::attempt(service_lag())).await?;
                proxy.close().await;
            }
        }
        None if quorum.voters().count() > 1 => run.note(format!("this machine's Node stays in the cluster; {BY_HAND}")),
        None => {}
    }
    let Some(own) = quorum.own(control_plane) else { return Ok(()) };
    match run.converge(|_| membership::remove(&quorum, &own.member)).await {
        Err(error) if may_break => warn(run)(error),
        outcome => drop(outcome?),
    }
    Ok(())
}

fn delist(seen: &Observed, control_plane: &ControlPlane) -> Result<Plan> {
    // Another machine may have taken the name of a control-plane node that was removed while it was dead.
    let (found, own) = (seen.get(&Locator::node(&control_plane.node.name))?, seen.addresses()?);
    let is_own = found.is_none_or(|node| nodes::internal_addresses(&node).iter().any(|it| own.contains(it)));
    // The API servers drain, and take themselves out of the `kubernetes` Service, while they still have etcd.
    let drain = Step::stop_running(Duration::from_secs(15), |it| it.component != Component::Etcd);
    let delisted = is_own
        .then(|| node::forget(&control_plane.node.name).then(relist(control_plane, vec![control_plane.api.ip()])));
    Ok(plan![Step::optional(plan![Step::Service(Verb::Stop, KUBELET), drain]), delisted])
}
