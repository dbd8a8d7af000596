//! `join`: trust the cluster, check the machine, get a certificate, and only then change anything.

mod request;

use std::time::Duration;

use kadm_cluster::{Api, Credentials};
use kadm_components::images;
use kadm_config::{
    Documents, JoinString, Kind, Token,
    documents::TokenDiscovery,
    kubeconfig::{Kubeconfig, Source},
    layout,
};
use kadm_discovery::{
    enrol::enrol,
    node, stored,
    trust::{self, Invitation, Trusted},
};
use kadm_engine::{
    Error, Result, Run, connect, keystore,
    record::{Record, Role, WorkerRecord},
};
use kadm_host::{cri::Runtime, facts};
use kadm_manifests::kubelet;
use request::{check_role, read_input};
use serde_json::json;

use crate::{
    cli::Persona,
    phases::{self, Step, Work},
    session::Session,
    settings,
};

/// Long enough for a controller manager to sign with a token that another tool has just made.
const QUICK_PATIENCE: Duration = Duration::from_secs(5);
const KUBEADM_PATIENCE: Duration = Duration::from_secs(300);

pub async fn run(session: &mut Session, only: Option<Vec<Step>>) -> Result<()> {
    let (input, join_string) = read_input(&session.args)?;
    let documents = settings::load(session, &input, &[Kind::Join])?;
    check_role(session, &documents, join_string.as_ref())?;
    let whole = only.is_none();
    let steps = only.map_or_else(|| phases::all_but(phases::JOIN, &documents.join.skip_phases), Ok)?;
    let has = |work| steps.iter().any(|step| step.work == work);
    session.lock()?;

    let record = Record::load(&session.run.files)?;
    let worker = match &record {
        Some(Record { role: Role::Master(_), .. }) => {
            return Err(Error::input("this machine is a master of a cluster").remedy("run `kadm reset` first"));
        }
        Some(Record { role: Role::Worker(worker), finished: true }) if whole => {
            session.run.keep_existing = true;
            session.phase("kubelet", confirm(session, &documents, worker)).await?;
            (**worker).clone()
        }
        _ if steps.iter().all(|step| step.work == Work::MasterOnly) => {
            session.console.result("This step is only for masters, so there was nothing to do.\n", json!({}));
            return Ok(());
        }
        _ => {
            let (trusted, api, worker) =
                session.phase("discovery", discover(session, &documents, join_string.as_ref())).await?;
            if has(Work::Preflight) {
                session.phase("preflight", preflight(&session.run, &api, &worker, record.is_some())).await?;
            }
            let work = async || {
                if has(Work::StartKubelet) {
                    start_kubelet(&session.run, &api, &trusted, &documents, &worker).await?;
                }
                if has(Work::WaitForRegistration) || (has(Work::StartKubelet) && !whole) {
                    wait_until_registered(&session.run, &worker).await?;
                    session
                        .run
                        .apply(Record { finished: true, role: Role::Worker(worker.clone().into()) }.plan())
                        .await?;
                }
                Ok(())
            };
            if has(Work::StartKubelet) || has(Work::WaitForRegistration) {
                session
                    .phase(if session.args.persona == Persona::Kubeadm { "kubelet-start" } else { "kubelet" }, work())
                    .await?;
            }
            worker
        }
    };
    let text = match (session.run.dry_run, whole) {
        (true, _) => "This was a dry run: nothing was changed.\n".into(),
        (false, true) => format!(
            "\nThis node has joined the cluster as {}. `kubectl get nodes` on a master shows it.\n",
            worker.node.name
        ),
        (false, false) => String::new(),
    };
    session.console.result(&text, json!({"node": worker.node.name, "dryRun": session.run.dry_run}));
    Ok(())
}

