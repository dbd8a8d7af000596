//! What the agent does for its node and its cluster without being asked.

mod address;
mod dns_budget;
mod fence;
mod guard;
mod lists;
mod names;
mod own_node;
mod policies;
mod renewal;
mod rollout;
pub mod rotation;
mod serving;

use std::time::Duration;

use kadm_backup::{Series, schedule};
use kadm_clients::connect;
use kadm_plan::{Result, Step};
use kadm_reconcile::{Machine, Run};
use kadm_state::{
    known_good::await_current,
    record::{ControlPlaneRecord, Record},
};
use tokio::sync::watch;

use crate::duty::{journal_run, persist};

/// What must come before the kubelet starts.
pub async fn before_the_kubelet() -> Result<()> {
    let run = journal_run();
    run.apply(kadm_discovery::identity::key::restore_server_name(&run.machine.files)).await?;
    // After a power cut nobody knows whether a new kubelet works.
    if !kadm_host::CommandLock::is_held() {
        run.apply(Step::optional(Step::later(kadm_preflight::swap::put_back))).await?;
    }
    match Record::load(&run.machine.files)?.filter(|record| record.finished).and_then(|record| record.member()) {
        Some(record) => guard::check(&run, &record).await,
        None => Ok(()),
    }
}

pub async fn run(run: &Run, record: &Record) {
    let run = &run.on(run.machine.as_node(record));
    if record.finished
        && let Err(error) = run.converge(kadm_preflight::drop_in).await
    {
        run.warn(error.0.message);
    }
    let rotations = async {
        if record.cluster().has_node_identity() {
            rotation::follow(run, record).await;
        }
    };
    let changes = async {
        tokio::join!(rotations, rollout::follow(run, record));
    };
    let Some(member) = &record.member() else { return changes.await };
    let control_plane = &member.control_plane;
    let etcd = async {
        if control_plane.own_etcd().is_some() {
            tokio::join!(
                persist("guarding etcd's data", async || guard::keep(run, member).await),
                persist("asking whether the cluster was restored elsewhere", async || fence::obey(run, control_plane)
                    .await),
                persist("looking out for lost members", async || fence::keep(run, member).await),
            );
        }
    };
    let api = || connect::as_agent(&run.machine.files, control_plane);
    let approve = async {
        if control_plane.cluster.approves_serving_certificates() {
            persist("approving serving certificates", async || serving::approve(&api()?, control_plane).await).await;
        }
    };
    let names = async {
        if control_plane.cluster.has_node_identity() {
            persist("answering requests for names", async || names::answer(run, api()?, &control_plane.cluster).await)
                .await;
        }
    };
    let (cluster, count) = (&control_plane.cluster, watch::Sender::new(None));
    let roster = async {
        if cluster.has_builtin_network() || cluster.has_node_identity() || !cluster.kadm.node_labels.is_empty() {
            let budget = async {
                if cluster.config.dns.disabled != Some(true) {
                    persist("keeping CoreDNS's budget", async || {
                        dns_budget::keep(run, api()?, count.subscribe()).await
                    })
                    .await;
                }
            };
            tokio::join!(
                persist("following the nodes", async || lists::follow_nodes(run, api()?, cluster, &count).await),
                budget
            );
        }
    };
    let policies = async {
        if control_plane.cluster.has_builtin_network() {
            persist("publishing the network policies", async || policies::publish(run, api()?).await).await;
        }
    };
    let cluster = async {
        if record.control_plane().is_some() {
            let lists = persist("keeping the lists of control-plane nodes and tokens", async || {
                lists::follow_control_plane(run, api()?, control_plane).await
            });
            tokio::join!(
                lists,
                persist("taking snapshots", async || take_snapshots(run, member).await),
                persist("following this machine's address", async || address::follow(run, control_plane).await),
                roster,
                policies,
                names,
                approve
            );
        }
    };
    tokio::join!(persist("renewing certificates", async || renewal::renew(record).await), etcd, cluster, changes);
}

/// Takes each snapshot when it is due, until one fails.
async fn take_snapshots(run: &Run, record: &ControlPlaneRecord) -> Result<()> {
    while let Some(due) = schedule::due(&run.machine.files, record, kadm_host::now()) {
        match Duration::try_from(due.duration_since(kadm_host::now())) {
            // The clock may be set meanwhile.
            Ok(left) if !left.is_zero() => tokio::time::sleep(left.min(Duration::from_secs(600))).await,
            _ => {
                run.converge(await_current).await?;
                let keep = record.control_plane.cluster.kadm.snapshots.keep.get().into();
                run.note(format!("wrote {}", Series::Scheduled.extend(&run.machine.files, record, keep).await?));
            }
        }
    }
    std::future::pending().await
}
