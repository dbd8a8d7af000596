//! What a new master works out, and refuses, before it writes anything.

use kadm_components::certificates::Ca;
use kadm_config::{Cluster, Component, Endpoint, JoinRole, Kind, Master, Runs, layout};
use kadm_discovery::{
    directory,
    shared_keys::{self, Shared},
};
use kadm_engine::{
    Error, Plan, Result, Run, connect,
    keystore::{self, StoredCa},
    record::{MasterRecord, Record},
};
use kadm_host::{Files, now};
use kadm_manifests::supplies::Holder;
use kadm_selfhost::newcomer;

use super::Newcomer;
use crate::{
    cli::Persona,
    commands::join::{
        Request,
        discover::{self, Found},
    },
    phases::Work,
    session::Session,
};

const PORT: &str = "controlPlane.localAPIEndpoint.bindPort";

pub(super) async fn survey<'a>(
    session: &'a Session,
    request: &'a Request,
    stored: Option<&'a Record>,
) -> Result<Newcomer<'a>> {
    let (run, documents) = (&session.run, &request.documents);
    let found = discover::discover(session, request).await?;
    let own = documents.join.control_plane.clone().unwrap_or_default().local_api_endpoint;
    let api = documents.api_address(
        Kind::Join,
        "controlPlane.localAPIEndpoint",
        &own,
        &found.cluster.config,
        &found.facts,
    )?;
    let mut master = Master { cluster: found.cluster.clone(), node: found.node.clone(), api, runs: documents.runs() };
    if master.runs == Runs::ControlPlane
        && master.cluster.local_etcd().is_some()
        && master.cluster.config.api_server.extra_args.get("etcd-servers").is_none()
    {
        return Err(Error::input(
            "each master of this cluster uses an etcd member of its own, and this one is to have none",
        )
        .remedy("run `kadm apply --inventory` on a master first"));
    }
    // Workers' proxies, and the one template of a self-hosted API server, know one port for all masters.
    let members = directory::members(&found.api).await?;
    let common_port = members.first().map(|member| member.port());
    if let Some(port) = common_port.filter(|_| !documents.gave(Kind::Join, PORT)) {
        master.api.set_port(port);
    }

    let shared = download(run, request, &found, &master).await?;
    let prepared = run.files.scratch();
    plan_of(&master.cluster, &shared).pretend(&prepared);
    kadm_manifests::supplies::plan(&prepared, &master.cluster, &master.node, Holder::Master)?;
    // The inventory here may be older than the one that the other masters have.
    master.node.supplies.files.retain(|path, _| !(path.starts_with(layout::SUPPLY_DIR) && prepared.exists(path)));
    check_shared(&prepared, &found, &master)?;
    let stock = kadm_pki::KeyStock::new(master.cluster.key_algorithm());
    let certificates = kadm_certs::pki(&prepared, &master, &|_| true, &stock, now())?;
    certificates.pretend(&prepared);
    let wanted = |name: &str| name != "super-admin";
    let kubeconfigs =
        kadm_certs::kubeconfigs(&prepared, &master, &wanted, layout::KUBERNETES_DIR, false, &stock, now())?;
    kubeconfigs.pretend(&prepared);
    let peer = connect::at(&prepared, layout::ADMIN_CONF, &found.trusted.server)?;
    let peer = peer.with_patience(master.node.timeouts.api_call.0);

    if let Ok(urls) = kadm_lifecycle::membership::client_urls(&peer).await {
        crate::commands::etcd::version::follow_members(&prepared, &mut master, &urls).await;
    }

    let specs = if session.args.persona == Persona::Kadm { newcomer::running_specs(&peer).await? } else { None };
    master.cluster.kadm.self_host = specs.is_some();
    master.cluster.kadm.agent |= specs.is_some();
    let refuse = |path: &str, message: String| Error::from(documents.problem(Kind::Join, path, message));
    if let Some(port) = common_port.filter(|port| *port != master.api.port())
        && (specs.is_some() || master.cluster.uses_local_proxy())
    {
        return Err(refuse(PORT, format!("every master of this cluster must use port {port}; leave this out")));
    }
    let is_own = |file: &str| session.located.as_ref().is_none_or(|located| located.inventory.file != file);
    let patched =
        Component::CONTROL_PLANE.into_iter().find(|it| master.node.patches.last_file(it.name()).is_some_and(is_own));
    if let Some(component) = patched.filter(|_| specs.is_some()) {
        let message = format!("one template gives every master its {component}; patch that with `kadm apply` instead");
        return Err(refuse("patches.directory", message));
    }
    kadm_manifests::pods(&master, &master.components(), &Default::default())?;
    kadm_manifests::kubelet::master_files(&master)?;
    if master.cluster.config.control_plane_endpoint.is_none() && common_port.is_none() {
        let first = Endpoint::from_url(&found.trusted.advertised)?;
        run.warn(format!(
            "this cluster has neither a controlPlaneEndpoint nor agents, so its workers use only {first}"
        ));
    }
    let is_balanced = master.cluster.config.control_plane_endpoint.is_some()
        && members.iter().all(|member| Endpoint::from(*member) != master.cluster_endpoint());
    let record = MasterRecord { self_hosted: specs.is_some(), joined: true, ..MasterRecord::of(master) };
    let credentials = [certificates, kubeconfigs].into();
    Ok(Newcomer {
        run,
        request,
        record,
        shared,
        prepared,
        peer,
        specs,
        credentials,
        stored,
        is_balanced,
        queue: None.into(),
    })
}

