//! Stops a member that was named as lost in a restore, and has come back with the data from before it.
//!
//! The restored master raises an alarm in that etcd, which then refuses every read and write, after a reboot too.

use std::time::Duration;

use futures::future::join_all;
use kadm_cluster::etcd::{Change, Header};
use kadm_components::etcd::url;
use kadm_config::{Component, Master, layout::ETCD_CLIENT_PORT};
use kadm_engine::{
    Result, Run, Step,
    agent::{self, Server},
    connect,
    record::MasterRecord,
};
use kadm_host::cri::Runtime;

const INTERVAL: Duration = Duration::from_secs(1);
/// An alarm names a member. This one spells "kadm", and tells the fence from a real corruption.
const MARK: u64 = 0x6b61_646d;
pub const EXPLANATION: &str = "this cluster was restored on another machine while this one was lost, so its etcd has been \
                               stopped; run `kadm reset --break-quorum`, and join it again";

/// Whether an alarm in a member's status is the fence.
pub fn is_fence(alarm: &str) -> bool {
    alarm.contains(&MARK.to_string())
}

/// Each restore gives etcd a new identity, and a higher revision than any restore before it.
fn is_superseded(theirs: &Header, ours: &Header) -> bool {
    theirs.cluster_id != ours.cluster_id && theirs.revision < ours.revision
}

/// Looks out for the lost members. Only one with a certificate of this cluster's CA can answer.
pub async fn keep(run: &Run, record: &MasterRecord) -> Result<()> {
    let member = |address| {
        Result::Ok(
            connect::etcd_at(&run.files, &record.master, &url(address, ETCD_CLIENT_PORT))?.with_deadline(INTERVAL),
        )
    };
    let fence = async |address| {
        let other = member(address)?;
        let theirs = other.status().await?;
        if !theirs.errors.iter().any(|it| is_fence(it))
            && is_superseded(&theirs.header, &member(record.master.api.ip())?.status().await?.header)
        {
            run.apply(Step::Etcd(other, Change::Fence(MARK))).await?;
            run.warn(format!("the lost member at {address} has come back, and was stopped"));
        }
        Result::Ok(())
    };
    while !record.lost.is_empty() {
        // That none answers is the usual case.
        tokio::join!(join_all(record.lost.iter().copied().map(&fence)), tokio::time::sleep(INTERVAL));
    }
    std::future::pending().await
}

/// An API server that has lost its etcd would go on answering from its caches. The next one never fills them.
pub async fn obey(run: &Run, master: &Master) -> Result<()> {
    while master.own_etcd().is_some() {
        tokio::time::sleep(2 * INTERVAL).await;
        if agent::status().await?.of(Component::ApiServer).is_none_or(|status| status.serving == Server::Primary) {
            continue;
        }
        let own = connect::etcd_at(&run.files, master, &url(master.api.ip(), ETCD_CLIENT_PORT))?;
        if own.status().await.is_ok_and(|status| status.errors.iter().any(|it| is_fence(it))) {
            run.warn(EXPLANATION);
            let runtime = Runtime::at(&master.node.cri_socket);
            for container in
                runtime.control_plane().await?.iter().filter(|it| it.is_running() && it.component != Component::Etcd)
            {
                runtime.stop(container, Duration::ZERO).await?;
            }
            break;
        }
    }
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_later_of_two_restores_stops_the_other() {
        let at = |cluster_id, revision| Header { cluster_id, revision, member_id: 0 };
        assert!(is_superseded(&at(1, 500), &at(2, 1 << 36)));
        assert!(!is_superseded(&at(2, 1 << 36), &at(1, 500)));
        assert!(!is_superseded(&at(2, 1), &at(2, 1 << 36)), "a machine that has joined again is a member");
    }
}
