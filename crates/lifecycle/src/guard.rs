//! Keeps a member that has lost its data from starting, until the data is back.

use std::time::Duration;

use kadm_components::Pod;
use kadm_config::{Component, layout};
use kadm_engine::{
    Plan, Result, Run, Step, etcd_data, manifest,
    record::{MasterRecord, Record},
};
use kadm_host::now;

use crate::backup::schedule::Series;

const INTERVAL: Duration = Duration::from_millis(500);
const LAST_SNAPSHOT: Duration = Duration::from_secs(20);

fn member_folder(etcd: &Pod) -> Option<String> {
    Some(format!("{}/member", etcd_data::folder(etcd)?))
}

/// Takes the manifest from the kubelet, or gives it back. `record` is that of a finished node.
pub async fn check(run: &Run, record: &MasterRecord) -> Result<()> {
    let (files, path) = (&run.files, Component::Etcd.manifest_path());
    let Some(etcd) = manifest::of(files, Component::Etcd)? else { return Ok(()) };
    // A member that joins starts without data, and founds nothing.
    let loss = etcd_data::loss(files, &etcd).filter(|_| etcd.flag("initial-cluster-state") != Some("existing"));
    let step = match (loss, files.exists(&path)) {
        (Some(loss), true) => {
            run.warn(format!("etcd is held back: {loss}"));
            // The kubelet may start etcd again before the manifest is gone. It then finds this in its way.
            let mut plan = Plan::default();
            if let Some(member) = member_folder(&etcd).filter(|member| !files.exists(member)) {
                plan.secret(member, "etcd's data is missing. kadm's agent removes this file within seconds.\n");
            }
            run.apply(plan).await.map_or_else(|error| run.warn(error.0.message), drop);
            // A member that still runs has its deleted database open, and this is the last chance to read that.
            if let Ok(Ok(path)) =
                tokio::time::timeout(LAST_SNAPSHOT, Series::Rescue.extend(run, record, 2, now())).await
            {
                run.note(format!("wrote {path}"));
            }
            Step::Absent(layout::WITHHELD_ETCD.into())
        }
        (None, false) => {
            run.note("etcd's data is back");
            return run.apply(Step::Swapped(layout::WITHHELD_ETCD.into(), path)).await.map(drop);
        }
        (None, true) => return run.apply(Step::Absent(layout::WITHHELD_ETCD.into())).await.map(drop),
        (Some(_), false) => return Ok(()),
    };
    run.apply(step).await?;
    run.apply(Step::Swapped(path, layout::WITHHELD_ETCD.into())).await.map(drop)
}

/// Checks whenever the data or the manifest comes or goes.
pub async fn keep(run: &Run, record: &MasterRecord) -> Result<()> {
    let path = Component::Etcd.manifest_path();
    while !Record::load(&run.files)?.is_some_and(|record| record.finished) {
        tokio::time::sleep(4 * INTERVAL).await;
    }
    loop {
        let (written, etcd) = (run.files.changed(&path), manifest::of(&run.files, Component::Etcd)?);
        let is_lost = || etcd.as_ref().map(|etcd| etcd_data::loss(&run.files, etcd).is_some());
        let was_lost = is_lost();
        check(run, record).await?;
        if let Some(obstacle) = etcd.as_ref().and_then(member_folder).filter(|member| run.files.is_file(member)) {
            tokio::time::sleep(6 * INTERVAL).await;
            run.apply(Plan::from_iter(run.files.is_file(&obstacle).then(|| Step::Absent(obstacle.into())))).await?;
        }
        while (is_lost(), run.files.changed(&path)) == (was_lost, written) {
            tokio::time::sleep(INTERVAL).await;
        }
        // Data that is being copied back gets a moment to become whole.
        tokio::time::sleep(if was_lost == Some(true) { 10 * INTERVAL } else { Duration::ZERO }).await;
    }
}
