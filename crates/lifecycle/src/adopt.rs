//! Works out the model of a master that kubeadm built.

use std::net::SocketAddr;

use kadm_components::Pod;
use kadm_config::{
    Cluster, Component, CriSocket, DnsName, Documents, Kind, Master, Node,
    documents::{Argument, Arguments},
    layout,
    patch::Patches,
    yaml,
};
use kadm_engine::{Error, Result, connect};
use kadm_host::{Files, facts};
use kadm_pki::Bundle;

fn kubelet_flags(files: &Files) -> Vec<Argument> {
    let text = files.read_text(layout::KUBELET_FLAGS).ok().flatten().unwrap_or_default();
    let words = text.trim().trim_start_matches("KUBELET_KUBEADM_ARGS=").trim_matches('"').split_whitespace();
    Arguments::of_words(words).0
}

/// The runtime that the kubelet was told to use, wherever this release keeps that.
pub fn cri_socket(files: &Files) -> Option<CriSocket> {
    let flag = kubelet_flags(files).into_iter().find(|flag| flag.name.as_str() == "container-runtime-endpoint");
    let config = || {
        yaml::read_one("", &files.read(layout::KUBELET_CONFIG).ok()??).ok()?["containerRuntimeEndpoint"]
            .as_str()?
            .parse()
            .ok()
    };
    flag.and_then(|socket| socket.value.parse().ok()).or_else(config)
}

fn api_server(files: &Files) -> Result<Pod> {
    let missing =
        || Error::input(format!("this machine is no master: {} does not exist", Component::ApiServer.manifest_path()));
    kadm_engine::manifest::of(files, Component::ApiServer)?.ok_or_else(|| missing().remedy("run `kadm init`"))
}

pub fn check_is_master(files: &Files) -> Result<()> {
    api_server(files).map(drop)
}

/// The master that the files on this machine describe, in the cluster that `cluster` describes.
pub async fn master(files: &Files, cluster: Cluster) -> Result<Master> {
    let (path, server) = (Component::ApiServer.manifest_path(), api_server(files)?);
    let address = server.flag("advertise-address").and_then(|address| address.parse().ok());
    let address = address.ok_or_else(|| {
        Error::input(format!("{path} has no --advertise-address")).remedy("add it, with this machine's address")
    })?;
    Ok(Master {
        cluster,
        node: node(files).await?,
        api: SocketAddr::new(address, server.port()),
        runs: Default::default(),
    })
}

/// The node that the kubelet's files describe.
pub async fn node(files: &Files) -> Result<Node> {
    let mut documents = Documents::default();
    let registration = &mut documents.init.node_registration;
    (registration.cri_socket, registration.name) = (cri_socket(files), node_name(files));
    let derived = ["container-runtime-endpoint", "hostname-override", "pod-infra-container-image"];
    let own = kubelet_flags(files).into_iter().filter(|flag| !derived.contains(&flag.name.as_str()));
    registration.kubelet_extra_args.0 = own.collect();
    let facts = facts::gather(registration.cri_socket.as_ref()).await;
    Ok(documents.node(Kind::Init, &facts, Patches::default())?)
}

/// The name in the kubelet's certificate.
fn node_name(files: &Files) -> Option<DnsName> {
    let config = connect::kubeconfig(files, layout::KUBELET_CONF).ok()?;
    let certificate = Bundle::parse(&connect::pem(files, config.certificate.as_ref()).ok()??).ok()?;
    certificate.first().profile.common_name.strip_prefix("system:node:")?.parse().ok()
}
