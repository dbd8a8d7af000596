//! The API server, the controller manager and the scheduler.

use std::{
    net::{IpAddr, Ipv4Addr},
    path::Path,
};

use kadm_config::{
    Component, ControlPlane, Runs,
    documents::{Arguments, EnvVar},
    layout,
};
use serde_json::json;

use crate::description::{Description, Mounts, Probes, Situation};

pub const ADVERTISED_ENDPOINT: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
/// Before any controller runs, the controller manager fetches an account for each. With the usual burst of 30 that
/// takes five seconds. The steady rate stays as it is.
const START_BURST: (&str, &str) = ("kube-api-burst", "300");
const FOLDER: &str = "DirectoryOrCreate";

pub fn api_server(control_plane: &ControlPlane) -> Description {
    let (cluster, own) = (&control_plane.cluster, &control_plane.cluster.config.api_server);
    let mut flags = vec![
        ("advertise-address", control_plane.api.ip().to_string()),
        ("allow-privileged", "true".into()),
        ("client-ca-file", cluster.pki("ca.crt")),
        ("enable-admission-plugins", "NodeRestriction".into()),
        ("enable-bootstrap-token-auth", "true".into()),
        ("kubelet-client-certificate", cluster.pki("apiserver-kubelet-client.crt")),
        ("kubelet-client-key", cluster.pki("apiserver-kubelet-client.key")),
        ("kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname".into()),
        ("proxy-client-cert-file", cluster.pki("front-proxy-client.crt")),
        ("proxy-client-key-file", cluster.pki("front-proxy-client.key")),
        ("requestheader-allowed-names", "front-proxy-client".into()),
        ("requestheader-client-ca-file", cluster.pki("front-proxy-ca.crt")),
        ("requestheader-extra-headers-prefix", "X-Remote-Extra-".into()),
        ("requestheader-group-headers", "X-Remote-Group".into()),
        ("requestheader-username-headers", "X-Remote-User".into()),
        ("secure-port", control_plane.api.port().to_string()),
        ("service-account-issuer", format!("https://kubernetes.default.svc.{}", cluster.config.networking.dns_domain)),
        ("service-account-key-file", cluster.pki("sa.pub")),
        ("service-account-signing-key-file", cluster.pki("sa.key")),
        ("service-cluster-ip-range", cluster.config.networking.service_subnet.to_string()),
        ("tls-cert-file", cluster.pki("apiserver.crt")),
        ("tls-private-key-file", cluster.pki("apiserver.key")),
    ];
    if own.extra_args.get("authorization-config").is_none() {
        flags.push(("authorization-mode", "Node,RBAC".into()));
    }
    let mut mounts = trust_mounts(control_plane);
    add_etcd(control_plane, &mut flags, &mut mounts);
    mounts.extend(&own.extra_volumes);
    let mut flags = own.extra_args.over(flags);
    if let Some(servers) =
        flags.iter_mut().rfind(|flag| flag.starts_with("--etcd-servers=") && control_plane.runs == Runs::First)
    {
        *servers += &format!(",{}", crate::etcd::url(crate::etcd::loopback(control_plane), layout::ETCD_CLIENT_PORT));
    }
    Description {
        flags,
        mounts,
        environment: environment(control_plane, &own.extra_envs),
        requests: json!({"cpu": "250m"}),
        probes: Probes {
            host: Some(own.extra_args.get("bind-address").and_then(specific).unwrap_or(control_plane.api.ip())),
            port: port(&own.extra_args).unwrap_or(control_plane.api.port()),
            scheme: "HTTPS",
            live: "/livez",
            ready: Some("/readyz"),
            startup: "/livez",
            connect_only: cluster.refuses_anonymous_requests(),
        },
        annotation: Some((ADVERTISED_ENDPOINT, control_plane.api.to_string())),
    }
}

fn add_etcd(control_plane: &ControlPlane, flags: &mut Vec<(&str, String)>, mounts: &mut Mounts) {
    let cluster = &control_plane.cluster;
    let Some(external) = &cluster.config.etcd.external else {
        let advertised = cluster.local_etcd().and_then(|etcd| etcd.extra_args.get("advertise-client-urls"));
        let loopback = crate::etcd::url(crate::etcd::loopback(control_plane), layout::ETCD_CLIENT_PORT);
        return flags.extend([
            ("etcd-servers", advertised.map_or(loopback, str::to_owned)),
            ("etcd-cafile", cluster.pki("etcd/ca.crt")),
            ("etcd-certfile", cluster.pki("apiserver-etcd-client.crt")),
            ("etcd-keyfile", cluster.pki("apiserver-etcd-client.key")),
        ]);
    };
    flags.push(("etcd-servers", external.endpoints.join(",")));
    let mut folders: Vec<&Path> = Vec::new();
    for (flag, file) in [
        ("etcd-cafile", &external.ca_file),
        ("etcd-certfile", &external.cert_file),
        ("etcd-keyfile", &external.key_file),
    ] {
        flags.extend(file.as_ref().map(|file| (flag, file.to_string())));
        folders.extend(file.as_ref().and_then(|file| file.as_path().parent()));
    }
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    let mounted = control_plane.node.surroundings.ca_folders.iter().map(String::as_str);
    let mounted: Vec<_> = mounted.chain(["/etc/ssl/certs", cluster.config.certificates_dir.as_str()]).collect();
    folders.retain(|folder| !mounted.iter().any(|mounted| folder.starts_with(mounted)));
    for (index, folder) in folders.iter().enumerate() {
        mounts.add(&format!("etcd-certs-{index}"), &folder.to_string_lossy(), FOLDER, true);
    }
}

