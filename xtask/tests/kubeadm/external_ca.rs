//! A cluster whose CAs' keys never reach kadm.

use anyhow::Result;
use xtask::lab;

use crate::support::{self, arguments, soon};

#[test]
fn a_cluster_runs_on_certificates_that_openssl_signed() -> Result<()> {
    let lab = lab!()?;
    let cp = support::node(&lab, "cp1")?;
    cp.ok("sed -i '1i encryptionAlgorithm: ECDSA-P256' cluster.yaml; bash -e inputs/clusters/external-ca.sh")?;
    let checksums = "cd /etc/kubernetes; sha256sum admin.conf scheduler.conf $(find pki -name '*.crt' | sort)";
    let signed = cp.ok(checksums)?;

    cp.ok("kubeadm init --config cluster.yaml")?;
    cp.ok("kubectl wait --for=condition=Ready node/cp1 --timeout=60s")?;
    assert_eq!(cp.ok(checksums)?, signed);
    assert_eq!(cp.ok("find /etc/kubernetes -name '*ca.key'")?, "");
    assert!(arguments(&cp, "kube-controller-manager")?.contains(&"--cluster-signing-key-file=".into()));
    // The logs come through the kubelet, which has to accept the API server's certificate.
    soon(&cp, "kubectl -n kube-system logs etcd-cp1 | grep -c 'ready to serve'")?;
    let external = cp.ok("kubeadm certs check-expiration -o jsonpath='{.certificates[*].externallyManaged}'")?;
    assert_eq!(external, ["true"; 11].join(" "));
    Ok(())
}
