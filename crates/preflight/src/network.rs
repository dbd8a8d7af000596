//! Ports, addresses and proxies.

use std::net::IpAddr;

use kadm_components::{Situation, static_pod};
use kadm_config::{Component, Master, layout};
use kadm_host::{
    network,
    systemd::{self, KUBELET},
};

use crate::{Candidate, Findings, prepare::unit};

pub async fn check(candidate: &Candidate<'_>, findings: &mut Findings) {
    taken_ports(candidate, findings).await;
    proxy(candidate, findings);
    let Some(master) = candidate.master else { return };
    let own = network::addresses();
    if !own.contains(&master.api.ip()) {
        let list = own.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let message = format!("the advertised address {} is not one of this machine's ({list})", master.api.ip());
        findings.fail(
            "AdvertiseAddress",
            message,
            "give one of those; a public or shared address belongs in controlPlaneEndpoint",
        );
    }
    if let Some(endpoint) = &master.cluster.config.control_plane_endpoint
        && let Err(cause) = network::resolve(endpoint).await
    {
        findings.fail(
            "ControlPlaneEndpoint",
            format!("controlPlaneEndpoint {endpoint}: {cause}"),
            "make the name resolve on every node, or correct it",
        );
    }
}

fn master_ports(master: &Master) -> Vec<u16> {
    let servers = master.components().into_iter().filter(|component| *component != Component::Etcd);
    let pods = servers.clone().filter_map(|component| static_pod(master, component, &Situation::default()).ok());
    let mut ports: Vec<_> = pods.map(|pod| pod.port()).collect();
    if let Some(etcd) = master.own_etcd() {
        let defaults = [("listen-client-urls", layout::ETCD_CLIENT_PORT), ("listen-peer-urls", layout::ETCD_PEER_PORT)];
        ports
            .extend(defaults.into_iter().filter(|(flag, _)| etcd.extra_args.get(flag).is_none()).map(|(_, port)| port));
    }
    if master.cluster.kadm.agent {
        ports.extend(servers.map(Component::standby_port));
    }
    ports
}

/// The TCP ports that must be free on a node.
pub fn ports(has_agent: bool, master: Option<&Master>, proxy_port: Option<u16>) -> std::collections::BTreeSet<u16> {
    let fixed = [Some(layout::KUBELET_PORT), has_agent.then_some(layout::AGENT_PORT), proxy_port];
    fixed.into_iter().flatten().chain(master.map(master_ports).unwrap_or_default()).collect()
}

async fn taken_ports(candidate: &Candidate<'_>, findings: &mut Findings) {
    let mut wanted = ports(candidate.cluster.kadm.agent, candidate.master, candidate.proxy_port);
    if systemd::unit(KUBELET).await.is_ok_and(|kubelet| unit::runs_bare(&kubelet)) {
        wanted.remove(&layout::KUBELET_PORT);
    }
    for port in wanted.into_iter().filter(|port| network::is_port_taken(*port)) {
        let owner = network::port_owner(port);
        let is_ours =
            owner.as_ref().is_none_or(|name| ["kube", "etcd", "kadm"].iter().any(|ours| name.starts_with(ours)));
        if !(candidate.stored.is_some() && is_ours) {
            let message = format!("port {port} is in use by {}", owner.as_deref().unwrap_or("another program"));
            findings.fail(
                format!("Port-{port}"),
                message,
                "stop that program; if it is left from an old cluster, run `kadm reset`",
            );
        }
    }
}

fn proxy(candidate: &Candidate<'_>, findings: &mut Findings) {
    let environment = &candidate.node.surroundings.proxy_environment;
    let variable = |name: &str| environment.get(name).or_else(|| environment.get(&name.to_lowercase()));
    if variable("HTTPS_PROXY").is_none() {
        return;
    }
    let networking = &candidate.cluster.config.networking;
    let ranges = networking.service_subnet.iter().chain(networking.pod_subnet.iter().flat_map(|ranges| ranges.iter()));
    let wanted = ranges.chain(candidate.master.map(|master| master.api.ip().into())).collect::<Vec<_>>();
    if let Some(value) = no_proxy(variable("NO_PROXY").map_or("", String::as_str), &wanted) {
        let message = "HTTPS_PROXY is set, and the components would send the cluster's own traffic to it";
        findings.warn("HTTPProxyCIDR", message, format!("set NO_PROXY={value}"));
    }
}

/// The value that `NO_PROXY` needs, unless it covers `wanted` already.
fn no_proxy(current: &str, wanted: &[ipnet::IpNet]) -> Option<String> {
    let mut entries: Vec<String> =
        current.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(str::to_owned).collect();
    let range =
        |entry: &String| entry.parse::<ipnet::IpNet>().ok().or_else(|| entry.parse::<IpAddr>().ok().map(Into::into));
    let covered = |wanted: &&ipnet::IpNet| {
        entries.iter().any(|entry| entry == "*" || range(entry).is_some_and(|range| range.contains(*wanted)))
    };
    let missing: Vec<_> = wanted.iter().filter(|wanted| !covered(wanted)).map(ToString::to_string).collect();
    (!missing.is_empty()).then(|| {
        entries.extend(missing);
        entries.join(",")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_proxy_gets_only_what_it_lacks() {
        let wanted = ["10.96.0.0/12".parse().unwrap(), "192.168.1.5/32".parse().unwrap()];
        assert_eq!(super::no_proxy(".corp, 10.0.0.0/8", &wanted).as_deref(), Some(".corp,10.0.0.0/8,192.168.1.5/32"));
        assert_eq!(super::no_proxy("10.0.0.0/8,192.168.1.5", &wanted), None);
        assert_eq!(super::no_proxy("*", &wanted), None);
    }
}
