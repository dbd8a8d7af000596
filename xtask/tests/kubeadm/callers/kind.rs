//! kind gives every command one v1beta3 file with all five documents.

use anyhow::Result;
use xtask::{Node, lab};

use crate::support::{self, field, soon};

#[test]
fn its_calls_make_a_dual_stack_cluster() -> Result<()> {
    let lab = lab!()?;
    let (cp, worker) = (support::node(&lab, "cp1")?, support::node(&lab, "w1")?);
    [&cp, &worker].into_iter().try_for_each(prepare)?;
    let images = cp.ok("kubeadm config images list --config kind.yaml")?;
    assert_eq!(images.lines().filter(|line| line.starts_with("registry.k8s.io/")).count(), 7, "{images}");
    assert_eq!(images.lines().count(), 7);

    let printed = cp.ok("kubeadm init --config=kind.yaml --skip-token-print --v=6 2>&1")?;
    assert!(!printed.contains("0123456789abcdef"));
    worker.ok("kubeadm join --config kind.yaml --v=6")?;
    cp.ok("kubectl wait --for=condition=Ready node/cp1 node/w1 --timeout=60s")?;
    assert_eq!(cp.ok("kubeadm token list -o jsonpath={.expires}")?, "2099-01-01T00:00:00Z");
    assert_eq!(cp.ok("kubectl get deployments -A -o name")?, "", "skipPhases names CoreDNS");

    assert_eq!(field(&cp, "node w1", ".status.addresses[*].address")?, "10.77.0.21 fd00:77::21 w1");
    let ranges = soon(&cp, "kubectl get node w1 -o jsonpath='{.spec.podCIDRs[*]}' | grep .")?;
    assert!(ranges.starts_with("10.244.") && ranges.contains(" fd00:244:"), "{ranges}");
    soon(&cp, "kubectl apply -f inputs/clusters/dual-stack-service.yaml")?;
    for address in ["10.96.0.80", "[fd00:96::80]"] {
        assert_eq!(soon(&cp, &format!("curl -gsSf -m 2 http://{address}/hostname"))?, "w1");
    }

    cp.ok("rm /etc/kubernetes/pki/apiserver.{crt,key}; kubeadm init phase certs apiserver --config kind.yaml")?;
    cp.ok("cd /etc/kubernetes/pki; openssl verify -CAfile ca.crt -verify_hostname localhost apiserver.crt")?;

    // kind copies the shared keys to the next control-plane node, which must then sign with them.
    let next = support::node(&lab, "cp2")?;
    prepare(&next)?;
    for name in [
        "ca.crt",
        "ca.key",
        "front-proxy-ca.crt",
        "front-proxy-ca.key",
        "sa.pub",
        "sa.key",
        "etcd/ca.crt",
        "etcd/ca.key",
    ] {
        let path = format!("/etc/kubernetes/pki/{name}");
        next.write(&path, cp.read(&path)?)?;
    }
    next.write("/root/first-ca.crt", cp.read("/etc/kubernetes/pki/ca.crt")?)?;
    next.ok("kubeadm init phase certs all --config kind.yaml")?;
    next.ok("openssl verify -CAfile first-ca.crt -verify_ip 10.77.0.12 /etc/kubernetes/pki/apiserver.crt").map(drop)
}

/// Gives the node an IPv6 address, and its own copy of the one file that kind writes for every node.
fn prepare(node: &Node) -> Result<()> {
    let host = node.address().octets()[3];
    node.ok(&format!(
        "ip address add fd00:77::{host}/64 dev eth0 nodad; ip route add fd00:96::/112 dev eth0
        echo 1 | tee /proc/sys/net/ipv6/conf/{{all,default}}/forwarding
        sed s/HOST/{host}/g inputs/clusters/kind.yaml >kind.yaml"
    ))
    .map(drop)
}
