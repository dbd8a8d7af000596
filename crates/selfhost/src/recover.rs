//! Rebuilds a static control plane from the disk alone. It needs neither the API nor the agent.

use std::time::Duration;

use kadm_components::Pod;
use kadm_config::{Component, Master, layout};
use kadm_engine::{
    Error, Kind, Plan, Probe, Progress, Result, Run, Step, cause::Lookout, connect, etcd_data, known_good::KnownGood,
    record::MasterRecord, usable,
};
use kadm_host::{
    cri::{Origin, Runtime},
    systemd::{self, KUBELET, State, Verb},
};

use crate::{
    standbys,
    way_back::{Restoration, finish},
    workloads,
};

/// How long a server that answers may be of no use, before the next spec is tried.
const REFUSAL_LIMIT: Duration = Duration::from_secs(15);

/// What to try in turn: the manifest that is there, which somebody may have mended; each known-good spec, first with the
/// live files of access; the manifest from before the pivot; and the configuration.
fn candidates(run: &Run, master: &Master, component: Component) -> Result<Vec<Restoration>> {
    let present = Restoration::from_file(run, component, &component.manifest_path());
    if component == Component::Etcd {
        // A manifest that cannot be read may be all that says where etcd's data is, so that one is an error.
        let found = present?
            .map_or_else(|| Restoration::from_file(run, component, layout::WITHHELD_ETCD), |it| Ok(Some(it)))?;
        return Ok(vec![found.map_or_else(|| Restoration::from_configuration(run, master, component), Ok)?]);
    }
    let mut all = Vec::from_iter(present.unwrap_or_default());
    for good in
        KnownGood::in_turn(&run.files, component).into_iter().filter(|it| usable::obstacle_to_rollouts(it).is_none())
    {
        all.push(Restoration::from_known_good(run, good)?);
    }
    all.extend(Restoration::from_file(run, component, &component.parked_path()).unwrap_or_default());
    all.push(Restoration::from_configuration(run, master, component)?);
    Ok(all)
}

pub async fn recover(run: &Run, record: &MasterRecord) -> Result<()> {
    let (run, master) = (&run.replacing(), &record.master);
    if !run.files.exists(master.cluster.pki("ca.crt")) {
        return Err(Error::input(format!("{} is gone", master.cluster.pki("ca.crt")))
            .remedy("restore the PKI from a backup first"));
    }
    let all = master.components().into_iter().map(|it| candidates(run, master, it)).collect::<Result<Vec<_>>>()?;
    let mut members = all.iter().flatten().filter(|it| it.pod.component() == Component::Etcd);
    members.find_map(|etcd| etcd_data::loss(&run.files, &etcd.pod)).map_or(Ok(()), Err)?;

    let standbys = Component::CONTROL_PLANE.map(|component| Step::Absent(component.standby_manifest_path().into()));
    run.apply([Step::Service(Verb::Stop, layout::AGENT_UNIT)].into_iter().chain(standbys).collect::<Plan>()).await?;
    // The agent must not stay away because this command failed: its standbys may be all that works.
    let outcome = rebuild(run, record, all).await;
    if systemd::unit(layout::AGENT_UNIT).await?.enabled && run.files.exists(layout::AGENT_BINARY) {
        run.apply(Step::Service(Verb::Restart, layout::AGENT_UNIT)).await?;
    }
    outcome
}

async fn rebuild(run: &Run, record: &MasterRecord, all: Vec<Vec<Restoration>>) -> Result<()> {
    let master = &record.master;
    // A broken self-hosted server that still holds the port would take a share of the connections.
    stop(run, master, |origin, _| origin == Origin::SelfHosted).await?;
    for candidates in all {
        let is_api_server = candidates[0].pod.component() == Component::ApiServer;
        start_first_that_works(run, master, candidates).await?;
        if is_api_server {
            let api = connect::or_absent(run, connect::local(&run.files, master, layout::ADMIN_CONF)).await?;
            workloads::leave(run, &api, &master.node.name).await?;
            standbys::wait_until_gone(run, master, Origin::SelfHosted).await?;
        }
    }
    finish(run, record).await
}

