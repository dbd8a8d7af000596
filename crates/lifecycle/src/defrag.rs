//! Gives etcd's unused space back.

use std::time::Duration;

use kadm_cluster::etcd::Change;
use kadm_config::Master;
use kadm_engine::{
    Error, Kind, Progress, Result, Run, Step,
    quorum::{Quorum, Seat},
};

/// A member serves nothing while it rewrites its file, which takes about a second for each 100 MB.
const LONGEST: Duration = Duration::from_secs(600);

/// Takes one member at a time, the leader last, and gives each one's name with its size before and after.
pub async fn run(run: &Run, master: &Master) -> Result<Vec<(String, u64, u64)>> {
    let survey = async || Quorum::survey(&run.files, master, &[]).await;
    let first = survey().await?;
    let (Some((leader, status)), []) = (first.leader().and_then(|seat| seat.answer.as_ref()), &first.silent()[..])
    else {
        return Err(Error::new(
            Kind::Cluster,
            "not every member of etcd is healthy, so pausing one could stop the cluster",
        )
        .remedy("see `kadm status`"));
    };
    let alarms = leader.space_alarms().await?;
    // The API server compacts by writing a key, which a full etcd refuses.
    if !alarms.is_empty() {
        match run
            .apply(Step::Etcd(leader.clone().with_deadline(LONGEST), Change::Compact(status.header.revision)))
            .await
        {
            Err(error) if !error.0.message.contains("has been compacted") => return Err(error),
            _ => {}
        }
    }
    let mut order: Vec<_> = first.voters().collect();
    order.sort_by_key(|seat| seat.member.id == status.leader);
    let mut sizes = Vec::new();
    for Seat { member, answer } in order {
        let Some((etcd, before)) = answer else { continue };
        survey().await?.step_down(run, member).await?;
        run.apply(Step::Etcd(etcd.clone().with_deadline(LONGEST), Change::Defragment(member.clone()))).await?;
        let is_back =
            async || Ok(Progress::when(survey().await?.voters().all(Seat::is_healthy), "a member has no leader"));
        run.wait(member.label(), master.node.timeouts.etcd_call.0, is_back).await?;
        sizes.push((member.name.clone(), before.size, etcd.status().await?.size));
    }
    for member in alarms {
        run.apply(Step::Etcd(leader.clone(), Change::Disarm(member))).await?;
    }
    Ok(sizes)
}
