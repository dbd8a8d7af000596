//! Tokens, keys, pins and join strings, and the rule that no message repeats a secret.

use kadm_config::{CertificateKey, Endpoint, JoinRole, JoinString, Pin, Token};

use crate::support::*;

fn join_string() -> JoinString {
    JoinString {
        endpoints: vec!["[2001:db8::1]:6443".parse().unwrap()],
        token: TOKEN.parse().unwrap(),
        pins: vec![Pin([7; 32])],
        role: JoinRole::ControlPlane(SECRET.repeat(4).parse().unwrap()),
        expires: None,
        discovery_port: None,
        discovery_token: None,
    }
}

#[test]
fn space_round_a_pasted_secret_is_dropped() {
    for space in [" ", "\\t", "\\r\\n", "\u{a0}"] {
        let key = SECRET.repeat(4);
        let body = format!("bootstrapTokens: [{{token: \"{space}{TOKEN}{space}\"}}]\ncertificateKey: \"{key}{space}\"");
        let init = load(init(&body)).unwrap().init;
        assert_eq!(init.bootstrap_tokens[0].token.as_ref().unwrap().expose(), TOKEN);
        assert_eq!(init.certificate_key.unwrap().expose(), key);
    }
}

#[test]
fn a_malformed_token_or_key_is_refused_without_being_repeated() {
    for wrong in
        [&TOKEN[1..], &TOKEN[..22], &TOKEN.replace('.', ":"), &TOKEN.to_uppercase(), &SECRET.repeat(3), "myphrase"]
    {
        for (body, field, remedy) in [
            (format!("bootstrapTokens: [{{token: '{wrong}'}}]"), "bootstrapTokens[0].token", "kadm token generate"),
            (format!("certificateKey: '{wrong}'"), "certificateKey", "kadm certs certificate-key"),
        ] {
            let problem = only(load(init(&body)).unwrap_err().0);
            assert_problem(&problem, 3, field, &[remedy]);
            assert!(!problem.message.contains(&wrong[wrong.len() - 8..]), "{problem}");
        }
    }
}

#[test]
fn a_pin_is_needed_and_must_be_whole() {
    let with =
        |rest: &str| join(&format!("discovery: {{bootstrapToken: {{token: {TOKEN}, apiServerEndpoint: a, {rest}}}}}"));
    for wrong in ["07".repeat(32), format!("sha256:{}", "07".repeat(31)), format!("md5:{}", "07".repeat(32))] {
        let text = with(&format!("caCertHashes: ['{wrong}']"));
        assert_refused(&text, 3, "discovery.bootstrapToken.caCertHashes[0]", &["`sha256:`", "64"]);
    }
    assert_refused(&with(""), 3, "discovery.bootstrapToken.caCertHashes", &["--discovery-token-ca-cert-hash"]);
    let discovery = load(with("unsafeSkipCAVerification: true")).unwrap().join.discovery;
    assert_eq!(discovery.bootstrap_token.unwrap().ca_cert_hashes, []);
}

#[test]
fn a_secret_in_the_wrong_place_reaches_no_message() {
    let join_string = join_string().expose();
    for (secret, telltale) in [
        (TOKEN, SECRET),
        (&format!("x\\n{TOKEN}"), SECRET),
        (&SECRET.repeat(4), SECRET),
        (&join_string, &join_string[20..50]),
        ("https://me:hunter2@lb.test", "hunter2"),
    ] {
        for body in [
            "controlPlaneEndpoint: \"@ !\"",
            "imageRepository: \"@ !\"",
            "kubernetesVersion: \"@\"",
            "certificatesDir: \"@\"",
            "dns: {disabled: \"@\"}",
            "etcd: {external: {endpoints: [\"@\"]}}",
            "featureGates: {\"@\": true}",
            "\"@\": 1",
            "\"@\": 1\n\"@\": 2",
            "clusterName: \"@\" and more",
        ] {
            let problems = load(cluster(&body.replace('@', secret))).unwrap_err();
            assert!(!format!("{problems} {problems:?}").contains(telltale), "{problems}");
        }
    }
    assert!(!Endpoint::from_url("https://me:hunter2@lb.test").unwrap_err().0.contains("hunter2"));
}

#[test]
fn debug_output_hides_secrets() {
    let (token, key): (Token, CertificateKey) = (TOKEN.parse().unwrap(), SECRET.repeat(4).parse().unwrap());
    assert_eq!(format!("{token:?} {key:?}"), "abcdef.<hidden> <hidden>");
    assert!(!format!("{:?}", join_string()).contains(SECRET));
}

#[test]
fn a_join_string_survives_wrapping_and_is_told_from_a_token() {
    let text = join_string().expose();
    let wrapped = format!(" {}\r\n  {}\n", &text[..80], &text[80..]);
    assert_eq!(wrapped.parse(), Ok(join_string()));
    assert!(JoinString::is_meant(&wrapped) && JoinString::is_meant(&text[..30]));
    assert!(!JoinString::is_meant("kadm12.0123456789abcdef"));
}

#[test]
fn a_join_string_from_a_newer_kadm_says_so() {
    let error = join_string().expose().replacen("kadm1", "kadm2", 1).parse::<JoinString>().unwrap_err();
    assert!(error.0.contains("upgrade kadm"), "{error}");
}

#[test]
fn a_difference_hides_the_values_of_secret_variables() {
    let difference = "   - name: API_KEY\n-    value: hush\n+    value: |\n+      hush\n+      - hush\n   - name: HTTP_PROXY\n     \
                      value: u:hush/1@proxy\n   - name: authorization-mode\n     value: Node\n";
    let shown = kadm_config::redact_difference(difference);
    assert!(!shown.contains("hush") && shown.contains("@proxy") && shown.ends_with("value: Node\n"), "{shown}");
}
