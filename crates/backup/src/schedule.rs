//! The snapshots that kadm takes unasked. Each kind of each cluster is a series of its own in one folder, and no other
//! file is touched.

use std::path::PathBuf;

use jiff::Timestamp;
use kadm_config::{
    Cluster,
    layout::{NODE_RECORD, SNAPSHOT_DIR},
};
use kadm_host::Files;
use kadm_plan::{Disk, Result};
use kadm_state::record::ControlPlaneRecord;

use crate::{
    name::{Content, Identities, Name, Series},
    source::{SILENCE, Source, no_room},
};

fn path(name: &Name) -> String {
    format!("{SNAPSHOT_DIR}/{}", name.file)
}

/// The files that kadm has put in the folder, of any cluster.
fn all(files: &Files) -> Result<impl Iterator<Item = Name>> {
    let names = files.list(SNAPSHOT_DIR)?.into_iter().filter_map(|it| Name::parse(it.file_name()?.to_str()?));
    Ok(names.filter(|it| it.series != Series::Manual && it.content != Content::Encrypted))
}

impl Series {
    /// This cluster's snapshots, the oldest first. One from the future comes of a wrong clock, and is passed over.
    fn list(self, files: &Files, cluster: &Cluster, now: Timestamp) -> Result<Vec<Name>> {
        let cluster = Identities::of(files, &cluster.pki("ca.crt"))?;
        Ok(all(files)?.filter(|it| it.series == self && it.taken <= now && cluster.own(it)).collect())
    }

    /// Adds one, and keeps `keep` in all. To make room it gives up older ones, but never the newest that it has.
    pub async fn extend(self, files: &Files, record: &ControlPlaneRecord, keep: usize) -> Result<String> {
        let (cluster, source) = (&record.control_plane.cluster, Source::find(files, record).await?);
        let now = kadm_host::now();
        let remove = |name: Name| files.remove(path(&name)).map(drop);
        let is_stale = |path: &PathBuf| files.changed(path).is_some_and(|at| at + 2 * SILENCE < now);
        files.drafts(SNAPSHOT_DIR).into_iter().filter(is_stale).try_for_each(|it| files.remove(it).map(drop))?;

        let with_keys = cluster.kadm.snapshots.with_keys;
        let new = source.name(self, if with_keys { Content::WithKeys } else { Content::Data }, now)?;
        let mut old = new.prunable(self.list(files, cluster, now)?);
        let sizes: Vec<_> = old.iter().map(|it| files.size(path(it)).unwrap_or(0)).collect();
        let (wanted, free) = source.space(SNAPSHOT_DIR);
        old.drain(..to_give_up(&sizes, wanted, free).ok_or_else(|| no_room(SNAPSHOT_DIR))?).try_for_each(remove)?;
        source.save(with_keys, &path(&new)).await?;
        new.displaces(old, keep).into_iter().try_for_each(remove).map(|()| path(&new))
    }
}

/// Every file that kadm has put in the folder for the cluster of the CA at `ca`.
pub fn files_of(files: &Files, ca: &str) -> Vec<PathBuf> {
    let cluster = Identities::of(files, ca).ok();
    let own = all(files).into_iter().flatten().filter(|it| cluster.as_ref().is_some_and(|cluster| cluster.own(it)));
    own.map(|it| path(&it).into()).chain(files.drafts(SNAPSHOT_DIR)).collect()
}

/// When the newest snapshot in the folder was taken.
pub fn newest(files: &Files) -> Option<Timestamp> {
    all(files).into_iter().flatten().map(|it| it.taken).max()
}

/// How many of the oldest must go for `wanted` bytes to be free. None when all but the newest would not do.
fn to_give_up(sizes: &[u64], wanted: u64, free: u64) -> Option<usize> {
    (0..sizes.len().max(1)).find(|count| free + sizes[..*count].iter().sum::<u64>() >= wanted)
}

/// When the next scheduled snapshot is due, unless none are taken here.
pub fn due(files: &Files, record: &ControlPlaneRecord, now: Timestamp) -> Option<Timestamp> {
    let cluster = &record.control_plane.cluster;
    let interval =
        Some(cluster.kadm.snapshots.interval.0).filter(|interval| !interval.is_zero() && cluster.kadm.agent)?;
    cluster.local_etcd()?;
    let last = Series::Scheduled.list(files, cluster, now).ok()?.pop().map(|it| it.taken);
    let last = last.or(files.changed(NODE_RECORD))?;
    if last > now { Some(now) } else { last.checked_add(interval).ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_made_from_the_oldest_and_never_from_the_newest() {
        let given_up = |free| to_give_up(&[10, 20, 40], 100, free);
        assert_eq!([100, 95, 70, 69].map(given_up), [Some(0), Some(1), Some(2), None]);
        assert_eq!([to_give_up(&[], 100, 100), to_give_up(&[], 100, 99)], [Some(0), None]);
    }
}
