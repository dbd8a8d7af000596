//! The kubelet's files, and its start.

use std::collections::BTreeMap;

use kadm_cluster::Api;
use kadm_components::kubelet;
use kadm_config::{
    Cluster, Master, Node,
    kubeconfig::{Kubeconfig, Source},
    layout, yaml,
};
use kadm_engine::{Plan, Progress, Result, Run, Step, cause::Lookout, connect, keystore::refusal};
use kadm_host::{
    Files, Mode,
    cri::{Container, Origin, Runtime},
    systemd::{self, KUBELET, Verb},
};
use kadm_pki::Bundle;

pub fn master_files(master: &Master) -> Result<Plan> {
    // A self-hosted API server advertises whatever address the kubelet reports.
    let node_ip = master.cluster.kadm.agent.then(|| master.api.ip());
    files(&master.cluster, &master.node, &kubelet::flags(&master.cluster, &master.node, node_ip, &[]))
}

pub fn worker_files(cluster: &Cluster, node: &Node) -> Result<Plan> {
    files(cluster, node, &kubelet::flags(cluster, node, None, node.registration.taints.as_deref().unwrap_or_default()))
}

fn files(cluster: &Cluster, node: &Node, flags: &[String]) -> Result<Plan> {
    let mut plan = Plan::from(Step::PrivateFolder(layout::MANIFEST_DIR.into()));
    let environment = kubelet::environment_file(flags, &node.kubelet_environment);
    match node.kubelet_environment.is_empty() {
        true => plan.file(layout::KUBELET_FLAGS, environment, Mode::Public),
        false => plan.secret(layout::KUBELET_FLAGS, environment),
    };
    if let Some(instance) = kubelet::instance_configuration(cluster, node) {
        plan.file(layout::KUBELET_INSTANCE_CONFIG, yaml::write(&instance), Mode::Public);
    }
    plan.file(layout::KUBELET_CONFIG, yaml::write(&kubelet::configuration(cluster, node)?), Mode::Public);
    Ok(plan.tightened(cluster))
}

/// Plans `kubelet.conf` with its certificate in the kubelet's own store, where the kubelet renews it. Done before the
/// first start, this saves a restart.
pub fn rotating(node: &Node, config: Kubeconfig) -> Result<Plan> {
    let (Some(Source::Inline(certificate)), Some(Source::Inline(key))) = (&config.certificate, &config.key) else {
        return Ok(Plan::default());
    };
    let issued = Bundle::parse(certificate).map_err(refusal(layout::KUBELET_CONF))?.first().not_before;
    let folder = kubelet::certificate_folder(node);
    let dated = format!("{folder}/kubelet-client-{}.pem", issued.strftime("%Y-%m-%d-%H-%M-%S"));
    let current = format!("{folder}/kubelet-client-current.pem");
    let mut plan = Plan::default();
    plan.secret(&dated, format!("{}\n{key}", certificate.trim_end()))
        .push(Step::Link { path: current.clone(), target: dated });
    let stored = Some(Source::File(current));
    plan.secret(layout::KUBELET_CONF, Kubeconfig { certificate: stored.clone(), key: stored, ..config }.to_yaml());
    Ok(plan)
}

/// The same for the `kubelet.conf` that is on the disk, unless this kubelet does not renew its certificate.
pub fn rotation(files: &Files, cluster: &Cluster, node: &Node) -> Result<Plan> {
    if !files.exists(layout::KUBELET_CONF) || kubelet::configuration(cluster, node)?["rotateCertificates"] == false {
        return Ok(Plan::default());
    }
    rotating(node, connect::kubeconfig(files, layout::KUBELET_CONF)?)
}

/// Clears away the pods of an earlier try that have crashed or are out of date. Left to the kubelet, one that is in
/// back-off would wait for minutes, and an old one would hold up its successor for its whole grace period.
pub async fn clear_failed_try(run: &Run, node: &Node) -> Result<()> {
    let containers = Runtime::at(&node.cri_socket).control_plane().await.unwrap_or_default();
    let is_abandoned = |found: &Container| {
        found.origin == Origin::Standby && !run.files.exists(found.component.standby_manifest_path())
    };
    let statics = || containers.iter().filter(|found| found.origin == Origin::Static || is_abandoned(found));
    let is_current = |found: &Container| {
        let written = run.files.changed(found.component.manifest_path());
        found.is_running() && found.origin == Origin::Static && written.is_some_and(|at| at < found.created)
    };
    let stale = statics().filter(|found| !statics().any(|other| other.sandbox == found.sandbox && is_current(other)));
    let pods: BTreeMap<_, _> = stale.map(|found| (found.sandbox.clone(), found.pod_name.clone())).collect();
    if !pods.is_empty() {
        let removals = pods.into_iter().map(|(id, name)| Step::NoPod { socket: node.cri_socket.clone(), id, name });
        run.apply([Step::Service(Verb::Stop, KUBELET)].into_iter().chain(removals).collect::<Plan>()).await?;
    }
    Ok(())
}

/// Keeps a kubelet that has no files yet from starting before [`start`]: systemd tries it again every few seconds.
/// One that has them may be at work, and is left alone, since the run can still fail before it gets to [`start`].
pub async fn hold_back(run: &Run) -> Result<()> {
    let is_new = !run.files.exists(layout::KUBELET_CONFIG);
    run.apply(Plan::from_iter(is_new.then_some(Step::Service(Verb::Stop, KUBELET)))).await.map(drop)
}

/// Makes sure that the kubelet runs with its present files. `changed` says that this run has just written one.
pub async fn start(run: &Run, changed: bool) -> Result<()> {
    let unit = systemd::unit(KUBELET).await?;
    let mut restart = changed || unit.state != systemd::State::Running;
    if !run.keep_existing {
        // An earlier run may have been killed between writing the files and restarting the kubelet.
        let files = [layout::KUBELET_FLAGS, layout::KUBELET_CONFIG, layout::KUBELET_CONF];
        restart |= files.iter().any(|path| run.files.changed(path) > unit.started);
    }
    let enable = (!run.keep_existing && !unit.enabled).then_some(Step::Service(Verb::Enable, KUBELET));
    run.apply(enable.into_iter().chain(restart.then_some(Step::Service(Verb::Restart, KUBELET))).collect::<Plan>())
        .await
        .map(drop)
}

/// A lookout for what the kubelet does from its last start on.
pub async fn lookout(node: &Node) -> Result<Lookout> {
    let since = systemd::unit(KUBELET).await?.started.unwrap_or_else(kadm_host::now);
    Ok(Lookout::new(node, since, Origin::Static, &[]))
}

pub async fn wait_until_healthy(run: &Run, cluster: &Cluster, node: &Node, lookout: &mut Lookout) -> Result<()> {
    let Some(address) = kubelet::health_address(cluster, node)? else { return Ok(()) };
    let health = Api::anonymous(&format!("http://{address}"))?;
    run.wait("the kubelet", node.timeouts.kubelet.0, async || {
        lookout.check().await?;
        Ok(Progress::of(health.bytes("/healthz").await))
    })
    .await
}