async fn discover(
    session: &Session,
    documents: &Documents,
    join_string: Option<&JoinString>,
) -> Result<(Trusted, Api, WorkerRecord)> {
    let (run, join) = (&session.run, &documents.join);
    let facts = facts::gather(join.node_registration.cri_socket.as_ref()).await;
    let node = documents.node(Kind::Join, &facts, settings::patches(session, &join.patches)?)?;
    let bearer = |token: &Token| Credentials { token: Some(token.expose()), ..Credentials::default() };
    let mut credentials = join.discovery.tls_bootstrap_token.as_ref().map(bearer);
    let patience = join
        .timeouts
        .discovery
        .map_or(if run.patient { KUBEADM_PATIENCE } else { QUICK_PATIENCE }, |timeout| timeout.0);
    let trusted = match (&join.discovery.file, &join.discovery.bootstrap_token) {
        (Some(file), _) => {
            let (trusted, own) = trust::by_file(run, &file.kubeconfig_path).await?;
            credentials = credentials.or(own);
            trusted
        }
        (None, given) => {
            let given = given.clone().unwrap_or_default();
            let token = given.token.ok_or_else(|| Error::input("a token is required"))?;
            let mut endpoints: Vec<_> = given.api_server_endpoint.into_iter().collect();
            endpoints.extend(join_string.into_iter().flat_map(|parsed| parsed.endpoints.clone()));
            endpoints.dedup();
            credentials.get_or_insert(bearer(&token));
            let invitation = Invitation {
                endpoints,
                token,
                pins: given.ca_cert_hashes,
                expires: join_string.and_then(|parsed| parsed.expires),
            };
            trust::by_token(run, &invitation, patience).await?
        }
    };
    let credentials = credentials
        .ok_or_else(|| Error::input("the discovery file holds no credentials").remedy("give --tls-bootstrap-token"))?;
    let api = trusted.client(&credentials)?;
    trust::check_credentials(&api.clone().with_patience(patience)).await?;
    let api = api.with_patience(node.timeouts.api_call.0);
    let mut cluster = stored::read(&api).await?;
    // A worker has nothing to hand over.
    cluster.kadm.agent = false;
    follow_runtime(run, &mut cluster, &node, facts.cgroup_driver).await;
    Ok((trusted, api, WorkerRecord { cluster, node }))
}

/// The cluster's cgroup driver was right for the first master. This node's must match its own runtime.
async fn follow_runtime(
    run: &Run,
    cluster: &mut kadm_config::Cluster,
    node: &kadm_config::Node,
    actual: Option<kadm_config::CgroupDriver>,
) {
    if let Some(actual) = actual.filter(|actual| cluster.kubelet.cgroup_driver() != Some(*actual))
        && Runtime::at(&node.cri_socket).announced_cgroup_driver().await.is_none()
    {
        run.warn(format!(
            "this node's runtime uses the {actual} cgroup driver, unlike the cluster's, so its kubelet will too"
        ));
        cluster.kubelet.0["cgroupDriver"] = json!(actual);
    }
}

async fn preflight(run: &Run, api: &Api, worker: &WorkerRecord, resumed: bool) -> Result<()> {
    let WorkerRecord { cluster, node } = worker;
    node::check_name(api, node).await?;
    kadm_preflight::check(
        run,
        &kadm_preflight::Candidate { cluster, node, master: None, resumed, own_etcd_folder: None },
    )
    .await?;
    kadm_preflight::pull_images(run, node, vec![images::pause(cluster)]).await
}

async fn start_kubelet(
    run: &Run,
    api: &Api,
    trusted: &Trusted,
    documents: &Documents,
    worker: &WorkerRecord,
) -> Result<()> {
    let WorkerRecord { cluster, node } = worker;
    let mut plan = Record { finished: false, role: Role::Worker(worker.clone().into()) }.plan();
    let client_ca = cluster.kubelet.0["authentication"]["x509"]["clientCAFile"].as_str();
    let mut ca_paths: Vec<_> = [documents.join.ca_cert_path.as_str()].into_iter().chain(client_ca).collect();
    ca_paths.dedup();
    for (index, path) in ca_paths.into_iter().enumerate() {
        match keystore::bundle(&run.files, path)? {
            None => drop(plan.certificate(path, trusted.ca.pem())),
            Some(old) if index == 0 && old.pinned(&trusted.ca.pins()).is_none() => {
                return Err(keystore::refusal(path)("it is another cluster's CA"));
            }
            Some(_) => {}
        }
    }
    plan.0.extend(kubelet::worker_files(cluster, node)?.0);
    if !has_certificate(run, trusted, node) {
        let authority = Some(Source::Inline(trusted.ca.pem()));
        let blank = Kubeconfig {
            cluster_name: cluster.config.cluster_name.clone(),
            server: trusted.advertised.clone(),
            authority,
            ..Kubeconfig::default()
        };
        let config = enrol(run, api, node, blank).await?;
        match config.certificate {
            Some(_) => plan.0.extend(kubelet::rotating(node, config)?.0),
            None => drop(plan.secret(layout::KUBELET_CONF, config.to_yaml())),
        }
    }
    let changed = run.apply(plan).await?;
    kubelet::start(run, changed).await
}

