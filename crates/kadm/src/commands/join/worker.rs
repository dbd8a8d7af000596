//! Joining a worker.

use std::{net::SocketAddr, time::Duration};

use kadm_agent::install;
use kadm_components::{certificates::kubelet_profile, images};
use kadm_config::{
    DnsName, Endpoint, Runs,
    kubeconfig::{Kubeconfig, Source},
    layout,
};
use kadm_discovery::{directory, enrol::enrol, node};
use kadm_engine::{
    Plan, Result, Run, connect, keystore,
    masters::MasterList,
    record::{Record, Role, WorkerRecord},
};
use kadm_host::Files;
use kadm_manifests::{kubelet, supplies::Holder};
use kadm_pki::Bundle;
use kadm_preflight::Candidate;

use super::{
    Request,
    discover::{self, Found, QUICK_PATIENCE},
};
use crate::{cli::Persona, phases::Work, session::Session};

pub async fn join(session: &Session, request: &Request, record: Option<&Record>) -> Result<DnsName> {
    let run = &session.run;
    if let Some(Record { role: Role::Worker(worker), .. }) = record.filter(|_| run.keep_existing) {
        let confirm = async {
            let ca = discover::check_is_same(session, request, &worker.node).await?;
            if is_stranded(&run.files, worker, &ca).await {
                return rejoin(session, request, worker.as_ref().clone()).await;
            }
            kadm_preflight::prepare(run, &worker.cluster, &worker.node).await?;
            let changed = run.apply(kubelet::worker_files(&worker.cluster, &worker.node)?).await?;
            start(run, worker, changed).await?;
            wait_until_registered(run, worker, QUICK_PATIENCE).await
        };
        return session.phase("kubelet", confirm).await.map(|()| worker.node.name.clone());
    }

    let discovered = async {
        let found = discover::discover(session, request).await?;
        let masters = if found.cluster.uses_local_proxy() { directory::members(&found.api).await? } else { Vec::new() };
        Ok((found, MasterList { masters }))
    };
    let (found, masters) = session.phase("discovery", discovered).await?;
    let proxy_port = masters.masters.first().map(SocketAddr::port);
    let etcd_address = session.located.as_ref().filter(|_| request.documents.runs() == Runs::Etcd).map(|it| it.address);
    let mut worker = WorkerRecord {
        cluster: found.cluster.clone(),
        node: found.node.clone(),
        proxy_port,
        etcd_address,
        lost: Vec::new(),
    };
    worker.cluster.kadm.agent &= proxy_port.is_some() || etcd_address.is_some() || found.cluster.has_builtin_network();
    if request.has(Work::Preflight) {
        session.phase("preflight", preflight(run, &found, &worker, record)).await?;
    }
    let etcd = match worker.member() {
        Some(member) => {
            Some(session.phase("check-etcd", super::etcd_node::survey(run, request, &found, member)).await?)
        }
        None => None,
    };
    let work = async {
        if request.has(Work::StartKubelet) {
            let changed = write_files(run, request, &found, &worker, &masters).await?;
            run.apply(etcd.as_ref().map(|etcd| etcd.credentials.clone()).unwrap_or_default()).await?;
            if record.is_some_and(|record| !record.finished) {
                install::stop_if_outdated(run).await?;
            }
            start(run, &worker, changed).await?;
        }
        let mut votes = None;
        if let Some(etcd) = etcd.as_ref().filter(|_| request.has(Work::JoinEtcd)) {
            let member = super::member::Member { run, master: &etcd.master, is_retry: record.is_some() };
            member.join_etcd(etcd.members.clone()).await?;
            votes = Some(super::member::VOTES);
        }
        if request.has(Work::WaitForRegistration) || !request.whole {
            // A master that answered a moment ago may only be busy, as when many nodes join at once.
            wait_until_registered(run, &worker, worker.node.timeouts.api_call.0)
                .await
                .map_err(|error| error.details(votes))?;
            run.apply(record_of(&worker, true).plan()).await?;
        }
        Ok(())
    };
    if request.has(Work::StartKubelet) || request.has(Work::WaitForRegistration) {
        session.phase(if session.args.persona == Persona::Kubeadm { "kubelet-start" } else { "kubelet" }, work).await?;
    }
    Ok(worker.node.name.clone())
}

/// Whether this node's certificate has ended, or no master that it knows of answers to it.
async fn is_stranded(files: &Files, worker: &WorkerRecord, ca: &Bundle) -> bool {
    let masters = MasterList::load(files).unwrap_or_default().masters;
    let clients = match worker.proxy_port {
        Some(_) => {
            masters.iter().map(|it| connect::at(files, layout::KUBELET_CONF, &format!("https://{it}"))).collect()
        }
        None => vec![connect::from_file(files, layout::KUBELET_CONF)],
    };
    if keystore::valid_identity(files, layout::KUBELET_CONF, ca, kadm_host::now()).is_some() {
        for api in clients.into_iter().flatten() {
            if api.with_deadline(Duration::from_secs(2)).bytes("/api").await.is_ok() {
                return false;
            }
        }
    }
    true
}

