//! Endpoints, addresses and ranges.

use kadm_config::{Endpoint, Facts, patch::Patches};

use crate::support::*;

fn ranges(pods: &str, services: &str) -> String {
    cluster(&format!("networking:\n  podSubnet: '{pods}'\n  serviceSubnet: '{services}'"))
}

#[test]
fn an_endpoint_takes_the_api_servers_port_and_brackets_ipv6() {
    for (endpoint, url) in [
        ("lb.test", "https://lb.test:8443"),
        (" lb.test:443 ", "https://lb.test:443"),
        ("192.0.2.1", "https://192.0.2.1:8443"),
        ("2001:db8::1", "https://[2001:db8::1]:8443"),
        ("[2001:db8::1]", "https://[2001:db8::1]:8443"),
        ("[2001:DB8:0::1]:443", "https://[2001:db8::1]:443"),
    ] {
        let documents =
            [init("localAPIEndpoint: {bindPort: 8443}"), cluster(&format!("controlPlaneEndpoint: '{endpoint}'"))];
        assert_eq!(control_plane(&documents.join("---\n")).cluster_endpoint().url(), url);
        assert_eq!(Endpoint::from_url(url).unwrap().url(), url);
    }
}

#[test]
fn a_wrong_endpoint_is_refused_with_its_remedy() {
    for (endpoint, word) in [
        ("https://lb.test:6443/", "\"lb.test:6443\""),
        ("lb.test:0", "1 to 65535"),
        ("lb.test:65536", "1 to 65535"),
        ("lb.test:", "1 to 65535"),
        ("192.0.2.256:6443", "not an IP address"),
        ("[2001:db8::zz]:6443", "not an IP address"),
    ] {
        assert_refused(&cluster(&format!("controlPlaneEndpoint: '{endpoint}'")), 3, "controlPlaneEndpoint", &[word]);
    }
}

#[test]
fn the_first_service_range_chooses_the_address_family() {
    for (services, url, dns) in [
        ("fd00:1::/112", "https://[2001:db8:f::10]:6443", "fd00:1::a"),
        ("fd00:1::/112,10.96.0.0/16", "https://[2001:db8:f::10]:6443", "fd00:1::a"),
        ("10.96.0.0/16, fd00:1::/112", "https://192.0.2.10:6443", "10.96.0.10"),
    ] {
        let control_plane = control_plane(&ranges("", services));
        assert_eq!(control_plane.local_endpoint().url(), url);
        assert_eq!(control_plane.cluster.kubelet.0["clusterDNS"][0], dns);
    }
}

#[test]
fn an_address_that_cannot_serve_is_refused() {
    for (address, word) in [
        ("127.0.0.1", "cannot reach"),
        ("169.254.0.9", "cannot reach"),
        ("2001:db8::1", "same family"),
        ("lb", "not an IP"),
    ] {
        let text = init(&format!("localAPIEndpoint: {{advertiseAddress: '{address}'}}"));
        assert_refused(&text, 3, "localAPIEndpoint.advertiseAddress", &[address, word]);
    }
    let no_route = Facts { addresses: Vec::new(), ..facts() };
    let problems = load(init("")).unwrap().control_plane(&no_route, Patches::default()).unwrap_err();
    assert!(only(problems.0).message.ends_with("give --apiserver-advertise-address"));
}

#[test]
fn the_kubelets_node_ip_is_advertised_unless_it_names_no_address() {
    for (node_ip, address) in [("192.0.2.77,2001:db8::7", "192.0.2.77"), ("0.0.0.0", "192.0.2.10"), ("", "192.0.2.10")]
    {
        let text = init(&format!("nodeRegistration: {{kubeletExtraArgs: [{{name: node-ip, value: '{node_ip}'}}]}}"));
        assert_eq!(control_plane(&text).api.ip().to_string(), address);
    }
}

#[test]
fn a_pod_range_must_suit_the_node_mask() {
    for (pods, flag, fitting) in [
        ("10.9.0.0/26", "node-cidr-mask-size", 28),
        ("12.0.0.0/7", "node-cidr-mask-size", 23),
        ("2001:db8::/80", "node-cidr-mask-size", 96),
        ("fd00::/32", "node-cidr-mask-size", 48),
        ("10.9.0.0/26,2001:db8::/56", "node-cidr-mask-size-ipv4", 26),
        ("10.9.0.0/16,2001:db8::/80", "node-cidr-mask-size-ipv6", 90),
    ] {
        let text = ranges(pods, "10.96.0.0/16");
        assert_refused(&text, 4, "networking.podSubnet", &[&format!("`{flag}`"), "controllerManager.extraArgs"]);
        for (name, value) in [(flag, fitting.to_string()), ("allocate-node-cidrs", "false".into())] {
            let repaired = format!("{text}controllerManager: {{extraArgs: [{{name: {name}, value: {value}}}]}}");
            assert_eq!(control_plane(&repaired).cluster.proxy.0["clusterCIDR"], pods);
        }
    }
}

#[test]
fn ranges_that_overlap_are_refused() {
    for (pods, services) in [
        ("10.96.0.0/16", "10.96.0.0/16"),
        ("10.0.0.0/8", "10.96.0.0/16"),
        ("10.100.0.0/16", "10.96.0.0/12"),
        ("10.244.0.0/16,fd00::/56", "10.96.0.0/16,fd00:0:0:1::/112"),
    ] {
        assert_refused(&ranges(pods, services), 4, "networking.podSubnet", &["overlaps the Service range", "choose"]);
    }
    assert_eq!(resolve(&ranges("10.97.0.0/16", "10.96.0.0/16")).unwrap().1, []);
}

#[test]
fn a_malformed_range_is_refused() {
    for (services, word) in [
        ("10.96.0.0", "like 10.244.0.0/16"),
        ("10.96.0.0/33", "not a range"),
        ("10.1.0.0/16,10.2.0.0/16", "one IPv4 range and one IPv6 range"),
        ("10.96.0.0/29", "at least 16 addresses"),
    ] {
        assert_refused(&ranges("", services), 5, "networking.serviceSubnet", &[word]);
    }
}

#[test]
fn a_node_address_inside_a_range_is_a_warning() {
    for (pods, services, word) in
        [("192.0.0.0/16", "", "pod range 192.0.0.0/16"), ("", "192.0.2.0/24", "Service range")]
    {
        let text = init("localAPIEndpoint: {advertiseAddress: 192.0.2.10}\n---") + &ranges(pods, services);
        assert_warned(&text, 3, "localAPIEndpoint.advertiseAddress", &["192.0.2.10", word]);
    }
}
