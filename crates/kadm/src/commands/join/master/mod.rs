//! Joining a master. etcd comes first, since this master's API server uses only its own member.

pub mod survey;

use kadm_cluster::Api;
use kadm_components::{Pod, images};
use kadm_config::{Component, DnsName, Master, layout};
use kadm_discovery::{directory, node, service, shared_keys::Shared};
use kadm_engine::{
    Plan, Result, Run, connect,
    known_good::KnownGood,
    record::{MasterRecord, Record},
};
use kadm_host::{Files, now};
use kadm_lifecycle::membership::Applicant;
use kadm_manifests::{kubelet, supplies::Holder};
use kadm_preflight::Candidate;
use kadm_selfhost::newcomer;

use super::{
    Request, discover,
    member::{Member, VOTES},
};
use crate::{commands::init::record_of, phases::Work, session::Session};

pub struct Newcomer<'a> {
    run: &'a Run,
    request: &'a Request,
    record: MasterRecord,
    /// The fetched files that this machine lacks.
    shared: Shared,
    /// The machine's files as they will be once it has its keys and certificates.
    prepared: Files,
    /// An administrator's client for another master.
    peer: Api,
    /// What the other masters run, when they are self-hosted.
    specs: Option<Vec<Pod>>,
    /// The plans for the certificates and for the kubeconfigs.
    credentials: std::cell::RefCell<[Plan; 2]>,
    stored: Option<&'a Record>,
    /// Whether a balancer may send clients here as soon as the port takes connections.
    is_balanced: bool,
    /// While this lives, the agent's door keeps the kubelet waiting for this master's API server.
    queue: std::cell::Cell<Option<kadm_engine::agent::Hold>>,
}

pub async fn join(session: &Session, request: &Request, stored: Option<&Record>) -> Result<DnsName> {
    if let Some(old) = stored.and_then(Record::master).filter(|_| session.run.keep_existing) {
        return session.phase("kubelet", confirm(session, request, old)).await.map(|()| old.master.node.name.clone());
    }
    let it = session.phase("discovery", survey::survey(session, request, stored)).await?;
    let order = [
        ("preflight", Work::Preflight),
        ("check-etcd", Work::CheckEtcd),
        ("download-certs", Work::DownloadKeys),
        ("certs", Work::Certificates),
        ("kubeconfig", Work::Kubeconfigs),
        ("kubelet-start", Work::StartKubelet),
        ("etcd", Work::JoinEtcd),
        ("control-plane", Work::Manifests),
        ("wait-control-plane", Work::WaitForControlPlane),
        ("kubelet-wait-bootstrap", Work::WaitForRegistration),
        ("mark-control-plane", Work::Mark),
    ];
    let mut votes = false;
    for (name, work) in order {
        if request.has(work) || (request.whole && work == Work::Mark) {
            let outcome = session.phase(name, it.perform(work)).await;
            outcome.map_err(|error| error.details(votes.then_some(VOTES)))?;
            votes |= work == Work::JoinEtcd && it.record.master.own_etcd().is_some();
        }
    }
    Ok(it.record.master.node.name)
}

async fn confirm(session: &Session, request: &Request, record: &MasterRecord) -> Result<()> {
    let (run, master) = (&session.run, &record.master);
    discover::check_is_same(session, request, &master.node).await?;
    kadm_preflight::prepare(run, &master.cluster, &master.node).await?;
    kubelet::start(run, run.apply(kubelet::master_files(master)?).await?).await?;
    if master.cluster.kadm.agent {
        kadm_agent::install::service(run).await?;
    }
    kadm_manifests::wait_for_control_plane(run, master).await?;
    let api = connect::or_absent(run, connect::local(&run.files, master, layout::ADMIN_CONF)).await?;
    let specs = if record.self_hosted { newcomer::running_specs(&api).await? } else { None };
    if request.has(Work::Mark) {
        node::mark(run, &api, master).await?;
    }
    take_place(run, &api, master, specs.as_deref()).await
}

/// Puts a master that serves into the workloads and the lists.
pub async fn take_place(run: &Run, api: &Api, master: &Master, specs: Option<&[Pod]>) -> Result<()> {
    if master.cluster.kadm.agent {
        directory::publish(run, api, master).await?;
        kadm_agent::install::on_master(run, api, master, now()).await?;
    }
    if let Some(specs) = specs {
        newcomer::enter(run, api, master, specs).await?;
    }
    if master.cluster.kadm.agent && master.cluster.kadm.discovery_service {
        service::deploy(run, api, master).await?;
    }
    directory::follow(run, api, master, &[], now()).await
}

