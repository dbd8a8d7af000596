//! Rebuilds a static control plane from the disk alone. It needs neither the API nor the agent.

use std::{collections::BTreeSet, time::Duration};

use kadm_components::Pod;
use kadm_config::{
    Component, ControlPlane,
    layout::{self, AGENT_UNIT},
};
use kadm_plan::{
    Check, Disk, Error, Fallback, Kind, Observed, Plan, Progress, Result, Step, Wait,
    cause::FailureDetector,
    cri::{Container, Hosting},
    plan,
    systemd::{KUBELET, State, Verb},
};
use kadm_state::{NodeSpec, etcd, known_good::KnownGood, record::Record};

use crate::{
    rollback::{Candidate, PIVOT_MARK, finish},
    standbys, workloads,
};

/// How long a server that answers may be of no use, before the next spec is tried.
const REFUSAL_LIMIT: Duration = Duration::from_secs(15);

/// What to try in turn: the manifest that is there, which somebody may have repaired; each known-good spec, first with
/// the live files of access; the manifest from before the pivot; and the configuration.
fn candidates(seen: &Observed, control_plane: &ControlPlane, component: Component) -> Result<Vec<Candidate>> {
    let present = Candidate::from_file(seen, component, &component.manifest_path());
    if component == Component::Etcd {
        // A manifest that cannot be read may be all that says where etcd's data is, so that one is an error.
        let found =
            present?.map_or_else(|| Candidate::from_file(seen, component, layout::WITHHELD_ETCD), |it| Ok(Some(it)))?;
        return Ok(vec![found.map_or_else(|| Candidate::from_configuration(seen, control_plane, component), Ok)?]);
    }
    let mut all = Vec::from_iter(present.unwrap_or_default());
    for good in KnownGood::in_turn(seen, component).into_iter().filter(|it| it.obstacle_to_rollouts().is_none()) {
        all.push(Candidate::from_known_good(seen, good)?);
    }
    all.extend(Candidate::from_file(seen, component, &component.parked_path()).unwrap_or_default());
    all.push(Candidate::from_configuration(seen, control_plane, component)?);
    let mut distinct: Vec<Candidate> = Vec::new();
    for it in all {
        let copies = |it: &Candidate| {
            it.plan
                .files()
                .filter(|(path, ..)| *path != component.manifest_path())
                .map(|file| file.1.to_vec())
                .collect::<Vec<_>>()
        };
        distinct.extend(distinct.iter().all(|other| other.pod != it.pod || copies(other) != copies(&it)).then_some(it));
    }
    Ok(distinct)
}

pub fn recover(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(record) = spec.record.control_plane() else { return Ok(Plan::default()) };
    let (control_plane, limit) = (&record.control_plane, spec.limit());
    if !seen.exists(control_plane.cluster.pki("ca.crt")) {
        return Err(Error::input(format!("{} is gone", control_plane.cluster.pki("ca.crt")))
            .remedy("restore the PKI from a backup first"));
    }
    let all = control_plane
        .components()
        .into_iter()
        .map(|it| candidates(seen, control_plane, it))
        .collect::<Result<Vec<_>>>()?;
    all.iter()
        .flatten()
        .filter(|it| it.pod.component() == Component::Etcd)
        .find_map(|it| etcd::loss(seen, &it.pod))
        .map_or(Ok(()), Err)?;
    // The agent must not stay away because this command failed: its standbys may be all that works.
    let agent = (seen.unit(AGENT_UNIT)?.enabled && seen.exists(layout::AGENT_BINARY))
        .then_some(Step::Service(Verb::Restart, AGENT_UNIT));
    let works = |it: &Vec<Candidate>| {
        seen.exists(it[0].pod.component().manifest_path()) && matches!(judge(seen, &it[0].pod), Ok(Ok(None)))
    };
    if !Record::is_self_hosted(seen)? && !seen.exists(PIVOT_MARK) && all.iter().all(works) {
        return Ok(plan![
            workloads::leave(&control_plane.node.name),
            finish(record),
            agent.filter(|_| seen.agent().is_err())
        ]);
    }
    // A broken self-hosted server that still holds the port would take a share of the connections.
    let stop = Step::stop_running(Duration::from_secs(2), |it| it.hosting == Hosting::SelfHosted);
    let mut plan = plan![
        Step::OnFailure(Fallback { plan: agent.clone().into(), ..Fallback::default() }),
        Step::Service(Verb::Stop, AGENT_UNIT),
        Plan::absent(Component::CONTROL_PLANE.map(Component::standby_manifest_path)),
        stop,
    ];
    for candidates in all {
        let component = candidates[0].pod.component();
        let own = seen.read(component.manifest_path()).unwrap_or_default();
        let attempt = |it: Candidate| {
            let own = own.clone();
            Step::later(move |seen| start(seen, &it, own.as_ref(), limit)).into()
        };
        plan.push(Step::FirstThatWorks(candidates.into_iter().map(attempt).collect()));
        plan.push(
            (component == Component::ApiServer)
                .then(|| plan![workloads::leave(&control_plane.node.name), standbys::gone(limit, Hosting::SelfHosted)]),
        );
    }
    Ok(plan![plan, finish(record), agent, Step::OnFailure(Fallback::default())])
}

