//! A cluster's backups in its storage: whole, encrypted, and pruned by a count of their own.

use std::io::{self, Seek};

use kadm_config::{AbsolutePath, documents::Backups};
use kadm_host::{Files, SPOOL};
use kadm_plan::{Disk, Error, Kind, Result};
use kadm_state::{backups, etcd::LEAST_BUMP, record::ControlPlaneRecord};

use crate::{
    encryption::encrypting,
    name::{Content, Identities, Name, Series},
    source::{Source, no_room},
    storage::Storage,
};

pub struct Uploads<'a> {
    files: &'a Files,
    record: &'a ControlPlaneRecord,
    settings: &'a Backups,
    pub storage: Storage,
}

impl<'a> Uploads<'a> {
    pub fn of(files: &'a Files, record: &'a ControlPlaneRecord) -> Result<Self> {
        let control_plane = &record.control_plane;
        let (settings, access) =
            control_plane.cluster.kadm.backups.as_ref().zip(backups::access(files, control_plane)?).ok_or_else(
                || {
                    Error::input("this cluster has no storage for backups").remedy(
                    "apply a KadmConfiguration with `backups`, or write a file with `kadm etcd snapshot --with-keys`",
                )
                },
            )?;
        let storage = Storage::open(files, &access)?;
        if let Some(mark) = backups::folder_mark(control_plane).filter(|it| !files.exists(it)) {
            return Err(Error::input(format!("{mark} is missing; mount that folder's disk, or else make the file")));
        }
        Ok(Self { files, record, settings, storage })
    }

    /// This cluster's, the oldest first. One from the future comes of a wrong clock, and is passed over.
    pub async fn list(&self) -> Result<Vec<Name>> {
        let cluster = Identities::of(self.files, &self.record.control_plane.cluster.pki("ca.crt"))?;
        let (all, now) = (self.storage.list().await?.into_iter().map(|it| it.name), kadm_host::now());
        Ok(all.filter(|it| it.content == Content::Encrypted && it.taken <= now && cluster.own(it)).collect())
    }

    /// It goes to the disk first, so that a slow network does not keep etcd's snapshot open.
    pub async fn add(&self, series: Series) -> Result<Name> {
        let source = Source::find(self.files, self.record).await?;
        // It would count as fresh, and keep the nodes that have a quorum from taking one.
        if source.possibly_stale && series == Series::Scheduled {
            return Err(Error::new(Kind::Cluster, "etcd has no quorum"));
        }
        let folder = self.storage.location.folder().map(AbsolutePath::as_str);
        if let Some(full) =
            folder.into_iter().chain([SPOOL]).find(|it| matches!(source.space(it), (wanted, free) if free < wanted))
        {
            return Err(no_room(full));
        }
        let name = source.name(series, Content::Encrypted, kadm_host::now())?;
        let mut writer = encrypting(&self.settings.recipients, self.files.spool(io::empty())?)?;
        source.stream(true, SPOOL, &mut writer).await?;
        let file = writer.finish().and_then(|mut file| file.rewind().map(|()| file));
        let file = file.map_err(|error| Error::new(Kind::Host, format!("cannot write to {SPOOL}: {error}")))?;
        self.storage.put(&name.file, file).await.map(|()| name)
    }

    /// The scheduled ones that this cluster's data has come from. A restore moves the revision far on, so a copy that was
    /// restored elsewhere neither stands in for this cluster nor prunes its backups.
    pub async fn scheduled(&self, mut all: Vec<Name>) -> Result<Vec<Name>> {
        let present = Source::find(self.files, self.record).await?.status.header.revision;
        let is_near = |revision: u64| revision.abs_diff(present) < LEAST_BUMP / 2;
        all.retain(|it| it.series == Series::Scheduled && it.revision.is_some_and(is_near));
        Ok(all)
    }

    /// Deletes those of them that the newest has taken the place of.
    pub async fn prune(&self, mut scheduled: Vec<Name>) -> Result<()> {
        let Some(newest) = scheduled.pop() else { return Ok(()) };
        for old in newest.displaces(newest.prunable(scheduled), self.settings.keep()) {
            self.storage.delete(&old.file).await?;
        }
        Ok(())
    }
}
