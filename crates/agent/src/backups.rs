//! Sends the scheduled backups to the cluster's storage. What the storage holds says when one is due, so the
//! control-plane nodes need not agree on anything.

use std::time::Duration;

use jiff::Timestamp;
use kadm_backup::{Series, Uploads};
use kadm_plan::{Result, agent::BackupStatus};
use kadm_state::{
    known_good::await_current,
    record::{ControlPlaneRecord, Record},
};

use crate::shared::Shared;

/// The clock may be set, and others add backups too.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LAST_RETRY: Duration = Duration::from_secs(300);

/// Each node waits a while longer than the one before it in the list, and so acts only if that has not.
fn due(last: Option<Timestamp>, started: Timestamp, interval: Duration, place: u32) -> Timestamp {
    let own_delay = (interval / 3).min(Duration::from_secs(300)) * place;
    let due = last.map_or(Ok(started), |last| last.checked_add(interval)).map(|it| it.max(started));
    due.and_then(|it| it.checked_add(own_delay)).unwrap_or(Timestamp::MAX)
}

/// Does what is due, and says how long nothing is.
async fn round(shared: &Shared, record: &ControlPlaneRecord, status: &mut BackupStatus) -> Result<Duration> {
    let (control_plane, uploads) = (&record.control_plane, Uploads::of(&shared.run.machine.files, record)?);
    let all = uploads.list().await?;
    status.newest = all.iter().rfind(|it| !it.is_stale).map(|it| it.taken);
    let Some(interval) = control_plane.cluster.kadm.backups.as_ref().and_then(|it| it.interval()) else {
        return Ok(LONGEST_SLEEP);
    };
    let mut all = uploads.scheduled(all).await?;
    let place = shared.members.borrow().iter().position(|it| *it == control_plane.api).unwrap_or(0);
    let (due, now) = (due(all.last().map(|it| it.taken), shared.started, interval, place as u32), kadm_host::now());
    if due > now {
        return uploads.prune(all).await.map(|()| due.duration_since(now).unsigned_abs().min(LONGEST_SLEEP));
    }
    shared.run.converge(await_current).await?;
    let new = uploads.add(Series::Scheduled).await?;
    tracing::info!("wrote {}", uploads.storage.location.child(&new.file));
    status.newest = Some(new.taken);
    all.push(new);
    // A storage may take a moment to list what is new.
    uploads.prune(all).await.map(|()| interval.min(FIRST_RETRY))
}

pub async fn keep(shared: &Shared, record: &ControlPlaneRecord) {
    while !Record::is_finished(&shared.run.machine.files) {
        tokio::time::sleep(FIRST_RETRY).await;
    }
    let (mut status, mut retry) = (BackupStatus::default(), FIRST_RETRY);
    loop {
        status.busy_since = Some(kadm_host::now());
        shared.backups.send_replace(Some(status.clone()));
        let outcome = round(shared, record, &mut status).await;
        let failure = outcome.as_ref().err().map(|it| kadm_config::redact(&it.0.message));
        if let (Some(failure), None) = (&failure, &status.failure) {
            shared.announce("BackupFailed", true, &format!("a backup has failed, and is tried again: {failure}"));
        }
        status.failures += u64::from(failure.is_some());
        (status.failure, status.busy_since) = (failure, None);
        shared.backups.send_replace(Some(status.clone()));
        let pause = outcome.as_ref().map_or(retry, |pause| *pause);
        retry = if outcome.is_ok() { FIRST_RETRY } else { (2 * retry).min(LAST_RETRY) };
        tokio::time::sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_that_start_together_do_not_all_take_one() {
        let (at, hour) = (|second| Timestamp::from_second(second).unwrap(), Duration::from_secs(3600));
        assert_eq!([0, 1].map(|place| due(None, at(50), hour, place)), [at(50), at(350)]);
        assert_eq!([0, 2].map(|place| due(Some(at(0)), at(50), hour, place)), [at(3600), at(4200)]);
        assert_eq!([0, 1].map(|place| due(Some(at(0)), at(9000), hour, place)), [at(9000), at(9300)]);
        assert_eq!(due(Some(at(0)), at(0), Duration::MAX, 1), Timestamp::MAX);
    }
}
