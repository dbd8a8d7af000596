//! Asking the agent to take over, and waiting for it to hand back.

use kadm_components::{Pod, handover};
use kadm_config::{Component, Master};
use kadm_engine::{
    Error, Plan, Progress, Result, Run,
    agent::{self, ComponentStatus, Hold, Server},
    cause::Lookout,
    known_good::KnownGood,
};
use kadm_host::cri::{Origin, Runtime};

/// The time that the agent needs to prove a spec that was rolled out a moment ago.
pub const PROOF_PATIENCE: std::time::Duration = std::time::Duration::from_secs(40);

/// Makes a static pod the one that standbys are made from.
pub fn trust(run: &Run, master: &Master, pod: &Pod) -> Result<Plan> {
    Ok(KnownGood::capture(&run.files, handover::prepare(handover::as_static(pod, master.api)))?.plan(&run.files))
}

pub async fn check_not_paused() -> Result<()> {
    match agent::status().await?.paused {
        true => Err(Error::input("the agent is paused, so it would not hand over").remedy("run `kadm agent resume`")),
        false => Ok(()),
    }
}

/// Returns once every standby serves. They go on doing so until the result is dropped.
pub async fn take_over(
    run: &Run,
    master: &Master,
    pods: &[Pod],
    reason: &str,
    shares_port: bool,
) -> Result<Option<Hold>> {
    if run.dry_run {
        return Ok(None);
    }
    check_not_paused().await?;
    let mut lookout = Lookout::new(&master.node, kadm_host::now(), Origin::Standby, pods);
    let components: Vec<_> = pods.iter().map(Pod::component).collect();
    let hold = agent::hold(&components, reason).await?;
    wait_until_serving(run, master, &components, shares_port, &mut lookout).await.map(|()| Some(hold))
}

pub async fn wait_until_serving(
    run: &Run,
    master: &Master,
    components: &[Component],
    shares_port: bool,
    lookout: &mut Lookout,
) -> Result<()> {
    // The door cannot open beside a server that does not share its port. It opens the moment that server lets go.
    let is_ready =
        |status: &ComponentStatus| status.standby_ready && (status.serving == Server::Standby || !shares_port);
    wait(run, master, "the standbys", components, lookout, is_ready).await
}

/// Returns once every primary serves and the standbys have been told to stop.
pub async fn hand_back(run: &Run, master: &Master, components: &[Component], lookout: &mut Lookout) -> Result<()> {
    wait(run, master, "the primaries to take over", components, lookout, |status| {
        status.serving == Server::Primary && !status.standby_active
    })
    .await
}

async fn wait(
    run: &Run,
    master: &Master,
    subject: &str,
    components: &[Component],
    lookout: &mut Lookout,
    done: impl Fn(&ComponentStatus) -> bool,
) -> Result<()> {
    run.wait(subject, master.node.timeouts.control_plane.0, async || {
        let pending = match agent::status().await {
            Ok(status) => status
                .components
                .iter()
                .find(|status| components.contains(&status.component) && !done(status))
                .map(|status| format!("{}: {}", status.component, status.reason)),
            Err(error) => Some(error.0.message),
        };
        let Some(reason) = pending else { return Ok(Progress::Done) };
        lookout.check().await?;
        Ok(Progress::Pending(reason))
    })
    .await
}

/// Waits until the runtime runs no primary of this origin, so that the next ones find their ports free.
pub async fn wait_until_gone(run: &Run, master: &Master, origin: Origin) -> Result<()> {
    let runtime = Runtime::at(&master.node.cri_socket);
    run.wait("the old pods to stop", master.node.timeouts.control_plane.0, async || {
        let containers = runtime.control_plane().await?;
        let left = containers
            .iter()
            .find(|found| found.origin == origin && found.component != Component::Etcd && found.is_running());
        Ok(left.map_or(Progress::Done, |found| Progress::Pending(format!("{} still runs", found.pod_name))))
    })
    .await
}
