//! The node that a command runs on, whichever tool built it.

use std::{net::SocketAddr, time::Duration};

use kadm_clients::connect;
use kadm_components::Pod;
use kadm_config::{
    Cluster, Component, ControlPlane, CriSocket, Documents, Kind, Node,
    documents::{Argument, Arguments, KadmConfiguration},
    layout,
    patch::Patches,
    yaml,
};
use kadm_discovery::configuration::stored;
use kadm_host::{Files, facts};
use kadm_plan::{Client, Disk, Error, Result};
use kadm_state::{
    keystore, manifest,
    record::{ControlPlaneRecord, Record},
};

use crate::{Session, settings};

fn kubelet_flags(files: &Files) -> Vec<Argument> {
    let text = files.text_or_empty(layout::KUBELET_FLAGS);
    Arguments::of_words(text.trim().trim_start_matches("KUBELET_KUBEADM_ARGS=").trim_matches('"').split_whitespace()).0
}

pub fn kubelet_setting(files: &Files, field: &str) -> Option<String> {
    Some(yaml::read_one("", &files.read(layout::KUBELET_CONFIG).ok()??).ok()?[field].as_str()?.into())
}

/// The runtime that the kubelet was told to use, wherever this release keeps that.
pub fn cri_socket(files: &Files) -> Option<CriSocket> {
    let flag = kubelet_flags(files).into_iter().find(|flag| flag.name.as_str() == "container-runtime-endpoint");
    flag.map(|it| it.value.to_string()).or_else(|| kubelet_setting(files, "containerRuntimeEndpoint"))?.parse().ok()
}

pub fn api_server(files: &Files) -> Result<Pod> {
    let missing = || {
        Error::input(format!(
            "this machine is no control-plane node: {} does not exist",
            Component::ApiServer.manifest_path()
        ))
    };
    manifest::of(files, Component::ApiServer)?.ok_or_else(|| missing().remedy("run `kadm init`"))
}

/// The control-plane node that kubeadm's files on this machine describe, in the cluster that `cluster` describes.
async fn on_disk(files: &Files, cluster: Cluster) -> Result<ControlPlaneRecord> {
    let (path, server) = (Component::ApiServer.manifest_path(), api_server(files)?);
    let address = server.flag("advertise-address").and_then(|address| address.parse().ok());
    let address = address.ok_or_else(|| {
        Error::input(format!("{path} has no --advertise-address")).remedy("add it, with this machine's address")
    })?;
    let control_plane = ControlPlane {
        cluster,
        node: node(files).await?,
        api: SocketAddr::new(address, server.port()),
        runs: Default::default(),
    };
    Ok(ControlPlaneRecord { skipped: vec!["addon".into()], ..ControlPlaneRecord::of(control_plane) })
}

/// The node that the kubelet's files describe.
pub async fn node(files: &Files) -> Result<Node> {
    let (mut documents, identity) =
        (Documents::default(), keystore::client_certificate(files, layout::KUBELET_CONF).unwrap_or_default());
    let registration = &mut documents.init.node_registration;
    registration.name =
        identity.and_then(|it| it.first().profile.common_name.strip_prefix("system:node:")?.parse().ok());
    registration.cri_socket = cri_socket(files);
    let derived = ["container-runtime-endpoint", "hostname-override", "pod-infra-container-image"];
    registration.kubelet_extra_args.0 =
        kubelet_flags(files).into_iter().filter(|flag| !derived.contains(&flag.name.as_str())).collect();
    let facts = facts::gather(registration.cri_socket.as_ref()).await;
    Ok(documents.node(Kind::Init, &facts, Patches::default())?)
}

/// kadm's record, if this machine has one.
pub fn recorded(session: &Session) -> Result<Option<ControlPlaneRecord>> {
    let not_here = || {
        Error::input("this machine is a worker, and has no control plane").remedy("run this on a control-plane node")
    };
    Record::load(session.files())?.map(|record| record.control_plane().cloned().ok_or_else(not_here)).transpose()
}

/// What the files that kubeadm wrote and the cluster's stored configuration describe.
pub async fn adopted(session: &Session) -> Result<ControlPlaneRecord> {
    api_server(session.files())?;
    let api = connect::from_file(session.files(), session.source.kubeconfig.as_deref().unwrap_or(layout::ADMIN_CONF))?;
    let cluster = session
        .with_api(api.with_deadline(Duration::from_secs(5)))
        .ask(|seen| stored::read(seen, Client::Node))
        .await?;
    on_disk(session.files(), cluster).await
}

pub async fn control_plane(session: &Session) -> Result<ControlPlaneRecord> {
    match recorded(session)? {
        Some(record) => Ok(record),
        None => adopted(session).await,
    }
}

/// The same, for when the API may be down. A control-plane node that kubeadm built is then taken to have the defaults.
pub async fn recorded_or_on_disk(session: &Session) -> Result<ControlPlaneRecord> {
    match control_plane(session).await {
        Err(error) if error.0.kind == kadm_plan::Kind::Cluster => {
            let mut cluster =
                Documents::default().cluster_at(settings::fallback_version(), [0, 0, 0, 0].into(), &Default::default());
            cluster.kadm = KadmConfiguration::like_kubeadm();
            on_disk(session.files(), cluster).await
        }
        outcome => outcome,
    }
}
