//! The manifest of a member that is not running yet.

use kadm_config::Component;
use kadm_plan::{Observed, Plan, Result};
use kadm_state::{NodeSpec, Origin, Phase, etcd, manifest, static_pods};

use crate::join;

pub fn start(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(control_plane) = spec.member().filter(|it| it.own_etcd().is_some()) else { return Ok(Plan::default()) };
    match &spec.origin {
        Origin::New => {
            let pod = static_pods::wanted(seen, spec, &control_plane, Component::Etcd)?;
            spec.sparing(seen, static_pods::plan(seen, &control_plane, &[pod])?)
        }
        Origin::Join(origin) => join::enrol(&control_plane, origin, seen),
        Origin::Restore(_) | Origin::Existing(_) => Ok(Plan::default()),
    }
}

/// Refuses to start a finished node whose etcd would find no data, and found an empty cluster under the old one's keys.
pub fn check_data(spec: &NodeSpec, seen: &Observed) -> Result<()> {
    let starts = spec.keeps_edits(seen) && (spec.selects(Phase::Etcd) || spec.selects(Phase::Kubelet));
    let Some(control_plane) = spec.member().filter(|it| starts && it.own_etcd().is_some()) else { return Ok(()) };
    let present = manifest::of(seen, Component::Etcd).ok().flatten();
    etcd::loss(seen, &present.map_or_else(|| static_pods::wanted(seen, spec, &control_plane, Component::Etcd), Ok)?)
        .map_or(Ok(()), Err)
}
