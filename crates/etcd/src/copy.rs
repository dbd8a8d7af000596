//! A copy of the only etcd member's data, from the moment between its old image and its new one.
//!
//! A new minor release marks the data as its own as soon as it has started, and the old one then refuses it. A member
//! of several needs no copy: the mark waits for the last of them, and none may go back on what it told its peers.

use std::{path::Path, time::Duration};

use kadm_components::Pod;
use kadm_config::{Component, layout};
use kadm_plan::{
    Disk, Error, Kind, Observed, Plan, Result, Step, plan,
    systemd::{KUBELET, Verb},
};
use kadm_state::etcd;

/// An older copy is from a run that was killed, and would take back too much.
const LIFE: Duration = Duration::from_secs(3600);

pub struct Data {
    folder: String,
    live: String,
    database: String,
    copy: String,
}

impl Data {
    pub fn of(pod: &Pod) -> Option<Self> {
        let folder = etcd::folder(pod)?;
        Some(Self {
            live: format!("{folder}/member"),
            database: format!("{folder}/member/snap/db"),
            copy: etcd::copy_in(&folder),
            folder,
        })
    }

    /// Makes the copy as soon as the old member has let go of its database. The new member waits for that lock, so the
    /// copy has every write that the old one took, and nothing else.
    pub fn copy(&self, seen: &Observed, limit: Duration) -> Result<Plan> {
        if seen
            .space(&self.folder)
            .is_some_and(|(free, _)| free < seen.size_of_tree(Path::new(&self.live)) + (128 << 20))
        {
            let message = format!("{} has no room for a copy of etcd's data to go back to", self.folder);
            return Err(Error::new(Kind::Host, message).remedy("free some space"));
        }
        let copy = Step::Copied { from: self.live.clone(), to: self.copy.clone(), lock: self.database.clone(), limit };
        Ok(Step::Optional(Some("etcd's data has no copy to go back to: "), copy.into()).into())
    }

    /// Puts the copy back, if the member that has failed has touched the data. The kubelet is then left stopped.
    pub fn put_back(&self, seen: &Observed) -> Plan {
        let copied = seen.changed(&self.copy).filter(|at| *at + LIFE > seen.now);
        if copied.is_none() || seen.changed(&self.database).is_some_and(|touched| Some(touched) < copied) {
            return Plan::default();
        }
        // An API server may have cached what the new member wrote.
        let stop =
            Step::stop_running(Duration::ZERO, |it| matches!(it.component, Component::Etcd | Component::ApiServer));
        // In this order no run, however it ends, takes the failed member's data for the copy.
        let kept = format!("{}/{}{}", self.folder, layout::KEPT_ETCD_DATA, seen.now.strftime("%Y%m%dT%H%M%SZ"));
        plan![
            Step::Service(Verb::Stop, KUBELET),
            stop,
            Step::Swapped(self.copy.clone(), kept.clone()),
            Step::Swapped(kept.clone(), self.live.clone()),
            Step::Warning(format!("etcd has its data from before the new image again; what that left is in {kept}")),
        ]
    }

    pub fn discard(&self, seen: &Observed) -> Plan {
        Plan::absent(seen.drafts(&self.folder).into_iter().chain([self.copy.clone().into()]))
    }
}
