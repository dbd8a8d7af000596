//! `config images`, `migrate`, `print` and `validate`.

use kadm_components::images;
use kadm_config::{
    Cluster, Documents, Facts, Input, Kind, Strictness, Surroundings, Version, VersionRequest, documents::PullPolicy,
    patch::Patches, release::Release, yaml,
};
use kadm_engine::{Error, Plan, Result};
use kadm_host::{Files, facts};
use serde_json::json;

use crate::{session::Session, settings};

async fn cluster(session: &mut Session) -> Result<(Documents, Cluster)> {
    let kinds = [Kind::Init, Kind::Cluster, Kind::Kadm];
    let documents = settings::load(session, &settings::input(session, &kinds)?, &kinds)?;
    let facts = Facts { kubelet_version: facts::kubelet_version().await, ..Facts::default() };
    let version = documents.version(&facts)?;
    Release::caveat(&version).iter().for_each(|caveat| session.run.warn(caveat));
    let cluster = documents.cluster_at(version, documents.cluster.networking.service_subnet.nth(1), &facts);
    Ok((documents, cluster))
}

pub async fn list_images(session: &mut Session) -> Result<()> {
    let images = images::all(&cluster(session).await?.1);
    let object = json!({"kind": "Images", "apiVersion": super::OUTPUT_VERSION, "images": images});
    session.console.objects(&session.args, &[object], || images.iter().map(|image| format!("{image}\n")).collect())
}

pub async fn pull_images(session: &mut Session) -> Result<()> {
    let (documents, cluster) = cluster(session).await?;
    let facts = facts::gather(documents.init.node_registration.cri_socket.as_ref()).await;
    let mut node = documents.node(Kind::Init, &facts, Patches::default())?;
    node.registration.ignore_preflight_errors.clear();
    if node.registration.image_pull_policy == PullPolicy::Never {
        node.registration.image_pull_policy = PullPolicy::IfNotPresent;
    }
    let images = images::all(&cluster);
    session.phase("config/images", kadm_preflight::pull_images(&session.run, &node, images.clone())).await?;
    session.console.result("", json!({"images": images}));
    Ok(())
}

pub async fn import_images(session: &mut Session) -> Result<()> {
    let archive = session.args.required("file")?.to_owned();
    if !session.run.files.is_file(&archive) {
        return Err(Error::input(format!("{archive} is not a file")));
    }
    let documents = settings::load(session, &settings::input(session, &[Kind::Init])?, &[Kind::Init])?;
    let given = documents.init.node_registration.cri_socket.as_ref();
    let socket = documents.cri_socket(Kind::Init, given, &facts::gather(given).await)?;
    session.phase("config/images", session.run.apply(kadm_engine::Step::Imported(socket, archive.clone()))).await?;
    session.conclude(&format!("The images in {archive} are loaded.\n"), json!({"file": archive}));
    Ok(())
}

fn read_strictly(path: &str) -> Result<Documents> {
    Ok(Input::parse(path, &Files::default().read_input(path)?)?.load(&Kind::ALL, Strictness::Refuse)?)
}

pub fn validate(session: &Session) -> Result<()> {
    let documents = read_strictly(session.args.required("config")?)?;
    let mut warnings = documents.warnings.clone();
    if [Kind::Init, Kind::Cluster].into_iter().any(|kind| documents.has(kind)) {
        // The file may be for another machine, so stand-ins take the place of whatever a machine would fill in.
        let surroundings = Surroundings { host_name: "node".into(), ..Default::default() };
        let addresses = ["192.0.2.1", "2001:db8:ffff::1"].iter().filter_map(|address| address.parse().ok()).collect();
        let version = match documents.cluster.kubernetes_version {
            Some(VersionRequest::Installed { minor: Some(minor) }) => Version::new(minor, 0),
            _ => settings::fallback_version(),
        };
        let facts = Facts { addresses, kubelet_version: Some(version), surroundings, ..Facts::default() };
        let mut documents = documents;
        // What only stands in the way of self-hosting is valid for kubeadm, and with --no-self-host.
        documents.kadm.self_host &= documents.has(Kind::Kadm);
        documents.kadm.agent &= documents.has(Kind::Kadm);
        warnings.extend(documents.master(&facts, Patches::default())?.1);
    }
    warnings.iter().for_each(|warning| session.run.warn(warning));
    session.console.result("ok\n", json!({"valid": true}));
    Ok(())
}

pub async fn migrate(session: &Session) -> Result<()> {
    let documents = read_strictly(session.args.required("old-config")?)?;
    let text = yaml::write_all(&kadm_config::migrate(&documents));
    let Some(path) = session.args.text("new-config") else {
        session.console.print(&text);
        return Ok(());
    };
    let mut plan = Plan::default();
    plan.secret(path, text);
    session.run.apply(plan).await.map(drop)
}

pub async fn print_defaults(session: &Session, what: &str) -> Result<()> {
    let mut kinds = match what {
        "init-defaults" => vec![Kind::Init, Kind::Cluster],
        "join-defaults" => vec![Kind::Join],
        "reset-defaults" => vec![Kind::Reset],
        _ => vec![Kind::Upgrade],
    };
    for name in session.args.list("component-configs") {
        let kind = [Kind::Kubelet, Kind::Proxy, Kind::Kadm].into_iter().find(|kind| kind.name() == name);
        let refusal = || {
            Error::input(format!(
                "--component-configs: {name:?} must be KubeletConfiguration, KubeProxyConfiguration or KadmConfiguration"
            ))
        };
        kinds.push(kind.ok_or_else(refusal)?);
    }
    let version = facts::kubelet_version().await.unwrap_or_else(settings::fallback_version);
    session.console.print(&yaml::write_all(
        &kinds.into_iter().map(|kind| kadm_config::example(kind, &version)).collect::<Vec<_>>(),
    ));
    Ok(())
}
