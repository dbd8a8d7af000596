//! From static pods to workloads.

use kadm_cluster::{Api, Locator};
use kadm_components::{Pod, handover};
use kadm_config::{Component, Master, layout};
use kadm_engine::{
    Error, Plan, Probe, Progress, Result, Run, Step, agent::Hold, cause::Lookout, known_good::KnownGood, manifest,
    record::MasterRecord,
};
use kadm_host::{
    Mode,
    cri::{Origin, Runtime},
};
use serde_json::Value;

use crate::{remember, standbys, way_back, workloads};

/// Exists from the first change of a pivot until its end, so that a run after a killed one can still roll it back.
pub(crate) const PIVOT_MARK: &str = "/var/lib/kadm/parked/under-way";
/// How long the kubelet may take to act on an edited manifest.
const EDIT_NOTICE: std::time::Duration = std::time::Duration::from_secs(5);

/// Refuses a master that cannot be self-hosted, before anything is changed for it.
pub async fn check(run: &Run, api: &Api, master: &Master) -> Result<()> {
    survey(run, api, master).await.map(drop)
}

/// The static pods that are still there, and the pods that the workloads are to run.
async fn survey(run: &Run, api: &Api, master: &Master) -> Result<(Vec<Pod>, Vec<Pod>)> {
    let mut statics = Vec::new();
    let mut primaries = Vec::new();
    // Later on the parked pods are out of date.
    let is_founding = run.files.exists(PIVOT_MARK) && !kadm_engine::record::Record::is_self_hosted(&run.files)?;
    for component in Component::CONTROL_PLANE {
        let present = manifest::of(&run.files, component)?;
        let parked = match present.is_none() && is_founding {
            true => manifest::at(&run.files, component, &component.parked_path())?,
            false => None,
        };
        let source = parked
            .map_or_else(|| manifest::or_known_good(&run.files, component), |pod| Ok(Some(pod)))?
            .ok_or_else(|| {
                Error::input(format!("{} does not exist", component.manifest_path())).remedy("run `kadm init` first")
            })?;
        if let Some(obstacle) = handover::obstacle(&source) {
            return Err(Error::input(format!("{component} cannot be self-hosted: {obstacle}")));
        }
        primaries.push(handover::prepare(source));
        statics.extend(present);
    }
    check_node_address(api, master).await?;
    Ok((statics, primaries))
}

/// Makes this master self-hosted, or mends one that is. If a first pivot fails, the static pods are put back.
/// A workload in `given` takes the place of the one that its static pod would give.
pub async fn pivot(run: &Run, api: &Api, record: &MasterRecord, given: &[Value]) -> Result<()> {
    let (run, master) = (&run.replacing(), &record.master);
    let (statics, primaries) = survey(run, api, master).await?;
    let under_way = run.files.exists(PIVOT_MARK);
    if statics.is_empty() && !under_way {
        return settle(run, api, master, &primaries, given, None).await;
    }
    crate::founder::correct_service(run, api, master).await?;
    let hold = stand_by(run, api, master, &statics, &primaries).await?;
    let moved = async {
        if !under_way {
            // What an earlier pivot parked is out of date, and must not be what a failure puts back.
            let mut plan = Plan::default();
            plan.absent(layout::PARKED_DIR).file(PIVOT_MARK, "", Mode::Private);
            run.apply(plan).await?;
        }
        remember(run, record, true).await?;
        park(run, &statics).await?;
        settle(run, api, master, &primaries, given, hold).await?;
        run.apply(Step::Absent(PIVOT_MARK.into())).await
    };
    let Err(error) = moved.await else { return Ok(()) };
    run.warn(format!("the pivot failed, so the static pods are being put back: {}", error.0.message));
    match way_back::roll_back(run, api, record).await {
        Ok(()) => Err(still_static(error)),
        Err(second) => Err(error
            .details([format!("putting the static pods back failed too: {second}")])
            .remedy("run `kadm recover`")),
    }
}

