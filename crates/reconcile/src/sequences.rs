//! The rows that take parts of several phases, which may not know of each other.

use std::net::IpAddr;

use kadm_components::{Situation, images, static_pod};
use kadm_config::{Component, ControlPlane, layout};
use kadm_discovery::{
    access,
    configuration::{claim, stored},
    directory, enrol, node,
    protections::encryption,
    service,
};
use kadm_manifests::kubelet;
use kadm_plan::{
    Client, Metadata, Observed, Plan, Result, Step,
    nodes::{self, Node},
    plan,
};
use kadm_selfhost::{agent, first_start, workloads};
use kadm_state::{NodeSpec, Phase, change::moves, etcd, node_rollout, record::Record};

/// Refuses settings that a later row could not turn into files or objects.
pub fn validate(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    kadm_etcd::check_data(spec, seen)?;
    kubelet::files(&spec.record, seen)?;
    if let Some(control_plane) = spec.member() {
        control_plane
            .components()
            .into_iter()
            .try_for_each(|it| static_pod(&control_plane, it, &Situation::default()).map(drop))?;
    }
    spec.control_plane()
        .filter(|_| spec.is_new())
        .map(|control_plane| kadm_addons::wanted(spec, control_plane))
        .transpose()
        .map(|_| Plan::default())
}

pub fn pull_images(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    if let Some(upgrade) = spec.upgrade() {
        let proxy = spec.control_plane().map(kadm_addons::kube_proxy::objects).transpose()?.unwrap_or_default();
        let own = moves(spec, seen, &Component::ALL)?.into_iter().map(|it| it.wanted.image().to_owned());
        // A node of a cluster-wide upgrade gets kube-proxy's image before that is needed.
        let has_proxy = spec.bundle.is_some() && spec.cluster().config.proxy.disabled != Some(true);
        let all = own
            .chain(kadm_addons::images(&proxy))
            .chain((has_proxy && proxy.is_empty()).then(|| images::kube_proxy(spec.cluster())));
        return kadm_preflight::pull(seen, &upgrade.preflight, all.collect(), spec.bundle.as_ref());
    }
    if Record::is_finished(seen) {
        return Ok(Plan::default());
    }
    let mut wanted = vec![images::pause(spec.cluster())];
    for (control_plane, component) in
        spec.member().iter().flat_map(|it| it.components().into_iter().map(move |component| (it, component)))
    {
        wanted.push(kadm_state::static_pods::wanted(seen, spec, control_plane, component)?.image().into());
    }
    if let Some(control_plane) = spec.control_plane().filter(|_| spec.is_new()) {
        // A preflight by itself is for all that the later steps may need.
        let all = NodeSpec { phases: vec![Phase::Addons.into()], converges: true, ..spec.clone() };
        wanted.extend(kadm_addons::images(
            &kadm_addons::wanted(if spec.selects(Phase::Kubelet) { spec } else { &all }, control_plane)?.concat(),
        ));
    }
    let pulls = kadm_preflight::pull(seen, enrol::with_logins(spec, seen)?.node(), wanted, spec.bundle.as_ref())?;
    // A preflight by itself gets no name, and so no logins.
    let lacks_logins = spec.invitation().is_some_and(|it| it.takes_name) && !spec.selects(Phase::Kubelet);
    Ok(if lacks_logins { Step::optional(pulls).into() } else { pulls })
}

pub fn extra_files(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    kadm_manifests::extra_files::plan(&*enrol::with_logins(spec, seen)?, seen)
}

pub fn encrypt_secrets(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let purge = spec.cluster().local_etcd().map(|_| kadm_etcd::defrag::purge(spec.node().timeouts.etcd_call.0));
    if spec.existing().is_some() { encryption::encrypt_secrets(spec, seen, purge.into()) } else { Ok(Plan::default()) }
}

/// A control-plane node's part in moving a rotation on.
pub fn lead_rotation(seen: &Observed, control_plane: &ControlPlane) -> Result<Plan> {
    let purge =
        control_plane.cluster.local_etcd().map(|_| kadm_etcd::defrag::purge(control_plane.node.timeouts.etcd_call.0));
    kadm_discovery::rotation::progress::next(seen, control_plane, purge.into())
}

pub fn prepare_new_machine(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    if spec.existing().is_none() { kadm_preflight::prepare(spec, seen) } else { Ok(Plan::default()) }
}

/// This comes before the control plane moves, so that its failure leaves nothing to take back.
pub fn prepare_working_machine(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    if spec.existing().is_some_and(|it| !it.is_rollback) {
        kadm_preflight::prepare(spec, seen)
    } else {
        Ok(Plan::default())
    }
}

