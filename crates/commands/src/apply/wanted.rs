//! What `apply` is to make of this node.

use kadm_config::{Documents, Facts, Kind, Logins, Node, Port, Runs, documents::PatchSource};
use kadm_plan::{Error, Result};
use kadm_state::{
    Existing,
    record::{Record, Role},
};

use crate::{
    Session,
    settings::{VersionNeed, flags::Setting},
    subject::Subject,
};

pub const KINDS: [Kind; 6] = [Kind::Init, Kind::Cluster, Kind::Join, Kind::Kubelet, Kind::Proxy, Kind::Kadm];

pub async fn record(session: &Session, documents: &Documents, subject: &Subject) -> Result<Record> {
    let Existing { record: old, stored, logins, .. } = &subject.existing;
    let facts = Facts::as_built(stored, old.node(), old.control_plane().map(|it| &it.control_plane));
    let (mut cluster, mut node) = (stored.clone(), node(session, documents, old, &facts)?);
    let gives_logins = documents.has(Kind::Kadm) && old.control_plane().is_some();
    node.extra_files.logins = if gives_logins { Logins::of(&documents.kadm.registries) } else { logins.clone() };
    match old.control_plane() {
        Some(record) if documents.has(Kind::Cluster) => {
            let mut documents = documents.clone();
            if !documents.has(Kind::Kadm) {
                documents.kadm = stored.kadm.clone();
            }
            // These are usually given as flags, and only to `init`.
            let kadm = &mut documents.kadm;
            (kadm.profile, kadm.pod_network) =
                (kadm.profile.or(stored.kadm.profile), kadm.pod_network.or(stored.kadm.pod_network));
            if documents.placement.is_some() {
                kadm.discovery_service = stored.kadm.discovery_service;
                documents.cluster.control_plane_endpoint.clone_from(&stored.config.control_plane_endpoint);
                documents.cluster.feature_gates.clone_from(&stored.config.feature_gates);
                if documents.cluster.image_repository.as_str() == kadm_config::documents::DEFAULT_REGISTRY {
                    documents.cluster.image_repository = stored.config.image_repository.clone();
                }
            } else if record.joined {
                documents.init = Default::default();
            }
            let own = &mut documents.init.local_api_endpoint;
            own.bind_port = Port::new(record.control_plane.api.port()).unwrap_or(own.bind_port);
            (documents.kadm.self_host, documents.kadm.agent) = (stored.kadm.self_host, stored.kadm.agent);
            let control_plane = session.described(&documents, Some(&record.control_plane), VersionNeed::Exact).await?;
            if control_plane.api != record.control_plane.api {
                return Err(Error::input(format!(
                    "this node's address is {}, and cannot change",
                    record.control_plane.api
                )));
            }
            cluster = control_plane.cluster;
            // kubeadm stores every default, and a file that says nothing of these asks for no change.
            if !documents.has(Kind::Kubelet) {
                cluster.kubelet = stored.kubelet.clone();
            }
            if !documents.has(Kind::Proxy) {
                cluster.proxy = stored.proxy.clone();
            }
        }
        None if documents.placement.is_some() => {}
        _ if [Kind::Cluster, Kind::Kubelet, Kind::Proxy, Kind::Kadm].into_iter().any(|kind| documents.has(kind)) => {
            let remedy = match old.control_plane() {
                Some(_) => "give the whole file, with its ClusterConfiguration",
                None => {
                    "apply it on a control-plane node, then run `kadm apply` here with no file, or with a JoinConfiguration"
                }
            };
            return Err(Error::input("this file changes the whole cluster").remedy(remedy));
        }
        _ => {}
    }
    let mut new = subject.with(cluster, node);
    super::refusals::check(documents, &subject.existing, &new, session.files())?;
    let given = &documents.init.bootstrap_tokens;
    if let Some(record) = new.control_plane().filter(|it| !it.joined && !given.is_empty()) {
        let live = subject.run.ask(kadm_discovery::tokens::issued::list).await?;
        super::refusals::check_tokens(&live, given, &record.token_ids, kadm_host::now())?;
    }
    if let Some(placement) = &documents.placement {
        follow_role(subject, &mut new, placement.runs).await?;
    }
    Ok(new)
}

/// The one change of role that a node can make is the first control-plane node's, when it gives up its etcd member.
async fn follow_role(Subject { run, .. }: &Subject, record: &mut Record, wanted: Option<Runs>) -> Result<()> {
    use Runs::{Both, ControlPlane, First};
    let present = record.member().map(|record| record.control_plane.runs);
    match (&mut record.role, present, wanted) {
        (Role::ControlPlane(it), Some(First), Some(ControlPlane)) => {
            match run
                .ask(|seen| seen.quorum([]))
                .await
                .is_ok_and(|quorum| kadm_etcd::membership::can_retire(&quorum, &it.control_plane))
            {
                true => it.control_plane.runs = ControlPlane,
                false => {
                    run.warn("this control-plane node keeps its etcd member, since etcd could not go on without it yet")
                }
            }
        }
        (Role::ControlPlane(it), Some(First), Some(Both)) => it.control_plane.runs = Both,
        _ if present == wanted => {}
        _ => {
            return Err(Error::input("the inventory gives this node other roles than it has")
                .remedy("reset it, and join it again"));
        }
    }
    Ok(())
}

/// This node's own settings: from the kind of document that made it, if the file has one.
fn node(session: &Session, documents: &Documents, old: &Record, facts: &Facts) -> Result<Node> {
    let is_first = old.control_plane().is_some_and(|record| !record.joined);
    let (kind, source) =
        if is_first { (Kind::Init, &documents.init.patches) } else { (Kind::Join, &documents.join.patches) };
    let mut node = old.node().clone();
    let is_placed = documents.placement.is_some();
    if documents.has(kind) || is_placed {
        node = documents.node(kind, facts, session.patches(source)?)?;
        if is_placed {
            node.registration.ignore_preflight_errors.clone_from(&old.node().registration.ignore_preflight_errors);
        } else if !documents.gave(kind, "nodeRegistration.name") {
            node.name = old.node().name.clone();
        }
    } else if documents.has(Kind::Init) || documents.has(Kind::Join) {
        let message = format!("only a {} gives this node's own settings", kind.name());
        // The cluster's whole file may be applied on any control-plane node.
        if !documents.has(Kind::Cluster) {
            return Err(Error::input(message));
        }
        session.run.warn(format!("{message}, so they stay"));
    }
    if is_first && documents.gave(Kind::Cluster, "apiServer.timeoutForControlPlane") {
        node.timeouts.control_plane = documents.init.timeouts.control_plane;
    }
    if let Some(directory) = session.source.text(Setting::Patches) {
        let patches = session.patches(&PatchSource { directory: Some(directory.into()) })?;
        node.patches = if is_placed { documents.node(kind, facts, patches)?.patches } else { patches };
    }
    Ok(node)
}
