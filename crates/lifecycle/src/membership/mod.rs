//! etcd's members, and a master's way out of them. No step here lowers the number of healthy voters below a majority.

mod applicant;

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

pub use applicant::Applicant;
use kadm_cluster::{
    Api, Locator,
    etcd::{Change, Member},
    pods,
};
use kadm_components::etcd::ADVERTISED_URLS;
use kadm_config::{Component, DnsName, Master};
use kadm_engine::{
    Error, Kind, Plan, Result, Run, Step,
    quorum::{self, Quorum, Seat},
};
use kadm_host::Files;
use serde_json::Value;

/// etcd refuses changes for seconds at a time, and each try is several new connections.
const PAUSE: Duration = Duration::from_millis(300);

/// Finds the members by their pods, as kubeadm does.
pub async fn client_urls(api: &Api) -> Result<Vec<String>> {
    let pods = pods::of_control_plane(api, "component=etcd").await?;
    let urls = pods.iter().filter_map(|pod| pod["metadata"]["annotations"][ADVERTISED_URLS].as_str());
    Ok(urls.flat_map(|urls| urls.split(',')).map(str::to_owned).collect())
}

/// Removes the pod and the data of a member that etcd has let go.
async fn discard(run: &Run, master: &Master) -> Result<()> {
    let manifests = [Component::Etcd.manifest_path(), kadm_config::layout::WITHHELD_ETCD.into()];
    run.apply(Plan::from_iter(manifests.map(|path| Step::Absent(path.into())))).await?;
    crate::reset::remove_pods(run, &master.node.cri_socket, |name| name == format!("etcd-{}", master.node.name))
        .await?;
    let data = master.cluster.local_etcd().map(|etcd| crate::reset::etcd_data(&run.files, etcd.data_dir.as_str()));
    run.apply(data.unwrap_or_default()).await.map(drop)
}

/// Whether etcd would go on without this master's member.
pub async fn can_retire(files: &Files, master: &Master) -> bool {
    let survives =
        |quorum: &Quorum, own: &Member| quorum.other_than(own).is_some() && quorum.tolerance_without(own).is_some();
    Quorum::survey(files, master, &[])
        .await
        .is_ok_and(|quorum| quorum.own(master).is_none_or(|own| survives(&quorum, &own.member)))
}

/// Takes a master's member out of etcd, while the master stays.
pub async fn retire(run: &Run, master: &Master) -> Result<()> {
    let quorum = Quorum::survey(&run.files, master, &[]).await?;
    if let Some(own) = quorum.own(master) {
        quorum.other_than(&own.member).ok_or_else(no_quorum)?;
        remove(run, master, &quorum, &own.member).await?;
    }
    discard(run, master).await?;
    let leaves =
        kadm_components::certificates::leaves(master).into_iter().filter(|leaf| leaf.stem.starts_with("etcd/"));
    let paths = leaves.flat_map(|leaf| ["crt", "key"].map(|end| master.cluster.pki(&format!("{}.{end}", leaf.stem))));
    run.apply(paths.map(|path| Step::Absent(path.into())).collect::<Plan>()).await.map(drop)
}

async fn ask_leader(run: &Run, quorum: &Quorum, change: Change) -> Result<()> {
    let outcome = quorum.ask_leader(run, change).await;
    if outcome.is_err() {
        tokio::time::sleep(PAUSE).await;
    }
    outcome
}

/// Refuses to let this master go when the members that stay would have no majority.
pub async fn check_leaving(files: &Files, master: &Master, hints: &[String]) -> Result<()> {
    let refusal = |message: String| {
        Error::new(Kind::Cluster, format!("{message}, so resetting this master would break etcd's quorum")).remedy(
            "bring them back, or remove them with `kadm node remove`; to reset all the same, give --break-quorum",
        )
    };
    let quorum = match Quorum::survey(files, master, hints).await {
        Ok(quorum) => quorum,
        Err(error) if error.0.kind == Kind::Cluster && quorum::known_urls(files, master).len() > 1 => {
            return Err(refusal("neither this master's etcd member nor any other answers".into()));
        }
        // A lone master that is broken is the usual reason for a reset.
        Err(_) => return Ok(()),
    };
    match quorum.own(master).filter(|own| !own.member.is_learner && quorum.voters().count() > 1) {
        Some(own) if quorum.tolerance().and(quorum.tolerance_without(&own.member)).is_none() => {
            Err(refusal(format!("these etcd members do not answer: {}", quorum.silent().join(", "))))
        }
        _ => Ok(()),
    }
}

pub fn no_quorum() -> Error {
    Error::new(Kind::Cluster, "etcd has lost its quorum")
        .remedy("bring the other masters back, or restore a snapshot with `kadm etcd restore`")
}

/// Removes a member, unless it is the only voter.
pub async fn remove(run: &Run, master: &Master, quorum: &Quorum, member: &Member) -> Result<()> {
    if quorum.voters().all(|seat| seat.member.id == member.id) {
        return Ok(());
    }
    let other = quorum.other_than(member).and_then(Seat::client).ok_or_else(no_quorum)?;
    quorum.step_down(run, member).await.unwrap_or_else(|error| run.warn(error.0.message));
    let client = other.clone().with_patience(master.node.timeouts.etcd_call.0);
    match run.apply(Step::Etcd(client, Change::Remove(member.clone()))).await {
        // A try that timed out may have worked.
        Err(error) if !error.0.message.contains("member not found") => Err(error),
        _ => Ok(()),
    }
}

/// The seat of the node with this name, or with one of these addresses.
pub fn seat_of<'a>(quorum: &'a Quorum, name: &str, addresses: &[IpAddr]) -> Option<&'a Seat> {
    let by_name = quorum.seats.iter().find(|seat| seat.member.label() == name);
    let is_at = |seat: &&Seat| addresses_of(&seat.member).any(|address| addresses.contains(&address));
    by_name.or_else(|| quorum.seats.iter().find(is_at))
}

pub fn addresses_of(member: &Member) -> impl Iterator<Item = IpAddr> {
    member.peer_urls.iter().filter_map(|url| Some(url.split_once("://")?.1.parse::<SocketAddr>().ok()?.ip()))
}

/// Deletes a Node, and at once its pods in `kube-system`, which a replacement of the same name would take for its own.
pub async fn forget_node(run: &Run, api: &Api, name: &DnsName) -> Result<()> {
    run.apply_to(api, Step::NoObject(Locator::node(name))).await?;
    let list = format!("/api/v1/namespaces/kube-system/pods?fieldSelector=spec.nodeName%3D{name}");
    let pods = api.list::<Value>(&list).await?;
    let names = pods.iter().filter_map(|pod| pod["metadata"]["name"].as_str());
    let plan: Plan = names.map(|name| Step::NoDeadPod(Locator::system("Pod", name))).collect();
    run.apply_to(api, plan).await.map(drop)
}