/// Static pods or known-good specs, once this node's etcd member is ready for an API server.
pub fn control_plane(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    if etcd::is_awaited(spec, seen)? {
        return Ok(Plan::default());
    }
    first_start::known_good(spec, seen)?.map_or_else(|| kadm_manifests::control_plane(spec, seen), Ok)
}

/// Gives a node that works this kadm's agent before anything is handed over, and a cluster that has had none the lists
/// that agents use. The record and the rights keep to the earlier settings until the change has worked.
pub fn adopt(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(existing) = spec.existing().filter(|_| spec.cluster().kadm.agent) else { return Ok(Plan::default()) };
    let (mut plan, mut record) = (Plan::default(), existing.record.clone());
    if !Record::load(seen)?.is_some_and(|it| it.cluster().kadm.agent) {
        record.cluster_mut().kadm.agent = true;
        plan.push(record.plan());
    }
    if let Some(control_plane) = spec.control_plane() {
        plan.push(directory::publish(seen, control_plane)?)
            .push(stored::kadm_document(seen, record.cluster()))
            .push(agent::rights(&existing.stored));
    }
    Ok(plan![plan, agent::service(spec, seen)?, agent::enable(spec)])
}

pub fn start_agent(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    Ok(if spec.existing().is_none() {
        agent::service(spec, seen)?.then(first_start::queue(spec, seen)?)
    } else {
        Plan::default()
    })
}

/// The agent reads the record at its start.
pub fn restart_agent(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    Ok(plan![
        spec.existing().map(|_| agent::service(spec, seen).map(|service| plan![rights(spec), service])).transpose()?
    ])
}

fn rights(spec: &NodeSpec) -> Option<Plan> {
    spec.control_plane().filter(|it| it.cluster.kadm.agent).map(|it| agent::rights(&it.cluster))
}

pub fn agent_rights(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    Ok(plan![rights(spec).filter(|_| spec.existing().is_none()), first_start::correct_service(spec, seen)?])
}

/// A new release's API server may need a role that has to be there before it.
pub fn upgrade_rights(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let is_due = spec.upgrade().is_some() && !spec.is_rollback() && spec.control_plane().is_some();
    if is_due { Plan::objects(access::bootstrap_rules(spec.cluster())).missing(seen) } else { Ok(Plan::default()) }
}

pub fn registration(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let own = spec.clone();
    let registered = Step::later(move |seen| Ok(node::registered(own.node(), seen)?.then(node::annotate(&own, seen)?)));
    Ok(plan![kubelet::healthy(spec, &kubelet::detector(seen)?)?, registered])
}

pub fn publish(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    spec.control_plane()
        .filter(|it| it.cluster.kadm.agent && spec.existing().is_none())
        .map_or(Ok(Plan::default()), |control_plane| directory::publish(seen, control_plane))
}

/// A restored control-plane node is its cluster's only one.
pub fn forget_former_nodes(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(record) = spec.restore().and(spec.record.control_plane()) else { return Ok(Plan::default()) };
    let (own, all) = (&record.control_plane.node.name, seen.all::<Node>(nodes::labelled(layout::CONTROL_PLANE_LABEL))?);
    let others = all.iter().filter(|it| it.name() != own.as_str()).map(|it| Ok(node::forget(&it.name().parse()?)));
    Ok(plan![
        others.collect::<Result<Plan>>()?,
        (!record.self_hosted).then(|| workloads::leave(own)),
        claim::release(spec),
        // A snapshot from the middle of an upgrade must not set that going again.
        node_rollout::Stored::get(seen)?.stop("the cluster was restored", seen.now)
    ])
}

pub fn follow_control_plane(spec: &NodeSpec, seen: &Observed) -> Result<Plan> {
    let Some(control_plane) = spec.control_plane() else { return Ok(Plan::default()) };
    let Some(restore) = spec.restore() else { return Ok(directory::follow(control_plane, &[]).into()) };
    let listed = directory::members(seen, Client::Node)?.into_iter().map(|it| it.ip());
    Ok(relist(
        control_plane,
        listed.chain(restore.former.iter().copied()).filter(|it| *it != control_plane.api.ip()).collect(),
    ))
}

/// Has the replica counts and every list of control-plane nodes follow, once the control-plane nodes at `gone` are so.
pub fn relist(control_plane: &ControlPlane, gone: Vec<IpAddr>) -> Plan {
    let lists = directory::follow(control_plane, &gone);
    let proxy = Step::later(move |seen| {
        let successor = directory::members(seen, Client::Node)?
            .into_iter()
            .map(|it| it.ip())
            .find(|address| !gone.contains(address));
        successor.map_or(Ok(Plan::default()), |successor| {
            kadm_addons::kube_proxy::follow_control_plane(seen, &gone, successor)
        })
    });
    plan![workloads::follow_control_plane(), service::follow_control_plane(), lists, proxy]
}
