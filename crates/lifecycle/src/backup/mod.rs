//! Snapshots of etcd: taking them, on demand and on a schedule, reading them, and restoring from them.

mod file;
mod kit;
pub mod restore;
pub mod schedule;

use std::{io::Write, time::Duration};

pub use file::Backup;
use kadm_engine::{
    Action, Error, Event, Kind, Result, Run,
    quorum::{Quorum, Seat},
    record::MasterRecord,
};
pub use kit::Kit;

/// How long etcd may stay silent in the middle of a snapshot.
const SILENCE: Duration = Duration::from_secs(60);

/// A member whose data is current: this master's own, if it is.
async fn source(run: &Run, record: &MasterRecord) -> Result<Seat> {
    let quorum = Quorum::survey(&run.files, &record.master, &[]).await?;
    let candidates =
        || quorum.own(&record.master).into_iter().chain(quorum.voters()).filter(|seat| !seat.member.is_learner);
    // Without a quorum, what a survivor has is the best that there is, and the reason to ask for it.
    let seat = candidates().find(|seat| seat.is_healthy()).or_else(|| candidates().find(|seat| seat.answer.is_some()));
    seat.cloned().ok_or_else(|| Error::new(Kind::Cluster, "no member of etcd answers"))
}

/// Writes a snapshot, reads it back, and only then gives it its name.
pub async fn take(run: &Run, record: &MasterRecord, path: &str, with_keys: bool) -> Result<()> {
    let (files, seat) = (&run.files, source(run, record).await?);
    let kit = with_keys.then(|| Kit::gather(files, record)).transpose()?;
    if let (Some(etcd), false) = (seat.client(), run.dry_run) {
        let mut draft = files.draft(path)?;
        etcd.snapshot(SILENCE, |part| Result::Ok(draft.with(|file| file.write_all(part))?)).await?;
        if let Some(kit) = kit {
            let (mut database, mut archive) = (draft.reopen()?, files.draft(path)?);
            archive.with(|out| file::pack(out, &mut database, &kit))?;
            draft = archive;
        }
        Backup::read(path, draft.reopen()?, None)?;
        draft.commit()?;
    }
    run.emit(Event::Changed { action: Action::Create, target: path.into(), planned: run.dry_run, difference: None });
    Ok(())
}