async fn stop(run: &Run, master: &Master, chosen: impl Fn(Origin, Component) -> bool) -> Result<()> {
    let runtime = Runtime::at(&master.node.cri_socket);
    let containers = if run.dry_run { Vec::new() } else { runtime.control_plane().await? };
    for container in containers.iter().filter(|it| it.is_running() && chosen(it.origin, it.component)) {
        runtime.stop(container, Duration::from_secs(2)).await?;
    }
    Ok(())
}

async fn start_first_that_works(run: &Run, master: &Master, candidates: Vec<Restoration>) -> Result<()> {
    let (mut tried, mut first_failure) = (Vec::new(), None);
    for candidate in candidates {
        let (pod, path) = (candidate.pod.clone(), candidate.pod.component().manifest_path());
        let (component, attempt) = (pod.component(), (pod.clone(), candidate.plan.changes(&run.files)?.len() > 1));
        if tried.contains(&attempt) {
            continue;
        }
        let (since, old) = (kadm_host::now(), run.files.read(&path)?);
        let replaces =
            candidate.plan.changes(&run.files)?.iter().any(|change| change.path == path && change.old.is_some());
        if let Some(old) = old.filter(|_| replaces && tried.len() < 2) {
            let kept = format!("{}/{component}.rejected.yaml", layout::STATE_DIR);
            run.warn(format!("{path} does not work; it is kept as {kept}"));
            let mut plan = Plan::default();
            plan.secret(kept, old);
            run.apply(plan).await?;
        }
        tried.push(attempt);
        candidate.carry_out(run).await?;
        // A kubelet that has not reached the API replaces no pod, and holds one that has crashed back for minutes.
        let is_up = Probe::of(&run.files, &pod)?.quick().await.is_ok();
        if replaces || !is_up || systemd::unit(KUBELET).await?.state != State::Running {
            run.apply(Step::Service(Verb::Stop, KUBELET)).await?;
            let failed = Runtime::at(&master.node.cri_socket).control_plane().await?.into_iter();
            let failed = failed.filter(|it| {
                it.component == component
                    && it.origin == Origin::Static
                    && (replaces || !is_up && component != Component::Etcd)
            });
            let pods: std::collections::BTreeMap<_, _> = failed.map(|it| (it.sandbox, it.pod_name)).collect();
            let removals =
                pods.into_iter().map(|(id, name)| Step::NoPod { socket: master.node.cri_socket.clone(), id, name });
            run.apply(removals.chain([Step::Service(Verb::Restart, KUBELET)]).collect::<Plan>()).await?;
        }
        match wait_for(run, master, &pod, since).await {
            Ok(()) => return Ok(()),
            Err(error) => {
                run.warn(error.0.message.clone());
                first_failure.get_or_insert(error);
            }
        }
    }
    first_failure.map_or(Ok(()), Err)
}

async fn wait_for(run: &Run, master: &Master, pod: &Pod, since: jiff::Timestamp) -> Result<()> {
    let (runtime, component) = (Runtime::at(&master.node.cri_socket), pod.component());
    let mut lookout = Lookout::new(&master.node, since, Origin::Static, std::slice::from_ref(pod));
    let mut refusing_since = None;
    run.wait(component.name(), master.node.timeouts.control_plane.0, async || {
        lookout.check().await?;
        let containers = runtime.control_plane().await?;
        if !containers.iter().any(|it| it.component == component && it.origin == Origin::Static && it.is_running()) {
            return Ok(Progress::Pending("its static pod has not started".into()));
        }
        let fault = match Probe::of(&run.files, pod)?.thorough().await {
            Err(error) if !matches!(error.code(), Some(401 | 403)) => return Ok(Progress::Pending(error.to_string())),
            Err(error) => Some(error.to_string()),
            Ok(()) if component == Component::ApiServer => {
                // A webhook that is down refuses under any spec.
                usable::api_server(&run.files, &master.node.name, pod.port(), false)
                    .await
                    .err()
                    .filter(|it| !it.contains("webhook"))
            }
            Ok(()) => None,
        };
        let Some(fault) = fault else { return Ok(Progress::Done) };
        match refusing_since.get_or_insert_with(std::time::Instant::now).elapsed()
            > kadm_host::load::stretched(REFUSAL_LIMIT)
        {
            true => Err(Error::new(Kind::Component, format!("{component} runs, but {fault}"))),
            false => Ok(Progress::Pending(fault)),
        }
    })
    .await
}
