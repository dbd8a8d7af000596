//! A self-hosted control-plane node starts as it does after a reboot: the agent runs standbys from the known-good
//! specs.

use k8s_openapi::api::core::v1::Service;
use kadm_components::{Pod, handover};
use kadm_config::{
    Component,
    layout::{self, AGENT_UNIT},
};
use kadm_plan::{
    Disk, Error, Mode, Observed, Plan, Progress, Result, Selection, Step, Wait,
    cause::FailureDetector,
    cri::Hosting,
    plan,
    systemd::{KUBELET, Verb},
};
use kadm_state::{NodeSpec, Phase, known_good::KnownGood, manifest, record::Record, static_pods};

use crate::{rollback::PIVOT_MARK, standbys};

fn makes_control_plane(spec: &NodeSpec) -> bool {
    ["apiserver", "controller-manager", "scheduler"].iter().all(|part| spec.selects_part(Phase::Manifests, part))
}

/// Whether a first control-plane node can do without static pods. A standby does not serve `127.0.0.1`, where a
/// balancer's check or a pod of the user's may look for the API, and only a run that goes all the way can count on the
/// pivot.
fn skips_static_pods(spec: &NodeSpec, seen: &Observed) -> Result<bool> {
    let goes_on =
        [Phase::Kubelet, Phase::WaitForControlPlane, Phase::Agent, Phase::Pivot].into_iter().all(|it| spec.selects(it));
    let own = Component::CONTROL_PLANE.map(Component::standby_manifest_path);
    let is_own = |path: &std::path::PathBuf| own.iter().chain([&Component::Etcd.manifest_path()]).any(|it| path == it);
    Ok(spec.is_new()
        && goes_on
        && makes_control_plane(spec)
        && spec.required_pods.is_empty()
        && !Record::is_finished(seen)
        && spec.control_plane().is_some_and(|it| it.cluster_endpoint() == it.local_endpoint())
        && manifest::paths(seen)?.iter().all(is_own))
}

/// The known-good specs, or none if this control-plane node is to start with static pods.
pub fn known_good(spec: &NodeSpec, seen: &Observed) -> Result<Option<Plan>> {
    let Some(record) = spec.record.control_plane() else { return Ok(None) };
    let (control_plane, mut plan) = (&record.control_plane, Plan::default());
    if !spec.is_new() && record.self_hosted {
        let inherit = |pod: &Pod| Ok(KnownGood::capture(seen, handover::as_static(pod, control_plane.api))?.plan(seen));
        return spec
            .pods
            .iter()
            .filter(|pod| pod.component() != Component::Etcd)
            .map(inherit)
            .collect::<Result<_>>()
            .map(Some);
    }
    if !spec.selects(Phase::Pivot) || !spec.is_new() {
        return Ok(None);
    }
    for component in Component::CONTROL_PLANE {
        let pod = static_pods::wanted(seen, spec, control_plane, component)?;
        if let Some(obstacle) = handover::obstacle(&pod) {
            return Err(
                Error::input(format!("{component} cannot be self-hosted: {obstacle}")).remedy("or use --no-self-host")
            );
        }
        // A pivot that fails puts the parked pods in place.
        plan.push(Step::file(component.parked_path(), pod.to_yaml(), Mode::Private)).push(standbys::trust(
            seen,
            control_plane,
            &pod,
        )?);
    }
    Ok(skips_static_pods(spec, seen)?.then(|| plan![Step::file(PIVOT_MARK, "", Mode::Private), plan]))
}

