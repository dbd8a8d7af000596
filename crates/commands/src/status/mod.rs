//! This node and its cluster at a glance. Every part is optional, so it works with the API down.

mod agent;
mod components;
mod progress;
mod report;
pub mod wait;

use std::time::Duration;

use components::lack_of_leader;
use k8s_openapi::apimachinery::pkg::version::Info;
use kadm_clients::connect;
use kadm_cluster::Api;
use kadm_config::{Component, ControlPlane, Runs, layout};
use kadm_diagnosis::Finding;
use kadm_discovery::{identity::addresses, protections, rotation};
use kadm_host::{Files, network, nftables};
use kadm_plan::{
    Client, Disk, Error, Locator, Metadata, Observed, Result,
    etcd::{External, Seat},
    nodes::{self, Node},
};
use kadm_reconcile::{Machine, Run};
use kadm_state::{
    address, etcd, expiry, identity::Identity, manifest, network_policy::PolicyTable, node_rollout, pending,
    record::Record, rotation::Stored,
};
pub use report::{AgentState, EtcdReport, ExpiryReport, NodeReport, Report};

use crate::{Session, role::NodeRole};

const DEADLINE: Duration = Duration::from_secs(3);
const SNAPSHOT_GRACE: Duration = Duration::from_secs(600);

pub(crate) fn record(session: &Session) -> Result<Record> {
    let missing = || {
        Error::input("kadm has not made this machine a node")
            .remedy("run `kadm init` or `kadm join`, or adopt a control-plane node with `kadm phase selfhost`")
    };
    Record::load(session.files())?.ok_or_else(missing)
}

/// A client that tries once, and briefly.
pub(crate) fn api(files: &Files, record: &Record) -> Result<Api> {
    let api = match record.control_plane() {
        Some(it) => connect::at(files, layout::ADMIN_CONF, &it.control_plane.local_endpoint().url()),
        None => connect::from_file(files, layout::KUBELET_CONF),
    };
    Ok(api?.with_deadline(DEADLINE))
}

pub async fn gather(session: &Session) -> Result<Report> {
    let (files, now, record) = (session.files(), kadm_host::now(), &record(session)?);
    let (control_plane, member) = (record.control_plane().map(|record| &record.control_plane), record.member());
    let mut report = Report {
        node: record.node().name.clone(),
        role: NodeRole::of(record),
        self_hosted: record.control_plane().is_some_and(|record| record.self_hosted),
        agent: AgentState::NotUsed,
        components: Vec::new(),
        endpoints: Vec::new(),
        version: None,
        etcd: None,
        nodes: None,
        backups: None,
        newest_snapshot: kadm_backup::schedule::newest(files),
        vip: None,
        nearest_expiry: None,
        problems: session.as_node(record).ask(|seen| Ok(kadm_diagnosis::of_machine(seen, record))).await?,
        causes: 0,
        in_progress: Vec::new(),
        lacks: Vec::new(),
    };
    report.complain(files.exists(etcd::STOPPED).then_some(etcd::WHY_STOPPED));
    if let Some(lost) =
        control_plane.filter(|it| address::is_lost(files, it, &network::addresses())).map(|it| it.api.ip())
    {
        let remedy = "give it back, or run `kadm apply --apiserver-advertise-address ADDRESS`";
        report.problems.push(Finding::new(format!("this machine has lost the node's address {lost}")).advise(remedy));
    }
    if !record.finished {
        report
            .problems
            .push(Finding::new("this node was not finished").advise("run the same `kadm init` or `kadm join` again"));
    }
    if PolicyTable::saved(files).is_ok_and(|it| it.is_some_and(|it| it.is_enforced)) {
        report.complain((!nftables::is_installed()).then_some(nftables::MISSING));
        let bypass = "kube-proxy's IPVS mode takes traffic to Services past the network policies; apply another `mode`";
        report.complain((record.cluster().proxy.0["mode"] == "ipvs").then_some(bypass));
    }
    let effects = if record.cluster().kadm.agent { report.ask_agent().await } else { Vec::new() };
    report.causes = report.problems.len();
    report.problems.extend(effects);
    let api = api(files, record).map_err(|error| report.complain([error.0.message])).ok();
    if let Some(api) = &api {
        report.list_nodes(files, api, record).await;
    }
    if let Some((api, control_plane)) = api.as_ref().zip(control_plane).filter(|_| report.nodes.is_some()) {
        for component in [Component::ControllerManager, Component::Scheduler] {
            report.complain(lack_of_leader(files, api, component, now).await);
        }
        let run = session.with_api(api.clone());
        report.judge_protections(&run.on(run.machine.as_node(record)), control_plane).await;
    }
    if control_plane.is_some() {
        report.judge_components(files, api.as_ref(), now).await;
    }
    if let Some(control_plane) = member.as_ref().map(|record| &record.control_plane) {
        if control_plane.runs == Runs::First {
            report.problems.push(Finding::new(
                "this control-plane node still runs etcd; join the etcd nodes, then run `kadm apply --inventory` here",
            ));
        }
        let etcd = manifest::of(files, Component::Etcd).ok().flatten().filter(|_| record.finished);
        if let Some(loss) = etcd.and_then(|etcd| etcd::loss(files, &etcd)) {
            report.problems.push(Finding::new(loss.0.message).advise(loss.0.remedy.unwrap_or_default()));
        }
        report.ask_etcd(files, control_plane).await;
        report.check_expiry(files, control_plane);
    }
    if let Some(due) = record.control_plane().and_then(|record| kadm_backup::schedule::due(files, record, now))
        && due + SNAPSHOT_GRACE < now
    {
        report
            .problems
            .push(Finding::new(format!("a snapshot has been due since {due:.0}; see `journalctl -u kadm-agent`")));
    }
    let own = Vec::from_iter(progress::of_node(&report));
    report.in_progress.extend(own);
    Ok(report)
}

