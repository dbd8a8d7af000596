//! From what a joiner was told to a trusted cluster and its configuration.

use std::time::Duration;

use kadm_cluster::{Api, Credentials};
use kadm_config::{CgroupDriver, Cluster, Facts, Kind, Node, Token, documents::TokenDiscovery, layout};
use kadm_discovery::{
    stored,
    trust::{self, Invitation, Trusted},
};
use kadm_engine::{Error, Result, Run, connect, keystore};
use kadm_host::facts;
use kadm_pki::Bundle;
use serde_json::json;

use super::Request;
use crate::{cli::Persona, inventory::Located, phases::Work, session::Session, settings};

pub const QUICK_PATIENCE: Duration = Duration::from_secs(5);
const KUBEADM_PATIENCE: Duration = Duration::from_secs(300);

pub struct Found {
    pub trusted: Trusted,
    /// A client with the joiner's token.
    pub api: Api,
    pub cluster: Cluster,
    pub node: Node,
    pub facts: Facts,
}

pub async fn discover(session: &Session, request: &Request) -> Result<Found> {
    let (run, join, join_string) = (&session.run, &request.documents.join, request.join_string.as_ref());
    // Preflight will ask for this.
    tokio::spawn(facts::kubelet_version());
    let facts = facts::gather_without_version(join.node_registration.cri_socket.as_ref()).await;
    let mut node = request.documents.node(Kind::Join, &facts, settings::patches(session, &join.patches)?)?;
    let bearer = |token: &Token| Credentials { token: Some(token.expose()), ..Credentials::default() };
    let mut credentials = join.discovery.tls_bootstrap_token.as_ref().map(bearer);
    let usual = if run.patient { KUBEADM_PATIENCE } else { QUICK_PATIENCE };
    let patience = join.timeouts.discovery.map_or(usual, |timeout| timeout.0);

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
                token: join_string.and_then(|parsed| parsed.discovery_token.clone()).unwrap_or(token),
                pins: given.ca_cert_hashes,
                expires: join_string.and_then(|parsed| parsed.expires),
                service: join_string.and_then(|parsed| parsed.discovery_port),
            };
            trust::by_token(run, &invitation, patience).await?
        }
    };
    let credentials = credentials
        .ok_or_else(|| Error::input("the discovery file holds no credentials").remedy("give --tls-bootstrap-token"))?;
    let api = trusted.client(&credentials)?;
    trust::check_credentials(&api.clone().with_patience(patience)).await?;
    let api = api.with_patience(node.timeouts.api_call.0);

    let (mut cluster, logins) = tokio::try_join!(stored::read(&api), kadm_discovery::registries::download(&api))?;
    node.supplies.logins = logins;
    if let Some(located) = &session.located {
        check_inventory(session, located, &cluster)?;
        if request.has(Work::Preflight) {
            located.check_ports(session, Some(&api), &node.registration.ignore_preflight_errors).await?;
        }
    }
    cluster.kadm.agent &= session.args.persona == Persona::Kadm;
    follow_runtime(run, &mut cluster, facts.cgroup_driver);
    Ok(Found { trusted, api, cluster, node, facts })
}

/// A joiner takes only its own entry from the file, and all else from the cluster.
fn check_inventory(session: &Session, located: &Located, cluster: &Cluster) -> Result<()> {
    let (name, file) = (&located.machine().name, &located.inventory.file);
    if !cluster.kadm.agent || session.args.persona == Persona::Kubeadm {
        return Err(Error::input("an inventory needs kadm's agents").remedy("join this cluster without --inventory"));
    }
    if cluster.kadm.node_labels.iter().all(|group| !group.nodes.contains(name)) {
        session.run.warn(format!(
            "{name} gets the labels of its roles only after `kadm apply --inventory {file}` on a master"
        ));
    }
    Ok(())
}

/// The cluster's cgroup driver was right for the first master. This node's must match its own runtime.
fn follow_runtime(run: &Run, cluster: &mut Cluster, actual: Option<CgroupDriver>) {
    if let Some(actual) = actual.filter(|actual| cluster.kubelet.cgroup_driver() != Some(*actual)) {
        run.warn(format!(
            "this node's runtime uses the {actual} cgroup driver, unlike the cluster's, so its kubelet will too"
        ));
        cluster.kubelet.0["cgroupDriver"] = json!(actual);
    }
}

/// A node that has joined needs no token: it is enough that it is the same cluster and the same node.
/// It gives that cluster's CA.
pub async fn check_is_same(session: &Session, request: &Request, old: &Node) -> Result<Bundle> {
    let (run, join) = (&session.run, &request.documents.join);
    let config = connect::kubeconfig(&run.files, layout::KUBELET_CONF)?;
    let own = connect::pem(&run.files, config.authority.as_ref())?.unwrap_or_default();
    let own = Bundle::parse(&own).map_err(keystore::refusal(layout::KUBELET_CONF))?;
    let pins = match (&join.discovery.file, &join.discovery.bootstrap_token) {
        (Some(file), _) => trust::by_file(run, &file.kubeconfig_path).await?.0.ca.pins(),
        // Without a pin, only the server can say whose it is.
        (None, Some(TokenDiscovery { api_server_endpoint: Some(endpoint), ca_cert_hashes, .. }))
            if ca_cert_hashes.is_empty() =>
        {
            match connect::at(&run.files, layout::KUBELET_CONF, &endpoint.url())?.bytes("/version").await {
                Err(kadm_cluster::Error::Untrusted { .. }) => return Err(another_cluster()),
                _ => Vec::new(),
            }
        }
        (None, given) => given.iter().flat_map(|given| given.ca_cert_hashes.clone()).collect(),
    };
    if !pins.is_empty() && own.pinned(&pins).is_none() {
        return Err(another_cluster());
    }
    let facts =
        Facts { cri_sockets: vec![old.cri_socket.clone()], surroundings: old.surroundings.clone(), ..Facts::default() };
    let new = request.documents.node(Kind::Join, &facts, settings::patches(session, &join.patches)?)?;
    settings::hold_to(&settings::node_substance(old), &settings::node_substance(&new)).map(|()| own)
}

fn another_cluster() -> Error {
    Error::input("this machine is a node of another cluster").remedy("run `kadm reset` first")
}
