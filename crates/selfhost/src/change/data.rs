//! A copy of the only etcd member's data, from the moment between its old image and its new one.
//!
//! A new minor release marks the data as its own as soon as it has started, and the old one then refuses it. A member
//! of several needs no copy: the mark waits for the last of them, and none may go back on what it told its peers.

use std::time::Duration;

use kadm_components::Pod;
use kadm_config::{Component, layout};
use kadm_engine::{Error, Kind, Plan, Result, Step, quorum::Quorum};
use kadm_host::{
    cri::Runtime,
    systemd::{KUBELET, Verb},
};

use super::Mover;

/// An older copy is from a run that was killed, and would take back too much.
const LIFE: Duration = Duration::from_secs(3600);

pub struct Data {
    folder: String,
}

impl Data {
    pub fn of(etcd: &Pod) -> Option<Self> {
        Some(Self { folder: kadm_engine::etcd_data::folder(etcd)? })
    }

    fn live(&self) -> String {
        format!("{}/member", self.folder)
    }

    fn database(&self) -> String {
        format!("{}/snap/db", self.live())
    }

    fn copy(&self) -> String {
        kadm_engine::etcd_data::copy_in(&self.folder)
    }

    /// Runs `replace`, and makes the copy as soon as the old member has let go of its database. The new member waits
    /// for that lock, so the copy has every write that the old one took, and nothing else.
    pub async fn copy_during(&self, mover: &Mover<'_>, replace: impl Future<Output = Result<bool>>) -> Result<bool> {
        let Mover { run, master, limit, .. } = mover;
        self.discard(mover).await?;
        let is_alone = Quorum::survey(&run.files, master, &[]).await.is_ok_and(|quorum| quorum.seats.len() == 1);
        if run.dry_run || !is_alone {
            return replace.await;
        }
        let (files, live, database, copy) = (run.files.clone(), self.live(), self.database(), self.copy());
        if files.space(&self.folder).is_some_and(|(free, _)| free < files.size_of_tree(&live) + (128 << 20)) {
            let message = format!("{} has no room for a copy of etcd's data to go back to", self.folder);
            return Err(Error::new(Kind::Host, message).remedy("free some space"));
        }
        let copying = tokio::task::spawn_blocking(move || files.copy_tree_once_unlocked(&live, &copy, &database));
        let changed = replace.await?;
        match tokio::time::timeout(*limit, copying).await {
            Ok(Ok(Ok(()))) => {}
            Ok(Ok(Err(error))) => run.warn(format!("etcd's data has no copy to go back to: {error}")),
            _ => run.warn("etcd's data has no copy to go back to: the old member did not stop"),
        }
        Ok(changed)
    }

    /// Puts the copy back, if the member that has failed has touched the data. The kubelet is then left stopped.
    pub async fn put_back(&self, mover: &Mover<'_>) -> Result<()> {
        let (Mover { run, master, .. }, now) = (mover, kadm_host::now());
        let copied = run.files.changed(self.copy()).filter(|at| *at + LIFE > now);
        if copied.is_none() || run.files.changed(self.database()).is_some_and(|touched| Some(touched) < copied) {
            return Ok(());
        }
        run.apply(Step::Service(Verb::Stop, KUBELET)).await?;
        // An API server may have cached what the new member wrote.
        let runtime = Runtime::at(&master.node.cri_socket);
        let is_affected = |component| matches!(component, Component::Etcd | Component::ApiServer);
        for container in runtime.control_plane().await?.iter().filter(|it| it.is_running() && is_affected(it.component))
        {
            runtime.stop(container, Duration::ZERO).await?;
        }
        // In this order no run, however it ends, takes the failed member's data for the copy.
        let kept = format!("{}/{}{}", self.folder, layout::KEPT_ETCD_DATA, now.strftime("%Y%m%dT%H%M%SZ"));
        run.apply(Plan(vec![Step::Swapped(self.copy(), kept.clone()), Step::Swapped(kept.clone(), self.live())]))
            .await?;
        run.warn(format!("etcd has its data from before the new image again; what that left is in {kept}"));
        Ok(())
    }

    pub async fn discard(&self, Mover { run, .. }: &Mover<'_>) -> Result<()> {
        let paths = run.files.drafts(&self.folder).into_iter().chain([self.copy().into()]);
        run.apply(paths.map(Step::Absent).collect::<Plan>()).await.map(drop)
    }
}