impl Report {
    /// Gives what the agent finds wrong with others.
    async fn ask_agent(&mut self) -> Vec<Finding> {
        let Ok(status) = kadm_clients::agent::status().await else {
            self.agent = AgentState::Down;
            let finding = Finding::new("the agent does not answer").run("systemctl restart kadm-agent");
            self.problems.push(finding);
            return Vec::new();
        };
        self.problems.extend(status.paused.then(|| Finding::new("the agent is paused").run("kadm agent resume")));
        let effects = agent::problems(&status);
        self.agent = if status.paused { AgentState::Paused } else { AgentState::Running };
        (self.components, self.endpoints) = (status.components, status.endpoints);
        (self.backups, self.vip) = (status.backups, status.vip);
        effects
    }

    async fn list_nodes(&mut self, files: &Files, api: &Api, record: &Record) {
        // A kubelet may read only its own Node.
        let path =
            if self.role == NodeRole::ControlPlane { nodes::all() } else { Locator::node(&self.node).selection() };
        let nodes = match api.list::<Node>(&path).await {
            Ok(nodes) => nodes,
            Err(error) => return self.problems.push(Finding::new(format!("the API does not answer: {error}"))),
        };
        self.problems.extend(nodes.iter().filter_map(|node| self.lost_label(node)).collect::<Vec<_>>());
        let describe = |node: &Node| NodeReport {
            name: node.name().into(),
            ready: nodes::readiness(node) == Some(true),
            cordoned: nodes::is_cordoned(node),
            control_plane: node.label(layout::CONTROL_PLANE_LABEL).is_some(),
            version: nodes::kubelet_version(node).into(),
            pending: pending::of(node).map(str::to_owned),
        };
        self.nodes = Some(nodes.iter().map(describe).collect());
        self.problems.extend(nodes.iter().flat_map(|it| kadm_diagnosis::nodes::faults(it, kadm_host::now())));
        match nodes.iter().find(|node| node.name() == self.node.as_str()) {
            Some(own) => self.in_progress.extend(progress::since_boot(files, own)),
            None => {
                let finding = Finding::new(format!("the Node {} is gone", self.node));
                self.problems.push(match record.control_plane() {
                    Some(it) if !it.joined => finding.run("kadm init"),
                    _ => finding.advise("running the same `kadm join` again brings it back"),
                });
            }
        }
        let version = api.bytes("/version").await.ok().and_then(|it| serde_json::from_slice::<Info>(&it).ok());
        self.version = version.map(|it| it.git_version);
    }

    /// Scripts that wait for `status` to find nothing wait for this too.
    fn note_work(&mut self, work: Option<(String, String)>) {
        if let Some((what, advice)) = work {
            self.problems.push(Finding::new(&what).advise(advice).passing(true));
            self.in_progress.push(what);
        }
    }

    async fn judge_protections(&mut self, run: &Run, control_plane: &ControlPlane) {
        let faults = |seen: &Observed| {
            let (nodes, identities) = (seen.all::<Node>(nodes::all()), Identity::list(seen)?);
            Ok(Vec::from_iter(nodes?.iter().filter_map(|node| addresses::fault(node, &identities))))
        };
        self.complain(run.ask(faults).await.unwrap_or_default());
        let rollout = run.ask(|seen| Ok(node_rollout::Stored::get(seen)?.under_way().map(|it| it.in_words()))).await;
        self.note_work(rollout.unwrap_or_default());
        if control_plane.cluster.has_node_identity() {
            let rotation = run.ask(|seen| Ok(Stored::get(seen, Client::Node)?.under_way().cloned())).await;
            self.note_work(rotation.unwrap_or_default().map(|it| match it.is_waiting() {
                true => (format!("the old {} is still accepted", it.names()), "`kadm rotate` retires it".into()),
                false => (format!("a rotation of {} is under way", it.names()), "see `kadm rotate status`".into()),
            }));
            if let Err(Error(it)) = run.ask(|seen| rotation::start::begin_unasked(seen, control_plane)).await {
                let remedy = it.remedy.map(|it| format!("; {it}")).unwrap_or_default();
                self.problems.push(Finding::new(format!(
                    "a CA is near its end, and its rotation cannot begin: {}{remedy}",
                    it.message
                )));
            }
            self.complain(
                run.ask(|seen| protections::kubelets::refused_kubelets(seen, control_plane)).await.unwrap_or_default(),
            );
        }
        let unknown = |error: Error| vec![format!("perhaps a protection: {}", error.0.message)];
        self.lacks = run.ask(|seen| protections::lacking(seen, control_plane)).await.unwrap_or_else(unknown);
    }

