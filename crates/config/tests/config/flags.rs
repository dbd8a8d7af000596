//! Flags over a file.

use kadm_config::{Input, Kind, Override, Strictness};

use crate::support::*;

fn one(text: &str) -> Override {
    Override::One(text.into())
}

#[test]
fn a_flag_wins_over_the_file_and_leaves_its_neighbours() {
    for version in ["v1beta3", "v1beta4"] {
        let body = "nodeRegistration: {name: wrong_name, taints: []}\nlocalAPIEndpoint: {bindPort: 1}\n\
                    skipPhases: [a]\nbootstrapTokens: [{description: first}, {description: second}]";
        let mut input = parse(&document(version, Kind::Init, body));
        input.set(Kind::Init, "nodeRegistration.name", "node-name", one("From-Flag"));
        input.set(Kind::Init, "localAPIEndpoint.bindPort", "apiserver-bind-port", one("8443"));
        input.set(Kind::Init, "skipPhases", "skip-phases", Override::List(Vec::new()));
        input.set(Kind::Init, "bootstrapTokens.0.token", "token", one(TOKEN));
        input.set(Kind::Init, "dryRun", "dry-run", one("true"));
        let init = input.load(&Kind::FOR_INIT, Strictness::Refuse).unwrap().init;
        assert_eq!(init.node_registration.name.unwrap().as_str(), "from-flag");
        assert_eq!(init.node_registration.taints, Some(Vec::new()));
        assert_eq!((init.local_api_endpoint.bind_port.get(), init.skip_phases.len()), (8443, 0));
        assert_eq!(init.bootstrap_tokens[0].token.as_ref().unwrap().expose(), TOKEN);
        assert_eq!(init.bootstrap_tokens[0].description.as_deref(), Some("first"));
        assert_eq!((init.bootstrap_tokens.len(), init.dry_run), (2, Some(true)));
    }
}

#[test]
fn a_map_flag_adds_to_the_files_map() {
    let mut input = parse(&cluster("featureGates: {PublicKeysECDSA: true, NodeLocalCRISocket: true}"));
    let gates = Override::Map(vec![("NodeLocalCRISocket".into(), "false".into())]);
    input.set(Kind::Cluster, "featureGates", "feature-gates", gates);
    let gates = input.load(&Kind::FOR_INIT, Strictness::Refuse).unwrap().cluster.feature_gates;
    assert_eq!(gates, [("NodeLocalCRISocket".into(), false), ("PublicKeysECDSA".into(), true)].into());
}

#[test]
fn arguments_from_a_flag_suit_any_file() {
    let old = parse(&document("v1beta3", Kind::Cluster, "scheduler: {extraArgs: {v: 1}}"));
    for mut input in [Input::default(), old, parse(&cluster("scheduler: {extraArgs: [{name: v, value: 1}]}"))] {
        let arguments = Override::Map(vec![("v".into(), "4".into())]);
        input.set(Kind::Cluster, "scheduler.extraArgs", "scheduler-extra-args", arguments);
        let scheduler = input.load(&Kind::FOR_INIT, Strictness::Refuse).unwrap().cluster.scheduler;
        assert_eq!(scheduler.extra_args.over(Vec::new()), ["--v=4"]);
    }
}

#[test]
fn a_wrong_flag_is_named_with_the_files_faults() {
    let mut input = parse(&init("localAPIEndpoint: {bindPort: 70000}"));
    input.set(Kind::Init, "certificateKey", "certificate-key", one("myphrase"));
    let message = input.load(&Kind::FOR_INIT, Strictness::Warn).unwrap_err().to_string();
    let lines: Vec<_> = message.lines().collect();
    assert_eq!(lines[0], "kubeadm.yaml:3: localAPIEndpoint.bindPort: \"70000\" must be a whole number from 1 to 65535");
    assert!(lines[1].starts_with("--certificate-key: a certificate key is 64 hexadecimal digits"), "{message}");
    assert!(!message.contains("myphrase"), "{message}");
}
