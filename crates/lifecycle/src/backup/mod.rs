//! Snapshots of etcd: taking them, on demand and on a schedule, reading them, and restoring from them.

pub mod fence;
mod file;
mod kit;
pub mod members;
pub mod restore;
pub mod schedule;

use std::{io::Write, time::Duration};

pub use file::Backup;
use kadm_cluster::etcd::{Etcd, Status};
use kadm_engine::{Action, Error, Event, Kind, Result, Run, quorum::Quorum, record::MasterRecord};
pub use kit::Kit;
use members::Member;

/// How long etcd may stay silent in the middle of a snapshot.
const SILENCE: Duration = Duration::from_secs(60);

/// The member that a snapshot is taken from.
pub struct Source {
    etcd: Etcd,
    status: Status,
    members: Vec<Member>,
    /// It has no quorum, so others may have gone on without it.
    pub possibly_stale: bool,
}

impl Source {
    /// A member whose data is current: this master's own, if it is.
    pub async fn find(run: &Run, record: &MasterRecord) -> Result<Self> {
        let quorum = Quorum::survey(&run.files, &record.master, &[]).await?;
        let seats =
            quorum.own(&record.master).into_iter().chain(quorum.voters()).filter(|seat| !seat.member.is_learner);
        let (members, mut survivor) = (members::of(&quorum), None);
        for (etcd, status) in seats.filter_map(|seat| seat.answer.clone()) {
            // A member that was just cut off still names a leader. A read takes a quorum, and has the member catch up.
            let possibly_stale = status.leader == 0 || etcd.read("/registry/health").await.is_err();
            let source = Self { etcd, status, members: members.clone(), possibly_stale };
            if !possibly_stale {
                return Ok(source);
            }
            survivor.get_or_insert(source);
        }
        // Without a quorum, what a survivor has is the best that there is, and the reason to ask for it.
        let survivor = survivor.ok_or_else(|| Error::new(Kind::Cluster, "no member of etcd answers"))?;
        run.warn("etcd has no quorum, so this snapshot is possibly stale: other members may hold later writes");
        Ok(survivor)
    }

    /// Writes a snapshot to `out`, which goes by `name`. With `with_keys` it is an archive that can rebuild the cluster.
    pub async fn stream(
        &self,
        run: &Run,
        record: &MasterRecord,
        with_keys: bool,
        name: &str,
        out: &mut dyn Write,
    ) -> Result<()> {
        let kit = with_keys.then(|| Kit::gather(&run.files, record, self.members.clone())).transpose()?;
        if run.dry_run {
            return Ok(());
        }
        let failed = |cause| Error::new(Kind::Host, format!("cannot write the snapshot to {name}: {cause}"));
        let mut writer = file::Writer::new(out, kit.as_ref());
        self.etcd.snapshot(SILENCE, |part, remaining| writer.add(part, remaining).map_err(failed)).await?;
        writer.finish().map_err(failed)
    }

    /// Writes a snapshot, reads it back, and only then gives it its name.
    pub async fn save(&self, run: &Run, record: &MasterRecord, with_keys: bool, path: &str) -> Result<()> {
        if run.dry_run {
            self.stream(run, record, with_keys, path, &mut std::io::sink()).await?;
        } else {
            let mut draft = run.files.draft(path)?;
            self.stream(run, record, with_keys, path, &mut draft.with(|file| file.try_clone())?).await?;
            Backup::read(path, draft.reopen()?, None)?;
            draft.commit()?;
        }
        run.emit(Event::Changed {
            action: Action::Create,
            target: path.into(),
            planned: run.dry_run,
            difference: None,
        });
        Ok(())
    }
}
