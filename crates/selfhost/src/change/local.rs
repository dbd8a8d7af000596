//! A change to this master's static pods, and the waits for this master's own processes.

use std::time::Duration;

use jiff::Timestamp;
use kadm_components::{Pod, handover};
use kadm_config::Component;
use kadm_engine::{
    Plan, Probe, Progress, Result,
    agent::{self, ComponentStatus, Server},
    cause::Lookout,
    known_good::KnownGood,
};
use kadm_host::{Mode, cri::Origin};

use super::{Move, Mover, primary};
use crate::{standbys, standbys::PROOF_PATIENCE};

fn handed_over<'a>(mover: &Mover<'_>, moves: &'a [Move]) -> impl Iterator<Item = &'a Move> + use<'a> {
    let has_agent = mover.master.cluster.kadm.agent && !mover.run.dry_run;
    moves.iter().filter(move |it| {
        has_agent && it.component() != Component::Etcd && (it.is_hosted || handover::obstacle(&it.live).is_none())
    })
}

/// Makes sure that each standby would run what runs now, and not what ran before the last change.
pub async fn prepare(mover: &Mover<'_>, moves: &[Move]) -> Result<()> {
    let (run, master) = (mover.run, mover.master);
    for it in handed_over(mover, moves) {
        let component = it.component();
        standbys::check_not_paused().await?;
        if !it.is_hosted && !KnownGood::exists(&run.files, component) {
            if Probe::of(&run.files, &it.live)?.thorough().await.is_ok() {
                run.apply(standbys::trust(run, master, &it.live)?).await?;
            }
            continue;
        }
        let is_behind = |status: &ComponentStatus| {
            // A run that was killed has left a spec that is still to be judged.
            status.serving == Server::Primary && !status.barred && status.unproven.is_some() && it.live == it.before
        };
        let subject = format!("the running {component} to be proven");
        let proven = run.wait(&subject, PROOF_PATIENCE, async || {
            let status = agent::status().await?;
            let unproven = status.of(component).filter(|it| is_behind(it)).and_then(|it| it.unproven.clone());
            Ok(unproven.map_or(Progress::Done, Progress::Pending))
        });
        proven.await.unwrap_or_else(|error| run.warn(error.0.message));
    }
    Ok(())
}

pub async fn carry_out(mover: &Mover<'_>, moves: &[Move]) -> Result<()> {
    let (run, master) = (mover.run, mover.master);
    let mut covered = Vec::new();
    for it in handed_over(mover, moves).filter(|it| it.is_forward && it.live == it.before) {
        // With a standby that could not work either, as when certificates have expired, there is nothing to wait for.
        if Probe::of(&run.files, &it.live)?.quick().await.is_ok() {
            covered.push(it.live.clone());
        }
    }
    let shares_port = covered.iter().all(handover::shares_port);
    let hold = match covered.is_empty() {
        true => None,
        false => standbys::take_over(run, master, &covered, "a change", shares_port).await?,
    };
    let is_etcd = moves.iter().any(|it| it.component() == Component::Etcd);

    let (mut plan, mut pods) = (Plan::default(), Vec::new());
    for it in moves {
        let mut pod = it.wanted.clone();
        if it.restart && it.is_forward {
            pod.mark_restarted(kadm_host::now());
        }
        if pod != it.live || !it.is_forward {
            plan.file(it.component().manifest_path(), pod.to_yaml(), Mode::Private);
        }
        pods.push(pod);
    }
    let start = kadm_host::now();
    let is_new = match moves.iter().filter(|it| it.is_forward && !it.is_written()).find_map(Move::etcd_data) {
        Some(data) => data.copy_during(mover, super::member::replace(mover, plan)).await,
        None if is_etcd => super::member::replace(mover, plan).await,
        None => run.apply(plan).await,
    }?;
    for pod in pods {
        let written = run.files.changed(pod.component().manifest_path()).unwrap_or(start);
        let since = if is_new { start } else { written };
        // On the way back, the broken pod may crash once more before the kubelet has replaced it.
        let judged = if moves.iter().all(|it| it.is_forward) { std::slice::from_ref(&pod) } else { &[] };
        let mut lookout = Lookout::new(&master.node, since, Origin::Static, judged);
        wait_for_new(mover, &pod, since, &mut lookout).await?;
    }
    drop(hold);
    if is_etcd { super::member::wait_until_used(mover).await } else { Ok(()) }
}

/// Waits until a process that has started since `since` is healthy.
pub async fn wait_for_new(mover: &Mover<'_>, pod: &Pod, since: Timestamp, lookout: &mut Lookout) -> Result<()> {
    let (run, component) = (mover.run, pod.component());
    run.wait(&format!("the new {component}"), mover.limit, async || {
        lookout.check().await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
        if primary(mover.master, component).await?.is_none_or(|container| container.created < since) {
            return Ok(Progress::Pending("it has not started".into()));
        }
        Ok(Progress::of(Probe::of(&run.files, pod)?.thorough().await))
    })
    .await
}

pub async fn wait_for_hand_back(mover: &Mover<'_>, moves: &[Move]) -> Result<()> {
    let components: Vec<_> = handed_over(mover, moves).map(Move::component).collect();
    if components.is_empty() {
        return Ok(());
    }
    let mut lookout = Lookout::new(&mover.master.node, kadm_host::now(), Origin::Static, &[]);
    standbys::hand_back(mover.run, mover.master, &components, &mut lookout).await
}
