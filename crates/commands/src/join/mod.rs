//! `join`: trust the cluster, work out the node, and only then change anything.

mod discover;
mod member;
mod request;
mod trust;
mod worker;

use kadm_config::DnsName;
use kadm_plan::{Error, Result};
use kadm_reconcile::Run;
use kadm_state::{
    Join, NodeSpec, Origin, Phase,
    record::{Record, Role},
};
use request::Request;
use serde::Serialize;

use crate::{Session, bundle, role::NodeRole, steps::Step};

#[derive(Serialize)]
pub struct Joined {
    pub node: DnsName,
    pub role: NodeRole,
}

/// Runs every step, or `only` these. It gives none if they are only for control-plane nodes, and this is a worker.
pub async fn run(
    session: &mut Session,
    endpoint: Option<&str>,
    as_control_plane: bool,
    only: Option<Vec<Step>>,
) -> Result<Option<Joined>> {
    let request = Request::read(session, endpoint, as_control_plane, only).await?;
    if !request.is_for_control_plane
        && ![Phase::Preflight, Phase::Kubelet, Phase::Registration].into_iter().any(|it| request.has(it))
    {
        return Ok(None);
    }
    session.lock()?;
    let record = Record::load(session.files())?;
    let refusal =
        |what: &str| Error::input(format!("this machine is {what} of a cluster")).remedy("run `kadm reset` first");
    let (bundle, mut agents) = (bundle::named(session).await?, None);
    let (run, mut spec) = match record {
        Some(Record { role: Role::ControlPlane(old), .. }) if !request.is_for_control_plane || !old.joined => {
            return Err(refusal("a control-plane node"));
        }
        Some(Record { role: Role::Worker(_), .. }) if request.is_for_control_plane => return Err(refusal("a worker")),
        Some(record) if record.finished && request.is_whole => again(session, &request, record).await?,
        _ => {
            session.run.enter("discovery");
            let found = discover::discover(session, &request).await?;
            agents.clone_from(&found.agents);
            if request.is_for_control_plane {
                member::control_plane(session, &request, found).await?
            } else {
                worker::new(session, &request, found).await?
            }
        }
    };
    spec.is_like_kubeadm = session.is_kubeadm();
    if request.is_whole {
        bundle::choose(session, &mut spec, bundle, agents).await?;
    }
    run.reconcile(&spec).await?;
    Ok(Some(Joined { node: spec.node().name.clone(), role: NodeRole::of(&spec.record) }))
}

/// A node that has joined gets what it lacks.
async fn again(session: &Session, request: &Request, record: Record) -> Result<(Run, NodeSpec)> {
    session.run.enter("kubelet");
    let ca = discover::check_is_same(session, request, record.node()).await?;
    if let Role::Worker(worker) = &record.role
        && worker::is_stranded(session.files(), worker, &ca).await
    {
        return worker::stranded(session, request, *worker.clone()).await;
    }
    let mut spec = NodeSpec::new(
        record,
        Origin::Join(Join::default()),
        [Phase::Kubelet, Phase::Agent, Phase::WaitForControlPlane, Phase::Registration],
    );
    spec.take_place();
    spec.phases.retain(|it| it.phase != Phase::Mark || request.has(Phase::Mark));
    Ok((session.run.clone(), spec))
}
