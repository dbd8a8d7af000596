//! Node names, DNS names and labels.

use kadm_config::{Kind, patch::Patches};

use crate::support::*;

fn kubelet_argument(name: &str, value: &str) -> String {
    init(&format!("nodeRegistration:\n  kubeletExtraArgs:\n  - {{name: {name}, value: '{value}'}}"))
}

#[test]
fn a_node_name_is_lower_cased_wherever_it_comes_from() {
    let mut facts = facts();
    facts.surroundings.host_name = "Node-A".into();
    let (from_host, _) = load(init("")).unwrap().control_plane(&facts, Patches::default()).unwrap();
    let given = [init("nodeRegistration: {name: NODE-a}"), kubelet_argument("hostname-override", "Node-A")];
    for control_plane in given.iter().map(|text| control_plane(text)).chain([from_host]) {
        assert_eq!(control_plane.node.name.as_str(), "node-a");
    }
}

#[test]
fn dns_names_are_lower_cased() {
    let control_plane = control_plane(&cluster(
        "controlPlaneEndpoint: API.Example.Test:443\nnetworking: {dnsDomain: Cluster.Local}\n\
         apiServer: {certSANs: [LB.Example.Test, '*.Apps.Test']}\netcd: {local: {peerCertSANs: [Etcd-A]}}",
    ));
    assert_eq!(control_plane.cluster_endpoint().url(), "https://api.example.test:443");
    assert_eq!(control_plane.cluster.kubelet.0["clusterDomain"], "cluster.local");
    let sans = control_plane
        .cluster
        .config
        .api_server
        .cert_sans
        .iter()
        .chain(&control_plane.cluster.local_etcd().unwrap().peer_cert_sans);
    assert_eq!(sans.map(ToString::to_string).collect::<Vec<_>>(), ["lb.example.test", "*.apps.test", "etcd-a"]);
}

#[test]
fn a_wrong_character_is_named() {
    for wrong in ['_', ',', ' ', '/', '$', 'é', '\u{200b}'] {
        let (name, named) = (format!("cp{wrong}1"), format!("{wrong:?}"));
        let words = [named.as_str(), "takes only letters"];
        assert_refused(&init(&format!("nodeRegistration: {{name: '{name}'}}")), 3, "nodeRegistration.name", &words);
        assert_refused(
            &kubelet_argument("hostname-override", &name),
            5,
            "nodeRegistration.kubeletExtraArgs[0]",
            &words,
        );
        assert_refused(
            &cluster(&format!("apiServer: {{certSANs: [a, '{name}']}}")),
            3,
            "apiServer.certSANs[1]",
            &words,
        );
        assert_refused(&cluster(&format!("controlPlaneEndpoint: '{name}:6443'")), 3, "controlPlaneEndpoint", &words);
    }
    assert_refused(&cluster("apiServer:\n  certSANs:\n  - node1,"), 5, "apiServer.certSANs[0]", &["\"node1,\"", "','"]);
}

#[test]
fn a_host_name_that_cannot_be_a_node_name_points_to_the_flag() {
    let mut facts = facts();
    facts.surroundings.host_name = "cp_1".into();
    let problem = load(init("")).unwrap().node(Kind::Init, &facts, Patches::default()).unwrap_err();
    assert!(problem.message.contains("'_'") && problem.message.ends_with("give --node-name"), "{problem}");
}

#[test]
fn an_empty_san_is_refused() {
    for empty in ["''", "null", "' '", ""] {
        let text = cluster(&format!("apiServer:\n  certSANs:\n  - a\n  - {empty}\n  - b"));
        assert_refused(&text, 6, "apiServer.certSANs[1]", &["empty"]);
    }
}

#[test]
fn labels_are_checked_as_the_kubelet_will() {
    for (labels, word) in [
        ("a/b=c/d", "'/'"),
        ("ok=1,a/b/c=d", "'/'"),
        ("a=b c", "' '"),
        ("a=-b", "start and end"),
        ("a", "`=`"),
        ("Example.Test/a=b", "\"example.test/a\""),
    ] {
        assert_refused(&kubelet_argument("node-labels", labels), 5, "nodeRegistration.kubeletExtraArgs[0]", &[word]);
    }
    let labels = "example.test/Role=A_b.c, empty=";
    let registration = control_plane(&kubelet_argument("node-labels", labels)).node.registration;
    assert_eq!(registration.kubelet_extra_args.get("node-labels"), Some(labels));
}
