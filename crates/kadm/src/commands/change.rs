//! What `apply` and `upgrade` share: the node as it is, its moves to another model, and telling the other nodes.

use kadm_cluster::{Api, Locator};
use kadm_components::Pod;
use kadm_config::{Cluster, Component, Master, Node, Version, layout, release::Gate, yaml};
use kadm_discovery::stored;
use kadm_engine::{
    Error, Plan, Result, Run, Step, connect, keystore, pending,
    record::{MasterRecord, Record, Role, WorkerRecord},
};
use kadm_lifecycle::adopt;
use kadm_manifests::{kubelet, rootless};
use kadm_selfhost::change::{self, Move};
use serde_json::Value;

use super::this;
use crate::{cli::Persona, session::Session};

/// This node, and its cluster's stored configuration.
pub struct Subject {
    pub record: Record,
    pub api: Api,
    /// With what is this node's own business, such as its cgroup driver, as this node has it.
    pub stored: Cluster,
    /// False for a node that only kubeadm has touched.
    pub is_recorded: bool,
}

impl Subject {
    pub async fn find(session: &Session) -> Result<Self> {
        let (files, given) = (&session.run.files, session.args.text("kubeconfig"));
        let found = Record::load(files)?;
        if found.as_ref().is_some_and(|record| !record.finished) {
            return Err(
                Error::input("this node was not finished").remedy("run the same `kadm init` or `kadm join` again")
            );
        }
        let is_master =
            found.as_ref().map_or_else(|| adopt::check_is_master(files).is_ok(), |it| it.master().is_some());
        if !is_master && !files.exists(layout::KUBELET_CONF) {
            return Err(Error::input("this machine is not a node of a cluster"));
        }
        let master = if is_master { Some(this::master(session).await?) } else { None };
        let api = match (&master, given.filter(|path| *path != layout::ADMIN_CONF)) {
            (Some(record), None) => connect::local(files, &record.master, layout::ADMIN_CONF)?,
            (_, given) => connect::from_file(files, given.unwrap_or(layout::KUBELET_CONF))?,
        };
        let api = api.with_patience(std::time::Duration::from_secs(30));
        let mut stored = stored::read(&api).await?;
        let is_recorded = found.is_some();
        let record = match (found, master) {
            (Some(record), _) => record,
            (None, Some(master)) => Record { finished: true, role: Role::Master(master.into()) },
            (None, None) => {
                let worker = WorkerRecord {
                    lost: Vec::new(),
                    cluster: stored.clone(),
                    node: adopt::node(files).await?,
                    proxy_port: None,
                    etcd_address: None,
                };
                Record { finished: true, role: Role::Worker(worker.into()) }
            }
        };
        let mut subject = Self { record, api, stored: stored.clone(), is_recorded };
        if !is_recorded {
            subject.describe_as_built(&session.run)?;
        }
        let own = subject.record.cluster();
        (stored.kadm.agent, stored.kadm.self_host) = (own.kadm.agent, own.kadm.self_host);
        stored.kubelet.0["cgroupDriver"] = own.kubelet.0["cgroupDriver"].clone();
        subject.stored = stored;
        Ok(subject)
    }

    /// The stored configuration may be ahead of a node that kubeadm built, and knows nothing of its runtime.
    fn describe_as_built(&mut self, run: &Run) -> Result<()> {
        let server = kadm_engine::manifest::of(&run.files, Component::ApiServer)?;
        let kubelet = run.files.read(layout::KUBELET_CONFIG)?.and_then(|bytes| yaml::read_one("", &bytes).ok());
        let cluster = self.record.cluster_mut();
        (cluster.kadm.agent, cluster.kadm.self_host) = (false, false);
        if let Some(version) = server.and_then(|pod| Version::of_image(pod.image())) {
            cluster.set_version(version);
        }
        if let Some(driver) = kubelet.map(|mut config| config["cgroupDriver"].take()).filter(Value::is_string) {
            cluster.kubelet.0["cgroupDriver"] = driver;
        }
        Ok(())
    }

    /// This node with another cluster and other settings of its own. A master that has no agent yet gets one, since
    /// without it each restart is an outage.
    pub fn with(&self, session: &Session, cluster: Cluster, node: Node) -> Record {
        let mut record = self.record.clone();
        match &mut record.role {
            Role::Worker(worker) => (worker.cluster, worker.node) = (cluster, node),
            Role::Master(it) => {
                (it.master.cluster, it.master.node) = (cluster, node);
                let is_rootless = it.master.cluster.gate(Gate::RootlessControlPlane);
                it.master.cluster.kadm.agent |=
                    !self.is_recorded && session.args.persona == Persona::Kadm && !is_rootless;
            }
        }
        record
    }

