//! Versions, taints, images and other settings whose spelling varies.

use kadm_config::{
    CgroupDriver, GoDuration, Kind, Version,
    documents::{BootstrapToken, Taint},
    example, migrate, yaml,
};
use serde_json::json;

use crate::support::*;

#[test]
fn a_version_is_taken_with_or_without_its_v() {
    for (given, meant) in [
        ("1.33.2", "v1.33.2"),
        ("v1.33.2", "v1.33.2"),
        ("' v1.33.2 '", "v1.33.2"),
        ("1.35.0-rc.1+abc", "v1.35.0-rc.1+abc"),
        ("stable", "v1.34.3"),
        ("stable-1.34", "v1.34.3"),
        ("''", "v1.34.3"),
    ] {
        assert_eq!(control_plane(&cluster(&format!("kubernetesVersion: {given}"))).cluster.version.to_string(), meant);
    }
}

#[test]
fn a_version_that_kadm_cannot_use_is_explained() {
    for (given, word) in [("1.30", "\"1.30\""), ("v1.31.9", "1.32 and later"), ("stable-1.33", "like v1.33.0")] {
        assert_refused(&cluster(&format!("kubernetesVersion: {given}")), 3, "kubernetesVersion", &[word]);
    }
    assert_warned(&cluster("kubernetesVersion: v1.99.0"), 3, "kubernetesVersion", &["newer than this kadm knows"]);
}

#[test]
fn empty_taints_differ_from_no_taints() {
    let taints = |value: &str| control_plane(&init(&format!("nodeRegistration:\n  taints: {value}"))).taints();
    assert_eq!(taints("[]"), []);
    for unset in ["null", "~", ""] {
        assert_eq!(taints(unset), [Taint::control_plane()]);
    }
    for value in ["", "value: ''", "value: null"] {
        let given = taints(&format!("[{{key: a.test/b, effect: NoExecute, {value}}}]"));
        assert_eq!(json!(given), json!([{"key": "a.test/b", "effect": "NoExecute"}]));
    }
    assert_refused(
        &init("nodeRegistration: {taints: [{key: a}]}"),
        3,
        "nodeRegistration.taints[0].effect",
        &["required"],
    );
}

#[test]
fn a_mirror_may_have_a_port_and_a_path_but_no_scheme() {
    for mirror in ["mirror.test", "mirror.test:5000/k8s", "[2001:db8::1]:5000/a/b"] {
        for ending in ["", "/"] {
            let config = load(cluster(&format!("imageRepository: '{mirror}{ending}'"))).unwrap().cluster;
            assert_eq!(config.image_repository.as_str(), mirror);
        }
    }
    assert_refused(
        &cluster("imageRepository: https://mirror.test/k8s"),
        3,
        "imageRepository",
        &["write \"mirror.test/k8s\""],
    );
}

#[test]
fn durations_are_gos() {
    for (given, written) in [("0", "0s"), ("90s", "1m30s"), ("1.5h", "1h30m0s"), (".5s", "0.5s"), ("1m1h", "1h1m0s")] {
        assert_eq!(given.parse::<GoDuration>().unwrap().to_string(), written);
    }
    for (given, word) in
        [("365d", "no unit for days"), ("30", "like 90s"), ("-1h", "like 90s"), ("9999999h", "292 years")]
    {
        let text = cluster(&format!("certificateValidityPeriod: {given}"));
        assert_refused(&text, 3, "certificateValidityPeriod", &[given, word]);
    }
}

#[test]
fn empty_usages_and_groups_mean_the_defaults() {
    let tokens = load(init("bootstrapTokens: [{usages: [], groups: []}]")).unwrap().init.bootstrap_tokens;
    assert_eq!(tokens, [BootstrapToken::default()]);
}

#[test]
fn the_kubelets_fields_pass_through_over_the_defaults() {
    let kubelet = |body: &str| format!("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n{body}");
    let config =
        control_plane(&kubelet("metadata: {}\ncgroupDriver:\nfuture: [1]\nauthentication: {webhook: {enabled: no}}"))
            .cluster
            .kubelet;
    assert_eq!((config.cgroup_driver(), config.0.get("metadata")), (Some(CgroupDriver::Systemd), None));
    assert_eq!(config.0["future"], json!([1]));
    assert_eq!(config.0["authentication"]["webhook"]["enabled"], false);
    assert_eq!(config.0["authentication"]["x509"]["clientCAFile"], "/etc/kubernetes/pki/ca.crt");
    assert_refused(&kubelet("cgroupDriver: Systemd"), 3, "cgroupDriver", &["systemd or cgroupfs"]);
}

#[test]
fn migrating_moves_v1beta3s_timeouts() {
    let text = document("v1beta3", Kind::Cluster, "apiServer: {timeoutForControlPlane: 9m}\n---")
        + &document("v1beta3", Kind::Join, "discovery: {timeout: 7m, file: {kubeConfigPath: /a}}");
    let documents = load(yaml::write_all(&migrate(&load(text).unwrap()))).unwrap();
    assert_eq!(documents.init.timeouts.control_plane, GoDuration::minutes(9));
    assert_eq!(documents.join.timeouts.discovery, Some(GoDuration::minutes(7)));
}

#[test]
fn every_example_passes_the_strict_check() {
    for kind in Kind::ALL {
        let example = example(kind, &Version::new(34, 3));
        assert_eq!(migrate(&load(yaml::write(&example)).unwrap()), [example]);
    }
}