pub fn controller_manager(control_plane: &ControlPlane, situation: &Situation) -> Description {
    let (cluster, own) = (&control_plane.cluster, &control_plane.cluster.config.controller_manager);
    let signer = |name: &str| if situation.external_ca { String::new() } else { cluster.pki(name) };
    let mut flags = elected_flags(layout::CONTROLLER_MANAGER_CONF);
    flags.extend([
        ("client-ca-file", cluster.pki("ca.crt")),
        ("cluster-name", cluster.config.cluster_name.clone()),
        (
            "cluster-signing-cert-file",
            signer(if situation.signer_apart { crate::certificates::SIGNER_FILE } else { "ca.crt" }),
        ),
        ("cluster-signing-key-file", signer("ca.key")),
        ("controllers", "*,bootstrapsigner,tokencleaner".into()),
        ("requestheader-client-ca-file", cluster.pki("front-proxy-ca.crt")),
        ("root-ca-file", cluster.pki("ca.crt")),
        ("service-account-private-key-file", cluster.pki("sa.key")),
        ("use-service-account-credentials", "true".into()),
    ]);
    if let Some(pods) = cluster.config.networking.pod_subnet {
        flags.extend([
            ("allocate-node-cidrs", "true".into()),
            ("cluster-cidr", pods.to_string()),
            ("service-cluster-ip-range", cluster.config.networking.service_subnet.to_string()),
        ]);
    }
    if cluster.kadm.agent {
        flags.push((START_BURST.0, START_BURST.1.into()));
    }
    let mut mounts = trust_mounts(control_plane);
    mounts.add("kubeconfig", layout::CONTROLLER_MANAGER_CONF, "FileOrCreate", true);
    if cluster.release().flex_volumes {
        let folder = own
            .extra_args
            .get("flex-volume-plugin-dir")
            .unwrap_or("/usr/libexec/kubernetes/kubelet-plugins/volume/exec");
        mounts.add("flexvolume-dir", folder, FOLDER, false);
    }
    mounts.extend(&own.extra_volumes);
    Description {
        flags: own.extra_args.over(flags),
        mounts,
        environment: environment(control_plane, &own.extra_envs),
        requests: json!({"cpu": "200m"}),
        probes: elected_probes(Component::ControllerManager, &own.extra_args, "/healthz", None),
        annotation: None,
    }
}

pub fn scheduler(control_plane: &ControlPlane) -> Description {
    let own = &control_plane.cluster.config.scheduler;
    let mut mounts = Mounts::default();
    mounts.add("kubeconfig", layout::SCHEDULER_CONF, "FileOrCreate", true);
    mounts.extend(&own.extra_volumes);
    Description {
        flags: own.extra_args.over(elected_flags(layout::SCHEDULER_CONF)),
        mounts,
        environment: environment(control_plane, &own.extra_envs),
        requests: json!({"cpu": "100m"}),
        probes: elected_probes(Component::Scheduler, &own.extra_args, "/livez", Some("/readyz")),
        annotation: None,
    }
}

fn elected_flags(kubeconfig: &str) -> Vec<(&'static str, String)> {
    let kubeconfigs = ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"]
        .map(|flag| (flag, kubeconfig.to_owned()));
    [("bind-address", "127.0.0.1".into()), ("leader-elect", "true".into())].into_iter().chain(kubeconfigs).collect()
}

fn elected_probes(component: Component, extra: &Arguments, live: &'static str, ready: Option<&'static str>) -> Probes {
    let host = extra.get("bind-address").map_or(Some(Ipv4Addr::LOCALHOST.into()), specific);
    let port = port(extra).unwrap_or(component.default_port());
    Probes { host, port, scheme: "HTTPS", live, ready, startup: live, connect_only: false }
}

fn specific(address: &str) -> Option<IpAddr> {
    address.parse().ok().filter(|address: &IpAddr| !address.is_unspecified())
}

fn port(extra: &Arguments) -> Option<u16> {
    extra.get("secure-port")?.parse().ok()
}

/// The cluster's PKI and the machine's trusted CAs.
fn trust_mounts(control_plane: &ControlPlane) -> Mounts {
    let mut mounts = Mounts::default();
    mounts.add("k8s-certs", control_plane.cluster.config.certificates_dir.as_str(), FOLDER, true);
    mounts.add("ca-certs", "/etc/ssl/certs", FOLDER, true);
    for folder in &control_plane.node.surroundings.ca_folders {
        mounts.add(&folder[1..].replace('/', "-"), folder, FOLDER, true);
    }
    mounts
}

fn environment(control_plane: &ControlPlane, extra: &[EnvVar]) -> Vec<EnvVar> {
    let inherited = control_plane
        .node
        .surroundings
        .proxy_variables()
        .filter(|variable| extra.iter().all(|own| own.name != variable.name));
    inherited.chain(extra.iter().cloned()).collect()
}
