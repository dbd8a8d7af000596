//! The members that a restore leaves behind. One that went on would be a second cluster under the same CA.

use std::net::IpAddr;

use futures::future::join_all;
use kadm_clients::connect;
use kadm_components::etcd::{address_in, url};
use kadm_config::{ControlPlane, layout};
use kadm_host::{Files, network};
use kadm_plan::{Error, Result, etcd::Quorum};
use kadm_state::{etcd, keystore};

use crate::Kit;
pub use crate::kit::Member;

const DEADLINE: std::time::Duration = std::time::Duration::from_secs(3);

pub fn of(quorum: &Quorum) -> Vec<Member> {
    let members = quorum.voters().map(|seat| &seat.member);
    members.filter_map(|it| Some(Member { name: it.label().into(), address: it.addresses().next()? })).collect()
}

/// Those that this machine's files name, for when no member answers.
pub fn on_disk(files: &Files, control_plane: &ControlPlane) -> Vec<Member> {
    let urls: Vec<String> = match control_plane.cluster.config.api_server.extra_args.get("etcd-servers") {
        Some(listed) => listed.split(',').map(str::to_owned).collect(),
        None => etcd::known_urls(files, control_plane).into_iter().collect(),
    };
    let peers = keystore::situation(files, control_plane).etcd_peers;
    let name = |address: IpAddr| {
        let peer =
            peers.iter().filter_map(|peer| peer.split_once('=')).find(|(_, url)| address_in(url) == Some(address));
        peer.map_or(address.to_string(), |(name, _)| name.into())
    };
    urls.iter().filter_map(|url| address_in(url)).map(|address| Member { name: name(address), address }).collect()
}

pub fn in_backup(kit: &Kit) -> Vec<Member> {
    let control_plane = &kit.record.control_plane;
    let own = Member { name: control_plane.node.name.to_string(), address: control_plane.api.ip() };
    if kit.members.is_empty() { vec![own] } else { kit.members.clone() }
}

/// Whether an API server with a certificate of this cluster's CA is there, whatever it has to say.
async fn has_api(files: &Files, url: &str) -> bool {
    let Ok(api) = connect::at(files, layout::ADMIN_CONF, url) else { return false };
    api.with_deadline(DEADLINE).bytes("/livez").await.err().is_none_or(|error| error.code().is_some())
}

async fn is_alive(files: &Files, control_plane: &ControlPlane, address: IpAddr) -> bool {
    let etcd = kadm_clients::etcd::member(files, control_plane, address);
    let status = async { etcd.ok()?.with_deadline(DEADLINE).status().await.ok() };
    let api = url(address, control_plane.api.port());
    match tokio::join!(status, has_api(files, &api)) {
        (Some(status), _) => !etcd::is_fenced(&status),
        (None, has_api) => has_api,
    }
}

fn goes_on(names: &str) -> Error {
    Error::input(format!("the cluster still runs on {names}, so a restore would make a second one with the same keys"))
        .remedy("run `kadm reset --break-quorum` there first, or turn it off; it can join again after the restore")
}

/// Refuses while the cluster answers at its stable address, where a control-plane node may be that no backup knows of.
pub async fn check_endpoint(files: &Files, control_plane: &ControlPlane) -> Result<()> {
    match &control_plane.cluster.config.control_plane_endpoint {
        Some(endpoint) if has_api(files, &control_plane.cluster_endpoint().url()).await => {
            Err(goes_on(&endpoint.to_string()))
        }
        _ => Ok(()),
    }
}

/// The addresses of the members on other machines. None may answer, and each must be `named` as lost.
/// `files` has the keys of `control_plane`.
pub async fn lost(
    files: &Files,
    control_plane: &ControlPlane,
    mut members: Vec<Member>,
    named: &[String],
) -> Result<Vec<IpAddr>> {
    let own = network::addresses();
    members.retain(|member| !own.contains(&member.address) && member.address != control_plane.api.ip());
    let alive = join_all(members.iter().map(|member| is_alive(files, control_plane, member.address))).await;
    let alive: Vec<_> = members.iter().zip(alive).filter(|(_, is)| *is).map(|(it, _)| it.name.as_str()).collect();
    if !alive.is_empty() {
        return Err(goes_on(&alive.join(", ")));
    }
    let is_named = |member: &&Member| named.iter().any(|it| *it == member.name || it.parse() == Ok(member.address));
    if let Some(member) = members.iter().find(|member| !is_named(member)) {
        let all: Vec<_> = members.iter().map(|member| member.name.as_str()).collect();
        return Err(Error::input(format!("the member {} does not answer, but it may only be cut off", member.name))
            .remedy(format!("bring it back, or make sure that it is off and give --lost {}", all.join(","))));
    }
    Ok(members.iter().map(|member| member.address).collect())
}
