//! What an `init` that did not finish leaves for the next, whose configuration may be another.

use std::path::Path;

use kadm_cluster::{Api, Locator};
use kadm_components::Pod;
use kadm_config::{
    Cluster, Component,
    layout::{self, AGENT_UNIT},
};
use kadm_engine::{Error, Plan, Result, Step, etcd_data, manifest};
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

    /// Refuses what the earlier try has put in etcd for good. etcd would give its first peer address to every later master.
    pub(super) fn check_against_earlier_try(&self, pods: &[Pod]) -> Result<()> {
        const FLAG: &str = "initial-advertise-peer-urls";
        let (files, new) = (&self.session.run.files, &self.record.master);
        let Some(old) = self.stored.filter(|_| self.is_retry()) else { return Ok(()) };
        let etcd = manifest::of(files, Component::Etcd).ok().flatten();
        let has_run = match etcd.as_ref().and_then(etcd_data::folder) {
            Some(folder) => files.exists(Path::new(&folder).join("member")),
            None => old.cluster().local_etcd().is_none() && files.exists(layout::KUBELET_CONFIG),
        };
        let peer = |pod: Option<&Pod>| pod.and_then(|pod| pod.flag(FLAG)).map(str::to_owned);
        let range = |cluster: &Cluster| cluster.config.networking.pod_subnet.map(|range| range.to_string());
        let held = [
            (
                "etcd the peer address",
                peer(etcd.as_ref()),
                peer(pods.iter().find(|pod| pod.component() == Component::Etcd)),
            ),
            ("the node the name", Some(old.node().name.to_string()), Some(new.node.name.to_string())),
            ("the cluster the podSubnet", range(old.cluster()), range(&new.cluster).or(Some("none".into()))),
        ];
        match held.into_iter().find(|(_, old, new)| has_run && old != new && old.is_some() && new.is_some()) {
            Some((what, Some(old), Some(new))) => Err(fixed(what, &old, &new)),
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
