//! How faults are reported: all at once, each in its place, and no false ones.

use kadm_config::{At, Kind, Strictness};

use crate::support::*;

#[track_caller]
fn assert_faults(text: &str, expected: &[(usize, &str)]) {
    let problems = load(text).unwrap_err();
    let found: Vec<_> = problems.0.iter().map(|problem| (problem.at, problem.field.as_str())).collect();
    let expected: Vec<_> = expected.iter().map(|(line, field)| (At::Line(*line), *field)).collect();
    assert_eq!(found, expected, "{problems}");
}

#[test]
fn all_faults_of_all_documents_come_at_once_in_the_files_order() {
    let text = init("nodeRegistration:\n  name: a_b\n  imagePullPolicy: never\ntimeouts: {tlsBootstrap: 1d}\n---")
        + &cluster(
            "networking: {podSubnet: 10.96.0.0/16}\nclusterNam: a\ndns: {disabled: maybe}\ncertificatesDir: pki",
        );
    let expected = [
        (4, "nodeRegistration.name"),
        (5, "nodeRegistration.imagePullPolicy"),
        (6, "timeouts.tlsBootstrap"),
        (10, "networking.podSubnet"),
        (11, "clusterNam"),
        (12, "dns.disabled"),
        (13, "certificatesDir"),
    ];
    assert_faults(&text, &expected);
}

#[test]
fn a_wrong_item_does_not_move_the_faults_after_it() {
    let text = init("nodeRegistration:\n  kubeletExtraArgs:\n  - name: --v\n  - {name: node-labels, value: a}");
    assert_faults(
        &text,
        &[(5, "nodeRegistration.kubeletExtraArgs[0].name"), (6, "nodeRegistration.kubeletExtraArgs[1]")],
    );
}

#[test]
fn every_missing_field_is_named() {
    let fields = ["name", "hostPath", "mountPath"].map(|field| format!("scheduler.extraVolumes[0].{field}"));
    assert_faults(&cluster("scheduler: {extraVolumes: [{name: a_b}]}"), &fields.each_ref().map(|field| (3, &**field)));
    let fields =
        ["token", "apiServerEndpoint", "caCertHashes"].map(|field| format!("discovery.bootstrapToken.{field}"));
    assert_faults(&join("discovery:\n  bootstrapToken: {}"), &fields.each_ref().map(|field| (4, &**field)));
}

#[test]
fn a_refused_field_causes_no_second_fault() {
    let text = cluster("networking: {serviceSubnet: 172.16.0.0, podSubnet: 10.100.0.0/16}");
    assert_faults(&text, &[(3, "networking.serviceSubnet")]);
    let text =
        cluster("networking: {podSubnet: 10.9.0.0/26}\ncontrollerManager: {extraArgs: {node-cidr-mask-size: 28}}");
    assert_faults(&text, &[(4, "controllerManager.extraArgs")]);
    let text = cluster("etcd: {external: {endpoints: ['https://a:1'], certFile: a.crt, keyFile: /a.key}}");
    assert_faults(&text, &[(3, "etcd.external.certFile")]);
    assert_faults(&join(&format!("discovery: {{bootstrapToken: {TOKEN}}}")), &[(3, "discovery.bootstrapToken")]);
}

#[test]
fn a_misspelt_word_gets_a_suggestion() {
    for (text, field, meant) in [
        (cluster("etcd: {localEtcd: {}}"), "etcd.localEtcd", "local"),
        (cluster("etcd: {externalEtcd: {}}"), "etcd.externalEtcd", "external"),
        (cluster("apiserver: {}"), "apiserver", "apiServer"),
        (cluster("apiServer: {certSans: []}"), "apiServer.certSans", "certSANs"),
        (cluster("encryptionAlgorithm: rsa-4096"), "encryptionAlgorithm", "RSA-4096"),
        (cluster("featureGates: {PublicKeysEcdsa: true}"), "featureGates.PublicKeysEcdsa", "PublicKeysECDSA"),
    ] {
        assert_refused(&text, 3, field, &[&format!("Did you mean `{meant}`?")]);
    }
    assert_refused(&init("").replace("Configuration", "Config"), 2, "kind", &["Did you mean `InitConfiguration`?"]);
}

#[test]
fn an_unknown_field_is_a_warning_unless_the_check_is_strict() {
    let text = document("v1beta3", Kind::Cluster, "metadata: {name: config}\nencryptionAlgorithm: ECDSA-P256");
    let documents = parse(&text).load(&Kind::FOR_INIT, Strictness::Warn).unwrap();
    assert_eq!(documents.cluster, Default::default());
    assert_problem(&documents.warnings[0], 3, "metadata", &["unknown field"]);
    assert_problem(&documents.warnings[1], 4, "encryptionAlgorithm", &["only kubeadm.k8s.io/v1beta4"]);
    assert_eq!(load(&text).unwrap_err().0, documents.warnings);
}

#[test]
fn a_kind_that_the_command_does_not_use_is_ignored() {
    let text = init("---") + &join("nodeRegistration: {name: a_b}\n---") + &document("v1beta1", Kind::Reset, "");
    let documents = parse(&text).load(&Kind::FOR_INIT, Strictness::Refuse).unwrap();
    assert_eq!((documents.has(Kind::Init), documents.has(Kind::Join)), (true, false));
}

#[test]
fn a_document_that_cannot_be_classified_is_refused() {
    assert_refused(&document("v1beta2", Kind::Init, ""), 1, "apiVersion", &["v1beta2", "use kubeadm.k8s.io/v1beta4"]);
    assert_refused("# A comment.\nnodes: []", 2, "", &["`apiVersion` and `kind`"]);
    assert_refused(&(init("---") + &init("")), 5, "kind", &["a second InitConfiguration"]);
}

#[test]
fn settings_that_exclude_each_other_are_refused() {
    let text = cluster("etcd: {local: {}, external: {endpoints: ['https://a:1']}}");
    assert_refused(&text, 3, "etcd", &["remove one"]);
    let text = init("bootstrapTokens: [{ttl: 1h, expires: '2030-01-31T12:00:00Z'}]");
    assert_refused(&text, 3, "bootstrapTokens[0]", &["remove one"]);
    let text = join("discovery: {bootstrapToken: {}, file: {kubeConfigPath: /a}}");
    assert_refused(&text, 3, "discovery", &["remove one"]);
}