    /// The move of each component. A workload is the cluster's, so it starts from the stored configuration.
    /// With `lifts_etcd`, an etcd that an earlier upgrade has left behind moves too.
    pub async fn moves(&self, run: &Run, new: &Record, lifts_etcd: bool) -> Result<Vec<Move>> {
        let (Some(old), Some(new)) = (&self.record.member(), new.member()) else { return Ok(Vec::new()) };
        let mut moves = Vec::new();
        for component in new.master.components() {
            let (mut before, mut after) = (old.master.clone(), new.master.clone());
            if old.self_hosted && component != Component::Etcd {
                before.cluster = self.stored.clone();
            }
            if component == Component::Etcd {
                super::etcd::version::choose(run, &mut before, &mut after, lifts_etcd).await?;
            }
            let pods = (pod(run, &before, component)?, pod(run, &after, component)?);
            moves.push(change::survey(run, &self.api, old, &pods.0, &pods.1).await?);
        }
        Ok(moves)
    }

    /// Makes sure that the agent is there and is this kadm's, if `new` has one.
    pub async fn bring_agent(&self, run: &Run, new: &Record) -> Result<()> {
        match (self.record.master(), new.cluster().kadm.agent) {
            (Some(old), true) => {
                // The record keeps the old model until the move has worked.
                let mut record = MasterRecord::clone(old);
                if !old.master.cluster.kadm.agent {
                    run.warn("this API server does not share its port, so connections will be refused for a moment, this one time");
                }
                super::selfhost::bring_agent(run, &self.api, &mut record).await
            }
            (None, true) => kadm_agent::install::service(run).await,
            (_, false) => Ok(()),
        }
    }

    /// Stores the node's new model, and has the agent, which reads it at its start, take it up.
    pub async fn remember(&self, run: &Run, new: &Record) -> Result<()> {
        if self.is_recorded || new.cluster().kadm.agent {
            run.apply(new.plan()).await?;
        }
        let read = |it: &Record| {
            it.member().map(|it| (it.master.cluster, it.master.runs, crate::settings::node_substance(&it.master.node)))
        };
        if new.cluster().kadm.agent && read(&self.record) != read(new) {
            if let Some(record) = new.master() {
                kadm_agent::install::on_master(run, &self.api, &record.master, kadm_host::now()).await?;
            }
            kadm_agent::install::restart(run).await?;
        }
        Ok(())
    }

    /// Marks the other nodes that are `behind`, and gives the names of all that have a mark.
    pub async fn tell_others(&self, run: &Run, command: &str, behind: impl Fn(&Value) -> bool) -> Result<Vec<String>> {
        let (mut plan, mut names) = (Plan::default(), Vec::new());
        for node in self.api.list::<Value>("/api/v1/nodes").await? {
            let Some(name) = node["metadata"]["name"].as_str().filter(|name| *name != self.record.node().name.as_str())
            else {
                continue;
            };
            // `apply` refuses a node that has not been upgraded, so that mark stands.
            if behind(&node) && pending::of(&node).is_none_or(|old| old != command && !old.contains("upgrade")) {
                plan.push(pending::mark(&name.parse()?, Some(command)));
            }
            names.extend((behind(&node) || pending::of(&node).is_some()).then(|| name.to_owned()));
        }
        run.apply_to(&self.api, plan).await.map(|_| names)
    }

    pub async fn is_pending(&self) -> Result<bool> {
        let node = self.api.get::<Value>(&Locator::node(&self.record.node().name).path()).await?;
        Ok(node.as_ref().and_then(pending::of).is_some())
    }

    /// Takes this node's own mark away.
    pub async fn report_done(&self, run: &Run) -> Result<()> {
        let steps = self.is_pending().await?.then(|| pending::mark(&self.record.node().name, None));
        run.apply_to(&self.api, Plan::from_iter(steps)).await.map(drop)
    }
}

fn pod(run: &Run, master: &Master, component: Component) -> Result<Pod> {
    let mut situation = keystore::situation(&run.files, master);
    situation.accounts = rootless::accounts(&run.files, master)?;
    Ok(kadm_components::static_pod(master, component, &situation)?)
}

/// The kubelet's files for `record`, without those that already mean the same.
pub fn kubelet_files(run: &Run, record: &Record) -> Result<Plan> {
    let mut plan = match &record.role {
        Role::Master(it) => kubelet::master_files(&it.master)?,
        Role::Worker(it) => kubelet::worker_files(&it.cluster, &it.node)?,
    };
    let meaning = |bytes: &[u8]| yaml::read_one("", bytes).ok().filter(Value::is_object);
    plan.0.retain(|step| match step {
        Step::File { path, content, .. } => {
            let old = run.files.read(path).ok().flatten().unwrap_or_default();
            old != *content && meaning(&old).is_none_or(|old| Some(old) != meaning(content))
        }
        _ => false,
    });
    Ok(plan)
}
