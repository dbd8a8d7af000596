//! The static pods of a control plane that is not running yet.

use kadm_config::{Component, Version};
use kadm_plan::{Error, Observed, Plan, Result};
use kadm_state::{NodeSpec, Phase, manifest, record::Record, static_pods};

pub fn control_plane(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(record) = spec.record.control_plane() else { return Ok(Plan::default()) };
    if record.self_hosted || Record::is_self_hosted(seen)? {
        let remedy = "edit its workloads with kubectl, or run `kadm phase selfhost --undo` first";
        let refusal = Error::input("this control plane is self-hosted, and has no static pods").remedy(remedy);
        return if spec.converges || !spec.is_new() { Ok(Plan::default()) } else { Err(refusal) };
    }
    check_record_is_current(spec, seen)?;
    let chosen = Component::CONTROL_PLANE
        .into_iter()
        .filter(|it| spec.selects_part(Phase::Manifests, &it.name()["kube-".len()..]));
    let pods =
        chosen.map(|it| static_pods::wanted(seen, spec, &record.control_plane, it)).collect::<Result<Vec<_>>>()?;
    spec.sparing(seen, static_pods::plan(seen, &record.control_plane, &pods)?)
}

/// After kubeadm has upgraded a node, the recorded version would take it back.
fn check_record_is_current(spec: &NodeSpec, seen: &Observed) -> Result<()> {
    let version = &spec.cluster().version;
    let is_recorded = Record::load(seen)?.is_some_and(|record| record.finished && record.cluster().version == *version);
    match manifest::of(seen, Component::ApiServer).ok().flatten().and_then(|pod| Version::of_image(pod.image())) {
        Some(running) if !spec.converges && is_recorded && running > *version => Err(Error::input(format!(
            "this control-plane node runs {running}, and these manifests would take it back to {version}"
        ))
        .remedy(format!("give --config with kubernetesVersion {running}"))),
        _ => Ok(()),
    }
}