/// Takes the masters' addresses from the token's cluster, and a certificate if need be. The node's pods stay.
async fn rejoin(session: &Session, request: &Request, mut worker: WorkerRecord) -> Result<()> {
    let (run, found) = (&session.run.replacing(), discover::discover(session, request).await?);
    let mut masters = MasterList::default();
    if worker.proxy_port.is_some() {
        masters.masters = directory::members(&found.api).await?;
        worker.proxy_port = masters.masters.first().map(SocketAddr::port).or(worker.proxy_port);
    } else {
        let config = connect::kubeconfig(&run.files, layout::KUBELET_CONF)?;
        let mut plan = Plan::default();
        plan.secret(layout::KUBELET_CONF, Kubeconfig { server: found.trusted.advertised.clone(), ..config }.to_yaml());
        run.apply(plan).await?;
    }
    write_files(run, request, &found, &worker, &masters).await?;
    install::stop_if_outdated(run).await?;
    start(run, &worker, true).await?;
    wait_until_registered(run, &worker, worker.node.timeouts.api_call.0).await?;
    run.apply(record_of(&worker, true).plan()).await.map(drop)
}

fn record_of(worker: &WorkerRecord, finished: bool) -> Record {
    Record { finished, role: Role::Worker(worker.clone().into()) }
}

async fn preflight(run: &Run, found: &Found, worker: &WorkerRecord, stored: Option<&Record>) -> Result<()> {
    let (WorkerRecord { cluster, node, proxy_port, .. }, member) = (worker, worker.member());
    node::check_name(&found.api, node).await?;
    let candidate = Candidate { cluster, node, master: member.as_ref(), proxy_port: *proxy_port, stored };
    kadm_preflight::check(run, &candidate).await?;
    let pods = member.map(|it| kadm_manifests::pods(&it, &it.components(), &Default::default())).transpose()?;
    let own = pods.iter().flatten().map(|pod| pod.image().to_owned());
    kadm_preflight::pull_images(run, node, own.chain([images::pause(cluster)]).collect()).await
}

/// Gets the node's certificate, and then writes every file. It says whether one has changed.
async fn write_files(
    run: &Run,
    request: &Request,
    found: &Found,
    worker: &WorkerRecord,
    masters: &MasterList,
) -> Result<bool> {
    let (WorkerRecord { cluster, node, proxy_port, .. }, ca) = (worker, &found.trusted.ca);
    let mut plan = Plan::default();
    let client_ca = cluster.kubelet.0["authentication"]["x509"]["clientCAFile"].as_str();
    let mut ca_paths: Vec<_> = [request.documents.join.ca_cert_path.as_str()].into_iter().chain(client_ca).collect();
    ca_paths.dedup();
    for (index, path) in ca_paths.into_iter().enumerate() {
        match keystore::bundle(&run.files, path)? {
            None => drop(plan.certificate(path, ca.pem())),
            Some(old) if index == 0 && old.pinned(&ca.pins()).is_none() => {
                return Err(keystore::refusal(path)("it is another cluster's CA"));
            }
            Some(_) => plan.0.extend(keystore::made_legible(&run.files, [path.into()]).0),
        }
    }
    plan.0.extend(kadm_manifests::supplies::plan(&run.files, cluster, node, Holder::Worker)?.0);
    let mut settings = kubelet::worker_files(cluster, node)?;
    settings.0.extend(proxy_port.iter().flat_map(|_| masters.plan().0));

    let route = |config: Kubeconfig| match proxy_port {
        Some(port) => Kubeconfig {
            server: Endpoint::from(SocketAddr::from((layout::PROXY_ADDRESS, *port))).url(),
            tls_server_name: Some(layout::API_SERVER_NAME.into()),
            ..config
        },
        None => config,
    };
    // An earlier run, or the keeper of an external CA, may have left a certificate that will do.
    let own = keystore::valid_identity(&run.files, layout::KUBELET_CONF, ca, kadm_host::now());
    if own.is_some_and(|own| own.first().profile.common_name == kubelet_profile(&node.name).common_name) {
        let config = connect::kubeconfig(&run.files, layout::KUBELET_CONF)?;
        if route(config.clone()) != config {
            settings.secret(layout::KUBELET_CONF, route(config).to_yaml());
        }
    } else {
        let blank = Kubeconfig {
            cluster_name: cluster.config.cluster_name.clone(),
            server: found.trusted.advertised.clone(),
            authority: Some(Source::Inline(ca.pem())),
            ..Kubeconfig::default()
        };
        let config = enrol(run, &found.api, node, route(blank)).await?;
        match config.certificate {
            Some(_) => settings.0.extend(kubelet::rotating(node, config)?.0),
            None => drop(settings.secret(layout::KUBELET_CONF, config.to_yaml())),
        }
    }
    // This key may still have been under way while the cluster signed the other.
    plan.0.extend(request.serving_key.plan(&run.files, cluster, node, kadm_host::now())?.0);
    plan.0.extend(settings.0);
    run.apply(record_of(worker, false).plan()).await?;
    kadm_preflight::prepare(run, cluster, node).await?;
    run.apply(plan.tightened(cluster)).await
}

async fn start(run: &Run, worker: &WorkerRecord, changed: bool) -> Result<()> {
    if !worker.cluster.kadm.agent {
        return kubelet::start(run, changed).await;
    }
    // The proxy is then up before the kubelet's first request. A kubelet that finds none backs off for a second or two.
    let (kubelet, agent) = tokio::join!(biased; kubelet::start(run, changed), install::start(run));
    kubelet.and(agent)?;
    install::enable(run).await
}

async fn wait_until_registered(
    run: &Run,
    WorkerRecord { cluster, node, .. }: &WorkerRecord,
    patience: Duration,
) -> Result<()> {
    if run.dry_run {
        return Ok(());
    }
    let mut lookout = kubelet::lookout(node).await?;
    kubelet::wait_until_healthy(run, cluster, node, &mut lookout).await?;
    let api = connect::from_file(&run.files, layout::KUBELET_CONF)?.with_patience(patience);
    lookout.during(node::wait_until_registered(run, &api, node)).await?;
    node::annotate(run, &api, cluster, node).await
}
