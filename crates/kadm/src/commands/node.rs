//! `node remove`, and taking a node out of the cluster's lists.

use std::net::IpAddr;

use kadm_cluster::{Api, Locator, nodes};
use kadm_config::{DnsName, Master, layout};
use kadm_discovery::{directory, service};
use kadm_engine::{Error, Result, Run, connect, quorum::Quorum};
use kadm_host::{network, now};
use kadm_lifecycle::membership;
use serde_json::{Value, json};

use crate::{commands::this, session::Session};

pub async fn remove(session: &mut Session) -> Result<()> {
    let given = session.args.required("name")?.to_owned();
    session.lock()?;
    let (run, master) = (&session.run, &this::master(session).await?.master);
    let api = connect::local(&run.files, master, layout::ADMIN_CONF)?;
    // A learner that never started has no name, and goes by its URL.
    let name = given.parse::<DnsName>().ok();
    let quorum = match master.cluster.local_etcd() {
        Some(_) => Quorum::survey(&run.files, master, &[]).await?,
        None => Quorum { seats: Vec::new() },
    };
    if !quorum.seats.is_empty() && quorum.tolerance().is_none() {
        return Err(membership::no_quorum());
    }
    let node = match &name {
        Some(name) => api.get::<Value>(&Locator::node(name).path()).await?,
        None => None,
    };
    let mut addresses = node.iter().flat_map(nodes::internal_addresses).collect::<Vec<_>>();
    // A kubelet can report any address, so a worker's must not pick a master.
    let has_role = |node: &Value| {
        [layout::CONTROL_PLANE_LABEL, layout::ETCD_LABEL].iter().any(|it| !node["metadata"]["labels"][it].is_null())
    };
    let trusted = if node.as_ref().is_some_and(has_role) { addresses.clone() } else { Vec::new() };
    let seat = membership::seat_of(&quorum, name.as_ref().map_or(&given, DnsName::as_str), &trusted);
    let gone: Vec<_> =
        trusted.into_iter().chain(seat.iter().flat_map(|seat| membership::addresses_of(&seat.member))).collect();

    addresses.extend(seat.iter().flat_map(|seat| membership::addresses_of(&seat.member)));
    let mut alive = seat.is_some_and(|seat| seat.answer.is_some() && !seat.member.is_learner);
    if let (Some(address), Some("True")) = (addresses.first(), node.as_ref().and_then(nodes::ready_status)) {
        // A Node stays Ready for most of a minute after its machine has died.
        alive |= network::reach(&std::net::SocketAddr::new(*address, layout::KUBELET_PORT).into()).await.is_ok();
    }
    if alive || name.as_ref() == Some(&master.node.name) {
        return Err(Error::input(format!("{given} is alive")).remedy("run `kadm reset` on it, or turn it off first"));
    }
    if node.is_none() && seat.is_none() {
        // An earlier removal may have stopped before this.
        relist(run, &api, master, &[]).await?;
        return Err(
            Error::input(format!("neither the cluster nor etcd has a node named {given}")).remedy("see `kadm status`")
        );
    }
    let work = async {
        if let Some(seat) = seat {
            membership::remove(run, master, &quorum, &seat.member).await?;
        }
        match &name {
            Some(name) => delist(run, &api, master, name, &gone).await,
            None => Ok(()),
        }
    };
    session.phase("remove", work).await?;
    session.conclude(&format!("{given} is not part of the cluster any more.\n"), json!({"node": given}));
    Ok(())
}

/// Deletes a Node, and has the replica counts and every list of masters follow.
pub async fn delist(run: &Run, api: &Api, master: &Master, name: &DnsName, addresses: &[IpAddr]) -> Result<()> {
    membership::forget_node(run, api, name).await?;
    relist(run, api, master, addresses).await
}

/// Has the replica counts and the lists follow, once the masters at `addresses` are gone.
pub async fn relist(run: &Run, api: &Api, master: &Master, addresses: &[IpAddr]) -> Result<()> {
    kadm_selfhost::follow_masters(run, api).await?;
    service::follow_masters(run, api).await?;
    directory::follow(run, api, master, addresses, now()).await?;
    let members = directory::members(api).await?;
    match members.iter().map(|member| member.ip()).find(|address| !addresses.contains(address)) {
        Some(successor) => {
            run.apply_to(api, kadm_addons::kube_proxy::follow_masters(api, addresses, successor).await?).await.map(drop)
        }
        None => Ok(()),
    }
}