/// Whether an earlier run, or the keeper of an external CA, has left a `kubelet.conf` that will do.
fn has_certificate(run: &Run, trusted: &Trusted, node: &kadm_config::Node) -> bool {
    let pem = connect::kubeconfig(&run.files, layout::KUBELET_CONF)
        .and_then(|config| connect::pem(&run.files, config.certificate.as_ref()));
    pem.ok().flatten().and_then(|pem| kadm_pki::Bundle::parse(&pem).ok()).is_some_and(|own| {
        own.check_issuer(&trusted.ca).and(own.first().check_dates(kadm_host::now())).is_ok()
            && own.first().profile.common_name == kadm_components::certificates::kubelet_profile(&node.name).common_name
    })
}

async fn wait_until_registered(run: &Run, WorkerRecord { cluster, node }: &WorkerRecord) -> Result<()> {
    if run.dry_run {
        return Ok(());
    }
    let mut lookout = kubelet::lookout(node).await?;
    kubelet::wait_until_healthy(run, cluster, node, &mut lookout).await?;
    let api = connect::from_file(&run.files, layout::KUBELET_CONF)?.with_patience(QUICK_PATIENCE);
    lookout.during(node::wait_until_registered(run, &api, node)).await?;
    node::annotate(run, &api, cluster, node).await
}

/// A node that has joined needs no token: it is enough that it is the same cluster and the same node.
async fn confirm(session: &Session, documents: &Documents, worker: &WorkerRecord) -> Result<()> {
    let (run, join) = (&session.run, &documents.join);
    let own = connect::pem(&run.files, connect::kubeconfig(&run.files, layout::KUBELET_CONF)?.authority.as_ref())?;
    let own = kadm_pki::Bundle::parse(&own.unwrap_or_default()).map_err(keystore::refusal(layout::KUBELET_CONF))?;
    let pins = match (&join.discovery.file, &join.discovery.bootstrap_token) {
        (Some(file), _) => trust::by_file(run, &file.kubeconfig_path).await?.0.ca.pins(),
        // Without a pin, only the cluster can say which one it is.
        (
            None,
            Some(TokenDiscovery { token: Some(token), api_server_endpoint: Some(endpoint), ca_cert_hashes, .. }),
        ) if ca_cert_hashes.is_empty()
            && endpoint.url() != connect::kubeconfig(&run.files, layout::KUBELET_CONF)?.server =>
        {
            let invitation =
                Invitation { endpoints: vec![endpoint.clone()], token: token.clone(), pins: Vec::new(), expires: None };
            trust::by_token(run, &invitation, QUICK_PATIENCE).await?.ca.pins()
        }
        (None, given) => given.iter().flat_map(|given| given.ca_cert_hashes.clone()).collect(),
    };
    if !pins.is_empty() && own.pinned(&pins).is_none() {
        return Err(Error::input("this machine is a node of another cluster").remedy("run `kadm reset` first"));
    }
    let old = &worker.node;
    let facts = kadm_config::Facts {
        cri_sockets: vec![old.cri_socket.clone()],
        surroundings: old.surroundings.clone(),
        ..Default::default()
    };
    let new = documents.node(Kind::Join, &facts, settings::patches(session, &join.patches)?)?;
    settings::hold_to(&settings::node_substance(old), &settings::node_substance(&new))?;
    let changed = run.apply(kubelet::worker_files(&worker.cluster, old)?).await?;
    kubelet::start(run, changed).await?;
    wait_until_registered(run, worker).await
}
