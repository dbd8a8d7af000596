//! This node and its cluster at a glance. Every part is optional, so it works with the API down.

use std::time::Duration;

use jiff::Timestamp;
use kadm_cluster::{Api, Locator, pods};
use kadm_config::{Component, DnsName, Master, Runs, layout};
use kadm_engine::{
    Probe,
    agent::{self, ComponentStatus, MasterStatus, Server},
    connect, etcd_data, expiry, external_etcd,
    known_good::KnownGood,
    manifest,
    quorum::{Quorum, Seat},
    record::Record,
};
use kadm_host::{
    Files,
    systemd::{self, KUBELET, State},
};
use serde::Serialize;
use serde_json::Value;

use crate::backup::fence;

const DEADLINE: Duration = Duration::from_secs(3);
const SNAPSHOT_GRACE: Duration = Duration::from_secs(600);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub node: DnsName,
    pub role: &'static str,
    pub self_hosted: bool,
    pub agent: AgentState,
    pub components: Vec<ComponentStatus>,
    /// What a worker's local proxy knows.
    pub masters: Vec<MasterStatus>,
    pub etcd: Option<EtcdReport>,
    /// None when the API does not answer.
    pub nodes: Option<Vec<NodeReport>>,
    pub nearest_expiry: Option<ExpiryReport>,
    /// What needs attention. Empty when all is well.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AgentState {
    Running,
    Paused,
    Down,
    NotUsed,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdReport {
    pub healthy: bool,
    pub version: String,
    pub leader: Option<String>,
    pub members: Vec<String>,
    /// The members that have no vote yet.
    pub learners: Vec<String>,
    /// The members that do not answer, or have no leader.
    pub unhealthy: Vec<String>,
    /// How many more members may fail before the cluster stops.
    pub tolerated_failures: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub name: String,
    pub ready: bool,
    pub master: bool,
    pub version: String,
    /// The command that the node has yet to run, to take a change of the cluster's configuration.
    pub pending: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ExpiryReport {
    pub name: String,
    pub expires: Timestamp,
}

pub async fn gather(files: &Files, record: &Record, now: Timestamp) -> Report {
    let (master, member) = (record.master().map(|record| &record.master), record.member());
    let mut report = Report {
        node: record.node().name.clone(),
        role: match (master, &member) {
            (Some(_), _) => "master",
            (None, Some(_)) => "etcd",
            (None, None) => "worker",
        },
        self_hosted: record.master().is_some_and(|record| record.self_hosted),
        agent: AgentState::NotUsed,
        components: Vec::new(),
        masters: Vec::new(),
        etcd: None,
        nodes: None,
        nearest_expiry: None,
        problems: Vec::new(),
    };
    report.problems.extend(fence::has_stopped(files).then(|| fence::EXPLANATION.into()));
    if !record.finished {
        report.problems.push("this node was not finished; run the same `kadm init` or `kadm join` again".into());
    }
    if !systemd::unit(KUBELET).await.is_ok_and(|unit| unit.state == State::Running) {
        report.problems.push("the kubelet is not running; see `journalctl -u kubelet`".into());
    }
    if record.cluster().kadm.agent {
        report.ask_agent().await;
    }
    let api = match master {
        Some(master) => connect::at(files, layout::ADMIN_CONF, &master.local_endpoint().url()),
        None => connect::from_file(files, layout::KUBELET_CONF),
    };
    let api = api.map(|api| api.with_deadline(DEADLINE)).map_err(|error| report.problems.push(error.0.message)).ok();
    if let Some(api) = &api {
        report.list_nodes(api).await;
    }
    if let Some(api) = api.as_ref().filter(|_| master.is_some() && report.nodes.is_some()) {
        for component in [Component::ControllerManager, Component::Scheduler] {
            report.problems.extend(lack_of_leader(files, api, component, now).await);
        }
    }
    if master.is_some() {
        report.judge_components(files, api.as_ref(), now).await;
    }
    if let Some(master) = member.as_ref().map(|record| &record.master) {
        if master.runs == Runs::Founder {
            report.problems.push(
                "this master still runs etcd; join the etcd nodes, then run `kadm apply --inventory` here".into(),
            );
        }
        let etcd = manifest::of(files, Component::Etcd).ok().flatten().filter(|_| record.finished);
        if let Some(loss) = etcd.and_then(|etcd| etcd_data::loss(files, &etcd)) {
            report.problems.push(format!("{}; {}", loss.0.message, loss.0.remedy.unwrap_or_default()));
        }
        report.ask_etcd(files, master).await;
        report.check_expiry(files, master, now);
    }
    if let Some(due) = record.master().and_then(|record| crate::backup::schedule::due(files, record, now))
        && due + SNAPSHOT_GRACE < now
    {
        report.problems.push(format!("a snapshot has been due since {due:.0}; see `journalctl -u kadm-agent`"));
    }
    report
}

impl Report {
    async fn ask_agent(&mut self) {
        let problem;
        (self.agent, problem) = match agent::status().await {
            Ok(status) => {
                let down = status.masters.iter().filter(|master| !master.healthy);
                self.problems.extend(down.map(|master| format!("the master at {} does not answer", master.address)));
                (self.components, self.masters) = (status.components, status.masters);
                if status.paused {
                    (AgentState::Paused, Some("the agent is paused; `kadm agent resume` ends that"))
                } else {
                    (AgentState::Running, None)
                }
            }
            Err(_) => (AgentState::Down, Some("the agent does not answer; see `systemctl status kadm-agent`")),
        };
        self.problems.extend(problem.map(str::to_owned));
    }

    async fn judge_components(&mut self, files: &Files, api: Option<&Api>, now: Timestamp) {
        if self.components.is_empty() {
            for component in Component::CONTROL_PLANE {
                self.components.push(probe(files, component, now).await);
            }
        }
        for status in &mut self.components {
            // An agent that has just started knows nothing yet.
            if status.unobserved {
                *status = probe(files, status.component, now).await;
            }
            if status.serving != Server::Primary
                && self.self_hosted
                && let Some(trouble) =
                    workload_trouble(api.filter(|_| self.nodes.is_some()), status.component, &self.node).await
            {
                status.reason = format!("{}; {trouble}", status.reason);
            }
            match status.serving {
                Server::Primary if self.self_hosted && status.barred => {
                    let why = status.unproven.as_deref().unwrap_or_default();
                    self.problems
                        .push(format!("after a reboot {} would start from an older spec: {why}", status.component));
                }
                Server::Primary
                    if self.self_hosted && !matches!(KnownGood::load(files, status.component), Ok(Some(_))) =>
                {
                    self.problems
                        .push(format!("{} has no known-good spec, so it would not outlive a reboot", status.component));
                }
                Server::Primary => {}
                Server::Standby => {
                    self.problems.push(format!("{} is served by its standby: {}", status.component, status.reason))
                }
                Server::Nobody => self.problems.push(format!("{} is down: {}", status.component, status.reason)),
            }
        }
    }

    async fn list_nodes(&mut self, api: &Api) {
        // A kubelet may read only its own Node.
        let path = if self.role == "master" {
            "/api/v1/nodes?resourceVersion=0".into()
        } else {
            Locator::node(&self.node).selection()
        };
        let nodes = match api.list::<Value>(&path).await {
            Ok(nodes) => nodes,
            Err(error) => return self.problems.push(format!("the API does not answer: {error}")),
        };
        self.problems.extend(nodes.iter().filter_map(|node| self.lost_label(node)).collect::<Vec<_>>());
        let describe = |node: &Value| NodeReport {
            name: node["metadata"]["name"].as_str().unwrap_or_default().into(),
            ready: kadm_cluster::nodes::ready_status(node) == Some("True"),
            master: !node["metadata"]["labels"][layout::CONTROL_PLANE_LABEL].is_null(),
            version: node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap_or_default().into(),
            pending: kadm_engine::pending::of(node).map(str::to_owned),
        };
        let nodes = self.nodes.insert(nodes.iter().map(describe).collect());
        self.problems
            .extend(nodes.iter().filter(|node| !node.ready).map(|node| format!("node {} is not Ready", node.name)));
        let behind = |node: &NodeReport| Some(format!("node {} still needs `{}`", node.name, node.pending.as_ref()?));
        self.problems.extend(nodes.iter().filter_map(behind));
        if nodes.iter().all(|node| node.name != self.node.as_str()) {
            self.problems.push(format!(
                "the Node {} is gone; running the same `kadm init` or `kadm join` again brings it back",
                self.node
            ));
        }
    }

    /// Only the label counts, since people take a master's taint off to run their pods there.
    fn lost_label(&self, node: &Value) -> Option<String> {
        let (name, has) =
            (node["metadata"]["name"].as_str()?, |label: &str| !node["metadata"]["labels"][label].is_null());
        let is_own = self.role == "master" && name == self.node.as_str();
        let (label, command) = if !has(layout::CONTROL_PLANE_LABEL) && (is_own || has(layout::SELF_HOSTED_LABEL)) {
            (layout::CONTROL_PLANE_LABEL, "`kadm init phase mark-control-plane` there puts it back, with the taints")
        } else if is_own && self.self_hosted && !has(layout::SELF_HOSTED_LABEL) {
            (layout::SELF_HOSTED_LABEL, "`kadm phase selfhost` puts it back")
        } else {
            return None;
        };
        Some(format!("the master {name} has lost its label {label}; {command}"))
    }

    async fn ask_etcd(&mut self, files: &Files, master: &Master) {
        let report = self.etcd.insert(EtcdReport::default());
        let quorum = match Quorum::survey(files, master, &[]).await {
            Ok(quorum) => quorum,
            Err(error) => {
                // Where etcd has authentication on, only its root may ask about the members.
                let endpoints = external_etcd::survey(files, master).await;
                report.healthy = endpoints.iter().any(|endpoint| endpoint.read.is_ok());
                if !report.healthy {
                    return self.problems.push(format!("etcd is down: {}", error.0.message));
                }
                report.version =
                    endpoints.iter().find_map(|it| it.version).map(|it| it.to_string()).unwrap_or_default();
                for external_etcd::Endpoint { url, read, .. } in endpoints {
                    if let Err(error) = read {
                        self.problems.push(format!("an endpoint of etcd is down: {}", error.0.message));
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
        let mut statuses = quorum.own(master).into_iter().chain(&quorum.seats).filter_map(|seat| seat.answer.as_ref());
        report.version = statuses.clone().next().map(|(_, status)| status.version.clone()).unwrap_or_default();
        let alarm = statuses.find_map(|(_, status)| status.errors.first());
        report.healthy = report.leader.is_some() && alarm.is_none();
        if !report.healthy {
            self.problems.push(format!("etcd is not healthy: {}", alarm.map_or("it has no leader", String::as_str)));
        }
        let advice = |name: &String| format!("if it is gone for good, run `kadm node remove {name}`");
        self.problems
            .extend(report.unhealthy.iter().map(|name| format!("the etcd member {name} is down; {}", advice(name))));
        self.problems.extend(report.learners.iter().map(|name| format!("{name} has not finished joining etcd")));
    }

    fn check_expiry(&mut self, files: &Files, master: &Master, now: Timestamp) {
        let read = |found: kadm_engine::Result<_>| found.map_err(|error| self.problems.push(error.0.message)).ok();
        let all: Vec<expiry::Expiry> = expiry::each(files, master).into_iter().filter_map(read).collect();
        self.problems.extend(all.iter().filter_map(|found| found.warning(master.cluster.kadm.agent, now)));
        let ends = all.into_iter().filter_map(|found| Some(ExpiryReport { expires: found.ends?, name: found.name }));
        self.nearest_expiry = ends.min_by_key(|found| found.expires);
    }
}

/// A process can be healthy while none leads, as when a webhook keeps every Lease from being written.
async fn lack_of_leader(files: &Files, api: &Api, component: Component, now: Timestamp) -> Option<String> {
    let pod = manifest::or_known_good(files, component).ok().flatten()?;
    pod.flag("leader-elect").is_none_or(|elects| elects != "false").then_some(())?;
    let name = pod.flag("leader-elect-resource-name").map_or(component.to_string(), str::to_owned);
    let namespace = pod.flag("leader-elect-resource-namespace").unwrap_or("kube-system");
    let path = Locator::new("coordination.k8s.io/v1", "Lease", Some(namespace), &name).path();
    let lease = api.get::<Value>(&path).await.ok()?.unwrap_or_default();
    let renewed = lease["spec"]["renewTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    // A leader that hands over leaves a Lease of one second.
    let lasts = Duration::from_secs(lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(0).max(15));
    let since = match renewed {
        Some(renewed) if renewed.checked_add(lasts).ok()? > now => return None,
        Some(renewed) => format!("has had no leader since {renewed:.0}"),
        None => "has no leader".into(),
    };
    Some(format!("{component} {since}, so it does no work; see its log, and look for a webhook that blocks Leases"))
}

/// Without the agent, the processes are asked directly.
async fn probe(files: &Files, component: Component, now: Timestamp) -> ComponentStatus {
    let ask = async |probe: kadm_engine::Result<Probe>| probe?.quick().await.map_err(kadm_engine::Error::from);
    let good = KnownGood::load(files, component).ok().flatten();
    let spec = manifest::of(files, component).ok().flatten().or(good.as_ref().map(|good| good.pod.clone()));
    let at = |port: u16| Probe::at(files, component, &format!("https://127.0.0.1:{port}"));
    let primary = ask(spec.map_or_else(|| at(component.default_port()), |pod| Probe::of(files, &pod))).await;
    let standby_ready = ask(at(component.standby_port())).await.is_ok();
    let (serving, reason) = match primary {
        Ok(()) => (Server::Primary, "healthy".into()),
        // A standby API server is reached only through the agent's door.
        Err(error) if standby_ready && component != Component::ApiServer => (Server::Standby, error.0.message),
        Err(error) => (Server::Nobody, error.0.message),
    };
    let has_known_good = good.is_some();
    ComponentStatus {
        component,
        serving,
        reason,
        since: now,
        standby_active: standby_ready,
        standby_ready,
        has_known_good,
        unproven: None,
        barred: false,
        unobserved: false,
        handovers: 0,
    }
}

/// What the cluster knows about a primary that the runtime does not, such as an image that cannot be pulled.
async fn workload_trouble(api: Option<&Api>, component: Component, node: &DnsName) -> Option<String> {
    let name = component.workload_name();
    let list = pods::labelled_on(&format!("k8s-app={name}"), node);
    match api?.list::<Value>(&list).await.ok()?.first() {
        Some(pod) => pods::trouble(pod),
        None => Some(format!("{name} has no pod on this node; `kadm phase selfhost` puts it back")),
    }
}
