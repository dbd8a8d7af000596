//! What an `init` that did not finish leaves for the next, whose configuration may be another.

use kadm_cluster::{Api, Locator};
use kadm_config::layout::{AGENT_UNIT, AGENT_UNIT_FILE};
use kadm_engine::{Error, Plan, Result, Step};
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
            let removal = [Step::Service(Verb::Disable, AGENT_UNIT), Step::Absent(AGENT_UNIT_FILE.into())];
            run.apply(Plan::from_iter(removal)).await?;
        }
        founder::abandon(run).await
    }

    /// The first API server to run gives the `kubernetes` Service its address for good.
    pub(super) async fn check_service_range(&self, api: &Api) -> Result<()> {
        let (run, master) = self.parts();
        if !self.is_retry() || run.dry_run {
            return Ok(());
        }
        let service = api.get::<Value>(&Locator::new("v1", "Service", Some("default"), "kubernetes").path()).await?;
        let range = &master.cluster.config.networking.service_subnet;
        match service.as_ref().and_then(|service| service["spec"]["clusterIP"].as_str()) {
            Some(address) if address.parse() != Ok(range.nth(1)) => Err(Error::input(format!(
                "an earlier try gave the kubernetes Service the address {address}, which does not fit serviceSubnet {range}"
            ))
            .remedy("go back to that try's serviceSubnet, or run `kadm reset` first")),
            _ => Ok(()),
        }
    }
}
