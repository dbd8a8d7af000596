//! Stops a member that was named as lost in a restore, and has come back with the data from before it.
//!
//! The restored master raises an alarm in that etcd, which then takes no write, and its own agent does the rest. An
//! alarm takes a quorum, so a member without one asks its former peers itself.

use std::{net::IpAddr, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use kadm_cluster::etcd::{Change, Etcd, Status};
use kadm_components::etcd::url;
use kadm_config::{Component, Master, layout::ETCD_CLIENT_PORT};
use kadm_engine::{Plan, Result, Run, Step, connect, record::MasterRecord};
use kadm_host::{
    Files,
    cri::Runtime,
    systemd::{KUBELET, Verb},
};

use super::members;

const INTERVAL: Duration = Duration::from_secs(1);
/// An alarm names a member. This one spells "kadm", and tells the fence from a real corruption.
const MARK: u64 = 0x6b61_646d;
/// The key that holds the time of the last restore. Revisions would not tell the later of two.
const RESTORED: &str = "/kadm/restored";
const STOPPED: &str = "/var/lib/kadm/stopped";
pub const EXPLANATION: &str = "this cluster was restored on another machine while this one was lost, so it has been \
                               stopped here; run `kadm reset --break-quorum`, and join it again";

/// Whether a member's status has the fence among its alarms.
pub fn is_raised(status: &Status) -> bool {
    status.errors.iter().any(|alarm| alarm.contains(&MARK.to_string()))
}

fn member(files: &Files, master: &Master, address: IpAddr) -> Result<Etcd> {
    Ok(connect::etcd_at(files, master, &url(address, ETCD_CLIENT_PORT))?.with_deadline(INTERVAL))
}

pub async fn note_restore(run: &Run, master: &Master, now: Timestamp) -> Result<()> {
    let own = member(&run.files, master, master.api.ip())?.with_patience(master.node.timeouts.etcd_call.0);
    run.apply(Plan(vec![Step::Etcd(own, Change::Put(RESTORED, now.to_string())), Step::Absent(STOPPED.into())]))
        .await
        .map(drop)
}

/// Whether `newer` belongs to a later restore than `older`. Each restore gives etcd a new identity.
async fn supersedes(newer: &Etcd, older: &Etcd) -> Result<bool> {
    let describe = async |etcd: &Etcd| {
        let id = etcd.status().await?.header.cluster_id;
        Result::Ok((id, etcd.peek(RESTORED).await?.and_then(|time| time.parse::<Timestamp>().ok())))
    };
    let (newer, older) = tokio::try_join!(describe(newer), describe(older))?;
    Ok(newer.0 != older.0 && newer.1 > older.1)
}

/// Looks out for the lost members. Only one with a certificate of this cluster's CA can answer.
pub async fn keep(run: &Run, MasterRecord { master, lost, .. }: &MasterRecord) -> Result<()> {
    let fence = async |address| {
        let other = member(&run.files, master, address)?;
        if !is_raised(&other.status().await?)
            && supersedes(&member(&run.files, master, master.api.ip())?, &other).await?
        {
            run.apply(Step::Etcd(other, Change::Fence(MARK))).await?;
            run.warn(format!("the lost member at {address} has come back, and was stopped"));
        }
        Result::Ok(())
    };
    while !lost.is_empty() {
        // That none answers is the usual case.
        tokio::join!(join_all(lost.iter().copied().map(&fence)), tokio::time::sleep(INTERVAL));
    }
    std::future::pending().await
}

/// Whether the cluster of this machine's member, which has this status, was restored elsewhere.
async fn is_left_behind(files: &Files, master: &Master, own: &Etcd, status: &Status) -> bool {
    let is_later = async |peer: members::Member| supersedes(&member(files, master, peer.address)?, own).await;
    is_raised(status)
        || status.leader == 0
            && join_all(members::on_disk(files, master).into_iter().map(is_later))
                .await
                .into_iter()
                .any(|it| it.unwrap_or(false))
}

/// Whether the agent has stopped this machine for that.
pub fn has_stopped(files: &Files) -> bool {
    files.exists(STOPPED)
}

/// The alarm stops writes, but not reads. So the kubelet is turned off, for later boots too, and the components stopped.
async fn stop(run: &Run, master: &Master) -> Result<()> {
    let mut plan = Plan::default();
    plan.secret(STOPPED, EXPLANATION)
        .push(Step::Service(Verb::Disable, KUBELET))
        .push(Step::Service(Verb::Stop, KUBELET));
    if run.apply(plan).await? {
        run.warn(EXPLANATION);
    }
    let runtime = Runtime::at(&master.node.cri_socket);
    for container in
        runtime.control_plane().await?.iter().filter(|it| it.is_running() && it.component != Component::Etcd)
    {
        runtime.stop(container, Duration::ZERO).await?;
    }
    Ok(())
}

/// Stops this machine once its cluster turns out to have been restored elsewhere.
pub async fn obey(run: &Run, master: &Master) -> Result<()> {
    while master.own_etcd().is_some() {
        let own = member(&run.files, master, master.api.ip())?;
        while let Ok(status) = own.status().await {
            if is_left_behind(&run.files, master, &own, &status).await {
                stop(run, master).await?;
            }
            tokio::time::sleep(INTERVAL).await;
        }
        tokio::time::sleep(INTERVAL).await;
    }
    std::future::pending().await
}
