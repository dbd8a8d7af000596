//! The etcd member that a control-plane node runs.

pub mod flags;
pub mod upgrade;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use kadm_config::{
    ControlPlane, Endpoint, EtcdVersion, Host,
    layout::{ETCD_CLIENT_PORT, ETCD_METRICS_PORT, ETCD_PEER_PORT},
};
use serde_json::json;

use crate::{
    description::{Description, Mounts, Probes, Situation},
    images,
};

pub fn loopback(control_plane: &ControlPlane) -> IpAddr {
    if control_plane.api.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

pub fn url(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

/// The annotation under which each member's pod gives its client URLs.
pub const ADVERTISED_URLS: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";

/// Where the other members reach this control-plane node's.
/// The address in a member's URL, unless that has a name.
pub fn address_in(url: &str) -> Option<std::net::IpAddr> {
    Some(url.split_once("://")?.1.parse::<std::net::SocketAddr>().ok()?.ip())
}

pub fn peer_url(control_plane: &ControlPlane) -> String {
    let given = control_plane.cluster.local_etcd().and_then(|etcd| etcd.extra_args.get("initial-advertise-peer-urls"));
    given.map_or_else(|| url(control_plane.api.ip(), ETCD_PEER_PORT), str::to_owned)
}

pub(crate) fn describe(control_plane: &ControlPlane, situation: &Situation) -> Description {
    let cluster = &control_plane.cluster;
    let own = cluster.local_etcd().cloned().unwrap_or_default();
    let (client, peer) = (url(control_plane.api.ip(), ETCD_CLIENT_PORT), url(control_plane.api.ip(), ETCD_PEER_PORT));
    let metrics = format!("http://{}", SocketAddr::new(loopback(control_plane), ETCD_METRICS_PORT));
    let mut flags = vec![
        ("advertise-client-urls", client.clone()),
        ("cert-file", cluster.pki("etcd/server.crt")),
        ("client-cert-auth", "true".into()),
        ("data-dir", own.data_dir.to_string()),
        ("initial-advertise-peer-urls", peer.clone()),
        ("key-file", cluster.pki("etcd/server.key")),
        ("listen-client-urls", format!("{},{client}", url(loopback(control_plane), ETCD_CLIENT_PORT))),
        ("listen-metrics-urls", metrics.clone()),
        ("listen-peer-urls", peer.clone()),
        ("name", control_plane.node.name.to_string()),
        ("peer-cert-file", cluster.pki("etcd/peer.crt")),
        ("peer-client-cert-auth", "true".into()),
        ("peer-key-file", cluster.pki("etcd/peer.key")),
        ("peer-trusted-ca-file", cluster.pki("etcd/ca.crt")),
        ("snapshot-count", "10000".into()),
        ("trusted-ca-file", cluster.pki("etcd/ca.crt")),
    ];
    // Each etcd refuses the other's spelling, so the flags follow the image and not the Kubernetes release.
    let version = images::etcd_tag(cluster).parse::<EtcdVersion>().ok();
    flags.extend(match version {
        Some(version) if version.minor >= 6 => {
            [("feature-gates", "InitialCorruptCheck=true".into()), ("watch-progress-notify-interval", "5s".into())]
        }
        _ => [
            ("experimental-initial-corrupt-check", "true".into()),
            ("experimental-watch-progress-notify-interval", "5s".into()),
        ],
    });
    if situation.etcd_peers.is_empty() {
        flags.push(("initial-cluster", format!("{}={peer}", control_plane.node.name)));
    } else {
        flags.extend([
            ("initial-cluster", situation.etcd_peers.join(",")),
            ("initial-cluster-state", "existing".into()),
        ]);
    }
    let mut mounts = Mounts::default();
    mounts.add("etcd-data", own.data_dir.as_str(), "DirectoryOrCreate", false);
    mounts.add("etcd-certs", &cluster.pki("etcd"), "DirectoryOrCreate", false);
    Description {
        probes: probes(own.extra_args.get("listen-metrics-urls").unwrap_or(&metrics), loopback(control_plane), version),
        flags: own.extra_args.over(flags),
        mounts,
        environment: own.extra_envs,
        requests: json!({"cpu": "100m", "memory": "100Mi"}),
        annotation: Some((ADVERTISED_URLS, client)),
    }
}

fn probes(metrics_urls: &str, loopback: IpAddr, version: Option<EtcdVersion>) -> Probes {
    // Before these releases there is only /health.
    let is_old = version.is_some_and(|it| it < EtcdVersion::new(4, 29) || (it.minor == 5 && it.patch < 11));
    let (live, ready) =
        if is_old { ("/health?exclude=NOSPACE&serializable=true", "/health") } else { ("/livez", "/readyz") };
    let (scheme, rest) = metrics_urls.split(',').next().and_then(|url| url.split_once("://")).unwrap_or_default();
    let endpoint = rest.trim_end_matches('/').parse::<Endpoint>().ok();
    Probes {
        host: Some(match endpoint.as_ref().map(|endpoint| &endpoint.host) {
            Some(Host::Address(address)) => *address,
            _ => loopback,
        }),
        port: endpoint.map_or(ETCD_METRICS_PORT, |endpoint| endpoint.or_port(ETCD_METRICS_PORT).port()),
        scheme: if scheme == "https" { "HTTPS" } else { "HTTP" },
        live,
        ready: Some(ready),
        startup: ready,
        connect_only: false,
    }
}
