//! The changes that cannot be made safely to a running cluster.

use kadm_config::{Cluster, Node, documents::Arguments, release::Gate};
use kadm_engine::{Error, Result, record::Record};
use serde_json::{Value, json};

pub fn check(old: &Record, stored: &Cluster, cluster: &Cluster, node: &Node) -> Result<()> {
    if old.cluster().version != stored.version {
        return Err(Error::input(format!(
            "this node is at {}, and its cluster at {}",
            old.cluster().version,
            stored.version
        ))
        .remedy("finish the upgrade first: `kadm upgrade apply` where it began, `kadm upgrade node` elsewhere"));
    }
    let (before, after) = (fixed(stored, old.node()), fixed(cluster, node));
    let differing = before.iter().zip(&after).filter(|(before, after)| before.1 != after.1);
    let mut lines: Vec<_> =
        differing.map(|((field, was, why), (_, is, _))| format!("{field}: {was} cannot become {is}; {why}")).collect();
    if stored.kadm.discovery_service && !cluster.kadm.discovery_service {
        lines
            .push("discoveryService: join strings rely on it; to stop it, delete the Deployment kube-discovery".into());
    }
    if lines.is_empty() {
        return Ok(());
    }
    Err(Error::input("this change cannot be made safely to a running cluster")
        .details(lines)
        .remedy("put the present values in the file"))
}

/// Each setting that a running cluster is held to, with the reason.
fn fixed(cluster: &Cluster, node: &Node) -> Vec<(&'static str, Value, &'static str)> {
    let (config, etcd) = (&cluster.config, cluster.local_etcd());
    let identity =
        ["name", "data-dir", "initial-advertise-peer-urls"].map(|flag| etcd.and_then(|it| it.extra_args.get(flag)));
    // A flag that repeats what holds without it changes nothing.
    let flag = |flags: &Arguments, name, usual: &str| flags.get(name).filter(|it| *it != usual).map(str::to_owned);
    let (server, services) = (&config.api_server.extra_args, config.networking.service_subnet.to_string());
    let pods = config.networking.pod_subnet.map(|pods| pods.to_string()).unwrap_or_default();
    let rootless = cluster.gate(Gate::RootlessControlPlane);
    vec![
        ("kubernetesVersion", json!(cluster.version), "that is for `kadm upgrade`"),
        (
            "the API server's service-cluster-ip-range",
            json!(flag(server, "service-cluster-ip-range", &services)),
            "Services have their addresses from it",
        ),
        (
            "the API server's etcd-prefix",
            json!(flag(server, "etcd-prefix", "/registry")),
            "the cluster's data is there",
        ),
        (
            "the controller manager's cluster-cidr",
            json!(flag(&config.controller_manager.extra_args, "cluster-cidr", &pods)),
            "nodes have their ranges from it",
        ),
        ("networking.serviceSubnet", json!(config.networking.service_subnet), "Services have their addresses from it"),
        ("networking.podSubnet", json!(config.networking.pod_subnet), "nodes have their ranges from it"),
        ("networking.dnsDomain", json!(config.networking.dns_domain), "running pods and their tokens name it"),
        (
            "controlPlaneEndpoint",
            json!(config.control_plane_endpoint),
            "every node's kubeconfig names it; certSANs can add a name",
        ),
        ("profile", json!(cluster.kadm.profile), "pods and nodes were admitted under it"),
        ("podNetwork", json!(cluster.kadm.pod_network), "running pods have their addresses from it"),
        (
            "dnsAddress",
            json!(cluster.kadm.dns_address.filter(|it| *it != config.networking.service_subnet.nth(10))),
            "running pods use it",
        ),
        (
            "encryption with a key of kadm's",
            json!(
                config.api_server.extra_args.get("encryption-provider-config")
                    == Some(kadm_config::supplies::ENCRYPTION)
            ),
            "all masters must have a key before one writes with it",
        ),
        (
            "node-ip",
            json!(node.registration.kubelet_extra_args.get("node-ip").filter(|_| !node.annotations.is_empty())),
            "reset the node, and join it again",
        ),
        ("certificatesDir", json!(config.certificates_dir), "the keys are there"),
        ("etcd.local.dataDir", json!(etcd.map(|it| &it.data_dir)), "the cluster's data is there"),
        ("etcd.local.extraArgs", json!(identity), "its name, folder and peer URL are a member's identity"),
        ("featureGates.RootlessControlPlane", json!(rootless), "the keys and the data have their owners"),
        ("cgroupDriver", json!(cluster.kubelet.cgroup_driver()), "running pods are in its cgroups"),
        ("nodeRegistration.name", json!(node.name), "reset the node, and join it again"),
        ("nodeRegistration.criSocket", json!(node.cri_socket), "reset the node, and join it again"),
    ]
}
