//! The add-ons of a new cluster.

use kadm_config::ControlPlane;
use kadm_plan::{Observed, Plan, Result};
use kadm_state::{NodeSpec, Phase};
use serde_json::Value;

use crate::{coredns, kube_proxy};

/// The objects of each add-on that the spec selects. kube-proxy goes first, because nothing else works without it.
pub fn wanted(spec: &NodeSpec, control_plane: &ControlPlane) -> Result<Vec<Vec<Value>>> {
    let mut control_plane = control_plane.clone();
    if !spec.converges {
        // People disable an add-on so that they can print or create it themselves, by naming its step.
        (control_plane.cluster.config.dns.disabled, control_plane.cluster.config.proxy.disabled) = (None, None);
    }
    let proxy = spec.selects_part(Phase::Addons, "kube-proxy").then(|| kube_proxy::objects(&control_plane));
    proxy
        .into_iter()
        .chain(spec.selects_part(Phase::Addons, "coredns").then(|| coredns::objects(&control_plane)))
        .collect()
}

pub fn create(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(control_plane) = spec.control_plane().filter(|_| spec.is_new()) else { return Ok(Plan::default()) };
    let mut objects = wanted(spec, control_plane)?.concat();
    if !spec.converges {
        coredns::keep_edits(seen, &mut objects)?;
    }
    spec.sparing(seen, Plan::objects(objects))
}
