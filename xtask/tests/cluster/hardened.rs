//! The hardened profile, each part by its effect, and a cluster's life under it.

use anyhow::{Result, ensure};
use xtask::{Node, Version, eventually, lab};

use crate::support::*;

const SECRET: &str = "only-in-the-clear-through-the-api";

pub fn check_effects(cp: &Node, worker: &Node) -> Result<()> {
    cp.ok(&format!("kubectl create secret generic probe --from-literal=it={SECRET}; kubectl create configmap probe --from-literal=it=plain-probe"))?;
    cp.ok(&format!("grep -rqa plain-probe /var/lib/etcd/member; not grep -rqa -e {SECRET} -e $(printf {SECRET} | base64) /var/lib/etcd /var/log/kubernetes"))?;
    cp.ok("grep '\"verb\":\"create\"' /var/log/kubernetes/audit/audit.log | grep '\"resource\":\"secrets\",\"namespace\":\"default\",\"name\":\"probe\"'")?;

    cp.ok("for part in certificate key; do kubectl config view --raw -o jsonpath={..client-$part-data} | base64 -d; done >admin.pem")?;
    let code = |arguments: String| cp.ok(&format!("curl -sk -o /dev/null -w '%{{http_code}}' {arguments}"));
    for port in [6443, 10257, 10259, 10250] {
        let found = code(format!("--cert admin.pem https://127.0.0.1:{port}/debug/pprof/heap"))?;
        ensure!(["404", "405"].contains(&found.as_str()), "port {port} answers {found}");
    }
    for (path, wanted) in [
        ("readyz", "200"),
        ("api/v1/namespaces/kube-public/configmaps/cluster-info", "200"),
        ("version", "401"),
        ("api", "401"),
    ] {
        assert_eq!(code(format!("https://127.0.0.1:6443/{path}"))?, wanted, "{path}");
    }

    let run = "run plain --image=lab.test/busybox:1 --dry-run=server";
    cp.ok(&format!(
        "not kubectl {run} 2>said; grep 'violates PodSecurity \"restricted' said; kubectl -n kube-system {run}"
    ))?;

    let logs = format!("kubectl get --raw /api/v1/nodes/{}/proxy/healthz", worker.name());
    eventually("the API server to trust the kubelet", MINUTE, || cp.ok(&logs))?;
    worker.ok("sed -i.kept /serverTLSBootstrap/d /var/lib/kubelet/config.yaml; systemctl restart kubelet")?;
    eventually("a self-signed kubelet to be refused", MINUTE, || {
        cp.ok(&format!("{{ {logs} || true; }} 2>&1 | grep x509"))
    })?;
    worker.ok(
        "mv /var/lib/kubelet/config.yaml{.kept,}; rm /var/lib/kubelet/pki/kubelet.{crt,key}; systemctl restart kubelet",
    )?;
    check_modes(&[cp, worker])
}

fn check_modes(nodes: &[&Node]) -> Result<()> {
    for node in nodes {
        assert_eq!(
            node.ok("find /etc/kubernetes /etc/cni/net.d /var/lib/kubelet/*.{yaml,env} -type f -perm /077")?,
            ""
        );
    }
    Ok(())
}

fn reads_the_secret(cp: &Node) -> Result<()> {
    prints(cp, "kubectl get secret probe -o jsonpath={.data.it} | base64 -d", SECRET)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn the_encryption_key_alone_opens_a_secret_from_etcd() -> Result<()> {
    const KEY: &str = "/etc/kubernetes/kadm/encryption.yaml";
    const ENTRY: &str = "/registry/secrets/default/probe";
    let lab = lab!()?;
    let [owner, other] = lab.add_nodes(["cp1", "cp2"])?;
    for node in [&owner, &other] {
        node.ok(&format!("{STATIC_INIT} --profile hardened"))?;
    }
    owner.ok(&format!("kubectl create secret generic probe --from-literal=it={SECRET}"))?;
    let sealed = owner.ok(&format!("{ETCDCTL} get {ENTRY} -w json | jq -r '.kvs[0].value'"))?;

    // Its own Secrets would not open with the other key.
    other.ok(&format!("kubectl delete secrets -A --all; echo {sealed} | base64 -d | {ETCDCTL} put {ENTRY}"))?;
    let refusal = other.sh("kubectl get secret probe")?;
    ensure!(refusal.stderr.contains("Internal"), "{refusal}");

    other.write(KEY, owner.read_bytes(KEY)?)?;
    other.ok("kill -9 $(pgrep -x kube-apiserver)")?;
    reads_the_secret(&other)
}

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn joins_the_handover_an_upgrade_and_restores_work_under_it() -> Result<()> {
    let lab = lab!(Version::V1_33)?;
    let [cp1, cp2, cp3, w1] = lab.add_nodes(["cp1", "cp2", "cp3", "w1"])?;
    [&cp1, &cp2, &cp3, &w1].iter().try_for_each(|node| node.leave_pod_network_to_kadm())?;
    cp1.ok(&format!("{INIT} --profile hardened --pod-network builtin --discovery-service"))?;
    join(&cp1, &w1)?;
    check_effects(&cp1, &w1)?;
    ensure!(cp1.ok("kadm apply --config cluster.yaml --yes")?.contains("Nothing differs"));

    [&cp1, &cp2, &cp3, &w1].iter().try_for_each(|node| node.load_release(Version::V1_34))?;
    unnoticed("an upgrade", &cp1, &w1, || {
        cp1.ok("kadm upgrade apply v1.34.3 --yes").and_then(|_| w1.ok("kadm upgrade node")).map(drop)
    })?;
    check_modes(&[&cp1, &w1])?;

    cp1.ok(&format!("{}\nkubectl delete secret probe\n{}", recipe("Back up")?, recipe("Restore")?))?;
    reads_the_secret(&cp1)?;
    cp2.write("/root/backup.tar", cp1.read_bytes("/root/backup.tar")?)?;
    cp1.power_off()?;
    cp2.ok(recipe("Rebuild on a new machine")?)?;
    reads_the_secret(&cp2)?;

    join_control_plane(&cp2, &[&cp3])?;
    reads_the_secret(&cp3)?;
    cp3.ok("kubectl wait --for=condition=Ready node/cp2 node/cp3 --timeout=60s; kubectl delete node w1")?;
    schedules(&cp3)?;
    check_modes(&[&cp2, &cp3])
}