/// Removes what an unfinished `init` has started, which may be the very reason that it failed.
pub fn abandon(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    if !(spec.is_new() && spec.converges && spec.selects(Phase::Kubelet) && makes_control_plane(spec))
        || Record::load(seen)?.is_none_or(|it| it.finished)
    {
        return Ok(Plan::default());
    }
    let mut plan = plan![Step::Service(Verb::Stop, AGENT_UNIT)];
    if !spec.cluster().kadm.agent {
        let files = [layout::AGENT_UNIT_FILE, layout::AGENT_CONF, layout::AGENT_SOURCE, layout::AGENT_FOLDER_LINK];
        plan.push(Step::Service(Verb::Disable, AGENT_UNIT))
            .push(Plan::absent(files.into_iter().chain(layout::AGENT_FOLDERS)));
    }
    if seen.exists(PIVOT_MARK) {
        // A kubelet that has never reached the API forgets no pod, and starts no other of the same name.
        plan.push(Plan::absent(Component::CONTROL_PLANE.map(Component::standby_manifest_path)))
            .push(Step::Service(Verb::Restart, KUBELET));
        plan.push(Plan::absent([layout::KNOWN_GOOD_DIR, layout::PARKED_DIR]));
    }
    Ok(plan)
}

/// Has the failover proxy keep the kubelet and the other components waiting for the first standby. A refusal would
/// make each of them back off for seconds. A static server gets its clients itself, so that none is cut off later.
pub fn queue(spec: &NodeSpec, seen: &Observed) -> Result<Option<Step>> {
    let joins_as_standby = spec.join().is_some_and(|it| !it.is_balanced)
        && spec.record.control_plane().is_some_and(|it| it.self_hosted)
        && spec.selects(Phase::WaitForControlPlane)
        && !Record::is_finished(seen);
    Ok((joins_as_standby || skips_static_pods(spec, seen)?).then_some(Step::Queue))
}

/// A new cluster has no workloads yet, so the other two standbys are asked for as soon as the API server's answers.
pub fn standbys(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    if !skips_static_pods(spec, seen)? {
        return Ok(Plan::default());
    }
    let pods = Component::CONTROL_PLANE
        .iter()
        .filter_map(|it| manifest::at(seen, *it, &it.parked_path()).transpose())
        .collect::<Result<Vec<_>>>()?;
    let mut detector = FailureDetector::new(
        seen.changed(PIVOT_MARK).unwrap_or(seen.now),
        Hosting::Standby,
        &pods[..pods.len().min(1)],
    );
    detector.expected.splice(..0, manifest::of(seen, Component::Etcd)?.map(|pod| (Hosting::Static, pod)));
    let answers = |seen: &Observed| {
        let outcome =
            seen.anonymous(format!("https://127.0.0.1:{}", Component::ApiServer.standby_port()), "/livez/ping");
        Ok(Progress::unless(outcome.err().filter(|error| error.0.code.is_none()).map(|error| error.0.message)))
    };
    // A standby that has started stays until a primary is healthy, so it needs holding only until then.
    let started = Wait::new("kube-apiserver to start", spec.limit(), answers).guarded(&detector);
    Ok(plan![started, standbys::take_over(seen, spec.limit(), &pods, "the first start", true)?])
}

/// A cluster's first API server gives the `kubernetes` Service its own port as the target, and no later one changes
/// that.
pub fn correct_service(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(control_plane) =
        spec.control_plane().filter(|_| spec.is_new() && spec.converges && !Record::is_finished(seen))
    else {
        return Ok(Plan::default());
    };
    let (service, port) = (Selection::of::<Service>().within("default").named("kubernetes"), control_plane.api.port());
    let until = move |seen: &Observed| {
        let Some(found) = seen.get::<serde_json::Value>(&service)? else {
            return Ok(Progress::Pending("the API server has not made it".into()));
        };
        let is_standbys = found["spec"]["ports"][0]["targetPort"] == Component::ApiServer.standby_port();
        Ok(if is_standbys {
            Progress::Finish(Step::replace(&service, "/spec/ports/0/targetPort", &port.into()).into())
        } else {
            Progress::Done
        })
    };
    Ok(Wait::new("the kubernetes Service", control_plane.node.timeouts.api_call.0, until).into())
}