/// `own` is the manifest that was there before the command.
fn start(seen: &Observed, Candidate { pod, plan }: &Candidate, own: Option<&Vec<u8>>, limit: Duration) -> Result<Plan> {
    let (component, path) = (pod.component(), pod.component().manifest_path());
    let old = seen.read(&path)?.filter(|old| plan.files().any(|file| file.0 == path && file.1 != old));
    let kept = format!("{}/{component}.rejected.yaml", layout::STATE_DIR);
    let rejected = own.filter(|_| old.as_ref() == own).map(|own| {
        plan![Step::Warning(format!("{path} does not work; it is kept as {kept}")), Step::secret(&kept, own.clone())]
    });
    // A kubelet that has not reached the API replaces no pod, and holds one that has crashed back for minutes.
    let (replaces, is_up) = (old.is_some(), seen.health(pod, Check::Quick).is_ok());
    let is_failed = move |it: &Container| {
        it.component == component
            && it.hosting == Hosting::Static
            && (replaces || !is_up && component != Component::Etcd)
    };
    let removals = Step::later(move |seen| {
        let pods: BTreeSet<_> = seen.containers()?.into_iter().filter(is_failed).map(|it| it.pod).collect();
        Ok(pods.into_iter().map(Step::NoPod).collect())
    });
    let restarts = replaces || !is_up || seen.unit(KUBELET)?.state != State::Running;
    let restart =
        restarts.then(|| plan![Step::Service(Verb::Stop, KUBELET), removals, Step::Service(Verb::Restart, KUBELET)]);
    let (detector, pod, same) =
        (FailureDetector::new(seen.now, Hosting::Static, std::slice::from_ref(pod)), pod.clone(), pod.clone());
    let answers = Wait::new(component.name(), limit, move |seen| Ok(Progress::unless(judge(seen, &same)?.err())));
    let works = Wait::new(format!("{component} to be of use"), limit, move |seen| match judge(seen, &pod)? {
        Ok(Some(fault)) if seen.waited > seen.stretched(REFUSAL_LIMIT) => {
            Err(Error::new(Kind::Component, format!("{component} runs, but {fault}")))
        }
        verdict => Ok(Progress::unless(verdict.unwrap_or_else(Some))),
    });
    Ok(plan![rejected, plan.clone(), restart, answers.guarded(&detector), works.guarded(&detector)])
}

/// What is wrong with a component that answers, or else why it does not answer.
fn judge(seen: &Observed, pod: &Pod) -> Result<std::result::Result<Option<String>, String>> {
    let component = pod.component();
    if !seen
        .containers()?
        .into_iter()
        .any(|it| it.component == component && it.hosting == Hosting::Static && it.is_running())
    {
        return Ok(Err("its static pod has not started".into()));
    }
    let fault = match seen.health(pod, Check::Thorough) {
        Err(error) if !matches!(error.0.code, Some(401 | 403)) => return Ok(Err(error.0.message)),
        // A webhook that is down refuses under any spec.
        Ok(()) if component == Component::ApiServer => {
            seen.usable(pod.port()).err().filter(|it| !it.0.message.contains("webhook"))
        }
        outcome => outcome.err(),
    };
    Ok(Ok(fault.map(|error| error.0.message)))
}