/// The shared files that this machine lacks. A key of its own that differs is refused.
pub(in super::super) async fn download(run: &Run, request: &Request, found: &Found, master: &Master) -> Result<Shared> {
    let given = request.documents.join.control_plane.as_ref().and_then(|own| own.certificate_key.as_ref());
    let (token, key) = match request.join_string.as_ref().map(|parsed| (&parsed.token, &parsed.role)) {
        Some((token, JoinRole::Master(key))) => (Some(token.id()), Some(key)),
        _ => (None, given),
    };
    let is_needed = request.has(Work::DownloadKeys) || !run.files.exists(master.cluster.pki("sa.key"));
    let Some(key) = key.filter(|_| is_needed) else { return Ok(Shared::new()) };
    let mut shared = shared_keys::download(&found.api, &master.cluster, token, key).await?;
    for (path, theirs) in &shared {
        if run.files.read(path)?.is_none_or(|own| own == *theirs) {
            continue;
        }
        // With other encryption keys this master would write Secrets that the rest cannot read.
        let holds_keys = String::from_utf8_lossy(theirs).contains("EncryptionConfiguration");
        if holds_keys || shared_keys::paths(&master.cluster).any(|key| key == *path) {
            return Err(keystore::refusal(path)("it is not the one that this cluster's masters share"));
        }
        run.warn(format!("{path} differs from the other master's, and this machine keeps its own"));
    }
    shared.retain(|path, _| !run.files.exists(path));
    Ok(shared)
}

/// Keys go first, so that no CA is ever found without its key and taken for an external one.
pub fn plan_of(cluster: &Cluster, shared: &Shared) -> Plan {
    let (certificates, secrets): (Vec<_>, Vec<_>) = shared.iter().partition(|(path, _)| path.ends_with(".crt"));
    let mut plan = Plan::default();
    for (path, content) in secrets {
        plan.secret(path, content.clone());
    }
    for (path, content) in certificates {
        plan.certificate(path, content.clone());
    }
    plan.tightened(cluster)
}

/// A new CA or service-account key here would make a master that the rest of the cluster does not trust.
fn check_shared(files: &Files, found: &Found, master: &Master) -> Result<()> {
    let needed = shared_keys::paths(&master.cluster).filter(|path| !path.ends_with("ca.key"));
    let missing: Vec<_> = needed.filter(|path| !files.exists(path)).collect();
    if !missing.is_empty() {
        let remedy = "join with the line from `kadm token create --control-plane --print-join-command`, \
            give --certificate-key, or copy these from a master with the CAs' keys";
        return Err(Error::input("this machine lacks the keys that masters share").details(missing).remedy(remedy));
    }
    match StoredCa::require(files, &master.cluster, Ca::Kubernetes)?.bundle.pinned(&found.trusted.ca.pins()) {
        Some(_) => Ok(()),
        None => Err(keystore::refusal(&master.cluster.pki("ca.crt"))("it is another cluster's CA")),
    }
}