/// Has standbys that are made from the static pods take over. If they cannot, the earlier known-good specs stand.
async fn stand_by(run: &Run, api: &Api, master: &Master, statics: &[Pod], primaries: &[Pod]) -> Result<Option<Hold>> {
    let earlier = statics.iter().map(|pod| {
        let good = KnownGood::load(&run.files, pod.component()).unwrap_or_default();
        good.map_or_else(|| KnownGood::forget(pod.component()), |good| good.plan(&run.files))
    });
    let earlier: Plan = earlier.flat_map(|plan| plan.0).collect();
    prove(run, master, statics).await?;
    workloads::label_early(run, api, &master.node.name).await?;
    let shares_port = statics.iter().all(handover::shares_port);
    if !shares_port {
        run.warn("this API server does not share its port, so connections will be refused for a moment, this one time");
    }
    match standbys::take_over(run, master, primaries, "the pivot", shares_port).await {
        Err(error) if statics.len() == primaries.len() => {
            run.apply(earlier).await?;
            workloads::leave(run, api, &master.node.name).await.and(Err(still_static(error)))
        }
        outcome => outcome,
    }
}

fn still_static(error: Error) -> Error {
    error.details(["the static control plane is serving"])
}

/// One template serves every master, so each advertises the address that its kubelet reports.
async fn check_node_address(api: &Api, master: &Master) -> Result<()> {
    let node = api.get::<Value>(&Locator::node(&master.node.name).path()).await?;
    let Some(node) = node else {
        let missing = Error::input(format!("the cluster has no Node {}", master.node.name))
            .remedy("run `kadm init` again to register it");
        return if api.is_absent() { Ok(()) } else { Err(missing) };
    };
    let reported = kadm_cluster::nodes::internal_addresses(&node).first().copied();
    if reported == Some(master.api.ip()) {
        return Ok(());
    }
    Err(Error::input(format!(
        "the API server advertises {}, but the kubelet reports {}",
        master.api.ip(),
        reported.map_or("none".into(), |address| address.to_string())
    ))
    .remedy(format!("give the kubelet --node-ip={} and restart it", master.api.ip())))
}

/// Makes each static pod the known-good one, once it has shown that it is healthy.
async fn prove(run: &Run, master: &Master, statics: &[Pod]) -> Result<()> {
    let since = statics.iter().filter_map(|pod| run.files.changed(pod.component().manifest_path())).max();
    let mut lookout = Lookout::new(&master.node, since.unwrap_or_else(kadm_host::now), Origin::Static, statics);
    let mut plan = Plan::default();
    for pod in statics {
        let probe = Probe::of(&run.files, pod)?;
        run.wait(&format!("the static {}", pod.component()), master.node.timeouts.control_plane.0, async || {
            lookout.check().await?;
            // After an edit, the pod from before it answers until its standby has taken over.
            let containers = Runtime::at(&master.node.cri_socket).control_plane().await?;
            let edited = run.files.changed(pod.component().manifest_path()).unwrap_or_default();
            let mut running =
                containers.iter().filter(|found| found.component == pod.component() && found.is_running());
            let is_older = running.any(|found| found.origin == Origin::Static && found.created < edited);
            if is_older
                && (edited + EDIT_NOTICE > kadm_host::now()
                    || run.files.exists(pod.component().standby_manifest_path()))
            {
                return Ok(Progress::Pending("its manifest has just changed".into()));
            }
            Ok(Progress::of(probe.thorough().await))
        })
        .await?;
        plan.0.extend(standbys::trust(run, master, pod)?.0);
    }
    run.apply(plan).await.map(drop)
}

/// Keeps a copy of each static manifest before it removes any.
async fn park(run: &Run, statics: &[Pod]) -> Result<()> {
    let mut copies = Plan::default();
    for component in statics.iter().map(Pod::component) {
        copies.file(component.parked_path(), run.files.read_input(component.manifest_path())?, Mode::Private);
    }
    run.apply(copies).await?;
    for pod in statics {
        run.apply(Step::Absent(pod.component().manifest_path().into())).await?;
    }
    Ok(())
}

pub(crate) async fn settle(
    run: &Run,
    api: &Api,
    master: &Master,
    primaries: &[Pod],
    given: &[Value],
    hold: Option<Hold>,
) -> Result<()> {
    let mut lookout = Lookout::new(&master.node, kadm_host::now(), Origin::SelfHosted, primaries);
    standbys::wait_until_gone(run, master, Origin::Static).await?;
    workloads::enter(run, api, master, primaries, given).await?;
    drop(hold);
    workloads::wait_until_placed(run, api, master).await?;
    standbys::hand_back(run, master, &Component::CONTROL_PLANE, &mut lookout).await?;
    workloads::wait_until_ready(run, api, master).await
}
