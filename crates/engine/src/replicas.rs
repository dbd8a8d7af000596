//! Deployments that run one pod on each master that has a label.

use kadm_cluster::{Api, Locator, Patch, nodes};
use kadm_config::DnsName;
use serde_json::{Value, json};

use crate::{Plan, Result, Run, Step};

pub fn label(node: &DnsName, label: &str, present: bool) -> Step {
    Step::Patched(Locator::node(node), Patch::Merge, json!({"metadata": {"labels": {label: present.then_some("")}}}))
}

/// Gives a Deployment of `kube-system`, if it exists, as many replicas as there are nodes with the label.
pub async fn follow(run: &Run, api: &Api, deployment: &str, label: &str) -> Result<()> {
    let locator = Locator::new("apps/v1", "Deployment", Some("kube-system"), deployment);
    let plan = async || {
        // Its version is read before the nodes are counted, so an older count cannot overwrite a newer one.
        let Some(live) = api.get::<Value>(&locator.path()).await? else { return Ok(Plan::default()) };
        let count = api.list::<Value>(&nodes::labelled(label)).await?.len();
        let version = &live["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": count}});
        let step = Step::Patched(locator.clone(), Patch::Merge, patch);
        Ok((live["spec"]["replicas"] != count).then_some(step).into_iter().collect())
    };
    run.converge(api, plan).await.map(drop)
}