    /// Only the label counts, since people take a control-plane node's taint off to run their pods there.
    fn lost_label(&self, node: &Node) -> Option<Finding> {
        let (name, has) = (node.name(), |label: &str| node.label(label).is_some());
        let is_own = self.role == NodeRole::ControlPlane && name == self.node.as_str();
        let (label, command) = if !has(layout::CONTROL_PLANE_LABEL) && (is_own || has(layout::SELF_HOSTED_LABEL)) {
            (layout::CONTROL_PLANE_LABEL, "kadm init phase mark-control-plane")
        } else if is_own && self.self_hosted && !has(layout::SELF_HOSTED_LABEL) {
            (layout::SELF_HOSTED_LABEL, "kadm phase selfhost")
        } else {
            return None;
        };
        let finding = Finding::new(format!("the control-plane node {name} has lost its label {label}")).run(command);
        Some(if is_own { finding } else { finding.on(name) })
    }

    async fn ask_etcd(&mut self, files: &Files, control_plane: &ControlPlane) {
        let report = self.etcd.insert(EtcdReport::default());
        let quorum = match kadm_clients::etcd::quorum(files, control_plane, &[]).await {
            Ok(quorum) => quorum,
            Err(error) => {
                // Where etcd has authentication on, only its root may ask about the members.
                let endpoints = kadm_clients::etcd::external(files, control_plane).await;
                report.healthy = endpoints.iter().any(|endpoint| endpoint.read.is_ok());
                if !report.healthy {
                    return self.problems.push(Finding::new(format!("etcd is down: {}", error.0.message)));
                }
                report.version = endpoints.iter().find_map(|it| it.version.clone()).unwrap_or_default();
                for External { url, read, .. } in endpoints {
                    if let Err(error) = read {
                        self.problems.push(Finding::new(format!("an endpoint of etcd is down: {}", error.0.message)));
                        report.unhealthy.push(url.clone());
                    }
                    report.members.push(url);
                }
                return;
            }
        };
        let names = |chosen: fn(&Seat) -> bool| {
            quorum.seats.iter().filter(|seat| chosen(seat)).map(|seat| seat.member.label().to_owned()).collect()
        };
        (report.members, report.learners) = (names(|_| true), names(|seat| seat.member.is_learner));
        (report.unhealthy, report.tolerated_failures) =
            (names(|seat| !seat.is_healthy()), quorum.tolerance().unwrap_or(0));
        report.leader = quorum.leader().map(|seat| seat.member.name.clone());
        let mut statuses =
            quorum.own(control_plane).into_iter().chain(&quorum.seats).filter_map(|seat| seat.status.as_ref());
        report.version = statuses.clone().next().map(|status| status.version.clone()).unwrap_or_default();
        let alarm = statuses.find_map(|status| status.errors.first());
        report.healthy = report.leader.is_some() && alarm.is_none();
        if !report.healthy {
            let finding =
                Finding::new(format!("etcd is not healthy: {}", alarm.map_or("it has no leader", String::as_str)));
            self.problems.push(if finding.cause.contains("NOSPACE") {
                finding.run("kadm etcd defrag")
            } else {
                finding
            });
        }
        let largest = quorum.seats.iter().filter_map(|seat| seat.status.as_ref()).max_by_key(|status| status.size);
        let quota = control_plane.cluster.local_etcd().map(|_| etcd::quota(files, control_plane));
        self.problems.extend(
            largest.zip(quota).and_then(|(status, quota)| etcd::quota_warning(status, quota)).map(Finding::new),
        );
        let advice = |name: &String| format!("if it is gone for good, run `kadm node remove {name}`");
        self.problems.extend(
            report
                .unhealthy
                .iter()
                .map(|name| Finding::new(format!("the etcd member {name} is down")).advise(advice(name))),
        );
        self.problems
            .extend(report.learners.iter().map(|name| Finding::new(format!("{name} has not finished joining etcd"))));
    }

    fn check_expiry(&mut self, files: &Files, control_plane: &ControlPlane) {
        let read = |found: Result<_>| found.map_err(|error| self.problems.push(Finding::new(error.0.message))).ok();
        let all: Vec<expiry::Expiry> = expiry::each(files, control_plane).into_iter().filter_map(read).collect();
        let ends = all.into_iter().filter_map(|found| Some(ExpiryReport { expires: found.ends?, name: found.name }));
        self.nearest_expiry = ends.min_by_key(|found| found.expires);
    }
}
