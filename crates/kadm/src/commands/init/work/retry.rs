//! What an `init` that did not finish leaves for the next, whose configuration may be another.

use std::path::Path;

use kadm_cluster::{Api, Locator};
use kadm_components::Pod;
use kadm_config::{
    Component,
    layout::{self, AGENT_UNIT},
};
use kadm_engine::{Error, Plan, Result, Step, manifest};
use kadm_host::systemd::Verb;
use kadm_selfhost::founder;
use serde_json::Value;

use super::Init;

impl Init<'_> {
    pub(super) fn is_retry(&self) -> bool {
        self.converges && self.stored.is_some_and(|record| !record.finished)
    }

    pub(super) async fn abandon_earlier_try(&self) -> Result<()> {
        let (run, master) = self.parts();
        // The agent has read the record of the try before.
        run.apply(Step::Service(Verb::Stop, AGENT_UNIT)).await?;
        if !master.cluster.kadm.agent {
            let files = [layout::AGENT_UNIT_FILE, layout::AGENT_CONF, layout::AGENT_SOURCE, layout::AGENT_FOLDER_LINK];
            run.apply(Step::Service(Verb::Disable, AGENT_UNIT)).await?;
            run.apply(
                files.iter().chain(&layout::AGENT_FOLDERS).map(|path| Step::Absent(path.into())).collect::<Plan>(),
            )
            .await?;
        }
        founder::abandon(run).await
    }

    /// etcd keeps the peer address of its first start, and would give that to every later master.
    pub(super) fn check_peer_address(&self, pods: &[Pod]) -> Result<()> {
        const FLAG: &str = "initial-advertise-peer-urls";
        let files = &self.session.run.files;
        let has_run = |etcd: &Pod| {
            let folder = etcd.flag("data-dir").and_then(|folder| etcd.host_path(folder));
            folder.is_some_and(|folder| files.exists(Path::new(&folder).join("member")))
        };
        let old = manifest::of(files, Component::Etcd).ok().flatten().filter(|etcd| self.is_retry() && has_run(etcd));
        let new = pods.iter().find(|pod| pod.component() == Component::Etcd);
        match (old.as_ref().and_then(|pod| pod.flag(FLAG)), new.and_then(|pod| pod.flag(FLAG))) {
            (Some(old), Some(new)) if old != new => Err(fixed("etcd the peer address", old, new)),
            _ => Ok(()),
        }
    }

    /// The first API server to run stores the Services' range, and gives its own Service the first address.
    pub(super) async fn check_service_range(&self, api: &Api) -> Result<()> {
        let (run, master) = self.parts();
        if !self.is_retry() || run.dry_run {
            return Ok(());
        }
        let range = &master.cluster.config.networking.service_subnet;
        // Before 1.33 there is no ServiceCIDR.
        let stored = Locator::new("networking.k8s.io/v1", "ServiceCIDR", None, "kubernetes");
        let service = Locator::new("v1", "Service", Some("default"), "kubernetes");
        for (locator, pointer, what, new) in [
            (stored, "/spec/cidrs/0", "the cluster the serviceSubnet", range.primary.trunc().to_string()),
            (service, "/spec/clusterIP", "the kubernetes Service the address", range.nth(1).to_string()),
        ] {
            let object = api.get::<Value>(&locator.path()).await?.unwrap_or_default();
            if let Some(old) = object.pointer(pointer).and_then(Value::as_str).filter(|old| *old != new) {
                return Err(fixed(what, old, &new));
            }
        }
        Ok(())
    }
}

fn fixed(what: &str, old: &str, new: &str) -> Error {
    Error::input(format!("an earlier try gave {what} {old}, which cannot become {new}"))
        .remedy("go back to that try's setting, or run `kadm reset` first")
}
