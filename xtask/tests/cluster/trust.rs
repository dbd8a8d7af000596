//! What a worker, a former user or a deleted token must not get.

use std::time::Duration;

use anyhow::Result;
use xtask::{eventually, lab};

use crate::support::*;

const IMPOSTOR: &str = "apiVersion: v1
kind: Pod
metadata:
  name: impostor
  namespace: kube-system
  labels: {k8s-app: self-hosted-kube-scheduler, component: kube-scheduler, tier: control-plane}
spec:
  hostNetwork: true
  containers: [{name: kube-scheduler, image: 'lab.test/busybox:1', command: [sleep, '9999']}]
";

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_new_control_plane_node_takes_no_workers_pod_and_a_deleted_token_stays_gone() -> Result<()> {
    let lab = lab!()?;
    let [cp1, cp2, w1] = lab.add_nodes(["cp1", "cp2", "w1"])?;
    let token = cp1.ok(&format!("{INIT} -o json | jq -r 'select(.event == \"result\").join.token'"))?;
    join(&cp1, &w1)?;
    w1.write("/etc/kubernetes/manifests/impostor.yaml", IMPOSTOR)?;
    eventually("its mirror pod", MINUTE, || system(&cp1, "wait --for=condition=Ready pod/impostor-w1"))?;
    system(&cp1, &format!("rollout restart {SCHEDULER}"))?;
    rolled_out(&cp1, SCHEDULER)?;
    join_control_plane(&cp1, &[&cp2])?;
    cp2.ok("not grep -r busybox /var/lib/kadm/known-good /etc/kubernetes/manifests; pgrep -x kube-scheduler")?;

    let (id, secret) = token.split_at(6);
    cp1.ok(&format!(
        "not grep -rIF {secret} /var/lib/kadm; kadm token delete {id}
         kadm init phase bootstrap-token; kadm phase discovery; {INIT}; kadm token list | not grep {id}"
    ))
    .map(drop)
}

/// An issuer on the control-plane node's loopback, which serves the key that it signs with. The script leaves a token
/// in `jwt`.
const ISSUER: &str = r#"mkdir -p issuer/.well-known /srv/api; cd issuer
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=issuer -addext subjectAltName=IP:127.0.0.1 -keyout key -out crt
    url() { basenc --base64url -w0 | tr -d =; }
    modulus=$(openssl rsa -in key -noout -modulus | cut -d= -f2 | basenc --base16 -d | url)
    echo '{"issuer": "https://127.0.0.1:8443", "jwks_uri": "https://127.0.0.1:8443/keys"}' >.well-known/openid-configuration
    jq -n --arg n "$modulus" '{keys: [{kty: "RSA", alg: "RS256", use: "sig", e: "AQAB", $n}]}' >keys
    signed=$(printf '{"alg":"RS256"}' | url).$(printf '{"iss":"https://127.0.0.1:8443","aud":"lab","sub":"me","exp":4000000000}' | url)
    echo "$signed.$(printf %s "$signed" | openssl dgst -sha256 -sign key | url)" >../jwt
    systemd-run --same-dir openssl s_server -quiet -WWW -accept 127.0.0.1:8443 -cert crt -key key
    jq -n --rawfile ca crt '{apiVersion: "apiserver.config.k8s.io/v1beta1", kind: "AuthenticationConfiguration", jwt: [{
        issuer: {url: "https://127.0.0.1:8443", audiences: ["lab"], certificateAuthority: $ca},
        claimMappings: {username: {claim: "sub", prefix: "lab:"}}}]}' >/srv/api/authentication.yaml"#;

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_standby_does_not_bring_back_an_issuer_that_was_removed() -> Result<()> {
    let lab = lab!()?;
    let cp = lab.add_node("cp1")?;
    cp.ok(ISSUER)?;
    let fields = "apiServer:
  extraArgs: [{name: authentication-config, value: /srv/api/authentication.yaml}]
  extraVolumes: [{name: api, hostPath: /srv/api, mountPath: /srv/api}]";
    configure(&lab, &cp, fields)?;
    cp.ok(INIT)?;
    settled(&cp)?;
    let ask = "curl -sk --max-time 5 -o /dev/null -w '%{http_code}\\n' -H \"Authorization: Bearer $(cat jwt)\" https://10.77.0.11:6443/api";
    prints(&cp, ask, "200")?;
    cp.ok("jq '.jwt = []' /srv/api/authentication.yaml >/srv/api/new; mv /srv/api/new /srv/api/authentication.yaml")?;
    prints(&cp, ask, "401")?;
    eventually("the copies to follow", MINUTE, || cp.ok("not grep -r 127.0.0.1:8443 /var/lib/kadm/known-good"))?;

    let asker =
        cp.spawn(&format!("for _ in $(seq 600); do {ask} >>codes; sleep 0.2; if [ -e done ]; then break; fi; done"))?;
    system(&cp, &format!("rollout restart {API_SERVER}"))?;
    served_by(&cp, ["standby", "primary", "primary"])?;
    rolled_out(&cp, API_SERVER)?;
    std::thread::sleep(Duration::from_secs(2));
    cp.ok("touch done")?;
    asker.succeed()?;
    assert_eq!(cp.ok("sort -u codes")?, "401");
    settled(&cp)
}
