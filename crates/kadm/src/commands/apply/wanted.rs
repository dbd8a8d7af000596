//! What `apply` is to make of this node.

use kadm_config::{Documents, Facts, Kind, Logins, Node, Port, Runs, documents::PatchSource};
use kadm_engine::{Error, Result, record::Record};

use crate::{commands::change::Subject, session::Session, settings};

const KINDS: [Kind; 6] = [Kind::Init, Kind::Cluster, Kind::Join, Kind::Kubelet, Kind::Proxy, Kind::Kadm];

/// `logins` are the cluster's present ones.
pub async fn record(session: &mut Session, subject: &Subject, logins: &Logins) -> Result<Record> {
    let documents = settings::load(session, &settings::input(session, &[])?, &KINDS)?;
    let (old, stored) = (&subject.record, &subject.stored);
    let facts = Facts::as_built(stored, old.node(), old.master().map(|it| &it.master));
    let (mut cluster, mut node) = (stored.clone(), node(session, &documents, old, &facts)?);
    let gives_logins = documents.has(Kind::Kadm) && old.master().is_some();
    node.supplies.logins = if gives_logins { Logins::of(&documents.kadm.registries) } else { logins.clone() };
    match old.master() {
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
            own.bind_port = Port::new(record.master.api.port()).unwrap_or(own.bind_port);
            (documents.kadm.self_host, documents.kadm.agent) = (stored.kadm.self_host, stored.kadm.agent);
            let master =
                settings::master(session, &documents, Some(&record.master), settings::VersionNeed::Exact).await?;
            if master.api != record.master.api {
                return Err(Error::input(format!("this master's address is {}, and cannot change", record.master.api)));
            }
            cluster = master.cluster;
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
            let remedy = match old.master() {
                Some(_) => "give the whole file, with its ClusterConfiguration",
                None => "apply it on a master, then run `kadm apply` here with no file, or with a JoinConfiguration",
            };
            return Err(Error::input("this file changes the whole cluster").remedy(remedy));
        }
        _ => {}
    }
    let mut new = subject.with(session, cluster, node);
    super::refusals::check(&documents, subject, &new, &session.run.files)?;
    if new.master().is_some_and(|record| !record.joined) {
        super::refusals::check_tokens(&subject.api, &documents.init.bootstrap_tokens).await?;
    }
    if let Some(placement) = &documents.placement {
        follow_role(session, &mut new, placement.runs).await?;
    }
    Ok(new)
}

/// The one change of role that a node can make is the first master's, when it gives up its etcd member.
async fn follow_role(session: &Session, record: &mut Record, wanted: Option<Runs>) -> Result<()> {
    use Runs::{Both, ControlPlane, Founder};
    let present = record.member().map(|record| record.master.runs);
    match (&mut record.role, present, wanted) {
        (kadm_engine::record::Role::Master(it), Some(Founder), Some(ControlPlane)) => {
            match kadm_lifecycle::membership::can_retire(&session.run.files, &it.master).await {
                true => it.master.runs = ControlPlane,
                false => {
                    session.run.warn("this master keeps its etcd member, since etcd could not go on without it yet")
                }
            }
        }
        (kadm_engine::record::Role::Master(it), Some(Founder), Some(Both)) => it.master.runs = Both,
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
    let is_first = old.master().is_some_and(|record| !record.joined);
    let (kind, source) =
        if is_first { (Kind::Init, &documents.init.patches) } else { (Kind::Join, &documents.join.patches) };
    let mut node = old.node().clone();
    let is_placed = documents.placement.is_some();
    if documents.has(kind) || is_placed {
        node = documents.node(kind, facts, settings::patches(session, source)?)?;
        if is_placed {
            node.registration.ignore_preflight_errors.clone_from(&old.node().registration.ignore_preflight_errors);
        } else if !documents.gave(kind, "nodeRegistration.name") {
            node.name = old.node().name.clone();
        }
    } else if documents.has(Kind::Init) || documents.has(Kind::Join) {
        let message = format!("only a {} gives this node's own settings", kind.name());
        // The cluster's whole file may be applied on any master.
        if !documents.has(Kind::Cluster) {
            return Err(Error::input(message));
        }
        session.run.warn(format!("{message}, so they stay"));
    }
    if is_first && documents.gave(Kind::Cluster, "apiServer.timeoutForControlPlane") {
        node.timeouts.control_plane = documents.init.timeouts.control_plane;
    }
    if let Some(directory) = session.args.text("patches") {
        let patches = settings::patches(session, &PatchSource { directory: Some(directory.into()) })?;
        node.patches = if is_placed { documents.node(kind, facts, patches)?.patches } else { patches };
    }
    Ok(node)
}