impl Newcomer<'_> {
    async fn perform(&self, work: Work) -> Result<()> {
        let (run, master) = (self.run, &self.record.master);
        let (cluster, node) = (&master.cluster, &master.node);
        if !matches!(work, Work::Preflight | Work::CheckEtcd) && !self.stored.is_some_and(|record| record.finished) {
            run.apply(record_of(&self.record, false).plan()).await?;
        }
        let member =
            Member { run, master, is_retry: self.stored.is_some_and(|record| !record.finished) && self.request.whole };
        let members = async || kadm_lifecycle::membership::client_urls(&self.peer).await;
        match work {
            Work::Preflight => self.preflight().await,
            Work::CheckEtcd if master.own_etcd().is_some() => {
                Applicant { run, master, members: members().await? }.check(&self.prepared).await
            }
            Work::DownloadKeys => run.apply(survey::plan_of(cluster, &self.shared)).await.map(drop),
            Work::Certificates | Work::Kubeconfigs => {
                let plan = std::mem::take(&mut self.credentials.borrow_mut()[usize::from(work == Work::Kubeconfigs)]);
                run.apply(plan).await.map(drop)
            }
            Work::StartKubelet => self.prepare_kubelet().await,
            Work::JoinEtcd if master.own_etcd().is_some() => member.join_etcd(members().await?).await,
            Work::Manifests => match &self.specs {
                Some(specs) => {
                    newcomer::inherit(run, master, specs).await?;
                    kadm_agent::install::on_master(run, &self.peer, master, now()).await
                }
                None => member.write_pods(&Component::CONTROL_PLANE, Vec::new()).await.map(drop),
            },
            Work::WaitForControlPlane => match &self.specs {
                Some(specs) => newcomer::wait_until_served(run, master, specs).await,
                None => kadm_manifests::wait_for_control_plane(run, master).await,
            },
            Work::WaitForRegistration => {
                kubelet::lookout(node).await?.during(node::wait_until_registered(run, &self.peer, node)).await?;
                node::annotate(run, &self.peer, cluster, node).await
            }
            Work::Mark => {
                if self.request.has(Work::Mark) {
                    node::mark(run, &self.peer, master).await?;
                }
                take_place(run, &self.peer, master, self.specs.as_deref()).await?;
                member.warn_of_an_even_count().await;
                run.apply(record_of(&self.record, true).plan()).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn prepare_kubelet(&self) -> Result<()> {
        let (run, master) = (self.run, &self.record.master);
        let (cluster, node) = (&master.cluster, &master.node);
        // A kubelet backs off from an API that is not there, so it starts only once etcd has a place for it.
        let waits = self.request.has(Work::JoinEtcd) && master.own_etcd().is_some();
        let has_door = self.specs.is_some()
            && !self.is_balanced
            && self.request.whole
            && !KnownGood::exists(&run.files, Component::ApiServer);
        kadm_preflight::prepare(run, cluster, node).await?;
        if waits && !has_door {
            kubelet::hold_back(run).await?;
        }
        run.apply(kadm_manifests::supplies::plan(&run.files, cluster, node, Holder::Master)?).await?;
        run.apply(self.request.serving_key.plan(&run.files, cluster, node, now())?).await?;
        run.apply(kubelet::master_files(master)?).await?;
        run.apply(kubelet::rotation(&run.files, cluster, node)?).await?;
        if has_door {
            if self.stored.is_some() {
                // It has nothing to serve yet.
                kadm_agent::install::stop_if_outdated(run).await?;
            }
            self.queue.set(kadm_agent::install::ahead_of_the_api(run, master, now()).await?);
        }
        if waits { Ok(()) } else { kubelet::start(run, false).await }
    }

    async fn preflight(&self) -> Result<()> {
        let master = &self.record.master;
        let (cluster, node) = (&master.cluster, &master.node);
        node::check_name(&self.peer, node).await?;
        let candidate = Candidate { cluster, node, master: Some(master), proxy_port: None, stored: self.stored };
        let mut prepared = self.run.clone();
        prepared.files = self.prepared.clone();
        kadm_preflight::check(&prepared, &candidate).await?;
        let own = kadm_manifests::pods(master, &master.components(), &Default::default())?;
        let image = |own: &Pod| {
            self.specs.iter().flatten().find(|it| it.component() == own.component()).unwrap_or(own).image().into()
        };
        let wanted = own.iter().map(image).chain([images::pause(cluster)]);
        kadm_preflight::pull_images(self.run, node, wanted.collect()).await
    }
}
