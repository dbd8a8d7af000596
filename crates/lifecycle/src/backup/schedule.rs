//! The snapshots that kadm takes unasked. Each kind is a series of its own in one folder, and no other file is touched.

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;
use kadm_config::layout::{NODE_RECORD, SNAPSHOT_DIR};
use kadm_engine::{Error, Kind, Plan, Result, Run, Step, record::MasterRecord};
use kadm_host::Files;

const TIME: &str = "%Y%m%dT%H%M%SZ";
/// The kubelet starts to evict pods when less than this share of a disk is free, in percent.
const RESERVE: u64 = 15;

#[derive(Clone, Copy)]
pub enum Series {
    Scheduled,
    Upgrade,
}

impl Series {
    fn prefix(self) -> &'static str {
        match self {
            Self::Scheduled => "scheduled-",
            Self::Upgrade => "before-upgrade-",
        }
    }

    /// Its snapshots, the oldest first.
    pub fn list(self, files: &Files) -> Result<Vec<(Timestamp, PathBuf)>> {
        let taken = |path: PathBuf| {
            let time = path.file_stem()?.to_str()?.strip_prefix(self.prefix())?;
            let time = jiff::civil::DateTime::strptime(TIME, time).ok()?;
            Some((jiff::tz::Offset::UTC.to_timestamp(time).ok()?, path))
        };
        Ok(files.list(SNAPSHOT_DIR)?.into_iter().filter_map(taken).collect())
    }

    /// Adds one, and keeps `keep` in all. To make room it gives up older ones, but never the newest that it has.
    pub async fn extend(self, run: &Run, record: &MasterRecord, keep: usize, now: Timestamp) -> Result<String> {
        let (files, with_keys) = (&run.files, record.master.cluster.kadm.snapshots.with_keys);
        let size = super::source(run, record).await?.answer.map_or(0, |(_, status)| status.size);
        // An archive is made from a whole snapshot, so for a moment there are two.
        let needed = size * if with_keys { 2 } else { 1 };
        let is_stale = |path: &PathBuf| files.changed(path).is_some_and(|at| at + 2 * super::SILENCE < now);
        run.apply(files.drafts(SNAPSHOT_DIR).into_iter().filter(is_stale).map(Step::Absent).collect::<Plan>()).await?;

        let mut old: Vec<_> = self.list(files)?.into_iter().map(|(_, path)| path).collect();
        let sizes: Vec<_> = old.iter().map(|path| files.size(path).unwrap_or(0)).collect();
        let (free, total) = files.space(SNAPSHOT_DIR).unwrap_or_default();
        let surplus = to_give_up(&sizes, needed + total / 100 * RESERVE, free).ok_or_else(|| {
            Error::new(
                Kind::Host,
                format!("a snapshot would leave less than {RESERVE}% of the disk of {SNAPSHOT_DIR} free"),
            )
            .remedy("free some space, or mount a disk there")
        })?;
        run.apply(old.drain(..surplus).map(Step::Absent).collect::<Plan>()).await?;
        let path =
            format!("{SNAPSHOT_DIR}/{}{}.{}", self.prefix(), now.strftime(TIME), if with_keys { "tar" } else { "db" });
        super::take(run, record, &path, with_keys).await?;
        old.truncate((old.len() + 1).saturating_sub(keep.max(1)));
        run.apply(old.into_iter().map(Step::Absent).collect::<Plan>()).await.map(|_| path)
    }
}

/// How many of the oldest must go for `wanted` bytes to be free. None when all but the newest would not do.
fn to_give_up(sizes: &[u64], wanted: u64, free: u64) -> Option<usize> {
    (0..sizes.len().max(1)).find(|count| free + sizes[..*count].iter().sum::<u64>() >= wanted)
}

/// When the next scheduled snapshot is due, unless none are taken here.
pub fn due(files: &Files, record: &MasterRecord) -> Option<Timestamp> {
    let cluster = &record.master.cluster;
    let interval =
        Some(cluster.kadm.snapshots.interval.0).filter(|interval| !interval.is_zero() && cluster.kadm.agent)?;
    cluster.local_etcd()?;
    let last = Series::Scheduled.list(files).ok()?.pop().map(|(taken, _)| taken);
    last.or(files.changed(NODE_RECORD))?.checked_add(interval).ok()
}

/// Takes each snapshot when it is due, until one fails.
pub async fn keep(run: &Run, record: &MasterRecord) -> Result<()> {
    while let Some(due) = due(&run.files, record) {
        let now = kadm_host::now();
        match Duration::try_from(due.duration_since(now)) {
            // The clock may be set meanwhile.
            Ok(left) => tokio::time::sleep(left.min(Duration::from_secs(600))).await,
            Err(_) => {
                let keep = record.master.cluster.kadm.snapshots.keep.get().into();
                run.note(format!("wrote {}", Series::Scheduled.extend(run, record, keep, now).await?));
            }
        }
    }
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use super::to_give_up;

    #[test]
    fn room_is_made_from_the_oldest_and_never_from_the_newest() {
        let given_up = |free| to_give_up(&[10, 20, 40], 100, free);
        assert_eq!([100, 95, 70, 69].map(given_up), [Some(0), Some(1), Some(2), None]);
        assert_eq!([to_give_up(&[], 100, 100), to_give_up(&[], 100, 99)], [Some(0), None]);
    }
}
