//! One control-plane node at a time changes what the whole cluster shares. It says so on the stored configuration.

use k8s_openapi::api::core::v1::ConfigMap;
use kadm_config::Cluster;
use kadm_plan::{Client, Error, Kind, Locator, Metadata, Observed, Plan, Result, Step, nodes, plan};
use kadm_state::{NodeSpec, substance};
use serde_json::json;

use super::stored;

const CLAIM: &str = "kadm/changed-by";

fn set(config_map: &ConfigMap, holder: Option<&str>) -> Step {
    Step::Quiet(
        Step::merge(
            stored::locator(),
            config_map.unless_changed(json!({"metadata": {"annotations": {CLAIM: holder}}})),
        )
        .into(),
    )
}

/// Refuses while another control-plane node's change is under way, and claims the cluster if this one `is_needed`.
pub fn claim(spec: &NodeSpec, seen: &Observed, is_needed: bool) -> Result<Plan> {
    let (Some(existing), own) =
        (spec.existing().filter(|it| !it.is_rollback && spec.control_plane().is_some()), spec.node().name.as_str())
    else {
        return Ok(Plan::default());
    };
    let (config_map, mut plan) = (seen.get::<ConfigMap>(&stored::locator())?.unwrap_or_default(), Plan::default());
    match config_map.annotation(CLAIM) {
        Some(holder) if holder == own => return Ok(plan),
        Some(holder) if seen.get(&Locator::node(holder))?.as_ref().and_then(nodes::readiness).is_some() => {
            return Err(Error::new(
                Kind::Busy,
                format!("{holder} is changing the cluster, and nothing was changed here"),
            )
            .remedy(format!("wait for that command to end; if it was stopped, run it again on {holder}")));
        }
        Some(holder) => drop(plan.push(Step::Warning(format!(
            "{holder} went down while it was changing the cluster; what it had done by then counts as an edit"
        )))),
        None => {}
    }
    // kube-proxy's settings are the add-on's own, and are merged with it.
    let shared = |it: Cluster| {
        substance::of_cluster(&stored::with_own(Cluster { proxy: spec.cluster().proxy.clone(), ..it }, spec.cluster()))
    };
    let (now, before, after) =
        (shared(stored::read(seen, Client::Node)?), shared(existing.stored.clone()), shared(spec.cluster().clone()));
    if now != before && now != after {
        return Err(Error::new(
            Kind::Busy,
            "another control-plane node has changed the cluster's configuration meanwhile, and nothing was changed here",
        )
        .remedy("take that change into your file, and run the command again"));
    }
    Ok(plan![
        plan,
        (is_needed || now != after || config_map.annotation(CLAIM).is_some()).then(|| set(&config_map, Some(own)))
    ])
}

pub fn release(spec: &NodeSpec) -> Option<Step> {
    let own = spec.existing().and(spec.control_plane())?.node.name.clone();
    Some(Step::later(move |seen| {
        let claimed =
            seen.get::<ConfigMap>(&stored::locator())?.filter(|it| it.annotation(CLAIM) == Some(own.as_str()));
        Ok(claimed.map(|it| set(&it, None)).into())
    }))
}
