//! Keeps a member that has lost its data from starting, until the data is back.

use std::time::Duration;

use kadm_backup::Series;
use kadm_components::Pod;
use kadm_config::{Component, layout::WITHHELD_ETCD};
use kadm_host::removals::Removals;
use kadm_plan::{Disk, Result, Step, plan};
use kadm_reconcile::Run;
use kadm_state::{
    etcd, manifest,
    record::{ControlPlaneRecord, Record},
};

const INTERVAL: Duration = Duration::from_millis(500);
const LAST_SNAPSHOT: Duration = Duration::from_secs(20);

fn member_folder(pod: &Pod) -> Option<String> {
    Some(format!("{}/member", etcd::folder(pod)?))
}

/// Takes the manifest from the kubelet, or gives it back. `record` is that of a finished node.
pub async fn check(run: &Run, record: &ControlPlaneRecord) -> Result<()> {
    let (files, path) = (&run.machine.files, Component::Etcd.manifest_path());
    let Some(pod) = manifest::of(files, Component::Etcd)? else { return Ok(()) };
    // A member that joins starts without data, and founds nothing.
    let loss = etcd::loss(files, &pod).filter(|_| pod.flag("initial-cluster-state") != Some("existing"));
    let plan = match (loss, files.exists(&path)) {
        (Some(loss), true) => {
            run.warn(format!("etcd is held back: {loss}"));
            // The kubelet may start etcd again before the manifest is gone. It then finds this in its way.
            let obstacle = |member| {
                Step::secret(member, "etcd's data is missing. kadm's agent removes this file within seconds.\n")
            };
            run.apply(Step::optional(member_folder(&pod).filter(|member| !files.exists(member)).map(obstacle))).await?;
            // A member that still runs has its deleted database open, and this is the last chance to read that.
            if let Ok(Ok(path)) = tokio::time::timeout(LAST_SNAPSHOT, Series::Rescue.extend(files, record, 2)).await {
                run.note(format!("wrote {path}"));
            }
            plan![Step::absent(WITHHELD_ETCD), Step::Swapped(path, WITHHELD_ETCD.into())]
        }
        (None, false) => plan![Step::Note("etcd's data is back".into()), Step::Swapped(WITHHELD_ETCD.into(), path)],
        (None, true) => plan![Step::absent(WITHHELD_ETCD)],
        (Some(_), false) => plan![],
    };
    run.apply(plan).await.map(drop)
}

/// Checks whenever the data or the manifest comes or goes.
pub async fn keep(run: &Run, record: &ControlPlaneRecord) -> Result<()> {
    let (files, path) = (&run.machine.files, Component::Etcd.manifest_path());
    while !Record::load(files)?.is_some_and(|record| record.finished) {
        tokio::time::sleep(4 * INTERVAL).await;
    }
    loop {
        let (written, pod) = (files.changed(&path), manifest::of(files, Component::Etcd)?);
        let is_lost = || pod.as_ref().map(|pod| etcd::loss(files, pod).is_some());
        // The kubelet can have etcd running again a fifth of a second after it has ended.
        let mut removals = Removals::in_folder(&pod.as_ref().and_then(etcd::folder).unwrap_or_default());
        let was_lost = is_lost();
        check(run, record).await?;
        if let Some(obstacle) = pod.as_ref().and_then(member_folder).filter(|member| files.is_file(member)) {
            tokio::time::sleep(6 * INTERVAL).await;
            run.apply(files.is_file(&obstacle).then(|| Step::absent(obstacle))).await?;
        }
        while (is_lost(), files.changed(&path)) == (was_lost, written) {
            removals.wait(INTERVAL).await;
        }
        // Data that is being copied back gets a moment to become whole.
        tokio::time::sleep(if was_lost == Some(true) { 10 * INTERVAL } else { Duration::ZERO }).await;
    }
}
